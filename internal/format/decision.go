package format

import (
	"strconv"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/version"
)

// Decision is a reviewer's decision that the handler's consumer has to run.
// Whatever it leaves zero is taken from the case's message.
type Decision struct {
	Action Action
	By     string

	Key     string
	Time    time.Time
	Version bus.Version
	Message rule.Contender // has the ID to pick or to use, the data if HasData, and Deleted to merge a delete
	HasData bool
	Header  map[string][]string // to set in an invalid message

	// Edits is a digest of all those, by which decisions with the same edits share an idempotency key.
	// It is zero if there are none, and in format 1.
	Edits rule.Digest

	// ConfirmedFuture is set if Time is more than MaxSkew ahead, and the reviewer has accepted that.
	ConfirmedFuture bool

	Due     time.Time // when it may next be run
	Failure string    // of its latest attempt

	// Begun is stored before the first run that could take effect without being committed.
	// From then on the decision cannot be withdrawn.
	Begun bool

	// Replaced is the case's FailedEdits from before this decision, which withdrawing it puts back.
	// It is kept only while the case is decided.
	Replaced *Decision
}

// decisionActions are those that a Decision can have. They are stored by position.
var decisionActions = []Action{Pick, Merge, Retry, Apply, Reapply}

// Edited reports whether the decision changes its message.
func (d *Decision) Edited() bool {
	hasNewID := d.Action != Pick && d.Message.ID != ""
	hasNewPosition := !d.Time.IsZero() || !d.Version.IsZero()
	return hasNewID || hasNewPosition || d.HasData || d.Message.Deleted || d.Key != "" || len(d.Header) > 0
}

// FailedEdits returns the decision whose edits the case's next retry or apply builds on, or nil if there is none.
func (c *Case) FailedEdits() *Decision {
	d := c.Decision
	awaitsAnother := c.State == StateOpen || c.State == StateDismissed
	if awaitsAnother && d != nil && d.Failure != "" && (d.Action == Retry || d.Action == Apply) && d.Edited() {
		return d
	}
	return nil
}

// DecisionRef ties a message to the decision that it carries out. A decision runs as
// a message does, so it has the same queue, locks, attempts and recovery after a crash.
//
// Its methods may be called on nil, which stands for an ordinary message.
type DecisionRef struct {
	Case       string // empty for a record of a ReapplyRequest
	Revision   int    // at which the case was decided
	Action     Action
	FieldGroup string

	// DecidedAt, in Unix nanoseconds, tells the decision from one that a store has lost, at
	// the same revision. It is zero in an intent of format 1, and if there is no case.
	DecidedAt int64

	CaseLock string // guards the case, if the message's own locks do not
	Edited   bool   // the run needs another idempotency key than the original message's
	AnyTime  bool   // as in rule.Message
	Rewinds  bool   // as in rule.Message
	Revives  bool   // as in rule.Message
	Reemits  bool   // it is for a ReapplyRequest by ByRecovery
	Corrects bool   // it is for one with Emit

	// EventOnly is set for the case of a held event, whose message has been settled without it.
	EventOnly bool

	Edits rule.Digest // as in Decision
}

// DecisionRef returns the reference to a decided case's decision.
func (c *Case) DecisionRef() *DecisionRef {
	d := c.Decision
	ref := &DecisionRef{Case: c.ID, Revision: c.Revision, Action: d.Action, FieldGroup: c.FieldGroup, Edited: d.Edited()}
	ref.DecidedAt = c.UpdatedAt.UnixNano()
	ref.Edits = d.Edits
	switch c.Kind {
	case KindFuture, KindExpired:
		ref.AnyTime = true
		ref.EventOnly = !c.HasID
	case KindFailed:
		// However old a failed command has grown, it has not run, or its case would have closed.
		ref.AnyTime = d.Time.IsZero()
	case KindSkew, KindDeleted, KindSwept:
		ref.Rewinds = true
		ref.Revives = c.Kind != KindSkew
		ref.Edited = true // it may have run before, for other groups
	case KindUncertain:
		ref.Reemits = len(c.Events) > 0 && c.Events[0].By == ByRecovery
		ref.Corrects = c.Corrects
	case KindReused:
		ref.CaseLock = IDLock(c.Contenders[0].ID) // it runs under a new ID
	}
	ref.AnyTime = ref.AnyTime || d.ConfirmedFuture
	if c.Kind.HasOwnLock() {
		ref.CaseLock = CaseLockPrefix + c.ID
	}
	return ref
}

// IsWaiting reports whether a case, which may be nil, has yet to have this decision carried out.
func (r *DecisionRef) IsWaiting(c *Case) bool {
	return c != nil && c.State == StateDecided && c.Revision == r.Revision && r.isDecidedAt(c.UpdatedAt.UnixNano())
}

