package consume

import (
	"container/list"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/process"
	"github.com/lastword/lastword/internal/task"
)

// Router shares one subscription among a handler's shards. Its own Receiver fetches and parses, under one set of
// limits, and passes each message to the Receiver of its shard. That one runs it, and answers it after a checkpoint
// of its own. What a shard that is down has in hand is not counted, and its messages are put aside: see divert.go.
type Router struct {
	front   *Receiver
	lanes   []lane        // by shard
	stopped chan struct{} // closed once nothing more will be passed on

	lastRouted time.Time // belongs to the parser
}

// lane is the router's view of one shard.
type lane struct {
	receiver  atomic.Pointer[Receiver]  // nil until the shard has been opened and checked
	downSince atomic.Pointer[time.Time] // nil unless its messages are being diverted
	hosted    atomic.Int64              // about how many rows of diverted messages it keeps for other shards

	ready []*received // parsed, and not yet queued; it belongs to the parser

	// These belong to Router.watch.
	troubledLooks int // in a row
	lastBatch     uint64

	mu     sync.Mutex
	inHand list.List // of the shares that are to be taken back if it goes down
}

// NewRouter returns a router for all the shards of h's handler.
func (h *Handler) NewRouter() *Router {
	rt := &Router{lanes: make([]lane, h.Namespace.Schema.ShardCount()), stopped: make(chan struct{})}
	rt.front = h.NewReceiver(task.NewSubmitter(context.Background(), task.FromBroker), nil)
	rt.front.router = rt
	return rt
}

// Receive is bus.Subscription.Receive for all the shards. It is called once.
func (rt *Router) Receive(ctx context.Context, subscription bus.Subscription) error {
	defer close(rt.stopped)
	defer rt.front.Stop()
	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watcher.Go(func() { rt.watch(ctx) })
	return subscription.Receive(ctx, rt.front)
}

// Feed gives a shard's receiver its messages, until Receive has returned.
func (rt *Router) Feed(r *Receiver) {
	defer r.setShardDown(false) // its wait list outlasts the router
	r.backlogs.partitions = rt.front.backlogs.partitions
	rt.lanes[r.handler.Namespace.Shard].receiver.Store(r)
	for {
		rt.notify()
		select {
		case <-r.submitter.Changed:
		case <-rt.stopped:
			return
		}
	}
}

// IsFull is Receiver.IsFull for all the shards together.
func (rt *Router) IsFull() bool { return rt.front.IsFull() }

// IsDown reports whether a shard's messages are being put aside.
func (rt *Router) IsDown(shard int) bool { return rt.lanes[shard].downSince.Load() != nil }

// notify says that there may be room for more messages.
func (rt *Router) notify() {
	rt.front.submitter.Changed.Notify()
	rt.front.answered.Notify()
}

// working returns the lane's receiver, or nil if that cannot be given messages.
func (l *lane) working() *Receiver {
	if l.downSince.Load() != nil {
		return nil
	}
	return l.receiver.Load()
}

// addLoad counts what the shards have in hand. Nothing is fetched while one has yet to start, unless it is down.
func (rt *Router) addLoad(sum *load) {
	sum.mustWait = rt.IsDivertingAtLimit()
	for i := range rt.lanes {
		l := &rt.lanes[i]
		r, isDown := l.receiver.Load(), l.downSince.Load() != nil
		switch {
		case r == nil:
			sum.mustWait = sum.mustWait || !isDown
		case isDown:
			sum.finished += int(r.submitter.Finished.Load()) // which must never fall
		default:
			r.addLoad(sum)
		}
	}
}

// parkSlowKeys is backlogs.parkSlowKeys for all the shards.
func (rt *Router) parkSlowKeys() (lookAgain <-chan time.Time) {
	for i := range rt.lanes {
		if r := rt.lanes[i].working(); r != nil {
			if again := r.backlogs.parkSlowKeys(); again != nil {
				lookAgain = again
			}
		}
	}
	return lookAgain
}

