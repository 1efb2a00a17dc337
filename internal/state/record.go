package state

import (
	"cmp"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/rule"
)

// storeRecord writes the ruling's heads. It returns the first tie that the entry is in, or else its own case.
func (s *MessageState) storeRecord(ruling *rule.Ruling, now time.Time) (caseID string) {
	r := &s.record
	if !ruling.Head.Exists() && len(ruling.Groups) == 0 {
		return "" // there was nothing to reapply, or the message has no fields
	}
	ownCase := cmp.Or(s.openSkewCases(ruling), s.openDeletedCases(ruling))
	s.reportLaterSnapshot()
	s.rememberReplaced(ruling)
	changed := s.addToHistory(ruling) || ruling.Run
	if s.updateHidden(ruling) {
		changed = true
	}
	if s.updateFinality(ruling) {
		changed = true
	}
	if s.entry.Rewinds && ruling.Finality == rule.NotFinal {
		r.NoteRewind(ruling.Record())
	}
	if ruling.Run {
		s.countRun(true)
		r.InDoubt = false
		r.UncertainGroups = nil
		r.UncertainAt = rule.Position{}
	}
	if len(ruling.Groups) > 0 {
		r.Head = ruling.Head // it holds only deletes, which never tie
		changed = true
	} else if s.storeHead(&r.Slot, ruling, now) {
		caseID = s.openTie(&r.Slot)
		changed = true
	}
	for i := range ruling.Groups {
		g := &ruling.Groups[i]
		if i == len(r.Groups) || r.Groups[i].Group != g.Name {
			r.Groups = slices.Insert(r.Groups, i, format.Slot{Group: g.Name})
		}
		if s.storeHead(&r.Groups[i], &g.Ruling, now) {
			caseID = cmp.Or(caseID, s.openTie(&r.Groups[i]))
		}
	}
	if changed {
		s.writeSet.put(format.RecordRef(s.entry.Key), r.Encode())
	}
	return cmp.Or(caseID, ownCase)
}

// openTie returns the ID of a slot's tie case, or "" if its contenders agree or the tie rule has settled them.
func (s *MessageState) openTie(in *format.Slot) (caseID string) {
	if !in.Head.IsOpenTie() {
		return ""
	}
	return s.writeSet.ns.tieID(s.entry.Key, in.Group, in.Head.Position)
}

// storeHead puts the ruling's head in a slot, and reports false if that leaves the slot's head as it was.
func (s *MessageState) storeHead(slot *format.Slot, ruling *rule.Ruling, now time.Time) (stored bool) {
	old := slot.Head
	head := ruling.Head
	samePosition := old.Exists() && old.IsAt(head.Position)
	if ruling.Run {
		slot.RanAt = now
	}
	if samePosition && !ruling.HasJoined() {
		return false
	}
	if hasTie := head.Tied() || (samePosition && slot.HasTie); s.writeSet.ns.Options.DigestOnly && !hasTie {
		head = head.WithoutData()
	}
	for i := range head.Contenders {
		c := &head.Contenders[i]
		// It is rewound, and its old row may stay with a tie. Damaged data keeps its row, and so stays damaged.
		if !samePosition && c.DataRow != "" && !s.writeSet.hasDamagedData(c) {
			c.Data = s.writeSet.data(c)
			c.DataRow = ""
		}
		s.writeSet.putData(c, format.KeyLockPrefix+s.entry.Key, head.Position)
	}
	slot.Head = head

	// A tie case shares its contenders' data rows with the head, and keeps them after they have left it.
	rowsBefore := format.DataRows(nil, old.Contenders)
	rowsAfter := format.DataRows(nil, head.Contenders)
	var tie *format.Case
	if slot.HasTie {
		tie = s.loadTie(slot.Group, old.Position)
	}
	if tie != nil {
		rowsBefore = format.DataRows(rowsBefore, tie.Contenders)
		s.updateTie(tie, old.Position, head)
		rowsAfter = format.DataRows(rowsAfter, tie.Contenders)
	}
	slot.HasTie = samePosition && tie != nil

	// A record that has been rewound, revived or swept can come back to an instant that has had a tie.
	if !samePosition && (s.record.HasGoneBack() || !head.IsAfter(s.record.Floor.Position)) {
		earlier := s.loadTie(slot.Group, head.Position)
		slot.HasTie = earlier != nil
		if earlier != nil && head.IsOpenTie() {
			rowsBefore = format.DataRows(rowsBefore, earlier.Contenders)
			s.writeSet.revise(earlier, head, head.Standing().ID)
		}
	}
	if head.IsOpenTie() && !slot.HasTie {
		slot.HasTie = true
		opened := newTie(s.openTie(slot), s.entry.Key, slot)
		opened.Reason = s.tieReason(slot.Group, &head)
		s.writeSet.create(opened)
	}

	for _, row := range rowsBefore {
		if !slices.Contains(rowsAfter, row) {
			s.writeSet.put(format.DataRef(row), nil)
		}
	}
	return true
}

func (s *MessageState) loadTie(group string, at rule.Position) *format.Case {
	return s.writeSet.loadCase(s.writeSet.ns.tieID(s.entry.Key, group, at))
}

// updateTie follows a change of the head that was tied at some position.
// The case is open exactly while the head is there and is an open tie.
func (s *MessageState) updateTie(tie *format.Case, tiedAt rule.Position, head rule.Head) {
	switch {
	case head.IsBefore(tiedAt) && s.entry.Deleted && !s.entry.Rewinds:
		s.writeSet.supersede(tie, "an earlier delete, which is final, took its place: "+redact.Quote(head.Standing().ID))
	case head.IsBefore(tiedAt):
		s.writeSet.supersede(tie, "its time came from a fast clock, and a reviewer has taken the record back")
	case head.IsAfter(tiedAt):
		s.writeSet.supersede(tie, "a newer update took its place: "+redact.Quote(head.Standing().ID))
	case s.entry.Decision.OfRecord():
		tie.Contenders = head.Contenders
		tie.Stands = head.Stands
		s.writeSet.save(tie) // Resolve gives it its next state
	case head.Settled:
		s.writeSet.closeSettled(tie, head, s.entry.ID)
	case head.Tied():
		tie.SetReason(s.tieReason(tie.FieldGroup, &head))
		s.writeSet.revise(tie, head, s.entry.ID)
	default:
		s.writeSet.supersede(tie, "message "+redact.Quote(s.entry.ID)+" left the contenders in agreement")
	}
}

// nameOf says what a position is, for the reason of a case.
func nameOf(at rule.Position) string {
	if at.HasVersion() {
		return "version"
	}
	return "submission time"
}

func plainTieReason(at rule.Position) string {
	return "messages with the same " + nameOf(at) + " have different content"
}

func newTie(id, key string, tied *format.Slot) *format.Case {
	return &format.Case{
		ID:         id,
		Kind:       format.KindTie,
		Reason:     plainTieReason(tied.Head.Position),
		Key:        key,
		FieldGroup: tied.Group,
		Position:   tied.Head.Position,
		Contenders: tied.Head.Contenders,
		Stands:     tied.Head.Stands,
	}
}
