package state

import (
	"slices"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/wire"
)

// fieldChange compares a record's fields before and after a run.
type fieldChange struct {
	data []byte          // the record's, after the run
	kept map[string]bool // only those at the top, and nil if none has been lost
	lost []wire.FieldPath
}

// fieldChange is for a run that emits. It also brings the record's Outline up to date.
func (s *MessageState) fieldChange(ruling *rule.Ruling) (change fieldChange) {
	dataOf := func(r rule.Record) []byte {
		if !r.Exists() {
			return nil
		}
		m := format.MessageOfRecord(s.entry.Key, &r, &s.writeSet.ns.Schema.Granularity, s.writeSet.data)
		if m.Deleted {
			return nil
		}
		return m.Data
	}
	after := dataOf(ruling.Record())
	change.data = after
	before := s.record.Outline
	if !s.record.Head.LacksData() {
		before = dataOf(s.record.Heads())
	}
	s.record.Outline = nil
	if s.writeSet.ns.Options.DigestOnly {
		s.record.Outline = wire.Outline(after)
	}
	if s.Reemits() { // the next service may have been sent any field that the record has ever had
		change.lost = wire.LackedFields(s.fieldsEverSeen(), after)
	} else if before != nil {
		change.lost = wire.LostFields(before, after)
	}
	if len(change.lost) > 0 {
		change.kept = wire.FieldNames(after)
	}
	return change
}

// fieldsEverSeen returns the fields of all the record's groups. It is empty unless the handler merges by field.
func (s *MessageState) fieldsEverSeen() map[string]bool {
	granularity := &s.writeSet.ns.Schema.Granularity
	fields := map[string]bool{}
	for i := range s.record.Groups {
		name := s.record.Groups[i].Group
		if parent, isParent := granularity.ParentOf(name); isParent {
			fields[parent] = true
		} else if !granularity.IsNamedGroup(name) {
			fields[name] = true
		}
	}
	for field, group := range granularity.GroupOf {
		if s.record.SlotOf(group) != nil {
			fields[field] = true
		}
	}
	return fields
}

// removedBy returns the value of bus.HeaderRemoved for an emitted message, which also names some withdrawn fields.
func (c *fieldChange) removedBy(m *bus.Message, withdrawn []wire.FieldPath) string {
	if m.Deleted {
		return ""
	}
	removed := withdrawn
	if c.isPassedOnBy(m) {
		removed = slices.Concat(withdrawn, c.lost)
		slices.SortFunc(removed, slices.Compare)
		removed = slices.CompactFunc(removed, slices.Equal)
	}
	if len(removed) == 0 {
		return ""
	}
	return wire.RemovedHeader(removed, m.Data)
}

// isPassedOnBy reports whether a message has all the fields of a record that has lost some. No other speaks of those.
func (c *fieldChange) isPassedOnBy(m *bus.Message) bool {
	if c.kept == nil {
		return false
	}
	emitted := wire.FieldNames(m.Data)
	for field := range c.kept {
		if !emitted[field] {
			return false
		}
	}
	return emitted != nil
}
