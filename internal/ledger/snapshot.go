package ledger

import (
	"context"
	"iter"
	"time"

	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/wire"
)

// Snapshot is the whole of a partition at one time. Its rows are written under SnapshotLock.
type Snapshot struct {
	Partition string
	At        time.Time
	Content   rule.Digest

	// Complete says that its rows and its deletes have all been settled.
	Complete bool
}

// Each snapshot is listed under one prefix, and while it holds up exports, under the other too.
const listedPrefix, unfinishedPrefix = "s", "u"

func (s *Snapshot) partition() string {
	digest := wire.DigestOf(s.Partition)
	return string(digest[:])
}

// EverHeld stands for all of the partition's snapshots: its members are those that any has had.
func (s *Snapshot) EverHeld() *Snapshot { return &Snapshot{Partition: s.Partition} }

func (s *Snapshot) key() string {
	if s.At.IsZero() {
		return s.partition() + string(make([]byte, 8)) // before any time
	}
	return string(appendInstant([]byte(s.partition()), s.At))
}

func (s *Snapshot) ref(prefix string) storage.Ref {
	return storage.Ref{Table: snapshotsTable, Key: prefix + s.key()}
}

func (s *Snapshot) encode() []byte {
	e := newEncoder(32 + len(s.Partition))
	e.byte(digestAlgorithm)
	e.flags(s.Complete)
	e.string(s.Partition)
	e.time(s.At)
	e.digest(s.Content)
	return e.out
}

func decodeSnapshot(value []byte) (s Snapshot, err error) {
	d := newDecoder("a snapshot", value)
	d.algorithm()
	d.flags(&s.Complete)
	s.Partition, s.At, s.Content = d.string(), d.time(), d.digest()
	return s, d.finish()
}

func (l *Ledger) snapshots(ctx context.Context, prefix string) (snapshots []Snapshot, _ error) {
	for row, err := range l.each(ctx, startingWith(snapshotsTable, prefix)) {
		var s Snapshot
		if err == nil {
			s, err = decodeSnapshot(row.Value)
		}
		if err != nil {
			return nil, err
		}
		snapshots = append(snapshots, s)
	}
	return snapshots, nil
}

// Siblings returns the snapshots of s's partition, earliest first.
func (l *Ledger) Siblings(ctx context.Context, s *Snapshot) ([]Snapshot, error) {
	return l.snapshots(ctx, listedPrefix+s.partition())
}

// Unfinished returns the snapshots that have been begun, and neither finished nor overtaken by a later one.
func (l *Ledger) Unfinished(ctx context.Context) ([]Snapshot, error) {
	return l.snapshots(ctx, unfinishedPrefix)
}

// Begin records a snapshot as unfinished.
func (l *Ledger) Begin(ctx context.Context, s *Snapshot) error {
	return l.write(ctx, set(s.ref(listedPrefix), s.encode()), set(s.ref(unfinishedPrefix), s.encode()))
}

// Finish records a snapshot as complete, and as having overtaken the earlier ones.
func (l *Ledger) Finish(ctx context.Context, s *Snapshot, earlier []Snapshot) error {
	s.Complete = true
	writes := []storage.Write{set(s.ref(listedPrefix), s.encode()), set(s.ref(unfinishedPrefix), nil)}
	for i := range earlier {
		if !earlier[i].Complete {
			writes = append(writes, set(earlier[i].ref(unfinishedPrefix), nil))
		}
	}
	return l.write(ctx, writes...)
}

// DropSnapshot deletes a snapshot that has been overtaken, and its list of members.
func (l *Ledger) DropSnapshot(ctx context.Context, s *Snapshot) error {
	if _, err := l.eraseRows(ctx, startingWith(membersTable, s.key()), onlyItself); err != nil {
		return err
	}
	return l.write(ctx, set(s.ref(listedPrefix), nil))
}

// Enrol lists keys, all different, as a snapshot's members. Each record then belongs to its
// partition, unless a later snapshot has it. It returns those that it has taken from another.
func (l *Ledger) Enrol(ctx context.Context, s *Snapshot, keys []string) (moved []string, _ error) {
	holders, err := l.getAll(ctx, holdersTable, keys)
	if err != nil {
		return nil, err
	}
	prefix, everHeld, listed := s.key(), s.EverHeld().key(), newEncoder(0).out
	writes := make([]storage.Write, 0, 2*len(keys))
	for _, row := range holders {
		writes = append(writes, set(storage.Ref{Table: membersTable, Key: prefix + row.Key}, listed))
		holder, err := decodeHolder(row.Value)
		if err != nil {
			return nil, err
		}
		if holder.Partition != s.Partition {
			writes = append(writes, set(storage.Ref{Table: membersTable, Key: everHeld + row.Key}, listed))
		}
		if row.Value == nil || holder.At.Before(s.At) || holder.At.Equal(s.At) && holder.Partition < s.Partition {
			e := newEncoder(16 + len(s.Partition))
			e.string(s.Partition)
			e.time(s.At)
			if writes = append(writes, set(row.Ref, e.out)); row.Value != nil && holder.Partition != s.Partition {
				moved = append(moved, row.Key)
			}
		}
	}
	return moved, l.write(ctx, writes...)
}

func decodeHolder(value []byte) (holder Snapshot, err error) {
	if value == nil {
		return holder, nil
	}
	d := newDecoder("the partition of a record", value)
	holder.Partition, holder.At = d.string(), d.time()
	return holder, d.finish()
}

// Lacking yields, some at a time, the members of an earlier snapshot that s does not have.
func (l *Ledger) Lacking(ctx context.Context, s, earlier *Snapshot) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		from, to := earlier.key(), s.key()
		for rows, err := range pages(ctx, l.Driver, l.Name, startingWith(membersTable, from)) {
			keys := make([]string, len(rows))
			for i := range rows {
				keys[i] = to + rows[i].Key[len(from):]
			}
			if err == nil {
				rows, err = l.getAll(ctx, membersTable, keys)
			}
			var lacking []string
			for _, row := range rows {
				if row.Value == nil {
					lacking = append(lacking, row.Key[len(to):])
				}
			}
			if !yield(lacking, err) || err != nil {
				return
			}
		}
	}
}

// Standing is what a snapshot must know of a record.
type Standing struct {
	// Holder is the latest snapshot that has it, without its content.
	Holder Snapshot

	// Live says that it has data. A message from before Floor, if that is set, cannot change it.
	Live  bool
	Floor time.Time
}

// Standings reads those of some records.
func (l *Ledger) Standings(ctx context.Context, keys []string) ([]Standing, error) {
	holders, err := l.getAll(ctx, holdersTable, keys)
	if err != nil {
		return nil, err
	}
	records, err := l.getAll(ctx, recordsTable, keys)
	standings := make([]Standing, len(keys))
	for i := 0; i < len(keys) && err == nil; i++ {
		var r record
		if r, err = decodeRecord(records[i].Value); err != nil {
			break
		}
		if heads := r.heads(); heads.Exists() {
			_, latest := heads.Latest()
			standings[i] = Standing{Live: !latest.Deleted, Floor: r.head.Time}
		}
		standings[i].Holder, err = decodeHolder(holders[i].Value)
	}
	return standings, err
}
