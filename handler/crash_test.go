package handler_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/redis/go-redis/v9"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/natsbus"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/dedupstore/pgstore"
	"github.com/lastword/lastword/dedupstore/redisstore"
	"github.com/lastword/lastword/dedupstore/sqlitestore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

const (
	replicaVariable = "LASTWORD_TEST_REPLICA"
	crashLease      = 2 * time.Second
	crashAckWait    = 500 * time.Millisecond
)

var crashConfig = handler.Config{Lease: crashLease, MaxAttempts: 4}

// runReplicaProcess is a replica in a process of its own. Its effect is two lines
// in a file. After that it hangs on the content "hang", and exits on "lethal".
func runReplicaProcess() {
	must := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx, args := context.Background(), strings.Split(os.Getenv(replicaVariable), "\n")
	natsURL, address, effectsPath, transactional := args[0], args[1], args[2], args[3] == "true"

	store, txStore := openStoreAt(address)
	conn, err := nats.Connect(natsURL, nats.Timeout(testenv.Patience))
	must(err)
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(testenv.Patience))
	must(err)
	effects, err := os.OpenFile(effectsPath, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	must(err)

	effect := func(_ context.Context, m *message) error {
		_, err := fmt.Fprintf(effects, "%s %s\n%s/attempt %d\n", m.ID, m.IdempotencyKey, m.ID, m.Attempt)
		switch m.Value {
		case "hang":
			time.Sleep(time.Hour)
		case "lethal":
			os.Exit(3)
		}
		return err
	}
	config := quiet(crashConfig)
	h, err := handler.New(name, store, effect, config)
	must(err)
	if config.Batch = 20; transactional {
		batching, err := handler.NewTx(name, txStore, func(ctx context.Context, _ *sql.Tx, m *message) error { return effect(ctx, m) }, config)
		must(err)
		h = batching.Handler
	}
	must(h.Run(ctx, natsbus.New(js).Source(natsbus.Consumer{Subjects: []string{testenv.Subject}, Start: natsbus.FromFirst(), AckWait: crashAckWait})))
}

// openStoreAt is for a process of its own, which it ends if it fails. txStore is nil for Redis.
func openStoreAt(address string) (store *dedupstore.Store, txStore *dedupstore.TxStore[*sql.Tx]) {
	if path, isSQLite := strings.CutPrefix(address, "sqlite:"); isSQLite {
		txStore, err := sqlitestore.OpenTx(context.Background(), path)
		if err != nil {
			log.Fatal(err)
		}
		return txStore.Store(), txStore
	}
	if strings.HasPrefix(address, "postgres:") {
		pool, err := pgxpool.New(context.Background(), address)
		if err != nil {
			log.Fatal(err)
		}
		return pgstore.New(pool), pgstore.NewSQLTx(pool)
	}
	return redisstore.New(redis.NewClient(&redis.Options{Addr: strings.TrimPrefix(address, "redis://")})), nil
}

type replicaProcess struct {
	*exec.Cmd
	exited chan struct{}
}

func startProcess(t *testing.T, stream *testenv.Stream, backend testenv.Backend, effects string) *replicaProcess {
	p := &replicaProcess{exec.Command(os.Args[0]), make(chan struct{})}
	p.Env = append(os.Environ(), replicaVariable+"="+stream.URL()+"\n"+backend.Address+"\n"+effects+"\n"+fmt.Sprint(backend.Transactional))
	p.Stderr = os.Stderr
	testenv.EndWithTests(p.Cmd, syscall.SIGKILL)
	testenv.Must(t, p.Start())
	go func() {
		_ = p.Wait() // it never ends well
		close(p.exited)
	}()
	t.Cleanup(p.kill)
	return p
}

func (p *replicaProcess) kill() {
	_ = p.Process.Kill() // it may have exited
	<-p.exited
}

// keysOf returns the idempotency key of each effect that processes made for an ID.
func keysOf(effects, id string) (keys []string) {
	text, _ := os.ReadFile(effects) // it may not exist yet
	for line := range strings.Lines(string(text)) {
		if key, ok := strings.CutPrefix(line, id+" "); ok {
			keys = append(keys, strings.TrimSpace(key))
		}
	}
	return keys
}

