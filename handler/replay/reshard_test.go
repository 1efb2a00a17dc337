package replay_test

import (
	"errors"
	"testing"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/dedupstore/memstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/replay"
	"github.com/lastword/lastword/internal/testing/testenv"
)

func TestSnapshotsDeleteIsTakenBackAndMadeAgainAfterResharding(t *testing.T) {
	t.Parallel()
	for _, config := range []handler.Config{{}, {History: true}} {
		w := warehouse{t, memstore.New(), config}
		w.load("east", 1, "a1 b1 c1 d1 e1 f1")
		w.load("east", 4, "f1")
		_, err := admin.Migrate(t.Context(), w.store, "records", admin.Migration{Shards: 4})
		testenv.Must(t, err)
		w.config.Shards = 4

		w.load("west", 2, "a2 b2 c2 d2 e2")
		w.has(0, "a2 b2 c2 d2 e2 f1")
		w.load("east", 3, "a3 b3 c3 d3 f1")
		w.has(0, "e2 f1")
	}
}

func TestEveryShardGetsTheCursorOfAReplay(t *testing.T) {
	t.Parallel()
	store, input := memstore.New(), file(t, `{"id":"1","sku":"a","other":"b","at":1600000000}`)
	fields := bus.Fields{ID: "id", Key: "sku", Time: "at"}
	_, err := replay.Run(t.Context(), input, into(t, store, handler.Config{}), replay.Options{Fields: fields})
	testenv.Must(t, err)
	for _, shards := range []int{3, 2} {
		_, err = admin.Migrate(t.Context(), store, "records", admin.Migration{Shards: shards})
		testenv.Must(t, err)
	}
	fields.Key = "other"
	_, err = replay.Run(t.Context(), input, into(t, store, handler.Config{Shards: 2}), replay.Options{Fields: fields})
	if !errors.Is(err, replay.ErrMappingChanged) {
		t.Errorf("another mapping got %v", err)
	}
}
