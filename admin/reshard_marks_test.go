package admin_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

var onceConfig = handler.Config{Mode: handler.Once, Retention: 24 * time.Hour}

// commandIn returns a recent message whose key and whose ID's moved mark are in given shards of three.
func commandIn(keyShard, markShard int, name, do string) bus.Message {
	m := msg("", "", 0, name, do)
	m.Time = time.Now().Add(-time.Minute)
	for n := 0; m.Key == "" || format.ShardOf(m.Key, "", 3) != keyShard; n++ {
		m.Key = fmt.Sprint("key ", n)
	}
	for n := 0; m.ID == "" || format.ShardOfMark(format.MarkKey(m.ID), 3) != markShard; n++ {
		m.ID = fmt.Sprint(name, " ", n)
	}
	return m
}

func (w *world) shard(name string, shard int) *state.Namespace {
	w.Helper()
	shards, err := state.FindShards(w.Context(), testenv.Driver(w.store), name)
	testenv.Must(w, err)
	return shards[shard]
}

// watchedStore counts the times that a shard is asked for a mark by another, and can fail them.
type watchedStore struct {
	storage.Driver
	asked  atomic.Int64
	isDown atomic.Bool
}

func (s *watchedStore) Get(ctx context.Context, namespace string, refs []storage.Ref) ([][]byte, error) {
	if refs[0].Table == format.MarksTable && refs[len(refs)-1] == format.MovedMarksRef {
		s.asked.Add(1)
		if s.isDown.Load() {
			return nil, fmt.Errorf("no answer: %w", storage.ErrEmptied)
		}
	}
	return s.Driver.Get(ctx, namespace, refs)
}

func (w *world) watch() *watchedStore {
	watched := &watchedStore{Driver: testenv.Driver(w.store)}
	w.store = access.Wrap[dedupstore.Store, storage.Driver](watched)
	w.backend.Open = func() *dedupstore.Store { return w.store }
	return watched
}

func TestOnlyLikelyRepeatsDependOnAnotherShard(t *testing.T) {
	t.Parallel()
	const messages = 600
	w := newWorld(t, testenv.Memory(t))
	store := w.watch()
	send := func(h *handler.Handler, want handler.Verdict, prefix string) {
		for i := range messages {
			m := msg(fmt.Sprint(prefix, i), fmt.Sprint("key ", i), 0, "", "")
			m.Time = time.Now() // a producer may stamp a repeat anew
			w.process(h, want, m)
		}
	}
	send(w.handler("h", onceConfig), handler.Applied, "old ")
	w.reshard(3, "h")
	if ids := w.status("h").IDs; ids != messages {
		t.Errorf("%d IDs have become %d", messages, ids)
	}
	for shard := range 3 {
		marks, err := w.shard("h", shard).Rows.Count(t.Context(), storage.Span{Table: format.MarksTable})
		if err != nil || marks[0] > messages*4/10 {
			t.Errorf("shard %d has %v marks, %v", shard, marks, err)
		}
	}

	h := w.handler("h", onceConfig)
	send(h, handler.Applied, "new ")
	if asked := store.asked.Load(); asked > 3 {
		t.Errorf("%d of %d new messages depended on another shard", asked, messages)
	}
	send(h, handler.Duplicate, "old ")
}

func TestRepeatWaitsForTheShardThatHasItsMark(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.Memory(t))
	store := w.watch()
	old := commandIn(1, 2, "old", "")
	w.process(w.handler("h", onceConfig), handler.Applied, old)
	w.reshard(3, "h")

	h := w.handler("h", onceConfig)
	store.isDown.Store(true)
	if _, err := h.Process(t.Context(), old); err == nil || !strings.Contains(err.Error(), "shard 2 of 3") {
		t.Errorf("the repeat got %v", err)
	}
	w.process(h, handler.Applied, commandIn(1, 2, "new", ""))
	store.isDown.Store(false)
	w.process(h, handler.Duplicate, old)
}

