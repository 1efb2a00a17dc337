package state

import (
	"cmp"
	"slices"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/digest"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/wire"
)

// Entry is a valid message with the names of its locks, ready to be settled.
type Entry struct {
	rule.Message
	Key string

	// Lock is the first lock that the entry needs. Entries with the same one
	// cannot be settled side by side.
	Lock string

	// Decision is set if the entry carries out a reviewer's decision.
	Decision *format.DecisionRef

	Trace format.Trace

	// UnderTieRule is set if a replica with a tie rule has claimed the entry: this one, or one that crashed.
	UnderTieRule bool

	// Redelivered is set if the entry was claimed for a delivery that may be a repeat.
	// After a crash it speaks of the crashed holder's delivery.
	Redelivered bool

	// Arrived is when a broker stored the message, or else when it was sent. It is kept only by version, where
	// nothing else shows that a version which the record never had dates from before an erasure.
	Arrived time.Time

	allDataIsContent bool // see wire.Parsed
	fromLineForm     bool // it may be a row of an export

	otherReading *wire.OtherReading

	idLock string // of the ID's canonical spelling

	// idWithNumbers is the ID as it was written, if that was in JSON numbers.
	idWithNumbers string

	// crashedInFormat1 is set if a replica of that format crashed while it held the entry, whose
	// ID is not in its canonical spelling. A run may have had an idempotency key made from that.
	crashedInFormat1 bool

	// formerID is the spelling that has the ID's row, unless that is the canonical one.
	// MessageState.Load sets it.
	formerID string

	// crashedAs is another spelling, under which a replica of format 1 crashed with the message.
	// FindFormat1Crashes sets it.
	crashedAs string

	// revisionID has the entry's row if its own ID is marked for another revision. MessageState.Load sets it.
	revisionID string
}

// NewEntry returns the entry of a message whose time has been cut to the policy's precision.
func NewEntry(p *wire.Parsed) Entry {
	e := newEntry(p.Key, format.PositionOf(&p.Message), format.ContenderOf(&p.Message, p.Content))
	e.Revisable = p.Revisable
	e.Ignored = p.Ignored
	e.WholeRow = p.WholeRow
	e.Unchanged = p.Unchanged
	e.RemovedFields = p.RemovedFields
	e.setParts(p.Parts)
	e.setIDWithNumbers(p.IDWithNumbers)
	e.allDataIsContent = p.AllDataIsContent
	e.fromLineForm = p.FromLineForm
	e.otherReading = p.Other
	return e
}

func (e *Entry) setIDWithNumbers(written string) {
	e.idWithNumbers = written
	if e.Key == "" && written != "" {
		e.Lock = format.FirstLock("", written)
	}
}

func (e *Entry) writtenID() string { return cmp.Or(e.idWithNumbers, e.ID) }

// RunsAs reports whether two entries for one message run under the same lock and idempotency key.
func (e *Entry) RunsAs(other *Entry) bool {
	sameSpelling := e.ID == other.ID && e.writtenID() == other.writtenID()
	return sameSpelling && e.crashedInFormat1 == other.crashedInFormat1 && e.IsSameMessage(&other.Contender)
}

// setParts also lists the groups that the parts remove, for intents and cases to keep.
func (e *Entry) setParts(parts []rule.Part) {
	e.Parts = parts
	for i := range parts {
		if len(parts[i].Data) == 0 {
			e.Removed = append(e.Removed, parts[i].Group)
		}
	}
}

func newEntry(key string, at rule.Position, c rule.Contender) Entry {
	fingerprint := digest.Of(key, c.Source, string(c.Content[:]))
	if at.HasVersion() { // a time may be stamped anew on each send, but a version belongs to the update
		fingerprint = digest.Of(string(fingerprint[:]), format.PositionText(at))
	}
	return Entry{
		Message: rule.Message{Contender: c, Position: at, Fingerprint: fingerprint},
		Key:     key,
		Lock:    format.FirstLock(key, c.ID), // with the ID as it was written, which is where format 1 leaves an intent
		idLock:  format.IDLock(c.ID),
	}
}

