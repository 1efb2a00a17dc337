// Package storecall has what all of a handler's calls to its store share: a time limit,
// telemetry, and halting the handler for good at an error that no retry will cure.
package storecall

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/lastword/lastword/internal/backoff"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/telemetry"
)

// Timeout ends a call to the store that hangs.
const Timeout = 30 * time.Second

// Config describes the handler that a Caller works for.
type Config struct {
	Handler string
	Log     *slog.Logger
	Meter   telemetry.Meter // nil without telemetry

	// BeforeHalt, if set, is given a fatal error, and returns the error to halt with.
	// It may write to the store. Its calls do not overlap.
	BeforeHalt func(error) error
}

// Caller makes one handler's calls to its store. It is safe for concurrent use.
type Caller struct {
	cfg    Config
	halted context.Context
	halt   context.CancelCauseFunc

	// halting is held during BeforeHalt. A mutex held across I/O would stop the clock of testing/synctest.
	halting chan struct{}
}

// New returns a Caller that has not halted.
func New(cfg Config) *Caller {
	c := &Caller{cfg: cfg, halting: make(chan struct{}, 1)}
	c.halted, c.halt = context.WithCancelCause(context.Background())
	return c
}

// Call makes a call with a context that ends after Timeout. It ends sooner if the call
// hangs and nobody wants its result any more, as at shutdown: unwanted is asked about
// that twice a second, from another goroutine, until the call returns.
func (c *Caller) Call(unwanted func() bool, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	watchdog := time.AfterFunc(askEvery, func() { cancelWhenUnwanted(ctx, cancel, unwanted) })
	defer watchdog.Stop()
	return c.Measure(ctx, call)
}

const askEvery = 500 * time.Millisecond

// cancelWhenUnwanted leaves a call that is merely slow a moment to finish, because
// a claim that is cancelled may be granted all the same, and then nobody releases it.
func cancelWhenUnwanted(ctx context.Context, cancel context.CancelFunc, unwanted func() bool) {
	for ctx.Err() == nil {
		wasUnwanted := unwanted()
		backoff.Sleep(ctx, askEvery)
		if wasUnwanted {
			cancel()
		}
	}
}

// Measure makes a call with the caller's own context, and times it if there is telemetry.
func (c *Caller) Measure(ctx context.Context, call func(context.Context) error) error {
	if c.cfg.Meter == nil {
		return call(ctx)
	}
	started := time.Now()
	err := call(ctx)
	c.cfg.Meter.StoreCall(time.Since(started), err)
	return err
}

// Log returns the handler's logger, which also names the shard if there are several.
func (c *Caller) Log() *slog.Logger { return c.cfg.Log }

// Halted returns a context that ends, with its cause, when the handler has stopped for good.
func (c *Caller) Halted() context.Context { return c.halted }

// HaltError returns why the handler has stopped for good, or nil.
func (c *Caller) HaltError() error {
	if c.halted.Err() == nil {
		return nil
	}
	return context.Cause(c.halted)
}

// HaltIfFatal halts the handler if err is one that no retry will cure. It returns the error to report.
func (c *Caller) HaltIfFatal(err error) error {
	if !storage.IsFatal(err) {
		return err
	}
	c.halting <- struct{}{}
	defer func() { <-c.halting }()
	if c.halted.Err() == nil {
		if c.cfg.BeforeHalt != nil {
			err = c.cfg.BeforeHalt(err)
		}
		c.halt(c.Named(err))
	}
	return context.Cause(c.halted)
}

// Named puts the handler's name before an error.
func (c *Caller) Named(err error) error {
	return fmt.Errorf("handler %s: %w", c.cfg.Handler, err)
}

// ErrNoAnswer is the cause of an outage in which the store has not even returned an error.
var ErrNoAnswer = errors.New("it does not answer")

// Unavailable is the error of work that has been given up during an outage.
func (c *Caller) Unavailable(cause error) error {
	return c.Named(fmt.Errorf("the store is unavailable: %w", cause))
}

// NewOutageLog returns a log for outages of the store.
func (c *Caller) NewOutageLog() backoff.OutageLog {
	return backoff.OutageLog{
		Log:       c.cfg.Log,
		Failing:   "the store is down or refuses writes; no message is handled or acknowledged until it recovers",
		Recovered: "the store has recovered",
	}
}
