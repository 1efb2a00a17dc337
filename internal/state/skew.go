package state

import (
	"fmt"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/rule"
)

// openSkewCases opens a case for each message that loses to a fast clock in the ruling, and returns the
// entry's own, if it has one. It reads the data of the old heads, so it comes before they are replaced.
func (s *MessageState) openSkewCases(ruling *rule.Ruling) (caseID string) {
	for i := range ruling.Losses {
		loss := &ruling.Losses[i]
		loser := s.loser(loss.Displaced, rule.Position{Time: loss.Time}, "has lost to a fast clock")
		if loser == nil {
			continue
		}
		c := s.writeSet.ns.entryCase(format.KindSkew, loser, loss.Winner.ID, skewReason(loss))
		c.HasID = false // its ID is settled, whatever a reviewer decides
		s.writeSet.OpenCase(c)
		if loser == s.entry {
			caseID = c.ID
		}
	}
	return caseID
}

func skewReason(loss *rule.Loss) string {
	winner := &loss.Winner
	name := "message " + redact.Quote(winner.ID)
	if winner.IsExisting() {
		name = "the service's own row"
	}
	if winner.Source != "" {
		name += " from " + redact.Quote(winner.Source)
	}
	ahead := loss.WinnerTime.Sub(winner.EarlyArrival).Round(time.Second)
	return fmt.Sprintf(
		"it lost to %s, whose clock was %s fast: that is stamped %s, but had arrived at %s, before this one was submitted",
		name, ahead, loss.WinnerTime.Format(time.RFC3339), winner.EarlyArrival.Format(time.RFC3339))
}

// RewoundHistory returns the history of a record that a reviewer has taken back from a fast clock,
// in order of time. That clock's versions date from their arrival. What is still later than
// its head has not been applied, and is left out, so that history ends as the record is.
func RewoundHistory(policy *rule.Policy, r *format.Record, versions []format.HistoryEntry) []format.HistoryEntry {
	heads := r.Heads()
	var kept []format.HistoryEntry
	for _, v := range versions {
		if !v.EarlyArrival.IsZero() && !v.Time.After(r.RewoundFrom) {
			v.Time = policy.RewoundTime(v.EarlyArrival)
		}
		isAhead := func(group string) bool { return v.Time.After(heads.Find(group).Time) }
		isReached := !slices.ContainsFunc(heads.Groups, func(g rule.Group) bool { return isAhead(g.Name) })
		if len(v.Parts) == 0 {
			if !isAhead("") && isReached {
				kept = append(kept, v)
			}
			continue
		}
		v.Parts = slices.DeleteFunc(v.Parts, func(p rule.Part) bool { return isAhead(p.Group) })
		v.WholeRow = v.WholeRow && isReached // or it would remove the groups that it has not got to
		if len(v.Parts) > 0 {
			kept = append(kept, v)
		}
	}
	slices.SortStableFunc(kept, func(a, b format.HistoryEntry) int { return a.Time.Compare(b.Time) })
	return kept
}
