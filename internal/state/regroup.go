package state

import (
	"slices"
	"strings"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
)

// These are the writes of a migration to another granularity. It has the state to itself, and takes no locks.

// Regrouped is a record that has been given other groups.
type Regrouped struct {
	Record format.Record

	// Retired are the slots that it no longer has.
	Retired []format.Slot

	// Sources has each group whose slot is new, with the old groups whose ties go on in it.
	Sources map[string][]string
}

// TieOf returns the case of the tie at a slot's position, open or not, or nil.
func (s *WriteSet) TieOf(key string, slot *format.Slot) *format.Case {
	if !slot.HasTie {
		return nil
	}
	return s.loadCase(s.ns.tieID(key, slot.Group, slot.Head.Position))
}

// Regroup stores a record, whose new slots have their data inline. A tie's ID depends on its group, so each new
// slot that is tied gets a case in place of the old ones. It returns how many of those are open.
func (s *WriteSet) Regroup(key string, r *Regrouped) (openTies int) {
	record := &r.Record
	oldTies := map[string]*format.Case{} // as they were, by old group
	for slot := range record.Slots() {
		if _, isNew := r.Sources[slot.Group]; !isNew {
			oldTies[slot.Group] = s.TieOf(key, slot)
		}
	}
	for i := range r.Retired {
		oldTies[r.Retired[i].Group] = s.retire(key, &r.Retired[i])
	}

	var open []string
	for slot := range record.Slots() {
		sources, isNew := r.Sources[slot.Group]
		if !isNew {
			continue
		}
		for i := range slot.Head.Contenders {
			s.putData(&slot.Head.Contenders[i], format.KeyLockPrefix+key, slot.Head.Position)
		}
		if tie := s.carryTie(key, slot, mainTie(oldTies, sources)); tie != nil && !tie.State.Closed() {
			open = append(open, tie.ID)
		}
	}

	because := "a migration has changed the record's groups, and no field is left in dispute"
	if len(open) > 0 {
		because = "a migration has changed the record's groups, and its ties are now in " + strings.Join(open, ", ")
	}
	for i := range r.Retired {
		if old := oldTies[r.Retired[i].Group]; old != nil && !slices.Contains(open, old.ID) {
			s.supersede(s.loadCase(old.ID), because)
		}
	}
	if record.InHistory && len(r.Retired) > 0 { // the log names the old groups
		s.beginLog(record, false)
	}
	s.put(format.RecordRef(key), record.Encode())
	return len(open)
}

// retire deletes a slot's data rows, and returns its tie, which gets copies of its own.
func (s *WriteSet) retire(key string, slot *format.Slot) *format.Case {
	rows := format.DataRows(nil, slot.Head.Contenders)
	tie := s.TieOf(key, slot)
	if tie != nil {
		for i := range tie.Contenders {
			if c := &tie.Contenders[i]; c.DataRow != "" && !s.hasDamagedData(c) {
				c.Data = s.data(c)
				s.put(format.DataRef(c.DataRow), nil)
				s.putData(c, format.CaseLockPrefix+tie.ID, tie.Position)
			}
		}
		s.save(tie)
	}
	for _, row := range rows {
		s.put(format.DataRef(row), nil)
	}
	return tie
}

// mainTie returns an open one of some groups' ties, or else a closed one, or nil.
func mainTie(ties map[string]*format.Case, groups []string) (main *format.Case) {
	for _, group := range groups {
		if tie := ties[group]; tie != nil && (main == nil || main.State.Closed()) {
			main = tie
		}
	}
	return main
}

// carryTie returns the case that it gives a new slot in place of an old one, or nil if the slot needs none.
// A tie that has been decided gets a closed case, so that a reviewer can still reopen it.
func (s *WriteSet) carryTie(key string, slot *format.Slot, old *format.Case) *format.Case {
	id := s.ns.tieID(key, slot.Group, slot.Head.Position)
	tie := s.loadCase(id) // the group has kept its name, or has had it before
	slot.HasTie = tie != nil
	if old == nil || !slot.Head.Tied() {
		return nil
	}
	if tie == nil {
		tie = newTie(id, key, slot)
		tie.OpenedAt = old.OpenedAt
		tie.Trace = old.Trace
		tie.AskedSources = old.AskedSources
		tie.SetReason(old.Reason)
	} else {
		for _, row := range format.DataRows(nil, tie.Contenders) {
			if !slices.Contains(format.DataRows(nil, slot.Head.Contenders), row) {
				s.put(format.DataRef(row), nil)
			}
		}
		tie.Contenders = slot.Head.Contenders
		tie.Stands = slot.Head.Stands
	}
	slot.HasTie = true

	detail := "a migration has changed the fields of its group"
	if old.ID != id {
		detail = "a migration has made it from case " + old.ID + ", which was " + string(old.State)
	}
	switch {
	case !old.State.Closed():
		s.move(tie, format.StateOpen, format.Event{Action: format.Reopened, Detail: detail})
	case tie.State.Closed() && tie.Revision > 0:
		s.save(tie)
	default:
		s.move(tie, format.StateSuperseded, format.Event{Action: format.Superseded, Detail: detail})
	}
	return tie
}

// ReplaceHistory writes an entry in place of a row of a key's history, or with nil deletes the row.
func (s *WriteSet) ReplaceHistory(key string, row storage.Row, entry *format.HistoryEntry) {
	if stored, err := format.DecodeHistoryEntry(row.Value); err == nil && stored.DataRow != "" {
		s.put(format.DataRef(stored.DataRow), nil)
	}
	if entry == nil {
		s.put(row.Ref, nil)
		return
	}
	name := row.Key[len(row.Key)-len(rule.Digest{}):]
	s.putHistory(key, entry, rule.Digest([]byte(name)))
}

// AddChoice adds a choice in a tie to a key's history.
func (s *WriteSet) AddChoice(key string, choice *format.HistoryEntry) {
	s.putHistory(key, choice, choiceName(choice, groupOf(choice)))
}

// Size returns the bytes of the rows that have been read or written.
func (s *WriteSet) Size() (size int) {
	for i := range s.rows {
		size += len(s.rows[i].Value)
	}
	return size
}
