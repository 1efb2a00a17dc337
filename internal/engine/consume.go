package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/lastword/lastword/bus"
)

// Run consumes a source, and maintains the handler, until ctx ends.
func (e *Engine) Run(ctx context.Context, source bus.Source) error {
	if err := e.openPatiently(ctx); err != nil {
		return unlessEnded(ctx, err)
	}
	subscription, err := source.Subscribe(ctx, bus.Subscriber{Handler: e.cfg.Name, Log: e.cfg.Log})
	if err != nil {
		return unlessEnded(ctx, e.named(err))
	}
	err = e.serve(ctx, source, newDuty(subscription), func(ctx context.Context, in *intake) error {
		r := &receiver{engine: e, intake: in}
		r.done = r.settle
		return subscription.Receive(ctx, r)
	})
	return errors.Join(err, subscription.Close())
}

// Maintain only maintains the handler, until ctx ends. sender may be nil.
func (e *Engine) Maintain(ctx context.Context, sender bus.Sender) error {
	if err := e.openPatiently(ctx); err != nil {
		return unlessEnded(ctx, err)
	}
	return e.serve(ctx, sender, new(duty), func(ctx context.Context, _ *intake) error {
		<-ctx.Done()
		return nil
	})
}

// unlessEnded drops the error of a start that the caller cut short.
func unlessEnded(ctx context.Context, err error) error {
	select {
	case <-ctx.Done():
		return nil
	default:
		return err
	}
}

// serve runs the chores beside receive, and then drains.
func (e *Engine) serve(ctx context.Context, sender bus.Sender, duty *duty, receive func(context.Context, *intake) error) error {
	if sender != nil && e.cfg.Telemetry != nil {
		sender = e.cfg.Telemetry.Sender(sender)
	}
	e.crew.users.Add(1)
	working, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	in := newIntake(working, fromBus)

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(e.halted, stop)()
	var chores sync.WaitGroup
	for _, chore := range e.chores(in, sender, duty) {
		chores.Go(func() { e.repeat(ctx, chore) })
	}

	endDuty := e.duties.add(duty)
	err := receive(ctx, in)
	if endDuty(); err != nil {
		err = e.named(err)
	}
	stop()
	finished := e.drain(in)
	abort()
	e.crew.users.Add(-1)
	defer e.hurry()()
	returned := finished || e.awaitEmpty(in, timeToReturn)
	chores.Wait()
	returned = returned || e.awaitEmpty(in, 0) // what was waiting for the store has now had as long as the chores
	if e.halted.Err() == nil {
		e.flushTally(in)
	}
	if sender != nil && e.halted.Err() == nil {
		e.flushOutbox(working, sender)
	}
	if returned {
		e.outlastCrew()
	}
	return errors.Join(context.Cause(e.halted), err, e.drainError(finished, returned))
}

const timeToReturn = 2 * time.Second // for runs that have been cancelled

// drain gives back the jobs that have not started, and reports whether the others finished in time.
func (e *Engine) drain(in *intake) bool {
	close(in.stopping)
	e.giveBack(in)
	return e.awaitEmpty(in, e.cfg.DrainTimeout)
}

func (e *Engine) drainError(finished, returned bool) error {
	if finished {
		return nil
	}
	err := fmt.Errorf("work was still in hand after DrainTimeout (%s), and was cancelled; its messages will be delivered again", e.cfg.DrainTimeout)
	if !returned {
		err = fmt.Errorf("%w; some of it has not returned", err)
	}
	return e.named(err)
}

// receiver implements bus.Receiver.
type receiver struct {
	engine *Engine
	intake *intake
	pace   pace
	done   func(*job) // settle, bound once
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
		j.delivery.Ack()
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
