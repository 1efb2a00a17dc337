package state

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/digest"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/wire"
)

// Tie is a question for the user's tie rule, and then its answer.
type Tie struct {
	Key, Group string

	// Head has the contenders with their data, and no merged data. It must not be modified.
	Head rule.Head

	// Chosen is what is to stand. If it is nil the tie is left to a person, perhaps because of a Failure.
	Chosen  *rule.Contender
	Failure error

	stood  *rule.Contender // before the entry joined, unless isPast is set
	isPast bool            // the record has a later head, so the answer is only for history
}

var (
	errDamagedContender = errors.New("it was not called, since the stored data of a contender is damaged")
	errDroppedContender = errors.New("it was not called, since no row from Config.Current has the data of a contender")
)

// FindTies sets Ties to those whose contenders the ruling changes, unless a reviewer has had a say in them.
func (s *MessageState) FindTies(policy *rule.Policy, ruling *rule.Ruling) error {
	ruled := ruling.Groups
	if len(ruled) == 0 {
		ruled = []rule.GroupRuling{{Ruling: *ruling}}
	}
	var lostGroups []string
	for i := range ruled {
		g := &ruled[i]
		hasLost := cmp.Or(g.Verdict, ruling.Verdict) == rule.Stale // to a final delete, the groups have no verdict
		switch {
		case g.HasJoinedTie() && !s.hasBeenDecided(g.Name, &g.Head):
			tie := s.tieIn(g.Name, &g.Head)
			tie.stood = new(policy.HeadOf(&s.Known.Record, g.Name)).Standing()
			s.Ties = append(s.Ties, tie)
		case hasLost && s.entry.IsBefore(g.Head.Position):
			lostGroups = append(lostGroups, g.Name)
		}
	}
	s.findPastTies(policy, lostGroups)
	return s.writeSet.err
}

// hasBeenDecided reports whether a reviewer has decided a head's tie, even if that decision has not been carried out.
func (s *MessageState) hasBeenDecided(group string, head *rule.Head) bool {
	slot := s.record.SlotOf(group)
	if slot == nil || !slot.HasTie {
		return false
	}
	tie := s.loadTie(group, head.Position)
	isChoice := func(e format.Event) bool { return e.Action == format.Pick || e.Action == format.Merge }
	return tie != nil && slices.ContainsFunc(tie.Events, isChoice)
}

func (s *MessageState) tieIn(group string, head *rule.Head) Tie {
	tie := Tie{Key: s.entry.Key, Group: group, Head: head.Unmerged()}
	for i := range tie.Head.Contenders {
		c := &tie.Head.Contenders[i]
		if s.writeSet.hasDamagedData(c) {
			tie.Failure = errDamagedContender
		} else if c.DataDropped {
			tie.Failure = errDroppedContender
		}
		c.Data = s.writeSet.data(c)
		c.DataRow = ""
	}
	return tie
}

// SettleTies amends the ruling in which FindTies found them with the answers to Ties.
func (s *MessageState) SettleTies(ruling *rule.Ruling) {
	for i := range s.Ties {
		if tie := &s.Ties[i]; tie.Chosen != nil && !tie.isPast {
			ruling.Settle(tie.Group, tie.stood, &s.entry.Contender, *tie.Chosen)
		}
	}
}

// Merged returns the contender for data that the tie rule has merged.
// Its ID depends only on the tie and the content, so that a repeat has the same idempotency key.
func (t *Tie) Merged(base *rule.Contender, p *wire.Parsed, granularity *rule.Granularity) (*rule.Contender, error) {
	merged := format.ContenderOf(&p.Message, p.Content)
	if t.Group != "" {
		part, found := t.partAmong(p.Parts, base.Type, granularity)
		if !found {
			return nil, fmt.Errorf("it has no field of %s", redact.Quote(t.Group))
		}
		merged.Content = part.Content
		merged.Data = part.Data
	}
	position := format.PositionText(t.Head.Position)
	merged.ID = digest.UUID(digest.Of("merged", t.Key, t.Group, position, string(merged.Content[:])))
	merged.Source = rule.TieRuleSource
	merged.Seq = rule.Seq{}
	merged.Origin = rule.Merged
	for i := range t.Head.Contenders {
		merged.Submitted = format.Later(merged.Submitted, t.Head.Contenders[i].Submitted)
	}
	return &merged, nil
}

// markMerges marks the IDs of the data that the tie rule has merged. An export's row may have such an ID,
// and must not pass for a new message once the merge has been replaced. The key's lock is enough
// for these rows, since each ID is made from the key.
func (s *MessageState) markMerges(now time.Time, since int64) {
	for i := range s.Ties {
		tie := &s.Ties[i]
		if tie.Chosen == nil || !new(tie.Head.SettledOn(*tie.Chosen)).HasMergedData() {
			continue
		}
		merge := newEntry(tie.Key, tie.Head.Position, *tie.Chosen)
		mark := format.IDRow{Verdict: rule.Applied, SettledAt: now, Fingerprint: merge.Fingerprint, ByTieRule: true}
		s.writeSet.putExpiring(merge.markRef(), mark.Encode(), since)
	}
}

// partAmong finds the part for the tie's group. A struct may spell the group's field otherwise than its senders do.
func (t *Tie) partAmong(parts []rule.Part, messageType string, granularity *rule.Granularity) (rule.Part, bool) {
	if i, found := rule.FindPart(parts, t.Group); found {
		return parts[i], true
	}
	withData := slices.IndexFunc(t.Head.Contenders, func(c rule.Contender) bool { return !c.Deleted })
	if granularity.StructFields == nil || granularity.IsNamedGroup(t.Group) || withData < 0 {
		return rule.Part{}, false
	}
	fields := granularity.StructFields(messageType)
	for _, part := range parts {
		if respelled, isSameField := respell(part.Data, t.Head.Contenders[withData].Data, fields, granularity); isSameField {
			return respelled, true
		}
	}
	return rule.Part{}, false
}

// tieReason is the reason of a group's tie case. It says what the tie rule did, if that has been asked.
func (s *MessageState) tieReason(group string, head *rule.Head) string {
	reason := plainTieReason(head.Position)
	i := slices.IndexFunc(s.Ties, func(t Tie) bool { return t.Group == group })
	switch {
	case i < 0:
	case s.Ties[i].Failure != nil:
		reason += ", and the tie rule failed: " + s.Ties[i].Failure.Error()
	default:
		reason += ", and the tie rule left them to a person"
	}
	return reason + noteOnDroppedData(head.Contenders...)
}

// closeSettled closes the case of a tie that the tie rule has settled after a message joined it.
func (s *WriteSet) closeSettled(tie *format.Case, head rule.Head, joinedID string) {
	if tie.State.Closed() {
		return
	}
	tie.Contenders = head.Contenders
	tie.Stands = head.Stands
	s.supersede(tie, "the tie rule decided it when message "+redact.Quote(joinedID)+" joined")
}
