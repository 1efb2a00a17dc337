package conflicts

import (
	"context"
	"strings"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
)

// Kind is what a case is about.
type Kind string

const (
	// Tie means messages for one record have the same time, or version, and different content.
	Tie Kind = "tie"

	// Overflow means a message would have joined more than 100 others at one instant.
	Overflow Kind = "overflow"

	// Uncertain means a handler ran past its lease, or failed to reapply a record, so its
	// target may not match the record.
	Uncertain Kind = "uncertain"

	// Failed means a handler used up its attempts, or returned a permanent error.
	Failed Kind = "failed"

	// Invalid means a message could not be read.
	Invalid Kind = "invalid"

	// Reused means a message has the ID of another.
	Reused Kind = "reused"

	// Future means a message's time is too far ahead.
	Future Kind = "future"

	// Expired means a command is older than the marks that would show whether it has run.
	Expired Kind = "expired"

	// Undeliverable means a handler emitted a message that the broker will never take.
	Undeliverable Kind = "undeliverable"

	// Skew means a message has lost to one from a fast clock, although it was
	// submitted after that one had arrived.
	Skew Kind = "skew"

	// Deleted means an update comes after its record's delete, which handler.Config.FinalDeletes makes final.
	Deleted Kind = "deleted"

	// Swept means a message might have lost to a record that handler.Config.RecordRetention has swept.
	Swept Kind = "swept"
)

// State is where a case is in its life.
type State string

const (
	// Open means it needs a person.
	Open State = "open"

	// Decided means a decision waits for the case's consumer to run it.
	Decided State = "decided"

	// Resolved means a decision has been carried out.
	Resolved State = "resolved"

	// Dismissed means a person has closed it, and nothing was run.
	Dismissed State = "dismissed"

	// Superseded means later messages have settled it.
	Superseded State = "superseded"
)

// Kinds returns every kind, in the order of listing.
func Kinds() []Kind { return convert[Kind](format.Kinds) }

// States returns every state, in the order of listing.
func States() []State { return convert[State](format.States) }

func convert[To, From ~string](from []From) []To {
	to := make([]To, len(from))
	for i := range from {
		to[i] = To(from[i])
	}
	return to
}

// Closed reports whether nothing more is to be done about a case in this state.
func (s State) Closed() bool { return format.State(s).Closed() }

// Summary is a case without its messages' data.
type Summary struct {
	// ID is a UUID made from what the case is about, so a repeat opens no second one.
	ID      string
	Handler string
	Kind    Kind
	State   State
	Key     string

	// FieldGroup is the field, or named group of fields, that a tie is about. Its
	// contenders have only those fields. It is empty if that is the whole record.
	FieldGroup string

	// Revision rises with every change of state or contenders, at UpdatedAt.
	Revision int

	OpenedAt  time.Time
	UpdatedAt time.Time

	// Reason says why the case was opened, and ClosedBecause why it is closed, if it is.
	Reason        string
	ClosedBecause string

	// Outcome is what has come of the latest decision. It is empty while that waits,
	// if it was to run nothing, and once the case has moved on.
	Outcome Outcome

	// Sources has the source of each contender.
	Sources []string

	// Trail is the case's audit trail, oldest first.
	Trail []Event
}

// Case is an entry in the anomalies queue.
type Case struct {
	Summary

	// Contenders are the messages of a tie, or the one message of any other
	// kind. A row that handler.Config.Current read has the ID "(existing)".
	// Merged data has its reviewer as its source.
	Contenders []bus.Message

	// Standing is, for a tie, the index of the contender whose content the record has, or last had.
	Standing int

	// ByVersion says that its handler orders by version, so its messages need not have times.
	ByVersion bool

	// Raw is an invalid message as it arrived, or an undeliverable one as it was
	// to be sent. It is nil for other kinds.
	Raw *bus.Envelope

	// Actions lists what may be decided. It is empty unless the case is open.
	Actions []Action

	// Undo is Reopen or Withdraw if the latest decision can be taken back now, and is otherwise empty.
	// WhyNoUndo then says why not, unless the case is open.
	Undo      Action
	WhyNoUndo string

	// Decision is the latest decision that was stored for the consumer to carry out, if any,
	// without its revision and note. Failure is the error of the last try at it, if that failed.
	// If the case is open and has a Failure, the next Retry or Apply keeps the edits that it does not replace.
	Decision *Decision
	Failure  string
}

