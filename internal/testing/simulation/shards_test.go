package simulation

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

const (
	ranBesideOutage sight = "a message acknowledged while another shard is down"
	diverted        sight = "a message acknowledged while another shard keeps it"
)

var sightsOfShards = []sight{ranBesideOutage, diverted}

// shardOutage is a time during which one shard cannot be reached. It is long enough for the engine to give up on it.
type shardOutage struct {
	shard       int
	from, until time.Duration // since the world began
}

func planShardOutages(d dice, shards int) (outages []shardOutage) {
	for range oneOf(d, 1, 1, 2) {
		from := d.between(lease, faultsLast/4)
		outages = append(outages, shardOutage{d.IntN(shards), from, from + d.between(3*lease, 5*lease)})
	}
	return outages
}

// isDown reports whether the shard that has a namespace is in an outage of its own.
func (w *world) isDown(namespace string) bool {
	_, shard, _ := storage.SplitShardNamespace(namespace)
	now := time.Since(w.began)
	return slices.ContainsFunc(w.scenario.shardOutages, func(o shardOutage) bool {
		return o.shard == shard && o.from <= now && now < o.until
	})
}

// keyBeside returns a key that starts with prefix, and is in the same shard as another. An ID's scope is its shard.
func (s scenario) keyBeside(other, prefix string) string {
	key := prefix
	for i := 0; format.ShardOf(key, "", s.config.Shards) != format.ShardOf(other, "", s.config.Shards); i++ {
		key = fmt.Sprint(prefix, "-", i)
	}
	return key
}

var _ checkpoint.ShardKeeper = subscription{}

func (s subscription) WitnessOfShard(shard, count int) checkpoint.Witness {
	return witness{s.process, storage.ShardNamespace(queueName, shard, count)}
}

// The remaining methods need the world's mutex.

// isDiverted reports whether a message waits in another shard than its own.
func (w *world) isDiverted(id, key string) bool {
	const all = 1 << 30
	if len(w.shards) == 1 { // whose store may have been emptied
		return false
	}
	for _, ns := range w.shards {
		rows, err := ns.LoadDiverted(context.Background(), w.shards.Of(key, id).Shard, all, all)
		w.must(err)
		for _, row := range rows {
			if row.Case != nil && row.Case.Contenders[0].ID == id || len(row.Entries) > 0 && row.Entries[0].ID == id {
				return true
			}
		}
	}
	return false
}

func (w *world) noteAcknowledgedBesideOutage(d *delivery) {
	for _, ns := range w.shards {
		if ns != w.shards.Of(d.key, d.id) && w.isDown(ns.Location) {
			w.seen[ranBesideOutage] = true
		}
	}
}
