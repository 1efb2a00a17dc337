package state

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// ErrExists refuses to restore over a handler's state.
var ErrExists = errors.New("the store already has the handler")

// BeginRestore returns count empty shards, each of which nobody else can open until its FinishRestore is called.
// That of shard 0 must be called last. It takes the place of an unfinished restore, whose writes then fail
// with storage.ErrEmptied.
func BeginRestore(ctx context.Context, driver storage.Driver, name string, count int) (Shards, error) {
	if _, err := find(ctx, driver, name); errors.Is(err, ErrNoHandler) { // perhaps only shard 0 has been lost
		if err := checkNoOtherShard(ctx, driver, name); err != nil {
			return nil, err
		}
	}
	first, err := beginRestoreOfFirst(ctx, driver, name)
	if err != nil {
		return nil, err
	}
	leftovers, err := otherShardLocations(ctx, driver, first.Location)
	if err != nil {
		return nil, err
	}
	for _, location := range leftovers {
		if err := first.dropOtherShard(ctx, location); err != nil {
			return nil, err
		}
	}

	shards := Shards{first}
	for _, location := range shardLocationsAfter(first.Location, count) {
		closed := storage.Set(format.IdentityRef, newIdentity(format.Schema{}, true))
		err := first.dropOtherShard(ctx, location, closed)
		if err == nil {
			err = driver.Check(ctx, location)
		}
		if err != nil {
			return nil, inShardAt(location, err)
		}
		shards = append(shards, newNamespace(driver, location, closed.Row))
	}
	return shards, nil
}

func checkNoOtherShard(ctx context.Context, driver storage.Driver, name string) error {
	origin, err := Locate(ctx, driver, name)
	if err != nil {
		return err
	}
	others, err := otherShardLocations(ctx, driver, origin)
	if err != nil {
		return err
	}
	exists, err := anyHasState(ctx, driver, others)
	if exists {
		return fmt.Errorf("%w %s, apart from its shard 0", ErrExists, name)
	}
	return err
}

// dropOtherShard is for shard 0 of a restore or a migration, and does nothing if that has been overtaken.
func (ns *Namespace) dropOtherShard(ctx context.Context, location string, instead ...storage.Write) error {
	if _, err := ns.getVerified(ctx); err != nil {
		return err
	}
	return ns.Driver.Drop(ctx, location, format.Tables(), instead...)
}

func beginRestoreOfFirst(ctx context.Context, driver storage.Driver, name string) (*Namespace, error) {
	identity := newIdentity(format.Schema{}, true)
	for {
		ns, err := find(ctx, driver, name)
		switch {
		case errors.Is(err, ErrNoHandler):
			_, err = create(ctx, driver, name, identity)
		case err != nil:
			return nil, err
		case !ns.restoring:
			return nil, fmt.Errorf("%w %s", ErrExists, name)
		case bytes.Equal(ns.Guard.Value, identity):
			return ns, nil
		default:
			err = ns.replaceUnfinishedRestore(ctx, identity)
		}
		if err != nil {
			return nil, err
		}
	}
}

func (ns *Namespace) replaceUnfinishedRestore(ctx context.Context, identity []byte) error {
	// Changing the identity first keeps the earlier restore, if it is still going, from finishing just now.
	if err := ns.Rows.Write(ctx, storage.Set(format.IdentityRef, newIdentity(format.Schema{}, true))); err != nil {
		return err
	}
	// The namespace is never without an identity, or a consumer would start it empty.
	return dropKeepingName(ctx, ns.Driver, ns.Location, storage.Set(format.IdentityRef, identity))
}

// FinishRestore opens a namespace from BeginRestore to its consumers, under a new epoch.
func (ns *Namespace) FinishRestore(ctx context.Context, schema format.Schema) error {
	// To restore is to accept that what came after the backup is lost.
	err := changeLoss(ctx, ns.Rows, func(loss *checkpoint.Loss, now storage.Token) bool {
		loss.Accept(now)
		loss.RestoredAt = loss.AcceptedBefore
		return true
	})
	if err != nil {
		return err
	}
	identity := newIdentity(schema, false)
	return ns.Rows.Write(ctx, storage.Set(format.IdentityRef, identity), storage.Set(format.IdentityCopyRef, identity))
}
