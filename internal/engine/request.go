package engine

import (
	"context"

	"github.com/lastword/lastword/internal/requestexec"
	"github.com/lastword/lastword/internal/state"
)

// RunRequest is requestexec.Executor.Run, for an engine that is ForRequests.
// Like Process, it waits for a store that is down for about Config.Lease.
func (e *Engine) RunRequest(ctx context.Context, r *state.Request, endpoint requestexec.Endpoint) (state.KeyState, error) {
	ctx, cancel := context.WithTimeout(ctx, e.cfg.Lease)
	defer cancel()
	p, err := e.shards[0].open(ctx)
	if err != nil {
		return state.KeyState{}, err
	}
	return p.requests.Run(ctx, r, endpoint)
}

func (sh *shard) newRequestExecutor(p *parts) *requestexec.Executor {
	return requestexec.New(requestexec.Config{
		Namespace:    p.namespace,
		Transactor:   sh.engine.cfg.Transactor,
		Locks:        p.locks,
		LossGuard:    p.lossGuard,
		Unrepeatable: &sh.unrepeatable,
		Caller:       sh.caller,
		Workers:      &sh.engine.workers,
		Count:        sh.reporter.Count,
		Clock:        sh.engine.cfg.Clock,
		Log:          sh.log,
		Lease:        sh.engine.cfg.Lease,
		Timeout:      sh.engine.cfg.Timeout,
		Retention:    sh.engine.cfg.Policy.Retention,
	})
}
