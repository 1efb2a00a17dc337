package migrate_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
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

// A skew case may have only the fields in which its message lost. As a larger group, they would remove the others.
func TestPieceOfAMessageNeverReplacesALargerGroup(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		from, to    handler.Config
		fast, piece string
	}{
		"the whole record": {perField, whole, `{"a":1,"b":1}`, `{"a":2}`},
		"a named group":    {perField, grouped("g=a,b"), `{"a":1,"b":1}`, `{"a":2}`},
		"an object":        {grouped("g=n.x"), perField, `{"n":{"x":1,"y":1}}`, `{"n":{"x":2}}`},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newContacts(t, testenv.Memory(t), test.from)
				fast, piece := update("fast", 0, test.fast), update("piece", 0, test.piece)
				fast.Time = time.Now().Add(30 * time.Minute)
				c.process(fast, handler.Applied)
				time.Sleep(2 * time.Minute)
				piece.Time = time.Now()
				id := c.process(piece, handler.Stale).Case
				_, err := c.migrate(test.to)
				wantErrorWith(t, err, admin.ErrCannotMigrate, id)

				c.decide(id, conflicts.Decision{Action: conflicts.Dismiss})
				c.mustMigrate(test.to)
				c.decide(id, conflicts.Decision{Action: conflicts.Reopen})
				c.decide(id, conflicts.Decision{Action: conflicts.Apply})
				c.upkeep()
				c.wantRecord(test.fast)
				if open := c.cases(conflicts.Skew, conflicts.Open); len(open) != 1 || !strings.Contains(open[0].Failure, "a migration") {
					t.Errorf("the open cases are %+v", open)
				}
			})
		})
	}
}

// The second update removes the old group g, since n.x cannot be in a number. Nothing implies that for the new one.
func TestGroupThatKeepsItsNameStaysRemovedInHistory(t *testing.T) {
	t.Parallel()
	config := grouped("g=n.x,c")
	config.History = true
	c := newContacts(t, testenv.Memory(t), config)
	c.process(update("m1", 1, `{"c":1}`), handler.Applied)
	c.process(update("m2", 2, `{"n":1}`), handler.Applied)
	c.process(update("m3", 3, `{"a":1}`), handler.Applied)
	history := c.history()
	c.mustMigrate(grouped("g=a,c"))
	wantSameLines(t, "history", c.history(), history)
}

// Per field, a live record is swept only if Config.Current can read its fields back.
func TestSweptWholeRecordsBecomeFieldsOnlyWithCurrent(t *testing.T) {
	t.Parallel()
	for _, order := range []handler.Order{handler.ByTime, handler.ByVersion} {
		synctest.Test(t, func(t *testing.T) {
			c := newContacts(t, testenv.Memory(t), handler.Config{Order: order, RecordRetention: time.Hour})
			m := update("m1", 1, `{"a":1,"b":1}`)
			if order == handler.ByVersion {
				m.Version = bus.VersionOf(1)
			}
			c.process(m, handler.Applied)
			time.Sleep(2 * time.Hour)
			c.upkeep()
			wantSameLines(t, "the records", c.records(), nil)
			_, err := c.migrate(perField)
			wantErrorWith(t, err, admin.ErrCannotMigrate, "swept", "Config.Current")

			c.config.Current = func(context.Context, string) (handler.Existing, error) { return handler.Existing{}, nil }
			c.restart()
			c.upkeep()
			c.mustMigrate(perField)
		})
	}
}
