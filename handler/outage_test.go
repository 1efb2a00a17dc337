package handler_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/membus"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

const storeIsDown = "the store is down or refuses writes"

func numbered(prefix string, count int, content string) (messages []bus.Message) {
	for i := range count {
		messages = append(messages, msg(fmt.Sprint(prefix, i), fmt.Sprint("key-", prefix, i), "A", 10, content))
	}
	return messages
}

// rideOutOutage breaks the store under a run, for longer than the lease, the
// ack wait and all retries together.
func rideOutOutage(t *testing.T, s *service, replicas []*handler.Handler, fail, mend func()) {
	stream, broken := testenv.NewStream(t), make(chan struct{})
	s.before = func(context.Context, *message) error { <-broken; return nil }
	for _, h := range replicas {
		s.run(h, sourceOn(stream, s.config.Lease))
	}
	stream.Publish(numbered("before", 1, "x")...)
	testenv.Eventually(t, "a run starts", func() bool { return len(s.callsOf("")) == 1 })
	fail()
	close(broken)
	stream.Publish(numbered("during", 20, "x")...)
	s.awaitLog(storeIsDown)
	time.Sleep(s.config.Lease + time.Second)
	if info := stream.Consumer(name); info.NumAckPending+int(info.NumPending) != 21 || len(s.callsOf("")) != 1 {
		t.Errorf("with the store down, want no more runs and nothing acknowledged; got %d runs and %+v", len(s.callsOf("")), info)
	}

	mend()
	stream.AwaitAcknowledged(name)
	s.awaitLog("the store has recovered")
	s.wantCases()
	calls := s.callsOf("")
	for _, m := range calls {
		s.wantValue(m.Key, "x")
		if m.Attempt != 1 {
			t.Errorf("%s spent an attempt", m.ID)
		}
	}
	if len(calls) != 21 {
		t.Errorf("%d runs, want 21", len(calls))
	}
}

var outageConfig = handler.Config{Lease: testenv.ShortLease, MaxAttempts: 2, MinBackoff: time.Millisecond, MaxBackoff: time.Millisecond}

func TestStoreDownForLongerThanAllRetries(t *testing.T) {
	t.Parallel()
	testenv.EachStore(t, func(t *testing.T, backend testenv.Backend) {
		s := newService(t, backend, outageConfig)
		one, linkOne := s.cuttableReplica()
		two, linkTwo := s.cuttableReplica()
		set := func(cut bool) func() { return func() { linkOne.cut.Store(cut); linkTwo.cut.Store(cut) } }
		rideOutOutage(t, s, []*handler.Handler{one, two}, set(true), set(false))
	})
	t.Run("redis killed", func(t *testing.T) {
		t.Parallel()
		redis := testenv.StartRedis(t, "--appendfsync", "always") // or it could forget the claim
		s := newService(t, redis.Backend(), outageConfig)
		rideOutOutage(t, s, []*handler.Handler{s.replica(), s.replica()}, redis.Kill, redis.Start)
	})
	t.Run("postgres stopped immediately", func(t *testing.T) {
		t.Parallel()
		postgres := testenv.StartPostgres(t)
		s := newService(t, postgres.NewDatabase(t).Backend(), outageConfig)
		rideOutOutage(t, s, []*handler.Handler{s.replica(), s.replica()}, postgres.Kill, func() { postgres.Start(t) })
	})
}

