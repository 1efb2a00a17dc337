package migrate

import (
	"cmp"
	"maps"
	"slices"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
)

// historyConversion converts one record's history, an instant at a time, earliest first.
// The record keeps the value that it had at each instant. So an update that set only
// some of a new group's fields is given the others, as they were then.
type historyConversion struct {
	*regrouping
	key string

	heads        map[string]*oldHead // as they were after the last instant, by old group
	finalDeletes state.FinalDeleteFilter
}

func (r *regrouping) newHistoryConversion(key string) *historyConversion {
	return &historyConversion{regrouping: r, key: key, heads: map[string]*oldHead{}}
}

// convertInstant returns a new version for each entry of one instant, or nil for a choice that is to be deleted.
// It also returns the choices that take their place.
func (c *historyConversion) convertInstant(
	entries []format.HistoryEntry,
) (converted []*format.HistoryEntry, choices []format.HistoryEntry, _ error) {
	groups, err := c.play(c.finalDeletes.Filter(slices.Clone(entries)))
	if err != nil {
		return nil, nil, err
	}
	converted = make([]*format.HistoryEntry, len(entries))
	var counting []format.HistoryEntry
	for i, entry := range entries {
		isUndone := len(c.finalDeletes.Filter([]format.HistoryEntry{entry})) == 0
		switch {
		case entry.Chosen && slices.ContainsFunc(groups, func(g playedGroup) bool { return g.keeps(&entry) }):
			converted[i] = &entry
		case entry.Chosen:
		case isUndone:
			converted[i], err = c.convertAlone(entry)
		default:
			converted[i] = c.convertEntry(entry, groups)
			counting = append(counting, *converted[i])
		}
		if err != nil {
			return nil, nil, err
		}
	}

	instant := format.InstantOf(c.finalDeletes.Filter(counting), c.to)
	for i := range groups {
		if choice, isNeeded := c.choiceFor(&groups[i], instant, entries); isNeeded {
			choices = append(choices, choice)
		}
	}
	return converted, choices, nil
}

// playedGroup is a new group that the messages of an instant bear on.
type playedGroup struct {
	newGroup
	head rule.Head // with every version, outranked or not
}

func (g *playedGroup) keeps(choice *format.HistoryEntry) bool {
	return g.name == groupOf(choice) && g.isUnchanged(&g.head)
}

// groupOf names the first group that an entry is about.
func groupOf(entry *format.HistoryEntry) string {
	if len(entry.Parts) == 0 {
		return ""
	}
	return entry.Parts[0].Group
}

// play brings the old heads up to an instant, as a reader of history would, and returns the new groups that it sets.
func (c *historyConversion) play(entries []format.HistoryEntry) (played []playedGroup, _ error) {
	if len(entries) == 0 {
		return nil, nil
	}
	at := entries[0].Position
	instant := format.InstantOf(entries, c.from)
	for _, group := range instant.Groups(c.record().Groups) {
		if group == "" && c.from.PerField {
			continue // a delete counts in each group
		}
		head := rule.Head{Position: at, Contenders: slices.Clone(instant.Versions(group))}
		standing := c.policy.Past(head.Contenders, instant.Choice(group, c.policy))
		isStanding := func(v rule.Contender) bool { return v.ID == standing.ID && v.Content == standing.Content }
		if !slices.ContainsFunc(head.Contenders, isStanding) {
			head.Contenders = append(head.Contenders, standing)
		}
		head.Stands = slices.IndexFunc(head.Contenders, isStanding)
		old, err := c.newOldHead(group, &head)
		if err != nil {
			return nil, err
		}
		c.heads[group] = old
	}

	byGroup := func(a, b *oldHead) int { return cmp.Compare(a.group, b.group) }
	for _, g := range c.newGroups(slices.SortedFunc(maps.Values(c.heads), byGroup)) {
		if !g.position().IsAt(at) {
			continue
		}
		head, _, err := c.headOf(c.key, &g)
		if err != nil {
			return nil, err
		}
		played = append(played, playedGroup{g, head})
	}
	return played, nil
}

// record returns the old heads, each with only what stands in it.
func (c *historyConversion) record() (record rule.Record) {
	for group, head := range c.heads {
		record.Set(group, head.Position, head.standing.Contender)
	}
	return record
}

// convertAlone converts an entry that counts at no instant, since a final delete has undone it.
func (c *historyConversion) convertAlone(entry format.HistoryEntry) (*format.HistoryEntry, error) {
	groups, err := c.newHistoryConversion(c.key).play([]format.HistoryEntry{entry})
	return c.convertEntry(entry, groups), err
}

// convertEntry gives an entry that is no choice the parts that its message has in the instant's groups.
func (c *historyConversion) convertEntry(old format.HistoryEntry, groups []playedGroup) *format.HistoryEntry {
	entry := old
	if old.Deleted && len(old.Parts) == 0 {
		return &entry
	}
	entry.Whole = cmp.Or(old.Whole, old.Content)
	entry.Data = nil
	entry.Parts = nil
	entry.Removed = nil
	entry.Unchanged = c.allSuccessors(old.Unchanged)
	entry.WholeRow = !c.from.PerField || (old.WholeRow && c.to.PerField) // a whole record removed the fields that it lacked
	for i := range groups {
		g := &groups[i]
		own := slices.IndexFunc(g.head.Contenders, func(v rule.Contender) bool {
			return v.IsSameMessage(&old.Contender) && v.Source == old.Source && (c.from.PerField || v.Whole == entry.Whole)
		})
		if own < 0 || !c.needsPart(&old, g, &g.head.Contenders[own]) {
			continue
		}
		version := &g.head.Contenders[own]
		if g.name == "" {
			entry.Contender = *version
			return &entry
		}
		entry.Parts = append(entry.Parts, rule.Part{Group: g.name, Content: version.Content, Data: version.Data})
	}
	if len(entry.Parts) == 0 { // it has no fields
		entry.Contender = entry.AsRemoval()
		return &entry
	}
	entry.Whole = old.Whole
	entry.Removed = slices.DeleteFunc(c.allSuccessors(old.Removed), func(group string) bool {
		i, found := rule.FindPart(entry.Parts, group)
		return !found || len(entry.Parts[i].Data) > 0
	})
	return &entry
}

