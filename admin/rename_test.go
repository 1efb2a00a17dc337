package admin_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/membus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

var commands = handler.Config{Mode: handler.Once, Retention: handler.Forever}

func commandsIn(shards int) handler.Config {
	config := commands
	config.Shards = shards
	return config
}

// pay gives a new replica commands for enough keys to reach every shard.
func (w *world) pay(name string, config handler.Config, want handler.Verdict) {
	w.Helper()
	h := w.handler(name, config)
	for i := range 8 {
		w.process(h, want, msg(fmt.Sprint("p", i), fmt.Sprint("account ", i), 0, "", ""))
	}
}

func (w *world) rename(from, to string) {
	w.Helper()
	testenv.Must(w, admin.Rename(w.Context(), w.store, from, to))
}

func (w *world) wantHandlers(want ...string) {
	w.Helper()
	statuses, err := admin.Status(w.Context(), w.store, "")
	testenv.Must(w, err)
	var names []string
	for _, s := range statuses {
		names = append(names, s.Name)
	}
	if !slices.Equal(names, want) {
		w.Errorf("the handlers are %q, want %q", names, want)
	}
}

func (w *world) wantRenamed(name, current string, config handler.Config) {
	w.Helper()
	ctx, cancel := context.WithTimeout(w.Context(), testenv.Patience)
	defer cancel()
	_, statusErr := admin.Status(ctx, w.store, name)
	for _, err := range []error{w.handler(name, config).Run(ctx, membus.New().Source()), statusErr, admin.Reset(ctx, w.store, name)} {
		if !errors.Is(err, admin.ErrRenamed) || !strings.Contains(err.Error(), "is called "+current) {
			w.Errorf("under the name %s: %v", name, err)
		}
	}
}

func TestRenamingKeepsTheStateAndTheKeysInFlight(t *testing.T) {
	t.Parallel()
	testenv.EachGuarantee(t, func(t *testing.T, backend testenv.Backend) {
		w := newWorld(t, backend)
		var keys []string
		replica := func(name string) *handler.Handler {
			return testenv.NewHandler(t, name, backend, func(_ context.Context, m *handler.Message[order]) error {
				if keys = append(keys, m.IdempotencyKey); name == "payments" {
					return handler.Permanent(errors.New("the answer was lost"))
				}
				return m.Emit("receipts", bus.Message{Data: m.Data})
			}, configured(commands))
		}
		w.pay("payments", commands, handler.Applied)
		running := w.handler("payments", commands)
		w.process(running, handler.Applied, msg("before", "ada", 0, "", ""))
		failed := w.process(replica("payments"), handler.Failed, msg("in flight", "bob", 0, "", ""))

		w.rename("payments", "billing")
		w.process(running, handler.Applied, msg("meanwhile", "ada", 0, "", ""))
		w.wantHandlers("billing")
		w.wantRenamed("payments", "billing", commands)
		w.pay("billing", commands, handler.Duplicate)
		w.process(w.handler("billing", commands), handler.Duplicate, msg("meanwhile", "ada", 0, "", ""))

		w.decide(failed.Case, conflicts.Decision{Action: conflicts.Retry})
		broker, h := membus.New(), replica("billing")
		stop := testenv.Background(t, func(ctx context.Context) error { return h.Maintain(ctx, broker) })
		testenv.Eventually(t, "the receipt is sent", func() bool { return len(broker.Sent("receipts")) > 0 })
		testenv.Must(t, stop())
		if source := broker.Sent("receipts")[0].Header[bus.HeaderSource][0]; len(keys) != 2 || keys[0] != keys[1] || source != "payments" {
			t.Errorf("the idempotency keys are %q, and the receipt is from %s", keys, source)
		}
	})
}

func TestRenamingAgainAndBackAndAfterResharding(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.Memory(t))
	w.pay("a", commands, handler.Applied)
	names := []string{"a", "b", "c", "a", "c"}
	for i, to := range names[1:] {
		w.rename(names[i], to)
		w.rename(names[i], to)
		shards := []int{3, 2, 3, 1}[i]
		w.reshard(shards, to)
		w.wantHandlers(to)
		w.wantRenamed(names[i], to, commandsIn(shards))
		w.pay(to, commandsIn(shards), handler.Duplicate)
	}
}

func TestRenamingRefusesANameThatIsTaken(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.Memory(t))
	for _, name := range []string{"mine", "other", "former"} {
		w.pay(name, commandsIn(2), handler.Applied)
	}
	w.rename("former", "present")
	for to, want := range map[string]string{
		"other": "which has run", "former": "a former name of present", "present": "choose another", "mine": "both mine", "a.b": "must be 1 to 64",
	} {
		wantRemedy(t, admin.Rename(t.Context(), w.store, "mine", to), want)
	}
	if err := admin.Rename(t.Context(), w.store, "typo", "new"); !errors.Is(err, admin.ErrNoHandler) {
		t.Errorf("renaming a handler that does not exist: %v", err)
	}
	w.wantHandlers("mine", "other", "present")
}

