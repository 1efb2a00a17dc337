//go:build unix

package main

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// loss is an occasion on which a store went back in time, and lost what it had been given between two instants.
type loss struct {
	store    storeKind
	from, to time.Time

	// probes has a message for each of the store's services. Each was published and acknowledged in that time.
	probes []update
}

// snapshotter fixes the state that a store will go back to. It returns the two steps of going back.
type snapshotter func() (kill, restart func())

// lossSpan is how long the workload goes on between a store's snapshot and its going back.
const lossSpan = 3 * time.Second

// lossFault takes a store back in time. What it loses includes acknowledged messages of each of its services.
func (c *campaign) lossFault(name string, store storeKind, snapshot snapshotter) fault {
	return fault{name: name, isLoss: true, inject: func(*rand.Rand, time.Duration) {
		c.awaitCheckpoints(store)
		l := loss{store: store, from: time.Now()}
		kill, restart := snapshot()
		// If other faults delay the probes, the publisher and further faults wait. The store
		// would otherwise lose ever more, and its repair would delay the probes of the next loss.
		testenv.Together(
			func() { l.probes = c.probe(store) },
			func() {
				c.t.Sleep(lossSpan)
				c.overdueLosses.Add(1)
			})
		c.overdueLosses.Add(-1)
		kill()
		l.to = time.Now()
		c.logf("%s loses the last %.1fs", store, l.to.Sub(l.from).Seconds())
		c.mu.Lock()
		c.losses = append(c.losses, l)
		c.mu.Unlock()
		restart()
	}}
}

// awaitLosses waits while a loss is overdue. That has a timeout of its own.
func (c *campaign) awaitLosses() {
	for c.overdueLosses.Load() > 0 {
		c.t.Sleep(10 * time.Millisecond)
	}
}

// awaitCheckpoints waits until a store's handlers have noticed its last loss. If it went back to
// before that, they would reapply every record, and the audit could not tell those repeats from wrong ones.
func (c *campaign) awaitCheckpoints(store storeKind) {
	var lastLoss time.Time
	c.mu.Lock()
	for _, l := range c.losses {
		if l.store == store {
			lastLoss = l.to
		}
	}
	c.mu.Unlock()
	for _, s := range services {
		if s.store != store || lastLoss.IsZero() {
			continue
		}
		testenv.Eventually(c.t, s.name+" has noticed its store's last loss", func() bool {
			c.t.Sleep(100 * time.Millisecond)
			checkpoints := c.storedCheckpoints(&s)
			if store == onCluster { // only the node of shard 0 goes back
				checkpoints = checkpoints[:1]
			}
			isOld := func(stored checkpoint.Checkpoint) bool { return int64(stored.Token) <= lastLoss.UnixMicro() }
			return !slices.ContainsFunc(checkpoints, isOld)
		})
	}
}

// unrepaired is 1 while a service has yet to notice or repair a loss, given how far it has acknowledged, and otherwise 0.
func (c *campaign) unrepaired(s *service, acknowledged uint64) int {
	for _, stored := range c.storedCheckpoints(s) {
		if stored.Floor < acknowledged || stored.Reread.Pending() || stored.Diverted != 0 {
			return 1
		}
	}
	return 0
}

// probe sends each of a store's services a message with a number and a key that the
// workload lacks, and returns those when they have been acknowledged. The key is in shard 0.
func (c *campaign) probe(store storeKind) (probes []update) {
	var sends []func()
	for i := range services {
		if services[i].store != store {
			continue
		}
		number := c.messages + int(c.probesSent.Add(1))
		for format.ShardOf(keyOf(-number), "", c.shards) != 0 {
			number = c.messages + int(c.probesSent.Add(1))
		}
		probe := update{service: &services[i], number: number, key: -number}
		probes = append(probes, probe)
		sends = append(sends, func() { c.rereader.sendAndAwaitAck(&probe) })
	}
	testenv.Together(sends...)
	return probes
}

// failOverToStaleReplica cuts off the replica for longer than the store waits for it, and then has it promoted.
func (c *campaign) failOverToStaleReplica() (kill, restart func()) {
	c.cluster.AwaitHealthy()
	primary := c.cluster.PrimaryOf(clusterHandler)
	primary.AwaitReplica() // a busy one could lose writes from before the snapshot, which the audit takes to be kept
	c.cutOffReplica(primary)
	return primary.Kill, func() {
		c.cluster.PrimaryOf(clusterHandler) // waits for the promotion
		primary.Start()
		c.cluster.AwaitHealthy()
	}
}

// restoreSentinelFiles stops the replica too, which the sentinels would otherwise promote.
func (c *campaign) restoreSentinelFiles() (kill, restart func()) {
	primary := c.sentinel.Primary()
	replica := c.sentinel.Nodes[1-slices.Index(c.sentinel.Nodes, primary)]
	restore := primary.CopyFiles()
	kill = func() {
		replica.Kill()
		primary.Kill()
	}
	return kill, func() {
		restore()
		primary.Start()
		c.sentinel.Primary() // waits until the sentinels agree
		replica.Start()
		replica.Follow(primary)
	}
}

func (c *campaign) restorePostgresFiles() (kill, restart func()) {
	c.postgres.Kill()
	restore := c.postgres.CopyFiles(c.t)
	c.postgres.Start(c.t)
	return c.postgres.Kill, func() {
		restore()
		c.postgres.Start(c.t)
	}
}
