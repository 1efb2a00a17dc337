package query

import (
	"context"
	"slices"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/wire"
)

// Held is a message that a head, a tie or history holds. Per field, it may be put together from several of those.
type Held struct {
	format.HistoryEntry

	// dataRows has the DataRow of each of its Parts whose data has not been loaded, by group.
	dataRows map[string]string
}

// HeldMessages gathers messages, each once.
type HeldMessages struct {
	List []*Held
	byID map[heldID]*Held
}

type heldID struct {
	id string
	at string
}

// AddEntry adds an entry of history that is no choice.
func (h *HeldMessages) AddEntry(entry *format.HistoryEntry) *Held {
	id := heldID{rule.CanonicalID(entry.ID), format.PositionText(entry.Position)}
	held := h.byID[id]
	if held == nil {
		if h.byID == nil {
			h.byID = map[heldID]*Held{}
		}
		held = &Held{HistoryEntry: *entry, dataRows: map[string]string{}}
		held.Parts = nil
		h.byID[id] = held
		h.List = append(h.List, held)
	}
	for _, part := range entry.Parts {
		if i, found := rule.FindPart(held.Parts, part.Group); !found {
			held.Parts = slices.Insert(held.Parts, i, part)
		}
	}
	return held
}

// AddContenders adds those of a group's head or tie that are messages.
func (h *HeldMessages) AddContenders(group string, at rule.Position, contenders []rule.Contender) {
	for _, c := range contenders {
		if c.Origin == rule.Merged || c.IsExisting() || c.IsImpliedRemoval() {
			continue
		}
		entry := EntryOf(&c, group, at)
		held := h.AddEntry(&entry.HistoryEntry)
		if row := entry.dataRows[group]; row != "" {
			held.dataRows[group] = row
		}
	}
}

// EntryOf returns a contender of a group's head or tie, as history would have it.
func EntryOf(c *rule.Contender, group string, at rule.Position) *Held {
	held := &Held{HistoryEntry: format.HistoryEntry{Position: at, Contender: *c}}
	if group == "" || (c.Deleted && c.Whole == wire.DeletedContent) {
		return held
	}
	held.Parts = []rule.Part{{Group: group, Content: c.Content, Data: c.Data}}
	held.dataRows = map[string]string{group: c.DataRow}
	held.Deleted = false
	held.Data = nil
	held.DataRow = ""
	return held
}

// Load reads the data that a message keeps in rows of its own. Any that has gone, or is damaged, is left out.
func (q Reader) Load(ctx context.Context, held *Held) (err error) {
	load := func(name string, data *[]byte) {
		if name == "" || len(*data) > 0 || err != nil {
			return
		}
		var row storage.Row
		if row, err = q.ns.Rows.Get(ctx, format.DataRef(name)); err == nil {
			*data, _ = format.DecodeData(row.Value)
		}
	}
	load(held.DataRow, &held.Data)
	for i := range held.Parts {
		load(held.dataRows[held.Parts[i].Group], &held.Parts[i].Data)
	}
	return err
}

// MessageOfEntry returns an entry as a message, with its parts put together.
func (q Reader) MessageOfEntry(key string, entry *format.HistoryEntry) bus.Message {
	m := format.MessageOf(&entry.Contender, key, entry.Position)
	if len(entry.Parts) == 0 {
		return m
	}
	m.Data = nil
	for i := range entry.Parts {
		if len(entry.Parts[i].Data) > 0 {
			m.Data = wire.Join(m.Data, entry.Parts[i].Data)
		}
	}
	m.Data = wire.MergeParents(m.Data, &q.ns.Schema.Granularity)
	return m
}
