package consume

import (
	"context"
	"errors"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storecall"
	"github.com/lastword/lastword/internal/task"
)

// Forward moves what a shard keeps for the others to those that are up. One replica at a time does it for each shard.
// Only a replica that consumes may, since the broker must know of the checkpoint that follows.
func (rt *Router) Forward(ctx context.Context, shard int) error {
	l := &rt.lanes[shard]
	host := l.receiver.Load()
	if host == nil {
		return nil
	}
	counts, err := host.handler.Namespace.CountDiverted(ctx, int(host.handler.WaitList.limit))
	if err != nil {
		return err
	}
	var total int64
	for _, count := range counts {
		total += int64(count)
	}
	l.hosted.Store(total)

	for home, count := range counts {
		to := rt.lanes[home].working()
		if to == nil || !to.canSettle() {
			continue
		}
		err = errors.Join(err, host.acks.checkpointer.PassOnLoss(ctx, to.acks.checkpointer))
		for hasMore := count > 0; hasMore; {
			moved, pageErr := host.handler.forwardPage(ctx, to)
			l.hosted.Add(-int64(moved))
			hasMore = moved > 0 && to.canSettle()
			err = errors.Join(err, pageErr)
		}
	}
	return err
}

// forwardPage returns how many rows it has moved. It leaves half of MaxWaiting for retries, so that
// a long outage's messages do not keep new ones from being fetched.
func (h *Handler) forwardPage(ctx context.Context, to *Receiver) (moved int, _ error) {
	shard := to.handler.Namespace.Shard
	list := to.handler.WaitList
	room := max(int(list.limit)/2/h.Namespace.Schema.ShardCount(), 1) - int(list.length())
	if room <= 0 {
		return 0, nil
	}

	_, err := h.Locks.TryEdit(ctx, format.ForwardLock(shard), func(ctx context.Context, writes *state.WriteSet) error {
		stored, err := h.copyPage(ctx, to, room)
		// Some may have come from another of the handler's queues. The cause of a failure is
		// left for that shard to report, since its fatal error must not stop this one.
		if len(stored) > 0 && to.acks.checkpointer.CoverOtherQueues(ctx) != nil {
			return errors.New("the shard cannot write a checkpoint for each of the handler's queues")
		}
		for _, row := range stored { // only now, since these writes are committed in spite of any error
			writes.RemoveDiverted(row)
		}
		moved = len(stored)
		return err
	})
	if err != nil {
		return 0, err
	}
	return moved, nil
}

// copyPage gives a shard up to limit of its rows. It returns those that the shard has stored, even with an error.
func (h *Handler) copyPage(ctx context.Context, to *Receiver, limit int) (stored []*state.Diverted, _ error) {
	ctx, cancel := context.WithTimeout(ctx, storecall.Timeout)
	defer cancel()
	rows, err := h.Namespace.LoadDiverted(ctx, to.handler.Namespace.Shard, min(limit, h.Limits.Tasks/4+1), h.Limits.Bytes/4+1)
	answers := make(chan *state.Diverted, len(rows))
	for _, row := range rows {
		to.takeForwarded(&forwarded{row: row, stored: answers})
	}
	for range rows {
		select {
		case row := <-answers:
			if row != nil {
				stored = append(stored, row)
			}
		case <-ctx.Done():
			return stored, ctx.Err()
		}
	}
	return stored, err
}

// takeForwarded stores a row's messages as retries that are due now, or opens its case.
func (r *Receiver) takeForwarded(f *forwarded) {
	held := heldDelivery{Delivery: f, from: r}
	if c := f.row.Case; c != nil {
		t := task.OpenCase(c, format.MessageOf(&c.Contenders[0], c.Key, c.Position), r.submitter)
		t.Outcome.Verdict = rule.Invalid
		t.Outcome.Reason = "it could not be read when it came, while its shard was down" // the case's own may quote the data
		r.commitAndHold(held, []*task.Task{t}, func() []settledMessage { return []settledMessage{r.settled(t)} })
		return
	}
	retries := make([]state.Retry, len(f.row.Entries))
	for i, entry := range f.row.Entries {
		retries[i] = state.Retry{Entry: entry, Due: r.handler.now(), PredatesLoss: f.row.PredatesLoss, Owner: f.row.Owner}
	}
	r.commitAndHold(held, NewWaitEdits(retries, r.submitter), func() []settledMessage { return appendWaiting(nil, retries) })
}

// forwarded implements bus.Delivery for a row on its way to its own shard.
type forwarded struct {
	storedDelivery
	row    *state.Diverted
	stored chan<- *state.Diverted // is sent the row, or nil if that must stay where it is
}

func (f *forwarded) Ack()                { f.stored <- f.row }
func (f *forwarded) Retry(time.Duration) { f.stored <- nil }
