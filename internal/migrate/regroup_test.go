package migrate_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/replay"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/engine"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

func wantErrorWith(t *testing.T, err, want error, texts ...string) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("the error is %v, want %v", err, want)
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			t.Errorf("the error %q lacks %q", err, text)
		}
	}
}

func (c *contacts) wantRuns(want ...string) {
	c.Helper()
	wantSameLines(c, "the runs", c.takeRuns(), want)
}

func TestWholeRecordsBecomeFields(t *testing.T) {
	testenv.EachGuarantee(t, func(t *testing.T, backend testenv.Backend) {
		c := newContacts(t, backend, handler.Config{History: true})
		first := update("m1", 1, `{"name":"Ada","fax":"1"}`)
		c.process(first, handler.Applied)
		bio := longText + strings.Repeat(".", 16<<10) // which gets a row of its own in history too
		c.process(update("m2", 5, `{"name":"Ada","city":"York","bio":"`+bio+`"}`), handler.Applied)
		c.process(update("m3", 5, `{"name":"Ada","city":"Hull","bio":"`+bio+`"}`), handler.Conflict)
		c.failWith(handler.Permanent(errors.New("no")))
		failed := c.process(update("m4", 6, `{"phone":"2"}`), handler.Failed)
		c.failWith(nil)
		c.takeRuns()
		oldTie := c.cases(conflicts.Tie, conflicts.Open)[0]

		before, history := c.rows(), c.history()
		dryRun := migrationTo(perField)
		dryRun.DryRun = true
		forecast, err := admin.Migrate(t.Context(), c.store, "contacts", dryRun)
		c.must(err)
		if !maps.Equal(c.rows(), before) {
			t.Error("the dry run has changed the store")
		}
		want := admin.MigrationSummary{From: "the whole record", To: "per field", Records: 1, Ties: 1, Versions: 3, Messages: 1}
		if summary := c.mustMigrate(perField); summary != want || forecast != want {
			t.Errorf("the dry run says %+v, and the migration %+v; want %+v", forecast, summary, want)
		}
		c.wantRuns()
		wantSameLines(t, "history", c.history(), history)

		wantSameLines(t, "the ties", c.ties(), []string{`"k" city: m2 {"city":"York"} m3 {"city":"Hull"}`})
		tie := c.cases(conflicts.Tie, conflicts.Open)[0]
		if closed := c.cases(conflicts.Tie, conflicts.Superseded); len(closed) != 1 || closed[0].ID != oldTie.ID ||
			!strings.Contains(closed[0].ClosedBecause, tie.ID) || !strings.Contains(string(closed[0].Contenders[0].Data), longText) {
			t.Errorf("the old tie must be closed, keep its data, and name the new one: %.300v", closed)
		}
		c.process(first, handler.Duplicate)
		c.process(update("late", 4, `{"fax":"3"}`), handler.Stale) // m2 had no fax

		c.decide(tie.ID, conflicts.Decision{Action: conflicts.Pick, ID: "m3"})
		c.upkeep()
		c.decide(failed.Case, conflicts.Decision{Action: conflicts.Retry})
		c.upkeep()
		changed := "[bio city name]" // the failed run may have replaced them all
		if backend.Transactional {
			changed = "[city]"
		}
		c.wantRuns(
			"m3 "+changed+` {"bio":"LONG","city":"Hull","name":"Ada"}`,
			`m4 [phone] {"bio":"LONG","city":"Hull","name":"Ada","phone":"2"}`)
		c.wantNoDataLeftAfterForgetting("k")
	})
}

