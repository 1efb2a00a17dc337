package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/lastword/lastword/internal/backoff"
	"github.com/lastword/lastword/internal/dispatch"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/lossguard"
	"github.com/lastword/lastword/internal/report"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/storecall"
	"github.com/lastword/lastword/internal/wire"
	"github.com/lastword/lastword/internal/workers"
)

// shard is what an engine has for each namespace, of which there is one unless Config.Shards is set.
// Each opens, waits out outages, and notices a loss by itself.
type shard struct {
	engine *Engine
	index  int
	log    *slog.Logger

	caller       *storecall.Caller
	reporter     *report.Reporter
	unrepeatable lossguard.Unrepeatable
	firstCheck   firstCheck
	sessions     workers.Registry[*session] // those that are serving
	begun        workers.Registry[*session] // also those that are making their first check, or shutting down

	// The state is opened at its first use. The parts that need it are made then.
	find    func(context.Context) (*state.Namespace, error) // is how it is opened
	opening chan struct{}                                   // held meanwhile
	parts   atomic.Pointer[parts]
	refusal atomic.Pointer[error] // of the last try at opening, if that was because the store has lost data
}

func (e *Engine) newShard(index int) *shard {
	sh := &shard{engine: e, index: index, log: e.cfg.Log, opening: make(chan struct{}, 1)}
	name := e.cfg.Name
	if e.hasShards() {
		sh.log = sh.log.With("shard", index)
		name = fmt.Sprintf("%s, shard %d of %d", name, index, e.cfg.Shards)
	}
	sh.caller = storecall.New(storecall.Config{Handler: name, Log: sh.log, Meter: e.meter, BeforeHalt: sh.beforeHalt})
	sh.reporter = report.New(sh.log, e.cfg.Observe, &sh.unrepeatable)
	sh.find = func(ctx context.Context) (*state.Namespace, error) { return sh.openNamespace(ctx, e.cfg.Driver) }
	return sh
}

// open returns the shard's parts. The first call that succeeds opens its state, and makes them.
func (sh *shard) open(ctx context.Context) (*parts, error) {
	if p := sh.parts.Load(); p != nil {
		return p, sh.caller.HaltError()
	}
	select {
	case sh.opening <- struct{}{}:
		defer func() { <-sh.opening }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if p := sh.parts.Load(); p != nil {
		return p, nil
	}

	ns, err := sh.find(ctx)
	if errors.Is(err, storage.ErrBehind) {
		sh.refusal.Store(&err)
	}
	if err != nil {
		return nil, err
	}
	sh.refusal.Store(nil)
	return sh.keep(ns), nil
}

// openNamespace goes through a driver that need not be the handler's own: see storage.Nested.
func (sh *shard) openNamespace(ctx context.Context, through storage.Driver) (*state.Namespace, error) {
	cfg := &sh.engine.cfg
	policy := &cfg.Policy
	schema := format.Schema{
		Mode: policy.Mode, ByVersion: policy.ByVersion, NoCode: cfg.Code == nil, Granularity: policy.Granularity,
		ForRequests: cfg.ForRequests, Shards: cfg.Shards,
	}
	ns, err := state.OpenShard(ctx, through, cfg.Name, sh.index, schema, state.OptionsFor(policy, cfg.Ties))
	if err == nil {
		err = ns.MayRun(ctx)
	}
	if errors.Is(err, state.ErrMismatch) { // which is about the whole handler
		return nil, sh.engine.named(err)
	}
	if err != nil {
		return nil, sh.caller.Named(lossguard.WithRemedy(cfg.Name, err))
	}
	if ns.Created && sh.index == 0 {
		sh.log.Info("the store had no state for this handler, which starts empty")
	}
	saved := *policy
	saved.HasCurrent = cfg.Current != nil
	saved.IsTransactional = cfg.Transactor != nil
	var spec *wire.Spec
	if !schema.NoCode { // a reviewer runs the others' decisions without their Config, and each invalid case has a spec
		spec = cfg.Reader.Spec()
	}
	if err := ns.SavePolicy(ctx, &saved, spec); err != nil {
		return nil, sh.caller.Named(err)
	}
	return ns.WithDriver(cfg.Driver), nil
}

// keep makes the parts for a namespace, unless another goroutine has just done so, and returns those that are in use.
func (sh *shard) keep(ns *state.Namespace) *parts {
	if sh.parts.CompareAndSwap(nil, sh.newParts(ns)) && sh.engine.meter != nil {
		sh.engine.meter.Watch(ns)
	}
	return sh.parts.Load()
}

// openPatiently waits out an outage. It returns ctx's error if that ends first.
func (sh *shard) openPatiently(ctx context.Context) (*parts, error) {
	outageLog := sh.caller.NewOutageLog()
	for {
		p, err := sh.open(ctx)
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

func (sh *shard) beforeHalt(cause error) error {
	if p := sh.parts.Load(); p != nil {
		if changed := p.lossGuard.ChangeOnPurpose(cause); changed != nil {
			return changed
		}
		p.lossGuard.StoreRefusal(cause)
	}
	return lossguard.WithRemedy(sh.engine.cfg.Name, cause)
}

// queues returns the shard's, for a decision of another shard whose message belongs in this one.
// It fails while this one is down, or such decisions would take up the other's room.
func (sh *shard) queues(ctx context.Context) (*dispatch.Queues, error) {
	if err := sh.firstCheck.await(ctx); err != nil {
		return nil, err
	}
	p, err := sh.open(ctx)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(p.locks.Err(), context.Cause(p.locks.Down())); err != nil {
		return nil, sh.caller.Unavailable(err)
	}
	return p.queues, nil
}
