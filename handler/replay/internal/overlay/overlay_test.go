package overlay_test

import (
	"errors"
	"testing"

	"github.com/lastword/lastword/handler/replay/internal/overlay"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

func TestWritesReachTheStoreOnlyByCommit(t *testing.T) {
	ctx, actual := t.Context(), testenv.Driver(testenv.SQLite(t).Open())
	table := &storage.Table{ID: 1, Name: "rows", Ordered: true}
	ref := func(key string) storage.Ref { return storage.Ref{Table: table, Key: key} }
	stored := storage.NewClient(actual, "h", storage.Row{})
	testenv.Must(t, stored.Write(ctx, storage.Set(ref("deleted"), []byte("1")), storage.Set(ref("kept"), []byte("2"))))
	has := func(rows *storage.Client, want string) {
		t.Helper()
		found, err := rows.GetAll(ctx, table, []string{"deleted", "added", "kept"})
		testenv.Must(t, err)
		if got := string(found[0].Value) + "," + string(found[1].Value) + "," + string(found[2].Value); got != want {
			t.Errorf("the rows are %s, want %s", got, want)
		}
	}

	bulk, err := actual.(storage.BulkWriter).BeginBulk(ctx)
	testenv.Must(t, err)
	var failure error
	o := overlay.New(overlay.Config{Actual: actual, WillCommit: true, Memory: 1, Fail: func(err error) { failure = err }})
	defer o.Discard()
	staged := storage.NewClient(o, "h", storage.Row{})
	testenv.Must(t, staged.Write(ctx, storage.Set(ref("deleted"), nil), storage.Set(ref("added"), []byte("3"))))
	has(staged, ",3,2")
	has(stored, "1,,2")

	if rows, err := staged.Scan(ctx, storage.Span{Table: table, From: "e", Limit: 9}); len(rows) != 1 || err != nil {
		t.Errorf("beyond what has been written, Scan got %v, %v", rows, err)
	}
	if _, err := staged.Scan(ctx, storage.Span{Table: table, Limit: 9}); !errors.Is(err, overlay.ErrUncommitted) || failure == nil {
		t.Errorf("over what has been written, Scan got %v", err)
	}

	_, err = o.Commit(ctx, bulk, false)
	testenv.Must(t, err)
	has(stored, ",3,2")
	if counts, err := staged.Count(ctx, storage.Span{Table: table}); err != nil || counts[0] != 2 {
		t.Errorf("after the commit, Count got %v, %v", counts, err)
	}
}
