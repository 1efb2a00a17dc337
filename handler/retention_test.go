package handler_test

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/replay"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/engine"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// keptFor is the RecordRetention of these tests, in the seconds that msg takes.
const keptFor = 10_000

func retaining(config handler.Config) handler.Config {
	config.RecordRetention = keptFor * time.Second
	return config
}

// aging is a service with one replica, on a clock that the test sets. That starts at the epoch.
type aging struct {
	*service
	h       *handler.Handler
	second  atomic.Int64
	emitted []bus.Envelope
}

func newAging(t *testing.T, backend testenv.Backend, config handler.Config) *aging {
	a := &aging{service: newService(t, backend, config)}
	a.restart(a.replica())
	return a
}

// restart takes another replica, and puts it on the clock.
func (a *aging) restart(h *handler.Handler) {
	config := *access.Unwrap(h).Config()
	config.Clock = func() time.Time { return at(int(a.second.Load())) }
	config.RetriesAtOnce = true
	a.h = access.Wrap[handler.Handler](engine.New(config))
}

// upkeepAt moves the clock, and then sweeps, runs decisions and publishes.
func (a *aging) upkeepAt(second int) {
	a.t.Helper()
	a.second.Store(int64(second))
	a.upkeep()
}

func (a *aging) upkeep() {
	a.t.Helper()
	testenv.Must(a.t, handler.Upkeep(a.t.Context(), a.h, senderFunc(func(_ context.Context, e bus.Envelope) error {
		if e.Subject == "next" {
			a.locked(func() { a.emitted = append(a.emitted, e) })
		}
		return nil
	})))
}

func (a *aging) send(m bus.Message, want handler.Verdict) (caseID string) {
	a.t.Helper()
	return a.process(a.h, m, want).Case
}

// wantHeld sends a message that must open a swept case.
func (a *aging) wantHeld(m bus.Message, says ...string) (caseID string) {
	a.t.Helper()
	caseID = a.send(m, handler.Stale)
	if caseID == "" {
		a.t.Fatalf("%s has opened no case", m.ID)
	}
	c := a.reviewer().get(caseID)
	if c.Kind != conflicts.Swept {
		a.t.Errorf("%s has opened a case of the kind %s", m.ID, c.Kind)
	}
	wantText(a.t, "the reason", c.Reason, says...)
	return caseID
}

func (a *aging) carryOut(caseID string, d conflicts.Decision, want conflicts.State, says ...string) {
	a.t.Helper()
	r := a.reviewer()
	r.decide(caseID, d)
	a.upkeep()
	r.await(caseID, want, says...)
}

var applyIt = conflicts.Decision{Action: conflicts.Apply}

// rowsByTable is a storage.Visitor.
type rowsByTable map[string]map[string][]byte

func (r rowsByTable) Row(w storage.Write) error {
	if r[w.Table.Name] == nil {
		r[w.Table.Name] = map[string][]byte{}
	}
	r[w.Table.Name][w.Key] = w.Value
	return format.Check(w.Row)
}

func (rowsByTable) Intent(string, []byte) error { return nil }

func (s *service) storedByTable() rowsByTable {
	s.t.Helper()
	driver := testenv.Driver(s.backend.Open())
	shards, err := state.FindShards(s.t.Context(), driver, name)
	testenv.Must(s.t, err)
	rows := rowsByTable{}
	for _, shard := range shards {
		_, err = driver.Walk(s.t.Context(), shard.Location, format.Tables(), rows)
		testenv.Must(s.t, err)
	}
	return rows
}

func (s *service) wantRecords(want ...string) {
	s.t.Helper()
	got := slices.Sorted(maps.Keys(s.storedByTable()["records"]))
	if !slices.Equal(got, want) {
		s.t.Errorf("the records are %q, want %q", got, want)
	}
}

// wantNoRecordRows checks that nothing is left of any record.
func (s *service) wantNoRecordRows() {
	s.t.Helper()
	rows := s.storedByTable()
	for _, table := range []string{"records", "data", "history", "changes", "members", "holders", "tombstones"} {
		if len(rows[table]) > 0 {
			s.t.Errorf("%d rows of %s are left", len(rows[table]), table)
		}
	}
}

