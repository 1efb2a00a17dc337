// Package overlay has a store that reads through to another, and keeps its locks and writes to itself.
// A dry run throws those writes away. A large replay commits them to the real store, many at a time.
package overlay

import (
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/lastword/lastword/dedupstore/memstore"
	"github.com/lastword/lastword/handler/replay/internal/spill"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/storage"
)

// ErrUncommitted refuses to list rows that have been written, but not committed.
var ErrUncommitted = errors.New("rows that have yet to be committed cannot be listed")

// Config is the settings of an Overlay.
type Config struct {
	Actual storage.Driver

	// Fail is called with an error that no retry will cure. The overlay is then of no more use.
	Fail func(error)

	// Guards has the Batch.Guard that Commit checks for some namespaces. Any other's is that of its first batch.
	Guards map[string]storage.Row

	// WillCommit has Scan and Count fail where they might miss a write. Otherwise they show only the actual store.
	WillCommit bool

	// Memory is that of a spill.Map.
	Memory int
}

// Overlay is a storage.Driver. It checks no Batch.Guard until Commit.
type Overlay struct {
	storage.Driver // in memory, for the locks
	config         Config

	// exchanging is held until a batch's writes are in place, so that whoever is granted a lock sees its last holder's.
	exchanging sync.Mutex

	guardsMu sync.Mutex
	guards   map[string]storage.Row // by namespace

	mu      sync.Mutex // not needed for renewing a lease, since Commit holds it for long
	written spill.Map  // by rowKey: Write.Since as a varint, and then the value
	ranges  map[tableName]keyRange

	// These last from one commit to the next.
	everWritten keyFilter
	wasEmpty    map[tableName]bool
}

type tableName struct {
	namespace string
	id        uint8
}

// keyRange has the least and the greatest key that have been written to a table.
type keyRange struct {
	table       *storage.Table
	first, last string
}

// New returns an overlay whose Discard must be called.
func New(config Config) *Overlay {
	guards := map[string]storage.Row{}
	maps.Copy(guards, config.Guards)
	return &Overlay{
		Driver:  access.Unwrap(memstore.New()),
		config:  config,
		guards:  guards,
		written: spill.Map{Memory: config.Memory},
		ranges:  map[tableName]keyRange{},

		everWritten: newKeyFilter(),
		wasEmpty:    map[tableName]bool{},
	}
}

// rowKey sorts as a store's index does.
func rowKey(namespace string, ref storage.Ref) string {
	return namespace + string([]byte{0, ref.Table.ID}) + ref.Key
}

func (o *Overlay) decode(entry spill.Entry) storage.BulkWrite {
	namespace, rest, _ := strings.Cut(entry.Key, "\x00")
	w := storage.BulkWrite{Namespace: namespace}
	w.Ref = storage.Ref{Table: o.ranges[tableName{namespace, rest[0]}].table, Key: rest[1:]}
	w.Since, w.Value = decodeValue(entry.Value)
	return w
}

// decodeValue returns a nil value for a row that has been deleted.
func decodeValue(encoded []byte) (since int64, value []byte) {
	since, length := binary.Varint(encoded)
	if length == len(encoded) {
		return since, nil
	}
	return since, encoded[length:]
}

func (o *Overlay) fail(err error) error {
	o.config.Fail(err)
	return err
}

// Exchange is safe to repeat after the actual store has failed: its locks are then as they were, and its writes the same.
func (o *Overlay) Exchange(ctx context.Context, b *storage.Batch) (*storage.Reply, error) {
	o.guardsMu.Lock()
	if o.guards[b.Namespace].Table == nil {
		o.guards[b.Namespace] = b.Guard
	}
	o.guardsMu.Unlock()

	reply, err := o.commitAndClaim(ctx, b)
	if err != nil {
		return nil, err
	}
	reply.Values, err = o.Get(ctx, b.Namespace, b.Reads)
	return reply, err
}

func (o *Overlay) commitAndClaim(ctx context.Context, b *storage.Batch) (*storage.Reply, error) {
	locksOnly := *b
	locksOnly.Guard = storage.Row{}
	locksOnly.Reads = nil
	locksOnly.Commits = slices.Clone(b.Commits)
	for i := range locksOnly.Commits {
		locksOnly.Commits[i].Writes = nil
	}

	o.exchanging.Lock()
	defer o.exchanging.Unlock()
	reply, err := o.Driver.Exchange(ctx, &locksOnly)
	if err != nil {
		return nil, err
	}
	var writes []storage.Write
	for i, commit := range b.Commits {
		if reply.Held[i] {
			writes = append(writes, commit.Writes...)
		}
	}
	return reply, o.write(b.Namespace, writes)
}

