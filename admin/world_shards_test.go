package admin_test

import (
	"context"
	"errors"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/membus"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// The samples' handler with shards is not among handlerNames, since its rows are at other locations than its name.
const shardedName, shardedOrigin = "h", "unsharded"

func sampleCommand(keyShard, markShard int, name string) bus.Message {
	m := commandIn(keyShard, markShard, name, "")
	m.Time = epoch
	return m
}

// populateResharded leaves a handler that has been given three shards and then another name. It
// has a moved mark with its filters, a checkpoint of its former shard, and a diverted message.
func (w *world) populateResharded() {
	ctx := w.Context()
	w.process(w.handler(shardedOrigin, handler.Config{Mode: handler.Once}), handler.Applied, sampleCommand(1, 2, "moved"))
	writer := w.shard(shardedOrigin, 0).CheckpointWriter("queue")
	testenv.Must(w, writer.Write(ctx, func(stored state.CheckpointState, now storage.Token) (checkpoint.Checkpoint, error) {
		stored.Latest.Diverted = storage.OnlyShard(1)
		return stored.Latest.Append(now, &stored.Loss), nil
	}))
	_, err := admin.Migrate(ctx, w.store, shardedOrigin, admin.Migration{Shards: 3})
	testenv.Must(w, err)
	w.rename(shardedOrigin, shardedName)
	w.divert(sampleCommand(0, 0, "forwarded"), 2)()
	w.divert(sampleCommand(0, 0, "diverted"), 2)

	// Not every store can run a transactional handler, so only its policy is stored.
	payments := w.shard("payments", 0)
	policy, spec, err := payments.PolicyAndSpec(ctx)
	policy.IsTransactional = true
	testenv.Must(w, errors.Join(err, payments.SavePolicy(ctx, &policy, spec)))
}

// carriesOnInShards checks what populateResharded has left. No other handler may have started since.
func (w *world) carriesOnInShards() {
	ctx := w.Context()
	if policy, err := w.shard("payments", 0).Policy(ctx); !policy.IsTransactional {
		w.Errorf("the policy is %+v, %v", policy, err)
	}
	former, first, err := w.shard(shardedName, 1).FormerShards(ctx, "queue")
	if len(former) != 1 || former[0].Stored.Number != 1 || !first.Inherited {
		w.Errorf("the former shards are %+v, and the first's checkpoint is %+v: %v", former, first, err)
	}

	config := handler.Config{Mode: handler.Once, Shards: 3}
	w.wantRenamed(shardedOrigin, shardedName, config)
	h := w.handler(shardedName, config)
	w.process(h, handler.Duplicate, sampleCommand(1, 2, "moved"))
	loss, err := w.shard(shardedName, 0).Loss(ctx)
	testenv.Must(w, err)
	stop := testenv.Background(w, func(ctx context.Context) error { return h.Run(ctx, membus.New().Source()) })
	testenv.Eventually(w, "the diverted message has reached its shard", func() bool {
		if loss.RestoredAt != 0 { // it may have run since the backup
			return w.status(shardedName).OpenCases["expired"] == 1
		}
		return w.has(&w.ran, sampleCommand(0, 0, "diverted").ID)
	})
	testenv.Must(w, stop())
}
