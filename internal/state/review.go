package state

import (
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/lastword/lastword/internal/format"
)

// Errors from reviewing a case.
var (
	ErrChanged      = errors.New("the case has changed")
	ErrTooManyNotes = errors.New("the case has no room for more notes or questions")
	ErrInDoubt      = errors.New("a decision that failed may have changed the service's record all the same; " +
		"pick the current value, which puts it back")
)

// dueAtOnce is the due time of a new decision. It does not depend on the reviewer's clock, which may be wrong.
var dueAtOnce = time.Unix(0, 0)

// Review carries out a reviewer's action on an open case, if that is still at the revision that they saw.
// An action that needs the handler is stored as a decision, for a consumer to run. It needs LocksToChange.
func (s *WriteSet) Review(id string, revision int, event format.Event, d format.Decision) error {
	c := s.loadCase(id)
	switch {
	case c == nil || c.State != format.StateOpen || c.Revision != revision:
		return ErrChanged
	case !slices.Contains(ActionsFor(c.Kind, s.ns.Schema), event.Action):
		return errNotAllowed
	case event.Action == format.Dismiss:
		return s.dismiss(c, event)
	case event.Action == format.Ask:
		if s.isRepeat(c, &event) {
			return nil
		}
		if len(c.Events) >= maxEvents {
			return ErrTooManyNotes
		}
		s.ask(c, sourcesOf(c), event)
		s.save(c)
	case c.Kind == format.KindUndeliverable:
		if s.hasDamagedData(&c.Contenders[0]) {
			return ErrChanged // reading the case again sets it aside
		}
		s.resend(c, &d, event)
	default:
		s.decide(c, &d, event)
	}
	return nil
}

// resend puts an undeliverable message back in the outbox.
func (s *WriteSet) resend(c *format.Case, d *format.Decision, event format.Event) {
	m := s.message(&c.Contenders[0], c.Key, c.Position)
	if d.HasData {
		m.Data = d.Message.Data
	}
	s.Trace = c.Trace
	s.emit(format.CaseLockPrefix+c.ID, c.EmitterKey, c.Subject, &m, c.Trace)
	event.Outcome = format.OutcomeApplied
	s.move(c, format.StateResolved, event)
}

// decide stores a decision, in place of any earlier one that has failed.
func (s *WriteSet) decide(c *format.Case, d *format.Decision, event format.Event) {
	d.Replaced = c.FailedEdits()
	if d.Replaced == nil {
		s.dropDecision(c)
	}
	s.putData(&d.Message, "decision "+c.ID+" "+strconv.Itoa(c.Revision), c.Position)
	d.Due = dueAtOnce
	c.Decision = d
	s.move(c, format.StateDecided, event)
}

func (s *WriteSet) dropDecision(c *format.Case) {
	s.dropDataOf(c.Decision)
	c.Decision = nil
}

// dropDataOf deletes the data rows of a decision, which may be nil, and of the one that it replaced.
func (s *WriteSet) dropDataOf(d *format.Decision) {
	for ; d != nil; d = d.Replaced {
		if d.Message.DataRow != "" {
			s.put(format.DataRef(d.Message.DataRow), nil)
		}
	}
}

// AddNote adds to the trail of a case in any state. It needs LocksToChange.
func (s *WriteSet) AddNote(id string, event format.Event) error {
	c := s.loadCase(id)
	if c == nil {
		return ErrChanged
	}
	if s.isRepeat(c, &event) {
		return nil
	}
	if len(c.Events) >= maxEvents {
		return ErrTooManyNotes
	}
	s.addEvent(c, event)
	s.save(c)
	return nil
}

func (s *WriteSet) dismiss(c *format.Case, event format.Event) error {
	if c.Kind == format.KindTie {
		if err := s.keepStanding(c); err != nil {
			return err
		}
	}
	s.move(c, format.StateDismissed, event)
	if c.HasID && !s.leaveIDToOpenCase(c) {
		s.markDismissed(c)
	}
	return nil
}

// keepStanding makes what stands in a tie the reviewer's choice, so that it keeps standing.
func (s *WriteSet) keepStanding(tie *format.Case) (err error) {
	s.changeRecordOf(tie, func(record *format.Record, tied *format.Slot) {
		if record.InDoubt {
			err = ErrInDoubt
			return
		}
		s.hold(tie.Key, record, tied)
	})
	return err
}

// hold keeps what stands in a slot from being changed by the policy for ties, or by the tie rule.
func (s *WriteSet) hold(key string, record *format.Record, tied *format.Slot) {
	tied.Head.Held = true
	if record.InHistory {
		s.putChoiceInHistory(key, tied.Group, &tied.Head)
	}
}