func TestStoreRefusesWrites(t *testing.T) {
	t.Parallel()
	for fault, commands := range map[string]struct {
		fail, mend []any
		says       string
	}{
		"out of memory": {[]any{"CONFIG", "SET", "maxmemory", 1}, []any{"CONFIG", "SET", "maxmemory", 0}, "OOM"},
		"read-only":     {nil, []any{"REPLICAOF", "NO", "ONE"}, "READONLY"},
	} {
		t.Run("redis "+fault, func(t *testing.T) {
			t.Parallel()
			redis := testenv.StartRedis(t)
			if commands.fail == nil {
				// This primary refuses to replicate, so the replica keeps its data.
				primary := testenv.StartRedis(t, "--rename-command", "PSYNC", "", "--rename-command", "SYNC", "")
				commands.fail = []any{"REPLICAOF", "127.0.0.1", strings.TrimPrefix(primary.Addr(), "127.0.0.1:")}
			}
			do := func(command []any) func() {
				return func() { testenv.Must(t, redis.Client().Do(t.Context(), command...).Err()) }
			}
			s := newService(t, redis.Backend(), outageConfig)
			rideOutOutage(t, s, []*handler.Handler{s.replica()}, do(commands.fail), do(commands.mend))
			if !s.logged(commands.says) {
				t.Errorf("the log does not give the cause:\n%s", s.log.String())
			}
		})
	}

	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		db := testenv.NewDatabase(t)
		readOnly := func(value string) func() {
			return func() {
				db.Exec(`BEGIN READ WRITE;
					DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET default_transaction_read_only = ` + value + `', current_database()); END $$;
					COMMIT;
					SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()`)
			}
		}
		s := newService(t, db.Backend(), outageConfig)
		rideOutOutage(t, s, []*handler.Handler{s.replica()}, readOnly("on"), readOnly("off"))
		if !s.logged("read-only transaction") {
			t.Errorf("the log does not give the cause:\n%s", s.log.String())
		}
	})

	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		s := newService(t, testenv.SQLite(t), outageConfig)
		h := s.replica()
		db, err := sql.Open("sqlite", strings.TrimPrefix(s.backend.Address, "sqlite:")+"?_pragma=busy_timeout(60000)")
		testenv.Must(t, err)
		defer func() { testenv.Must(t, db.Close()) }()
		do := func(statement string) func() {
			return func() { _, err := db.Exec(statement); testenv.Must(t, err) }
		}
		rideOutOutage(t, s, []*handler.Handler{h},
			do(`CREATE TRIGGER full BEFORE INSERT ON lastword_sessions BEGIN SELECT RAISE(ABORT, 'database or disk is full'); END`),
			do(`DROP TRIGGER full`))
		if !s.logged("disk is full") {
			t.Errorf("the log does not give the cause:\n%s", s.log.String())
		}
	})
}

func TestRunWaitsForStoreAtStart(t *testing.T) {
	t.Parallel()
	redis, broker := testenv.StartRedis(t), membus.New()
	redis.Kill()
	s := newService(t, redis.Backend(), handler.Config{})
	h := s.replica()
	_, err := h.Process(t.Context(), msg("m0", "k", "A", 5, "w"))
	wantError(t, err, "handler contacts: redis:", "refused")

	send(t, broker, msg("m1", "k", "A", 10, "x"))
	s.run(h, broker.Source())
	s.awaitLog(storeIsDown)
	redis.Start()
	s.await(handler.Applied, 1)
}

func TestEmptiedStoreStopsConsumer(t *testing.T) {
	t.Parallel()
	stops := func(t *testing.T, backend testenv.Backend, empty func(), busy bool) {
		s, broker := newService(t, backend, handler.Config{}), membus.New()
		h, m1 := s.replica(), msg("m1", "k", "A", 10, "x")
		s.process(h, m1, handler.Applied)
		returned := make(chan error)
		go func() { returned <- h.Run(t.Context(), broker.Source()) }()
		testenv.Must(t, broker.Wait(t.Context(), name))
		empty()
		if busy {
			send(t, broker, m1)
		}
		if err := <-returned; !errors.Is(err, dedupstore.ErrEmptied) {
			t.Fatalf("Run returned %v", err)
		}
		_, err := h.Process(t.Context(), m1)
		wantError(t, err, "handler contacts", "no longer holds", "lastword recover --handler contacts")
		s.wantCalls("m1")
	}
	t.Run("redis restarts without its files", func(t *testing.T) {
		redis := testenv.StartRedis(t)
		stops(t, redis.Backend(), func() { redis.Kill(); redis.Wipe(); redis.Start() }, true)
	})
	t.Run("redis is flushed while idle", func(t *testing.T) {
		redis := testenv.StartRedis(t)
		stops(t, redis.Backend(), func() { testenv.Must(t, redis.Client().FlushAll(t.Context()).Err()) }, false)
	})
	t.Run("a new replica has already begun afresh", func(t *testing.T) {
		redis := testenv.StartRedis(t)
		stops(t, redis.Backend(), func() {
			testenv.Must(t, redis.Client().FlushAll(t.Context()).Err())
			_, err := state.Open(t.Context(), testenv.Driver(redis.Backend().Open()), name, format.Schema{}, state.Options{})
			testenv.Must(t, err)
		}, true)
	})
	t.Run("the PostgreSQL schema is dropped", func(t *testing.T) {
		db := testenv.NewDatabase(t)
		stops(t, db.Backend(), func() { db.Exec("DROP SCHEMA lastword CASCADE") }, true)
	})
	t.Run("the SQLite file is deleted", func(t *testing.T) {
		backend := testenv.SQLite(t)
		stops(t, backend, func() { testenv.Must(t, os.Remove(strings.TrimPrefix(backend.Address, "sqlite:"))) }, true)
	})
}

