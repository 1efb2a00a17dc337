package state

import (
	"cmp"
	"slices"
	"strings"

	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/wire"
)

// A message that loses to a fast clock, or to a final delete, gets a case.
// It is the entry itself, or an earlier message that the entry displaces from the record's heads.

// loser returns the message that had some places at a position, or the entry if there are none. It returns
// nil if the message's data is damaged, and opens a case about that. why completes "The message ...".
func (s *MessageState) loser(displaced []rule.Place, at rule.Position, why string) *Entry {
	if len(displaced) == 0 {
		return s.entry
	}
	for i := range displaced {
		if c := &displaced[i].Contender; s.writeSet.hasDamagedData(c) {
			s.writeSet.openDamageCase(damageReport{
				what:        "the data of message " + redact.Quote(c.ID),
				consequence: "The message " + why + ", and cannot be judged again. Have its source send the record anew.",
				key:         s.entry.Key,
				id:          c.ID,
			})
			return nil
		}
	}
	return s.displacedEntry(displaced, at)
}

// displacedEntry puts a message together again from its places in the record's heads.
// Under PerField it has only the groups that it has just lost.
func (s *MessageState) displacedEntry(places []rule.Place, at rule.Position) *Entry {
	first := &places[0]
	message := first.Contender
	message.Content = cmp.Or(message.Whole, message.Content)
	message.Whole = rule.Digest{}
	message.Data = s.writeSet.data(&first.Contender)
	message.DataRow = ""
	message.WholeRow = false // it may have lost other groups before

	var parts []rule.Part
	if first.Group != "" && message.Content != wire.DeletedContent {
		message.Data = nil
		message.Deleted = false
		for i := range places {
			place := &places[i]
			part := rule.Part{Group: place.Group, Content: place.Content, Data: s.writeSet.data(&place.Contender)}
			parts = append(parts, part)
			if len(part.Data) > 0 {
				message.Data = wire.Join(message.Data, part.Data)
			}
		}
		message.Data = wire.MergeParents(message.Data, &s.writeSet.ns.Schema.Granularity)
		if message.Data == nil {
			message.Data = []byte("{}")
		}
	}
	e := newEntry(s.entry.Key, at, message)
	e.setParts(parts)
	e.RemovedFields = wire.RemovedHeader(s.removedByRestoring(&e), e.Data)
	return &e
}

// removedByRestoring returns the fields that putting a displaced message back would remove from the groups that it sets.
// Heads keep no header, so these stand in for its Removed-Fields if a migration splits those groups.
func (s *MessageState) removedByRestoring(displaced *Entry) (lost []wire.FieldPath) {
	granularity := &s.writeSet.ns.Schema.Granularity
	if !granularity.PerField {
		return wire.LostFields(s.entry.Data, displaced.Data)
	}
	named := map[string]bool{}
	for field, group := range granularity.GroupOf {
		if _, found := rule.FindPart(displaced.Parts, group); found {
			named[field] = true
		}
	}
	for _, part := range displaced.Parts {
		if i, found := rule.FindPart(s.entry.Parts, part.Group); found {
			lost = append(lost, wire.LostFields(s.entry.Parts[i].Data, part.Data)...)
		}
	}
	hasOtherGroups := func(path wire.FieldPath) bool { return granularity.Parents[strings.Join(path, ".")] }
	return append(slices.DeleteFunc(lost, hasOtherGroups), wire.LackedFields(named, displaced.Data)...)
}
