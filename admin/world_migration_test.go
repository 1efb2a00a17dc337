package admin_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/replay"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// populateMigration leaves a handler whose migration has converted its records, and not yet its history.
func (w *world) populateMigration() {
	w.process(w.handler("migrating", handler.Config{History: true}), handler.Applied, msg("g1", "ada", 1, "hello", ""))
	isCut := false
	cut := testenv.Intercept(w.store, func(ctx context.Context, b *storage.Batch, send testenv.Exchange) (*storage.Reply, error) {
		if isCut {
			return nil, storage.ErrClosed
		}
		isCut = slices.ContainsFunc(b.Commits[0].Writes, func(w storage.Write) bool { return w.Table == format.RecordsTable })
		return send(ctx, b)
	})
	_, err := admin.Migrate(w.Context(), cut, "migrating", admin.Migration{Granularity: handler.PerField})
	if !errors.Is(err, storage.ErrClosed) {
		w.Fatalf("the migration has not been interrupted: %v", err)
	}
}

func (w *world) finishesMigration() {
	summary, err := admin.Migrate(w.Context(), w.store, "migrating", admin.Migration{})
	want := admin.MigrationSummary{From: "the whole record", To: "per field", Resumed: true, Versions: 1}
	if summary != want || err != nil {
		w.Errorf("finishing the migration: %+v, %v", summary, err)
	}
}

// values lists what a handler's records have held.
func (w *world) values(name string) (lines []string) {
	for v, err := range replay.History(w.Context(), w.store, name) {
		testenv.Must(w, err)
		var fields map[string]any
		if !v.Deleted {
			testenv.Must(w, json.Unmarshal(v.Data, &fields))
		}
		lines = append(lines, fmt.Sprint(v.Key, fields))
	}
	return slices.Compact(lines)
}

func TestStateOfFormat1CanBeMigrated(t *testing.T) {
	t.Parallel()
	for name, migration := range map[string]admin.Migration{
		"fields": {Groups: map[string][]string{"address": {"street"}, "reach": {"phone", "city"}}},
		"stock":  {Granularity: handler.PerField},
	} {
		file, err := os.ReadFile("testdata/format1/" + name + ".backup")
		testenv.Must(t, err)
		w := newWorld(t, testenv.Memory(t))
		w.restore(file)
		before, open := w.values(name), w.status(name).OpenCases.Total()
		summary, err := admin.Migrate(t.Context(), w.store, name, migration)
		testenv.Must(t, err)
		if after := w.values(name); summary.Records == 0 || !slices.Equal(after, before) || w.status(name).OpenCases.Total() != open {
			t.Errorf("%s: %+v; the values were %v, and are %v", name, summary, before, after)
		}
	}
}

// The release of format 1 could not open the handler again if its identity were rewritten.
func TestRefusedMigrationLeavesFormat1AsItIs(t *testing.T) {
	t.Parallel()
	w := format1Sample(t)
	before := w.bytes("contacts")
	_, err := admin.Migrate(t.Context(), w.store, "contacts", admin.Migration{Granularity: handler.PerField})
	if !errors.Is(err, admin.ErrCannotMigrate) || w.bytes("contacts") != before {
		t.Errorf("the migration returns %v, and must be refused without a write", err)
	}
}

func format1Sample(t *testing.T) *world { return worldFromFile(t, "testdata/format1/sqlite.db.gz") }
