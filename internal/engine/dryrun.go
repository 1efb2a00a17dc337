package engine

import (
	"context"
	"log/slog"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/task"
)

// DryRun returns an engine that decodes and judges as e does, never runs the handler, and keeps its state in scratch.
func (e *Engine) DryRun(scratch storage.Driver) *Engine {
	cfg := e.configOn(scratch)
	cfg.Transactor = nil
	cfg.Batch = 1
	cfg.MaxAttempts = 1
	cfg.Policy.History = false
	cfg.Observe = nil
	cfg.Telemetry = nil
	cfg.Log = slog.New(slog.DiscardHandler)
	if e.cfg.Code != nil {
		code := *e.cfg.Code
		code.Run = runNothing
		code.Bulk = false
		cfg.Code = &code
	}
	if e.cfg.Current != nil && e.cfg.Transactor != nil {
		cfg.Current = e.currentRolledBack
	}
	return New(cfg)
}

func runNothing(context.Context, []*task.Call) error { return nil }

// currentRolledBack gives Config.Current the transaction that it reads through.
func (e *Engine) currentRolledBack(ctx context.Context, key string) (row bus.Message, err error) {
	tx, _, err := e.cfg.Transactor.Begin(ctx, &storage.BeginRequest{ForUser: true, Bare: true, Idle: e.cfg.Timeout})
	if err != nil {
		return row, err
	}
	defer tx.Rollback(context.WithoutCancel(ctx))
	err = tx.CallUser(ctx, func(ctx context.Context) (err error) {
		row, err = e.cfg.Current(ctx, key)
		return err
	})
	return row, err
}
