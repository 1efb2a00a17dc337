package lossguard

import (
	"context"
	"errors"
	"fmt"

	"github.com/lastword/lastword/internal/checkpoint"
)

var errFirstShardPending = errors.New("shard 0 has yet to check for a loss from before the number of shards was changed")

// lostFormer returns the former shards whose losses the next checkpoint must repair: see checkpoint.Former.
func (c *Checkpointer) lostFormer(ctx context.Context, facts *checkpoint.Facts) ([]checkpoint.Former, error) {
	if !facts.MayInheritLoss() && (facts.Shard > 0 || facts.Stored.Number > 0) { // a damaged one may have been inherited
		return nil, nil
	}
	series, first, err := c.guard.cfg.Namespace.FormerShards(ctx, c.name)
	switch {
	case err != nil && facts.Shard > 0: // the cause is not wrapped, since another shard's fatal error must not stop this one
		return nil, fmt.Errorf("%s: %s", errFirstShardPending.Error(), err.Error())
	case err != nil || (len(series) == 0 && !facts.Progress.HasBegun()): // shard 0 may then never write a checkpoint
		return nil, err
	case facts.Shard == 0:
		return c.compareFormer(ctx, facts, series)
	case first.Inherited || first.Number == 0:
		return nil, errFirstShardPending
	}
	return series, nil
}

// compareFormer is for shard 0. It stores and returns the series that have lost data.
func (c *Checkpointer) compareFormer(
	ctx context.Context, facts *checkpoint.Facts, series []checkpoint.Former,
) (lost []checkpoint.Former, err error) {
	if len(series) == 0 && facts.Stored.Number == 0 && facts.MayInheritLoss() {
		series = []checkpoint.Former{{Queue: c.name}}
	}
	if len(series) == 0 {
		return nil, nil
	}
	keeper, keepsShards := c.witness.(checkpoint.ShardKeeper)
	for _, former := range series {
		switch {
		case former.IsLost(): // the broker's copy may have been replaced since that was found
		case former.Shard == 0:
			former.Confirmed = facts.Confirmed
		case keepsShards:
			former.Confirmed, _, err = keeper.WitnessOfShard(former.Shard, former.Count).LoadCheckpoint(ctx)
		}
		if err != nil {
			return nil, err
		}
		if facts.MustRepair(&former) {
			lost = append(lost, former)
		}
	}
	return lost, c.guard.cfg.Namespace.SetFormerShards(ctx, c.name, lost)
}