func TestOldRecordsAreSweptAndOldMessagesKeptOut(t *testing.T) {
	t.Parallel()
	testenv.EachGuarantee(t, func(t *testing.T, backend testenv.Backend) {
		a := newAging(t, backend, handler.Config{History: true})
		a.send(msg("large", "ada", "A", 1, strings.Repeat("x", 20_000)), handler.Applied)
		a.send(msg("made", "bob", "A", 1, "x"), handler.Applied)
		a.send(msg("gone", "bob", "A", 3, "delete"), handler.Applied)
		for i := range 10 {
			a.send(msg(fmt.Sprint("late", i), "bob", "A", 2, fmt.Sprint(i)), handler.Stale)
		}
		a.upkeepAt(5 * keptFor)
		a.wantRecords("ada", "bob")

		// It is turned on for records that exist.
		a.config = retaining(a.config)
		a.restart(a.replica())
		a.upkeepAt(keptFor)
		a.wantRecords("ada", "bob")
		a.upkeepAt(keptFor + 4)
		a.wantNoRecordRows()

		// Turning it off again lets no old message in.
		a.config.RecordRetention = handler.Forever
		a.restart(a.replica())
		a.send(msg("made", "bob", "A", 1, "x"), handler.Duplicate)
		old := a.wantHeld(msg("old", "bob", "A", 2, "back"), "RecordRetention", "1999-12-01T00:00:03Z")
		a.wantHeld(msg("tied", "bob", "B", 3, "other"))
		a.send(msg("old", "bob", "A", 2, "back"), handler.Duplicate)
		a.wantValue("bob", "")
		a.wantRecords()
		a.send(msg("fresh", "ada", "A", 4, "y"), handler.Applied)
		if id := a.send(msg("older", "ada", "A", 0, "z"), handler.Stale); id != "" {
			t.Error("a message that loses to the new record has a case")
		}

		a.carryOut(old, applyIt, conflicts.Resolved, "applied")
		a.wantValue("bob", "back")
		// The swept delete would have beaten this one too.
		a.wantHeld(msg("also old", "bob", "C", 3, "again"))
	})
}

func TestSweepingGoesThroughManyRecordsAndLongHistories(t *testing.T) {
	t.Parallel()
	for _, shards := range []int{1, 3} {
		a := newAging(t, testenv.Memory(t), retaining(handler.Config{History: true, Shards: shards}))
		for i := range storage.PageSize + 20 {
			a.send(msg(fmt.Sprint("d", i), fmt.Sprint("key", i), "A", 1, "delete"), handler.Applied)
		}
		a.second.Store(keptFor / 2)
		for i := range storage.PageSize + 20 {
			a.send(msg(fmt.Sprint("u", i), "busy", "A", i, "x"), handler.Applied)
		}
		a.upkeepAt(keptFor + 100)
		a.wantRecords("busy")
		a.upkeepAt(2 * keptFor)
		a.wantNoRecordRows()
		for i := range 10 {
			a.wantHeld(msg(fmt.Sprint("old", i), fmt.Sprint("key", i), "A", 0, "x"))
		}
	}
}

func TestSweepingByVersionKeepsEachKeysLastVersion(t *testing.T) {
	t.Parallel()
	testenv.EachStore(t, func(t *testing.T, backend testenv.Backend) {
		a := newAging(t, backend, retaining(handler.Config{Order: handler.ByVersion}))
		update := func(id, key, version string) bus.Message {
			m := msg(id, key, "A", 2*keptFor, id) // as a producer that stamps each send would
			var err error
			m.Version, err = bus.ParseVersion(version)
			testenv.Must(t, err)
			return m
		}
		for _, key := range []string{"ada", "bob", "cy"} {
			a.send(update(key+"7", key, "7"), handler.Applied)
		}
		a.upkeepAt(2 * keptFor)
		a.wantRecords()

		a.wantHeld(update("ada6", "ada", "6"), "version 7")
		a.send(update("ada8", "ada", "8"), handler.Applied)
		a.send(update("new1", "new", "1"), handler.Applied)

		a.carryOut(a.wantHeld(update("bob text", "bob", "text:a")), applyIt, conflicts.Resolved)
		a.send(update("bob later text", "bob", "text:b"), handler.Applied)

		_, err := admin.Forget(t.Context(), backend.Open(), name, "cy")
		testenv.Must(t, err)
		if id := a.send(update("cy5", "cy", "5"), handler.Stale); id != "" {
			t.Error("a version from before the key was forgotten is kept in a case")
		}
	})
}

