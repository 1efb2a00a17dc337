package admin_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// reshard also has the world's later handlers start with that many shards.
func (w *world) reshard(shards int, names ...string) {
	w.Helper()
	for _, name := range names {
		_, err := admin.Migrate(w.Context(), w.store, name, admin.Migration{Shards: shards})
		testenv.Must(w, err)
	}
	w.shards = shards
}

// view is dump without the counts of IDs, since the shard of a reused case gets a copy of the ID's mark.
func (w *world) view(names ...string) string {
	return regexp.MustCompile(`\d+ IDs`).ReplaceAllString(w.dump(names...), "")
}

// storedRows has the values of rows and intents, by their tables and keys.
type storedRows map[string]string

func (s storedRows) Row(w storage.Write) error {
	if waiting, err := format.DecodeWaiting(w.Row); w.Table == format.WaitingTable && err == nil {
		w.Value = waiting.Intent // the rest dates it by its shard's losses
	}
	if w.Table != format.IdentityRef.Table {
		s[w.Table.Name+" "+w.Key] = fmt.Sprintf("%q, expires: %t", w.Value, w.Since != 0)
	}
	return nil
}

func (s storedRows) Intent(lock string, intent []byte) error {
	s["intent "+lock] = string(intent)
	return nil
}

// rowsAt returns the rows at a location, except those that describe a whole shard.
func (w *world) rowsAt(location string) storedRows {
	rows := storedRows{}
	_, err := testenv.Driver(w.store).Walk(w.Context(), location, format.Tables(), rows)
	testenv.Must(w, err)
	maps.DeleteFunc(rows, func(name, _ string) bool { return strings.HasPrefix(name, "repairs p") })
	return rows
}

func TestEveryKindOfRowSurvivesChangesInTheNumberOfShards(t *testing.T) {
	t.Parallel()
	names := slices.DeleteFunc(slices.Clone(handlerNames), func(name string) bool { return name == "requests" })
	original := newWorld(t, testenv.Memory(t))
	original.populate()
	want := original.view(names...)
	testenv.EachStore(t, func(t *testing.T, backend testenv.Backend) {
		w := newWorld(t, backend)
		for _, name := range names {
			w.restore(original.backup(name))
		}
		before := map[string]storedRows{}
		for _, name := range names {
			before[name] = w.rowsAt(name)
		}

		w.reshard(3, names...)
		if diff := cmp.Diff(want, w.view(names...)); diff != "" {
			t.Errorf("what is read differs (-one shard +three):\n%s", diff)
		}
		w.reshard(2, names...)
		w.reshard(1, names...)
		for _, name := range names {
			if diff := cmp.Diff(before[name], w.rowsAt(name)); diff != "" {
				t.Errorf("the rows of %s differ (-before +after):\n%s", name, diff)
			}
			for _, retired := range []string{".1of3", ".2of3", ".1of2"} {
				if left := w.bytes(name + retired); left != "" {
					t.Errorf("%s%s still has %q", name, retired, left)
				}
			}
		}

		w.reshard(4, "contacts", "payments", "fields")
		w.carriesOn()
	})
}

func TestStateOfFormat1CanBeDividedAmongShards(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.Memory(t))
	for _, name := range handlersIn(1) {
		file, err := os.ReadFile("testdata/format1/" + name + ".backup")
		testenv.Must(t, err)
		w.restore(file)
	}
	want := w.view(handlersIn(1)...)
	w.reshard(5, handlersIn(1)...)
	if diff := cmp.Diff(want, w.view(handlersIn(1)...)); diff != "" {
		t.Errorf("what is read differs (-one shard +five):\n%s", diff)
	}
	w.carriesOn()
}

var errInterrupted = errors.New("interrupted")

// interruptedAfter returns a store that fails from a given batch on. That batch itself may have been carried out.
func interruptedAfter(store *dedupstore.Store, batches int, isLastDone bool) *dedupstore.Store {
	return testenv.Intercept(store, func(ctx context.Context, b *storage.Batch, send testenv.Exchange) (*storage.Reply, error) {
		batches--
		if batches >= 0 {
			return send(ctx, b)
		}
		if batches == -1 && isLastDone {
			_, _ = send(ctx, b)
		}
		return nil, errInterrupted
	})
}

// twin is a handler whose runs are logged.
type twin struct {
	*world
	config     handler.Config
	runs, keys []string
	fails      bool
	fences     map[string]uint64
}

func (tw *twin) start() *handler.Handler {
	config := configured(tw.config)
	config.Shards = tw.shards
	h, err := handler.New("h", tw.store, func(_ context.Context, m *handler.Message[[]byte]) error {
		tw.keys = append(tw.keys, m.IdempotencyKey)
		tw.runs = append(tw.runs, fmt.Sprint(m.ID, " has the idempotency key of run ", slices.Index(tw.keys, m.IdempotencyKey)))
		if last := tw.fences[m.Key]; m.Key != "" && m.FencingToken < last {
			tw.Errorf("the fencing token of %s has fallen from %d to %d", m.Key, last, m.FencingToken)
		}
		tw.fences[m.Key] = m.FencingToken
		if tw.fails {
			return handler.RetryAfter(0)
		}
		return errors.Join(m.Emit("out", bus.Message{Data: m.Data}), m.SetResult(m.Data))
	}, config)
	testenv.Must(tw, err)
	return h
}

