package state

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/rule"
)

// UndoError says, in words for a reviewer, why a decision cannot be taken back.
type UndoError string

func (e UndoError) Error() string { return string(e) }

func cannotUndo(text string, args ...any) error { return UndoError(fmt.Sprintf(text, args...)) }

// UndoAction returns the action that leads from a case's state back to open, or "" if there is none.
// The case's record or ID may still rule it out: see CheckUndo.
func UndoAction(kind format.Kind, from format.State) format.Action {
	switch {
	case from == format.StateDecided:
		return format.Withdraw
	case from == format.StateDismissed, from.Closed() && kind == format.KindTie:
		return format.Reopen
	}
	return ""
}

// CheckUndo returns an UndoError if Undo would now refuse an action. It takes no locks, and writes nothing.
func (ns *Namespace) CheckUndo(ctx context.Context, c *format.Case, action format.Action) error {
	var rows WriteSet
	rows.Reset(ns, nil, nil, lockFreeFetcher{ctx, ns.Rows}, time.Now)
	err := rows.checkUndo(ctx, c, action)
	if rows.err != nil {
		return rows.err
	}
	return err
}

// Undo carries out a reviewer's Reopen or Withdraw, if the case is still at the revision that they saw.
// The case is then open, with the FailedEdits that it had before, and no other decision. It needs LocksToChange.
func (s *WriteSet) Undo(ctx context.Context, id string, revision int, event format.Event) error {
	c := s.loadCase(id)
	if c == nil || c.Revision != revision {
		return ErrChanged
	}
	if err := s.checkUndo(ctx, c, event.Action); err != nil {
		return err
	}
	kept := c.FailedEdits()
	switch {
	case event.Action == format.Withdraw:
		event.Detail = s.describeWithdrawal(c)
		kept, c.Decision.Replaced = c.Decision.Replaced, nil
	case c.Kind == format.KindTie:
		event.Detail = "reopened the tie"
		s.reopenTie(c)
	default:
		event.Detail = "reopened the case"
		if other := s.liftDismissal(c); other != "" {
			event.Detail += ", and so took back the dismissal of the same ID in case " + other
		}
	}
	if c.Decision != kept {
		s.dropDecision(c)
		c.Decision = kept
	}
	if kept != nil {
		event.Detail += "; the next try keeps the edits of the decision that failed"
	}
	s.move(c, format.StateOpen, event)
	return nil
}

// checkUndo only reads.
func (s *WriteSet) checkUndo(ctx context.Context, c *format.Case, action format.Action) error {
	switch allowed := UndoAction(c.Kind, c.State); {
	case allowed == "" || allowed != action:
		return wrongState(c, action)
	case action == format.Withdraw:
		return checkWithdrawal(c.Decision)
	case c.Kind == format.KindTie:
		return s.checkTieLasts(c)
	case s.isBeingForgotten(c):
		return cannotUndo("its key has been forgotten, and the case is to be erased")
	}
	return s.checkDismissal(ctx, c)
}

// wrongState explains why an action does not start from a case's state.
func wrongState(c *format.Case, action format.Action) error {
	switch {
	case c.State == format.StateOpen:
		return cannotUndo("the case is open, so there is nothing to take back")
	case c.State == format.StateDecided:
		return cannotUndo("the decision has not been carried out yet; withdraw it instead")
	case action == format.Withdraw && UndoAction(c.Kind, c.State) == format.Reopen:
		return cannotUndo("the case is %s, so no decision is waiting; reopen it instead", c.State)
	case c.State == format.StateResolved:
		return cannotUndo("the decision has been carried out")
	}
	isClosing := func(e format.Event) bool { return e.Revision == c.Revision }
	if i := slices.IndexFunc(c.Events, isClosing); i >= 0 {
		return cannotUndo("nothing is left to decide, since %s", c.Events[i].Detail)
	}
	return cannotUndo("nothing is left to decide, since later messages have settled it")
}

func checkWithdrawal(d *format.Decision) error {
	switch {
	case d.By == "" || d.By == format.ByRecovery:
		return cannotUndo("Lastword made this decision itself, to bring the service's record up to date")
	case d.Begun && d.Failure != "":
		return cannotUndo("an attempt at the decision has failed, and may have taken effect all the same; " +
			"the consumer goes on trying, and opens the case again if it gives up")
	case d.Begun:
		return cannotUndo("a consumer has begun to run the decision, so it may have taken effect; " +
			"if that consumer has died, the next one finishes it")
	}
	return nil
}

