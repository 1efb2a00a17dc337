// Package handlertest tests your handlers, with no server.
//
// A [Harness] delivers one message at a time, on a clock that the test sets.
// [Acid] delivers some messages twice, shuffled, late and across crashes, and
// says if the result differs, and why.
//
// Both run the handler under its own Config. Its state is kept in memory, whatever
// store it was made with, so a test cannot touch a real one. The exception is a
// transactional handler, which keeps its own: give it a new SQLite file or database.
package handlertest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/dedupstore/memstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/engine"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/task"
	"github.com/lastword/lastword/internal/wire"
)

// Harness runs a handler for a test. Except for Now, its methods are for the test's own goroutine.
type Harness struct {
	t       testing.TB
	handler *handler.Handler

	mu       sync.Mutex
	now      time.Time
	crashing bool // the next run that succeeds is not committed
	did      Effects
}

// Effects are what a handler has done.
type Effects struct {
	// Runs are the calls of the handler, failed ones too. A bulk call has one for each message.
	Runs []Run

	// Emitted are the messages of the runs that were committed, as a consumer would read them.
	Emitted []Emitted
}

// Run is a call of the handler. The fields are those of a handler.Message.
type Run struct {
	bus.Message
	IsNew, IsLatest bool
	Changed         []string
	IdempotencyKey  string
	Attempt         int

	// Err is what it returned.
	Err error
}

// Emitted is a message that has been published.
type Emitted struct {
	Subject string
	bus.Message
}

// Result is what came of a delivery.
type Result struct {
	handler.Outcome
	Effects

	// Err says why there is no verdict yet, as when the handler has failed and would be retried.
	Err error
}

// New returns a harness whose clock stands at the present time.
func New(t testing.TB, h *handler.Handler) *Harness {
	t.Helper()
	return newHarness(t, h, func(*engine.Config) {})
}

var errCrash = errors.New("the process crashed between the effect and its commit")

func newHarness(t testing.TB, h *handler.Handler, adjust func(*engine.Config)) *Harness {
	t.Helper()
	if h == nil {
		t.Fatal("handlertest: the handler is nil")
	}
	harness := &Harness{t: t, now: time.Now().UTC()}
	cfg := *access.Unwrap(h).Config()
	cfg.Clock = harness.Now
	cfg.Log = slog.New(slog.DiscardHandler)
	if cfg.Transactor == nil {
		cfg.Driver = access.Unwrap(memstore.New())
	}
	if cfg.Code != nil {
		watched := *cfg.Code
		watched.Run = harness.watch(cfg.Code.Run)
		cfg.Code = &watched
	}
	cfg.Concurrency = 1      // so that a test's state needs no mutex
	cfg.RetriesAtOnce = true // each delivery is an attempt, with no need to move the clock
	cfg.StoreRetries = false // a test makes those deliveries itself
	adjust(&cfg)
	harness.handler = access.Wrap[handler.Handler](engine.New(cfg))
	return harness
}

type runFunc = func(context.Context, []*task.Call) error

// watch records each run, and during Crash fails the first that succeeds, so that it is not committed.
func (h *Harness) watch(run runFunc) runFunc {
	return func(ctx context.Context, calls []*task.Call) (err error) {
		runErr := errors.New("it panicked") // unless it returns
		defer func() {
			h.mu.Lock()
			defer h.mu.Unlock()
			for _, call := range calls {
				callErr := cmp.Or(call.Err, runErr)
				h.did.Runs = append(h.did.Runs, Run{
					call.Message, call.IsNew, call.IsLatest, call.Changed, call.IdempotencyKey, call.Attempt, callErr,
				})
				if callErr == nil && h.crashing && !call.HasNext {
					h.crashing = false
					err = errCrash
				}
			}
		}()
		runErr = run(ctx, calls)
		return runErr
	}
}

// Now returns the time by which messages are judged to be from the future, or expired.
func (h *Harness) Now() time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.now
}

// SetNow moves the clock, and does the upkeep that is then due, as [Harness.Maintain] does.
func (h *Harness) SetNow(now time.Time) Effects {
	h.t.Helper()
	h.mu.Lock()
	h.now = now
	h.mu.Unlock()
	return h.Maintain()
}

// Advance is SetNow for a time that much later.
func (h *Harness) Advance(by time.Duration) Effects {
	h.t.Helper()
	return h.SetNow(h.Now().Add(by))
}

// Store returns the handler's state, for conflicts.New or replay.Records.
func (h *Harness) Store() *dedupstore.Store {
	return access.Wrap[dedupstore.Store](access.Unwrap(h.handler).Config().Driver)
}

// Maintain runs the decisions that have been made, and forgets the marks and records that have expired.
func (h *Harness) Maintain() Effects {
	h.t.Helper()
	if err := access.Unwrap(h.handler).Upkeep(context.Background(), outbox{h}); err != nil {
		h.t.Fatalf("handlertest: %v", err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	did := h.did
	h.did = Effects{}
	return did
}

// Deliver gives the handler one attempt at a message, even if a retry is not due yet.
func (h *Harness) Deliver(m bus.Message) Result {
	h.t.Helper()
	outcome, err := h.handler.Process(context.Background(), m)
	h.checkRetriable(err)
	return Result{outcome, h.Maintain(), err}
}

// DeliverEnvelope is Deliver for an envelope, which the handler reads by its Config.Map or Config.Fields.
func (h *Harness) DeliverEnvelope(e bus.Envelope) Result {
	h.t.Helper()
	outcome, err := h.handler.ProcessEnvelope(context.Background(), e)
	h.checkRetriable(err)
	return Result{outcome, h.Maintain(), err}
}

// checkRetriable fails the test at an error that is not the handler's own.
func (h *Harness) checkRetriable(err error) {
	h.t.Helper()
	if _, isRetry := handler.RetryDelay(err); err != nil && !isRetry {
		h.t.Fatalf("handlertest: %v", err)
	}
}

// Want is Deliver, and fails the test unless the message gets that verdict.
func (h *Harness) Want(verdict handler.Verdict, m bus.Message) Result {
	h.t.Helper()
	result := h.Deliver(m)
	if result.Verdict != verdict {
		h.t.Fatalf("message %s is %s, want %s", redact.Quote(cmp.Or(m.ID, result.Message.ID)), result.describe(), verdict)
	}
	return result
}

// Crash is Deliver, but if the handler succeeds nothing is committed, as when the process
// dies just then. That costs an attempt. Deliver the message again, as its broker would.
func (h *Harness) Crash(m bus.Message) Result {
	h.t.Helper()
	h.setCrashing(true)
	defer h.setCrashing(false)
	return h.Deliver(m)
}

func (h *Harness) setCrashing(crashing bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.crashing = crashing
}

func (r *Result) describe() string {
	switch {
	case r.Err != nil:
		return fmt.Sprintf("not settled (%v)", r.Err)
	case r.Reason != "":
		return fmt.Sprintf("%s (%s)", r.Verdict, r.Reason)
	}
	return string(r.Verdict)
}

// outbox takes the place of a broker.
type outbox struct{ *Harness }

func (o outbox) Send(_ context.Context, e bus.Envelope) error {
	if strings.HasPrefix(e.Subject, bus.AnomaliesSubjectPrefix+".") ||
		strings.HasPrefix(e.Subject, bus.DoubleCheckSubjectPrefix+".") {
		return nil
	}
	reader, err := wire.NewReader(bus.Fields{}, wire.Required{})
	if err != nil {
		return err
	}
	parsed, err := reader.Envelope(e)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.did.Emitted = append(o.did.Emitted, Emitted{e.Subject, parsed.Message})
	return err
}
