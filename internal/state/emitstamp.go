package state

import (
	"cmp"
	"strconv"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/digest"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/wire"
)

// FillStamps gives the messages of a ruling's run the stamps that they lack, other than the key.
func (s *MessageState) FillStamps(policy *rule.Policy, ruling *rule.Ruling, messages []Emitted) {
	if len(messages) == 0 {
		return
	}
	runID := s.entry.storedID()
	switch {
	case s.Reemits():
		runID = cmp.Or(s.record.LastEmitted.RunID, s.lastRunID())
	case s.entry.Decision.ReleasesEvent(): // it may have emitted before, under its own ID
		runID = rule.CanonicalID(s.entry.ID)
	}
	if policy.Mode.KeepsRecords() {
		ofEvent := countOfEventAlone(messages)
		s.orderEvent(policy, ruling, messages[:ofEvent], runID)
		s.orderByRun(policy, ruling, messages[ofEvent:], runID)
	} else {
		s.orderByToken(messages)
	}
	source := s.writeSet.ns.Origin // a next handler compares sequence numbers only within a source
	for i := range messages {
		m := &messages[i].Message
		if m.ID == "" {
			m.ID = s.emittedID(runID, messages, i)
		}
		if m.Time.IsZero() { // in mode Once
			m.Time = s.entry.Time
		}
		if m.Time.IsZero() {
			m.Time = s.writeSet.clock().UTC()
		}
		m.Source = cmp.Or(m.Source, source)
	}
}

// emittedID is the default ID of messages[i].
func (s *MessageState) emittedID(runID string, messages []Emitted, i int) string {
	position := strconv.Itoa(i)
	if s.mode() == rule.Every {
		position = positionInKind(messages, i)
	}
	return digest.UUID(digest.Of(s.writeSet.ns.Origin, runID, "emitted", position))
}

// Reemits reports whether the entry reapplies a record after a loss or a bug, and is to emit
// new revisions of what the record's last run has emitted.
func (s *MessageState) Reemits() bool {
	decision := s.entry.Decision
	return decision.CorrectsEmitted() || (decision != nil && decision.Reemits && s.record.LastEmitted.RunID != "")
}

// lastRunID is the ID of the message that was last applied to the record. If
// its run emitted in format 1, which did not record that, the IDs were made from it.
func (s *MessageState) lastRunID() string {
	var last *format.Slot
	for slot := range s.record.Slots() {
		if last == nil || slot.RanAt.After(last.RanAt) {
			last = slot
		}
	}
	if last == nil {
		return s.entry.storedID()
	}
	return last.Head.Standing().ID
}

// orderByToken numbers messages in mode Once, which has no record to count in. The
// token rises from one holder of the key to the next, and leaves ten bits for a position.
func (s *MessageState) orderByToken(messages []Emitted) {
	const positionBits = 10
	token := s.writeSet.token()
	for i := range messages {
		m := &messages[i].Message
		position := int64(s.writeSet.emitted) + int64(i)
		if m.Source == "" && !m.Seq.Valid && position < 1<<positionBits {
			m.Seq = bus.SeqOf(int64(token)<<positionBits | position)
		}
	}
}

// orderByRun stamps messages so that they count as later than those of the record's earlier runs.
func (s *MessageState) orderByRun(policy *rule.Policy, ruling *rule.Ruling, messages []Emitted, runID string) {
	if len(messages) == 0 {
		return
	}
	at := s.nextEmitTime(ruling, policy)
	fields := s.fieldChange(ruling)
	corrects := s.entry.Decision.CorrectsEmitted()
	earlierFields := s.record.LastEmitted.Fields
	s.record.LastEmitted.Fields = s.emittedFields(messages, fields.data)
	for i := range messages {
		m := &messages[i].Message
		if m.Time.IsZero() {
			m.Time = at
			s.record.LastEmitted.Time = at
		}
		if m.Source != "" { // it speaks for another source, whose sequence numbers are its own
			continue
		}
		if !m.Seq.Valid {
			m.Seq = s.nextEmitSeq()
			s.record.LastEmitted.Time = at
			messages[i].revisable = m.ID == "" || corrects
			if m.ID == "" {
				s.record.LastEmitted.RunID = runID
				s.fillVersion(m, ruling)
			}
		}
		var withdrawn []wire.FieldPath
		if corrects && m.Key == s.entry.Key {
			withdrawn = withdrawnFields(earlierFields, s.record.LastEmitted.Fields, messages[i].Subject, fields.data)
		}
		messages[i].removed = fields.removedBy(m, withdrawn)
	}
}

// nextEmitTime returns the default time of the messages that the ruling's run emits.
func (s *MessageState) nextEmitTime(ruling *rule.Ruling, policy *rule.Policy) time.Time {
	if policy.ByVersion {
		// The messages' own times may be absent, far ahead, or in another order than their versions.
		// The latest of them so far would not do either, since a store can lose it.
		return format.Later(s.writeSet.clock().UTC(), s.record.LastEmitted.Time.Add(time.Microsecond))
	}
	at := format.Later(new(ruling.Record()).HonestTime(), s.record.Floor.Time) // a swept record may have emitted up to then
	if last := s.record.LastEmitted.Time; !last.IsZero() {
		return format.Later(at, last)
	}

	// A run on a record of format 1 emitted its time with no sequence number. Nothing
	// at that instant outranks such a message, so the next one must be later.
	before := new(s.record.Heads()).HonestTime()
	if before.IsZero() || at.After(before) {
		return at
	}
	return before.Add(max(format.EmitTimeStep, policy.Precision))
}

// fillVersion gives a message the version that its record has after a ruling. It is only for a revisable
// message, since a next handler that orders by time refuses a version on any other.
func (s *MessageState) fillVersion(m *bus.Message, ruling *rule.Ruling) {
	if s.writeSet.ns.Schema.ByVersion && m.Version.IsZero() && m.Key == s.entry.Key {
		at, _ := new(ruling.Record()).Latest()
		at = rule.Later(at, s.reachedBefore(ruling)) // a final delete takes the record back, but not what it emits
		m.Version = bus.Version(s.record.Floor.Raise(at).Version)
	}
}

// nextEmitSeq counts up from the clock's microseconds, so that it still rises after the
// record has been forgotten, or restored from an earlier backup.
func (s *MessageState) nextEmitSeq() bus.Seq {
	s.record.LastEmitted.Seq = max(s.record.LastEmitted.Seq+1, s.writeSet.clock().UnixMicro())
	return bus.SeqOf(s.record.LastEmitted.Seq)
}
