package query

import (
	"context"
	"slices"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
)

// ErrorGroup is the open cases whose reasons have one format.ErrorPattern.
type ErrorGroup struct {
	ID      rule.Digest
	Count   int
	AtLeast bool // counting stopped at Count

	Oldest format.Position // of its oldest case
	Shard  int             // that has that case
}

// ErrorGroups returns the groups, in order of ID. It stops early, with more set,
// if there are so many that reading on would be slow. enough is as for Count.
func (q Reader) ErrorGroups(ctx context.Context, enough int) (groups []ErrorGroup, more bool, err error) {
	// A group may have millions of cases. So it reads short pages, skips the
	// rest of the group that each one ends in, and has the store count those groups.
	const maxPages, pageSize = 40, 64
	span := format.GroupsSpan()
	span.Limit = pageSize
	var skipped []int // indexes of groups
	for range maxPages {
		rows, err := state.ScanMending(ctx, q.ns, span, decodeGroupRow, q.mendIndexRow)
		if err != nil {
			return nil, false, err
		}
		groups = addToGroups(groups, rows)
		more = len(rows) == pageSize
		if !more {
			break
		}
		last := len(groups) - 1
		skipped = append(skipped, last)
		span.From = string(format.InGroup(groups[last].ID)) + "\xff"
	}

	ranges := make([]Range, len(skipped))
	for i, group := range skipped {
		ranges[i] = Range{Index: format.InGroup(groups[group].ID), State: format.StateOpen}
	}
	counts, err := q.Count(ctx, ranges, enough)
	if err != nil {
		return nil, false, err
	}
	for i, group := range skipped {
		groups[group].Count = counts[i]
		groups[group].AtLeast = counts[i] == enough
	}
	for i := range groups {
		groups[i].Shard = q.ns.Shard
	}
	closedMeanwhile := func(g ErrorGroup) bool { return g.Count == 0 }
	return slices.DeleteFunc(groups, closedMeanwhile), more, nil
}

type groupRow struct {
	group    rule.Digest
	position format.Position
}

func decodeGroupRow(row storage.Row) (groupRow, error) {
	group, position, err := format.ParseGroupRow(row.Key)
	return groupRow{group, position}, err
}

// addToGroups counts rows of the index, which are in order of group and then oldest first.
func addToGroups(groups []ErrorGroup, rows []groupRow) []ErrorGroup {
	for _, row := range rows {
		if len(groups) == 0 || groups[len(groups)-1].ID != row.group {
			groups = append(groups, ErrorGroup{ID: row.group, Oldest: row.position})
		}
		groups[len(groups)-1].Count++
	}
	return groups
}
