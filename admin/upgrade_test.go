package admin_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"io"
	"os"
	"testing"
	"time"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// format1World opens a copy of testdata/upgrade.db.gz, which the release with stored format 1
// wrote. It has what that release stored and later ones do not, such as credentials and several
// spellings of one ID. Each test says which of its rows it depends on.
func format1World(t *testing.T) *world { return worldFromFile(t, "testdata/upgrade.db.gz") }

// worldFromFile opens a copy of a gzipped SQLite store.
func worldFromFile(t *testing.T, path string) *world {
	packed, err := os.ReadFile(path)
	testenv.Must(t, err)
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	testenv.Must(t, err)
	content, err := io.ReadAll(reader)
	testenv.Must(t, err)
	file := storeFiles["sqlite.db"](t)
	file.load(content)
	return newWorld(t, file.backend)
}

// Format 1 did not keep when a future message had arrived, which is what lets real updates open skew cases.
func TestFutureMessageOfFormat1CanBePutRightOnceApplied(t *testing.T) {
	t.Parallel()
	backup, err := os.ReadFile("testdata/format1/contacts.backup")
	testenv.Must(t, err)
	w := newWorld(t, testenv.Memory(t))
	w.restore(backup)
	queue := conflicts.New(w.store)
	page, err := queue.Page(t.Context(), conflicts.Filter{Kind: conflicts.Future}, "", 1)
	testenv.Must(t, err)
	future := page.Cases[0]
	w.decide(future.ID, conflicts.Decision{Action: conflicts.Apply})
	h := w.handler("contacts", contactsConfig)
	w.maintainUntil(h, "the future message has run", func(admin.HandlerStatus) bool { return w.has(&w.ran, "future") })

	update := msg("real", future.Key, 0, "real", "")
	update.Time = future.OpenedAt.Add(time.Second)
	skew, err := queue.Get(t.Context(), w.process(h, handler.Stale, update).Case)
	if err != nil || skew.Kind != conflicts.Skew {
		t.Errorf("the real update has a case of kind %q: %v", skew.Kind, err)
	}
}

var contactsOfFormat1 = handler.Config{Granularity: handler.PerField, Fields: bus.Fields{Key: "k"}}

// In the sample, record bob has an old "phone" and a new "Phone".
func TestARecordOfFormat1HandsOverTheNewestSpelling(t *testing.T) {
	t.Parallel()
	w := format1World(t)
	var got string
	h := testenv.NewHandler(t, "contacts", w.backend, func(_ context.Context, m *handler.Message[struct{ Phone string }]) error {
		got = m.Value.Phone
		return nil
	}, configured(contactsOfFormat1))
	w.process(h, handler.Applied, bus.Message{ID: "4", Time: epoch, Data: []byte(`{"k":"bob","name":"Bob"}`)})
	if got != "new" {
		t.Errorf("the phone is %q", got)
	}
}
