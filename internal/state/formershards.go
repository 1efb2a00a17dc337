package state

import (
	"context"
	"errors"
	"slices"

	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// FormerShards returns a queue's series from before a change in the number of shards: see checkpoint.Former.
// It reads shard 0, and also returns that shard's latest checkpoint.
func (ns *Namespace) FormerShards(
	ctx context.Context, queue string,
) (_ []checkpoint.Former, first checkpoint.Checkpoint, _ error) {
	values, err := ns.Driver.Get(ctx, ns.ShardLocation(0), []storage.Ref{format.CheckpointRef(queue), format.FormerShardsRef})
	if err != nil {
		return nil, first, err
	}
	first, checkpointErr := format.DecodeCheckpoint(values[0])
	all, listErr := format.DecodeFormerShards(values[1])
	isOfAnother := func(former checkpoint.Former) bool { return former.Queue != queue }
	return slices.DeleteFunc(all, isOfAnother), first, errors.Join(checkpointErr, listErr)
}

// SetFormerShards is for shard 0, and replaces a queue's series.
func (ns *Namespace) SetFormerShards(ctx context.Context, queue string, series []checkpoint.Former) error {
	replace := func(values [][]byte, _ storage.Token) ([]storage.Write, error) {
		all, err := format.DecodeFormerShards(values[0])
		others := slices.DeleteFunc(all, func(former checkpoint.Former) bool { return former.Queue == queue })
		return []storage.Write{storage.Set(format.FormerShardsRef, format.EncodeFormerShards(append(others, series...)))}, err
	}
	return ns.Rows.Update(ctx, format.LossLock, []storage.Ref{format.FormerShardsRef}, replace)
}
