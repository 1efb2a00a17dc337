package state

import (
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
)

// FinalDeleteFilter takes out of a record's history the updates that were stored, and then undone by a final delete
// that came late. So history is as it would be had that delete come in order, and kept them out.
type FinalDeleteFilter struct {
	Latest uint64 // the highest HistoryEntry.FinalDeletes of those that have been passed
}

// Filter returns the entries that count. It is given them in order, and all those of one position in one call.
func (f *FinalDeleteFilter) Filter(entries []format.HistoryEntry) []format.HistoryEntry {
	kept := entries[:0]
	var at rule.Position
	for i, v := range entries {
		if i == 0 || !v.IsAt(at) {
			at = v.Position
			f.pass(entries[i:], at)
		}
		if v.IsFinal { // an update that is left at its position was applied in spite of it, and must outrank it
			v.Origin = rule.Implied
		}
		isDelete := v.Deleted && len(v.Parts) == 0
		if isDelete || v.Chosen || v.FinalDeletes >= f.Latest {
			kept = append(kept, v)
		}
	}
	return kept
}

// pass notes the final deletes among the first entries, as far as those are at a position.
func (f *FinalDeleteFilter) pass(entries []format.HistoryEntry, at rule.Position) {
	for i := 0; i < len(entries) && entries[i].IsAt(at); i++ {
		if entries[i].IsFinal {
			f.Latest = max(f.Latest, entries[i].FinalDeletes)
		}
	}
}
