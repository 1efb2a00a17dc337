package main

import (
	"errors"
	"slices"
	"time"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/internal/testing/testenv"
)

const clusterSize = 3

// clusterNodes starts the cluster when it is first needed.
func (h *harness) clusterNodes() []*testenv.Redis {
	if h.cluster == nil {
		h.cluster = testenv.RedisSetup{}.StartCluster(h.t, 0)
		for _, node := range h.cluster.Nodes {
			testenv.Must(h.t, node.Do("CONFIG", "SET", "appendfsync", "everysec").Err())
		}
	}
	return h.cluster.Nodes
}

// clusterRun is a trial on the cluster, with the memory that each node had in use afterwards.
type clusterRun struct {
	*result
	nodeBytes []float64
}

func (h *harness) withNodeBytes(r *result) clusterRun {
	run := clusterRun{result: r}
	for _, node := range h.clusterNodes() {
		run.nodeBytes = append(run.nodeBytes, h.memoryOf(node))
	}
	return run
}

// busiestShare returns the part of the cluster's processor time that its busiest node has used.
func (r clusterRun) busiestShare() float64 {
	return float64(slices.Max(r.nodeCPU[:])) / float64(max(r.storeCPU, 1))
}

func (r clusterRun) fullestShare() float64 {
	var all float64
	for _, bytes := range r.nodeBytes {
		all += bytes
	}
	return slices.Max(r.nodeBytes) / all
}

// shards sets one shard beside three on a cluster of three nodes. In each round it also migrates the state
// of the first to three shards, and has those consume the stream again, which must then be all duplicates.
func (h *harness) shards() {
	titles := []string{"One shard", "Three shards", "Three shards, two replicas", "Repeats from before a migration to three"}
	runs := make([][]clusterRun, len(titles))
	var rowsPerSecond []float64
	for range min(h.rounds, 3) {
		runs[1] = append(runs[1], h.withNodeBytes(h.runChecked(trial{Contestant: "cluster_shards", Workload: usual})))
		shared := h.runChecked(trial{Contestant: "cluster_shards", Workload: usual, replicas: 2})
		runs[2] = append(runs[2], h.withNodeBytes(shared))
		runs[0] = append(runs[0], h.withNodeBytes(h.runChecked(trial{Contestant: "cluster", Workload: usual})))

		rowsPerSecond = append(rowsPerSecond, h.migrateToShards())
		repeats := h.runDuplicates(trial{Contestant: "cluster_shards", Workload: usual, keepStore: true})
		runs[3] = append(runs[3], h.withNodeBytes(repeats))
	}

	t := h.report.newTable("A Redis Cluster of three nodes", "Messages a second", "Consumer, µs", "All nodes, µs",
		"Busiest node's share", "Fullest node's share")
	for i, title := range titles {
		over := func(figure func(clusterRun) float64) spread {
			var figures []float64
			for _, run := range runs[i] {
				figures = append(figures, figure(run))
			}
			return spreadOf(figures)
		}
		t.add(title, over(clusterRun.rate),
			single(over(func(r clusterRun) float64 { return r.perMessage(r.consumerCPU) }).Median),
			single(over(func(r clusterRun) float64 { return r.perMessage(r.storeCPU) }).Median),
			over(clusterRun.busiestShare), single(over(clusterRun.fullestShare).Median))
	}
	h.report.newTable("Migrating from one shard to three", "Rows moved a second").add("Lastword", spreadOf(rowsPerSecond))
}

// migrateToShards returns the rows moved a second.
func (h *harness) migrateToShards() (rate float64) {
	store := h.cluster.Backend().Open()
	testenv.Eventually(h.t, "the consumer counts as stopped", func() bool {
		began := time.Now()
		migrated, err := admin.Migrate(h.t.Context(), store, handlerName, admin.Migration{Shards: clusterSize})
		if errors.Is(err, admin.ErrCannotMigrate) {
			return false
		}
		testenv.Must(h.t, err)
		rate = float64(migrated.Moved) / time.Since(began).Seconds()
		return true
	})
	return rate
}

// perMessage returns microseconds.
func (r *result) perMessage(total time.Duration) float64 {
	return float64(total.Microseconds()) / float64(r.acknowledged)
}
