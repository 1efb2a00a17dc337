package consume

import (
	"context"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/task"
)

// checkReceipts follows a group's checkpoint, which says nothing of a commit that the store lost just before it.
//
// Reading the marks again costs the store a lookup for each message. So a busy replica waits for its
// next batch of locks instead, whose reply shows whether the store has all the batches before it.
func (a *Acknowledger) checkReceipts(ctx context.Context, g *ackGroup) ([]state.ReceiptStatus, error) {
	const manyReceipts, patience = 32, 50 * time.Millisecond
	receipts := make([]state.Receipt, len(g.messages))
	for i := range g.messages {
		receipts[i] = g.messages[i].receipt
	}

	var current *storage.Timeline
	if len(receipts) >= manyReceipts && slices.ContainsFunc(receipts, state.Receipt.HasTimeline) && a.expectsBatch(g) {
		soon, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		current = a.handler.Locks.NextTimeline(soon)
	}
	return a.handler.Namespace.CheckReceipts(ctx, receipts, current)
}

// expectsBatch reports whether there are more tasks, and the broker can deliver others before the group is acknowledged.
func (a *Acknowledger) expectsBatch(g *ackGroup) bool {
	hasTasks := func(s *task.Submitter) bool { return s.Tasks.Load() > 0 }
	return a.restAfter(g) > 0 && slices.ContainsFunc(a.submitters.All(), hasTasks)
}
