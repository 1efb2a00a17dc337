package replay

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/lastword/lastword/handler/replay/internal/overlay"
	"github.com/lastword/lastword/handler/replay/internal/spill"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// A large replay into a storage.BulkWriter is loaded in bulk. Its rows are settled against an overlay, which is
// committed near the start of the input, at its middle and at its end. Each commit may read and rewrite the store's
// whole index, so only a fixed number of commits keeps the total in proportion to the rows.
//
// Nothing is reported, and the cursor does not move, until a commit has succeeded. If one is refused because
// somebody else has written to the handler, the rows since the last are settled again.

// bulkLimits are lowered by tests.
type bulkLimits struct {
	minRows int

	// These are in bytes. A short commit is one that the store's other writers can wait for.
	minCommit, shortCommit, maxCommit, checkEvery int64

	memory int // of each spill.Map, or zero for its default
}

var defaultBulkLimits = bulkLimits{
	minRows: 10_000, minCommit: 8 << 20, shortCommit: 32 << 20, maxCommit: 2 << 30, checkEvery: 8 << 20,
}

// errAbandoned ends a load in bulk, and says that what it has not committed must be settled again.
var errAbandoned = errors.New("the load in bulk was abandoned")

// committedProgress is how far a replay had come at its last commit in bulk.
type committedProgress struct {
	cursor  *format.ReplayCursor // nil before the first
	summary Summary
}

func (s Summary) clone() Summary {
	s.Verdicts = maps.Clone(s.Verdicts)
	s.Notes = slices.Clone(s.Notes)
	return s
}

// loadInBulkIfPossible is loadWithSnapshot. After a few failures in a row, it settles the rest in the usual way.
func (r *run) loadInBulkIfPossible(ctx context.Context) error {
	const maxFailures = 3
	if r.engine == nil || r.DryRun || r.Rate > 0 || r.valid < r.limits().minRows {
		return r.loadWithSnapshot(ctx)
	}
	writer, canBulk := r.engine.Config().Driver.(storage.BulkWriter)
	if !canBulk || !r.engine.CanStage() {
		return r.loadWithSnapshot(ctx)
	}
	// Every try must be of the state that is there now. One that has been reset or restored lacks the earlier rows.
	shards, err := r.engine.Shards(ctx)
	if err != nil {
		return err
	}
	guards := map[string]storage.Row{}
	for _, ns := range shards {
		guards[ns.Location] = ns.Guard
	}
	r.committed.summary = r.summary.clone()
	var cause error
	for failures := 0; failures < maxFailures; failures++ {
		readBefore := r.summary.Read
		// After a failure, short commits lose less if it recurs, and need less room on the disk.
		err := r.loadInBulk(ctx, writer, guards, cause != nil)
		if !errors.Is(err, errAbandoned) {
			return err
		}
		r.summary = r.committed.summary.clone()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		cause = err
		if errors.Is(err, storage.ErrContended) && r.summary.Read-readBefore >= r.limits().minRows {
			failures = 0 // the other writer leaves gaps, as an idle consumer does between its heartbeats
		}
	}
	if errors.Is(cause, storage.ErrContended) {
		r.notef("%v, so the rows were committed a few at a time, which is slower", storage.ErrContended)
	} else if errors.Is(cause, spill.ErrTempFile) {
		r.notef("the rows were committed a few at a time, which is slower, because %v", spill.ErrTempFile)
	}
	return r.loadWithSnapshot(ctx)
}

func (r *run) limits() bulkLimits { return cmp.Or(r.bulkLimits, defaultBulkLimits) }

// bulkLoad is one try at loading in bulk.
type bulkLoad struct {
	limits  bulkLimits
	store   storage.Bulk
	overlay *overlay.Overlay

	cancel  context.CancelCauseFunc
	failure atomic.Pointer[error] // the first, which is errAbandoned

	commitAfter int   // a row; none at first, so that the first rows are stored and reported soon
	checkedAt   int64 // what was uncommitted when the store was last checked for other writers
	staysShort  bool

	held     spill.Map    // the settledRows since the last commit, in order
	heldRows atomic.Int64 // in those
}

func (r *run) loadInBulk(ctx context.Context, writer storage.BulkWriter, guards map[string]storage.Row, staysShort bool) error {
	store, err := writer.BeginBulk(ctx)
	if err != nil {
		return errors.Join(errAbandoned, err)
	}
	defer store.Close(context.WithoutCancel(ctx))
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	b := &bulkLoad{limits: r.limits(), store: store, cancel: cancel, staysShort: staysShort}
	b.held.Memory = b.limits.memory
	defer b.held.Clear()
	b.overlay = overlay.New(overlay.Config{
		Actual: r.engine.Config().Driver, Fail: b.abandon, Guards: guards, WillCommit: true, Memory: b.limits.memory,
	})
	defer b.overlay.Discard()

	direct := r.engine
	r.engine = direct.Staged(b.overlay)
	r.bulk = b
	err = r.loadWithSnapshot(ctx)
	r.engine = direct
	r.bulk = nil

	// This stores the last cursor. It also shows whether an error may have come of another writer's changes.
	if failure := b.commit(ctx); failure != nil && !errors.Is(err, errReport) {
		return failure
	}
	return err
}

