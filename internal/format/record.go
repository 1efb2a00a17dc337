package format

import (
	"iter"
	"time"

	"github.com/lastword/lastword/internal/rule"
)

// Record is the row of a key: the heads of its rule.Record, and what is known of the handler's runs on it.
type Record struct {
	Slot          // holds rule.Record's own Head
	Groups []Slot // in order of name

	// Runs counts the handler's runs on the key, failed ones too.
	Runs uint64

	// Lineage is a digest of those runs, in order, or zero if none was made in format 2.
	Lineage uint32

	// InDoubt is set if the service's copy of the record may differ from what stands: a decision's
	// run failed and yet may have taken effect, or a snapshot's delete has been withdrawn.
	InDoubt bool

	// UncertainGroups names the groups that runs may have set since the last one that succeeded.
	UncertainGroups []string

	// UncertainAt is the latest position of a message whose run has failed since then, if any.
	UncertainAt rule.Position

	// InHistory is set if the record's heads are among the versions that history keeps.
	InHistory bool

	// Forgotten is set if the key has a Tombstone.
	Forgotten bool

	// LastEmitted is the last default stamp of the messages that its runs have emitted, if any.
	LastEmitted emitStamp

	// RewoundFrom is the latest time that a reviewer has taken the record back from, if any.
	RewoundFrom time.Time

	// Hidden holds the updates that would stand if no snapshot had deleted the record, each for one
	// group at most. Without history, they are all that can be put back if that delete is withdrawn.
	Hidden []HistoryEntry

	Finality Finality

	Changes ChangeLog

	// Floor is what was known of the key's swept records when this one began.
	Floor rule.Floor

	// Outline stands in for data that has been dropped. It is the wire.Outline of the last run that emitted, if any.
	Outline []byte
}

// Slot holds one head of a record.
type Slot struct {
	Group string // empty for the whole record
	Head  rule.Head

	// HasTie is set if a tie case, open or not, exists for the head's position.
	HasTie bool

	// RanAt is when the handler was last given the head, to the millisecond.
	RanAt time.Time

	// Replaced has former values that an export may have shown, and that nothing else in the record accounts for.
	Replaced []ReplacedValue
}

// emitStamp is the default time and sequence number of a message that a record's run emits.
//
// The record's own time would not do, since many runs can share it, and a reviewer can
// take it back from a fast clock. So the record keeps the last stamp, and each next one is
// greater. The next handler then ends with the last run's message, in any order of delivery.
type emitStamp struct {
	Time time.Time
	Seq  int64

	// RunID is what the default IDs of the last run's messages were made from. It is empty if they had none.
	RunID string

	// Fields are those of the last run's messages, from which a repair works out what to withdraw.
	Fields []EmittedFields
}

// EmitTimeStep is added to an emitted time that must be later than the last.
// It is large enough to survive the usual settings of the next handler's Precision.
const EmitTimeStep = time.Millisecond

// Slots yields the slots that have a head: the record's own, and then its groups'.
func (r *Record) Slots() iter.Seq[*Slot] {
	return func(yield func(*Slot) bool) {
		if r.Head.Exists() && !yield(&r.Slot) {
			return
		}
		for i := range r.Groups {
			if !yield(&r.Groups[i]) {
				return
			}
		}
	}
}

// SlotOf returns the slot of a group, or with "" of the whole record. It returns nil if that has no head.
func (r *Record) SlotOf(group string) *Slot {
	for s := range r.Slots() {
		if s.Group == group {
			return s
		}
	}
	return nil
}

// Heads returns the record as the rule sees it. The two share their contenders.
func (r *Record) Heads() rule.Record {
	heads := rule.Record{Head: r.Head, RevivedAt: r.Finality.RevivedAt, Floor: r.Floor}
	for i := range r.Groups {
		heads.Groups = append(heads.Groups, rule.Group{Name: r.Groups[i].Group, Head: r.Groups[i].Head})
	}
	return heads
}

