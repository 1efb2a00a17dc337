package maintenance

import (
	"context"
	"slices"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/task"
)

// lockReaper clears the locks of crashed replicas on keys that nothing else touches, which
// settles the messages that were left with them. A lock must be found expired twice, with the
// store taking writes in between, so that a holder who has only waited out an outage commits first.
type lockReaper struct {
	handler   *Handler
	submitter *task.Submitter

	expired      []string // at the last round, sorted
	failuresThen uint64   // of the store, until then
}

func (r *lockReaper) runOnce(ctx context.Context) error {
	const maxLocks = 4096
	h := r.handler
	expiredEarlier := r.expired
	r.expired = nil
	expired, err := h.Namespace.Driver.Expired(ctx, h.Namespace.Location, maxLocks)
	if err != nil || len(expired) == 0 {
		return err
	}

	// A store that refuses writes still answers reads, so try a write.
	_, err = h.Locks.TryEdit(ctx, format.RecoveryLock, func(context.Context, *state.WriteSet) error { return nil })
	if err != nil {
		return err
	}

	failures := h.Locks.Failures()
	slices.Sort(expired)
	for _, lock := range expired {
		if _, again := slices.BinarySearch(expiredEarlier, lock); again && failures == r.failuresThen {
			h.Queues.Add(task.New(task.ClearLock, lock, r.submitter))
		}
	}
	r.expired = expired
	r.failuresThen = failures
	return nil
}