func (b *bulkLoad) abandon(cause error) {
	err := errors.Join(errAbandoned, cause)
	b.failure.CompareAndSwap(nil, &err)
	b.cancel(err)
}

// isDue reports whether enough has been settled for a commit.
func (b *bulkLoad) isDue(rowsDone int) bool {
	bytes := b.uncommitted()
	if bytes >= b.limits.maxCommit || (b.staysShort && bytes >= b.limits.shortCommit) {
		return true
	}
	return bytes >= b.limits.minCommit && rowsDone > b.commitAfter
}

// middleOrEnd returns the row after which the next commit is due.
func middleOrEnd(done, rows int) int {
	if done < rows/2 {
		return rows / 2
	}
	return rows
}

// uncommitted counts the results too, because duplicates write nothing, but wait to be reported.
func (b *bulkLoad) uncommitted() int64 {
	const bytesPerResult = 100
	return b.overlay.Uncommitted() + b.heldRows.Load()*bytesPerResult
}

// commit goes on even if ctx has ended, so that an interrupted replay keeps what it has done.
func (b *bulkLoad) commit(ctx context.Context) error {
	b.checkedAt = 0
	return b.callStore(ctx, b.overlay.Commit)
}

// checkIfDue looks for other writers between commits, so that little is settled in vain if one has come.
func (b *bulkLoad) checkIfDue(ctx context.Context) error {
	bytes := b.uncommitted()
	if b.staysShort || bytes < b.checkedAt+b.limits.checkEvery {
		return nil
	}
	b.checkedAt = bytes
	return b.callStore(ctx, b.overlay.CheckCommit)
}

func (b *bulkLoad) callStore(ctx context.Context, call func(context.Context, storage.Bulk, bool) (bool, error)) error {
	if failure := b.failure.Load(); failure != nil {
		return *failure
	}
	// A writer that has come since the last commit could time out behind a long one.
	isLong := !b.staysShort && b.uncommitted() > 2*b.limits.shortCommit
	isShared, err := call(context.WithoutCancel(ctx), b.store, isLong)
	if err != nil {
		return *b.failure.Load()
	}
	b.staysShort = b.staysShort || isShared
	return nil
}

// hold keeps some rows' results until release.
func (b *bulkLoad) hold(rows settledRows, count int) {
	var encoded bytes.Buffer
	order := binary.BigEndian.AppendUint64(nil, uint64(b.heldRows.Add(int64(count))))
	err := gob.NewEncoder(&encoded).Encode(rows)
	if err == nil {
		err = b.held.Set(string(order), encoded.Bytes())
	}
	if err != nil {
		b.abandon(err)
	}
}

// release calls deliver with all that is held, in order.
func (b *bulkLoad) release(deliver func(settledRows)) error {
	defer b.held.Clear()
	defer b.heldRows.Store(0)
	for entry, err := range b.held.All() {
		var rows settledRows
		if err == nil {
			err = gob.NewDecoder(bytes.NewReader(entry.Value)).Decode(&rows)
		}
		if err != nil {
			return err
		}
		deliver(rows)
	}
	return nil
}

// commitIfDue may be called between any two rows, by the goroutine that reads them.
func (t *tracker) commitIfDue(ctx context.Context) error {
	switch b := t.run.bulk; {
	case b == nil:
		return nil
	case b.isDue(t.started):
		return t.waitAndCommit(ctx)
	default:
		return b.checkIfDue(ctx)
	}
}

// waitAndCommit does nothing unless the rows are being loaded in bulk.
func (t *tracker) waitAndCommit(ctx context.Context) error {
	if t.run.bulk == nil {
		return nil
	}
	if err := t.sink.(handlerSink).loader.Wait(); err != nil {
		return err
	}
	return t.commit(ctx)
}

// commit stores the settled rows, reports them, and then stores the cursor. The sink must have no work.
func (t *tracker) commit(ctx context.Context) error {
	r := t.run
	t.flushing.Lock()
	defer t.flushing.Unlock()
	t.flush()
	if err := r.bulk.commit(ctx); err != nil {
		return err
	}
	r.bulk.commitAfter = middleOrEnd(t.started, r.rows)
	if err := r.bulk.release(t.deliver); err != nil {
		return err
	}
	r.committed = committedProgress{cursor: new(t.cursor.ReplayCursor), summary: r.summary.clone()}
	if err := t.cursor.save(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	return r.bulk.commit(ctx)
}
