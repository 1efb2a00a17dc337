package conflicts

import (
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/ledger"
)

// Kind is what a case is about.
type Kind string

const (
	// Tie means messages for one record have the same time and different content.
	Tie Kind = "tie"

	// Overflow means a message would have joined more than 100 others at one instant.
	Overflow Kind = "overflow"

	// Uncertain means a handler ran past its lease, so its target may not match the record.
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
)

// State is where a case is in its life.
type State string

const (
	// Open means it needs a person.
	Open State = "open"

	// Superseded means later messages have settled it.
	Superseded State = "superseded"
)

// Case is an entry in the anomalies queue.
type Case struct {
	// ID is a UUID made from what the case is about, so a repeat opens no second one.
	ID      string
	Handler string
	Kind    Kind
	State   State
	Key     string

	// Revision rises with every change of state or contenders.
	Revision int

	OpenedAt  time.Time
	UpdatedAt time.Time

	// Reason says why the case was opened, and ClosedBecause why it is no longer open.
	Reason        string
	ClosedBecause string

	// Contenders are the messages of a tie, or the one message of any other
	// kind. A row that handler.Config.Current read has the ID "(existing)".
	Contenders []bus.Message

	// Standing indexes the contender of a tie whose content the record has, or last had.
	Standing int

	// Raw is an invalid message as it arrived, or an undeliverable one as it was
	// to be sent. It is nil for other kinds.
	Raw *bus.Envelope
}

func caseOf(handler string, stored ledger.FullCase) Case {
	c := Case{
		ID: stored.ID, Handler: handler, Kind: Kind(stored.Kind), State: State(stored.State), Key: stored.Key,
		Revision: stored.Revision, OpenedAt: stored.OpenedAt, UpdatedAt: stored.UpdatedAt,
		Reason: stored.Reason, ClosedBecause: stored.ClosedBecause, Contenders: stored.Messages, Standing: stored.Stands,
	}
	switch c.Kind {
	case Undeliverable:
		raw := c.Contenders[0].Envelope(stored.Subject)
		c.Raw = &raw
	case Invalid:
		c.Raw = &bus.Envelope{Subject: stored.Subject, Header: stored.Header, Body: c.Contenders[0].Data}
	}
	return c
}
