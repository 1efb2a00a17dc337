package consume

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lastword/lastword/internal/process"
	"github.com/lastword/lastword/internal/workers"
)

// A delivery's keys are not known until its Map has returned, so later deliveries wait for that to keep each
// key's order. After mapPatience they go ahead, as they do of a message that has failed, and the call is overdue.
const mapPatience = 2 * time.Second

// mapCall is a call of the user's Map, on a worker.
type mapCall struct {
	started  atomic.Pointer[time.Time]
	done     chan struct{}
	messages []process.Incoming // set before done is closed
}

func (c *mapCall) isDone() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// mapAndQueue maps deliveries side by side, and queues their messages in order.
func (r *Receiver) mapAndQueue(deliveries []*received) {
	unmapped := slices.DeleteFunc(slices.Clone(deliveries), func(d *received) bool { return d.call != nil })
	for _, d := range unmapped {
		d.call = &mapCall{done: make(chan struct{})}
	}
	if !r.isStopping() {
		workers.Each(r.handler.Workers, unmapped, r.callMap)
	}

	var envelopes, messages int
	for i, d := range deliveries {
		deliveries[i] = nil
		if !r.awaitMap(d) {
			r.noteParsed(1, 0)
			continue
		}
		envelopes++
		messages += len(d.call.messages)
		ready := r.receiveParsed(d, d.call.messages)
		d.call = nil
		r.start(ready)
		r.noteFanOut(envelopes, messages)
		r.noteParsed(1, len(d.envelope.Body))
	}
}

func (r *Receiver) callMap(d *received) {
	call := d.call
	call.started.Store(new(time.Now()))
	call.messages = r.handler.Processor.Parse(nil, d.envelope)

	r.mu.Lock()
	defer r.mu.Unlock()
	close(call.done)
	if i := slices.Index(r.overdue, d); i >= 0 && !r.isStopping() {
		r.addToInbox(d)
		r.overdue = slices.Delete(r.overdue, i, i+1)
		r.overdueCount.Add(-1)
	}
}

// awaitMap reports whether a delivery's Map has returned in time. If not, the
// delivery comes back to the inbox when it does, or is given back by Stop.
func (r *Receiver) awaitMap(d *received) (hasReturned bool) {
	call := d.call
	for !call.isDone() && !r.isStopping() {
		wait := mapPatience
		if started := call.started.Load(); started != nil {
			wait -= time.Since(*started)
		}
		if wait <= 0 {
			r.handler.log().Warn("a call of Config.Map is slow; later messages go ahead of its own", "after", mapPatience)
			break
		}
		select {
		case <-call.done:
		case <-time.After(wait):
		case <-r.stopping:
		}
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if call.isDone() && !r.isStopping() {
		return true
	}
	r.overdue = append(r.overdue, d)
	r.overdueCount.Add(1)
	return false
}

// receiveMapped makes the tasks of a delivery's messages, which it keeps so that the Map need not be called again.
func (r *Receiver) receiveMapped(d *received, messages []process.Incoming) []*received {
	if len(messages) > 1 {
		return r.split(d, messages)
	}
	d.in = &messages[0]
	r.makeTask(d, d.in)
	return []*received{d}
}

// receiveAgain makes the tasks of a delivery that was parked. It does not wait for a Map once ctx has ended.
func (r *Receiver) receiveAgain(ctx context.Context, d *received) ([]*received, error) {
	h := r.handler
	if !h.Processor.Config().Reader.HasMapper() {
		return r.receiveMapped(d, h.Processor.Parse(nil, d.envelope)), nil
	}
	mapped := make(chan []process.Incoming, 1)
	h.Workers.Go(func() { mapped <- h.Processor.Parse(nil, d.envelope) })
	select {
	case messages := <-mapped:
		return r.receiveMapped(d, messages), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
