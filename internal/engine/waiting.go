package engine

import (
	"context"
	"errors"

	"github.com/lastword/lastword/internal/consume"
	"github.com/lastword/lastword/internal/maintenance"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/task"
)

// retryService runs the messages that wait in the store. Like Process, it waits for the first check of the store.
func (sh *shard) retryService(s *session) maintenance.Service {
	retrier := s.receiver.NewRetrier()
	return maintenance.Service{
		Name:  "running the messages that wait for a retry",
		Every: consume.PollEvery,
		Wake:  retrier.Due(),
		RunOnce: func(ctx context.Context) error {
			if unchecked, _ := sh.firstCheck.pending(); unchecked != nil {
				return nil
			}
			return retrier.Poll(ctx)
		},
	}
}

// storeRetries is given the error of a call of Process. If that asks for a retry, it stores
// the tasks' messages that must be tried again, and gives them the verdict Waiting. Otherwise it returns the error.
func (e *Engine) storeRetries(ctx context.Context, tasks []*task.Task, cause error) error {
	if _, isRetry := errors.AsType[*task.RetryError](cause); !isRetry {
		return cause
	}
	var edits []*task.Task
	for _, sh := range e.shards {
		ofShard, err := sh.newWaitEdits(ctx, tasks, cause)
		if err != nil {
			return err
		}
		edits = append(edits, ofShard...)
	}
	if err := e.submitAndWait(ctx, edits...); err != nil {
		return errors.Join(cause, err)
	}

	for _, t := range tasks {
		if t.Err != nil {
			t.Outcome = task.Outcome{Message: t.Outcome.Message, Verdict: rule.Waiting, Reason: t.Err.Error()}
			t.Err = nil
			e.shards[t.Shard].unrepeatable.Note(t, state.Receipt{})
		}
	}
	return nil
}

// newWaitEdits returns the edits that store the messages of the shard's failed tasks. Its error includes cause.
func (sh *shard) newWaitEdits(ctx context.Context, tasks []*task.Task, cause error) ([]*task.Task, error) {
	p := sh.parts.Load()
	var retries []state.Retry
	for _, t := range tasks {
		if t.Shard != sh.index || t.Err == nil {
			continue
		}
		retry, canWait := p.consume.RetryOf(t)
		if !canWait {
			return nil, cause
		}
		retries = append(retries, retry)
	}
	if len(retries) == 0 {
		return nil, nil
	}

	if err := p.consume.WaitList.Recount(ctx); err != nil {
		return nil, errors.Join(cause, err)
	}
	if p.consume.WaitList.IsFull() {
		return nil, errors.Join(cause, consume.ErrTooManyWaiting)
	}
	var own []string
	for _, s := range sh.begun.All() {
		own = append(own, s.retryOwner())
	}
	owner, err := p.consume.ChooseOwner(ctx, own)
	if err != nil {
		return nil, errors.Join(cause, err)
	}
	for i := range retries {
		retries[i].Owner = owner
	}
	edits := consume.NewWaitEdits(retries, sh.engine.callers)
	for _, edit := range edits {
		edit.Ctx = ctx
		edit.Shard = sh.index
	}
	return edits, nil
}