// route makes the tasks of a delivery's messages, which flush then queues. It takes over the slice.
func (rt *Router) route(d *received, messages []process.Incoming) {
	h := rt.front.handler
	shares := rt.divide(messages)
	_, isUndelayed := d.delivery.(bus.Undelayed)

	// A delivery that is parked is parsed again, so it can stand for its only share unless that would call a Map.
	if len(shares) == 1 && !isUndelayed && !h.Processor.Config().Reader.HasMapper() {
		l := &rt.lanes[shares[0].shard]
		if r := l.working(); r != nil {
			l.ready = append(l.ready, r.receiveMapped(d, messages)...)
			return
		}
	}

	rt.lastRouted = format.Later(time.Now().Round(0), rt.lastRouted.Add(time.Nanosecond))
	whole := &divided{delivery: d.delivery, isUndelayed: isUndelayed, routedAt: rt.lastRouted, unanswered: len(shares)}
	for _, s := range shares {
		s.whole = whole
		l := &rt.lanes[s.shard]
		if r := l.admit(s); r != nil {
			l.ready = append(l.ready, s.receive(r)...)
		} else {
			rt.divert(s)
		}
	}
}

// divide sorts messages by shard, and keeps their order. Skips go with the other messages, or to a shard that is up.
func (rt *Router) divide(messages []process.Incoming) (shares []*share) {
	h := rt.front.handler
	var skips []process.Incoming
	for i := range messages {
		in := &messages[i]
		if h.Processor.Skips(in) {
			skips = append(skips, *in)
			continue
		}
		shard := h.Processor.ShardOf(h.Namespace, in)
		if len(messages) == 1 {
			return []*share{{shard: shard, messages: messages}}
		}
		at := slices.IndexFunc(shares, func(s *share) bool { return s.shard == shard })
		if at < 0 {
			at = len(shares)
			shares = append(shares, &share{shard: shard})
		}
		shares[at].messages = append(shares[at].messages, *in)
	}

	if len(shares) == 0 {
		shares = append(shares, &share{})
		for rt.lanes[shares[0].shard].working() == nil && shares[0].shard < len(rt.lanes)-1 {
			shares[0].shard++
		}
	}
	shares[0].messages = append(shares[0].messages, skips...)
	return shares
}

// flush queues the tasks that route has made.
func (rt *Router) flush() {
	for i := range rt.lanes {
		if l := &rt.lanes[i]; len(l.ready) > 0 {
			l.receiver.Load().start(l.ready)
			l.ready = nil
		}
	}
}

// watch decides which shards are down, until ctx ends.
//
// It counts its looks and not the time, so a process that was suspended finds none down. If all are in
// trouble, as when the broker or the whole store is out of reach, diverting would help no key.
func (rt *Router) watch(ctx context.Context) {
	const lookEvery, looksUntilDown = 250 * time.Millisecond, 8
	wasAtLimit := false
	for {
		select {
		case <-time.After(lookEvery):
		case <-ctx.Done():
			return
		}

		anyIsWell := false
		for i := range rt.lanes {
			l := &rt.lanes[i]
			if l.isTroubled() {
				l.troubledLooks++
				continue
			}
			anyIsWell = true
			l.troubledLooks = 0
			l.markUp()
		}
		for i := range rt.lanes {
			switch l := &rt.lanes[i]; {
			case !anyIsWell:
				l.troubledLooks = 0
			case l.troubledLooks >= looksUntilDown && l.downSince.Load() == nil:
				rt.markDown(i)
			}
		}
		isAtLimit := rt.IsDivertingAtLimit()
		if isAtLimit && !wasAtLimit {
			rt.front.handler.Processor.Config().Log.Warn(ErrTooManyDiverted.Error(), "limit", rt.front.handler.WaitList.limit)
		}
		wasAtLimit = isAtLimit
		rt.notify()
	}
}

// isTroubled reports whether the shard could not settle and acknowledge a message now.
func (l *lane) isTroubled() bool {
	r := l.receiver.Load()
	if r == nil {
		return true
	}
	before := l.lastBatch
	l.lastBatch = r.handler.Locks.Unanswered()
	hangs := before != 0 && before == l.lastBatch
	return hangs || !r.canSettle()
}

// canSettle reports whether the shard's last write and checkpoint have succeeded, and no reread holds it back.
func (r *Receiver) canSettle() bool {
	return r.handler.Locks.Err() == nil && r.acks.Err() == nil && !r.acks.IsRepairing()
}

// receiveOwn is receiveMapped for a reread, which is given every shard's messages, and is for only one shard.
func (r *Receiver) receiveOwn(d *received, messages []process.Incoming) []*received {
	h := r.handler
	messages = slices.DeleteFunc(messages, func(in process.Incoming) bool {
		return h.Processor.Skips(&in) || h.Processor.ShardOf(h.Namespace, &in) != h.Namespace.Shard
	})
	if len(messages) == 0 {
		d.delivery.Ack()
		return nil
	}
	return r.receiveMapped(d, messages)
}
