package main

import (
	"database/sql"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/lastword/lastword/internal/testing/kafkaenv"
	"github.com/lastword/lastword/internal/testing/rabbitenv"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// harness has the servers. Each but Kafka is a process of its own, with the settings in docker-compose.yml.
type harness struct {
	options
	t      *testenv.Host
	report *report

	nats    *testenv.NATSCluster
	streams map[workload]*testenv.Stream
	redis   *testenv.Redis

	// These are started when first needed.
	kafka    *kafkaenv.Cluster
	rabbit   *rabbitenv.VHost
	cluster  *testenv.RedisCluster
	postgres *testenv.Postgres
	database testenv.Database

	earlierPrograms map[string]string // by commit, built when first needed
	trials          int               // so far
}

func newHarness(t *testenv.Host, o options, r *report) *harness {
	runInstaller(t, "")
	return &harness{
		options: o,
		t:       t,
		report:  r,
		nats:    testenv.StartNATSCluster(t, 1),
		streams: map[workload]*testenv.Stream{},
		redis:   testenv.StartRedis(t, "--appendfsync", "everysec"),

		earlierPrograms: map[string]string{},
	}
}

// runInstaller runs scripts/servers, which installs Redis and PostgreSQL, and then any one of its functions.
func runInstaller(t *testenv.Host, function string) {
	install := exec.Command("bash", "-ec", ". scripts/servers; "+function)
	install.Dir = testenv.Root()
	install.Stderr = os.Stderr
	testenv.Must(t, install.Run())
}

// scaled applies -divide.
func (h *harness) scaled(w workload) workload {
	w.Messages = max(w.Messages/h.divide, 10)
	w.Keys = max(w.Keys/h.divide, 1)
	return w
}

// emptyStore returns a consumer's address for its store, and for one in SQL a connection.
func (h *harness) emptyStore(kind storeKind) (address string, db *sql.DB) {
	driver := "sqlite"
	switch kind {
	case inRedis:
		testenv.Must(h.t, h.redis.Do("FLUSHALL", "SYNC").Err())
		return h.redis.Addr(), nil
	case inRedisCluster:
		for _, node := range h.clusterNodes() {
			testenv.Must(h.t, node.Do("FLUSHALL", "SYNC").Err())
		}
		return h.redisAddress(kind), nil
	case inPostgres:
		if h.postgres == nil {
			h.postgres = testenv.StartPostgres(h.t)
			h.database = h.postgres.NewDatabase(h.t)
		}
		h.database.Exec(`DROP SCHEMA IF EXISTS lastword CASCADE; DROP TABLE IF EXISTS orders, inbox`)
		h.database.Exec(`CHECKPOINT`)
		driver = "pgx"
		address = h.database.URL()
	case inSQLite:
		address = filepath.Join(h.t.TempDir(), "orders.db")
	}
	db, err := sql.Open(driver, address)
	testenv.Must(h.t, err)
	_, err = db.Exec(`CREATE TABLE orders (key text PRIMARY KEY, at bigint, number bigint);
		CREATE TABLE inbox (id text PRIMARY KEY)`)
	testenv.Must(h.t, err)
	return address, db
}

// redisAddress returns that of the single server, unless a contestant uses the cluster.
func (h *harness) redisAddress(kind storeKind) string {
	if kind == inRedisCluster {
		return h.clusterNodes()[0].Addr()
	}
	return h.redis.Addr()
}

// delayed returns an address of Redis or PostgreSQL at which every round trip takes longer.
func (h *harness) delayed(kind storeKind, address string, delay time.Duration) string {
	if kind == inRedis {
		return startDelayProxy(h.t, address, delay)
	}
	parsed, err := url.Parse(address)
	testenv.Must(h.t, err)
	parsed.Host = startDelayProxy(h.t, parsed.Host, delay)
	return parsed.String()
}

// storeCPU returns the processor time that each of a store's servers has used so far.
func (h *harness) storeCPU(kind storeKind) (times []time.Duration) {
	switch kind {
	case inRedis:
		times = append(times, h.redis.CPUTime())
	case inRedisCluster:
		for _, node := range h.clusterNodes() {
			times = append(times, node.CPUTime())
		}
	case inPostgres:
		times = append(times, h.postgres.CPUTime())
	}
	return times
}
