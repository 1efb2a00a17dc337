package admin_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// withOnly returns a store in which all other namespaces are down, the list of handlers too.
func withOnly(store *dedupstore.Store, up ...string) *dedupstore.Store {
	return testenv.FailingWhen(store, func(namespace string) error {
		if slices.Contains(up, namespace) {
			return nil
		}
		return errDown
	})
}

func TestAHandlerIsFoundFromAnyOneShard(t *testing.T) {
	t.Parallel()
	const shards = 4
	w := newWorld(t, testenv.Memory(t))
	h := w.handler("h", handler.Config{Shards: shards})
	var keys [shards]string
	for n := range 20 {
		key := fmt.Sprint("key", n)
		keys[format.ShardOf(key, "", shards)] = key
		w.process(h, handler.Applied, msg(key, key, 1, "x", ""))
	}
	wantFound := func(name string, shard int, alsoUp ...string) {
		t.Helper()
		queue := conflicts.New(withOnly(w.store, append(alsoUp, storage.ShardNamespace("h", shard, shards))...))
		if timeline, err := queue.Timeline(t.Context(), name, keys[shard], "", 1); err != nil || timeline.Record == nil {
			t.Errorf("%s, with shard %d and %q up: %v", name, shard, alsoUp, err)
		}
	}
	for shard := range shards {
		wantFound("h", shard)
	}

	testenv.Must(t, admin.Rename(t.Context(), w.store, "h", "renamed"))
	for shard := range shards {
		for alias := range shards { // a name's aliases need not be on the same nodes as its shards
			if shard > 0 || alias == 0 {
				wantFound("renamed", shard, storage.ShardNamespace("renamed", alias, shards))
			}
		}
	}

	for _, name := range []string{"renamed", "misspelt"} {
		_, err := conflicts.New(withOnly(w.store, "misspelt")).Consumers(t.Context(), name)
		if !errors.Is(err, errDown) || errors.Is(err, conflicts.ErrNoHandler) {
			t.Errorf("%s, with no shard up: %v", name, err)
		}
	}
}
