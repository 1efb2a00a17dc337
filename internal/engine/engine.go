// Package engine puts a handler together from its parts, and has its entry points: Run, Maintain,
// Process and the Loader. Package handler is its typed, public face.
// docs/architecture.md follows a message through the parts.
package engine

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/lastword/lastword/internal/backoff"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/lossguard"
	"github.com/lastword/lastword/internal/process"
	"github.com/lastword/lastword/internal/report"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/storecall"
	"github.com/lastword/lastword/internal/task"
	"github.com/lastword/lastword/internal/telemetry"
	"github.com/lastword/lastword/internal/wire"
	"github.com/lastword/lastword/internal/workers"
)

// Config is a checked handler.Config, with its defaults filled in.
type Config struct {
	process.Config

	Driver        storage.Driver
	Ties          state.TieSettings
	CaseRetention time.Duration // zero keeps closed cases for ever

	// ForRequests is set for the engine of package idempotency, which is given requests in place of messages.
	ForRequests bool

	// These are set for a transactional handler.
	Transactor storage.Transactor
	TxLimits   storage.TxLimits

	Lease        time.Duration
	DrainTimeout time.Duration
	Shards       int // zero is the same as one
	Concurrency  int
	Batch        int // the most messages in a bulk call or a transaction
	Coalesce     bool
	Limits       task.Limits
	ParkLimits   task.Limits
	MaxWaiting   int
	StoreRetries bool

	Observe   func(task.Outcome) // may be nil
	Telemetry telemetry.Provider // may be nil
}

// Engine is one handler in one process. It is safe for concurrent use.
type Engine struct {
	cfg          Config
	meter        telemetry.Meter // nil without telemetry
	caller       *storecall.Caller
	processor    *process.Processor
	reporter     *report.Reporter
	unrepeatable lossguard.Unrepeatable
	workers      workers.Group

	callers    *task.Submitter // of Process
	firstCheck firstCheck
	sessions   workers.Registry[*session]

	// The handler's state is opened at its first use. The parts that need it are made then.
	opening chan struct{} // held meanwhile
	parts   atomic.Pointer[parts]
	refusal atomic.Pointer[error] // of the last try at opening, if that was because the store has lost data
}

// New returns an engine. It does no I/O.
func New(cfg Config) *Engine {
	e := &Engine{
		cfg:     cfg,
		callers: task.NewSubmitter(context.Background(), task.FromCaller),
		opening: make(chan struct{}, 1),
	}
	if cfg.Telemetry != nil {
		e.meter = cfg.Telemetry.Meter(cfg.Name)
	}
	e.caller = storecall.New(storecall.Config{Handler: cfg.Name, Log: cfg.Log, Meter: e.meter, BeforeHalt: e.beforeHalt})
	e.processor = process.New(cfg.Config, e.meter)
	e.reporter = report.New(cfg.Log, cfg.Observe, &e.unrepeatable)
	return e
}

// Config returns the engine's settings, which must not be modified.
func (e *Engine) Config() *Config { return &e.cfg }

// RequiredStamps says which stamps the handler's messages must have.
func (e *Engine) RequiredStamps() wire.Required { return process.RequiredStamps(&e.cfg.Policy) }

// Check returns why a message is invalid, or nil. It stores nothing.
func (e *Engine) Check(in *process.Incoming) error { return e.processor.Check(in) }

// Skips reports whether there is nothing to settle for a message.
func (e *Engine) Skips(in *process.Incoming) bool { return e.processor.Skips(in) }

// Namespace opens the handler's state.
func (e *Engine) Namespace(ctx context.Context) (*state.Namespace, error) {
	p, err := e.open(ctx)
	if err != nil {
		return nil, err
	}
	return p.namespace, nil
}

// Shards opens all of the handler's state.
func (e *Engine) Shards(ctx context.Context) (state.Shards, error) {
	first, err := e.Namespace(ctx)
	if err != nil {
		return nil, err
	}
	return first.Shards(ctx)
}

// open returns the handler's parts. The first call that succeeds opens its state, and makes them.
func (e *Engine) open(ctx context.Context) (*parts, error) {
	if p := e.parts.Load(); p != nil {
		return p, e.caller.HaltError()
	}
	select {
	case e.opening <- struct{}{}:
		defer func() { <-e.opening }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if p := e.parts.Load(); p != nil {
		return p, nil
	}

	ns, err := e.openNamespace(ctx, e.cfg.Driver)
	if errors.Is(err, storage.ErrBehind) {
		e.refusal.Store(&err)
	}
	if err != nil {
		return nil, err
	}
	e.refusal.Store(nil)
	return e.keep(ns), nil
}

// openNamespace goes through a driver that need not be the handler's own: see storage.Nested.
func (e *Engine) openNamespace(ctx context.Context, through storage.Driver) (*state.Namespace, error) {
	policy := &e.cfg.Policy
	schema := format.Schema{
		Mode: policy.Mode, ByVersion: policy.ByVersion, NoCode: e.cfg.Code == nil, Granularity: policy.Granularity,
		ForRequests: e.cfg.ForRequests, Shards: e.cfg.Shards,
	}
	ns, err := state.Open(ctx, through, e.cfg.Name, schema, state.OptionsFor(policy, e.cfg.Ties))
	if err == nil {
		err = ns.MayRun(ctx)
	}
	if err != nil {
		return nil, e.caller.Named(lossguard.WithRemedy(e.cfg.Name, err))
	}
	if ns.Created {
		e.cfg.Log.Info("the store had no state for this handler, which starts empty")
	}
	saved := *policy
	saved.HasCurrent = e.cfg.Current != nil
	var spec *wire.Spec
	if !schema.NoCode { // a reviewer runs the others' decisions without their Config, and each invalid case has a spec
		spec = e.cfg.Reader.Spec()
	}
	if err := ns.SavePolicy(ctx, &saved, spec); err != nil {
		return nil, e.caller.Named(err)
	}
	return ns.WithDriver(e.cfg.Driver), nil
}

// keep makes the parts for a namespace, unless another goroutine has just done so, and returns those that are in use.
func (e *Engine) keep(ns *state.Namespace) *parts {
	if e.parts.CompareAndSwap(nil, e.newParts(ns)) && e.meter != nil {
		e.meter.Watch(ns)
	}
	return e.parts.Load()
}

// openPatiently waits out an outage. It returns ctx's error if that ends first.
func (e *Engine) openPatiently(ctx context.Context) (*parts, error) {
	outageLog := e.caller.NewOutageLog()
	for {
		p, err := e.open(ctx)
		switch {
		case err == nil:
			outageLog.Succeeded()
			return p, nil
		case storage.IsFatal(err) || errors.Is(err, state.ErrMismatch):
			return nil, err
		case ctx.Err() != nil || !backoff.Sleep(ctx, outageLog.Failed(err)):
			return nil, ctx.Err()
		}
	}
}

func (e *Engine) beforeHalt(cause error) error {
	if p := e.parts.Load(); p != nil {
		if changed := p.lossGuard.ChangeOnPurpose(cause); changed != nil {
			return changed
		}
		p.lossGuard.StoreRefusal(cause)
	}
	return lossguard.WithRemedy(e.cfg.Name, cause)
}