// IsErased reports whether the record has had no update since its key was forgotten.
func (r *Record) IsErased() bool {
	return r.Forgotten && len(r.Groups) == 0 && (!r.Head.Exists() || r.Head.Standing().Source == ForgottenSource)
}

// HasGoneBack reports whether the record may have had a head that was later than its present ones.
func (r *Record) HasGoneBack() bool { return !r.RewoundFrom.IsZero() || r.Finality.Deletes > 0 }

// NoteRewind updates RewoundFrom, for a record whose heads are about to become those of after.
func (r *Record) NoteRewind(after rule.Record) {
	for s := range r.Slots() {
		if after.Find(s.Group).Time.Before(s.Head.Time) {
			r.RewoundFrom = Later(r.RewoundFrom, s.Head.Time)
		}
	}
}

// Encode returns the row's value.
func (r *Record) Encode() []byte {
	hasGroups := len(r.Groups)+len(r.UncertainGroups) > 0
	hasLineage := r.Lineage != 0
	hasEmitted := !r.LastEmitted.Time.IsZero()
	isRewound := !r.RewoundFrom.IsZero()
	hasHidden := len(r.Hidden) > 0
	hasFinality := !r.Finality.IsZero()
	hasUncertain := r.UncertainAt.HasPosition()
	hasChanges := r.Changes.Next > 0 || len(r.Changes.Recent) > 0 || !r.Changes.Since.IsZero()
	hasFloor := !r.Floor.IsZero()
	hasOutline := len(r.Outline) > 0
	hasExtras := hasHidden || hasFinality || hasUncertain || hasChanges || hasFloor || hasOutline // they share the last flag

	size := 12 + len(r.Outline)
	if hasChanges {
		size += 16 + len(r.Changes.Recent)
	}
	if hasEmitted {
		size += 20 + len(r.LastEmitted.RunID)
	}
	for s := range r.Slots() {
		size += 24 + len(s.Group) + contendersSize(s.Head.Contenders)
	}
	e := newEncoder(size)
	e.byte(digestAlgorithm)
	e.flags(r.InDoubt, r.InHistory, hasGroups, r.Forgotten, hasLineage, hasEmitted, isRewound, hasExtras)
	if hasExtras {
		e.flags(hasHidden, hasFinality, hasUncertain, hasChanges, hasFloor, hasOutline)
	}
	if hasLineage {
		e.uint32(r.Lineage)
	}
	if hasEmitted {
		e.instant(r.LastEmitted.Time)
		e.int(r.LastEmitted.Seq)
		e.id(r.LastEmitted.RunID)
		e.emittedFields(r.LastEmitted.Fields)
	}
	if isRewound {
		e.instant(r.RewoundFrom)
	}
	if hasHidden {
		e.hidden(r.Hidden)
	}
	if hasFinality {
		e.finality(&r.Finality)
	}
	if hasUncertain {
		e.position(r.UncertainAt)
	}
	if hasChanges {
		e.changeLog(&r.Changes)
	}
	if hasFloor {
		e.floor(r.Floor)
	}
	if hasOutline {
		e.bytes(r.Outline)
	}
	e.uint(r.Runs)
	e.slot(&r.Slot)
	if hasGroups {
		e.strings(r.UncertainGroups)
		e.count(len(r.Groups))
		for i := range r.Groups {
			e.string(r.Groups[i].Group)
			e.slot(&r.Groups[i])
		}
	}
	return e.out
}

