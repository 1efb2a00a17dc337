package replay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/engine"
	"github.com/lastword/lastword/internal/ledger"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/wire"
)

// Snapshot takes a replay's files as the whole truth of a partition at one time.
//
// Every row is written at that time, and the records that the partition held and
// the files lack are deleted. A record belongs to the partition of the latest
// snapshot that has it; if records move, load partitions' snapshots in order of time.
// The same snapshot again changes nothing, and one older than the partition's
// latest changes no record, but takes its place in history.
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
	ErrSnapshotDiffers = errors.New("the partition has a snapshot at that time with other rows; give a correction a later time")
)

// snapshotLoad is a replay's snapshot. The deletes that it implies are outranked
// by any row at their instant, so one too many does no harm there.
type snapshotLoad struct {
	ledger.Snapshot
	run    *run
	ledger *ledger.Ledger

	earlier, later []ledger.Snapshot
	stranded       int // records that have moved here, and that their old partition has deleted since
}

func newSnapshotLoad(r *run, from Input) (*snapshotLoad, error) {
	given := r.Snapshot
	switch {
	case !from.isFiles || r.engine == nil:
		return nil, errors.New("a snapshot is of files, and needs a handler, whose store knows what the partition held")
	case r.engine.Config().Policy.Once:
		return nil, errors.New("a snapshot is of records, and mode Once keeps none")
	case r.KeepGoing:
		return nil, errors.New("a snapshot cannot keep going past invalid rows, since it would delete their records")
	case strings.TrimSpace(given.Partition) == "" || given.At.IsZero():
		return nil, errors.New("a snapshot needs a partition and a time")
	}
	policy := &r.engine.Config().Policy
	s := &snapshotLoad{run: r, Snapshot: ledger.Snapshot{Partition: given.Partition, At: policy.Cut(given.At)}}
	if s.At.After(time.Now().Add(policy.MaxSkew)) {
		return nil, fmt.Errorf("the snapshot's time, %s, is more than %s ahead of the clock", s.At.Format(time.RFC3339), policy.MaxSkew)
	}
	sample := s.deleteOf("key", s.At)
	if err := errors.Join(sample.CheckLimits(), r.engine.Check(&sample.Arrival)); err != nil {
		return nil, fmt.Errorf("the snapshot's deletes would be invalid: %w", err)
	}
	return s, nil
}

// read names a row after its snapshot too, since the same row in a later one is a later message.
func (s *snapshotLoad) read(reader *wire.Reader, raw bus.Envelope) (wire.Parsed, error) {
	p, err := reader.Edited(raw, bus.Message{ID: "row", Time: s.At})
	if p.Source == "" {
		p.Source = s.Partition
	}
	seq := ""
	if p.Seq.Valid {
		seq = strconv.FormatInt(p.Seq.N, 10)
	}
	p.ID = s.idOf(s.At, p.Key, p.Source, seq, string(p.Content[:]))
	return p, err
}

func (s *snapshotLoad) idOf(at time.Time, row ...string) string {
	return wire.UUID(wire.DigestOf(append([]string{"snapshot", s.Partition, at.Format(time.RFC3339Nano)}, row...)...))
}

func (s *snapshotLoad) deleteOf(key string, at time.Time) *item {
	m := bus.Message{ID: s.idOf(at, key), Key: key, Source: s.Partition, Time: at, Deleted: true}
	return &item{Arrival: engine.Arrival{Parsed: wire.Parsed{Message: m, Content: wire.DeletedContent}, Implied: true}}
}

// count adds a row to the content, in a way that does not depend on their order. s may be nil.
func (s *snapshotLoad) count(it *item) {
	if s == nil {
		return
	}
	carry := 0
	for i, b := range wire.DigestOf(it.ID) {
		carry += int(s.Content[i]) + int(b)
		s.Content[i], carry = byte(carry), carry>>8
	}
}

// exclusively begins the snapshot, and loads it, while no other can be.
func (s *snapshotLoad) exclusively(ctx context.Context, load func(context.Context) error) (err error) {
	if s.run.rows == 0 && !s.run.Snapshot.AllowEmpty {
		return ErrEmptySnapshot
	}
	if s.ledger, err = s.run.engine.Ledger(ctx); err != nil {
		return err
	}
	return s.run.engine.Exclusively(ctx, ledger.SnapshotLock, func(ctx context.Context) error {
		siblings, err := s.ledger.Siblings(ctx, &s.Snapshot)
		if err != nil {
			return err
		}
		i, again := slices.BinarySearchFunc(siblings, s.At, func(other ledger.Snapshot, at time.Time) int { return other.At.Compare(at) })
		if s.earlier, s.later = siblings[:i], siblings[i:]; again {
			if siblings[i].Content != s.Content {
				return ErrSnapshotDiffers
			}
			s.Complete, s.later = siblings[i].Complete, s.later[1:]
		}
		if len(s.later) > 0 {
			s.run.notef("partition %s has a later snapshot, at %s, so this one changes no record",
				wire.Quote(s.Partition), s.later[len(s.later)-1].At.Format(time.RFC3339Nano))
		}
		if !s.Complete {
			if err := s.ledger.Begin(ctx, &s.Snapshot); err != nil {
				return err
			}
		}
		return load(ctx)
	})
}

