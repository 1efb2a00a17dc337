package state

import (
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
)

// BeginElsewhere is SetBegun for a decision whose message will be settled in another shard. It marks the ID
// here too, since a repeat of the message as its producer sent it comes to this shard, and must not run.
// Such marks are few, and are never swept. It needs LocksToChange.
func (s *WriteSet) BeginElsewhere(ref *format.DecisionRef) {
	if !s.SetBegun(ref, true) {
		return
	}
	c := s.decided(ref)
	if !c.HasID || c.Fingerprint == (rule.Digest{}) { // a repeat is as unreadable as it was
		return
	}
	row, under, _ := s.idRowOf(c)
	if row.Verdict != "" {
		return
	}
	if row.Attempts.Failure != "" {
		s.unlistRetry(format.MarkRef(under))
	}
	s.putLastingMark(c, under, &format.IDRow{
		Verdict:     rule.Applied,
		SettledAt:   s.clock(),
		Fingerprint: c.Fingerprint,
		Revision:    revisionOf(&c.Contenders[0]),
		CaseID:      c.ID,
	})
}
