package state

import (
	"slices"
	"time"

	"github.com/lastword/lastword/internal/digest"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
)

// ErasedRecord is what EraseRecord has done.
type ErasedRecord struct {
	Tombstone format.Tombstone
	At        rule.Position // of the delete that the record is left with, if any
	Existed   bool          // the key had a record, other than the delete left by an earlier erasure
	Ties      int           // cases that were deleted with it
}

// ErasedMessage is what a tombstone must know of a message in order to keep it out.
type ErasedMessage struct {
	ID string
	rule.Position
}

// EraseRecord replaces a key's record with a delete, and writes a tombstone that covers the record's messages,
// those of the given cases, those that wait for a retry, and any further versions. It needs the key's lock.
func (s *WriteSet) EraseRecord(
	key string, cases []*format.Case, waiting []ErasedMessage, versions []rule.Position,
) (ErasedRecord, error) {
	record, wasDamaged, err := s.recordToErase(key)
	if err != nil {
		return ErasedRecord{}, err
	}
	erased := ErasedRecord{Tombstone: s.tombstone(key), Existed: wasDamaged}
	t := &erased.Tombstone
	t.HonestThrough = s.clock().UTC()
	t.Through = format.Later(t.Through, t.HonestThrough)
	if !record.RewoundFrom.IsZero() { // history has versions up to then
		t.Through = format.Later(t.Through, record.RewoundFrom.Add(time.Nanosecond))
	}
	if reached := record.Finality.Reached.Time; !reached.IsZero() { // and those that a final delete has undone
		t.Through = format.Later(t.Through, reached.Add(time.Nanosecond))
	}
	for slot := range record.Slots() {
		t.Through = format.Later(t.Through, slot.Head.Time.Add(time.Nanosecond))
		if slot.Head.Standing().Source != format.ForgottenSource {
			erased.Existed = true
			t.HonestThrough = format.Later(t.HonestThrough, slot.Head.HonestTime().Add(time.Nanosecond))
		}
		if s.eraseSlot(key, slot) {
			erased.Ties++
		}
	}
	erased.At = rule.Position{Time: t.HonestThrough}
	if s.ns.Schema.ByVersion {
		for _, m := range waiting {
			if m.HasVersion() {
				versions = append(versions, m.Position)
			}
		}
		if t.Swept.HasVersion() {
			versions = append(versions, t.Swept.Position)
		}
		erased.At = coverVersions(t, &record, cases, versions)
	}
	t.Swept = rule.Floor{} // the delete that is left takes its place
	for _, c := range cases {
		if c.HasID {
			coverID(t, ErasedMessage{c.Contenders[0].ID, c.Position})
		}
	}
	for _, m := range waiting {
		coverID(t, m)
	}

	if s.ns.Schema.Mode.KeepsRecords() {
		deleted := format.Record{Runs: record.Runs + 1, Forgotten: true, LastEmitted: record.LastEmitted}
		deleted.LastEmitted.RunID = "" // there is nothing to emit again
		deleted.LastEmitted.Fields = nil
		deleted.Changes = format.ChangeLog{First: record.Changes.Next, Next: record.Changes.Next}
		if erased.At.HasPosition() {
			deleted.Head = rule.Head{Position: erased.At, Contenders: []rule.Contender{t.Delete(key)}}
		}
		if erased.At.HasVersion() {
			deleted.Head.Standing().Submitted = t.HonestThrough
		}
		s.put(format.RecordRef(key), deleted.Encode())
	}
	s.put(format.TombstoneRef(key), t.Encode())
	return erased, nil
}

// coverID lists a message's ID in a tombstone that does not cover it otherwise.
func coverID(t *format.Tombstone, m ErasedMessage) {
	// An early arrival does not count here, since a copy that is sent again arrives later.
	coveredByTime := !m.Time.IsZero() && !m.Time.After(t.HonestThrough)
	id := digest.Of(rule.CanonicalID(m.ID))
	if !coveredByTime && !t.CoversVersion(m.Position) && !slices.Contains(t.ExtraIDs, id) {
		t.ExtraIDs = append(t.ExtraIDs, id)
	}
}

// coverVersions makes a tombstone cover some versions, those of a record, and those of messages that its cases
// may yet apply. It returns the latest that is of the record's kind, or zero if no version is known.
func coverVersions(t *format.Tombstone, r *format.Record, cases []*format.Case, further []rule.Position) rule.Position {
	var known []rule.Position
	for slot := range r.Slots() {
		known = append(known, slot.Head.Position)
	}
	if r.Finality.Reached.HasVersion() {
		known = append(known, r.Finality.Reached)
	}
	known = append(known, further...)
	for _, c := range cases {
		// Another case's version may be a mistake, which would keep out every update.
		mayApply := (c.Kind == format.KindFailed || c.Kind == format.KindUncertain) && !c.State.Closed()
		if mayApply && c.HasVersion() {
			known = append(known, c.Position)
		}
	}
	if len(known) == 0 {
		return rule.Position{}
	}
	for _, at := range known {
		t.AddVersion(at)
	}
	return t.VersionLike(known[0])
}

// eraseSlot deletes a head's data rows, and its tie, which shares them.
func (s *WriteSet) eraseSlot(key string, slot *format.Slot) (hadTie bool) {
	for _, row := range format.DataRows(nil, slot.Head.Contenders) {
		s.put(format.DataRef(row), nil)
	}
	if !slot.HasTie {
		return false
	}
	tie := s.loadCase(s.ns.tieID(key, slot.Group, slot.Head.Position))
	if tie != nil {
		s.discard(tie)
	}
	return tie != nil
}

// recordToErase reads a record that is to be forgotten. If it is damaged, it deletes the data
// rows that can still be made out, and returns an empty record, as nothing else can be trusted.
func (s *WriteSet) recordToErase(key string) (_ format.Record, wasDamaged bool, _ error) {
	value := s.get(format.RecordRef(key))
	r, err := format.ReadRecord(key, value)
	if !format.IsDamage(err) {
		return r, false, err
	}
	partial, _ := format.DecodeRecord(value)
	for slot := range partial.Slots() {
		for _, row := range format.DataRows(nil, slot.Head.Contenders) {
			s.put(format.DataRef(row), nil)
		}
	}
	return format.Record{}, true, nil
}

// EraseCase deletes a case, and keeps its message from opening it again. It needs LocksToChange.
func (s *WriteSet) EraseCase(id string) {
	c := s.loadCase(id)
	if c == nil {
		return
	}
	s.discardForGood(c)
	if !c.HasID {
		return
	}
	// The mark takes the place of the last error, which may quote
	// the data, and keeps a command from running when it is replayed.
	if row, _, _ := s.idRowOf(c); row.Verdict == "" {
		s.markDismissed(c)
	}
}

// EraseWaiting is RemoveWaiting, but also deletes a message whose row is damaged.
func (s *WriteSet) EraseWaiting(name string) {
	s.RemoveWaiting(name)
	s.put(format.WaitingRef(name), nil)
}

// EraseClosedCase is EraseCase, unless the case has gone or has been opened again.
// It marks no ID, since the case's own message may be another key's.
func (s *WriteSet) EraseClosedCase(id string) (erased bool) {
	c := s.loadCase(id)
	if c == nil || !c.State.Closed() {
		return false
	}
	s.discardForGood(c)
	return true
}

func (s *WriteSet) discardForGood(c *format.Case) {
	if c.Kind == format.KindInvalid {
		s.put(format.CaseTombstoneRef(c.ID), new(format.Tombstone).Encode())
	}
	s.discard(c)
}
