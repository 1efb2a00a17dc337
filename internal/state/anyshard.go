package state

import (
	"context"
	"errors"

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
		gap = Gap{Handler: name, Err: err, other: findWithoutFirstShard(ctx, driver, name)}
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

// findWithoutFirstShard returns nil if it finds no shard. Their locations depend on their number, so it tries
// each number, and of each the shard that a cluster keeps furthest from shard 0.
func findWithoutFirstShard(ctx context.Context, driver storage.Driver, name string) *Namespace {
	ctx, cancel := leavingTime(ctx)
	defer cancel()
	results := make(chan *Namespace, format.MaxShards-1)
	for count := 2; count <= format.MaxShards; count++ {
		go func() { results <- findIfOpen(ctx, driver, name, count/2, count) }()
	}
	for range cap(results) {
		if ns := <-results; ns != nil {
			return ns
		}
	}
	return nil
}

// findIfOpen returns nil unless a handler has count shards, of which the given one can be read.
func findIfOpen(ctx context.Context, driver storage.Driver, name string, shard, count int) *Namespace {
	row, err := unguardedRows(driver, storage.ShardNamespace(name, shard, count)).Get(ctx, format.IdentityRef)
	origin := originIn(row.Value, name)
	if err != nil || origin == "" {
		return nil
	}
	ns, err := findAt(ctx, driver, name, storage.ShardNamespace(origin, shard, count))
	if err != nil || ns.restoring || ns.MigratingTo != nil {
		return nil
	}
	return ns
}

// FindShardOf opens the shard that has a key, of the handler that ns is a shard of. For no key, the ID decides.
func (ns *Namespace) FindShardOf(ctx context.Context, key, id string) (*Namespace, error) {
	return ns.FindShard(ctx, format.ShardOf(key, id, ns.Schema.ShardCount()))
}

// NameShard says which shard some text is about, if the handler has several.
func (ns *Namespace) NameShard(text string) string {
	return InShard(ns.Shard, ns.Schema.ShardCount(), errors.New(text)).Error()
}
