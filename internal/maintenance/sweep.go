package maintenance

import (
	"context"
	"time"

	"github.com/lastword/lastword/internal/backoff"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
)

// sweepMarks deletes the marks that are older than the retention.
func (h *Handler) sweepMarks(ctx context.Context) error {
	policy := &h.Processor.Config().Policy
	before := h.now().Add(-policy.Retention).Truncate(time.Second)
	if policy.Mode.RunsEveryID() {
		// A message older than this can no longer be told from a repeat, so that is stored first.
		gotLock, err := h.Locks.TryEdit(ctx, format.SweepLock, func(_ context.Context, rows *state.WriteSet) error {
			rows.ExpectSweep(before)
			return nil
		})
		if !gotLock || err != nil {
			return err
		}
	}
	return sweepAll(ctx, func() (bool, error) { return h.Namespace.SweepMarks(ctx, before) })
}

// sweepAll calls sweepBatch until it has no more to do.
func sweepAll(ctx context.Context, sweepBatch func() (more bool, err error)) error {
	for {
		started := time.Now()
		more, err := sweepBatch()
		// Resting for as long as a batch took leaves the store to the consumers half the time.
		if !more || err != nil || !backoff.Sleep(ctx, time.Since(started)) {
			return err
		}
	}
}

func (h *Handler) sweepActivity(ctx context.Context) error {
	return sweepAll(ctx, func() (bool, error) { return h.Namespace.SweepActivity(ctx, h.now()) })
}

func (h *Handler) sampleSize(ctx context.Context) error {
	return h.Namespace.SampleSize(ctx, h.now())
}