// The acid test: an update arrives ten days late, twice, while the replica that
// holds a newer one is killed between its effect and its commit.
func TestKilledReplicaAndTheHotelRoom(t *testing.T) {
	t.Parallel()
	testenv.EachDurableStore(t, func(t *testing.T, backend testenv.Backend) {
		stream, effects := testenv.NewStream(t), filepath.Join(t.TempDir(), "effects")
		const tenDays = 10 * 24 * 3600
		published := time.Now()
		stream.Publish(msg("newer", "k", "support", tenDays, "hang"))
		victim := startProcess(t, stream, backend, effects)
		testenv.Eventually(t, "it takes effect", func() bool { return len(keysOf(effects, "newer")) > 0 })
		late := msg("late", "k", "sales", 0, "from the hotel")
		stream.Publish(late, late)
		victim.kill()

		s := newService(t, backend, handler.Config{})
		s.before = func(context.Context, *message) error {
			if waited := time.Since(published); waited < crashLease {
				t.Errorf("it ran again after %s, within the dead replica's lease", waited)
			}
			if info := stream.Consumer(name); info.NumAckPending+int(info.NumPending) != 3 {
				t.Errorf("want all 3 unacknowledged before anything is stored, got %+v", info)
			}
			return nil
		}
		s.run(s.replica(), sourceOn(stream, crashAckWait))
		stream.AwaitAcknowledged(name)

		s.wantCalls("newer")
		s.wantValue("k", "hang")
		s.wantCases()
		if again := s.callsOf("newer")[0]; again.IdempotencyKey != keysOf(effects, "newer")[0] || again.Attempt != 1 {
			t.Errorf("want a run at no attempt's cost, under the first's idempotency key, got %+v", again)
		}
		if s.count(handler.Applied) != 1 || s.count(handler.Stale) != 1 {
			t.Errorf("outcomes: %+v", s.outcomes)
		}
	})
}

func TestMessageThatKillsTheProcessEnds(t *testing.T) {
	t.Parallel()
	test := func(t *testing.T, backend testenv.Backend) {
		stream, effects := testenv.NewStream(t), filepath.Join(t.TempDir(), "effects")
		bystanders := numbered("bystander", 10, "x")
		stream.Publish(slices.Insert(slices.Clone(bystanders), 5, msg("killer", "k", "A", 10, "lethal"))...)

		p := startProcess(t, stream, backend, effects)
		testenv.Eventually(t, "all is acknowledged", func() bool {
			select {
			case <-p.exited:
				p = startProcess(t, stream, backend, effects)
			default:
			}
			info := stream.Consumer(name)
			return info != nil && info.NumPending == 0 && info.NumAckPending == 0
		})

		failed := newService(t, backend, crashConfig).wantCases("failed open")[0]
		wantText(t, "the case", failed.Contenders[0].ID+": "+failed.Reason, "killer: the process died")
		want := crashConfig.MaxAttempts
		if backend.Transactional {
			want++ // the first death leaves no trace
		}
		if runs := len(keysOf(effects, "killer")); runs != want {
			t.Errorf("it ran %d times, want %d", runs, want)
		}
		for _, m := range bystanders {
			if len(keysOf(effects, m.ID)) == 0 {
				t.Errorf("%s never ran", m.ID)
			}
			if attempts := keysOf(effects, m.ID+"/attempt"); slices.ContainsFunc(attempts, func(n string) bool { return n != "1" }) {
				t.Errorf("%s was charged for the killer's crashes: it ran as attempts %s", m.ID, attempts)
			}
		}
	}
	testenv.EachDurableStore(t, test)
	testenv.EachDatabase(t, test)
}

// dieAfterEffect has a replica lose its store for good, once m has taken effect.
func (s *service) dieAfterEffect(m bus.Message) {
	s.t.Helper()
	h, link := s.doomedReplica()
	effect := s.before
	s.before = func(ctx context.Context, m *message) error {
		link.closed.Store(true)
		if effect == nil {
			return nil
		}
		return effect(ctx, m)
	}
	if _, err := h.Process(s.t.Context(), m); !errors.Is(err, storage.ErrClosed) {
		s.t.Fatalf("the replica that should die returned %v", err)
	}
	s.before = effect
}

// idempotentTarget skips an idempotency key that it has seen, as payment APIs do.
type idempotentTarget struct {
	seen  []string
	value string
}

func (target *idempotentTarget) set(_ context.Context, m *message) error {
	if !slices.Contains(target.seen, m.IdempotencyKey) {
		target.seen, target.value = append(target.seen, m.IdempotencyKey), m.Value
	}
	return nil
}

// doomedReplica dies when its link is closed, and leaves leases that have already expired.
func (s *service) doomedReplica() (*handler.Handler, *link) {
	return s.cuttableReplicaOn(testenv.WithExpiredLeases(s.backend.Open()))
}

func TestOlderMessageWaitsForTheOneLeftInHand(t *testing.T) {
	onStore(t, handler.Config{}, func(t *testing.T, s *service, survivor *handler.Handler) {
		var target idempotentTarget
		s.before = target.set
		m2 := msg("m2", "k", "A", 20, "new")
		s.dieAfterEffect(m2)
		s.process(survivor, msg("m1", "k", "A", 10, "old"), handler.Stale)
		s.process(survivor, m2, handler.Duplicate)
		if target.value != "new" || len(target.seen) != 1 {
			t.Errorf("the target has %q after %d effects", target.value, len(target.seen))
		}
	})
}

