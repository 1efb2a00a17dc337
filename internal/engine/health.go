package engine

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/storage"
)

// Ailment says why a handler is not healthy.
type Ailment struct {
	Summary string // in fixed words, so that it may be shown to anyone
	Cause   error  // may be nil
}

func (a *Ailment) Error() string {
	if a.Cause == nil {
		return a.Summary
	}
	return a.Summary + ": " + a.Cause.Error()
}

func (a *Ailment) Unwrap() error { return a.Cause }

// brokerQueue is a bus.Subscription that can say more of itself, as those of natsbus can.
type brokerQueue interface {
	Name() string
	Trouble() error
}

// duty is a call of Run or Maintain that has started, and has not been told to stop.
type duty struct {
	consumes bool
	queue    brokerQueue // may be nil
	acks     *acknowledger
	hung     atomic.Bool // set by watchForHangs
}

func newDuty(s bus.Subscription) *duty {
	queue, _ := s.(brokerQueue)
	return &duty{consumes: true, queue: queue}
}

// Health returns an error that wraps an *Ailment, unless a message that came now would be handled.
func (e *Engine) Health(ctx context.Context) error {
	if ailment := e.ailment(ctx); ailment != nil {
		return e.named(ailment)
	}
	return nil
}

func (e *Engine) ailment(ctx context.Context) *Ailment {
	const storeFails, refuses = "the store is down or refuses writes", "it refuses to run because the store has lost data"
	switch err := context.Cause(e.halted); {
	case errors.Is(err, storage.ErrBehind):
		return &Ailment{refuses, err}
	case err != nil:
		return &Ailment{"it has stopped for good", err}
	}
	duties := e.duties.all()
	if len(duties) == 0 {
		if refusal := e.refusal.Load(); refusal != nil {
			return &Ailment{refuses, *refusal}
		}
		return &Ailment{Summary: "it is not running"}
	}
	// This comes before the store, which a transaction that hangs can block.
	if slices.ContainsFunc(duties, func(d *duty) bool { return d.hung.Load() }) {
		return &Ailment{Summary: runsHang}
	}
	if err := e.pipe.failure.Load(); err != nil { // each replica writes every few seconds, however idle
		return &Ailment{storeFails, *err}
	}
	switch err := e.verifyWithin(ctx); {
	case errors.Is(err, storage.ErrBehind):
		return &Ailment{refuses, e.withRemedy(err)}
	case err != nil:
		return &Ailment{storeFails, err}
	}
	for _, d := range duties {
		if ailment := d.ailment(); ailment != nil {
			return ailment
		}
	}
	// Process is never held back, and only its callers can show that a pause is over.
	if e.breaker.isPaused() && slices.ContainsFunc(duties, func(d *duty) bool { return d.consumes }) {
		return &Ailment{Summary: errPaused.Error()}
	}
	return nil
}

func (d *duty) ailment() *Ailment {
	if d.queue != nil {
		if err := d.queue.Trouble(); err != nil {
			return &Ailment{brokerSummary(err), err}
		}
	}
	if d.acks.isBlocked() {
		return &Ailment{Summary: errRepairing.Error()}
	}
	if err := d.acks.failure.Load(); err != nil && d.consumes {
		return &Ailment{"messages cannot be acknowledged, because no checkpoint can be written", *err}
	}
	return nil
}

// brokerSummary uses the broker's own fixed words for a fault, if it has any.
func brokerSummary(err error) string {
	type summarised interface {
		error
		Summary() string
	}
	if fault, ok := errors.AsType[summarised](err); ok {
		return fault.Summary()
	}
	return "the broker cannot be reached"
}

// verifyWithin returns when ctx ends, even if the store's client ignores that, as go-redis does by default.
func (e *Engine) verifyWithin(ctx context.Context) error {
	result := make(chan error, 1)
	go func() { result <- e.ledger.MayRun(ctx) }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