func (s *snapshotLoad) feed(ctx context.Context, sink sink, after uint64, admit func(*item) (*ticket, error)) error {
	const mostRows, mostBytes = 1024, 4 << 20
	var rows []*item
	size := 0
	err := s.run.source.each(ctx, after, func(it *item) (err error) {
		if rows, size = append(rows, it), size+len(it.Data); len(rows) == mostRows || size > mostBytes {
			err = s.feedRows(ctx, sink, rows, admit)
			rows, size = nil, 0
		}
		return err
	})
	if err == nil {
		err = s.feedRows(ctx, sink, rows, admit)
	}
	if s.Complete {
		return err
	}
	// One that was not finished may have left records of its own, and those of the one before.
	for i := len(s.earlier) - 1; i >= 0 && err == nil; i-- {
		if err = s.deleteLacking(ctx, sink, &s.earlier[i]); s.earlier[i].Complete {
			break
		}
	}
	// A record outlives a delete if it has a newer update, or if a later snapshot was under way.
	if err == nil && len(s.earlier) > 0 && len(s.later) == 0 {
		err = s.deleteLacking(ctx, sink, s.EverHeld())
	}
	return err
}

// feedRows lists rows as members before they are written, so that the next snapshot finds them whatever happens.
func (s *snapshotLoad) feedRows(ctx context.Context, sink sink, rows []*item, admit func(*item) (*ticket, error)) (err error) {
	keys := make([]string, len(rows))
	for i, it := range rows {
		if keys[i] = it.Key; it.Err != nil {
			return fmt.Errorf("%s: the file has changed since it was checked: %w", it.place, it.Err)
		}
	}
	if err := s.enrol(ctx, slices.Compact(slices.Sorted(slices.Values(keys)))); err != nil {
		return err
	}
	standings := make([]ledger.Standing, len(rows))
	if len(s.later) > 0 {
		standings, err = s.ledger.Standings(ctx, keys)
	}
	for i := 0; i < len(rows) && err == nil; i++ {
		var k *ticket
		if k, err = admit(rows[i]); err == nil {
			err = s.feedRow(sink, rows[i], k, standings[i])
		}
	}
	return err
}

func (s *snapshotLoad) enrol(ctx context.Context, keys []string) error {
	moved, err := s.ledger.Enrol(ctx, &s.Snapshot, keys)
	if err != nil || len(moved) == 0 || len(s.later) > 0 {
		return err
	}
	standings, err := s.ledger.Standings(ctx, moved)
	for _, standing := range standings {
		if !standing.Live && standing.Floor.After(s.At) {
			s.stranded++
		}
	}
	return err
}

func (s *snapshotLoad) feedRow(sink sink, it *item, k *ticket, standing ledger.Standing) error {
	if len(s.later) > 0 {
		// The row ends with the next snapshot, and must not be written unless something later already stands.
		next := s.later[0].At
		if !s.Complete && s.mayDelete(standing, next) {
			if err := sink.add(s.deleteOf(it.Key, next), k.another()); err != nil {
				return err
			}
		} else if !standing.Floor.After(s.At) {
			k.settled(&engine.Outcome{Message: it.Message, Verdict: rule.Stale})
			return nil
		}
	}
	if !s.run.engine.Config().Policy.Granularity.PerField {
		return sink.add(it, k.settled)
	}
	rest := k.another() // of the record's fields, which the row lacks
	if err := sink.add(it, k.settled); err != nil {
		return err
	}
	return sink.add(s.deleteOf(it.Key, s.At), rest)
}

// mayDelete spares a record that has moved to another partition, and any that an older snapshot would change.
func (s *snapshotLoad) mayDelete(standing ledger.Standing, at time.Time) bool {
	return standing.Holder.Partition == s.Partition && (len(s.later) == 0 || !standing.Live || !standing.Floor.Before(at))
}

func (s *snapshotLoad) deleteLacking(ctx context.Context, sink sink, earlier *ledger.Snapshot) error {
	for keys, err := range s.ledger.Lacking(ctx, &s.Snapshot, earlier) {
		var standings []ledger.Standing
		if err == nil {
			standings, err = s.ledger.Standings(ctx, keys)
		}
		for i := 0; i < len(standings) && err == nil; i++ {
			wasLive := standings[i].Live
			if !s.mayDelete(standings[i], s.At) || earlier.At.IsZero() && !wasLive {
				continue
			}
			err = sink.add(s.deleteOf(keys[i], s.At), func(o *engine.Outcome) {
				if wasLive && o.Verdict == rule.Applied {
					s.run.summary.Deleted++
				}
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *snapshotLoad) finish(ctx context.Context) error {
	if s.stranded > 0 {
		s.run.notef("%d records have moved here from a partition whose later snapshot has deleted them, and stay deleted; "+
			"to bring them back, load this one again at a time after that", s.stranded)
	}
	if s.run.DryRun {
		return nil
	}
	if err := s.ledger.Finish(ctx, &s.Snapshot, s.earlier); err != nil || s.ledger.History {
		return err
	}
	// Only history has a use for what overtaken snapshots held.
	overtaken := s.earlier
	if slices.ContainsFunc(s.later, func(later ledger.Snapshot) bool { return later.Complete }) {
		overtaken = append(slices.Clip(overtaken), s.Snapshot)
	}
	for i := range overtaken {
		if err := s.ledger.DropSnapshot(ctx, &overtaken[i]); err != nil {
			return err
		}
	}
	return nil
}
