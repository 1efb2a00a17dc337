package state

import (
	"context"
	"errors"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// These methods are for shard 0 of a handler whose number of shards is changed.
// It is the only namespace that the old shards and the new ones have in common.

// NewShardLocation returns the Location that a shard is to have.
func (ns *Namespace) NewShardLocation(shard int) string {
	return storage.ShardNamespace(ns.Location, shard, ns.MigratingTo.ShardCount())
}

// CreateNewShard makes a shard that is empty, and is being migrated. It leaves one that this migration has made.
func (ns *Namespace) CreateNewShard(ctx context.Context, shard int) error {
	identity, err := format.DecodeIdentity(ns.Guard.Value)
	if err != nil {
		return err
	}
	identity.Schema = *ns.MigratingTo
	location := ns.NewShardLocation(shard)

	found, err := findAt(ctx, ns.Driver, ns.Name, location)
	switch {
	case errors.Is(err, ErrNoHandler):
		if _, err := ns.getVerified(ctx); err != nil { // nothing would open or drop a shard made after a reset
			return err
		}
		_, err = createAt(ctx, ns.Driver, location, identity.Encode())
	case found != nil && found.epoch != ns.epoch: // it has outlasted the rest of an earlier state
		err = ns.dropOtherShard(ctx, location, storage.Set(format.IdentityRef, identity.Encode()))
	}
	return err
}

// DropOldShards deletes the old shards but the first. It stops if the
// migration has been overtaken, since their locations may then be in use again.
func (ns *Namespace) DropOldShards(ctx context.Context) error {
	for _, location := range shardLocationsAfter(ns.Location, ns.Schema.ShardCount()) {
		if err := ns.dropOtherShard(ctx, location); err != nil {
			return err
		}
	}
	return nil
}

// FindNewShard opens a shard that CreateNewShard has made. It writes nothing.
func (ns *Namespace) FindNewShard(ctx context.Context, shard int) (*Namespace, error) {
	found, err := findAt(ctx, ns.Driver, ns.Name, ns.NewShardLocation(shard))
	if errors.Is(err, ErrNoHandler) {
		err = errors.New("the store has lost it during the migration; bring the store back as it was, " +
			`or run "lastword reset" and restore a backup`)
	}
	return found, InShard(shard, ns.MigratingTo.ShardCount(), err)
}