// BusMessage returns the entry as a handler sees it.
func (e *Entry) BusMessage() bus.Message { return format.MessageOf(&e.Contender, e.Key, e.Position) }

func (e *Entry) canonicalMarkRef() storage.Ref {
	return storage.Ref{Table: format.MarksTable, Key: e.idLock[len(format.IDLockPrefix):]}
}

// markRef names the row that the entry's ID goes by.
func (e *Entry) markRef() storage.Ref {
	if id := cmp.Or(e.revisionID, e.formerID); id != "" {
		return format.MarkRef(id)
	}
	return e.canonicalMarkRef()
}

// AddLocks adds to a set what it takes to settle e. All the entries of one set must have the same Lock.
func (ns *Namespace) AddLocks(set *LockSet, e *Entry) {
	if len(set.Locks) == 0 {
		// Both have room for the ID.
		set.Locks = append(slices.Grow(set.Locks, 2), e.Lock)
		set.Rows = slices.Grow(set.Rows, 2)
		if ns.Schema.Mode.KeepsRecords() {
			set.Rows = append(set.Rows, format.RecordRef(e.Key))
			ns.addFloorRows(set, e.Key)
		}
		if ns.Schema.Mode.RunsEveryID() {
			set.Rows = append(set.Rows, format.SweptRef)
		}
	}
	marksFrom := len(set.Rows)
	if !slices.Contains(set.Locks, e.idLock) {
		set.Locks = append(set.Locks, e.idLock)
		set.Rows = append(set.Rows, e.canonicalMarkRef())
	}
	if ns.Schema.FromFormat1 {
		ns.addFormerSpellings(set, e)
	}
	if e.otherReading != nil && e.otherReading.ID != e.ID {
		set.Rows = append(set.Rows, format.MarkRef(e.otherReading.ID))
	}
	set.Rows = ns.withFilters(set.Rows, marksFrom)
	if e.Decision.HasCase() {
		set.Rows = append(set.Rows, format.CaseRef(e.Decision.Case))
		if lock := e.Decision.CaseLock; lock != "" && !slices.Contains(set.Locks, lock) {
			set.Locks = append(set.Locks, lock)
		}
	}
}

// AppendIntent appends the encoded entry, to be stored with its lease for whoever takes the key if the holder crashes.
func (e *Entry) AppendIntent(out []byte) []byte {
	intent := format.Intent{
		Message:       e.Message,
		Key:           e.Key,
		Respelled:     e.idWithNumbers != "" || (!e.crashedInFormat1 && e.ID != rule.CanonicalID(e.ID)),
		IDWithNumbers: e.idWithNumbers,
		FromLineForm:  e.fromLineForm,
		UnderTieRule:  e.UnderTieRule,
		Redelivered:   e.Redelivered,
		Arrived:       e.Arrived,
		Decision:      e.Decision,
		Trace:         e.Trace,
	}
	return intent.Append(out)
}

// DecodeIntent is the inverse of AppendIntent.
func (ns *Namespace) DecodeIntent(value []byte) (Entry, error) {
	intent, err := format.DecodeIntent(value, &ns.Schema.Granularity)
	m := &intent.Message
	e := newEntry(intent.Key, m.Position, m.Contender)
	e.Parts = m.Parts
	e.RemovedFields = m.RemovedFields
	e.Trace = intent.Trace
	e.Arrived = intent.Arrived
	e.fromLineForm = intent.FromLineForm
	e.UnderTieRule = intent.UnderTieRule
	e.Redelivered = intent.Redelivered
	if intent.Respelled {
		e.setIDWithNumbers(intent.IDWithNumbers)
	} else {
		e.crashedInFormat1 = e.ID != rule.CanonicalID(e.ID)
	}
	if intent.Decision != nil {
		e.setDecision(intent.Decision)
		e.Fingerprint = m.Fingerprint
	}
	return e, err
}
