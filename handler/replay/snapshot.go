package replay

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/handler/replay/internal/snapshot"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/process"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/task"
	"github.com/lastword/lastword/internal/wire"
)

// Snapshot takes a replay's files as the whole truth of a partition at one time.
//
// Every row is written at that time, and the records that the partition held and
// the files lack are deleted. A record belongs to the partition of the latest
// snapshot that has it. Snapshots and ordinary updates give the same records in any
// order, and the same snapshot again changes nothing.
//
// A handler that orders by version refuses snapshots.
//
// Until one that has been begun is finished, or a later one is, reading the
// handler's records fails with [ErrSnapshotIncomplete].
type Snapshot struct {
	Partition string
	At        time.Time

	// AllowEmpty lets files with no rows delete the whole partition.
	AllowEmpty bool
}

// Faults of a snapshot, which is then not begun.
var (
	ErrEmptySnapshot   = errors.New("the snapshot has no rows, and would delete every record of its partition")
	ErrSnapshotDiffers = snapshot.ErrDiffers // "the partition has a snapshot at that time with other rows; ..."
)

// snapshotRun is the part of a replay that settles a snapshot's rows, and the deletes that they imply.
type snapshotRun struct {
	format.Snapshot
	run *run

	// These are set once the files have been checked, and the snapshot has begun.
	shards state.Shards
	loads  []*snapshot.Load // one for each shard, which has its own keys of every snapshot
}

func newSnapshotRun(r *run, from Input) (*snapshotRun, error) {
	given := r.Snapshot
	switch {
	case !from.isFiles || r.engine == nil:
		return nil, errors.New("a snapshot is of files, and needs a handler, whose store knows what the partition held")
	case !r.engine.Config().Policy.Mode.KeepsRecords():
		return nil, errors.New("a snapshot is of records, and mode Once keeps none")
	case r.engine.Config().Policy.ByVersion:
		return nil, errors.New("a snapshot is taken at a time, and the handler orders by version; " +
			"replay its rows as updates with their own versions, and send a delete for each record that has gone")
	case r.KeepGoing:
		return nil, errors.New("a snapshot cannot keep going past invalid rows, since it would delete their records")
	case strings.TrimSpace(given.Partition) == "" || given.At.IsZero():
		return nil, errors.New("a snapshot needs a partition and a time")
	}
	policy := &r.engine.Config().Policy
	s := &snapshotRun{run: r, Snapshot: format.Snapshot{Partition: given.Partition, At: policy.Cut(given.At)}}
	if s.At.After(time.Now().Add(policy.MaxSkew)) {
		return nil, fmt.Errorf("the snapshot's time, %s, is more than %s ahead of the clock",
			s.At.Format(time.RFC3339), policy.MaxSkew)
	}
	sample := impliedDelete(s.Delete("key"))
	if err := errors.Join(sample.CheckLimits(), r.engine.Check(&sample.Incoming)); err != nil {
		return nil, fmt.Errorf("the snapshot's deletes would be invalid: %w", err)
	}
	return s, nil
}

func impliedDelete(p wire.Parsed) *item {
	return &item{Incoming: process.Incoming{Parsed: p, Implied: true}}
}

func (s *snapshotRun) read(results []wire.Result, reader *wire.Reader, raw bus.Envelope) []wire.Result {
	results = snapshot.ReadRow(results, &s.Snapshot, reader, raw)
	if s.shards != nil { // the check, which comes before it is opened, needs only the IDs
		for i := range results {
			s.shards[0].KeepKeySpelling(&results[i].Parsed)
		}
	}
	return results
}