// DecodeRecord returns the zero Record for a row that is absent. With an error, it returns what it could read.
func DecodeRecord(value []byte) (Record, error) {
	var r Record
	if value == nil {
		return r, nil
	}
	d := newDecoder("a record", value)
	d.algorithm()
	var hasGroups, hasLineage, hasEmitted, isRewound, hasExtras bool
	var hasHidden, hasFinality, hasUncertain, hasChanges, hasFloor, hasOutline bool
	d.flags(&r.InDoubt, &r.InHistory, &hasGroups, &r.Forgotten, &hasLineage, &hasEmitted, &isRewound, &hasExtras)
	if hasExtras {
		d.flags(&hasHidden, &hasFinality, &hasUncertain, &hasChanges, &hasFloor, &hasOutline)
	}
	if hasLineage {
		r.Lineage = d.uint32()
	}
	if hasEmitted {
		r.LastEmitted = emitStamp{Time: d.instant(), Seq: d.int(), RunID: d.id(), Fields: d.emittedFields()}
	}
	if isRewound {
		r.RewoundFrom = d.instant()
	}
	if hasHidden {
		r.Hidden = d.hidden()
	}
	if hasFinality {
		r.Finality = d.finality()
	}
	if hasUncertain {
		r.UncertainAt = d.position()
	}
	if hasChanges {
		r.Changes = d.changeLog()
	}
	if hasFloor {
		r.Floor = d.floor()
	}
	if hasOutline {
		r.Outline = d.bytes()
	}
	r.Runs = d.uint()
	r.Slot = d.slot("")
	if hasGroups {
		r.UncertainGroups = d.strings()
		for range d.count() {
			group := d.slot(d.string())
			if !group.Head.Exists() {
				d.fail(damaged)
				break
			}
			r.Groups = append(r.Groups, group)
		}
	}
	if !hasLineage {
		r = withEarlyArrivals(r)
	}
	return r, d.finish()
}

func (e *encoder) hidden(entries []HistoryEntry) {
	e.count(len(entries))
	for i := range entries {
		e.bytes(entries[i].Encode())
	}
}

func (d *decoder) hidden() []HistoryEntry {
	var entries []HistoryEntry
	for range d.count() {
		entry, err := DecodeHistoryEntry(d.bytes())
		if err != nil {
			d.fail(damaged)
			return nil
		}
		entries = append(entries, entry)
	}
	return entries
}

// slot is compact for the usual head, which has one contender and ran soon after its own time.
func (e *encoder) slot(s *Slot) {
	head := &s.Head
	hasRun := !s.RanAt.IsZero()
	isCompact := len(head.Contenders) == 1 && !head.HasVersion()
	e.flags(head.Held, s.HasTie, hasRun, isCompact, head.Settled, len(s.Replaced) > 0)
	if isCompact {
		e.instant(head.Time)
		e.contender(&head.Contenders[0])
	} else {
		e.position(head.Position)
		e.contenders(head.Contenders, head.Stands)
	}
	if hasRun {
		e.int(s.RanAt.UnixMilli() - head.Time.UnixMilli())
	}
	if len(s.Replaced) > 0 {
		e.replaced(s.Replaced)
	}
}

func (d *decoder) slot(group string) Slot {
	s := Slot{Group: group}
	head := &s.Head
	var hasRun, isCompact, hasReplaced bool
	d.flags(&head.Held, &s.HasTie, &hasRun, &isCompact, &head.Settled, &hasReplaced)
	if isCompact {
		head.Time = d.instant()
		head.Contenders = []rule.Contender{d.contender()}
	} else {
		head.Position = d.position()
		head.Contenders, head.Stands = d.contenders()
	}
	if hasRun {
		s.RanAt = time.UnixMilli(head.Time.UnixMilli() + d.int()).UTC()
	}
	if hasReplaced {
		s.Replaced = d.replaced()
	}
	return s
}

// withEarlyArrivals is for a record of format 1, which does not say when its messages arrived. The time at
// which the handler ran on each head stands in. It takes a copy, since a pointer would put every record on the heap.
func withEarlyArrivals(r Record) Record {
	for s := range r.Slots() {
		if s.RanAt.IsZero() || s.Head.Time.Sub(s.RanAt) <= rule.SkewTolerance {
			continue
		}
		for i := range s.Head.Contenders {
			s.Head.Contenders[i].EarlyArrival = s.RanAt
		}
		// That run emitted the fast clock's time, and later messages must not fall below it.
		r.LastEmitted.Time = Later(r.LastEmitted.Time, s.Head.Time.Add(EmitTimeStep))
	}
	return r
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