func TestPerFieldALiveRecordIsSweptOnlyIfCurrentCanBringItBack(t *testing.T) {
	t.Parallel()
	a := newAging(t, testenv.Memory(t), handler.Config{})
	config := quiet(retaining(handler.Config{Granularity: handler.PerField}))
	var merged string
	note := func(_ context.Context, m *handler.Message[struct{}]) error {
		merged = string(m.Data)
		return nil
	}
	update := func(id, key string, second int, data string) bus.Message {
		return bus.Message{ID: id, Key: key, Time: at(second), Data: []byte(data)}
	}
	a.restart(testenv.NewHandler(t, name, a.backend, note, config))
	a.send(update("a1", "ada", 1, `{"phone":"1"}`), handler.Applied)
	a.send(msg("b2", "bob", "A", 2, "delete"), handler.Applied)
	a.upkeepAt(2 * keptFor)
	a.wantRecords("ada")

	// The swept delete counts for a field that the new record has yet to see.
	a.send(update("b3", "bob", 2*keptFor, `{"city":"York"}`), handler.Applied)
	a.wantHeld(update("b1", "bob", 1, `{"phone":"1"}`))

	config.Current = func(context.Context, string) (handler.Existing, error) {
		return handler.Existing{Time: at(1), Data: []byte(`{"phone":"1"}`)}, nil
	}
	a.restart(testenv.NewHandler(t, name, a.backend, note, config))
	a.upkeep()
	a.wantRecords("bob")
	a.send(update("a2", "ada", 2*keptFor, `{"city":"York"}`), handler.Applied)
	wantText(t, "the merged record", merged, "phone", "city")
}

func TestASweptDeleteStaysFinal(t *testing.T) {
	t.Parallel()
	a := newAging(t, testenv.Memory(t), retaining(handler.Config{FinalDeletes: true}))
	a.send(msg("gone", "ada", "A", 1, "delete"), handler.Applied)
	a.upkeepAt(2 * keptFor)
	a.wantRecords()
	a.carryOut(a.wantHeld(msg("back", "ada", "A", 2*keptFor, "x"), "final"), applyIt, conflicts.Resolved)
	a.send(msg("next", "ada", "A", 2*keptFor+1, "y"), handler.Applied)
	a.upkeepAt(4 * keptFor)
	a.wantNoRecordRows()
}

func TestRecordsInUseAreNotSwept(t *testing.T) {
	t.Parallel()
	a := newAging(t, testenv.Memory(t), retaining(handler.Config{}))
	a.before = func(_ context.Context, m *message) error {
		if m.Value == "bad" {
			return errBoom
		}
		return nil
	}
	large := strings.Repeat("x", 3000)
	a.send(msg("t1", "tied", "A", 1, large), handler.Applied)
	tie := a.send(msg("t2", "tied", "B", 1, "y"), handler.Conflict)
	a.send(msg("f1", "fast clock", "A", 3000, "x"), handler.Applied)
	a.send(msg("r1", "retrying", "A", 1, "x"), handler.Applied)
	_, err := a.h.Process(t.Context(), msg("r2", "retrying", "A", 2, "bad"))
	wantError(t, err, "boom")
	a.send(msg("u1", "reused", "A", 1, "x"), handler.Applied)
	reused := a.send(msg("u1", "reused", "A", 2, "y"), handler.Reused)
	a.second.Store(100)
	a.send(msg("b1", "backfilled", "A", -5*keptFor, "x"), handler.Applied)

	a.upkeepAt(keptFor + 50)
	a.wantRecords("backfilled", "fast clock", "retrying", "reused", "tied")

	r := a.reviewer()
	r.decide(tie, conflicts.Decision{Action: conflicts.Dismiss})
	r.decide(reused, conflicts.Decision{Action: conflicts.Dismiss})
	a.upkeepAt(2 * keptFor)
	a.wantRecords("retrying")
	if got := r.get(tie).Contenders[0].Data; !bytes.Contains(got, []byte(large)) {
		t.Errorf("the closed tie has lost its data: %.40q", got)
	}
	_, err = r.Decide(t.Context(), tie, conflicts.Decision{Action: conflicts.Reopen, By: "ada", Revision: r.get(tie).Revision})
	wantError(t, err, "swept")

	// A decision about another kind of case does not get past the swept record either.
	r.decide(reused, conflicts.Decision{Action: conflicts.Reopen})
	a.carryOut(reused, applyIt, conflicts.Resolved, "stale", "see case")
	a.wantValue("reused", "x")
}

