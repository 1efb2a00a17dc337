package migrate_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/preset"
	"github.com/lastword/lastword/handler/replay"
	"github.com/lastword/lastword/internal/testing/testenv"
)

func (c *contacts) loadSnapshot(partition string, second int, rows string) {
	c.Helper()
	path := filepath.Join(c.outer.TempDir(), "rows.csv")
	c.must(os.WriteFile(path, []byte("key,a\n"+rows), 0o600))
	_, err := replay.Run(c.Context(), replay.Files(path), replay.Into(c.replica), replay.Options{
		Fields:   bus.Fields{Key: "key"},
		Snapshot: &replay.Snapshot{Partition: partition, At: atSecond(second), AllowEmpty: true},
	})
	c.must(err)
}

func TestUpdateThatASnapshotHidesComesBack(t *testing.T) {
	t.Parallel()
	for _, change := range [][2]handler.Config{{whole, perField}, {perField, whole}, {perField, grouped("g=a,b")}} {
		for _, history := range []bool{false, true} {
			config := change[0]
			config.History = history
			c := newContacts(t, testenv.Memory(t), config)
			c.loadSnapshot("leeds", 1, "k,1\n")
			c.process(update("m1", 3, `{"key":"k","a":"3","b":"3"}`), handler.Applied)
			c.loadSnapshot("leeds", 4, "")
			c.wantRecord("deleted")
			c.mustMigrate(change[1])
			c.wantRecord("deleted")
			c.loadSnapshot("york", 2, "k,2\n") // which shows that the record had moved
			c.wantRecord(`{"a":"3","b":"3","key":"k"}`)
		}
	}
}

func TestOwnRowThatWasNotReadIsTakenAnew(t *testing.T) {
	t.Parallel()
	row := handler.Existing{Time: atSecond(5)}
	current := func(context.Context, string) (handler.Existing, error) { return row, nil }
	c := newContacts(t, testenv.Memory(t), handler.Config{Current: current})
	c.process(update("m1", 1, `{"a":1}`), handler.Stale)
	c.mustMigrate(perField)
	row.Data = []byte(`{"a":5,"b":5}`) // as PerField needs
	c.process(update("m2", 2, `{"a":2}`), handler.Stale)
	c.process(update("m3", 6, `{"a":6}`), handler.Applied)
	c.wantRecord(`{"a":6,"b":5}`)
}

func TestChangeEventsKeepTheirUnchangedAndDroppedColumns(t *testing.T) {
	t.Parallel()
	config, err := preset.Debezium(preset.Table{Name: "s.public.t", Key: []string{"id"}})
	testenv.Must(t, err)
	config.History = true
	c := newContacts(t, testenv.Memory(t), config)
	event := func(lsn int, row string) handler.Outcome {
		const text = `{"op":"u","after":%s,"source":{"connector":"postgresql","name":"s","schema":"public","table":"t",` +
			`"ts_ms":1,"lsn":%d,"sequence":"[\"1\",\"%[2]d\"]"}}`
		outcome, err := c.replica.ProcessEnvelope(t.Context(), bus.Envelope{Body: fmt.Appendf(nil, text, row, lsn)})
		c.must(err)
		return outcome
	}
	event(2, `{"id":1,"a":1,"big":"text","old":1}`)
	event(3, `{"id":1,"a":2,"big":"__debezium_unavailable_value"}`)
	records, history := c.records(), c.history()
	c.mustMigrate(grouped("g=a,big,old"))
	wantSameLines(t, "the records", c.records(), records)
	wantSameLines(t, "history", c.history(), history)

	c.mustMigrate(perField)
	c.failWith(handler.Permanent(errCut))
	failed := event(4, `{"id":1,"a":3,"big":"__debezium_unavailable_value"}`)
	_, err = c.migrate(whole)
	wantErrorWith(t, err, admin.ErrCannotMigrate, failed.Case, "lacks some columns")
}

func TestFastClockCanBePutRightAfterwards(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c := newContacts(t, testenv.Memory(t), handler.Config{History: true})
		send := func(id string, ahead time.Duration, data string, want handler.Verdict) handler.Outcome {
			time.Sleep(time.Minute + time.Second)
			m := update(id, 0, data)
			m.Time = time.Now().Add(ahead)
			return c.process(m, want)
		}
		send("fast", 30*time.Minute, `{"a":1,"b":1}`, handler.Applied)
		applied := send("m2", 0, `{"a":2,"b":2}`, handler.Stale)
		send("never applied", 0, `{"a":3,"b":3}`, handler.Stale)
		c.mustMigrate(perField)

		c.decide(applied.Case, conflicts.Decision{Action: conflicts.Apply})
		c.upkeep()
		c.wantRecord(`{"a":2,"b":2}`)
		send("m4", 0, `{"a":4}`, handler.Applied)
		if history := c.history(); history[len(history)-1] != `"k" {"a":4,"b":2} from 4 ` {
			t.Errorf("history does not end as the record is: %q", history)
		}
	})
}
