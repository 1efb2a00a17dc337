package format

import (
	"slices"
	"time"

	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/wire"
)

// Kind is what a case is about.
type Kind string

// The kinds.
const (
	KindTie           Kind = "tie"
	KindOverflow      Kind = "overflow"
	KindUncertain     Kind = "uncertain"
	KindFailed        Kind = "failed"
	KindInvalid       Kind = "invalid"
	KindReused        Kind = "reused"
	KindFuture        Kind = "future"
	KindExpired       Kind = "expired"
	KindUndeliverable Kind = "undeliverable"
	KindSkew          Kind = "skew"
	KindDeleted       Kind = "deleted"
	KindSwept         Kind = "swept"
)

// Kinds are stored by position, which is also the order in which cases are listed.
var Kinds = []Kind{
	KindTie, KindOverflow, KindUncertain, KindFailed, KindInvalid,
	KindReused, KindFuture, KindExpired, KindUndeliverable, KindSkew, KindDeleted, KindSwept,
}

// ClosesWithID reports whether a case is superseded when its message's ID is settled.
func (k Kind) ClosesWithID() bool { return k == KindFailed || k == KindFuture }

// HasOwnLock reports whether a case is guarded by a lock of its own. A tie is
// guarded by its key's lock, and the other kinds by those of their message's key and ID.
func (k Kind) HasOwnLock() bool {
	return k == KindInvalid || k == KindUncertain || k == KindUndeliverable
}

// hasErrorGroups reports whether a kind's reasons are errors, which many cases may share.
func (k Kind) hasErrorGroups() bool {
	return k == KindFailed || k == KindInvalid || k == KindUndeliverable
}

// Verdict returns the verdict of a message that is set aside in a case of this kind.
func (k Kind) Verdict() rule.Verdict {
	if slices.Contains(rule.Verdicts, rule.Verdict(k)) {
		return rule.Verdict(k)
	}
	return rule.Stale // the other kinds are about messages that lost
}

// State is where a case is in its life.
type State string

// The states.
const (
	StateOpen       State = "open"
	StateDecided    State = "decided"
	StateResolved   State = "resolved"
	StateDismissed  State = "dismissed"
	StateSuperseded State = "superseded"
)

// States are stored by position, which is also the order in which cases are listed.
var States = []State{StateOpen, StateDecided, StateResolved, StateDismissed, StateSuperseded}

// Closed reports whether nothing more is to be done about a case.
func (s State) Closed() bool { return s != StateOpen && s != StateDecided }

// Case is an entry in the anomalies queue.
type Case struct {
	ID       string
	Kind     Kind
	State    State
	Revision int

	OpenedAt  time.Time
	UpdatedAt time.Time // when the revision last rose
	Reason    string
	Group     rule.Digest // shared by cases with the same ErrorPattern, or zero; SetReason sets it

	// Key and Position are those of all the contenders. Only a tie has more than one.
	Key string
	rule.Position
	Contenders []rule.Contender
	Stands     int

	FieldGroup   string        // what a tie is about, unless that is the whole record
	PartContents []rule.Digest // of the message of any other kind

	// An invalid message keeps its subject and header, and its body is its contender's data.
	// An undeliverable one keeps its subject. Any other keeps only the header Removed-Fields.
	Subject string
	Header  map[string][]string
	Spec    *wire.Spec // how an invalid message was read, if not as its handler reads messages

	// HasID is set if the message has a valid ID, which dismissing the case would mark
	// with Fingerprint. That is zero if the message's content could not be read.
	HasID       bool
	Fingerprint rule.Digest

	Decision *Decision // the latest that a consumer has had to run
	Events   []Event
	Trace    Trace // of the message that opened the case; its decision continues it

	AnnounceAt   time.Time // when to announce a tie, if that has been put off and not yet done
	AskedSources []string  // that have been sent a double-check
	EmitterKey   string    // of the run that emitted an undeliverable message, if that differs from Key

	// Corrects is set for the uncertain case of a record that failed in a ReapplyRequest with Emit.
	Corrects bool

	// These two are not stored. They are for package state, while it changes the case.
	StoredIndexRows []storage.Ref // the IndexRefs of the case as it is stored
	FormerID        string        // the ID that format 1 gave a new invalid case, if that differs
}

// StoredMessages returns the case's contenders, followed by its decision's message if it has one.
func (c *Case) StoredMessages() []rule.Contender {
	messages := slices.Clip(c.Contenders)
	for d := c.Decision; d != nil; d = d.Replaced {
		messages = append(messages, d.Message)
	}
	return messages
}

// DecisionKeys returns the keys that a reviewer has given the case's message, in the edits that it keeps.
func (c *Case) DecisionKeys() (keys []string) {
	for d := c.Decision; d != nil; d = d.Replaced {
		keys = append(keys, d.Key)
	}
	return keys
}

// Event is a line of a case's audit trail. The opening of a case has none.
type Event struct {
	At       time.Time
	Revision int // that the case had afterwards
	Action   Action
	By       string // empty for Lastword itself
	Detail   string // in Lastword's words
	Note     string // in the reviewer's
	Bulk     string // the ID of the bulk decision that it was part of, if any

	// Request is the digest of a reviewer's decision, by which a repeat of it is known. It may be zero.
	Request rule.Digest

	// Outcome is set on the event that ends a decision.
	Outcome Outcome
}

// Action is what an event records.
type Action string

// What a reviewer does.
const (
	Pick    Action = "pick"
	Merge   Action = "merge"
	Retry   Action = "retry"
	Apply   Action = "apply"
	Reapply Action = "reapply"
	Dismiss Action = "dismiss"
	Ask     Action = "ask"
	Note    Action = "note"

	Reopen   Action = "reopen"
	Withdraw Action = "withdraw"
)

// What happens to a case without a reviewer.
const (
	Joined     Action = "joined"
	Reopened   Action = "reopened"
	Resolved   Action = "resolved"
	Superseded Action = "superseded"
)
