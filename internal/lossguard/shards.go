package lossguard

import (
	"context"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/storage"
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
		witness := shardWitness{Witness: whole, ShardKeeper: keeper, name: whole.Name()}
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

// WitnessWithoutQueue returns the witness of one of count shards of the handler
// with a given origin, for work that has no queue. It is nil if sender keeps no checkpoints.
func WitnessWithoutQueue(sender bus.Sender, origin string, shard, count int) checkpoint.Witness {
	keeper := senderKeeper{sender, origin}
	witness := keeper.WitnessOfShard(shard, count)
	if witness == nil {
		return nil
	}
	return shardWitness{Witness: witness, ShardKeeper: keeper}
}

// senderKeeper implements checkpoint.ShardKeeper.
type senderKeeper struct {
	sender bus.Sender
	origin string
}

func (k senderKeeper) WitnessOfShard(shard, count int) checkpoint.Witness {
	return checkpoint.WitnessOf(k.sender, storage.ShardNamespace(k.origin, shard, count))
}

// shardWitness implements checkpoint.QueueWitness, and leads to the series of former shards.
type shardWitness struct {
	checkpoint.Witness
	checkpoint.ShardKeeper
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