// beginAndLoad begins the snapshot and calls load, under a lock that keeps all other snapshots waiting.
func (s *snapshotRun) beginAndLoad(ctx context.Context, load func(context.Context) error) (err error) {
	e := s.run.engine
	if s.run.valid == 0 && !s.run.Snapshot.AllowEmpty {
		return ErrEmptySnapshot
	}
	if s.shards, err = e.Shards(ctx); err != nil {
		return err
	}
	return e.WithLock(ctx, format.SnapshotLock, func(ctx context.Context) error {
		s.loads = nil
		for _, ns := range s.shards {
			target := snapshot.Target{Namespace: ns, Policy: &e.Config().Policy, Edit: e.EditorOf(ns.Shard)}
			begun, err := snapshot.Begin(ctx, target, s.Snapshot)
			if err != nil {
				return err
			}
			s.loads = append(s.loads, begun)
		}
		if at := s.loads[0].OvertakenAt(); !at.IsZero() {
			s.run.notef("partition %s has a later snapshot, at %s, which says what it holds now",
				redact.Quote(s.Partition), at.Format(time.RFC3339Nano))
		}
		return load(ctx)
	})
}

// send adds the rows after a position to the sink, and then the deletes of the records that the snapshot lacks.
func (s *snapshotRun) send(ctx context.Context, sink sink, t *tracker, after uint64) error {
	err := eachBatch(ctx, s.run.source, after, func(rows []*item) error { return s.sendRows(ctx, sink, t, rows) })
	if err != nil {
		return err
	}
	if err := t.waitAndCommit(ctx); err != nil { // the members are about to be listed
		return err
	}
	for _, load := range s.loads {
		err := load.MissingRecords(ctx, func(d snapshot.Delete) error {
			if err := t.commitIfDue(ctx); err != nil {
				return err
			}
			return sink.add(impliedDelete(d.Parsed), func(o *task.Outcome) { s.countDelete(&d, o) })
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *snapshotRun) sendRows(ctx context.Context, sink sink, t *tracker, rows []*item) error {
	keys := make([][]string, len(s.shards))
	for _, it := range rows {
		if it.Err != nil {
			return fmt.Errorf("%s: the file has changed since it was checked: %w", it.place, it.Err)
		}
		if !it.Skipped {
			shard := s.shards.Of(it.Key, it.ID).Shard
			keys[shard] = append(keys[shard], it.Key)
		}
	}
	laterDeletes := map[string][]snapshot.Delete{}
	for shard, load := range s.loads {
		deletes, err := load.PrepareRows(ctx, keys[shard])
		if err != nil {
			return err
		}
		maps.Copy(laterDeletes, deletes)
	}
	for _, it := range rows {
		row, err := t.start(ctx, it)
		if err != nil {
			return err
		}
		if err := s.sendRow(sink, it, row, laterDeletes[it.Key]); err != nil {
			return err
		}
	}
	return nil
}

// sendRow adds a row with the deletes that go with it. The cursor passes the row only when all are settled.
func (s *snapshotRun) sendRow(sink sink, it *item, row *pendingRow, laterDeletes []snapshot.Delete) error {
	if it.Skipped {
		return sink.add(it, row.settled)
	}
	for _, d := range laterDeletes {
		done := row.alsoWait()
		err := sink.add(impliedDelete(d.Parsed), func(o *task.Outcome) {
			s.countDelete(&d, o)
			done()
		})
		if err != nil {
			return err
		}
	}
	if !s.run.engine.Config().Policy.Granularity.PerField {
		return sink.add(it, row.settled)
	}

	// A delete at the row's own instant removes just the fields that the row lacks.
	done := row.alsoWait()
	if err := sink.add(it, row.settled); err != nil {
		return err
	}
	return sink.add(impliedDelete(s.Delete(it.Key)), func(*task.Outcome) { done() })
}

// countDelete needs no lock, since a sink reports one outcome at a time.
func (s *snapshotRun) countDelete(d *snapshot.Delete, o *task.Outcome) {
	if d.HadData && o.Verdict == rule.Applied {
		s.run.summary.Deleted++
	}
}

func (s *snapshotRun) finish(ctx context.Context) error {
	if s.run.DryRun {
		return nil
	}
	for _, load := range s.loads {
		if err := load.Finish(ctx); err != nil {
			return err
		}
	}
	return nil
}
