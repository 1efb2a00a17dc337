package migrate

import (
	"context"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
)

// convertRecord gives a record the heads of the new groups, and moves its ties to those.
func (p *regroupPass) convertRecord(ctx context.Context, row storage.Row) error {
	if _, err := format.ReadRecord(row.Key, row.Value); format.IsDamage(err) {
		return nil // it holds up its key until that is forgotten, whatever its groups are
	}
	record, err := p.ns.LoadRecord(ctx, row, true)
	if format.IsDamage(err) {
		return refuseRecord(row.Key, err)
	}
	if err != nil {
		return err
	}
	c := &recordConversion{regrouping: p.regrouping, key: row.Key, old: &record, ties: map[string]*format.Case{}}
	for slot := range record.Slots() {
		if tie := p.rows.TieOf(row.Key, slot); tie != nil {
			c.ties[slot.Group] = tie
		}
	}
	if err := p.rows.Err(); err != nil {
		return err
	}
	converted, err := c.convert()
	if err != nil || converted == nil {
		return err
	}
	p.job.counts.Records++
	p.job.counts.Ties += p.rows.Regroup(row.Key, converted)
	return nil
}

func refuseRecord(key string, why error) error {
	return refuse("record %s: %v; have its source send it anew, or forget its key", redact.Quote(key), why)
}

// recordConversion is the conversion of one record, whose data has been loaded.
type recordConversion struct {
	*regrouping
	key  string
	old  *format.Record
	ties map[string]*format.Case // by old group

	result state.Regrouped
}

// convert returns nil if the record stays as it is.
func (c *recordConversion) convert() (_ *state.Regrouped, err error) {
	c.result = state.Regrouped{Record: *c.old, Sources: map[string][]string{}}
	record := &c.result.Record
	record.Groups = nil
	heads, err := c.oldHeads()
	if err != nil {
		return nil, err
	}
	kept := map[string]bool{"": c.from.PerField && (c.to.PerField || len(heads) == 0)}
	if !c.from.PerField {
		record.Slot = c.deletesOf(heads)
	}
	groups := c.newGroups(heads)
	if len(groups) > rule.MaxGroups {
		return nil, refuse("record %s would have more than %d fields or groups", redact.Quote(c.key), rule.MaxGroups)
	}
	for i := range groups {
		g := &groups[i]
		slot, isKept, err := c.slotOf(g)
		if err != nil {
			return nil, err
		}
		kept[g.name] = isKept
		if g.name == "" {
			record.Slot = slot
		} else {
			record.Groups = append(record.Groups, slot)
		}
	}

	for slot := range c.old.Slots() {
		if kept[slot.Group] {
			continue
		}
		if tie := c.ties[slot.Group]; tie != nil && tie.State == format.StateDecided {
			return nil, refuse("the decision on case %s has yet to run; let the service run it, or withdraw it", tie.ID)
		}
		c.result.Retired = append(c.result.Retired, *slot)
	}
	record.UncertainGroups = c.uncertainGroups(groups)
	if record.Hidden, err = c.convertHidden(c.key, c.old.Hidden); err != nil {
		return nil, refuseRecord(c.key, err)
	}
	isSame := len(c.result.Retired)+len(c.result.Sources)+len(c.old.Hidden) == 0 &&
		slices.Equal(record.UncertainGroups, c.old.UncertainGroups)
	if isSame {
		return nil, nil
	}
	return &c.result, nil
}

// oldHeads returns those that the new groups are made from. Per field, that is not the head of deletes,
// which each group has had its part in.
func (c *recordConversion) oldHeads() (heads []*oldHead, _ error) {
	for slot := range c.old.Slots() {
		if slot.Group == "" && c.from.PerField {
			continue
		}
		head, err := c.withoutUnreadRow(slot)
		if err != nil || !head.Exists() {
			return nil, err
		}
		old, err := c.newOldHead(slot.Group, &head)
		if err != nil {
			return nil, refuseRecord(c.key, err)
		}
		heads = append(heads, old)
	}
	return heads, nil
}

// withoutUnreadRow takes out of a whole record's head a row of the service's database whose fields are not known.
// If that stands, the record is left with no head, so that Config.Current's row is taken anew.
func (c *recordConversion) withoutUnreadRow(slot *format.Slot) (rule.Head, error) {
	head := slot.Head
	i := slices.IndexFunc(head.Contenders, func(c rule.Contender) bool { return c.Origin == rule.ExistingUnread })
	switch {
	case i < 0:
		return head, nil
	case c.isOpen(slot):
		return head, c.refuseTie(slot.Group, "is with the service's own row, whose fields are not known")
	case i == head.Stands:
		return rule.Head{}, nil
	case i < head.Stands:
		head.Stands--
	}
	head.Contenders = slices.Delete(slices.Clone(head.Contenders), i, i+1)
	return head, nil
}

// deletesOf returns the head of deletes for a record that was whole. A group that is first seen later starts from it.
//
// If the record has no delete, its update counts as removing the fields that it lacks, as it did.
// Otherwise an older message that came late could bring back what has been replaced or deleted since.
func (c *recordConversion) deletesOf(heads []*oldHead) format.Slot {
	if len(heads) == 0 {
		return format.Slot{}
	}
	old := heads[0]
	deletes := rule.Head{Position: old.Position}
	for _, s := range old.shares {
		if s.Deleted {
			deletes.Contenders = append(deletes.Contenders, s.Contender)
			deletes.Stands = len(deletes.Contenders) - 1
		}
	}
	if !deletes.Exists() {
		deletes.Contenders = []rule.Contender{old.standing.AsImpliedRemoval()}
	}
	return format.Slot{Head: deletes, RanAt: c.old.RanAt}
}