// Event is a line of an audit trail.
type Event struct {
	At       time.Time
	Revision int // the case's revision after the event

	// What is an [Action], or else "note", "opened", "joined", "reopened",
	// "resolved" or "superseded".
	What string

	// By is the reviewer, or empty for Lastword itself.
	By string

	// Detail is a phrase that says what happened. Note is the reviewer's own text.
	Detail, Note string

	// Bulk is the ID of the [BulkDecision] that the event was part of, if any.
	Bulk string

	// Outcome is set on the event that says what came of a decision.
	Outcome Outcome
}

// String says who did what, as in: ada picked "m2" from "billing".
func (e Event) String() string {
	if e.By == "" {
		return e.Detail
	}
	return e.By + " " + e.Detail
}

func summaryOf(handler string, stored *format.Case) Summary {
	s := Summary{
		ID:         stored.ID,
		Handler:    handler,
		Kind:       Kind(stored.Kind),
		State:      State(stored.State),
		Key:        stored.Key,
		FieldGroup: stored.FieldGroup,
		Revision:   stored.Revision,
		OpenedAt:   stored.OpenedAt,
		UpdatedAt:  stored.UpdatedAt,
		Reason:     stored.Reason,
		Outcome:    Outcome(stored.Outcome()),
		Trail:      []Event{{At: stored.OpenedAt, Revision: 1, What: "opened", Detail: "the case was opened"}},
	}
	for i := range stored.Contenders {
		s.Sources = append(s.Sources, stored.Contenders[i].Source)
	}
	for _, e := range stored.Events {
		s.Trail = append(s.Trail, Event{
			At: e.At, Revision: e.Revision, What: string(e.Action), By: e.By, Detail: e.Detail, Note: e.Note,
			Bulk: e.Bulk, Outcome: Outcome(e.Outcome),
		})
	}
	if s.State.Closed() {
		closing := s.changesSince(s.Revision - 1)
		if len(closing) == 1 && closing[0].What == string(format.Resolved) { // include the decision that led to it
			closing = s.changesSince(s.Revision - 2)
		}
		s.ClosedBecause = phrases(closing)
	}
	return s
}

// changesSince returns the events that have raised the revision.
func (s *Summary) changesSince(revision int) (changes []Event) {
	for _, e := range s.Trail[1:] {
		if e.Revision > revision {
			changes = append(changes, e)
			revision = e.Revision
		}
	}
	return changes
}

func phrases(events []Event) string {
	parts := make([]string, len(events))
	for i, e := range events {
		parts[i] = e.String()
	}
	return strings.Join(parts, "; ")
}

func caseOf(ctx context.Context, ns *state.Namespace, stored state.FullCase) (Case, error) {
	c := Case{Summary: summaryOf(ns.Name, stored.Case), Contenders: stored.Messages, Standing: stored.Stands}
	c.ByVersion = ns.Schema.ByVersion
	if c.State == Open {
		c.Actions = actionsFor(c.Kind, ns.Schema)
	}
	if stored.Decision != nil {
		c.Decision = decisionOf(stored)
		c.Failure = stored.Decision.Failure
	}
	switch c.Kind {
	case Undeliverable:
		raw := c.Contenders[0].Envelope(stored.Subject)
		c.Raw = &raw
	case Invalid:
		c.Raw = &bus.Envelope{Subject: stored.Subject, Header: stored.Header, Body: c.Contenders[0].Data}
	}
	var err error
	if c.Undo, c.WhyNoUndo, err = undoOf(ctx, ns, stored.Case); err != nil {
		return Case{}, err
	}
	return c, nil
}
