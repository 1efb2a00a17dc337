package state

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// A new handler's shards are created in order, and then each gets the copy of its identity, again from shard 0 on.
// So once any shard has that copy, one that is missing has been lost, and refuses to run even with no broker to ask.

// OpenShard is Open for one of the schema's shards. Once the handler has been created, it needs no other shard.
func OpenShard(
	ctx context.Context, driver storage.Driver, name string, shard int, schema format.Schema, options Options,
) (*Namespace, error) {
	if shard == 0 {
		return Open(ctx, driver, name, schema, options)
	}
	origin, err := locateForShard(ctx, driver, name, shard, schema.ShardCount())
	if err != nil {
		return nil, err
	}
	location := storage.ShardNamespace(origin, shard, schema.ShardCount())
	if err := driver.Check(ctx, location); err != nil {
		return nil, err
	}
	ns, err := findAt(ctx, driver, name, location)
	isUsed := false
	if err == nil {
		isUsed, err = ns.hasIdentityCopy(ctx)
	}
	if !isUsed && (err == nil || errors.Is(err, ErrNoHandler)) { // only shard 0 can say that there are this many
		ns, err = Open(ctx, driver, name, schema, options)
		if err == nil {
			ns, err = ns.findOrCreateShard(ctx, shard, ns.refuseAsEmptied)
		}
	}
	switch {
	case err != nil:
		return nil, err
	case ns.restoring:
		return nil, fmt.Errorf("handler %s cannot be opened: %w", name, ErrRestoring)
	case ns.MigratingTo != nil:
		return nil, fmt.Errorf("handler %s cannot be opened: %w", name, ErrMigrating)
	}
	ns.Options = options
	if err := checkSchema(ns.Schema, schema); err != nil {
		return nil, err
	}
	return ns, ns.prepare(ctx)
}

// findOrCreateShard calls beforeCreating with the rows of a shard that is missing.
func (ns *Namespace) findOrCreateShard(
	ctx context.Context, shard int, beforeCreating func(context.Context, *storage.Client) error,
) (*Namespace, error) {
	other, err := ns.FindShard(ctx, shard)
	if !errors.Is(err, ErrNoShard) {
		return other, err
	}
	location := ns.ShardLocation(shard)
	if err := beforeCreating(ctx, unguardedRows(ns.Driver, location)); err != nil {
		return nil, err
	}
	if _, err := createAt(ctx, ns.Driver, location, newIdentity(ns.Schema, false)); err != nil {
		return nil, err
	}
	return ns.FindShard(ctx, shard)
}

// refuseAsEmptied stores a refusal in a shard's rows, unless an operator has accepted a loss since a migration made the shard.
func (ns *Namespace) refuseAsEmptied(ctx context.Context, rows *storage.Client) error {
	refusal := &checkpoint.Refusal{Reason: checkpoint.Emptied}
	if ns.movedMarks != nil {
		refusal.At = ns.movedMarks.At
	}
	return changeLoss(ctx, rows, func(loss *checkpoint.Loss, _ storage.Token) bool {
		if loss.Accepts(refusal.At) {
			return false
		}
		loss.Refuse(refusal)
		return true
	})
}

func (ns *Namespace) hasIdentityCopy(ctx context.Context) (bool, error) {
	row, err := ns.Rows.Get(ctx, format.IdentityCopyRef)
	return row.Value != nil, err
}

// createOtherShards completes a new handler before any shard of it is used. If ns
// turns out to have taken the place of a shard 0 that was lost, it has that refuse to run.
func (ns *Namespace) createOtherShards(ctx context.Context) error {
	if ns.Shard > 0 || ns.Schema.ShardCount() == 1 {
		return nil
	}
	if isUsed, err := ns.hasIdentityCopy(ctx); isUsed || err != nil {
		return err
	}
	othersAreUsed, err := ns.anyOtherShardIsUsed(ctx)
	if err != nil {
		return err
	}
	if othersAreUsed {
		if isUsed, err := ns.hasIdentityCopy(ctx); isUsed || err != nil { // another replica has just been through here
			return err
		}
		return ns.refuseAsEmptied(ctx, ns.Rows)
	}

	loss, err := ns.Loss(ctx)
	if err != nil {
		return err
	}
	shareReset := func(ctx context.Context, rows *storage.Client) error {
		if !loss.Reset {
			return nil
		}
		return acceptReset(ctx, rows) // the reset may have been of another number of shards
	}
	all := Shards{ns}
	for shard := 1; shard < ns.Schema.ShardCount(); shard++ {
		other, err := ns.findOrCreateShard(ctx, shard, shareReset)
		if err != nil {
			return err
		}
		all = append(all, other)
	}
	for _, shard := range all {
		if err := shard.keepIdentityCopy(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (ns *Namespace) anyOtherShardIsUsed(ctx context.Context) (bool, error) {
	for shard := 1; shard < ns.Schema.ShardCount(); shard++ {
		row, err := unguardedRows(ns.Driver, ns.ShardLocation(shard)).Get(ctx, format.IdentityCopyRef)
		if row.Value != nil || err != nil {
			return err == nil, InShard(shard, ns.Schema.ShardCount(), err)
		}
	}
	return false, nil
}

// keepListed is the function of that name for ns's handler. For one with
// shards it is only tried, since the list may be on a node that is down.
func (ns *Namespace) keepListed(ctx context.Context) error {
	if ns.Schema.ShardCount() == 1 {
		return keepListed(ctx, ns.Driver, ns.Name)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = keepListed(ctx, ns.Driver, ns.Name) // the next start tries again
	return nil
}