// A commit succeeds, its reply is lost, and the resend must not read as a lost lease.
func TestLostRepliesRepeatNothing(t *testing.T) {
	onStore(t, handler.Config{}, func(_ *testing.T, s *service, _ *handler.Handler) {
		// This stores the settings of the replica below, which then has nothing to write as it opens.
		s.process(s.replicaOn(s.backend.Open()), msg("m0", "k", "A", 0, "first"), handler.Applied)
		var calls atomic.Int64
		h := s.replicaOn(testenv.Intercept(s.backend.Open(), func(ctx context.Context, b *storage.Batch, send testenv.Exchange) (*storage.Reply, error) {
			if reply, err := send(ctx, b); err != nil || calls.Add(1)%2 == 0 {
				return reply, err
			}
			return nil, errors.New("the reply was lost")
		}))
		for i := 1; i <= 3; i++ {
			s.process(h, msg("m"+strconv.Itoa(i), "k", "A", i, "x"), handler.Applied)
		}
		s.process(h, msg("tied", "k", "B", 3, "y"), handler.Conflict)
		s.wantCalls("m0", "m1", "m2", "m3")
		s.wantCases("tie open")
	})
}

func TestRunWaitsForBrokerAtStart(t *testing.T) {
	t.Parallel()
	s, stream := newService(t, testenv.Memory(t), handler.Config{}), testenv.NewStream(t)
	stream.Publish(msg("m1", "k", "A", 10, "x"))
	source := sourceOn(stream, 0)
	stream.Stop()
	s.run(s.replica(), source)
	s.awaitLog("does not answer")
	stream.Start()
	s.await(handler.Applied, 1)
}

func TestBrokerRestart(t *testing.T) {
	onStream(t, handler.Config{}, func(t *testing.T, s *service, stream *testenv.Stream) {
		down := make(chan struct{})
		s.before = func(context.Context, *message) error { <-down; return nil }
		stream.Publish(numbered("before", 100, "x")...)
		s.run(s.replica(), sourceOn(stream, time.Second))
		testenv.Eventually(t, "runs start", func() bool { return len(s.callsOf("")) > 0 })

		stream.Stop()
		testenv.Eventually(t, "the producer notices", stream.JS.Conn().IsReconnecting)
		close(down)
		s.await(handler.Applied, 1)
		stream.Start()
		testenv.Eventually(t, "the producer reconnects", stream.JS.Conn().IsConnected)
		stream.Publish(numbered("after", 100, "x")...)
		stream.AwaitAcknowledged(name)
		if runs := len(s.callsOf("")); runs != 200 || s.count(handler.Applied) != 200 {
			t.Errorf("%d runs, want 200", runs)
		}
	})
}

func send(t *testing.T, broker *membus.Broker, messages ...bus.Message) {
	t.Helper()
	for _, m := range messages {
		testenv.Must(t, broker.Send(t.Context(), m.Envelope(testenv.Subject)))
	}
}