func TestAForgottenKeyStaysForgottenWhenSwept(t *testing.T) {
	t.Parallel()
	a := newAging(t, testenv.Memory(t), retaining(handler.Config{}))
	a.send(msg("m1", "ada", "A", 1, "secret"), handler.Applied)
	_, err := admin.Forget(t.Context(), a.backend.Open(), name, "ada")
	testenv.Must(t, err)
	later := int(time.Since(epoch).Seconds()) + 2*keptFor // forgetting goes by the real clock
	a.upkeepAt(later)
	a.wantRecords()
	a.send(msg("m2", "ada", "A", 2, "secret"), handler.Stale)
	a.send(msg("m3", "ada", "A", later, "new"), handler.Applied)
	a.send(msg("m4", "ada", "A", 3, "secret"), handler.Stale)
	a.wantCases()
}

func TestAnOldEventRunsAndOnlyItsStatusWaits(t *testing.T) {
	t.Parallel()
	a := newAging(t, testenv.Memory(t), retaining(handler.Config{Mode: handler.Every}))
	a.send(msg("m2", "ada", "A", 2, "shipped"), handler.Applied)
	a.upkeepAt(2 * keptFor)
	a.carryOut(a.wantHeld(msg("m1", "ada", "A", 1, "ordered")), applyIt, conflicts.Resolved)
	calls := a.callsOf("m1")
	if len(calls) != 2 || !calls[0].IsNew || calls[0].IsLatest || calls[1].IsNew || !calls[1].IsLatest {
		t.Errorf("the calls are %+v, want the event and then the status", calls)
	}
}

func TestTheNextServiceFollowsAKeyThatComesBack(t *testing.T) {
	t.Parallel()
	for _, order := range []handler.Order{handler.ByTime, handler.ByVersion} {
		config := handler.Config{Order: order}
		a := newAging(t, testenv.Memory(t), retaining(config))
		a.before = func(_ context.Context, m *message) error { return m.Emit("next", bus.Message{Data: m.Data}) }
		update := func(id string, n int) bus.Message {
			m := msg(id, "ada", "A", n, id)
			m.Version = bus.VersionOf(int64(n))
			return m
		}
		a.send(update("first", 1), handler.Applied)
		a.send(update("second", 2), handler.Applied)
		a.upkeepAt(2 * keptFor)
		a.expireMarks()
		a.carryOut(a.wantHeld(update("first", 1)), applyIt, conflicts.Resolved)
		if calls := a.callsOf("first"); calls[0].IdempotencyKey == calls[1].IdempotencyKey {
			t.Error("a target would skip the second run by its idempotency key")
		}

		next := newAging(t, testenv.Memory(t), config)
		next.second.Store(a.second.Load())
		for _, e := range a.emitted {
			_, err := next.h.ProcessEnvelope(t.Context(), e)
			testenv.Must(t, err)
		}
		next.wantValue("ada", "first")
		next.wantCases()
	}
}

