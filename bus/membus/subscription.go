package membus

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/internal/subject"
)

// Everything here is guarded by the broker's mutex.

// queue is what one handler has yet to acknowledge.
type queue struct {
	subjects       []string
	again, fresh   []bus.Envelope // ready to be delivered
	unacknowledged int
}

func (q *queue) offer(e bus.Envelope) {
	unwanted := len(q.subjects) == 0 && (strings.HasPrefix(e.Subject, bus.AnomaliesSubjectPrefix+".") || strings.HasPrefix(e.Subject, bus.DoubleCheckSubjectPrefix+"."))
	if !unwanted && subject.Overlaps(e.Subject, q.subjects) {
		q.fresh = append(q.fresh, e)
		q.unacknowledged++
	}
}

type subscription struct {
	broker *Broker
	queue  *queue
	held   []*delivery
}

func (s *subscription) Receive(ctx context.Context, r bus.Receiver) error {
	for {
		var d *delivery
		_, _, err := r.Room(ctx)
		if err == nil {
			err = s.broker.await(ctx, func() bool { d = s.next(); return d != nil })
		}
		if err != nil {
			return nil //nolint:nilerr // it is ctx's, which ends Receive without error
		}
		r.Deliver(d)
	}
}

func (s *subscription) next() *delivery {
	ready := &s.queue.again
	if len(*ready) == 0 {
		ready = &s.queue.fresh
	}
	if len(*ready) == 0 {
		return nil
	}
	d := &delivery{subscription: s, envelope: (*ready)[0], redelivered: ready == &s.queue.again}
	*ready, s.held = (*ready)[1:], append(s.held, d)
	return d
}

func (s *subscription) Close() error {
	s.broker.change(func() {
		for _, d := range s.held {
			s.queue.again = append(s.queue.again, d.envelope)
		}
		s.held = nil
	})
	return nil
}

type delivery struct {
	*subscription
	envelope    bus.Envelope
	redelivered bool
}

func (d *delivery) Envelope() bus.Envelope { return d.envelope }
func (d *delivery) Redelivered() bool      { return d.redelivered }

func (d *delivery) Ack() { d.settle(func() { d.queue.unacknowledged-- }) }

func (d *delivery) Retry(after time.Duration) {
	requeue := func() { d.queue.again = append(d.queue.again, d.envelope) }
	if after <= 0 {
		d.settle(requeue)
	} else {
		d.settle(func() { time.AfterFunc(after, func() { d.broker.change(requeue) }) })
	}
}

// settle does nothing after Close, which has already put the message back.
func (d *delivery) settle(then func()) {
	d.broker.change(func() {
		if i := slices.Index(d.held, d); i >= 0 {
			d.held = slices.Delete(d.held, i, i+1)
			then()
		}
	})
}
