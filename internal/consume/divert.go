package consume

import (
	"context"
	"errors"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storecall"
	"github.com/lastword/lastword/internal/task"
)

// The messages of a shard that is down must not take up the room of the others, here or in the broker's window.
//
// A broker that can delay a retry gets them back. For any other they are diverted: stored in the next shard
// that is up, and acknowledged. When their own shard is back, Forward moves them there, to wait as for a retry.
// Each step follows a checkpoint, so a crash can only leave a message in two places, and it is then a duplicate.

// markDown also diverts what the shard has in hand, since the broker may send nothing else until that is answered.
// The shard's own tasks go on when it is back, and their answers are ignored.
func (rt *Router) markDown(shard int) {
	l := &rt.lanes[shard]
	l.mu.Lock()
	l.downSince.Store(new(time.Now()))
	shares := l.takeBack()
	l.mu.Unlock()

	rt.front.handler.Processor.Config().Log.Warn("a shard takes no messages; they wait for it, and the other shards go on",
		"shard", shard)
	if r := l.receiver.Load(); r != nil {
		r.backlogs.setShardDown(true)
		r.handler.WaitList.setShardDown(true)
	}
	for _, s := range shares {
		rt.divert(s)
	}
}

// markUp is for a lane that has a receiver.
func (l *lane) markUp() {
	if l.downSince.Load() == nil {
		return
	}
	r := l.receiver.Load()
	r.backlogs.setShardDown(false)
	r.handler.WaitList.setShardDown(false)
	l.downSince.Store(nil)
	r.handler.log().Info("the shard takes messages again")
}

// divert puts aside a share whose shard is down. It does not block.
func (rt *Router) divert(s *share) {
	if !s.whole.isUndelayed {
		s.Retry(rt.lanes[s.shard].retryDelay())
		return
	}
	var host *Receiver
	for step := 1; host == nil && step < len(rt.lanes); step++ {
		host = rt.lanes[(s.shard+step)%len(rt.lanes)].admit(s)
	}
	if host == nil { // its own shard has just come back, and the others are down
		s.Retry(0)
		return
	}

	// Until the user's decoder has returned, it counts as a delivery that has not become a task yet.
	front := rt.front
	bytes := len(s.Envelope().Body)
	front.unparsed.Add(1)
	front.unparsedBytes.Add(int64(bytes))
	front.handler.Workers.Go(func() {
		host.storeDiverted(s)
		front.noteParsed(1, bytes)
	})
}

// retryDelay grows with the outage, so that the messages which come again never outnumber the new ones by much.
func (l *lane) retryDelay() time.Duration {
	const minDelay = time.Second
	if since := l.downSince.Load(); since != nil {
		return max(time.Since(*since)/4, minDelay)
	}
	return minDelay
}

// storeDiverted stores another shard's messages, in a row for each key, and then has their share acknowledged.
func (r *Receiver) storeDiverted(s *share) {
	h := r.handler
	var rows []*state.Diverted
	byLock := map[string]*state.Diverted{}
	for _, in := range s.messages {
		t := h.Processor.NewTask(h.Namespace, &in, r.submitter)
		if t.Kind == task.Skip {
			h.Queues.Add(t)
			continue
		}
		row := byLock[t.Lock]
		if row == nil || t.Kind == task.Edit {
			row = &state.Diverted{Ref: format.NewDivertedRef(s.shard, s.whole.routedAt)}
			byLock[t.Lock] = row
			rows = append(rows, row)
		}
		if t.Kind == task.Edit {
			row.Case = t.Edit.Case
		} else {
			row.Entries = append(row.Entries, &t.Entry)
		}
	}

	edits := make([]*task.Task, len(rows))
	settled := make([]settledMessage, len(rows))
	for i, row := range rows {
		edits[i] = task.NewEdit(state.LocksToDivert(row), r.submitter, func(writes *state.WriteSet) error {
			writes.AddDiverted(row)
			return nil
		})
		edits[i].Size = max(len(s.Envelope().Body)/len(rows), minHeldSize)
		settled[i] = settledMessage{receipt: row.Receipt(), size: edits[i].Size}
	}
	r.commitAndHold(s, edits, func() []settledMessage { return settled })
}

