// Package engine puts a handler together from its parts, and has its entry points: Run, Maintain,
// Process and the Loader. Package handler is its typed, public face.
// docs/architecture.md follows a message through the parts.
package engine

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/lastword/lastword/internal/leaseexec"
	"github.com/lastword/lastword/internal/process"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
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

	DistinctFrom []string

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
	cfg       Config
	meter     telemetry.Meter // nil without telemetry
	processor *process.Processor
	workers   workers.Group
	callers   *task.Submitter // of Process

	shards []*shard // at least one

	// The shards share these.
	admitted atomic.Pointer[[]string] // the streams that Run has last been let consume
	slots    leaseexec.Slots
	waiting  atomic.Int64 // messages that wait in the store for a retry
}

// New returns an engine. It does no I/O.
func New(cfg Config) *Engine {
	e := &Engine{
		cfg:     cfg,
		callers: task.NewSubmitter(context.Background(), task.FromCaller),
		slots:   leaseexec.NewSlots(cfg.Concurrency),
	}
	if cfg.Telemetry != nil {
		e.meter = cfg.Telemetry.Meter(cfg.Name)
	}
	e.processor = process.New(cfg.Config, e.meter)
	for i := range max(cfg.Shards, 1) {
		e.shards = append(e.shards, e.newShard(i))
	}
	return e
}

func (e *Engine) hasShards() bool { return e.cfg.Shards > 1 }

// named puts the handler's name before an error.
func (e *Engine) named(err error) error { return fmt.Errorf("handler %s: %w", e.cfg.Name, err) }

// Config returns the engine's settings, which must not be modified.
func (e *Engine) Config() *Config { return &e.cfg }

// RequiredStamps says which stamps the handler's messages must have.
func (e *Engine) RequiredStamps() wire.Required { return process.RequiredStamps(&e.cfg.Policy) }

// Check returns why a message is invalid, or nil. It stores nothing.
func (e *Engine) Check(in *process.Incoming) error { return e.processor.Check(in) }

// Skips reports whether there is nothing to settle for a message.
func (e *Engine) Skips(in *process.Incoming) bool { return e.processor.Skips(in) }

// Namespace opens the handler's state, or shard 0 of it.
func (e *Engine) Namespace(ctx context.Context) (*state.Namespace, error) {
	p, err := e.shards[0].open(ctx)
	if err != nil {
		return nil, err
	}
	return p.namespace, nil
}

// Shards opens all of the handler's state.
func (e *Engine) Shards(ctx context.Context) (state.Shards, error) {
	all, err := e.openAll(ctx)
	var shards state.Shards
	for _, p := range all {
		shards = append(shards, p.namespace)
	}
	return shards, err
}

// openAll returns the parts of each shard.
func (e *Engine) openAll(ctx context.Context) ([]*parts, error) {
	all := make([]*parts, len(e.shards))
	for i, sh := range e.shards {
		var err error
		all[i], err = sh.open(ctx)
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}
