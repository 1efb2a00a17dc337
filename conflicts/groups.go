package conflicts

import (
	"cmp"
	"context"
	"encoding/hex"
	"slices"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/query"
	"github.com/lastword/lastword/internal/state"
)

// ErrorGroup is a handler's open failed, invalid or undeliverable cases whose errors are alike.
type ErrorGroup struct {
	// ID and Handler select its cases in a [Filter].
	ID, Handler string

	Kind  Kind
	Count int

	// AtLeast says that Count may be too low.
	AtLeast bool

	// Pattern is the error's first line, without values, numbers, files, addresses and IDs.
	// Example is the whole error of the oldest case.
	Pattern, Example string
}

// ErrorGroups returns up to 100 groups, largest first, of the named handler or of all if the name
// is empty. more reports that there are others. It reads at most 40 large groups and 2,500 small
// ones of each handler's shards, so beyond that it may miss some of the largest.
// enough limits the counting, as for [Queue.CountUpTo].
func (q *Queue) ErrorGroups(
	ctx context.Context,
	handler string,
	enough int,
) (groups []ErrorGroup, more bool, err error) {
	states, err := q.handlerStates(ctx, handler)
	for _, shards := range states {
		found, hasMore, err := errorGroupsOf(ctx, shards, max(enough, 0))
		if err != nil {
			return nil, false, err
		}
		groups = append(groups, found...)
		more = more || hasMore
	}
	slices.SortStableFunc(groups, func(a, b ErrorGroup) int { return cmp.Compare(b.Count, a.Count) })
	return groups[:min(len(groups), maxErrorGroups)], more || len(groups) > maxErrorGroups, err
}

const maxErrorGroups = 100

// errorGroupsOf returns the largest groups of one handler.
func errorGroupsOf(
	ctx context.Context, shards []*state.Namespace, enough int,
) (groups []ErrorGroup, more bool, _ error) {
	found, more, err := query.ErrorGroupsOf(ctx, shards, enough)
	if err != nil {
		return nil, false, err
	}
	more = more || len(found) > maxErrorGroups
	slices.SortStableFunc(found, func(a, b query.ErrorGroup) int { return cmp.Compare(b.Count, a.Count) })
	found = found[:min(len(found), maxErrorGroups)]

	examples := map[string]*format.Case{} // by ID
	for _, ns := range shards {
		var ids []string
		for _, g := range found {
			if g.Shard == ns.Shard {
				ids = append(ids, g.Oldest.CaseID())
			}
		}
		cases, err := ns.Cases(ctx, ids)
		if err != nil {
			return nil, false, err
		}
		for i, c := range cases {
			examples[ids[i]] = c
		}
	}
	for _, g := range found {
		if c := examples[g.Oldest.CaseID()]; c != nil {
			groups = append(groups, ErrorGroup{
				ID: hex.EncodeToString(g.ID[:]), Handler: shards[0].Name, Kind: Kind(c.Kind),
				Count: g.Count, AtLeast: g.AtLeast, Pattern: c.ErrorPattern(), Example: c.Reason,
			})
		}
	}
	return groups, more, nil
}
