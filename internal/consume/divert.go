package consume

import (
	"errors"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/task"
)

// The messages of a shard that is down must not take up the room of the others, here or in the broker's window.
//
// A broker that can delay a retry gets them back. For any other they are diverted: stored in the next shard
// that is up, and acknowledged. When their own shard is back, Forward moves them there, to wait as for a retry.
// Each step follows a checkpoint, so a crash can only leave a message in two places, and it is then a duplicate.
// For a store that loses one, see checkpoint/diverted.go.

// ErrTooManyDiverted is why new messages are not taken while Router.IsDivertingAtLimit.
var ErrTooManyDiverted = errors.New("the other shards keep MaxWaiting messages for one that is down, " +
	"so no more are taken for any shard until it is back")

// IsDivertingAtLimit reports whether no new message is taken, since the shards that are up might have to keep it too.
func (rt *Router) IsDivertingAtLimit() bool {
	var hosted int64
	var anyIsDown bool
	for i := range rt.lanes {
		if rt.IsDown(i) {
			anyIsDown = true
		} else {
			hosted += rt.lanes[i].hosted.Load()
		}
	}
	return anyIsDown && hosted >= rt.front.handler.WaitList.limit
}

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
		r.setShardDown(true)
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
	r.setShardDown(false)
	l.downSince.Store(nil)
	r.handler.log().Info("the shard takes messages again")
}

// setShardDown keeps what a shard that is down has in hand, or has stored for a retry, from holding up the others.
func (r *Receiver) setShardDown(isDown bool) {
	r.backlogs.setShardDown(isDown)
	r.handler.WaitList.setShardDown(isDown)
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
		rows := host.storeDiverted(s)
		rt.lanes[host.handler.Namespace.Shard].hosted.Add(int64(rows))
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
// It returns the number of rows.
func (r *Receiver) storeDiverted(s *share) int {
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
			row = &state.Diverted{Ref: format.NewDivertedRef(s.shard, s.whole.routedAt), Owner: r.acks.retryOwner}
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
	held := heldDelivery{Delivery: s, from: r, diverted: storage.OnlyShard(s.shard)}
	r.commitAndHold(held, edits, func() []settledMessage { return settled })
	return len(rows)
}

// commitAndHold has a delivery acknowledged once some edits are committed and a checkpoint has followed.
func (r *Receiver) commitAndHold(d heldDelivery, edits []*task.Task, settled func() []settledMessage) {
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
				r.giveBack(d.Delivery, h.retryDelay(err))
				return
			}
			r.acks.hold(d, settled()...)
		}
		h.Queues.Add(edit)
	}
}
