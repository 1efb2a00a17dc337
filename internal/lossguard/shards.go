package lossguard

import (
	"context"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/checkpoint"
)

// ShardQueues returns a view of a subscription for each of count shards, with that shard's series of checkpoints.
// They are nil if the subscription keeps none.
func ShardQueues(subscription bus.Subscription, count int) []checkpoint.QueueWitness {
	views := make([]checkpoint.QueueWitness, count)
	whole, _ := subscription.(checkpoint.QueueWitness)
	keeper, keepsShards := whole.(checkpoint.ShardKeeper)
	if !keepsShards {
		return views
	}

	stream, canReread := whole.(checkpoint.Queue)
	progress := newSharedCall[checkpoint.Progress]()
	for shard := range views {
		witness := shardWitness{Witness: whole, name: whole.Name()}
		if shard > 0 {
			witness.Witness = keeper.WitnessOfShard(shard, count)
		}
		views[shard] = witness
		if canReread {
			views[shard] = shardQueue{shardWitness: witness, stream: stream, progress: progress}
		}
	}
	return views
}

// shardWitness implements checkpoint.QueueWitness.
type shardWitness struct {
	checkpoint.Witness
	name string
}

func (w shardWitness) Name() string { return w.name }

// shardQueue implements checkpoint.Queue.
type shardQueue struct {
	shardWitness
	stream   checkpoint.Queue
	progress *sharedCall[checkpoint.Progress] // since the shards' calls must not overlap
}

func (q shardQueue) Progress(ctx context.Context) (checkpoint.Progress, error) {
	return q.progress.do(ctx, q.stream.Progress)
}

func (q shardQueue) Holds(ctx context.Context, r checkpoint.Range) (bool, error) {
	return q.stream.Holds(ctx, r)
}

func (q shardQueue) Reread(ctx context.Context, r checkpoint.Range, use func(uint64, bus.Envelope) error) error {
	return q.stream.Reread(ctx, r, use)
}