func TestFieldJoinsAGroup(t *testing.T) {
	t.Parallel()
	config := grouped("address=street,city")
	config.History = true
	config.Shards = 3
	c := newContacts(t, testenv.Memory(t), config)
	for i := range 12 {
		for _, m := range []bus.Message{
			update(fmt.Sprint("a", i), 1, `{"street":"High St","city":"York","name":"Ada"}`),
			update(fmt.Sprint("b", i), 3, `{"postcode":"Y1"}`),
		} {
			m.Key = fmt.Sprint("k", i)
			c.process(m, handler.Applied)
		}
	}
	records, history := c.records(), c.history()
	c.migrateWithInterruptions(grouped("address=street,city,postcode"))
	wantSameLines(t, "the records", c.records(), records)
	wantSameLines(t, "history", c.history(), history)

	c.takeRuns()
	for i := range 12 {
		late, next := update(fmt.Sprint("c", i), 2, `{"city":"Hull"}`), update(fmt.Sprint("d", i), 4, `{"city":"Leeds"}`)
		late.Key, next.Key = fmt.Sprint("k", i), fmt.Sprint("k", i)
		c.process(late, handler.Stale)
		c.process(next, handler.Applied)
		c.wantRuns(next.ID + ` [address] {"city":"Leeds","name":"Ada"}`)
	}
}

func TestDottedGroupsBecomePaths(t *testing.T) {
	t.Parallel()
	c := newContacts(t, testenv.Memory(t), grouped(`place=address\.city`)) // which is how format 1 has stored any dot
	c.process(update("m1", 5, `{"address":{"city":"York","zip":"1"}}`), handler.Applied)
	c.mustMigrate(grouped("place=address.city"))
	c.process(update("m2", 4, `{"address":{"floor":2}}`), handler.Stale)
	c.process(update("m3", 6, `{"address":{"city":"Hull"}}`), handler.Applied)
	c.wantRecord(`{"address":{"city":"Hull","zip":"1"}}`)
}

func TestNullThatStandsStaysAValue(t *testing.T) {
	t.Parallel()
	c := newContacts(t, testenv.Memory(t), whole)
	c.process(update("m1", 1, `{"a":null,"b":1}`), handler.Applied)
	c.mustMigrate(handler.Config{Granularity: handler.PerField, NullIsAbsent: true})
	c.process(update("m2", 2, `{"b":null,"c":2}`), handler.Applied)
	c.wantRecord(`{"a":null,"b":1,"c":2}`)
}

func TestRepeatIsKnownAfterItsMarkHasExpired(t *testing.T) {
	t.Parallel()
	for _, to := range []handler.Config{whole, grouped("g=a,b")} {
		c := newContacts(t, testenv.Memory(t), perField)
		older, newer := update("m1", 1, `{"a":1}`), update("m2", 2, `{"b":2}`)
		c.process(older, handler.Applied)
		c.process(newer, handler.Applied)
		c.mustMigrate(to)
		_, err := testenv.Driver(c.store).Sweep(t.Context(), "contacts", format.MarksTable, time.Now().Add(time.Hour), 100)
		c.must(err)
		c.process(newer, handler.Duplicate)
		c.process(older, handler.Stale)
		c.wantRecord(`{"a":1,"b":2}`)
	}
}

// A record keeper does not store its mapping, so the migration must find out which fields were stamps.
func TestStampsInTheDataStayOutOfTheContent(t *testing.T) {
	t.Parallel()
	fields := bus.Fields{ID: "tx", Key: "k", Source: "meta.by", Time: "at", Ignore: "trace"}
	row := func(tx, by, city string) bus.Envelope {
		const text = `{"tx":%q,"k":"k","meta":{"by":%q,"app":"x"},"at":"2020-01-01T00:00:00Z","born":"1990-01-01","trace":%[1]q,"city":%[3]q}`
		return bus.Envelope{Body: fmt.Appendf(nil, text, tx, by, city)}
	}
	for _, change := range [][2]handler.Config{{whole, perField}, {perField, whole}, {grouped("g=tx,city"), grouped("g=at,meta.app,city")}} {
		c := newContacts(t, testenv.Memory(t), whole)
		process := func(config handler.Config, e bus.Envelope, want handler.Verdict) {
			t.Helper()
			config.Fields = fields
			config.Logger = testenv.Quiet
			keeper, err := handler.NewRecordKeeper("contacts", c.store, config)
			c.must(err)
			if outcome, err := keeper.ProcessEnvelope(t.Context(), e); outcome.Verdict != want {
				t.Fatalf("%s is %s, %v; want %s", e.Body, outcome.Verdict, err, want)
			}
		}
		process(change[0], row("t1", "ann", "York"), handler.Applied)
		process(change[0], row("t2", "bob", "Hull"), handler.Conflict)
		c.mustMigrate(change[1])
		process(change[1], row("t3", "cy", "York"), handler.Agreed)
		if ties := c.ties(); len(ties) != 1 {
			t.Errorf("only the city is in dispute, but the ties are %v", ties)
		}
	}
}

