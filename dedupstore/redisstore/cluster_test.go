package redisstore_test

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/dedupstore/redisstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/finding"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

func TestSlotMovesUnderLoadAndALoweredLimit(t *testing.T) {
	t.Parallel()
	const limit, preloaded, senders = 1 << 20, 150, 4 // the lowest limit that Redis takes
	args := append([]string{"--proto-max-bulk-len", fmt.Sprint(limit)}, unsynced...)
	cluster := testenv.RedisSetup{Args: args}.StartCluster(t, 0)
	var runs atomic.Int64
	h, err := handler.New("h", cluster.Backend(redisstore.PageSize(limit/pagesInLargestKey)).Open(),
		func(context.Context, *handler.Message[[]byte]) error {
			runs.Add(1)
			return nil
		}, handler.Config{Logger: slog.New(slog.DiscardHandler), Lease: time.Hour})
	testenv.Must(t, err)

	// The first messages alone would make one key of twice the limit.
	sentAt := time.Now()
	send := func(n int64, want handler.Verdict) {
		size := 200
		if n <= preloaded {
			size = 2 * limit / preloaded
		}
		data := randomBytes(rand.New(rand.NewPCG(uint64(n), 0)), size)
		m := bus.Message{ID: fmt.Sprint("m", n), Key: fmt.Sprint("k", n), Time: sentAt, Data: data}
		outcome, err := h.Process(t.Context(), m)
		if err != nil || outcome.Verdict != want {
			t.Errorf("message %d is %s, %v; want %s", n, outcome.Verdict, err, want)
		}
	}
	var sent atomic.Int64
	for range preloaded {
		send(sent.Add(1), handler.Applied)
	}

	var load sync.WaitGroup
	defer load.Wait()
	permits := make(chan struct{}, 1000) // so that the test's size does not depend on the machine's speed
	for range senders {
		load.Go(func() {
			for range permits {
				send(sent.Add(1), handler.Applied)
			}
		})
	}
	finishLoad := sync.OnceFunc(func() { close(permits) })
	defer finishLoad()
	from := cluster.PrimaryOf("h")
	for range 100 {
		permits <- struct{}{}
	}
	cluster.Migrate("h", func() { permits <- struct{}{} })
	finishLoad()
	load.Wait()

	for n := range sent.Load() {
		send(n+1, handler.Duplicate)
	}
	if cluster.PrimaryOf("h") == from || runs.Load() != sent.Load() {
		t.Errorf("%d messages had %d runs", sent.Load(), runs.Load())
	}
}

func TestShardsAreSpreadOverTheNodes(t *testing.T) {
	t.Parallel()
	cluster := testenv.RedisSetup{Args: unsynced}.StartCluster(t, 0)
	for _, name := range []string{"h", "orders", "payments", "contacts"} {
		for _, count := range []int{3, 6} {
			shardsOn := map[*testenv.Redis]int{}
			for shard := range count {
				shardsOn[cluster.PrimaryOf(redisstore.HashTag(storage.ShardNamespace(name, shard, count)))]++
			}
			for _, node := range cluster.Nodes {
				if shardsOn[node] != count/3 {
					t.Errorf("a node has %d of the %d shards of %s", shardsOn[node], count, name)
				}
			}
		}
	}

	driver := testenv.Driver(cluster.Backend().Open())
	warns := func(namespace string) bool {
		inspection, err := driver.Inspect(t.Context(), namespace)
		testenv.Must(t, err)
		for _, f := range inspection.Findings {
			if f.Check == "coverage" {
				return f.Level == finding.Warning
			}
		}
		return false
	}
	second := storage.ShardNamespace("h", 1, 3)
	if warns("h") || !warns(second) {
		t.Error("full coverage is a risk to a handler with shards, and to no other")
	}
	do(t, cluster.PrimaryOf(redisstore.HashTag(second)), "CONFIG SET cluster-require-full-coverage no")
	if warns(second) {
		t.Error("the remedy has not ended the warning")
	}
}