// write takes a batch's writes all at once, so that Commit never has a part of them.
func (o *Overlay) write(namespace string, writes []storage.Write) error {
	if len(writes) == 0 {
		return nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, w := range writes {
		encoded := binary.AppendVarint(make([]byte, 0, binary.MaxVarintLen64+len(w.Value)), w.Since)
		key := rowKey(namespace, w.Ref)
		o.everWritten.add(key)
		if err := o.written.Set(key, append(encoded, w.Value...)); err != nil {
			return o.fail(err)
		}
		name := tableName{namespace, w.Table.ID}
		if r, exists := o.ranges[name]; exists {
			o.ranges[name] = keyRange{w.Table, min(r.first, w.Key), max(r.last, w.Key)}
		} else {
			o.ranges[name] = keyRange{w.Table, w.Key, w.Key}
		}
	}
	return nil
}

// Get reads the actual store for the rows that have not been written.
func (o *Overlay) Get(ctx context.Context, namespace string, refs []storage.Ref) ([][]byte, error) {
	values := make([][]byte, len(refs))
	missing, err := o.getWritten(ctx, namespace, refs, values)
	if err != nil || len(missing) == 0 {
		return values, err
	}
	unwritten := make([]storage.Ref, len(missing))
	for i, index := range missing {
		unwritten[i] = refs[index]
	}
	stored, err := o.config.Actual.Get(ctx, namespace, unwritten)
	if err != nil {
		return nil, err
	}
	for i, index := range missing {
		values[index] = stored[i]
	}
	return values, nil
}

// getWritten fills in the values of the rows that have been written,
// and returns the indexes of the others that the actual store may have.
func (o *Overlay) getWritten(
	ctx context.Context, namespace string, refs []storage.Ref, values [][]byte,
) (missing []int, _ error) {
	if len(refs) == 0 {
		return nil, nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for i, ref := range refs {
		key := rowKey(namespace, ref)
		if !o.everWritten.mayHave(key) {
			if !o.hasOnlyOwnRows(ctx, namespace, ref.Table) {
				missing = append(missing, i)
			}
			continue
		}
		encoded, found, err := o.written.Get(key)
		if err != nil {
			return nil, o.fail(err)
		}
		if found {
			_, value := decodeValue(encoded)
			values[i] = slices.Clone(value)
		} else {
			missing = append(missing, i)
		}
	}
	return missing, nil
}

// hasOnlyOwnRows reports whether a table of the actual store was empty when first asked about. A new key then
// needs no lookup there, which would get slower with every commit. If another adds to it, Commit is refused.
func (o *Overlay) hasOnlyOwnRows(ctx context.Context, namespace string, table *storage.Table) bool {
	name := tableName{namespace, table.ID}
	wasEmpty, isKnown := o.wasEmpty[name]
	if !isKnown && o.config.WillCommit {
		counts, err := o.config.Actual.Count(ctx, namespace, []storage.Span{{Table: table, Limit: 1}})
		wasEmpty = err == nil && counts[0] == 0
		o.wasEmpty[name] = wasEmpty
	}
	return wasEmpty
}

// Scan is that of the actual store: see Config.WillCommit.
func (o *Overlay) Scan(ctx context.Context, namespace string, span storage.Span) ([]storage.Row, error) {
	if err := o.checkCommitted(namespace, span); err != nil {
		return nil, err
	}
	return o.config.Actual.Scan(ctx, namespace, span)
}

// Count is that of the actual store: see Config.WillCommit.
func (o *Overlay) Count(ctx context.Context, namespace string, spans []storage.Span) ([]int, error) {
	if err := o.checkCommitted(namespace, spans...); err != nil {
		return nil, err
	}
	return o.config.Actual.Count(ctx, namespace, spans)
}

func (o *Overlay) checkCommitted(namespace string, spans ...storage.Span) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, span := range spans {
		r, exists := o.ranges[tableName{namespace, span.Table.ID}]
		if o.config.WillCommit && exists && r.last >= span.From && (span.To == "" || r.first < span.To) {
			return o.fail(ErrUncommitted)
		}
	}
	return nil
}

// Uncommitted estimates the bytes that Commit would write.
func (o *Overlay) Uncommitted() int64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.written.Bytes()
}

// Commit moves what has been written to the actual store. bulk.Write explains isLong and the results.
func (o *Overlay) Commit(ctx context.Context, bulk storage.Bulk, isLong bool) (shared bool, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	shared, err = bulk.Write(ctx, o.copyGuards(), func(yield func(storage.BulkWrite, error) bool) {
		for entry, err := range o.written.All() {
			if err != nil {
				yield(storage.BulkWrite{}, err)
				return
			}
			if !yield(o.decode(entry), nil) {
				return
			}
		}
	}, isLong)
	if err != nil {
		return false, o.fail(err)
	}
	o.written.Clear()
	clear(o.ranges)
	return shared, nil
}

// CheckCommit returns what Commit would, but stores no rows.
func (o *Overlay) CheckCommit(ctx context.Context, bulk storage.Bulk, isLong bool) (shared bool, err error) {
	shared, err = bulk.Write(ctx, o.copyGuards(), func(func(storage.BulkWrite, error) bool) {}, isLong)
	if err != nil {
		return false, o.fail(err)
	}
	return shared, nil
}

func (o *Overlay) copyGuards() map[string]storage.Row {
	o.guardsMu.Lock()
	defer o.guardsMu.Unlock()
	return maps.Clone(o.guards)
}

// Discard throws away what has not been committed, and frees its files.
func (o *Overlay) Discard() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.written.Clear()
}
