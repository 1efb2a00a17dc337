package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/ledger"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
)

// settler applies the rule on a sheet. It is the same for leased and
// transactional handlers, which differ in how they hold the locks.
type settler struct {
	engine *Engine
	sheet  *ledger.Sheet
	token  storage.Token // of the lease
	user   userCaller

	inherited bool // the last holder of the lease died with this message in hand
	ran       bool // a leased handler has been called, and its effect cannot be undone
	output    Output
}

// userCaller calls Config.Current or the handler. It returns a *runFailure if
// that is to be stored as the job's result.
type userCaller interface {
	callUser(j *job, slate *ledger.Slate, call func(context.Context) error) error
}

// settle applies the rule to a job's message, and writes what becomes of it on
// the sheet. A failure of the handler is such a result; an error is not.
func (s *settler) settle(j *job) error {
	j.outcome, j.err, s.output = Outcome{Message: j.outcome.Message}, nil, Output{}
	order := j.entry.Order
	if order != nil && !s.sheet.IsDue(order, s.inherited || j.task == settleOrphan) {
		return nil // another replica has run or tried it, or a message has overtaken it
	}
	err := s.settleEntry(j)
	if order != nil && err == nil {
		s.afterDecision(j)
	}
	return err
}

func (s *settler) settleEntry(j *job) error {
	cfg := &s.engine.cfg
	slate, err := s.sheet.Slate(&j.entry)
	if err != nil {
		return err
	}
	j.entry.RanBefore = s.inherited || j.ranBefore || slate.RanBefore()
	if verdict, ends := cfg.Policy.Screen(&j.entry.Message, &slate.Known, cfg.Clock()); ends && !j.entry.Order.OfRecord() {
		j.outcome.Verdict = verdict
		if verdict != rule.Duplicate {
			s.setAside(j, &slate)
		} else if j.intake.origin == fromCaller {
			j.outcome.Result, err = slate.Result()
		}
		return err
	}

	ruling, err := s.judgeAndRun(j, &slate)
	if failure, ok := err.(*runFailure); ok { //nolint:errorlint // what a handler returns must not be mistaken for the engine's own errors
		s.fail(j, &slate, failure)
		return nil
	}
	if err != nil {
		return err
	}
	slate.Emit(s.output.Emitted)
	j.outcome.Verdict, j.outcome.Result = ruling.Verdict, s.output.Result
	j.outcome.Case = slate.Settle(&ruling, s.output.Result, cfg.Policy.Retention > 0)
	return nil
}

// setAside opens the case of a message that is reused, future or expired.
func (s *settler) setAside(j *job, slate *ledger.Slate) {
	policy, submitted := &s.engine.cfg.Policy, j.entry.Time.Format(time.RFC3339)
	var kind ledger.Kind
	switch j.outcome.Verdict {
	case rule.Reused:
		kind, j.outcome.Reason = ledger.KindReused, slate.FirstUse()
	case rule.Future:
		kind, j.outcome.Reason = ledger.KindFuture, fmt.Sprintf("its time, %s, is more than MaxSkew (%s) ahead of the consumer's clock", submitted, policy.MaxSkew)
	case rule.Expired:
		kind, j.outcome.Reason = ledger.KindExpired, fmt.Sprintf("its time, %s, is older than marks have been kept (see Retention), so it may already have run", submitted)
	}
	if j.entry.Order == nil { // otherwise its own case opens again
		j.outcome.Case = slate.SetAside(kind, j.outcome.Reason)
	}
}

// judgeAndRun applies rows 5 to 9, and runs the handler if they call for it.
func (s *settler) judgeAndRun(j *job, slate *ledger.Slate) (rule.Ruling, error) {
	cfg := &s.engine.cfg
	ruling, restoring := rule.Ruling{Verdict: rule.Applied, Run: true}, false
	if !cfg.Policy.Once {
		head, err := s.headToContest(j, slate)
		if err != nil {
			return ruling, err
		}
		reapplying := false
		if j.entry.Order.OfRecord() {
			ruling, reapplying = decide(&j.entry, head), j.entry.Order.Action == ledger.Reapply
		} else {
			ruling = cfg.Policy.Contest(head, &j.entry.Message)
		}
		// If the last run failed, the target may have its value all the same. It is
		// then given the one that stands, unless that is the target's own.
		restoring = !ruling.Run && (reapplying || slate.TargetInDoubt()) && ruling.Head.Exists() && !ruling.Head.Standing().IsExisting()
		ruling.Run = ruling.Run || restoring
	}
	if !ruling.Run || cfg.Bind == nil {
		return ruling, nil
	}

	effect, handed, err := s.effectOf(j, slate, &ruling.Head)
	if err != nil {
		return ruling, err
	}
	err = s.user.callUser(j, slate, func(ctx context.Context) (err error) {
		call := Call{IdempotencyKey: slate.IdempotencyKey(handed), Attempt: slate.Attempts.Spent + 1}
		if cfg.Transactor == nil {
			s.ran, call.Token = true, s.token
		}
		j.effect = nil // the run may change the decoded value
		s.output, err = effect(ctx, call)
		return err
	})
	if err == nil {
		s.engine.breaker.succeeded()
	}
	if restoring {
		s.output = Output{} // that content's own run has emitted already
	}
	return ruling, err
}

// effectOf returns the run of the standing contender, which is usually the
// job's message, and that contender's ID.
func (s *settler) effectOf(j *job, slate *ledger.Slate, head *rule.Head) (effect Effect, id string, err error) {
	if head.Exists() && (head.Standing().ID != j.entry.ID || head.Standing().Origin != rule.Sent) {
		m, err := slate.Message(head.Standing(), head.Time)
		if err != nil {
			return nil, "", err
		}
		return s.engine.rebind(m), m.ID, nil
	}
	if j.effect == nil {
		return s.engine.rebind(j.entry.BusMessage()), j.entry.ID, nil
	}
	return j.effect, j.entry.ID, nil
}

// headToContest returns the stored head, or the service's own row if that is later.
func (s *settler) headToContest(j *job, slate *ledger.Slate) (rule.Head, error) {
	cfg, head := &s.engine.cfg, slate.Known.Head
	if cfg.Current == nil {
		return head, nil
	}
	err := s.user.callUser(j, slate, func(ctx context.Context) error {
		row, err := cfg.Current(ctx, j.entry.Key)
		if err == nil && !row.Time.IsZero() {
			head, err = s.engine.adoptRow(head, row)
		}
		if err != nil {
			return fmt.Errorf("Config.Current: %w", err)
		}
		return nil
	})
	return head, err
}

func (e *Engine) adoptRow(head rule.Head, row bus.Message) (rule.Head, error) {
	row.ID = rule.ExistingID
	content, err := e.cfg.Reader.Content(row)
	if err := errors.Join(err, row.CheckLimits()); err != nil {
		return head, &PermanentError{err}
	}
	existing := ledger.ContenderOf(&row, content)
	existing.Origin = rule.Existing
	if row.Data == nil && !row.Deleted {
		existing.Origin, existing.Content = rule.ExistingUnread, rule.Digest{}
	}
	return e.cfg.Policy.Adopt(head, row.Time, existing), nil
}