func TestSweptRecordsHoldThroughABackupAndADryRun(t *testing.T) {
	t.Parallel()
	a := newAging(t, testenv.Memory(t), retaining(handler.Config{}))
	a.send(msg("gone", "ada", "A", 2, "delete"), handler.Applied)
	a.upkeepAt(2 * keptFor)
	var backup bytes.Buffer
	_, err := admin.Backup(t.Context(), &backup, a.backend.Open(), name)
	testenv.Must(t, err)

	restored := newAging(t, testenv.Memory(t), handler.Config{})
	_, err = admin.Restore(t.Context(), restored.backend.Open(), bytes.NewReader(backup.Bytes()))
	testenv.Must(t, err)
	old := msg("old", "ada", "A", 1, "x")
	path := filepath.Join(t.TempDir(), "old.jsonl")
	testenv.Must(t, os.WriteFile(path, old.Line(), 0o600))
	summary, err := replay.Run(t.Context(), replay.Files(path), replay.Into(restored.h), replay.Options{DryRun: true})
	testenv.Must(t, err)
	if summary.Verdicts[handler.Stale] != 1 {
		t.Errorf("the dry run gives %v, want one that is stale", summary.Verdicts)
	}
	restored.wantHeld(old)
}

func TestSweptRecordsHoldThroughAChangeOfShards(t *testing.T) {
	t.Parallel()
	a := newAging(t, testenv.Memory(t), retaining(handler.Config{}))
	for i := range 6 {
		a.send(msg(fmt.Sprint("gone", i), fmt.Sprint("key", i), "A", 2, "delete"), handler.Applied)
	}
	a.upkeepAt(2 * keptFor)
	_, err := admin.Migrate(t.Context(), a.backend.Open(), name, admin.Migration{Shards: 3})
	testenv.Must(t, err)
	a.config.Shards = 3
	a.restart(a.replica())
	for i := range 6 {
		a.wantHeld(msg(fmt.Sprint("old", i), fmt.Sprint("key", i), "A", 1, "x"))
	}
}

func TestSweptRecordsHoldThroughAChangeOfGroups(t *testing.T) {
	t.Parallel()
	a := newAging(t, testenv.Memory(t), handler.Config{})
	table := fieldTable{}
	update := func(id, key string, second int, data string) bus.Message {
		return bus.Message{ID: id, Key: key, Time: at(second), Data: []byte(data)}
	}
	a.restart(testenv.NewHandler(t, name, a.backend, table.write, quiet(retaining(handler.Config{Granularity: handler.PerField}))))
	a.send(msg("gone", "ada", "A", 2, "delete"), handler.Applied)
	a.upkeepAt(2 * keptFor)
	a.send(update("fresh", "ada", 2*keptFor, `{"a":"fresh"}`), handler.Applied)
	held := a.wantHeld(update("held", "bob", 1, `{"a":"held"}`))

	groups := map[string][]string{"c": {"c", "d"}}
	_, err := admin.Migrate(t.Context(), a.backend.Open(), name, admin.Migration{Groups: groups})
	testenv.Must(t, err)
	a.restart(testenv.NewHandler(t, name, a.backend, table.write, quiet(handler.Config{Groups: groups})))
	a.wantHeld(update("old", "ada", 1, `{"b":"old"}`))
	a.carryOut(held, applyIt, conflicts.Resolved)
	if want := (fieldTable{{"ada", "a"}: "fresh", {"bob", "a"}: "held"}); !maps.Equal(table, want) {
		t.Errorf("the target has %v, want %v", table, want)
	}
}

func TestADamagedNoteOfTheSweepLetsNoOldMessageIn(t *testing.T) {
	t.Parallel()
	a := newAging(t, testenv.Memory(t), retaining(handler.Config{}))
	a.send(msg("gone", "ada", "A", 2, "delete"), handler.Applied)
	a.upkeepAt(2 * keptFor)
	ns, err := state.Find(t.Context(), testenv.Driver(a.backend.Open()), name)
	testenv.Must(t, err)
	testenv.Must(t, ns.Rows.Write(t.Context(), storage.Set(format.RecordSweepRef, []byte{format.Version, 0xff})))

	a.wantHeld(msg("old", "ada", "A", 1, "x"))
	a.send(msg("fresh", "bob", "A", 2*keptFor, "x"), handler.Applied)
	a.upkeep()
	a.wantRecords("bob") // which also checks that every row can be read again
	a.wantHeld(msg("also old", "ada", "B", 1, "x"))
}

