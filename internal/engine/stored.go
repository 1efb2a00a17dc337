package engine

import (
	"context"
	"log/slog"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/lock"
	"github.com/lastword/lastword/internal/process"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storecall"
	"github.com/lastword/lastword/internal/task"
	"github.com/lastword/lastword/internal/wire"
)

// FromStored returns an engine with the settings that a handler has stored, for a process that lacks
// its Config. If the handler has code, the engine takes any data and runs nothing, and is good only for a DryRun.
func FromStored(ctx context.Context, ns *state.Namespace) (*Engine, error) {
	policy, err := ns.Policy(ctx)
	if err != nil {
		return nil, err
	}
	reader, err := wire.NewReader(bus.Fields{}, process.RequiredStamps(&policy))
	if err != nil {
		return nil, err
	}
	cfg := Config{
		Config: process.Config{
			Name:    ns.Name,
			Policy:  policy,
			Reader:  reader,
			Timeout: time.Minute,
			Log:     slog.New(slog.DiscardHandler),
			Clock:   time.Now,
		},
		Driver:      ns.Driver,
		Lease:       lock.OperatorLease,
		Shards:      ns.Schema.Shards,
		Concurrency: 64,
		Batch:       1,
		Limits:      task.Limits{Tasks: 2048, Bytes: 32 << 20},
	}
	if !ns.Schema.NoCode {
		cfg.Code = &task.Code{Decode: func(m bus.Message) (task.Decoded, error) { return m, nil }, Run: runNothing}
	}
	return New(cfg), nil
}

// RunStranded runs any decisions that a handler with no code was left with when a process was killed.
// It is for those who are about to read the handler's state. So it takes a few seconds at most, and reports no
// error: they may not be allowed to write to the store. A decision that it cannot run goes on waiting.
func RunStranded(ctx context.Context, ns *state.Namespace) {
	const patience = lock.OperatorLease + 3*time.Second // the killed process may still hold locks
	if !ns.Schema.NoCode {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if due, _ := ns.Due(ctx, format.DecisionsDue, time.Now(), 1); len(due) > 0 {
		_ = RunDecisions(ctx, ns)
	}
}

// RunDecisions carries out the waiting decisions in one shard of a handler with no code, which has no service to do so.
func RunDecisions(ctx context.Context, ns *state.Namespace) error {
	e, err := FromStored(ctx, ns)
	if err != nil {
		return err
	}
	ns = ns.WithOptions(state.OptionsFor(&e.cfg.Policy, state.TieSettings{}))
	for _, sh := range e.shards {
		// A reviewer is in no position to say that the store has lost data, so a halt stores no refusal.
		sh.caller = storecall.New(storecall.Config{Handler: ns.Name, Log: e.cfg.Log})
		sh.find = func(ctx context.Context) (*state.Namespace, error) { return ns.FindShard(ctx, sh.index) }
	}
	p, err := e.shards[ns.Shard].open(ctx)
	if err != nil {
		return err
	}
	return p.maintenance.CatchUp(ctx, format.DecisionsDue)
}
