package migrate_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/replay"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/testing/testenv"
)

func (c *contacts) expireMarks() {
	c.Helper()
	_, err := testenv.Driver(c.store).Sweep(c.Context(), "contacts", format.MarksTable, time.Now().Add(time.Hour), 100)
	c.must(err)
}

// replayRow replays a row of the key k, with the ID m1 and the given cells for a and b.
func (c *contacts) replayRow(idColumn, cells string, want handler.Verdict) {
	c.Helper()
	path := filepath.Join(c.outer.TempDir(), "rows.csv")
	c.must(os.WriteFile(path, []byte("id,key,time,a,b\nm1,k,1999-03-01T09:00:01Z,"+cells+"\n"), 0o600))
	options := replay.Options{Fields: bus.Fields{ID: idColumn, Key: "key", Time: "time"}, Restart: true}
	summary, err := replay.Run(c.Context(), replay.Files(path), replay.Into(c.replica), options)
	c.must(err)
	if summary.Verdicts[want] != 1 {
		c.Fatalf("the row %q is %v, want %s", cells, summary.Verdicts, want)
	}
}

func TestRowWithEmptyCellsStaysADuplicate(t *testing.T) {
	t.Parallel()
	nullIsAbsent := handler.Config{Granularity: handler.PerField, NullIsAbsent: true}
	changes := [][2]handler.Config{{perField, nullIsAbsent}, {nullIsAbsent, perField}, {whole, nullIsAbsent}, {nullIsAbsent, whole}}
	for _, change := range changes {
		for _, idColumn := range []string{"id", ""} { // with none, the ID is derived from the row
			c := newContacts(t, testenv.Memory(t), change[0])
			c.replayRow(idColumn, "1,", handler.Applied)
			records := c.records()
			c.mustMigrate(change[1])
			c.replayRow(idColumn, "1,", handler.Duplicate)
			if idColumn != "" {
				c.replayRow(idColumn, "2,", handler.Reused)
				c.replayRow(idColumn, ",1", handler.Reused)
			}
			c.expireMarks()
			c.replayRow(idColumn, "1,", handler.Duplicate)
			wantSameLines(t, "the records", c.records(), records)
		}
	}
}

func TestJSONInAStringStaysADuplicate(t *testing.T) {
	t.Parallel()
	inString := func(id string, second int, json string) bus.Message {
		return update(id, second, `{"data":"`+json+`"}`)
	}
	first := inString("m1", 1, `{\"a\": 1}`)
	fields := bus.Fields{Data: "data"}

	c := newContacts(t, testenv.Memory(t), handler.Config{Granularity: handler.PerField, Fields: fields})
	c.process(first, handler.Applied)
	c.mustMigrate(whole)
	_, err := admin.Migrate(t.Context(), c.store, "contacts", admin.Migration{Shards: 2}) // which must not forget that
	c.must(err)
	c.config.Shards = 2
	c.restart()
	c.process(first, handler.Duplicate)
	c.process(inString("m1", 1, `{\"a\": 2}`), handler.Reused)

	c = newContacts(t, testenv.Memory(t), handler.Config{Fields: fields})
	c.process(first, handler.Applied)
	c.process(update("m1", 1, `{"data":{"a": 1}}`), handler.Reused) // with no migration, these differ
	c.process(update("m2", 2, `{"data":{"a":2}}`), handler.Applied)
	c.decide(c.cases(conflicts.Reused, conflicts.Open)[0].ID, conflicts.Decision{Action: conflicts.Dismiss})
	c.mustMigrate(perField)
	c.process(first, handler.Duplicate)
	c.process(inString("m1", 1, `{\"a\": 2}`), handler.Reused)
}