func TestDecidedTieCanStillBeReopened(t *testing.T) {
	t.Parallel()
	c := newContacts(t, testenv.Memory(t), whole)
	c.process(update("m1", 1, `{"a":1,"b":1}`), handler.Applied)
	old := c.process(update("m2", 1, `{"a":2,"b":1}`), handler.Conflict).Case
	c.decide(old, conflicts.Decision{Action: conflicts.Pick, ID: "m2"})
	_, err := c.migrate(perField)
	wantErrorWith(t, err, admin.ErrCannotMigrate, old, "has yet to run")

	c.restart()
	c.upkeep()
	c.mustMigrate(perField)
	wantSameLines(t, "the ties", c.ties(), nil)
	if resolved := c.cases(conflicts.Tie, conflicts.Resolved)[0]; !strings.Contains(resolved.WhyNoUndo, "a migration") {
		t.Errorf("the old case says %q of reopening it", resolved.WhyNoUndo)
	}
	carried := c.cases(conflicts.Tie, conflicts.Superseded)[0].ID
	c.decide(carried, conflicts.Decision{Action: conflicts.Reopen})
	c.decide(carried, conflicts.Decision{Action: conflicts.Pick, ID: "m1"})
	c.upkeep()
	c.wantRecord(`{"a":1,"b":1}`)
}

func TestTieRulesChoiceStands(t *testing.T) {
	t.Parallel()
	merge := handler.NewTieRule(func(tie *handler.Tie[[]byte]) error {
		tie.Merge(tie.Contenders[0], []byte(`{"a":3,"b":1}`))
		return nil
	})
	c := newContacts(t, testenv.Memory(t), handler.Config{SettleTie: merge, History: true})
	c.process(update("m1", 1, `{"a":1,"b":1}`), handler.Applied)
	c.process(update("m2", 1, `{"a":2,"b":1}`), handler.Applied)
	c.mustMigrate(perField)
	c.process(update("m3", 2, `{"b":2}`), handler.Applied)
	wantSameLines(t, "the ties", c.ties(), nil)
	wantSameLines(t, "history", c.history(), []string{`"k" {"a":3,"b":1} from 1 `, `"k" {"a":3,"b":2} from 2 `})
}

