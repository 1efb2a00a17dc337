package state

import (
	"context"
	"errors"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// FindAnyShard is Find, except that it opens another shard while shard 0 is down. If it can open none, the error is a Gap.
func FindAnyShard(ctx context.Context, driver storage.Driver, name string) (*Namespace, error) {
	ctx, gaps := AllowGaps(ctx)
	gap, isKnown := gaps.find(name, 0)
	if !isKnown {
		opening, cancel := leavingTime(ctx)
		defer cancel()
		ns, err := Find(opening, driver, name)
		if !isOutage(ctx, err) || isUnopened(err) {
			return ns, err
		}
		gap = Gap{Handler: name, Err: err, other: findWithoutFirstShard(ctx, driver, name, err)}
		if gap.other != nil {
			gap.Err = InShard(0, gap.other.Schema.ShardCount(), err)
		}
		gaps.add(gap)
	}
	if gap.other == nil {
		return nil, gap
	}
	return gap.other, nil
}

// findWithoutFirstShard returns nil if it finds no shard. findErr is why Find has failed.
func findWithoutFirstShard(ctx context.Context, driver storage.Driver, name string, findErr error) *Namespace {
	const limit = 15 * time.Second // a store that does not answer at all would otherwise time out for each location
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	ctx, cancel = leavingTime(ctx)
	defer cancel()

	first := name
	if unread, isAlias := errors.AsType[unreadOriginError](findErr); isAlias {
		first = unread.origin
	}
	location, origin := locateOtherShard(ctx, driver, first)
	if location != "" && origin != first { // it has only an alias
		location, _ = locateOtherShard(ctx, driver, origin)
	}
	if location == "" {
		return nil
	}
	ns, err := findAt(ctx, driver, name, location)
	if err != nil || ns.restoring || ns.MigratingTo != nil {
		return nil
	}
	return ns
}

// locateOtherShard returns a location of a name's later shards that has an identity, and the origin that this shows.
// The locations depend on the number of shards, so it asks all at once. One that has no identity rules its number
// out, so that a handler without shards need not wait for the node that is down.
func locateOtherShard(ctx context.Context, driver storage.Driver, name string) (location, origin string) {
	type answer struct {
		count            int
		location, origin string
		err              error
	}
	answers := make(chan answer, format.MaxShards*format.MaxShards)
	awaited := map[int]int{} // for each number of shards that is still possible, the answers to come
	for count := 2; count <= format.MaxShards; count++ {
		for _, location := range shardLocationsAfter(name, count) {
			awaited[count]++
			go func() {
				row, err := unguardedRows(driver, location).Get(ctx, format.IdentityRef)
				answers <- answer{count, location, originIn(row.Value, name), err}
			}()
		}
	}
	for len(awaited) > 0 {
		switch a := <-answers; {
		case a.origin != "":
			return a.location, a.origin
		case a.err != nil && awaited[a.count] > 1:
			awaited[a.count]--
		default:
			delete(awaited, a.count)
		}
	}
	return "", ""
}

// FindShardOf opens the shard that has a key, of the handler that ns is a shard of. For no key, the ID decides.
func (ns *Namespace) FindShardOf(ctx context.Context, key, id string) (*Namespace, error) {
	return ns.FindShard(ctx, format.ShardOf(key, id, ns.Schema.ShardCount()))
}

// NameShard says which shard some text is about, if the handler has several.
func (ns *Namespace) NameShard(text string) string {
	return InShard(ns.Shard, ns.Schema.ShardCount(), errors.New(text)).Error()
}
