package maintenance

import (
	"context"
	"errors"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/backoff"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/lossguard"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/task"
)

// reapplier works through the requests to reapply records, a batch of each in turn.
// One replica at a time has a batch, which keeps to a request's rate however many replicas there are.
type reapplier struct {
	handler   *Handler
	submitter *task.Submitter

	failedBatches int // in a row, in which every run has failed
}

func (r *reapplier) runOnce(ctx context.Context) error {
	h := r.handler
	cfg := h.Processor.Config()
	for r.failedBatches = 0; ; {
		requests, err := h.Namespace.ReapplyRequests(ctx)
		if err != nil || len(requests) == 0 {
			return err
		}
		for _, request := range requests {
			gotLock, err := h.Locks.TryEdit(ctx, format.ReapplyLock, func(ctx context.Context, rows *state.WriteSet) error {
				return r.reapplyBatch(ctx, rows, request)
			})
			if errors.Is(err, lossguard.ErrRepairing) { // it goes on when the stream has been read again
				return nil
			}
			if !gotLock || err != nil {
				return err
			}
		}

		// While every run fails, going on at full speed would only turn the records into cases.
		if r.failedBatches > 0 {
			wait := backoff.Exponential(r.failedBatches, cfg.MinBackoff, min(cfg.MaxBackoff, time.Minute))
			if !backoff.Sleep(ctx, wait) {
				return nil
			}
		}
	}
}

// reapplyBatch stores its progress only when all of its records are done.
func (r *reapplier) reapplyBatch(ctx context.Context, rows *state.WriteSet, request *format.ReapplyRequest) error {
	h := r.handler
	progress, stillRequested, err := h.Namespace.ReapplyProgress(ctx, request)
	if err != nil || !stillRequested {
		return err
	}
	size, interval := r.pace(request.Rate)
	entries, err := h.Namespace.NextToReapply(ctx, request, &progress, size)
	if err != nil {
		return err
	}

	runs := make([]*task.Task, len(entries))
	for i := range entries {
		runs[i] = task.ForEntry(task.Decision, &entries[i], r.submitter)
	}
	if err := r.handler.runAll(ctx, runs, interval); err != nil {
		return err
	}
	failed, err := r.openCases(ctx, runs, request.By)
	if err != nil {
		return err
	}

	if failed < len(runs) || progress.Finished {
		r.failedBatches = 0
	} else if failed > 0 {
		r.failedBatches++
	}
	progress.Reapplied += len(runs) - failed
	progress.Failed += failed
	rows.SaveProgress(request, &progress)
	if progress.Finished {
		h.log().Info("records have been reapplied", "by", request.By, "reapplied", progress.Reapplied, "failed", progress.Failed)
	}
	return nil
}

// pace returns the size of the next batch, and the interval between its runs. A rate of zero is no limit.
func (r *reapplier) pace(rate float64) (size int, interval time.Duration) {
	size = 256
	if rate > 0 {
		size = int(min(max(rate/2, 1), float64(size)))
		interval = time.Duration(float64(time.Second) / rate)
	}
	if r.failedBatches > 0 {
		size = 1
	}
	return size, interval
}

// openCases opens a case for each run that has failed, with the decision to try it again.
func (r *reapplier) openCases(ctx context.Context, runs []*task.Task, by string) (count int, _ error) {
	var edits []*task.Task
	for _, t := range runs {
		failure, err := failureOf(t)
		if err != nil {
			return 0, err
		}
		if failure == "" {
			continue
		}
		c := r.handler.Namespace.ReapplyCase(&t.Entry, failure)
		edits = append(edits, task.NewEdit(state.LocksToOpen(c), r.submitter, func(rows *state.WriteSet) error {
			rows.OpenReapplyCase(c, by)
			return nil
		}))
	}
	if err := r.handler.runAll(ctx, edits, 0); err != nil {
		return 0, err
	}
	for _, t := range edits {
		if t.Err != nil {
			return 0, t.Err
		}
	}
	return len(edits), nil
}

// failureOf tells a failure of the handler from an error of the engine.
func failureOf(t *task.Task) (failure string, _ error) {
	if retry, ok := errors.AsType[*task.RetryError](t.Err); ok && !errors.Is(retry, lossguard.ErrRepairing) {
		return retry.Error(), nil
	}
	if t.Err == nil && t.Outcome.Verdict == rule.Failed {
		return t.Outcome.Reason, nil
	}
	return "", t.Err
}

// runAll starts tasks an interval apart, and waits for them unless ctx ends.
func (h *Handler) runAll(ctx context.Context, tasks []*task.Task, interval time.Duration) error {
	done := make(chan struct{}, len(tasks))
	started := time.Now()
	for i, t := range tasks {
		t.Done = func(*task.Task) { done <- struct{}{} }
		if t.Kind == task.Decision {
			h.Processor.BeginSpan(t, new(bus.Envelope))
		}
		h.Queues.Add(t)
		nextStart := started.Add(time.Duration(i+1) * interval)
		if interval > 0 && !backoff.Sleep(ctx, time.Until(nextStart)) {
			return ctx.Err()
		}
	}
	for range tasks {
		select {
		case <-done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