func TestRecordsThatSnapshotsHaveLongLackedAreSwept(t *testing.T) {
	t.Parallel()
	backend := testenv.Memory(t)
	a := newAging(t, backend, handler.Config{})
	keeper, err := handler.NewRecordKeeper(name, backend.Open(), quiet(retaining(handler.Config{History: true})))
	testenv.Must(t, err)
	a.restart(keeper)
	load := func(second int, rows string) {
		a.second.Store(int64(second))
		path := filepath.Join(t.TempDir(), "stock.csv")
		testenv.Must(t, os.WriteFile(path, []byte("sku,n\n"+rows), 0o600))
		options := replay.Options{Fields: bus.Fields{Key: "sku"}, Snapshot: &replay.Snapshot{Partition: "all", At: at(second)}}
		_, err := replay.Run(t.Context(), replay.Files(path), replay.Into(a.h), options)
		testenv.Must(t, err)
		a.upkeep()
	}
	load(0, "kept,1\nlost,1\n")
	a.upkeepAt(2 * keptFor)
	a.wantRecords("kept", "lost") // or the next snapshot could not tell what it lacks
	for second := 2 * keptFor; second < 6*keptFor; second += keptFor / 2 {
		load(second, "kept,1\n")
	}
	a.wantRecords("kept")
	for table, rows := range a.storedByTable() {
		for key := range rows {
			if table != "marks" && strings.Contains(key, "lost") {
				t.Errorf("a row of %s is left", table)
			}
		}
	}
}

func TestAReplicaWithoutTheRetentionHeedsAnothersSweep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, testenv.Memory(t), handler.Config{})
		unaware := s.replica()
		s.process(unaware, msg("gone", "ada", "A", 2, "delete"), handler.Applied)
		time.Sleep(time.Minute)
		s.process(unaware, msg("other", "bob", "A", 1, "x"), handler.Applied) // it has just found that nothing sweeps

		s.config.RecordRetention = time.Second
		stop := s.maintain(s.replica())
		for range 120 {
			if s.storedByTable()["records"]["ada"] == nil {
				break
			}
			time.Sleep(time.Second)
		}
		if s.process(unaware, msg("old", "ada", "A", 1, "back"), handler.Stale).Case == "" {
			t.Error("the old message has no case")
		}
		testenv.Must(t, stop())
	})
}

// A replica of format 1 would take a swept key for a new one, and the identity is the only row that it is sure to read.
// It takes a change of that for a loss, so it is first given time to stop at another row.
func TestFormat1IsGivenNoticeAndThenFencedOutBeforeASweep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, testenv.Memory(t), handler.Config{})
		s.process(s.replica(), msg("gone", "ada", "A", 2, "delete"), handler.Applied)
		ns, err := access.Unwrap(s.replica()).Shards(t.Context())
		testenv.Must(t, err)
		rows := ns[0].Rows
		inFormat1 := append([]byte{1}, ns[0].Guard.Value[1:]...)
		testenv.Must(t, rows.Write(t.Context(), storage.Set(format.IdentityRef, inFormat1)))
		want := func(isSwept bool, identity string) {
			t.Helper()
			stored, err := rows.Get(t.Context(), format.IdentityRef)
			testenv.Must(t, err)
			if swept := s.storedByTable()["records"]["ada"] == nil; swept != isSwept || string(stored.Value) != identity {
				t.Fatalf("the record has been swept: %t, and the identity is %q", swept, stored.Value)
			}
		}

		unaware := s.replica()
		s.process(unaware, msg("other", "bob", "A", 1, "x"), handler.Applied)
		s.config.RecordRetention = time.Second
		for range 5 { // restarts do not put it off
			stop := s.maintain(s.replica())
			time.Sleep(state.Format1Notice / 6)
			testenv.Must(t, stop())
		}
		want(false, string(inFormat1))

		stop := s.maintain(s.replica())
		time.Sleep(state.Format1Notice / 4)
		want(true, storage.Fence+string(inFormat1))
		s.process(unaware, msg("old", "ada", "A", 1, "back"), handler.Stale) // replicas of this format go on
		testenv.Must(t, stop())
	})
}