// needsPart reports whether an entry must have a part for a new group, in which its message has a given version.
// It need not if another entry has that piece of the message, or if it removes the group without naming it.
func (c *historyConversion) needsPart(entry *format.HistoryEntry, g *playedGroup, version *rule.Contender) bool {
	if !c.from.PerField {
		return !version.Deleted
	}
	return slices.ContainsFunc(g.sources, func(source *oldHead) bool {
		_, hasPart := rule.FindPart(entry.Parts, source.group)
		isCovered := c.from.CoveredBy(entry.Parts, source.group)
		isStillImplied := g.isUnchanged(&g.head) && (!isCovered || c.keeps(g.name))
		return hasPart || ((isCovered || entry.Drops(source.group)) && !isStillImplied)
	})
}

// choiceFor returns the choice that keeps a new group's value at an instant, if it needs one.
func (c *historyConversion) choiceFor(
	g *playedGroup, instant format.Instant, oldEntries []format.HistoryEntry,
) (_ format.HistoryEntry, isNeeded bool) {
	versions := instant.Versions(g.name)
	if len(versions) == 0 || g.isUnchanged(&g.head) {
		return format.HistoryEntry{}, false
	}
	var byReviewer, byTieRule bool
	for i := range oldEntries {
		old := &oldEntries[i]
		if old.Chosen && slices.ContainsFunc(g.latest(), func(h *oldHead) bool { return h.group == groupOf(old) }) {
			byTieRule = byTieRule || old.IsTieRulesChoice()
			byReviewer = byReviewer || !old.IsTieRulesChoice()
		}
	}
	chosen := *g.head.Standing()
	standsAnyway := c.policy.Past(versions, nil).Content == chosen.Content
	if standsAnyway && (!g.head.Tied() || (!byReviewer && !byTieRule)) {
		return format.HistoryEntry{}, false
	}
	if c.policy.Past(versions, &chosen).Content != chosen.Content { // it is outranked in other fields
		chosen = asMerged(chosen, c.key, g.name, g.head.Position)
	}

	choice := format.HistoryEntry{Position: g.head.Position, Contender: chosen, Chosen: true}
	choice.WholeRow = false
	if byTieRule && !byReviewer {
		choice.Settles = format.DigestOfTie(c.policy.ContendersAmong(versions))
	}
	if g.name != "" {
		choice.Parts = []rule.Part{{Group: g.name, Content: chosen.Content, Data: chosen.Data}}
		choice.Data = nil
	}
	return choice, true
}

// convertHidden converts format.Record.Hidden, whose entries are each about one group at most.
func (r *regrouping) convertHidden(key string, hidden []format.HistoryEntry) (result []format.HistoryEntry, _ error) {
	c := r.newHistoryConversion(key)
	rest := slices.SortedStableFunc(slices.Values(hidden), func(a, b format.HistoryEntry) int { return a.Compare(b.Position) })
	for len(rest) > 0 {
		count := 1
		for count < len(rest) && rest[count].IsAt(rest[0].Position) {
			count++
		}
		converted, choices, err := c.convertInstant(rest[:count])
		if err != nil {
			return nil, err
		}
		for _, entry := range converted {
			if entry != nil {
				result = appendByGroup(result, *entry)
			}
		}
		result = append(result, choices...)
		rest = rest[count:]
	}
	return result, nil
}

func appendByGroup(entries []format.HistoryEntry, entry format.HistoryEntry) []format.HistoryEntry {
	if len(entry.Parts) == 0 {
		return append(entries, entry)
	}
	entry.WholeRow = false
	entry.Removed = nil
	for _, part := range entry.Parts {
		piece := entry
		piece.Parts = []rule.Part{part}
		entries = append(entries, piece)
	}
	return entries
}

// encode returns what decodeHistoryConversion needs to go on from the next instant.
func (c *historyConversion) encode() []byte {
	heads := c.record()
	record := format.Record{Slot: format.Slot{Head: heads.Head}}
	record.Finality.Deletes = c.finalDeletes.Latest
	for _, g := range heads.Groups {
		record.Groups = append(record.Groups, format.Slot{Group: g.Name, Head: g.Head})
	}
	return record.Encode()
}

func (r *regrouping) decodeHistoryConversion(key string, value []byte) (*historyConversion, error) {
	record, err := format.DecodeRecord(value)
	if err != nil {
		return nil, err
	}
	c := r.newHistoryConversion(key)
	c.finalDeletes.Latest = record.Finality.Deletes
	for slot := range record.Slots() {
		if c.heads[slot.Group], err = r.newOldHead(slot.Group, &slot.Head); err != nil {
			return nil, err
		}
	}
	return c, nil
}
