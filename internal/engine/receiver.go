package engine

import (
	"context"
	"errors"
	"time"

	"github.com/lastword/lastword/bus"
)

// receiver implements bus.Receiver.
type receiver struct {
	engine *Engine
	intake *intake
	acks   *acknowledger
	pace   pace
	done   func(*job) // settle, bound once
}

func newReceiver(e *Engine, in *intake, acks *acknowledger) *receiver {
	r := &receiver{engine: e, intake: in, acks: acks}
	r.done = r.settle
	return r
}

// Room asks for a message for each idle worker, and for as many more as have
// lately been finished in a moment. Quick handlers then get full batches,
// while slow ones leave the rest of the queue to other replicas.
func (r *receiver) Room(ctx context.Context) (messages, bytes int, err error) {
	e, in := r.engine, r.intake
	if err := ctx.Err(); err != nil {
		return 0, 0, err
	}
	err = e.await(ctx, in, func() bool {
		if r.acks.isFull() || in.reread == nil && r.acks.isBlocked() {
			return false
		}
		messages, bytes = e.room(in)
		messages = min(messages, e.mostAtOnce()+r.pace.recent(in.finished)-in.active)
		return messages > max(in.active-e.mostAtOnce(), 0)/4 && bytes > 0 // with work to spare, a request for a few is not worth its cost
	})
	return messages, bytes, err
}

func (e *Engine) mostAtOnce() int {
	if e.desk != nil {
		return e.desk.mostClerks * e.desk.mostRuns
	}
	return e.cfg.Concurrency
}

func (r *receiver) Deliver(d bus.Delivery) {
	e := r.engine
	a := Arrival{Raw: d.Envelope()}
	a.Parsed, a.Err = e.cfg.Reader.Envelope(a.Raw)
	j := e.admit(&a, r.intake, e.ledger)
	j.delivery, j.done = d, r.done
	e.beginSpan(j, &a.Raw)
	e.enqueue(j)
}

func (r *receiver) settle(j *job) {
	switch retry, isRetry := errors.AsType[*RetryError](j.err); {
	case j.err == nil:
		r.acks.hold(j.delivery, j.receipt(), j.size)
	case isRetry:
		j.delivery.Retry(retry.After)
	case errors.Is(j.err, errStopping):
		j.delivery.Retry(0)
	default:
		j.delivery.Retry(r.engine.cfg.MinBackoff)
	}
}

// pace turns a running total into the count of the last moment.
type pace struct {
	since            time.Time
	atStart, earlier int
}

func (p *pace) recent(total int) int {
	const moment = 100 * time.Millisecond
	if elapsed := time.Since(p.since); elapsed >= moment {
		p.earlier = int(time.Duration(total-p.atStart) * moment / elapsed)
		p.since, p.atStart = time.Now(), total
	}
	return max(p.earlier, total-p.atStart)
}
