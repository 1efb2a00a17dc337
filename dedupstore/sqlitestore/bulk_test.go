package sqlitestore_test

import (
	"database/sql"
	"errors"
	"iter"
	"os"
	"path/filepath"
	"testing"

	"github.com/lastword/lastword/dedupstore/sqlitestore"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

func oneWrite(namespace string, w storage.Write) iter.Seq2[storage.BulkWrite, error] {
	return func(yield func(storage.BulkWrite, error) bool) {
		yield(storage.BulkWrite{Namespace: namespace, Write: w}, nil)
	}
}

func TestBulkGivesBackTheRoomOfAWriteThatFailed(t *testing.T) {
	ctx, path := t.Context(), filepath.Join(t.TempDir(), "store.db")
	store, err := sqlitestore.Open(ctx, path)
	testenv.Must(t, err)
	defer func() { testenv.Must(t, store.Close()) }()
	logBytes := func() int64 {
		info, err := os.Stat(path + "-wal")
		testenv.Must(t, err)
		return info.Size()
	}
	bulk, err := testenv.Driver(store).(storage.BulkWriter).BeginBulk(ctx)
	testenv.Must(t, err)

	errFull := errors.New("the disk is full")
	row := storage.Set(storage.Ref{Table: &storage.Table{ID: 1, Name: "rows"}, Key: "row"}, make([]byte, 2<<20))
	_, err = bulk.Write(ctx, nil, func(yield func(storage.BulkWrite, error) bool) {
		for range 12 { // more than SQLite keeps in memory
			row.Key += "+"
			yield(storage.BulkWrite{Namespace: "h", Write: row}, nil)
		}
		yield(storage.BulkWrite{}, errFull)
	}, false)
	if !errors.Is(err, errFull) || logBytes() < 1<<20 {
		t.Fatalf("got %v, and a log of %d bytes", err, logBytes())
	}
	bulk.Close(ctx)
	if logBytes() > 0 {
		t.Errorf("the log still has %d bytes", logBytes())
	}
}

func TestBulkWriteIsRefusedIfAnyoneHasComeBetween(t *testing.T) {
	const lock = `INSERT INTO lastword_locks VALUES ('h', x'00', 1, `
	for name, test := range map[string]struct {
		batchIn, heartbeatIn, bulkIn, statement string // between BeginBulk and Write, in this order
		isLong, refused, shared                 bool
	}{
		"nothing":     {},
		"a batch":     {batchIn: "h", refused: true},
		"a heartbeat": {heartbeatIn: "h", shared: true},
		"a batch, and a heartbeat in its session": {batchIn: "h", heartbeatIn: "h", refused: true},
		"a long write beside a heartbeat":         {heartbeatIn: "h", isLong: true, refused: true, shared: true},
		"another handler's batch":                 {batchIn: "other", shared: true},
		"a long write, alone":                     {isLong: true},
		"a long write beside another":             {batchIn: "other", isLong: true, refused: true, shared: true},
		"a bulk write":                            {bulkIn: "h", refused: true},
		"another handler's bulk write":            {bulkIn: "other", shared: true},
		"a service's table":                       {statement: `CREATE TABLE orders (id)`, shared: true},
		"a lock":                                  {statement: lock + `1 << 62, NULL)`, refused: true},
		"an ended lease":                          {statement: lock + `1, NULL)`},
		"an ended lease with an intent":           {statement: lock + `1, x'01')`, refused: true},
		"a reset":                                 {statement: `DELETE FROM lastword_rows`, refused: true},
		"receipts that have expired":              {batchIn: "h", statement: `DELETE FROM lastword_sessions`, refused: true},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, path := t.Context(), filepath.Join(t.TempDir(), "store.db")
			store, err := sqlitestore.Open(ctx, path)
			testenv.Must(t, err)
			defer func() { testenv.Must(t, store.Close()) }()
			driver, table := testenv.Driver(store), &storage.Table{ID: 1, Name: "rows"}
			guard := storage.Set(storage.Ref{Table: table, Key: "guard"}, []byte("1"))
			row := storage.Set(storage.Ref{Table: table, Key: "row"}, []byte("2"))
			client := storage.NewClient(driver, "h", storage.Row{})
			testenv.Must(t, client.Write(ctx, guard))

			bulk, err := driver.(storage.BulkWriter).BeginBulk(ctx)
			testenv.Must(t, err)
			clients := map[string]*storage.Client{"h": client, "other": storage.NewClient(driver, "other", storage.Row{})}
			if test.batchIn != "" {
				testenv.Must(t, clients[test.batchIn].Write(ctx, guard))
			}
			if test.heartbeatIn != "" {
				beat := func([][]byte, storage.Token) ([]storage.Write, error) {
					return []storage.Write{{Row: guard.Row, Advisory: true}}, nil
				}
				testenv.Must(t, clients[test.heartbeatIn].Update(ctx, "lock", nil, beat))
			}
			if test.bulkIn != "" {
				other, err := driver.(storage.BulkWriter).BeginBulk(ctx)
				testenv.Must(t, err)
				_, err = other.Write(ctx, map[string]storage.Row{test.bulkIn: {}}, oneWrite(test.bulkIn, guard), false)
				testenv.Must(t, err)
			}
			if test.statement != "" {
				db, err := sql.Open("sqlite", path)
				testenv.Must(t, err)
				_, err = db.ExecContext(ctx, test.statement)
				testenv.Must(t, errors.Join(err, db.Close()))
			}
			shared, err := bulk.Write(ctx, map[string]storage.Row{"h": guard.Row}, oneWrite("h", row), test.isLong)
			if errors.Is(err, storage.ErrContended) != test.refused || shared != test.shared {
				t.Errorf("got %v, and shared is %v", err, shared)
			}
			if log, err := os.Stat(path + "-wal"); err != nil || (log.Size() == 0) != test.isLong {
				t.Errorf("the log should be emptied only after a long write: %+v, %v", log, err)
			}
			if stored, err := client.Get(ctx, row.Ref); (stored.Value == nil) != test.refused || err != nil {
				t.Errorf("the row is %q, %v", stored.Value, err)
			}
			if ended, err := driver.Expired(ctx, "h", 1); !test.refused && (len(ended) > 0 || err != nil) {
				t.Errorf("the holder of %q could still commit: %v", ended, err)
			}
		})
	}
}
