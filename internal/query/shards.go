package query

import (
	"bytes"
	"context"
	"maps"
	"slices"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
)

// ReplicasOf is Reader.Replicas for a handler's shards. Of each replica it has the latest report to any of them.
func ReplicasOf(ctx context.Context, shards []*state.Namespace) (replicas []format.Replica, _ error) {
	for _, ns := range shards {
		reports, err := New(ns).Replicas(ctx)
		if err != nil {
			return nil, err
		}
		for _, r := range reports {
			i := slices.IndexFunc(replicas, func(other format.Replica) bool {
				return other.Name == r.Name && other.Queue == r.Queue
			})
			if i < 0 {
				replicas = append(replicas, r)
			} else if r.LastSeen.After(replicas[i].LastSeen) {
				replicas[i] = r
			}
		}
	}
	if len(shards) > 1 { // one shard has them in the order of their reports, whatever their clocks say
		slices.SortStableFunc(replicas, func(a, b format.Replica) int {
			return b.LastSeen.Add(-b.Ahead).Compare(a.LastSeen.Add(-a.Ahead))
		})
	}
	return replicas, nil
}

// ErrorGroupsOf is Reader.ErrorGroups for a handler's shards.
func ErrorGroupsOf(ctx context.Context, shards []*state.Namespace, enough int) (_ []ErrorGroup, more bool, _ error) {
	byID := map[rule.Digest]ErrorGroup{}
	var lastRead []ErrorGroup // of each shard that has more
	for _, ns := range shards {
		found, hasMore, err := New(ns).ErrorGroups(ctx, enough)
		if err != nil {
			return nil, false, err
		}
		more = more || hasMore
		if hasMore && len(found) > 0 {
			lastRead = append(lastRead, found[len(found)-1])
		}
		for _, g := range found {
			byID[g.ID] = g.plus(byID[g.ID])
		}
	}
	compareIDs := func(a, b ErrorGroup) int { return bytes.Compare(a.ID[:], b.ID[:]) }
	groups := slices.SortedFunc(maps.Values(byID), compareIDs)
	for i, g := range groups {
		isUnreadSomewhere := slices.ContainsFunc(lastRead, func(last ErrorGroup) bool { return compareIDs(g, last) > 0 })
		groups[i].AtLeast = g.AtLeast || isUnreadSomewhere
	}
	return groups, more, nil
}

// plus adds another shard's part of the group, which may be zero.
func (g ErrorGroup) plus(other ErrorGroup) ErrorGroup {
	g.Count += other.Count
	g.AtLeast = g.AtLeast || other.AtLeast
	if other.Oldest != "" && other.Oldest < g.Oldest {
		g.Oldest = other.Oldest
		g.Shard = other.Shard
	}
	return g
}
