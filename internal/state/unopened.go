package state

import (
	"context"
	"errors"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// RefusalWithoutState is Namespace.Refusal for a handler that Find does not find, as when its state has vanished.
func RefusalWithoutState(ctx context.Context, driver storage.Driver, name string) (reason string, _ error) {
	origin, err := Locate(ctx, driver, name)
	if errors.Is(err, ErrRenamed) { // it is listed under its other name too
		return "", nil
	}
	if err != nil {
		return "", err
	}
	return refusalAt(ctx, driver, origin)
}

// RefusalOfGap is RefusalWithoutState for a shard of the handler that ns is a shard of. It returns "" for one that is down.
func (ns *Namespace) RefusalOfGap(ctx context.Context, gap Gap) (reason string, err error) {
	if !errors.Is(gap, ErrNoShard) {
		return "", nil
	}
	reason, err = refusalAt(ctx, ns.Driver, ns.ShardLocation(gap.Shard))
	if reason == "" {
		return "", err
	}
	return InShard(gap.Shard, ns.Schema.ShardCount(), errors.New(reason)).Error(), nil
}

func refusalAt(ctx context.Context, driver storage.Driver, location string) (reason string, _ error) {
	row, err := unguardedRows(driver, location).Get(ctx, format.LossRef)
	if err != nil {
		return "", err
	}
	loss, err := format.DecodeLoss(row.Value)
	if err == nil {
		err = loss.Err()
	}
	if errors.Is(err, storage.ErrBehind) {
		return err.Error(), nil
	}
	return "", err
}
