package state

import (
	"strconv"

	"github.com/lastword/lastword/internal/digest"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
)

// maxInlineEntryBytes keeps a page of history small. A larger entry goes in a data row.
const maxInlineEntryBytes = 16 << 10

// putHistory writes an entry of a record's history. Writing one with the same position and name again changes nothing.
func (s *WriteSet) putHistory(key string, entry *format.HistoryEntry, name rule.Digest) {
	value := entry.Encode()
	switch {
	case len(value) > maxInlineEntryBytes:
		row := entryDataRow(key, entry.Position, name)
		pointer := format.HistoryEntry{Position: entry.Position, Contender: rule.Contender{DataRow: row}}
		s.put(format.DataRef(row), format.EncodeData(value))
		value = pointer.Encode()
	case entry.Chosen: // it may replace a large one, whose data no erasure could then find
		s.put(format.DataRef(entryDataRow(key, entry.Position, name)), nil)
	}
	s.put(format.HistoryRef(key, entry.Position, name), value)
	if !entry.Chosen && s.ns.Options.ListsEntries {
		s.listEntry(key, entry.Position, name)
	}
}

func entryDataRow(key string, at rule.Position, name rule.Digest) string {
	row := digest.Of("version", key, format.PositionText(at), string(name[:]))
	return string(row[:])
}

// addToHistory adds to history all that the entry has brought to light.
// It reports whether that changes the record's row.
func (s *MessageState) addToHistory(ruling *rule.Ruling) (changed bool) {
	keepsHistory := s.writeSet.ns.Options.History
	wasInHistory := s.record.InHistory
	changed = wasInHistory != keepsHistory
	s.record.InHistory = keepsHistory
	if !keepsHistory {
		return changed
	}
	s.skipEntryListRead()
	if changed { // history has been turned on since the last message
		for slot := range s.record.Slots() {
			s.addHeadToHistory(slot.Group, &slot.Head)
		}
	}
	s.addAdoptedHeadsToHistory()
	if known := &s.Known.Record.Head; ruling.Verdict == rule.Stale && isDeletedBySnapshot(*known) {
		// That delete may have been left out as a repeat, and may now be the first after this entry.
		s.addHeadToHistory("", known)
	}
	name := s.addEntryToHistory(ruling)
	s.addSettledTiesToHistory()
	return s.logChanges(ruling, name, wasInHistory) || changed
}

// addAdoptedHeadsToHistory adds the heads that the caller has put in Known from the service's own row.
func (s *MessageState) addAdoptedHeadsToHistory() {
	known := &s.Known.Record
	if known.Head.Exists() && !known.Head.IsAt(s.record.Head.Position) {
		s.addHeadToHistory("", &known.Head)
	}
	for i := range known.Groups {
		g := &known.Groups[i]
		if !g.Contenders[0].IsExisting() {
			continue
		}
		if stored := s.record.SlotOf(g.Name); stored == nil || !stored.Head.IsAt(g.Position) {
			s.addHeadToHistory(g.Name, &g.Head)
		}
	}
}

// addEntryToHistory returns the name of the row, if it writes the entry's own message.
func (s *MessageState) addEntryToHistory(ruling *rule.Ruling) (name rule.Digest) {
	e := s.entry
	perField := s.writeSet.ns.Schema.Granularity.PerField
	switch {
	case s.repeatsSnapshotDelete(ruling): // a reader of history works it out from the list of snapshots
	case e.Decision.OfRecord():
		if ruling.Verdict == rule.Applied {
			group := e.Decision.FieldGroup
			decided := ruling.Record()
			s.writeSet.putChoiceInHistory(e.Key, group, new(decided.Find(group)))
		}
	case ruling.Finality == rule.FollowsFinal: // it counts only if a reviewer applies it
	case e.Rewinds && !e.Revives && ruling.Finality != rule.DeletesFinally: // it was added when it first came
	case perField && len(e.Parts) == 0 && !e.Deleted: // it sets no field
	default:
		v := s.ownVersion()
		v.AnyCase = false
		s.stampFinality(&v, ruling)
		name = versionName(&e.Contender, "")
		if perField && e.Revives { // its case may have only some parts, which must not replace those that came first
			name = digest.Of(string(name[:]), strconv.FormatUint(v.FinalDeletes, 10))
		}
		s.writeSet.putHistory(e.Key, &v, name)
	}
	return name
}

// ownVersion returns the entry as history has it.
func (s *MessageState) ownVersion() format.HistoryEntry {
	v := format.HistoryEntry{Position: s.entry.Position, Contender: s.entry.Contender, Parts: s.parts}
	if s.writeSet.ns.Schema.Granularity.PerField {
		v.Data = nil // the parts have it
	}
	return v
}

func versionName(c *rule.Contender, group string) rule.Digest {
	if c.Revisable { // two revisions may have the same content, with another message between them
		return digest.Of(c.ID, c.Source, string(c.Content[:]), group, strconv.FormatInt(c.Seq.N, 10))
	}
	return digest.Of(c.ID, c.Source, string(c.Content[:]), group)
}

func (s *MessageState) addHeadToHistory(group string, head *rule.Head) {
	s.writeSet.putHeadInHistory(s.entry.Key, group, head, s.record.Finality.Deletes)
}

func (s *WriteSet) putHeadInHistory(key, group string, head *rule.Head, finalDeletes uint64) {
	for _, v := range s.versionsOfHead(group, head) {
		v.FinalDeletes = finalDeletes
		name := versionName(&v.Contender, group)
		if v.Chosen {
			name = choiceName(&v, group)
		}
		s.putHistory(key, &v, name)
	}
}

// versionsOfHead returns a head's contenders with their data, and then the choice among them, if any.
func (s *WriteSet) versionsOfHead(group string, head *rule.Head) []format.HistoryEntry {
	var versions []format.HistoryEntry
	for i := range head.Contenders {
		c := &head.Contenders[i]
		isUnknown := c.Origin == rule.ExistingUnread || (c.DataDropped && s.ns.Options.History)
		if c.Origin == rule.Merged || isUnknown || s.hasDamagedData(c) {
			continue
		}
		v := s.versionOf(c, group, head.Position)
		if group == "" && c.Origin == rule.Existing && s.ns.Schema.Granularity.PerField {
			v.Origin = rule.Implied // it is only for the fields that the row lacks
		}
		versions = append(versions, v)
	}
	if (head.Held || head.Settled) && head.Tied() && !s.hasDamagedData(head.Standing()) {
		versions = append(versions, s.choiceOf(group, head))
	}
	return versions
}

// putChoiceInHistory records that a reviewer or the tie rule has chosen the content that stands in a head.
func (s *WriteSet) putChoiceInHistory(key, group string, head *rule.Head) {
	if s.hasDamagedData(head.Standing()) {
		return
	}
	choice := s.choiceOf(group, head)
	s.putHistory(key, &choice, choiceName(&choice, group))
}

// versionOf returns the history entry of a contender in a group's head, with its data.
func (s *WriteSet) versionOf(c *rule.Contender, group string, at rule.Position) format.HistoryEntry {
	v := format.HistoryEntry{Position: at, Contender: *c}
	v.Data = s.data(c)
	v.DataRow = ""
	v.WholeRow = false // it is only one group of that
	if group != "" {
		v.Parts = []rule.Part{{Group: group, Content: c.Content, Data: v.Data}}
		v.Data = nil
	}
	return v
}
