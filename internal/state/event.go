package state

import (
	"encoding/binary"
	"slices"
	"strconv"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/digest"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
)

// This file has what is stored for the events of mode Every. process/event.go says when they run.

// IsNewID reports whether the entry is a producer's message, and the first under its ID to be settled.
// A snapshot's delete, a decision about a record, a revision and a message that is judged again are not.
func (s *MessageState) IsNewID() bool {
	e := s.entry
	return e.Origin == rule.Sent && !e.Decision.OfRecord() && !e.Rewinds && e.revisionID == "" && !s.hadVoidMark
}

// EventKey is the idempotency key of the entry's event. It depends on nothing that has run on the record.
// Two messages that share an ID have different ones, since each may bring a status that must not be skipped.
func (s *MessageState) EventKey() string {
	e := s.entry
	edit := e.Decision.EditName()
	return digest.UUID(digest.Of(s.writeSet.ns.Origin, "event", rule.CanonicalID(e.ID), e.Key, string(e.Content[:]), edit))
}

// StatusNeedsOwnKey reports whether a target might skip the status if it came under the EventKey, although
// it does not have that status: an earlier attempt has been overwritten, did not bring it, or may have been lost.
func (s *MessageState) StatusNeedsOwnKey() bool {
	decidedAfterLoss := s.entry.Decision != nil && s.writeSet.Salt != 0
	return decidedAfterLoss || s.Attempts.StatusApart || (s.RanBefore() && !s.RanLast())
}

// CountLostRun is CountUncertainRun for a run whose commit the store has lost. What has run since is not known.
func (s *MessageState) CountLostRun() {
	s.CountUncertainRun()
	s.Attempts.StatusApart = s.mode() == rule.Every
}

// SaveHeld is Save for a message whose event must not run unless a reviewer says so. It returns the event's case.
func (s *MessageState) SaveHeld(ruling *rule.Ruling, reason string, marksExpire bool) (caseID string) {
	now := s.writeSet.clock()
	s.saveRuling(ruling, now)
	c := s.writeSet.ns.entryCase(format.KindExpired, s.entry, "held", reason)
	c.HasID = false // its ID is settled, whatever a reviewer decides
	s.writeSet.OpenCase(c)
	s.putMark(ruling, c.ID, now, nil, marksExpire)
	return c.ID
}

// SaveReleased is Save for a held event that has now run.
func (s *MessageState) SaveReleased(ruling *rule.Ruling, marksExpire bool) {
	s.putMark(ruling, "", s.writeSet.clock(), nil, marksExpire)
}

// positionInKind names messages[i] among those with its subject, type and key. A run that is repeated may be
// for only the event or only the status, and so emit fewer messages. The rest must keep their IDs.
func positionInKind(messages []Emitted, i int) string {
	own := &messages[i]
	position := 0
	for j := range i {
		other := &messages[j]
		if other.Subject == own.Subject && other.Message.Type == own.Message.Type && other.Message.Key == own.Message.Key {
			position++
		}
	}
	kind := digest.Of(own.Subject, own.Message.Type, own.Message.Key)
	return string(kind[:]) + strconv.Itoa(position)
}

func countOfEventAlone(messages []Emitted) (count int) {
	for count < len(messages) && messages[count].OfEventAlone {
		count++
	}
	return count
}

// orderEvent stamps the messages of a call that had an event and not the status.
// They have the event's own time and version, and lose to whatever is emitted for the status.
func (s *MessageState) orderEvent(policy *rule.Policy, ruling *rule.Ruling, messages []Emitted, runID string) {
	for i := range messages {
		m := &messages[i].Message
		if m.Time.IsZero() {
			m.Time = s.eventTime(policy, ruling)
		}
		if m.Source != "" || m.Seq.Valid {
			continue
		}
		m.Seq = eventSeq(runID, i)
		if m.ID == "" {
			messages[i].revisable = true
			s.fillEventVersion(m, ruling)
		}
	}
}

// fillEventVersion is fillVersion with the entry's own version, unless that is after the record's.
func (s *MessageState) fillEventVersion(m *bus.Message, ruling *rule.Ruling) {
	if !m.Version.IsZero() || m.Key != s.entry.Key || !s.entry.HasVersion() {
		return
	}
	at := s.entry.Position
	if record := ruling.Record(); record.Exists() {
		if latest, _ := record.Latest(); latest.HasVersion() && latest.IsBefore(at) {
			at = latest
		}
	}
	m.Version = bus.Version(at.Version)
}

// eventTime is the entry's honest time, unless that is after the time under which the status is emitted.
func (s *MessageState) eventTime(policy *rule.Policy, ruling *rule.Ruling) time.Time {
	limit := s.nextEmitTime(ruling, policy)
	// The next time moves on without a run by version, and when a contender with an honest time joins an early one.
	if last := s.record.LastEmitted.Time; !ruling.Run && !last.IsZero() && (policy.ByVersion || s.hasEarlyContender()) {
		limit = last
	}
	at := s.entry.TimeAt(s.entry.Position)
	if !s.entry.EarlyArrival.IsZero() {
		at = s.entry.EarlyArrival
	}
	if at.IsZero() || at.After(limit) {
		return limit
	}
	return at
}

func (s *MessageState) hasEarlyContender() bool {
	for slot := range s.record.Slots() {
		if slices.ContainsFunc(slot.Head.Contenders, func(c rule.Contender) bool { return !c.EarlyArrival.IsZero() }) {
			return true
		}
	}
	return false
}

// eventSeq is negative, and so below every number of nextEmitSeq. It rises within a run, and
// differs from one event to another, so that two at one instant do not tie in the next handler.
func eventSeq(runID string, position int) bus.Seq {
	const hashBits, positionBits = 42, 10 // so that it fits a float64 exactly
	hashed := digest.Of("event", runID)
	run := int64(binary.BigEndian.Uint64(hashed[:])>>(64-hashBits)) + 1
	return bus.SeqOf(-run<<positionBits + int64(position))
}