func TestCommandWhoseMovedMarkIsGoneDoesNotRunAgain(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*world, *state.Namespace){
		"swept by a replica with a shorter retention": func(w *world, ns *state.Namespace) {
			_, err := ns.SweepMarks(w.Context(), time.Now().Add(time.Hour))
			testenv.Must(w, err)
		},
		"lost with its shard": func(w *world, ns *state.Namespace) {
			testenv.Must(w, ns.Driver.Drop(w.Context(), ns.Location, format.Tables(), storage.Write{Row: ns.Guard}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, testenv.Memory(t))
			old := commandIn(1, 2, "old", "")
			w.process(w.handler("h", onceConfig), handler.Applied, old)
			w.reshard(3, "h")
			lose(w, w.shard("h", 2))

			h := w.handler("h", onceConfig)
			w.process(h, handler.Expired, old)
			w.process(h, handler.Applied, commandIn(1, 2, "new", ""))
		})
	}
}

func TestFiltersAreSweptWithTheirMarks(t *testing.T) {
	t.Parallel()
	testenv.EachStore(t, func(t *testing.T, backend testenv.Backend) {
		w := newWorld(t, backend)
		store := w.watch()
		old := commandIn(1, 2, "old", "")
		w.process(w.handler("h", onceConfig), handler.Applied, old)
		w.reshard(3, "h")
		for _, before := range []time.Duration{-time.Hour, time.Hour} {
			ns := w.shard("h", 1)
			_, err := ns.SweepMarks(t.Context(), time.Now().Add(before))
			testenv.Must(t, err)
			filters, err := ns.Rows.Count(t.Context(), format.FiltersSpan())
			if err != nil || (filters[0] == 0) != (before > 0) {
				t.Errorf("a sweep up to %s from now leaves %v filters, %v", before, filters, err)
			}
		}
		if _, err := w.shard("h", 1).Mark(t.Context(), old.ID); err != nil || store.asked.Load() > 0 {
			t.Errorf("it still asks another shard, %v", err)
		}
	})
}

func TestDamagedFilterHidesNoMark(t *testing.T) {
	t.Parallel()
	for _, ref := range []storage.Ref{format.MovedMarksRef, format.FilterRef(2, 0)} {
		w := newWorld(t, testenv.Memory(t))
		old := commandIn(1, 2, "old", "")
		w.process(w.handler("h", onceConfig), handler.Applied, old)
		w.reshard(3, "h")
		testenv.Must(t, w.shard("h", 1).Rows.Write(t.Context(), storage.Set(ref, format.EmptyValue())))
		h := w.handler("h", onceConfig)
		w.process(h, handler.Duplicate, old)
		w.process(h, handler.Applied, commandIn(1, 2, "new", ""))
	}
}

func TestIDThatSeveralShardsHaveRunsInNoneAgain(t *testing.T) {
	t.Parallel()
	for _, shards := range []int{1, 2, 5} {
		w := newWorld(t, testenv.Memory(t))
		w.shards = 3
		h := w.handler("h", onceConfig)
		applied := []bus.Message{commandIn(0, 0, "same", ""), commandIn(1, 0, "same", "")}
		for _, m := range applied {
			w.process(h, handler.Applied, m)
		}
		w.process(h, "", commandIn(2, 0, "same", "wait"))

		w.reshard(shards, "h")
		w.ran = nil
		h = w.handler("h", onceConfig)
		for _, m := range applied {
			if _, err := h.Process(t.Context(), m); err != nil || len(w.ran) > 0 {
				t.Errorf("with %d shards, %v has run again, %v", shards, w.ran, err)
			}
		}
	}
}

