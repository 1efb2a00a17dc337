package engine

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/backoff"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/lossguard"
	"github.com/lastword/lastword/internal/query"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/storecall"
	"github.com/lastword/lastword/internal/workers"
)

// A handler whose name has only been changed in the code looks like a new one,
// and would run every command of its stream again.

// ErrConsumed refuses to start such a handler.
var ErrConsumed = errors.New("it is new, and would run commands or events that another handler has already run")

// running has the engines of this process that are in Run.
var running workers.Registry[*Engine]

// thisProgram is the import path of package main.
var thisProgram = sync.OnceValue(func() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Path
	}
	return ""
})

// gate implements bus.Gate.
type gate struct {
	engine *Engine
	ns     *state.Namespace // any shard that is open
}

// Admit waits out an outage of the store, and tries each shard in turn meanwhile.
// Before it refuses, it gives the program a moment to start its other handlers.
func (g gate) Admit(ctx context.Context, a bus.Admission) error {
	const timeToStart, askEvery = 5 * time.Second, 250 * time.Millisecond
	outageLog := g.engine.shards[g.ns.Shard].caller.NewOutageLog()
	outageLog.Log = g.engine.cfg.Log // which names no shard
	for started := time.Now(); ; {
		isLastTry := time.Since(started) >= timeToStart
		err := g.admit(ctx, a)
		wait := askEvery
		switch {
		case err == nil:
			outageLog.Succeeded()
			return nil
		case errors.Is(err, ErrConsumed) && !isLastTry:
		case errors.Is(err, ErrConsumed), errors.Is(err, state.ErrRenamed), storage.IsFatal(err):
			return lossguard.WithRemedy(g.ns.Name, err)
		default:
			wait = outageLog.Failed(err)
			g.ns = g.nextOpenShard()
		}
		if !backoff.Sleep(ctx, wait) {
			return ctx.Err()
		}
	}
}

// nextOpenShard returns the gate's own if no other is open.
func (g gate) nextOpenShard() *state.Namespace {
	shards := g.engine.shards
	for step := 1; step < len(shards); step++ {
		if p := shards[(g.ns.Shard+step)%len(shards)].parts.Load(); p != nil {
			return p.namespace
		}
	}
	return g.ns
}

func (g gate) admit(ctx context.Context, a bus.Admission) error {
	ctx, cancel := context.WithTimeout(ctx, storecall.Timeout)
	defer cancel()
	if state.CheckName(a.RenamedFrom) == nil && a.RenamedFrom != g.ns.Origin {
		return g.ns.RefuseAsRenamed(ctx, a.RenamedFrom)
	}
	if a.Rereads && runsEachMessage(&g.ns.Schema) {
		if err := g.checkOthers(ctx, a.Streams); err != nil {
			return err
		}
	}
	g.engine.admitted.Store(&a.Streams)
	return g.ns.AddStreams(ctx, thisProgram(), a.Streams)
}

// recordStreams notes in a shard the streams that the gate has admitted, so that the next start needs no other shard.
func (e *Engine) recordStreams(ctx context.Context, ns *state.Namespace) {
	if streams := e.admitted.Load(); streams != nil {
		_ = ns.AddStreams(ctx, thisProgram(), *streams) // the gate's own shard has them
	}
}

func runsEachMessage(s *format.Schema) bool { return s.Mode.RunsEveryID() && !s.NoCode }

// checkOthers returns ErrConsumed if the handler is new to a stream that an absent one has consumed.
func (g gate) checkOthers(ctx context.Context, streams []string) error {
	streams, err := g.newTo(ctx, streams)
	if err != nil || len(streams) == 0 {
		return err
	}
	names, err := state.Names(ctx, g.ns.Driver)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := g.checkOther(ctx, name, streams); err != nil {
			return err
		}
	}
	return nil
}

// newTo returns the streams that the handler has not consumed. It asks its other shards only if it must, since one may be down.
func (g gate) newTo(ctx context.Context, streams []string) ([]string, error) {
	own, _, err := state.Shards{g.ns}.Streams(ctx)
	isKnown := func(stream string) bool { return slices.Contains(own.Names, stream) }
	streams = slices.DeleteFunc(slices.Clone(streams), isKnown)
	if err == nil && len(streams) > 0 {
		own, _, err = g.streamsOf(ctx, g.ns)
	}
	return slices.DeleteFunc(streams, isKnown), err
}

func (g gate) checkOther(ctx context.Context, name string, streams []string) error {
	if name == g.ns.Name || g.isKnownToDiffer(name) {
		return nil
	}
	other, err := state.FindToMigrate(ctx, g.ns.Driver, name)
	switch {
	case errors.Is(err, state.ErrNoHandler), errors.Is(err, state.ErrRenamed), errors.Is(err, storage.ErrVersion):
		return nil // there is no state to go by
	case err != nil:
		return err
	case !runsEachMessage(&other.Schema) || g.isKnownToDiffer(other.Origin):
		return nil
	}
	consumed, replicas, err := g.streamsOf(ctx, other)
	shared := slices.IndexFunc(streams, func(s string) bool { return slices.Contains(consumed.Names, s) })
	if err != nil || shared < 0 {
		return err
	}

	// Replicas of this program that still run it may be those that a deployment is about to replace.
	isOfAnotherProgram := consumed.Program != "" && consumed.Program != thisProgram()
	if isOfAnotherProgram && slices.ContainsFunc(replicas, query.IsRunning) {
		return nil
	}
	return fmt.Errorf(`%w: %s, which this program does not run, has consumed %s. If this is that handler under a new `+
		`name, run "lastword rename %s --handler %[2]s". If it is another, put %[2]q in Config.DistinctFrom`,
		ErrConsumed, name, streams[shared], g.ns.Name)
}

// isKnownToDiffer reports whether the user has said that a handler is another, or the process runs both.
func (g gate) isKnownToDiffer(name string) bool {
	return slices.Contains(g.engine.cfg.DistinctFrom, name) ||
		slices.ContainsFunc(running.All(), func(e *Engine) bool { return e.cfg.Name == name })
}

func (gate) streamsOf(ctx context.Context, ns *state.Namespace) (format.Streams, []format.Replica, error) {
	shards, err := ns.ShardsToMigrate(ctx)
	if err != nil {
		return format.Streams{}, nil, err
	}
	return shards.Streams(ctx)
}