// commitAndHold has a delivery acknowledged once some edits are committed and a checkpoint has followed.
// A reread of this shard would not make those edits again, so their loss is one that cannot be repaired.
func (r *Receiver) commitAndHold(d bus.Delivery, edits []*task.Task, settled func() []settledMessage) {
	h := r.handler
	if len(edits) == 0 {
		d.Ack()
		return
	}
	siblings := task.NewSiblings(len(edits))
	for _, edit := range edits {
		edit.Done = func(t *task.Task) {
			if !siblings.Finish(t.Lock, t.Err) {
				return
			}
			if err := siblings.Err(); err != nil {
				r.giveBack(d, h.retryDelay(err))
				return
			}
			h.LossGuard.NoteUnrepeatable()
			r.acks.hold(heldDelivery{Delivery: d, from: r}, settled()...)
		}
		h.Queues.Add(edit)
	}
}

// Forward moves what h's shard keeps for the others to those that are up. receiverOf
// returns a receiver of a shard, or nil if it has none. One replica at a time does it for each shard.
func (h *Handler) Forward(ctx context.Context, receiverOf func(shard int) *Receiver) error {
	counts, err := h.Namespace.CountDiverted(ctx, 1)
	for shard, count := range counts {
		for hasMore := count > 0; hasMore; {
			moved, pageErr := h.forwardPage(ctx, receiverOf(shard))
			hasMore = moved > 0
			err = errors.Join(err, pageErr)
		}
	}
	return err
}

// forwardPage returns how many rows it has moved. It leaves half of MaxWaiting for retries, so that
// a long outage's messages do not keep new ones from being fetched.
func (h *Handler) forwardPage(ctx context.Context, to *Receiver) (moved int, _ error) {
	if to == nil || !to.canSettle() {
		return 0, nil
	}
	shard := to.handler.Namespace.Shard
	list := to.handler.WaitList
	room := max(int(list.limit)/2/h.Namespace.Schema.ShardCount(), 1) - int(list.count.Load())
	if room <= 0 {
		return 0, nil
	}

	_, err := h.Locks.TryEdit(ctx, format.ForwardLock(shard), func(ctx context.Context, writes *state.WriteSet) error {
		ctx, cancel := context.WithTimeout(ctx, storecall.Timeout)
		defer cancel()
		rows, err := h.Namespace.LoadDiverted(ctx, shard, min(room, h.Limits.Tasks/4+1), h.Limits.Bytes/4+1)
		stored := make(chan *state.Diverted, len(rows))
		for _, row := range rows {
			to.takeForwarded(&forwarded{row: row, stored: stored})
		}
		for range rows {
			select {
			case row := <-stored:
				if row != nil {
					writes.RemoveDiverted(row)
					moved++
				}
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	return moved, nil
}

// takeForwarded stores a row's messages as retries that are due now, or opens its case.
func (r *Receiver) takeForwarded(f *forwarded) {
	if c := f.row.Case; c != nil {
		t := task.OpenCase(c, format.MessageOf(&c.Contenders[0], c.Key, c.Position), r.submitter)
		t.Outcome.Verdict = rule.Invalid
		t.Outcome.Reason = "it could not be read when it came, while its shard was down" // the case's own may quote the data
		r.commitAndHold(f, []*task.Task{t}, func() []settledMessage { return []settledMessage{r.settled(t)} })
		return
	}
	retries := make([]state.Retry, len(f.row.Entries))
	for i, entry := range f.row.Entries {
		retries[i] = state.Retry{Entry: entry, Due: r.handler.now(), PredatesLoss: f.row.PredatesLoss}
	}
	r.commitAndHold(f, NewWaitEdits(retries, r.submitter), func() []settledMessage { return appendWaiting(nil, retries) })
}

// forwarded implements bus.Delivery for a row on its way to its own shard.
type forwarded struct {
	storedDelivery
	row    *state.Diverted
	stored chan<- *state.Diverted // is sent the row, or nil if that must stay where it is
}

func (f *forwarded) Ack()                { f.stored <- f.row }
func (f *forwarded) Retry(time.Duration) { f.stored <- nil }
