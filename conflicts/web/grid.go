package web

import (
	"slices"
	"strings"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/conflicts"
)

// grid is messages side by side, field by field.
type grid struct {
	Columns   []column
	Rows      []row
	Differing int
	Hidden    int // fields that there is no room for

	// Choosing says that it has the controls to pick and to merge.
	Choosing bool
}

type column struct {
	bus.Message
	Stands   bool
	Download string // may be empty
}

type row struct {
	Index   int // in the comparison
	Name    string
	Differs bool
	Cells   []cell // only one, unless it differs

	TakesText bool   // as the reviewer's own value; otherwise JSON
	Own       string // that value, if the form has come back
	OwnChosen bool
}

type cell struct {
	value
	Unlike bool // the standing contender's
	Chosen bool
}

// gridOf keeps a page small however large the messages are, by showing fewer
// fields, those that differ first, and less of each value.
func gridOf(messages []bus.Message, standing int, comparison conflicts.Comparison) grid {
	const mostCells, mostCharacters, leastPerCell, mostPerCell = 5000, 500_000, 80, 2000
	var g grid
	for i, m := range messages {
		g.Columns = append(g.Columns, column{Message: m, Stands: len(messages) > 1 && i == standing})
	}
	for _, f := range comparison {
		if f.Differs() {
			g.Differing++
		}
	}
	perCell := min(max(mostCharacters/max(len(comparison)+g.Differing*len(messages), 1), leastPerCell), mostPerCell)
	roomForDiffering := min(g.Differing, mostCells/len(messages))
	roomForSame := mostCells/10 - min(roomForDiffering, mostCells/10)

	for index, f := range comparison {
		r := row{Index: index, Name: strings.Join(f.Path, " › "), Differs: f.Differs(), TakesText: takesText(f)}
		room, values := &roomForSame, f.Values[:1]
		if r.Differs {
			room, values = &roomForDiffering, f.Values
		}
		if *room--; *room < 0 {
			g.Hidden++
			continue
		}
		for i, v := range values {
			r.Cells = append(r.Cells, cell{valueOf(v, perCell), f.Variants[i] != f.Variants[standing], i == standing})
		}
		g.Rows = append(g.Rows, r)
	}
	return g
}

// takesText spares a reviewer the quotes, where the field is a string in every message that has it.
func takesText(f conflicts.Field) bool {
	return !slices.ContainsFunc(f.Values, func(v []byte) bool { return len(v) > 0 && v[0] != '"' && string(v) != "null" })
}
