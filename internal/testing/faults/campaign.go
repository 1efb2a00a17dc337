//go:build unix

package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// campaign is one run of the command.
type campaign struct {
	options
	t       *testenv.Host
	dir     string
	updates []update
	began   time.Time

	broker   broker
	rereader rereader // the same, or nil if it is none
	cluster  *testenv.RedisCluster
	sentinel *testenv.Sentinel
	postgres *testenv.Postgres
	database testenv.Database
	target   *testenv.Redis      // where the leased handlers have their effects
	stores   []*dedupstore.Store // by storeKind

	// While faults are injected, only the goroutine for the replicas' faults uses these.
	slots           []*replicaSlot
	replicasStarted int
	findings        findings

	published      atomic.Int64 // updates, not counting repeats
	undelivered    atomic.Int64 // as monitor last saw it
	overdueLosses  atomic.Int64 // losses that are waiting for their probes
	faultsInjected atomic.Int64
	probesSent     atomic.Int64

	mu         sync.Mutex // guards losses while faults are injected
	losses     []loss
	recoveries map[string]int // by service
}

// startCampaign starts the servers and the replicas.
func startCampaign(t *testenv.Host, o options) *campaign {
	c := &campaign{options: o, t: t, dir: t.TempDir(), updates: newWorkload(o.seed, o.messages)}
	c.began = time.Now()
	c.startServers()
	c.logf("the servers have started")
	c.startReplicas()
	c.warmUp()
	c.logf("the replicas are consuming, and the clock starts again")
	c.began = time.Now()
	return c
}

// warmUp waits until each service has finished a message, which the workload then repeats. Faults would otherwise
// find replicas that are still starting, and a store that went back to before its first checkpoint would look empty.
func (c *campaign) warmUp() {
	sent := map[*service]bool{}
	for _, u := range c.updates {
		if !sent[u.service] {
			sent[u.service] = true
			c.send(&u)
		}
	}
	isMissing := func(stored checkpoint.Checkpoint) bool { return stored.Number == 0 }
	hasNoCheckpoint := func(s service) bool {
		return c.rereader != nil && slices.ContainsFunc(c.storedCheckpoints(&s), isMissing)
	}
	testenv.Eventually(c.t, "the services have started", func() bool {
		c.t.Sleep(100 * time.Millisecond)
		return c.backlog() == 0 && !slices.ContainsFunc(services, hasNoCheckpoint)
	})
}

func (c *campaign) startServers() {
	t := c.t
	durable := testenv.RedisSetup{
		Args: []string{"--appendfsync", "always", "--cluster-node-timeout", fmt.Sprint(failOverAfter.Milliseconds())},
	}
	if c.shards > 1 { // so that the other shards go on while one is down
		durable.Args = append(durable.Args, "--cluster-require-full-coverage", "no")
	}
	testenv.Together(
		func() { c.cluster = durable.StartCluster(t, 1) },
		func() { c.sentinel = durable.StartSentinel(t, failOverAfter) },
		func() {
			c.target = testenv.StartRedis(t, "--appendonly", "no")
			testenv.Must(t, addScript.Load(t.Context(), c.target.Client()).Err())
			testenv.Must(t, setScript.Load(t.Context(), c.target.Client()).Err())
		},
		func() {
			c.postgres = testenv.StartPostgres(t)
			c.database = c.postgres.NewDatabase(t)
			c.database.Exec(tablesSQL)
		},
		func() { c.broker = brokerKinds[c.brokerName].start(c) })
	testenv.Must(t, t.Context().Err())
	c.rereader, _ = c.broker.(rereader)
	c.stores = []*dedupstore.Store{
		onCluster:  c.cluster.Backend().Open(),
		onSentinel: c.sentinel.Backend().Open(),
		onPostgres: c.database.Backend().Open(),
	}
}

func (c *campaign) logf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "%6.1fs  %s\n", time.Since(c.began).Seconds(), fmt.Sprintf(format, args...))
}

// run publishes the workload under faults. It returns when they are healed, and the replicas have finished.
func (c *campaign) run() {
	stopMonitoring := testenv.Background(c.t, c.monitor)
	stopRecovering := c.recoverRefusals()

	work := []func(){c.publish}
	for i, schedule := range c.schedules() {
		random := rand.New(rand.NewPCG(c.seed, uint64(1+i)))
		work = append(work, func() { c.injectFaults(schedule, random) })
	}
	testenv.Together(work...)
	testenv.Must(c.t, c.t.Context().Err())

	c.logf("every fault is healed, with %d deliveries to go", c.backlog())
	c.awaitZero("deliveries, retries, rereads or outboxes", c.backlog)
	c.logf("the replicas have caught up")
	c.decideExpired()
	c.awaitZero("decisions or outboxes", func() int { return c.pendingDecisions() + c.backlog() })

	testenv.Must(c.t, stopMonitoring())
	c.recoveries = stopRecovering()
	for _, slot := range c.slots {
		c.stopReplica(slot, syscall.SIGTERM)
	}
	c.logf("the replicas have stopped")
}

// awaitZero waits until a count of work is zero, or has stopped falling.
func (c *campaign) awaitZero(what string, count func() int) {
	lowest := count()
	lastFell := time.Now()
	for lowest > 0 {
		if time.Since(lastFell) > testenv.Patience {
			c.findings.add(&c.findings.other, "the replicas have got stuck, with %d %s to go", lowest, what)
			return
		}
		c.t.Sleep(200 * time.Millisecond)
		if left := count(); left < lowest {
			lowest = left
			lastFell = time.Now()
		}
	}
}

// backlog counts the work that is left. A message moves from the broker to the store, so they are asked in that order.
func (c *campaign) backlog() (left int) {
	for _, s := range services {
		left += c.broker.unfinished(&s)
		left += c.storedWork(&s)
	}
	return left
}