func (r *DecisionRef) isDecidedAt(at int64) bool {
	return r.DecidedAt == at || r.DecidedAt == 0 || at == 0
}

// EditName is what the decision adds to its run's idempotency key. It is empty unless the decision is Edited.
// A run that failed may have taken effect, so trying the same edits again must not change it.
func (r *DecisionRef) EditName() string {
	switch {
	case r == nil || !r.Edited:
		return ""
	case r.Edits == rule.Digest{}:
		return r.Case + " " + strconv.Itoa(r.Revision)
	}
	return r.Case + " " + string(r.Edits[:])
}

// OfRecord reports whether the decision is about what a record holds. What runs
// is then no producer's message, and has an ID that is derived from the decision.
func (r *DecisionRef) OfRecord() bool {
	return r != nil && (r.Action == Pick || r.Action == Merge || r.Action == Reapply)
}

// CorrectsEmitted reports whether the decision reapplies a record after a bug, and publishes what that emits.
func (r *DecisionRef) CorrectsEmitted() bool { return r != nil && r.Corrects }

// ReleasesEvent reports whether the decision runs a held event, and leaves its record alone.
func (r *DecisionRef) ReleasesEvent() bool { return r != nil && r.EventOnly }

// HasCase reports whether the decision is a case's.
func (r *DecisionRef) HasCase() bool { return r != nil && r.Case != "" }

// FollowsLateRun reports whether Lastword made the decision itself, to reapply a record after a
// run that outlasted its lease. No other case is decided at its first revision.
func (r *DecisionRef) FollowsLateRun() bool { return r.HasCase() && r.Revision == 1 }

// Equal reports whether both refer to the same decision, or to none.
func (r *DecisionRef) Equal(other *DecisionRef) bool {
	if r == nil || other == nil {
		return r == other
	}
	undated := *other
	undated.DecidedAt = r.DecidedAt
	return *r == undated && r.isDecidedAt(other.DecidedAt)
}

func (e *encoder) decision(v *Decision) {
	encodeCode(e, decisionActions, v.Action)
	hasEdits := v.Edits != rule.Digest{}
	e.flags(v.HasData, !v.Version.IsZero(), v.ConfirmedFuture, v.Begun, hasEdits, v.Replaced != nil)
	if !v.Version.IsZero() {
		e.version(version.Version(v.Version))
	}
	e.string(v.By)
	e.string(v.Key)
	e.time(v.Time)
	e.contender(&v.Message)
	e.messageHeader(v.Header)
	e.time(v.Due)
	e.string(v.Failure)
	if hasEdits {
		e.digest(v.Edits)
	}
	if v.Replaced != nil {
		e.decision(v.Replaced)
	}
}

func (d *decoder) decision() *Decision {
	v := &Decision{Action: decodeCode(d, decisionActions)}
	var hasVersion, hasEdits, hasReplaced bool
	d.flags(&v.HasData, &hasVersion, &v.ConfirmedFuture, &v.Begun, &hasEdits, &hasReplaced)
	if hasVersion {
		v.Version = bus.Version(d.version())
	}
	v.By = d.string()
	v.Key = d.string()
	v.Time = d.time()
	v.Message = d.contender()
	v.Header = d.header()
	v.Due = d.time()
	v.Failure = d.string()
	if hasEdits {
		v.Edits = d.digest()
	}
	if hasReplaced {
		v.Replaced = d.decision()
	}
	return v
}

func (e *encoder) decisionRef(r *DecisionRef) {
	e.string(r.Case)
	e.count(r.Revision)
	encodeCode(e, decisionActions, r.Action)
	e.string(r.FieldGroup)
	e.string(r.CaseLock)
	hasEdits := r.Edits != rule.Digest{}
	emitsAgain := r.Reemits || r.Corrects // they share a flag
	e.flags(r.Edited, r.AnyTime, r.Rewinds, emitsAgain, r.Revives, r.EventOnly, r.DecidedAt != 0, hasEdits)
	if emitsAgain {
		e.flags(r.Reemits, r.Corrects)
	}
	if r.DecidedAt != 0 {
		e.int(r.DecidedAt)
	}
	if hasEdits {
		e.digest(r.Edits)
	}
}

func (d *decoder) decisionRef() *DecisionRef {
	r := &DecisionRef{
		Case:       d.string(),
		Revision:   int(d.uint()),
		Action:     decodeCode(d, decisionActions),
		FieldGroup: d.string(),
		CaseLock:   d.string(),
	}
	var emitsAgain, isDated, hasEdits bool
	d.flags(&r.Edited, &r.AnyTime, &r.Rewinds, &emitsAgain, &r.Revives, &r.EventOnly, &isDated, &hasEdits)
	if emitsAgain {
		d.flags(&r.Reemits, &r.Corrects)
	}
	if isDated {
		r.DecidedAt = d.int()
	}
	if hasEdits {
		r.Edits = d.digest()
	}
	return r
}
