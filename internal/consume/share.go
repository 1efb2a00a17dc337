package consume

import (
	"container/list"
	"slices"
	"sync"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/process"
)

// divided is a delivery to a handler with shards. It is answered when all of its shares have been.
type divided struct {
	delivery    bus.Delivery
	isUndelayed bool
	routedAt    time.Time // later than that of any delivery before it, which keeps diverted messages in order

	mu         sync.Mutex
	unanswered int
	mustRetry  bool
	retryAfter time.Duration // the shortest, since a message that comes too early is refused at no cost
}

func (d *divided) answer(mustRetry bool, after time.Duration) {
	d.mu.Lock()
	if mustRetry && (!d.mustRetry || after < d.retryAfter) {
		d.mustRetry = true
		d.retryAfter = after
	}
	d.unanswered--
	isLast := d.unanswered == 0
	d.mu.Unlock()

	switch {
	case !isLast:
	case d.mustRetry:
		d.delivery.Retry(d.retryAfter)
	default:
		d.delivery.Ack()
	}
}

// share implements bus.Delivery for those messages of an envelope that belong in one shard.
type share struct {
	whole    *divided
	shard    int
	messages []process.Incoming // never modified

	// holder is nil unless it may be taken back from that lane, whose mutex then guards place.
	holder *lane
	place  *list.Element // in holder.inHand; nil once it has been answered or taken back
}

// receive makes the tasks of the share's messages, which have yet to be queued.
func (s *share) receive(r *Receiver) []*received {
	return r.receiveMapped(&received{delivery: s, envelope: s.messages[0].Raw}, slices.Clone(s.messages))
}

func (s *share) Envelope() bus.Envelope { return s.messages[0].Raw }

func (s *share) Redelivered() bool { return s.whole.delivery.Redelivered() }

func (s *share) Ack() {
	if s.release() {
		s.whole.answer(false, 0)
	}
}

func (s *share) Retry(after time.Duration) {
	if s.release() {
		s.whole.answer(true, after)
	}
}

// release reports false if the share has been taken back, so that a copy answers in its place.
func (s *share) release() bool {
	if s.holder == nil {
		return true
	}
	s.holder.mu.Lock()
	defer s.holder.mu.Unlock()
	if s.place == nil {
		return false
	}
	s.holder.inHand.Remove(s.place)
	s.place = nil
	return true
}

// admit returns the receiver to give a share to, or nil if the shard is down.
func (l *lane) admit(s *share) *Receiver {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.working()
	if r != nil && s.whole.isUndelayed {
		s.holder = l
		s.place = l.inHand.PushBack(s)
	}
	return r
}

// takeBack returns a copy of each share that the lane has not answered, oldest first. The caller holds its mutex.
func (l *lane) takeBack() (copies []*share) {
	for l.inHand.Len() > 0 {
		s := l.inHand.Remove(l.inHand.Front()).(*share)
		s.place = nil
		copies = append(copies, &share{whole: s.whole, shard: s.shard, messages: s.messages})
	}
	return copies
}

// fromBroker returns the broker's own delivery, of which d may be a part or a share.
func fromBroker(d bus.Delivery) bus.Delivery {
	if part, isPart := d.(*part); isPart {
		d = part.whole.delivery
	}
	if share, isShare := d.(*share); isShare {
		d = share.whole.delivery
	}
	return d
}
