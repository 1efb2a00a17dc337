package state

import (
	"context"
	"errors"
	"fmt"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// ErrNoShard says that a handler exists, and one of its shards does not.
var ErrNoShard = errors.New("the store has no state for it: it has been lost, or the handler's first start was interrupted")

// Shards are all of a handler's shards, in order. A handler without Config.Shards has one.
type Shards []*Namespace

// Of returns the shard that has a key. For a message with no key, its ID decides.
func (s Shards) Of(key, id string) *Namespace { return s[format.ShardOf(key, id, len(s))] }

// FindShards is Find for all of a handler's shards. It fails unless it can open each.
func FindShards(ctx context.Context, driver storage.Driver, name string) (Shards, error) {
	first, err := Find(ctx, driver, name)
	if err != nil {
		return nil, err
	}
	return first.Shards(ctx)
}

// Shards opens all the shards of the handler that ns is a shard of, with its options. It writes nothing.
func (ns *Namespace) Shards(ctx context.Context) (Shards, error) {
	shards := make(Shards, ns.Schema.ShardCount())
	for i := range shards {
		var err error
		shards[i], err = ns.FindShard(ctx, i)
		if err != nil {
			return nil, err
		}
	}
	return shards, nil
}

// FindShard opens one shard of the handler that ns is a shard of, with its options. It writes nothing.
// Its error names the shard.
func (ns *Namespace) FindShard(ctx context.Context, shard int) (*Namespace, error) {
	other, err := ns.findShardToMigrate(ctx, shard)
	if err == nil && other.MigratingTo != nil {
		return nil, InShard(shard, ns.Schema.ShardCount(), ErrMigrating)
	}
	return other, err
}

func (ns *Namespace) findShardToMigrate(ctx context.Context, shard int) (*Namespace, error) {
	if shard == ns.Shard {
		return ns, nil
	}
	other, err := findAt(ctx, ns.Driver, ns.Name, ns.ShardLocation(shard))
	switch {
	case errors.Is(err, ErrNoHandler):
		err = ErrNoShard
	case err == nil && other.restoring:
		err = ErrRestoring
	}
	if err != nil {
		return nil, InShard(shard, ns.Schema.ShardCount(), err)
	}
	other.Options = ns.Options
	return other, nil
}

// ShardLocation returns the Location of one shard of the handler that ns is a shard of.
func (ns *Namespace) ShardLocation(shard int) string {
	first, _, _ := storage.SplitShardNamespace(ns.Location)
	return storage.ShardNamespace(first, shard, ns.Schema.ShardCount())
}

// InShard says which of count shards an error is about, if there are several.
func InShard(shard, count int, err error) error {
	if err == nil || count <= 1 {
		return err
	}
	return fmt.Errorf("shard %d of %d: %w", shard, count, err)
}