// isOpen reports whether an old slot has a tie that waits for a person.
func (c *recordConversion) isOpen(slot *format.Slot) bool {
	tie := c.ties[slot.Group]
	return tie != nil && !tie.State.Closed()
}

func (c *recordConversion) refuseTie(group, why string) error {
	return refuse("the tie of record %s %s; first decide or dismiss case %s", redact.Quote(c.key), why, c.ties[group].ID)
}

// slotOf returns a new group's slot, and whether that is the old one of its name.
func (c *recordConversion) slotOf(g *newGroup) (_ format.Slot, isKept bool, _ error) {
	head, isPieced, err := c.headOf(c.key, g)
	if err != nil {
		return format.Slot{}, false, refuseRecord(c.key, err)
	}
	if g.isUnchanged(&head) {
		return withoutLoadedData(*c.old.SlotOf(g.name)), true, nil
	}

	slot := format.Slot{Group: g.name, Head: head, RanAt: c.ranAt(g)}
	isTooLarge := len(head.Contenders) > rule.MaxContenders
	var tied []string // the old groups whose ties go on in it
	var isOpen, isHeld bool
	for _, source := range g.sources {
		old := c.old.SlotOf(source.group)
		switch {
		case !old.Head.Tied():
		case c.isOpen(old) && source.differsIn(g.name) && (isPieced || isTooLarge || !source.IsAt(head.Position)):
			return slot, false, c.refuseTie(source.group, "is in fields that would be joined to those of other updates")
		case source.IsAt(head.Position):
			tied = append(tied, source.group)
			isOpen = isOpen || c.isOpen(old)
			isHeld = isHeld || old.Head.Held
		}
	}
	if len(tied) == 0 || isTooLarge {
		keepAgreeing(&slot.Head)
	}
	if slot.Head.Tied() {
		slot.Head.Held = isHeld
		slot.Head.Settled = !isOpen && !isHeld && c.old.SlotOf(tied[0]).Head.Settled
	}
	if g.isOnlyLacked(&slot.Head) {
		slot.Head.Contenders = []rule.Contender{slot.Head.Standing().AsImpliedRemoval()}
		slot.Head.Stands = 0
	}
	c.result.Sources[g.name] = tied
	return slot, false, nil
}

// isOnlyLacked reports whether a new group has no data only because updates of larger groups left its fields out.
// They must keep out older messages, and need not tie with those of their own instant.
func (g *newGroup) isOnlyLacked(head *rule.Head) bool {
	removes := func(h *oldHead) bool { return slices.ContainsFunc(h.shares, func(s *share) bool { return s.Deleted }) }
	return head.Standing().Deleted && !head.Tied() && !slices.ContainsFunc(g.latest(), removes)
}

// differsIn reports whether the head's contenders disagree about the fields of a new group.
func (h *oldHead) differsIn(group string) bool {
	contentOf := func(s *share) rule.Digest {
		if i, found := rule.FindPart(s.parts, group); found {
			return s.parts[i].Content
		}
		return rule.DeletedContent
	}
	return slices.ContainsFunc(h.shares, func(s *share) bool { return contentOf(s) != contentOf(h.standing) })
}

// keepAgreeing leaves a head with only contenders that have the standing content, and no more than it can hold.
func keepAgreeing(head *rule.Head) {
	standing := *head.Standing()
	others := slices.Delete(head.Contenders, head.Stands, head.Stands+1)
	others = slices.DeleteFunc(others, func(c rule.Contender) bool { return c.Content != standing.Content })
	head.Contenders = append(others[:min(len(others), rule.MaxContenders-1)], standing)
	stand(head, &standing)
}

func withoutLoadedData(slot format.Slot) format.Slot {
	slot.Head.Contenders = slices.Clone(slot.Head.Contenders)
	for i := range slot.Head.Contenders {
		if c := &slot.Head.Contenders[i]; c.DataRow != "" {
			c.Data = nil
		}
	}
	return slot
}

// ranAt returns when the handler was last given any of a group's fields, or zero if it has yet to be given some.
func (c *recordConversion) ranAt(g *newGroup) (last time.Time) {
	for _, source := range g.sources {
		ranAt := c.old.SlotOf(source.group).RanAt
		if ranAt.IsZero() && c.old.InDoubt && !source.standing.Deleted {
			return time.Time{}
		}
		last = format.Later(last, ranAt)
	}
	return last
}

// uncertainGroups returns the new groups that a failed run may have written.
func (c *recordConversion) uncertainGroups(groups []newGroup) []string {
	uncertain := c.allSuccessors(c.old.UncertainGroups)
	isUncertain := func(h *oldHead) bool {
		return slices.Contains(c.old.UncertainGroups, h.group) || (h.group == "" && c.old.UncertainAt.HasPosition())
	}
	for _, g := range groups {
		if g.name != "" && slices.ContainsFunc(g.sources, isUncertain) {
			uncertain = append(uncertain, g.name)
		}
	}
	slices.Sort(uncertain)
	return slices.Compact(uncertain)
}
