package state

import (
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/wire"
)

// A migration to another granularity cannot convert fingerprints, since it does not have the messages.
// So a message that has a wire.OtherReading is also a duplicate if that reading is one.

// RepeatsOtherReading is for an entry that the policy has not screened as a duplicate.
// If it reports true, the state answers with the mark of the other reading.
func (s *MessageState) RepeatsOtherReading(policy *rule.Policy, screened rule.Verdict) bool {
	e := s.entry
	if !s.writeSet.ns.Schema.Regrouped || e.Decision != nil {
		return false
	}
	reading := e.otherReading
	if reading == nil && screened == rule.Reused {
		m := e.BusMessage()
		m.Ignored = e.Ignored
		reading = wire.Requoted(m)
	}
	if reading == nil {
		return false
	}

	c := e.Contender
	c.ID = reading.ID
	c.Content = reading.Content
	entry := newEntry(e.Key, e.Position, c)
	var other MessageState
	if err := other.Load(s.writeSet, &entry); err != nil {
		return false // the write set keeps the error
	}
	if verdict, _ := policy.Screen(&entry.Message, &other.Known, s.writeSet.clock()); verdict != rule.Duplicate {
		return false
	}
	s.mark = other.mark
	return true
}