// outbox returns the IDs of each key's emitted messages, in the order in which they would be published.
func (tw *twin) outbox() map[string][]string {
	shards, err := state.FindShards(tw.Context(), testenv.Driver(tw.store), "h")
	testenv.Must(tw, err)
	ids := map[string][]string{}
	for _, ns := range shards {
		unsent, err := ns.Unsent(tw.Context(), "", 10_000)
		testenv.Must(tw, err)
		for _, u := range unsent {
			_, hasData, err := ns.Envelope(tw.Context(), &u)
			testenv.Must(tw, err)
			ids[u.Series] = append(ids[u.Series], fmt.Sprint(u.Contender.ID, " ", hasData, " ", ns.Shard == shards.Of(u.Key, "").Shard || u.Key == ""))
		}
	}
	return ids
}

func TestAReshardedHandlerBehavesAsOneThatWasLeftAlone(t *testing.T) {
	t.Parallel()
	for seed, config := range []handler.Config{
		{}, {History: true}, {Granularity: handler.PerField}, {Mode: handler.Once}, {Mode: handler.Every, Order: handler.ByTime},
	} {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(19, uint64(seed)))
			alone := &twin{world: newWorld(t, testenv.Memory(t)), config: config, fences: map[string]uint64{}}
			moved := &twin{world: newWorld(t, testenv.Memory(t)), config: config, fences: map[string]uint64{}}
			began := time.Now().Add(-time.Hour)
			var sent []bus.Message
			next := func() bus.Message {
				if len(sent) > 0 && random.IntN(3) == 0 {
					m := sent[random.IntN(len(sent))]
					if random.IntN(8) == 0 {
						m.Data = []byte(`{"reused":true}`)
					}
					return m
				}
				m := bus.Message{
					ID: fmt.Sprint("m", len(sent)), Key: fmt.Sprint("k\x00", random.IntN(25)), Source: "test",
					Time: began.Add(time.Duration(len(sent)/20+random.IntN(4)) * time.Second),
					Data: fmt.Appendf(nil, `{"f%d":"%s"}`, random.IntN(2), strings.Repeat("x", random.IntN(3)*1500)),
				}
				if config.Mode == handler.Once && random.IntN(4) == 0 {
					m.Key = ""
				}
				sent = append(sent, m)
				return m
			}

			for _, shards := range []int{3, 7, 2, 1, 3} {
				handlers := [2]*handler.Handler{alone.start(), moved.start()}
				for range 45 {
					m := next()
					alone.fails = random.IntN(6) == 0
					moved.fails = alone.fails
					var got [2]string
					for i, h := range handlers {
						o, err := h.Process(t.Context(), m)
						got[i] = fmt.Sprintf("%s %s %s %.20s %t", o.Verdict, o.First, o.Case, o.Result, err != nil)
					}
					if got[0] != got[1] {
						t.Fatalf("with %d shards, %s is %q, and should be %q", moved.shards, m.ID, got[1], got[0])
					}
				}
				for batches := 0; ; batches += 1 + random.IntN(3*shards) {
					_, err := admin.Migrate(t.Context(), interruptedAfter(moved.store, batches, random.IntN(2) == 0), "h", admin.Migration{Shards: shards})
					if !errors.Is(err, errInterrupted) {
						testenv.Must(t, err)
						break
					}
				}
				moved.shards = shards
			}
			if diff := cmp.Diff(alone.runs, moved.runs); diff != "" {
				t.Errorf("the runs differ (-left alone +resharded):\n%s", diff)
			}
			if diff := cmp.Diff(alone.outbox(), moved.outbox()); diff != "" {
				t.Errorf("the outboxes differ (-left alone +resharded):\n%s", diff)
			}
			if a, m := alone.status("h"), moved.status("h"); a.Records != m.Records || !maps.Equal(a.OpenCases, m.OpenCases) {
				t.Errorf("it has %d records and the cases %v, and should have %d and %v", m.Records, m.OpenCases, a.Records, a.OpenCases)
			}
		})
	}
}

func TestOvertakenReshardingDropsNoShardThatIsInUse(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.Memory(t))
	w.shards = 3
	command := commandIn(1, 1, "old", "")
	w.process(w.handler("h", onceConfig), handler.Applied, command)

	const stageDrop = 2
	beginsToDrop := func(write storage.Write) bool {
		progress, _ := format.DecodeMigrationProgress(write.Value)
		return write.Ref == format.MigrationRef && progress.Stage == stageDrop
	}
	stalling := testenv.Intercept(w.store, func(ctx context.Context, b *storage.Batch, send testenv.Exchange) (*storage.Reply, error) {
		reply, err := send(ctx, b)
		if len(b.Commits) > 0 && slices.ContainsFunc(b.Commits[0].Writes, beginsToDrop) {
			w.reshard(2, "h")
			w.reshard(3, "h")
		}
		return reply, err
	})
	if _, err := admin.Migrate(t.Context(), stalling, "h", admin.Migration{Shards: 2}); err == nil {
		t.Error("the migration that was overtaken reports success")
	}
	w.process(w.handler("h", onceConfig), handler.Duplicate, command)
}