func TestMigrationThatCannotBeRightChangesNothing(t *testing.T) {
	t.Parallel()
	for want, test := range map[string]struct {
		from, to handler.Config
		fill     func(*contacts)
	}{
		"in mode Once": {handler.Config{Mode: handler.Once}, perField, func(*contacts) {}},
		`record "k": data is not a JSON object`: {whole, perField, func(c *contacts) {
			c.process(update("m1", 1, `[1]`), handler.Applied)
		}},
		`history of record "k"`: {handler.Config{History: true}, perField, func(c *contacts) {
			c.process(update("m1", 1, `[1]`), handler.Applied)
			c.process(update("m2", 2, `{"a":1}`), handler.Applied)
		}},
		"only a digest": {handler.Config{DigestOnly: true}, perField, func(*contacts) {}},
		"joined to those of other updates; first decide or dismiss case": {perField, grouped("g=a,b"), func(c *contacts) {
			c.process(update("m1", 1, `{"a":1}`), handler.Applied)
			c.process(update("m2", 1, `{"a":2}`), handler.Conflict)
			c.process(update("m3", 2, `{"b":1}`), handler.Applied)
		}},
		"first decide or dismiss that case": {whole, perField, func(c *contacts) {
			c.failWith(handler.Permanent(errors.New("no")))
			c.process(update("m1", 1, `[1]`), handler.Failed)
			c.failWith(nil)
		}},
	} {
		t.Run(want, func(t *testing.T) {
			c := newContacts(t, testenv.Memory(t), test.from)
			other := update("other", 1, `{"a":1,"b":2}`)
			other.Key = "a key that comes first"
			c.process(other, handler.Applied)
			test.fill(c)
			before := c.rows()
			_, err := c.migrate(test.to)
			wantErrorWith(t, err, admin.ErrCannotMigrate, want)

			after := c.rows()
			for name, value := range before {
				if after[name] != value && !strings.HasPrefix(name, "meta identity") {
					t.Errorf("the row %q has changed", name)
				}
			}
			c.restart()
			c.process(other, handler.Duplicate)
		})
	}
}

func TestUnfinishedMigrationKeepsOthersOut(t *testing.T) {
	t.Parallel()
	const beforeConverting, whileConverting = 2, 3
	c := newContacts(t, testenv.Memory(t), whole)
	first := update("m1", 1, `{"a":1,"b":1}`)
	c.process(first, handler.Applied)

	wantErrorWith(t, c.migrateUntil(perField, beforeConverting, false), errCut)
	_, err := c.replica.Process(t.Context(), update("m2", 2, `{"a":2}`))
	wantErrorWith(t, err, admin.ErrMigrating, "nothing is lost")
	c.mustMigrate(whole) // which calls it off
	c.process(first, handler.Duplicate)

	stale := c.replica
	wantErrorWith(t, c.migrateUntil(perField, whileConverting, true), errCut)
	for _, to := range []handler.Config{whole, grouped("g=a,b")} {
		_, err = c.migrate(to)
		wantErrorWith(t, err, admin.ErrCannotMigrate, `first finish that with "lastword migrate --handler contacts"`)
	}
	c.restart()
	_, err = c.replica.Process(t.Context(), first)
	wantErrorWith(t, err, admin.ErrMigrating)
	_, err = admin.Backup(t.Context(), io.Discard, c.store, "contacts")
	wantErrorWith(t, err, admin.ErrMigrating)
	wantErrorWith(t, replay.Export(t.Context(), io.Discard, c.store, "contacts", replay.ExportOptions{}), admin.ErrMigrating)

	summary, err := admin.Migrate(t.Context(), c.store, "contacts", admin.Migration{})
	if err != nil || !summary.Resumed || summary.To != "per field" {
		t.Fatalf("finishing it: %+v, %v", summary, err)
	}
	_, err = stale.Process(t.Context(), update("m2", 2, `{"a":2}`))
	wantErrorWith(t, err, handler.ErrMismatch, "has been migrated")

	c.mustMigrate(perField) // no replica has taken any of this for a loss of data
	c.process(update("m2", 2, `{"a":2}`), handler.Applied)
	c.wantRecord(`{"a":2,"b":1}`)
}

func TestLaterMigrationOvertakesOneThatIsStillGoing(t *testing.T) {
	t.Parallel()
	c := newContacts(t, testenv.Memory(t), handler.Config{History: true})
	c.process(update("m1", 1, `{"a":1,"b":1}`), handler.Applied)
	batches := 0
	slow := testenv.Intercept(c.store, func(ctx context.Context, b *storage.Batch, send testenv.Exchange) (*storage.Reply, error) {
		if batches++; batches == 3 {
			c.mustMigrate(perField)
			c.process(update("m2", 2, `{"a":2}`), handler.Applied)
		}
		return send(ctx, b)
	})
	_, err := admin.Migrate(t.Context(), slow, "contacts", migrationTo(perField))
	if err == nil || !strings.Contains(err.Error(), "overtaken") {
		t.Errorf("the first migration returns %v", err)
	}
	c.wantRecord(`{"a":2,"b":1}`)
}