func TestDismissalCanBeUndoneAndAnErrorForgottenAfterResharding(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.Memory(t))
	dismissed, secret := commandIn(1, 2, "dismissed", ""), commandIn(2, 1, "secret", "fail")
	w.failing = dismissed.Key
	h := w.handler("h", onceConfig)
	id := w.process(h, handler.Failed, dismissed).Case
	w.decide(id, conflicts.Decision{Action: conflicts.Dismiss})
	secret.Data = []byte(`{"do":"fail","text":"private"}`)
	w.process(h, handler.Failed, secret)
	w.failing = ""

	w.reshard(3, "h")
	w.process(w.handler("h", onceConfig), handler.Duplicate, dismissed)
	w.decide(id, conflicts.Decision{Action: conflicts.Reopen})
	_, err := admin.Forget(t.Context(), w.store, "h", secret.Key)
	testenv.Must(t, err)
	if stored := w.bytes("h") + w.bytes("h.1of3") + w.bytes("h.2of3"); strings.Contains(stored, "private") {
		t.Error("what was forgotten is still stored")
	}

	w.reshard(2, "h")
	w.process(w.handler("h", onceConfig), handler.Applied, dismissed)
}

func TestReshardingNeedsLittleSpareRoom(t *testing.T) {
	t.Parallel()
	const records, size = 100, 64 << 10
	w := newWorld(t, testenv.Memory(t))
	h := w.handler("h", handler.Config{})
	for i := range records {
		w.process(h, handler.Applied, msg(fmt.Sprint(i), fmt.Sprint(i), 0, strings.Repeat("x", size), ""))
	}
	var stored, peak int
	counting := testenv.Intercept(w.store, func(ctx context.Context, b *storage.Batch, send testenv.Exchange) (*storage.Reply, error) {
		for _, c := range b.Commits {
			for _, write := range c.Writes {
				if write.Table == format.DataRef("").Table {
					stored += map[bool]int{true: -size, false: size}[write.Value == nil]
				}
			}
		}
		peak = max(peak, stored)
		return send(ctx, b)
	})
	_, err := admin.Migrate(t.Context(), counting, "h", admin.Migration{Shards: 16})
	if err != nil || stored != 0 || peak == 0 || peak > records*size/2 {
		t.Errorf("of %d bytes, %d were stored twice at one time, and %d at the end, %v", records*size, peak, stored, err)
	}
}

// slowClock is a store whose further shards are on servers with a clock that is behind.
type slowClock struct{ storage.Driver }

func (s slowClock) Inspect(ctx context.Context, namespace string) (storage.Inspection, error) {
	server, err := s.Driver.Inspect(ctx, namespace)
	if strings.Contains(namespace, ".") {
		server.Clock = server.Clock.Add(-time.Hour)
	}
	return server, err
}

func TestReshardingRefusesWhatCouldNotBeRight(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.Memory(t))
	w.populateRequests()
	w.process(w.handler("h", handler.Config{History: true}), handler.Applied, msg("1", "ada", 0, "x", ""))
	before := w.dump("h")
	refuses := func(store *dedupstore.Store, name string, m admin.Migration, want string) {
		t.Helper()
		if _, err := admin.Migrate(t.Context(), store, name, m); !errors.Is(err, admin.ErrCannotMigrate) || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: %v, want a refusal with %q", m, err, want)
		}
	}
	refuses(w.store, "h", admin.Migration{Shards: 17}, "from 1 to 16")
	refuses(w.store, "h", admin.Migration{Shards: -1}, "from 1 to 16")
	refuses(w.store, "h", admin.Migration{Shards: 2, Granularity: handler.PerField}, "one after the other")
	refuses(w.store, "requests", admin.Migration{Shards: 2}, "idempotency middleware")
	refuses(access.Wrap[dedupstore.Store, storage.Driver](slowClock{testenv.Driver(w.store)}), "h", admin.Migration{Shards: 2}, "fencing tokens")

	summary, err := admin.Migrate(t.Context(), w.store, "h", admin.Migration{Shards: 16, DryRun: true})
	if err != nil || summary.Moved == 0 || !strings.HasSuffix(summary.To, "in 16 shards") {
		t.Errorf("a dry run: %+v, %v", summary, err)
	}
	if w.dump("h") != before || w.bytes("h.1of2")+w.bytes("h.1of16") != "" {
		t.Error("the state has changed")
	}
}
