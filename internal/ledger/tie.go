package ledger

import (
	"slices"

	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/wire"
)

// storeHead writes the ruling's head, and keeps the tie case open exactly
// while its contenders differ. It returns that case if the entry is in it.
func (s *Slate) storeHead(ruling *rule.Ruling) (caseID string) {
	sheet, key := s.sheet, s.entry.Key
	old, head := s.record.head, ruling.Head
	if !head.Exists() {
		return "" // a reviewer has had nothing reapplied
	}
	joined := ruling.Verdict != rule.Stale && !ruling.Overflow
	sameInstant := old.Exists() && old.Time.Equal(head.Time)
	if ruling.Run {
		s.record.runs, s.record.doubted = s.record.runs+1, false
	}
	if sameInstant && !joined {
		if ruling.Run {
			sheet.put(recordRef(key), s.record.encode())
		}
		return ""
	}
	for i := range head.Contenders {
		sheet.putData(&head.Contenders[i], keyLockPrefix+key, head.Time)
	}

	// A tie case shares its contenders' data rows with the head, and keeps
	// them after they have left it.
	var tie *Case
	unused := dataRows(nil, old.Contenders)
	if s.record.hasTie {
		tie = sheet.loadCase(sheet.ledger.tieID(key, old.Time))
	}
	if tie != nil {
		unused = dataRows(unused, tie.Contenders)
	}

	switch {
	case tie == nil:
	case !sameInstant:
		sheet.supersede(tie, "a newer update took its place: "+wire.Quote(head.Standing().ID))
	case s.entry.Order.OfRecord():
		tie.Contenders, tie.Stands = head.Contenders, head.Stands
		sheet.save(tie) // Conclude gives it its next state
	case head.Tied():
		sheet.revise(tie, head, s.entry.ID)
	default:
		sheet.supersede(tie, "message "+wire.Quote(s.entry.ID)+" left the contenders in agreement")
	}
	s.record.hasTie = sameInstant && tie != nil
	if head.Tied() {
		caseID = sheet.ledger.tieID(key, head.Time)
	}
	if head.Tied() && !s.record.hasTie {
		s.record.hasTie = true
		sheet.create(&Case{
			ID: caseID, Kind: KindTie, Key: key, Time: head.Time, Contenders: head.Contenders, Stands: head.Stands,
			Reason: "messages with the same submission time have different content",
		})
	}

	used := dataRows(nil, head.Contenders)
	if tie != nil {
		used = dataRows(used, tie.Contenders)
	}
	for _, row := range unused {
		if !slices.Contains(used, row) {
			sheet.put(dataRef(row), nil)
		}
	}

	s.record.head = head
	sheet.put(recordRef(key), s.record.encode())
	return caseID
}

func dataRows(rows []string, contenders []rule.Contender) []string {
	for i := range contenders {
		if row := contenders[i].DataRow; row != "" {
			rows = append(rows, row)
		}
	}
	return rows
}
