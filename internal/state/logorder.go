package state

import (
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/presets"
	"github.com/lastword/lastword/internal/rule"
)

// Some faults of a change log show only when two events of one row meet. Package presets says which.

// CheckLogOrder refuses an event of a change log whose version may be in the wrong order with its record's.
// A reviewer's retry lets it win. It is never let lose, since that would close its case and drop the change.
func (e *Entry) CheckLogOrder(record *rule.Record) error {
	earlier, later, isEarlier, ok := e.inOrderWith(record)
	if !ok || (e.Decision != nil && !isEarlier) {
		return nil
	}
	return presets.CheckOrder(&earlier, &later)
}

// reportLaterSnapshot opens a case if the entry and its record show that their table has been read again.
func (s *MessageState) reportLaterSnapshot() {
	_, later, _, ok := s.entry.inOrderWith(&s.Known.Record)
	if !ok {
		return
	}
	if reason := presets.LaterSnapshot(&later); reason != "" {
		s.writeSet.OpenCase(&format.Case{
			// The ID has the key, so that the key's lock keeps two replicas from opening the case at once.
			ID:         format.CaseID(s.writeSet.ns.Origin, format.KindInvalid, "snapshot", later.Key, later.Version.String()),
			Kind:       format.KindInvalid,
			Reason:     reason,
			Key:        later.Key,
			Contenders: []rule.Contender{{}},
		})
	}
}

// inOrderWith returns the entry and its record's latest message, if those are events of a change log with two versions.
func (e *Entry) inOrderWith(record *rule.Record) (earlier, later presets.Event, isEarlier, ok bool) {
	if !e.WholeRow || !record.Exists() {
		return earlier, later, false, false
	}
	at, latest := record.Latest()
	if !latest.WholeRow || e.IsAt(at) {
		return earlier, later, false, false
	}
	own := presets.Event{Message: e.BusMessage(), Content: e.Content}
	other := presets.Event{Message: format.MessageOf(latest, e.Key, at), Content: latest.Whole}
	if e.IsBefore(at) {
		return own, other, true, true
	}
	return other, own, false, true
}
