package replay_test

import (
	"testing"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/dedupstore/memstore"
	"github.com/lastword/lastword/handler"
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