func TestInterruptedRenamingHasOneNameAndIsFinishedByAnother(t *testing.T) {
	t.Parallel()
	for batches, finished := 0, false; !finished; batches++ {
		synctest.Test(t, func(t *testing.T) {
			w, config := newWorld(t, testenv.Memory(t)), commandsIn(3)
			w.pay("old", config, handler.Applied)
			finished = admin.Rename(t.Context(), interruptedAfter(w.store, batches, true), "old", "new") == nil

			_, err := admin.Status(t.Context(), w.store, "old")
			current := map[bool]string{false: "old", true: "new"}[errors.Is(err, admin.ErrRenamed)]
			w.wantHandlers(current)
			w.pay(current, config, handler.Duplicate)
			w.rename("old", "new")
			w.wantHandlers("new")
			w.pay("new", config, handler.Duplicate)
		})
	}
}

func TestOnlyOneOfTwoRenamingsAtOnceSucceeds(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.Memory(t))
	w.pay("old", commands, handler.Applied)
	var overtake sync.Once
	slow := testenv.Intercept(w.store, func(ctx context.Context, b *storage.Batch, send testenv.Exchange) (*storage.Reply, error) {
		if b.Namespace == "loser" {
			overtake.Do(func() { w.rename("old", "winner") })
		}
		return send(ctx, b)
	})
	wantRemedy(t, admin.Rename(t.Context(), slow, "old", "loser"), "is called winner")
	w.wantHandlers("winner")
	w.wantRenamed("loser", "winner", commands)
}

func TestRenamedHandlerKeepsItsNameThroughResetAndRestore(t *testing.T) {
	t.Parallel()
	for _, shards := range []int{1, 3} {
		w, ctx, config := newWorld(t, testenv.Memory(t)), t.Context(), commandsIn(shards)
		w.pay("old", config, handler.Applied)
		var before, after bytes.Buffer
		_, err := admin.Backup(ctx, &before, w.store, "old")
		testenv.Must(t, err)
		w.rename("old", "new")
		_, err = admin.Backup(ctx, &after, w.store, "new")
		testenv.Must(t, err)
		restore := func(w *world, file *bytes.Buffer) {
			if info, err := admin.Restore(ctx, w.store, bytes.NewReader(file.Bytes())); err != nil || info.Handler != "new" {
				t.Fatalf("restoring: %+v, %v", info, err)
			}
			w.wantHandlers("new")
			w.wantRenamed("old", "new", config)
			w.pay("new", config, handler.Duplicate)
		}

		restore(newWorld(t, testenv.Memory(t)), &after)
		_, err = admin.Restore(ctx, w.store, bytes.NewReader(before.Bytes()))
		wantRemedy(t, err, "already has the handler new")
		testenv.Must(t, admin.Reset(ctx, w.store, "new"))
		w.wantHandlers()
		restore(w, &before)

		testenv.Must(t, admin.Reset(ctx, w.store, "new"))
		w.wantRenamed("old", "new", config)
		w.pay("new", config, handler.Applied)
	}
}

func TestRenamedHandlerOutlastsTheLossOfEitherAlias(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.Memory(t))
	w.pay("old", commands, handler.Applied)
	w.rename("old", "new")
	for _, lost := range []string{"new", format.Directory, "new"} { // each start puts back what was lost
		testenv.Must(t, testenv.Driver(w.store).Drop(t.Context(), lost, append(format.Tables(), format.HandlersTable)))
		w.pay("new", commands, handler.Duplicate)
	}
}

// unreadable is a store in which some namespaces cannot be read.
type unreadable struct {
	storage.Driver
	namespaces []string
}

func (u unreadable) Get(ctx context.Context, namespace string, refs []storage.Ref) ([][]byte, error) {
	if slices.Contains(u.namespaces, namespace) {
		return nil, errors.New("the node is down")
	}
	return u.Driver.Get(ctx, namespace, refs)
}

func TestRenamedHandlerStartsWhileANodeIsDown(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.Memory(t))
	m := commandIn(1, 1, "paid", "")
	w.process(w.handler("old", commandsIn(3)), handler.Applied, m)
	w.rename("old", "new")
	down := unreadable{testenv.Driver(w.store), []string{"old", "new", "new.1of3", format.Directory}}
	h, err := handler.New("new", access.Wrap[dedupstore.Store, storage.Driver](down), w.handle, configured(commandsIn(3)))
	testenv.Must(t, err)
	w.process(h, handler.Duplicate, m)
}

// populateNames leaves a handler with its own name, an alias, and a stream that it has consumed.
func (w *world) populateNames(name string) {
	w.rename(name, "renamed")
	w.rename("renamed", name)
	testenv.Must(w, w.shard(name, 0).AddStreams(w.Context(), "example.com/service", []string{"EVENTS"}))
}
