package simulation

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lastword/lastword/conflicts"
)

// review is the work of the reviewer, who decides cases while messages still arrive.
func (p *process) review(ctx context.Context) error {
	w, queue := p.world, conflicts.New(link{p}.store())
	undoer := newUndoer(p, queue)
	for d := newDice(w.seed, p.name); ctx.Err() == nil; {
		for c, err := range queue.List(ctx, conflicts.Filter{Handler: handlerName, State: conflicts.Open}) {
			var decision conflicts.Decision
			if err == nil {
				w.locked(func() { decision = w.decisionOn(d, c) })
			}
			if decision.Action == "" {
				continue
			}
			decision.Revision, decision.By = c.Revision, "reviewer"
			w.locked(func() { w.decidedKeys[c.Key] = true })
			decided, err := queue.Decide(ctx, c.ID, decision)
			w.locked(func() {
				w.log(p.name, "decides %s case %.8s/%d on %s %s: %s %s; error: %v", c.Kind, c.ID, c.Revision, c.Key, c.FieldGroup, decision.Action, decision.ID, err)
				if _, changed := errors.AsType[*conflicts.ChangedError](err); changed {
					w.seen[outdatedDecision] = true
				}
			})
			undoer.mayWithdraw(ctx, decided)
		}
		undoer.withdrawFailing(ctx)
		undoer.reopenSome(ctx)
		select {
		case <-time.After(d.between(lease/10, lease)):
		case <-ctx.Done():
		}
	}
	return nil
}

// needsReview says which open cases the reviewer sees to without fail. Ties may
// stay open, for the checks to compare, unless a failed decision has left the target in doubt.
func needsReview(c conflicts.Case) bool {
	return c.Kind != conflicts.Tie || c.Failure != "" || wasLeftInDoubt(c)
}

// decisionOn returns a decision with no action to leave a case for now. It needs the mutex.
func (w *world) decisionOn(d dice, c conflicts.Case) conflicts.Decision {
	dismiss, m := conflicts.Decision{Action: conflicts.Dismiss}, w.workload.find(c.Contenders[0].ID)
	var fresh time.Time // for a command that would otherwise have expired
	if w.scenario.once() && w.scenario.config.Retention > 0 {
		fresh = time.Now()
	}
	isHeld := w.scenario.every() && c.Kind == conflicts.Expired // so that each settled message has had its event
	switch {
	case !needsReview(c) && (w.healed || d.chance(0.8) && !slices.ContainsFunc(c.Trail, isReopening)):
		return conflicts.Decision{}
	case c.Kind == conflicts.Tie:
		return decisionOnTie(d, c)
	case c.Kind == conflicts.Uncertain:
		// Reapplying more often would cover for a key or a token that had not done its job.
		r := w.runInDoubt(c.ID)
		if !w.scenario.once() && (w.target.kind == plainTarget || w.target.kind == keyedTarget && r != nil && r.late) {
			return conflicts.Decision{Action: conflicts.Reapply}
		}
		return dismiss
	case c.Kind == conflicts.Skew:
		return conflicts.Decision{Action: conflicts.Apply}
	case m == nil || m.unwanted && !isHeld && !slices.ContainsFunc(c.Trail, isReopening):
		return dismiss
	case c.Kind == conflicts.Expired && m.sharesID && c.Failure != "": // the other message has since taken the ID
		return dismiss
	case c.Kind == conflicts.Invalid:
		return conflicts.Decision{Action: conflicts.Retry, Data: m.Data, Time: fresh}
	case c.Kind == conflicts.Failed:
		return conflicts.Decision{Action: conflicts.Retry}
	case c.Kind == conflicts.Future:
		return conflicts.Decision{Action: conflicts.Apply, Time: m.Time}
	case c.Kind == conflicts.Reused:
		return conflicts.Decision{Action: conflicts.Apply, Time: fresh}
	}
	return conflicts.Decision{Action: conflicts.Apply}
}

func decisionOnTie(d dice, c conflicts.Case) conflicts.Decision {
	decision := conflicts.Decision{Action: oneOf(d, conflicts.Pick, conflicts.Pick, conflicts.Merge, conflicts.Merge, conflicts.Ask, conflicts.Dismiss)}
	switch decision.Action {
	case conflicts.Pick:
		decision.ID = oneOf(d, c.Contenders...).ID
	case conflicts.Merge:
		decision.Data = fields{fieldsOf[c.FieldGroup][0]: oneOf(d, "merged", "x", largeValue)}.encode()
	}
	return decision
}
