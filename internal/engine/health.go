package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/consume"
	"github.com/lastword/lastword/internal/lossguard"
	"github.com/lastword/lastword/internal/process"
	"github.com/lastword/lastword/internal/storage"
)

// HealthError says why a handler is not healthy.
type HealthError struct {
	Summary string // in fixed words, so that it may be shown to anyone
	Cause   error  // may be nil

	// IsPartial is set if some shard has no problem, so that the messages of its keys are handled.
	IsPartial bool
}

func (h *HealthError) Error() string {
	if h.Cause == nil {
		return h.Summary
	}
	return h.Summary + ": " + h.Cause.Error()
}

func (h *HealthError) Unwrap() error { return h.Cause }

const (
	storeFails     = "the store is down or refuses writes"
	storeIsBehind  = "it refuses to run because the store has lost data"
	stoppedForGood = "it has stopped for good"
	notRunning     = "it is not running"
)

// Health returns an error that wraps a *HealthError, unless a message that came now would be handled.
// If only some shards have a problem, its summary names them.
func (e *Engine) Health(ctx context.Context) error {
	isRunning := slices.ContainsFunc(e.shards, func(sh *shard) bool { return len(sh.sessions.All()) > 0 })
	problems := make([]*HealthError, len(e.shards))
	var group sync.WaitGroup
	for i, sh := range e.shards {
		group.Go(func() { problems[i] = sh.findProblem(ctx, isRunning) })
	}
	group.Wait()

	var first *HealthError
	var alike storage.ShardSet
	for shard, problem := range problems {
		if problem == nil {
			continue
		}
		if first == nil || (first.Summary == notRunning && problem.Summary != notRunning) { // it says why not
			first = problem
			alike = 0
		}
		if problem.Summary == first.Summary {
			alike |= storage.OnlyShard(shard)
		}
	}
	switch {
	case first == nil:
		return nil
	case alike != storage.AllShards(len(e.shards)):
		first.Summary = fmt.Sprintf("shard %s of %d: %s", alike, len(e.shards), first.Summary)
	}
	first.IsPartial = slices.Contains(problems, nil)
	if slices.ContainsFunc(e.shards, (*shard).isDivertingAtLimit) {
		first.Summary += "; " + consume.ErrTooManyDiverted.Error()
		first.IsPartial = false
	}
	return e.named(first)
}

func (sh *shard) isDivertingAtLimit() bool {
	return slices.ContainsFunc(sh.sessions.All(), func(s *session) bool { return s.router != nil && s.router.IsDivertingAtLimit() })
}

func (sh *shard) findProblem(ctx context.Context, othersRun bool) *HealthError {
	switch err := sh.caller.HaltError(); {
	case errors.Is(err, storage.ErrBehind):
		return &HealthError{Summary: storeIsBehind, Cause: err}
	case err != nil:
		return &HealthError{Summary: stoppedForGood, Cause: err}
	}
	sessions := sh.sessions.All()
	if len(sessions) == 0 {
		if refusal := sh.refusal.Load(); refusal != nil {
			return &HealthError{Summary: storeIsBehind, Cause: *refusal}
		}
		if othersRun { // it has not been opened or checked yet
			return &HealthError{Summary: storeFails}
		}
		return &HealthError{Summary: notRunning}
	}

	// This comes before the store, which a transaction that hangs can block.
	if slices.ContainsFunc(sessions, func(s *session) bool { return s.isHung.Load() }) {
		return &HealthError{Summary: runsHang}
	}
	if problem := sh.storeProblem(ctx); problem != nil {
		return problem
	}
	for _, s := range sessions {
		if problem := sh.sessionProblem(s); problem != nil {
			return problem
		}
	}
	return nil
}

func (sh *shard) storeProblem(ctx context.Context) *HealthError {
	p := sh.parts.Load()
	if err := p.locks.Err(); err != nil { // each replica writes every few seconds, however idle
		return &HealthError{Summary: storeFails, Cause: err}
	}

	// The store's client may ignore ctx, as go-redis does by default.
	result := make(chan error, 1)
	go func() { result <- p.namespace.MayRun(ctx) }()
	var err error
	select {
	case err = <-result:
	case <-ctx.Done():
		err = ctx.Err()
	}

	switch {
	case errors.Is(err, storage.ErrBehind):
		return &HealthError{Summary: storeIsBehind, Cause: lossguard.WithRemedy(sh.engine.cfg.Name, err)}
	case err != nil:
		return &HealthError{Summary: storeFails, Cause: err}
	}
	return nil
}

func (sh *shard) sessionProblem(s *session) *HealthError {
	if queue, ok := s.subscription.(bus.Monitored); ok {
		if err := queue.Trouble(); err != nil {
			return &HealthError{Summary: brokerSummary(err), Cause: err}
		}
	}
	if s.acks.IsRepairing() {
		return &HealthError{Summary: lossguard.ErrRepairing.Error()}
	}
	if unchecked, _ := sh.firstCheck.pending(); unchecked != nil {
		return &HealthError{Summary: errUnchecked.Error(), Cause: s.acks.Err()}
	}
	if s.subscription == nil { // what follows does not hold back Process
		return nil
	}
	if err := s.acks.Err(); err != nil {
		return &HealthError{Summary: "messages cannot be acknowledged, because no checkpoint can be written", Cause: err}
	}
	if s.router != nil && s.router.IsDown(sh.index) {
		return &HealthError{Summary: storeFails}
	}
	if sh.engine.processor.IsPaused() {
		return &HealthError{Summary: process.ErrPaused.Error()}
	}
	if sh.parts.Load().consume.WaitList.IsFull() {
		return &HealthError{Summary: consume.ErrTooManyWaiting.Error()}
	}
	return nil
}

// brokerSummary uses the broker's own fixed words for a fault, if it has any.
func brokerSummary(err error) string {
	if fault, ok := errors.AsType[*bus.Fault](err); ok && fault.Summary != "" {
		return fault.Summary
	}
	return "the broker cannot be reached"
}
