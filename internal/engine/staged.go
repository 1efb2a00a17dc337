package engine

import (
	"context"
	"time"

	"github.com/lastword/lastword/internal/storage"
)

// CanStage reports whether settling a message has no effect outside the store, so that it can be thrown away.
func (e *Engine) CanStage() bool {
	return e.cfg.Code == nil && e.cfg.Observe == nil && e.cfg.Telemetry == nil
}

// Staged returns an engine like e that keeps its state in scratch, for a caller that will commit that or throw it away.
func (e *Engine) Staged(scratch storage.Driver) *Engine {
	return New(e.configOn(scratch))
}

// configOn returns e's settings for a store in this process, which nobody else has and which waits for no disk.
func (e *Engine) configOn(scratch storage.Driver) Config {
	const enoughInFlight = 1024 // more would only take memory
	cfg := e.cfg
	cfg.Driver = scratch
	cfg.Lease = max(cfg.Lease, time.Minute)
	cfg.Limits.Tasks = min(cfg.Limits.Tasks, max(enoughInFlight, cfg.Concurrency))
	return cfg
}

// Wait returns when the queued messages are settled and counted. More may be added afterwards.
func (l *Loader) Wait() error {
	l.start()
	s := l.submitter
	s.Exhausted.Store(true)
	defer s.Exhausted.Store(false)
	_ = s.AwaitEmpty(context.Background()) // which cannot fail
	if err := context.Cause(s.Ctx); err != nil {
		return err
	}
	for _, p := range l.shards {
		p.maintenance.FlushCounts()
	}
	return nil
}
