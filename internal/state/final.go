package state

import (
	"fmt"

	"github.com/lastword/lastword/internal/digest"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/rule"
)

// openDeletedCases opens a case for each update that a final delete keeps out in the ruling, and returns the
// entry's own, if it has one. It reads the data of the old heads, so it comes before they are replaced.
func (s *MessageState) openDeletedCases(ruling *rule.Ruling) (caseID string) {
	for i := range ruling.KeptOut {
		kept := &ruling.KeptOut[i]
		s.nameExistingRow(kept)
		update := s.loser(kept.Displaced, kept.Position, "follows its record's final delete")
		if update == nil {
			continue
		}
		c := s.writeSet.ns.entryCase(format.KindDeleted, update, ruling.Head.Standing().ID, deletedReason(&ruling.Head))
		s.writeSet.OpenCase(c)
		if update == s.entry {
			caseID = c.ID
		}
	}
	return caseID
}

// nameExistingRow gives a displaced row of the service's database an ID, so that it can be applied as a message.
func (s *MessageState) nameExistingRow(kept *rule.KeptOut) {
	if len(kept.Displaced) > 0 && kept.Displaced[0].IsExisting() {
		first := &kept.Displaced[0]
		first.ID = digest.UUID(digest.Of(rule.ExistingID, s.entry.Key, format.PositionText(kept.Position)))
		first.Origin = rule.Sent
	}
}

func deletedReason(deletes *rule.Head) string {
	standing := deletes.Standing()
	by := "message " + redact.Quote(standing.ID)
	switch {
	case standing.Source == format.ForgottenSource:
		by = "forgetting its key"
	case standing.IsExisting():
		by = "the service's own database"
	case standing.Source != "":
		by += " from " + redact.Quote(standing.Source)
	}
	return fmt.Sprintf("it updates a record that has been deleted by %s, and deletes are final", by)
}

// updateFinality brings the record's Finality up to a ruling, and reports whether that may have changed it.
// It must be called before the ruling's heads are stored.
func (s *MessageState) updateFinality(ruling *rule.Ruling) (changed bool) {
	f := &s.record.Finality
	before := &s.Known.Record
	switch {
	case ruling.Finality == rule.DeletesFinally:
		f.Deletes++
		f.Reached = s.reachedBefore(ruling)
	case len(ruling.KeptOut) > 0:
		f.Reached = rule.Later(f.Reached, s.entry.Position)
	case s.entry.Revives && ruling.Verdict != rule.Stale:
		f.RevivedAt = rule.Later(f.RevivedAt, s.entry.Position)
		s.record.Floor.Final = false
		if before.Head.Exists() && before.Head.Standing().Deleted { // a fast clock may have dated it later
			f.RevivedAt = rule.Later(f.RevivedAt, before.Head.Position)
		}
	default:
		return false
	}
	return true
}

// reachedBefore returns the record's Finality.Reached, with any update that the ruling undoes.
func (s *MessageState) reachedBefore(ruling *rule.Ruling) rule.Position {
	reached := s.record.Finality.Reached
	if before := &s.Known.Record; ruling.Finality == rule.DeletesFinally && before.Exists() {
		if latest, _ := before.Latest(); latest.IsAfter(ruling.Head.Position) {
			return rule.Later(reached, latest)
		}
	}
	return reached
}

// stampFinality says in the entry's version which final deletes undo it. It comes before updateFinality.
func (s *MessageState) stampFinality(v *format.HistoryEntry, ruling *rule.Ruling) {
	switch ruling.Finality {
	case rule.DeletesFinally:
		v.IsFinal = true
		v.FinalDeletes = s.record.Finality.Deletes + 1
	case rule.NotFinal:
		v.FinalDeletes = s.record.Finality.Deletes
	case rule.PrecedesFinal, rule.FollowsFinal: // all of them do, as if it had come first
	}
}