func TestFailureThatTookEffectIsMadeAgainAfterAnOlderMessage(t *testing.T) {
	onLeasingStore(t, handler.Config{}, func(t *testing.T, s *service, h *handler.Handler) {
		var target idempotentTarget
		s.before = func(ctx context.Context, m *message) error {
			if err := target.set(ctx, m); m.ID != "m2" || m.Attempt > 1 {
				return err
			}
			return errors.New("the connection broke before the answer")
		}
		m2 := msg("m2", "k", "A", 20, "new")
		_, err := h.Process(t.Context(), m2)
		wantError(t, err, "connection broke")
		s.process(h, msg("m1", "k", "A", 10, "old"), handler.Applied)
		s.process(h, m2, handler.Applied)
		if target.value != "new" {
			t.Errorf("the target has %q", target.value)
		}
	})
}

func TestMaintainFinishesWhatNobodySendsAgain(t *testing.T) {
	onStore(t, handler.Config{}, func(t *testing.T, s *service, h *handler.Handler) {
		s.dieAfterEffect(msg("m1", "k", "A", 10, "x"))
		s.config.Lease = time.Second // which is how often it looks for expired locks
		survivor := s.replica()
		start(t, func(ctx context.Context) error { return survivor.Maintain(ctx, nil) })
		s.await(handler.Applied, 1)
		s.wantCalls("m1", "m1")
		s.process(h, msg("m0", "k", "A", 5, "w"), handler.Stale)
	})
}

func TestCrashLeavesNoTieWithOwnRow(t *testing.T) {
	onStore(t, handler.Config{}, func(_ *testing.T, s *service, _ *handler.Handler) {
		s.config.Current = func(context.Context, string) (row handler.Existing, _ error) {
			if len(s.callsOf("m1")) > 0 {
				row = handler.Existing{Time: at(10), Source: "A"}
			}
			return row, nil
		}
		m1 := msg("m1", "k", "A", 10, "x")
		s.dieAfterEffect(m1)
		s.process(s.replica(), m1, handler.Applied)
		s.wantCalls("m1", "m1")
		s.wantCases()
	})
}

func TestLockLostByTheStoreOpensUncertainCase(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	s, client := newService(t, redis.Backend(), handler.Config{}), redis.Client()
	h := s.replica()
	s.process(h, msg("m0", "k", "A", 5, "w"), handler.Applied)

	// Redis goes back to before the claim, as after a failover to a replica that lagged.
	snapshot := map[string]string{}
	for _, key := range client.Keys(t.Context(), "*").Val() {
		snapshot[key] = client.Dump(t.Context(), key).Val()
	}
	s.before = func(ctx context.Context, _ *message) error {
		if len(s.callsOf("m1")) > 1 {
			return nil
		}
		err := client.FlushAll(ctx).Err()
		for key, value := range snapshot {
			err = errors.Join(err, client.Restore(ctx, key, 0, value).Err())
		}
		return err
	}
	s.process(h, msg("m1", "k", "A", 10, "x"), handler.Applied)
	s.wantCalls("m0", "m1", "m1")
	wantText(t, "the case", s.wantCases("uncertain open")[0].Reason, "the store lost")
}

func TestFailureThatTookEffectIsUndoneIfItsMessageLoses(t *testing.T) {
	onLeasingStore(t, handler.Config{Ties: handler.Converge}, func(t *testing.T, s *service, h *handler.Handler) {
		var target idempotentTarget
		s.before = func(ctx context.Context, m *message) error {
			return errors.Join(target.set(ctx, m), failWhere("y")(ctx, m))
		}
		b := msg("b", "k", "B", 10, "y")
		s.process(h, msg("a", "k", "A", 10, "x"), handler.Applied)
		_, err := h.Process(t.Context(), b)
		wantError(t, err, "boom")
		s.process(h, msg("c", "k", "C", 10, "x"), handler.Agreed)
		s.process(h, b, handler.Conflict)
		if s.wantCalls("a", "b", "c"); target.value != "x" {
			t.Errorf("the target has %q", target.value)
		}
	})
}

func TestRowWithOtherDataIsNotTakenForOwnTrace(t *testing.T) {
	onStore(t, handler.Config{}, func(t *testing.T, s *service, _ *handler.Handler) {
		var row handler.Existing
		s.config.Current = func(context.Context, string) (handler.Existing, error) { return row, nil }
		s.before = failWhere("mine")
		h, m1 := s.replica(), msg("m1", "k", "A", 10, "mine")
		_, err := h.Process(t.Context(), m1)
		wantError(t, err, "boom")
		row = handler.Existing{Time: at(10), Source: "A", Data: []byte(`"theirs"`)}
		s.process(h, m1, handler.Conflict)
		s.wantCases("tie open")
	})
}
