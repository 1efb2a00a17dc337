package state

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// Reset deletes all of a handler's state, even if that cannot be read or is half restored.
// It deletes nothing while a shard, or the list of handlers, is down.
func Reset(ctx context.Context, driver storage.Driver, name string) error {
	origin, err := Locate(ctx, driver, name)
	if err != nil {
		return err
	}
	others, err := otherShardLocations(ctx, driver, origin)
	if err != nil {
		return err
	}
	exists, err := anyHasState(ctx, driver, append([]string{origin}, others...))
	if err != nil {
		return err
	}
	if !exists {
		return fmt.Errorf("%w: %q", ErrNoHandler, name)
	}
	if err := keepListed(ctx, driver, name); err != nil {
		return err
	}
	if err := emptyShards(ctx, driver, origin, others); err != nil {
		return err
	}

	if err := setListed(ctx, driver, name, false); err != nil {
		return err
	}
	identity, err := unguardedRows(driver, origin).Get(ctx, format.IdentityRef)
	if identity.Value != nil { // a consumer has created it again meanwhile
		return setListed(ctx, driver, name, true)
	}
	return err
}

// emptyShards empties shard 0 last. Until then that is marked as an unfinished restore is, so
// that if this is interrupted, no consumer starts with some shards empty and others not.
func emptyShards(ctx context.Context, driver storage.Driver, first string, others []string) error {
	if len(others) > 0 {
		closed := storage.Set(format.IdentityRef, newIdentity(format.Schema{}, true))
		if err := dropKeepingName(ctx, driver, first, closed); err != nil {
			return err
		}
	}
	for _, location := range append(slices.Clip(others), first) {
		if err := dropKeepingName(ctx, driver, location); err != nil {
			return inShardAt(location, err)
		}
		if err := acceptReset(ctx, unguardedRows(driver, location)); err != nil {
			return inShardAt(location, err)
		}
	}
	return nil
}

// anyHasState reports whether any of the locations has an identity. It fails unless it can read them all.
func anyHasState(ctx context.Context, driver storage.Driver, locations []string) (has bool, _ error) {
	for _, location := range locations {
		identity, err := unguardedRows(driver, location).Get(ctx, format.IdentityRef)
		if err != nil {
			return false, inShardAt(location, err)
		}
		has = has || identity.Value != nil
	}
	return has, nil
}

// otherShardLocations returns where a handler may have rows, besides first, which is the location of its shard 0.
// If that has been lost or damaged, or is being restored or migrated, it looks for each possible number of shards.
func otherShardLocations(ctx context.Context, driver storage.Driver, first string) (locations []string, _ error) {
	ns, err := findAt(ctx, driver, first, first)
	switch {
	case err == nil && !ns.restoring && ns.MigratingTo == nil:
		return shardLocationsAfter(first, ns.Schema.ShardCount()), nil
	case ns == nil && !errors.Is(err, ErrNoHandler):
		return nil, err
	}
	for count := 2; count <= format.MaxShards; count++ {
		candidates := shardLocationsAfter(first, count)
		for _, location := range candidates {
			values, err := driver.Get(ctx, location, []storage.Ref{format.IdentityRef, format.LossRef})
			if err != nil {
				return nil, err
			}
			if values[0] != nil || values[1] != nil {
				locations = append(locations, candidates...)
				break
			}
		}
	}
	return locations, nil
}

func shardLocationsAfter(first string, count int) (locations []string) {
	for shard := 1; shard < count; shard++ {
		locations = append(locations, storage.ShardNamespace(first, shard, count))
	}
	return locations
}

// inShardAt is InShard for a location. That of shard 0 does not show whether there are others.
func inShardAt(location string, err error) error {
	_, shard, count := storage.SplitShardNamespace(location)
	return InShard(shard, count, err)
}
