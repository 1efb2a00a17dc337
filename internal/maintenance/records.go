package maintenance

import (
	"context"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/backoff"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/query"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/task"
)

// recordSweeper deletes the records that have outlived Policy.RecordRetention. Replicas share a round, a page
// each. Records that a replica had listed when it died are left to the next round.
type recordSweeper struct {
	handler   *Handler
	submitter *task.Submitter

	announcedBy time.Time // when this replica first found the sweep announced
}

func (r *recordSweeper) expiry() state.Expiry {
	cfg := r.handler.Processor.Config()
	return state.Expiry{
		Before: r.handler.now().Add(-cfg.Policy.RecordRetention),
		// Otherwise the next update would be merged with nothing, and a late delete would miss the swept fields.
		OnlyDeleted: cfg.Policy.Granularity.PerField && cfg.Current == nil,
	}
}

// runOnce carries on with the round that is under way, or begins one if that is due.
func (r *recordSweeper) runOnce(ctx context.Context) error {
	sweep, isAnnounced, err := r.announce(ctx)
	if err != nil || !isAnnounced {
		return err
	}
	betweenRounds := min(r.handler.Processor.Config().Policy.RecordRetention/10, 24*time.Hour)
	switch {
	case sweep.RoundBegan.IsZero() && !r.mayBeginFirstRound(&sweep):
		return nil
	case sweep.From == "" && r.handler.now().Sub(sweep.RoundBegan).Abs() < betweenRounds:
		return nil
	}
	return r.finishRound(ctx)
}

// mayBeginFirstRound reports whether all other replicas have had time to hear of the sweep, or to stop.
func (r *recordSweeper) mayBeginFirstRound(sweep *format.RecordSweep) bool {
	if r.handler.Namespace.IdentityInFormat1() && r.handler.now().Sub(sweep.Announced).Abs() < state.Format1Notice {
		return false
	}
	return time.Since(r.announcedBy) >= state.FirstSweepDelay
}

// runNow does a round without waiting for other replicas to hear of it, so it is only for a test that has none.
func (r *recordSweeper) runNow(ctx context.Context) error {
	if _, isAnnounced, err := r.announce(ctx); err != nil || !isAnnounced {
		return err
	}
	return r.finishRound(ctx)
}

// announce returns how far records have been swept. If none ever was, it first tells all replicas that they will be.
func (r *recordSweeper) announce(ctx context.Context) (sweep format.RecordSweep, isAnnounced bool, err error) {
	h := r.handler
	sweep, isAnnounced, err = h.Namespace.RecordSweep(ctx)
	if err == nil && !isAnnounced {
		r.announcedBy = time.Time{} // the store may have lost an earlier announcement
		_, err = h.Locks.TryEdit(ctx, format.RecordSweepLock, func(_ context.Context, rows *state.WriteSet) error {
			rows.AnnounceRecordSweep()
			return nil
		})
		if err == nil {
			sweep, isAnnounced, err = h.Namespace.RecordSweep(ctx)
		}
	}
	if isAnnounced && r.announcedBy.IsZero() {
		r.announcedBy = time.Now()
	}
	return sweep, isAnnounced, err
}

func (r *recordSweeper) finishRound(ctx context.Context) error {
	h := r.handler
	for {
		started := time.Now()
		var old []state.OldRecord
		var more bool
		_, err := h.Locks.TryEdit(ctx, format.RecordSweepLock, func(ctx context.Context, rows *state.WriteSet) (err error) {
			old, more, err = rows.NextOldRecords(ctx, r.expiry())
			return err
		})
		if err == nil {
			err = r.sweepPage(ctx, old)
		}
		// Resting for as long as a page took leaves the store to the consumers half the time.
		if !more || err != nil || !backoff.Sleep(ctx, time.Since(started)) {
			return err
		}
	}
}

// sweepPage leaves the records of snapshots alone while one is being loaded, or has been interrupted.
func (r *recordSweeper) sweepPage(ctx context.Context, old []state.OldRecord) error {
	h := r.handler
	var plain, inSnapshots []*state.OldRecord
	for i := range old {
		if old[i].InSnapshots {
			inSnapshots = append(inSnapshots, &old[i])
		} else {
			plain = append(plain, &old[i])
		}
	}
	if err := r.sweep(ctx, plain, nil); err != nil || len(inSnapshots) == 0 {
		return err
	}
	_, err := h.Locks.TryEdit(ctx, format.SnapshotLock, func(ctx context.Context, _ *state.WriteSet) error {
		reader := query.New(h.Namespace)
		if unfinished, err := reader.UnfinishedSnapshots(ctx); err != nil || len(unfinished) > 0 {
			return err
		}
		snapshots, err := reader.Snapshots(ctx)
		if err != nil {
			return err
		}
		return r.sweep(ctx, inSnapshots, snapshots)
	})
	return err
}

// sweep deletes each record in a task of its key's queue. One with a long history takes several.
func (r *recordSweeper) sweep(ctx context.Context, old []*state.OldRecord, snapshots []format.Snapshot) error {
	const maxAtOnce = 64 // which may share a commit
	for len(old) > 0 {
		batch := old[:min(len(old), maxAtOnce)]
		unfinished, err := r.sweepBatch(ctx, batch, snapshots)
		if err != nil {
			return err
		}
		old = slices.Concat(unfinished, old[len(batch):])
	}
	return nil
}

func (r *recordSweeper) sweepBatch(
	ctx context.Context, old []*state.OldRecord, snapshots []format.Snapshot,
) (unfinished []*state.OldRecord, _ error) {
	h := r.handler
	edits := make([]*task.Task, len(old))
	hasMore := make([]bool, len(old))
	for i, record := range old {
		belongings, err := h.Namespace.BelongingsOf(ctx, record, snapshots)
		if err != nil {
			return nil, err
		}
		edits[i] = task.NewEdit(record.Locks(), r.submitter, func(rows *state.WriteSet) error {
			hasMore[i] = rows.SweepRecord(&h.Processor.Config().Policy, record, &belongings) && belongings.More
			return nil
		})
	}
	if err := h.runAll(ctx, edits, 0); err != nil {
		return nil, err
	}
	for i, edit := range edits {
		if edit.Err != nil {
			return nil, edit.Err
		}
		if hasMore[i] {
			unfinished = append(unfinished, old[i])
		}
	}
	return unfinished, nil
}
