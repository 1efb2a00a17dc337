package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/lastword/lastword/internal/ledger"
	"github.com/lastword/lastword/internal/rule"
)

// run is the part of a turn that is spent in the user's code: Config.Current,
// then the handler.
type run struct {
	ctx    context.Context // nil until the first call
	cancel context.CancelFunc

	hasWorker, isAlone bool
	ran                bool // the handler has been called
	output             Output
	afterRun           leaseState
	took               time.Duration
}

// runFailure is an error of the user's code, as opposed to one of the engine.
type runFailure struct {
	err error

	interrupted bool // by shutdown, the caller or the lease, and so not the message's fault
	lethal      bool // the message is given up on after a process died with it
}

func (f *runFailure) Error() string { return f.err.Error() }

// callUser calls the user's code, and wraps its error in a *runFailure.
func (t *turn) callUser(j *job, slate *ledger.Slate, call func(context.Context) error) error {
	if t.ctx == nil {
		if err := t.prepare(j, slate); err != nil {
			return err
		}
	}
	started, err := time.Now(), t.ctx.Err() // the handler must not start if Current has used up the lease
	if err == nil {
		err = t.protected(j, call)
	}
	t.afterRun, t.took = t.engine.keeper.state(&t.lease), t.took+time.Since(started)
	if err == nil {
		return nil
	}
	failure := &runFailure{err: err, interrupted: t.afterRun.cut || t.afterRun.overran || j.ctx.Err() != nil}
	if !failure.interrupted && t.ctx.Err() != nil {
		failure.err = fmt.Errorf("timed out after %s: %w", t.engine.cfg.Timeout, err)
	}
	return failure
}

func (t *turn) protected(j *job, call func(context.Context) error) (err error) {
	defer func() {
		if panicked := recover(); panicked != nil {
			err = fmt.Errorf("panic: %v", panicked)
			t.engine.cfg.Log.LogAttrs(j.ctx, slog.LevelError, "the handler panicked",
				append(about(j), slog.Any("error", err), slog.String("stack", string(debug.Stack())))...)
		}
	}()
	return call(t.ctx)
}

// prepare waits until the user's code may run, and makes its context.
func (t *turn) prepare(j *job, slate *ledger.Slate) error {
	e, attempts := t.engine, &slate.Attempts
	if attempts.Lethal {
		if t.inherited || j.mayBeTheLethalCopy(attempts) {
			return t.lethal(attempts)
		}
		*attempts = attempts.Afresh()
	}
	// After a second death, or before a last attempt, suspects run one at a
	// time, so that the one that kills the process spends only its own attempts.
	if t.inherited && (attempts.Deaths > 0 || attempts.Spent+2 >= e.cfg.MaxAttempts) {
		if err := e.alone.acquire(j); err != nil {
			return err
		}
		t.isAlone = true
	}
	if err := e.workers.acquire(j); err != nil {
		return err
	}
	t.hasWorker = true
	if err := j.interruption(); err != nil {
		return err
	}

	if t.inherited {
		if err := t.countDeath(slate); err != nil {
			return err
		}
	} else if j.intake.origin != fromCaller && !j.intake.exhausted.Load() {
		if refused := e.breaker.admit(attempts.FailedAt); refused != nil {
			return refused
		}
	}

	for {
		deadline := time.Now().Add(e.cfg.Timeout)
		t.ctx, t.cancel = context.WithDeadline(j.ctx, deadline)
		if e.keeper.guard(&t.lease, t.cancel, deadline) {
			return nil
		}
		t.cancel()
		if err := errors.Join(t.checkpoint(), j.interruption()); err != nil {
			return err
		}
	}
}

// mayBeTheLethalCopy tells the copy of a message that was given up on for
// killing the process, and has yet to be acknowledged, from one that is sent anew.
func (j *job) mayBeTheLethalCopy(attempts *ledger.Attempts) bool {
	if j.delivery != nil {
		return j.delivery.Redelivered()
	}
	return attempts.Unanswered
}

// countDeath stores the dead holder's attempt before the message gets another,
// since this process may not live to do so afterwards.
func (t *turn) countDeath(slate *ledger.Slate) error {
	attempts := &slate.Attempts
	attempts.Spent++
	attempts.Deaths++
	slate.CountDoubtfulRun()
	if attempts.Spent >= t.engine.cfg.MaxAttempts {
		return t.lethal(attempts)
	}
	slate.SaveAttempts()
	return t.checkpoint()
}

func (t *turn) lethal(attempts *ledger.Attempts) error {
	return &runFailure{lethal: true, err: fmt.Errorf("the process died, or lost its lease, with the message in hand (%d of %d attempts)",
		attempts.Deaths, attempts.Spent)}
}

// releaseWorker lets another handler run while this lane waits for its commit.
func (t *turn) releaseWorker() {
	if t.cancel != nil {
		t.cancel()
	}
	if t.hasWorker {
		t.hasWorker = false
		t.engine.workers.release()
	}
}

func (t *turn) stopRunning() {
	t.releaseWorker()
	if t.isAlone {
		t.engine.alone.release()
	}
}

// fail writes a failure on the sheet: another attempt to come, or a case.
func (t *turn) fail(j *job, slate *ledger.Slate, failure *runFailure) {
	if t.ran {
		slate.CountDoubtfulRun()
	}
	attempts := &slate.Attempts
	attempts.Lethal, attempts.Unanswered = failure.lethal, failure.lethal && j.task == settleOrphan
	retryAfter, givenUp := t.charge(j, attempts, failure)
	if !givenUp {
		slate.SaveAttempts()
		j.err = &RetryError{t.engine.named(failure.err), retryAfter}
		return
	}
	if !failure.lethal {
		*attempts = attempts.Afresh() // for if the message is sent again
	}
	j.outcome.Verdict, j.outcome.Reason = rule.Failed, failure.Error()
	j.outcome.Case = slate.SetAside(ledger.KindFailed, j.outcome.Reason)
}

// charge spends an attempt if the failure costs one.
func (t *turn) charge(j *job, attempts *ledger.Attempts, failure *runFailure) (retryAfter time.Duration, givenUp bool) {
	cfg := &t.engine.cfg
	if postponed, ok := errors.AsType[*PostponedError](failure.err); ok {
		return postponed.After, false
	}
	if failure.interrupted {
		return 0, false
	}
	if _, permanent := errors.AsType[*PermanentError](failure.err); permanent || failure.lethal {
		return 0, true
	}

	retryAfter, paused := t.engine.breaker.failed(j.lock, attempts.FailedAt, attempts.Spent+1 >= cfg.MaxAttempts, failure.err)
	attempts.FailedAt = cfg.Clock()
	if paused && !j.intake.exhausted.Load() {
		return retryAfter, false
	}
	if attempts.Spent++; attempts.Spent >= cfg.MaxAttempts {
		return 0, true
	}
	retryAfter = backoff(attempts.Spent, cfg.MinBackoff, cfg.MaxBackoff)
	cfg.Log.LogAttrs(j.ctx, slog.LevelWarn, "the handler failed; the message will be retried", append(about(j),
		slog.Int("attempt", attempts.Spent), slog.Duration("retry_after", retryAfter), slog.Any("error", failure.err))...)
	return retryAfter, false
}