func (s *WriteSet) describeWithdrawal(c *format.Case) string {
	text := fmt.Sprintf("withdrew %s's decision to %s, which had taken no effect", c.Decision.By, c.Decision.Action)
	if c.Kind == format.KindTie {
		if record, _ := s.recordOf(c); record.InDoubt {
			text += "; an earlier one that failed may have changed the service's record, so the tie needs a decision"
		}
	}
	return text
}

// recordOf returns an error only for damage. Any other fails the write set.
func (s *WriteSet) recordOf(c *format.Case) (format.Record, error) {
	record, err := format.ReadRecord(c.Key, s.get(format.RecordRef(c.Key)))
	s.ignoreDamage(err)
	return record, err
}

// checkTieLasts refuses a tie whose contenders are no longer those of its record.
func (s *WriteSet) checkTieLasts(tie *format.Case) error {
	record, err := s.recordOf(tie)
	if err != nil {
		return cannotUndo("its record is damaged")
	}
	slot := record.SlotOf(tie.FieldGroup)
	switch {
	case slot == nil && !record.Forgotten:
		return cannotUndo("its record has been swept")
	case (slot == nil && !record.Forgotten) || (tie.FieldGroup == "" && s.ns.Schema.Granularity.PerField):
		return cannotUndo("a migration has changed the record's groups; if its fields are still tied, they have another case")
	case slot == nil || slot.Head.Standing().Source == format.ForgottenSource:
		return cannotUndo("its key has been forgotten")
	case slot.Head.IsAfter(tie.Position):
		return cannotUndo("a newer update has come since: %s", describeStanding(&slot.Head))
	case slot.Head.IsBefore(tie.Position):
		return cannotUndo("the record has gone back to an earlier update: %s", describeStanding(&slot.Head))
	case !slot.Head.Tied():
		return cannotUndo("the contenders that are left agree on the value of %s", describeStanding(&slot.Head))
	}
	return nil
}

func describeStanding(head *rule.Head) string {
	standing := head.Standing()
	name := "message " + redact.Quote(standing.ID)
	switch {
	case standing.IsExisting():
		name = "the service's own row"
	case standing.Source != "":
		name += " from " + redact.Quote(standing.Source)
	}
	if head.HasVersion() {
		return name + ", at version " + redact.Quote(head.Version.String())
	}
	return name + ", submitted at " + head.Time.Format(time.RFC3339Nano)
}

// reopenTie gives a closed tie its head's contenders, which may have changed while the tie rule had it.
// The record keeps its value, which from now on only a reviewer or a message that wins can change.
func (s *WriteSet) reopenTie(tie *format.Case) {
	s.changeRecordOf(tie, func(record *format.Record, tied *format.Slot) {
		head := &tied.Head
		if head.Settled {
			head.Settled = false
			s.hold(tie.Key, record, tied)
			tie.SetReason(plainTieReason(tie.Position))
		}
		inHead := format.DataRows(nil, head.Contenders)
		for _, row := range format.DataRows(nil, tie.Contenders) {
			if !slices.Contains(inHead, row) {
				s.put(format.DataRef(row), nil)
			}
		}
		tied.HasTie = true
		tie.Contenders = head.Contenders
		tie.Stands = head.Stands
	})
}

// isBeingForgotten reports whether an erasure has yet to reach a case, or was interrupted before it did.
func (s *WriteSet) isBeingForgotten(c *format.Case) bool {
	if c.Key == "" {
		return false
	}
	t := s.tombstone(c.Key)
	return c.OpenedAt.Before(t.HonestThrough) && t.CoversCase(c)
}

// SetBegun sets format.Decision.Begun in a decision that stands, and reports whether that changed it.
// Once set, it must be committed before anything is run that a transaction would not undo.
func (s *WriteSet) SetBegun(ref *format.DecisionRef, begun bool) (changed bool) {
	c := s.decided(ref)
	if c == nil || c.Decision.Begun == begun {
		return false
	}
	c.Decision.Begun = begun
	if begun {
		s.noteRunUnderNewID(c)
	}
	s.save(c)
	return true
}