// The second run makes its plan while the first is checking, and has yet to convert anything.
func TestMigrationIsNotCalledOffOnceItHasConverted(t *testing.T) {
	t.Parallel()
	c := newContacts(t, testenv.Memory(t), whole)
	c.process(update("m1", 1, `{"a":1,"b":1}`), handler.Applied)
	synctest.Test(t, func(t *testing.T) {
		var batches int
		goOn := make(chan struct{})
		first := testenv.Intercept(c.store, func(ctx context.Context, b *storage.Batch, send testenv.Exchange) (*storage.Reply, error) {
			switch batches++; batches {
			case 2:
				<-goOn
			case 4:
				return nil, errCut
			}
			return send(ctx, b)
		})
		go func() { _, _ = admin.Migrate(t.Context(), first, "contacts", migrationTo(perField)) }()
		synctest.Wait()
		letFirstConvert := sync.OnceFunc(func() {
			close(goOn)
			synctest.Wait()
		})
		second := testenv.Intercept(c.store, func(ctx context.Context, b *storage.Batch, send testenv.Exchange) (*storage.Reply, error) {
			letFirstConvert()
			return send(ctx, b)
		})
		_, err := admin.Migrate(t.Context(), second, "contacts", migrationTo(whole))
		wantErrorWith(t, err, admin.ErrCannotMigrate, "first finish that")
	})
}

func TestRunningServiceIsNotMigrated(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c := newContacts(t, testenv.Memory(t), whole)
		stop := testenv.Background(t, func(ctx context.Context) error { return c.replica.Maintain(ctx, nil) })
		time.Sleep(10 * time.Second)
		_, err := c.migrate(perField)
		wantErrorWith(t, err, admin.ErrCannotMigrate, "stop every replica")
		c.process(update("m1", 1, `{"a":1}`), handler.Applied)
		c.must(stop())

		// A replica that starts too soon waits, and goes on by itself.
		wantErrorWith(t, c.migrateUntil(perField, 3, true), errCut)
		c.config = withGranularityOf(c.config, perField)
		c.restart()
		early := c.replica
		stop = testenv.Background(t, func(ctx context.Context) error { return early.Maintain(ctx, nil) })
		time.Sleep(10 * time.Second)
		c.mustMigrate(perField)
		time.Sleep(time.Minute)
		c.must(early.Health(t.Context()))
		c.must(stop())
	})
}

func TestReplicaWithASlowClockIsSeenToRun(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c := newContacts(t, testenv.Memory(t), whole)
		slow := *access.Unwrap(c.replica).Config()
		slow.Clock = func() time.Time { return time.Now().Add(-5 * time.Minute) }
		stop := testenv.Background(t, func(ctx context.Context) error { return engine.New(slow).Maintain(ctx, nil) })
		time.Sleep(10 * time.Second)
		_, err := c.migrate(perField)
		wantErrorWith(t, err, admin.ErrCannotMigrate, "stop every replica")
		c.must(stop())
		c.mustMigrate(perField)
	})
}

// dieWith leaves a message with its lease, as a replica does that dies after its run.
func (c *contacts) dieWith(store *dedupstore.Store, e bus.Envelope) {
	var hasRun atomic.Bool
	dying := testenv.Intercept(store, func(ctx context.Context, b *storage.Batch, send testenv.Exchange) (*storage.Reply, error) {
		if hasRun.Load() {
			return nil, storage.ErrClosed
		}
		return send(ctx, b)
	})
	h, err := handler.New("contacts", dying, func(context.Context, *handler.Message[[]byte]) error {
		hasRun.Store(true)
		return nil
	}, c.config)
	c.must(err)
	if _, err := h.ProcessEnvelope(c.Context(), e); !errors.Is(err, storage.ErrClosed) {
		c.Fatalf("the replica has not died: %v", err)
	}
}

func TestMessageInHandIsFinishedByTheNewGroups(t *testing.T) {
	testenv.EachStore(t, func(t *testing.T, backend testenv.Backend) {
		config := grouped("g=a,b")
		config.MinBackoff = time.Nanosecond
		c := newContacts(t, backend, config)
		c.process(update("m1", 1, `{"a":1,"b":1}`), handler.Applied)
		c.dieWith(testenv.WithExpiredLeases(c.store), update("m2", 2, `{"a":2,"b":2}`).Envelope("contacts"))
		c.migrateWithInterruptions(perField)
		c.takeRuns()
		c.process(update("m3", 3, `{"c":3}`), handler.Applied)
		c.wantRuns(`m2 [a b] {"a":2,"b":2}`, `m3 [c] {"a":2,"b":2,"c":3}`)
	})
}

func TestMigrationWaitsForALease(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c := newContacts(t, testenv.Memory(t), handler.Config{Lease: 20 * time.Second})
		started := time.Now()
		c.dieWith(c.store, update("m1", 1, `{"a":1}`).Envelope("contacts"))
		if summary := c.mustMigrate(perField); summary.Messages != 1 || time.Since(started) < 20*time.Second {
			t.Errorf("%+v after %s", summary, time.Since(started))
		}
		c.process(update("m2", 2, `{"b":2}`), handler.Applied)
		c.wantRecord(`{"a":1,"b":2}`)
	})
}

func TestWaitingMessageRunsByTheNewGroups(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c := newContacts(t, testenv.Memory(t), handler.Config{StoreRetries: true})
		c.process(update("m1", 1, `{"a":1}`), handler.Applied)
		c.failWith(handler.RetryAfter(time.Minute))
		c.process(update("m2", 2, `{"b":2}`), handler.Waiting)
		c.failWith(nil)
		c.mustMigrate(perField)
		time.Sleep(time.Minute)
		stop := testenv.Background(t, func(ctx context.Context) error { return c.replica.Maintain(ctx, nil) })
		time.Sleep(10 * time.Second)
		c.must(stop())
		c.wantRecord(`{"a":1,"b":2}`)
	})
}

// A transaction checks the handler's identity only as it begins.
func TestMigrationWaitsForATransaction(t *testing.T) {
	t.Parallel()
	database := testenv.NewDatabase(t)
	backend := database.Backend()
	backend.Transactional = true
	c := newContacts(t, backend, whole)
	var isRunning atomic.Bool
	finish := make(chan struct{})
	slow := testenv.NewHandler(t, "contacts", backend, func(context.Context, *handler.Message[[]byte]) error {
		isRunning.Store(true)
		<-finish
		return nil
	}, handler.Config{Logger: testenv.Quiet, Timeout: time.Hour, Lease: time.Hour})
	var group sync.WaitGroup
	var processErr, migrateErr error
	group.Go(func() { _, processErr = slow.Process(t.Context(), update("m1", 1, `{"a":1}`)) })
	testenv.Eventually(t, "the handler runs", isRunning.Load)
	var isDone atomic.Bool
	group.Go(func() {
		_, migrateErr = admin.Migrate(t.Context(), c.store, "contacts", migrationTo(perField))
		isDone.Store(true)
	})
	pool := testenv.NewPool(t, backend.Address)
	testenv.Eventually(t, "the migration waits, or has finished", func() bool {
		var waits bool
		c.must(pool.QueryRow(t.Context(), `SELECT EXISTS (SELECT FROM pg_stat_activity
			WHERE datname = current_database() AND wait_event = 'advisory')`).Scan(&waits))
		return waits || isDone.Load()
	})
	close(finish)
	group.Wait()
	c.must(errors.Join(processErr, migrateErr))

	c.mustMigrate(perField)
	c.process(update("m2", 2, `{"b":2}`), handler.Applied)
	c.wantRecord(`{"a":1,"b":2}`)
}
