package handler_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/membus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/dedupstore/memstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/handlertest"
	"github.com/lastword/lastword/handler/replay"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// purposeOf says what a call is for, as in `event+status "x"`.
func purposeOf(isNew, isLatest bool, m bus.Message) string {
	purpose := map[[2]bool]string{{true, true}: "event+status", {true, false}: "event", {false, true}: "status"}
	content := strings.ReplaceAll(string(m.Data), `"`, "")
	if m.Deleted {
		content = "delete"
	}
	return purpose[[2]bool{isNew, isLatest}] + " " + content
}

// auditor drives a handler through a harness, and checks what each step calls it for.
type auditor struct {
	*handlertest.Harness
	t *testing.T

	// run is the handler's code.
	run handler.Func[[]byte]
}

func newAuditor(t *testing.T, config handler.Config) *auditor {
	a := &auditor{t: t, run: nothing[[]byte]}
	h, err := handler.New(name, memstore.New(), func(ctx context.Context, m *handler.Message[[]byte]) error {
		return a.run(ctx, m)
	}, config)
	testenv.Must(t, err)
	a.Harness = handlertest.New(t, h)
	a.SetNow(at(5000))
	return a
}

func every(config handler.Config) handler.Config {
	config.Mode = handler.Every
	return config
}

func (a *auditor) check(effects handlertest.Effects, want ...string) {
	a.t.Helper()
	var got []string
	for _, r := range effects.Runs {
		got = append(got, purposeOf(r.IsNew, r.IsLatest, r.Message))
	}
	if !slices.Equal(got, want) {
		a.t.Errorf("the calls are %q, want %q", got, want)
	}
}

func (a *auditor) send(m bus.Message, verdict handler.Verdict, calls ...string) handlertest.Result {
	a.t.Helper()
	result := a.Want(verdict, m)
	a.check(result.Effects, calls...)
	return result
}

func (a *auditor) decide(caseID string, d conflicts.Decision, calls ...string) handlertest.Effects {
	a.t.Helper()
	reviewer{conflicts.New(a.Store()), a.t}.decide(caseID, d)
	effects := a.Maintain()
	a.check(effects, calls...)
	return effects
}

// fail delivers a message whose call for some purpose fails after its effect.
func (a *auditor) fail(m bus.Message, purpose string, calls ...string) handlertest.Result {
	a.t.Helper()
	defer func(run handler.Func[[]byte]) { a.run = run }(a.run)
	run := a.run
	a.run = func(ctx context.Context, m *handler.Message[[]byte]) error {
		if err := run(ctx, m); err != nil || purposeOf(m.IsNew, m.IsLatest, m.Message) != purpose {
			return err
		}
		return errBoom
	}
	result := a.Deliver(m)
	a.check(result.Effects, calls...)
	return result
}

func TestEveryRunsEachIDOnceAndSaysWhichIsLatest(t *testing.T) {
	a := newAuditor(t, every(handler.Config{}))
	late := msg("m1", "k", "A", 10, "open")
	a.send(msg("m2", "k", "A", 20, "paid"), handler.Applied, "event+status paid")
	a.send(late, handler.Stale, "event open")
	a.send(msg("m3", "k", "B", 20, "paid"), handler.Agreed, "event paid")
	a.send(msg("m4", "k", "A", 30, "delete"), handler.Applied, "event+status delete")
	a.send(msg("m0", "k", "A", 5, "delete"), handler.Stale, "event delete")

	explained, err := conflicts.New(a.Store()).Explain(t.Context(), name, "m1")
	testenv.Must(t, err)
	wantText(t, "the explanation", explained[0].Message.Why, "submitted later", "its event runs all the same")

	a.Advance(1000 * 24 * time.Hour)
	if first := a.send(late, handler.Duplicate).First; first != handler.Stale {
		t.Errorf("the first verdict is %s", first)
	}
}

func TestFlagsInTheOtherModes(t *testing.T) {
	newAuditor(t, handler.Config{Mode: handler.Once}).send(msg("m1", "k", "A", 10, "x"), handler.Applied, "event x")

	a := newAuditor(t, handler.Config{})
	a.send(msg("m1", "k", "A", 10, "x"), handler.Applied, "event+status x")
	a.decide(a.send(msg("m2", "k", "B", 10, "y"), handler.Conflict).Case, pick("m2"), "status y")
}

func TestWhatComesToStandLaterIsNoEventAgain(t *testing.T) {
	a := newAuditor(t, every(handler.Config{}))
	a.send(msg("m1", "k", "A", 10, "x"), handler.Applied, "event+status x")
	a.decide(a.send(msg("m2", "k", "B", 10, "y"), handler.Conflict, "event y").Case, pick("m2"), "status y")
	a.decide(a.send(msg("m3", "k", "C", 10, "z"), handler.Conflict, "event z").Case, merge("xyz"), "status xyz")

	a = newAuditor(t, every(handler.Config{Ties: handler.Converge, SeqScope: handler.SeqPerRecord}))
	a.send(msg("m1", "k", "B", 10, "x"), handler.Applied, "event+status x")
	a.send(withSeq(msg("m2", "k", "C", 10, "y"), 1), handler.Conflict, "event+status y")
	a.send(withSeq(msg("m3", "k", "A", 10, "z"), 2), handler.Applied, "event z", "status x")
}

func TestEventsThatAreSetAsideRunWhenTheyAreDecided(t *testing.T) {
	a := newAuditor(t, every(handler.Config{Retention: time.Hour, MaxAttempts: 1}))
	a.send(msg("m1", "k", "A", 4000, "x"), handler.Applied, "event+status x")
	a.decide(a.send(msg("old", "k", "A", 10, "old"), handler.Expired).Case, apply, "event old")
	a.decide(a.send(msg("m1", "k", "A", 3000, "reused"), handler.Reused).Case, apply, "event reused")

	failed := a.fail(msg("m2", "k", "A", 4100, "y"), "event+status y", "event+status y")
	a.send(msg("m3", "k", "A", 4200, "z"), handler.Applied, "event+status z")
	a.decide(failed.Case, retry, "event y")
	a.decide(a.send(msg("m4", "k", "A", 90000, "ahead"), handler.Future).Case, apply, "event+status ahead")
}

func TestRaisingRetentionDoesNotRepeatAnEvent(t *testing.T) {
	s := newService(t, testenv.Memory(t), every(handler.Config{Retention: time.Second}))
	h := handlertest.New(t, s.replica())
	h.SetNow(at(10))
	first := msg("m1", "k", "A", 10, "x")
	h.Want(handler.Applied, first)
	h.Want(handler.Applied, msg("m2", "k", "A", 11, "y"))
	h.Advance(time.Hour)

	s.config.Retention = 0
	s.process(s.replicaOn(h.Store()), first, handler.Expired)
	s.wantCalls("m1", "m2")
}

func TestApplyingASkewCaseGivesOnlyTheStatus(t *testing.T) {
	a := newAuditor(t, every(handler.Config{}))
	a.send(msg("fast", "k", "A", 6000, "x"), handler.Applied, "event+status x")
	a.Advance(time.Minute)
	a.decide(a.send(msg("honest", "k", "B", 5050, "y"), handler.Stale, "event y").Case, apply, "status y")
}

func TestEventPastTheLimitOfContendersRuns(t *testing.T) {
	a := newAuditor(t, every(handler.Config{}))
	for i := range 100 {
		a.Deliver(msg(fmt.Sprint("m", i), "k", "A", 10, "x"))
	}
	if result := a.send(msg("more", "k", "A", 10, "y"), handler.Conflict, "event y"); result.Case == "" {
		t.Error("there is no overflow case")
	}
}

func TestEventHasItsOwnFieldsAndTheStatusHasAll(t *testing.T) {
	a := newAuditor(t, every(handler.Config{Granularity: handler.PerField}))
	a.send(patch("m1", "A", 20, `{"a":2}`), handler.Applied, "event {a:2}", "status {a:2}")
	result := a.send(patch("m2", "A", 10, `{"a":1,"b":1}`), handler.Applied, "event {a:1,b:1}", "status {a:2,b:1}")
	if event, status := result.Runs[0], result.Runs[1]; !event.Time.Equal(at(10)) || event.Changed != nil ||
		!slices.Equal(status.Changed, []string{"b"}) || event.IdempotencyKey == status.IdempotencyKey {
		t.Errorf("the calls are %+v", result.Runs)
	}
	a.send(patch("m3", "A", 5, `{"b":0}`), handler.Stale, "event {b:0}")
	a.send(patch("m4", "A", 30, `{}`), handler.Agreed, "event {}")
}

func TestEventGoesToTheRouteOfItsOwnType(t *testing.T) {
	var calls []string
	route := func(messageType string) handler.Route {
		return handler.On(messageType, func(_ context.Context, m *handler.Message[map[string]int]) error {
			calls = append(calls, messageType+": "+purposeOf(m.IsNew, m.IsLatest, m.Message))
			return nil
		})
	}
	routes := []handler.Route{route("a"), route("b")}
	_, err := handler.NewRouter(name, memstore.New(), routes, every(handler.Config{}))
	wantError(t, err, "Config.Granularity must be stated")

	h, err := handler.NewRouter(name, memstore.New(), routes, every(handler.Config{Granularity: handler.WholeRecord}))
	testenv.Must(t, err)
	harness := handlertest.New(t, h)
	harness.Want(handler.Applied, bus.Message{ID: "m2", Key: "k", Time: at(2), Type: "a", Data: []byte(`{"a":2}`)})
	harness.Want(handler.Stale, bus.Message{ID: "m1", Key: "k", Time: at(1), Type: "b", Data: []byte(`{"b":1}`)})
	if want := []string{"a: event+status {a:2}", "b: event {b:1}"}; !slices.Equal(calls, want) {
		t.Errorf("the calls are %q, want %q", calls, want)
	}
}

func TestEventOlderThanTheServicesOwnRowRuns(t *testing.T) {
	a := newAuditor(t, every(handler.Config{Current: func(context.Context, string) (handler.Existing, error) {
		return handler.Existing{Time: at(20), Data: []byte(`"row"`)}, nil
	}}))
	a.send(msg("m1", "k", "A", 10, "x"), handler.Stale, "event x")
	a.send(msg("m2", "k", "A", 30, "y"), handler.Applied, "event+status y")
}

func TestEventOfAForgottenKeyRunsAndIsNotStored(t *testing.T) {
	a := newAuditor(t, every(handler.Config{History: true, MaxAttempts: 1}))
	a.send(msg("m1", "k", "A", 10, "secret"), handler.Applied, "event+status secret")
	_, err := admin.Forget(t.Context(), a.Store(), name, "k")
	testenv.Must(t, err)
	a.SetNow(time.Now())

	a.send(msg("m1", "k", "A", 10, "secret"), handler.Duplicate)
	a.send(msg("m2", "k", "A", 20, "secret"), handler.Stale, "event secret")
	a.send(msg("m2", "k", "A", 20, "secret"), handler.Duplicate)
	a.decide(a.fail(msg("m3", "k", "A", 30, "secret"), "event secret", "event secret").Case, retry, "event secret")
	for _, options := range []replay.ExportOptions{{}, {History: true}} {
		var export bytes.Buffer
		testenv.Must(t, replay.Export(t.Context(), &export, a.Store(), name, options))
		if strings.Contains(export.String(), "secret") {
			t.Errorf("the export has %s", &export)
		}
	}
}

// keyedAudit is a target that skips the idempotency keys that it has seen.
type keyedAudit struct {
	mu     sync.Mutex
	seen   map[string]bool
	events map[string]int
	status map[string]string
}

func newKeyedAudit() *keyedAudit {
	return &keyedAudit{seen: map[string]bool{}, events: map[string]int{}, status: map[string]string{}}
}

func (k *keyedAudit) write(_ context.Context, m *handler.Message[[]byte]) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.seen[m.IdempotencyKey] {
		return nil
	}
	k.seen[m.IdempotencyKey] = true
	if m.IsNew {
		k.events[m.ID]++
	}
	if m.IsLatest {
		k.status[m.Key] = strings.Trim(string(m.Data), `"`)
	}
	return nil
}

func (k *keyedAudit) want(t *testing.T, status string, events ...string) {
	t.Helper()
	k.mu.Lock()
	defer k.mu.Unlock()
	isWrong := slices.ContainsFunc(events, func(id string) bool { return k.events[id] != 1 })
	if isWrong || len(k.events) != len(events) || k.status["k"] != status {
		t.Errorf("the target has %q and the events %v, want %q and %q", k.status["k"], k.events, status, events)
	}
}

func TestEventKeepsItsIdempotencyKeyAndTheStatusDoesNot(t *testing.T) {
	a, target := newAuditor(t, every(handler.Config{})), newKeyedAudit()
	a.run = func(ctx context.Context, m *handler.Message[[]byte]) error {
		return errors.Join(target.write(ctx, m), m.Emit("out", bus.Message{Data: m.Data}))
	}
	newer := msg("m2", "k", "A", 20, "new")
	a.fail(newer, "event+status new", "event+status new")
	a.fail(newer, "event+status new", "event+status new")
	a.send(msg("m1", "k", "A", 10, "old"), handler.Applied, "event+status old")
	a.fail(newer, "event new", "event new")
	if result := a.send(newer, handler.Applied, "event new", "status new"); len(result.Emitted) != 1 {
		t.Errorf("it emitted %+v, want one message", result.Emitted)
	}
	target.want(t, "new", "m1", "m2")

	overtaken := msg("m3", "k", "A", 30, "newer")
	a.fail(overtaken, "event+status newer", "event+status newer")
	a.send(msg("m4", "k", "A", 40, "newest"), handler.Applied, "event+status newest")
	a.fail(overtaken, "event newer", "event newer")
	a.send(overtaken, handler.Stale, "event newer") // and no status, which that failure cannot have touched
	target.want(t, "newest", "m1", "m2", "m3", "m4")
}

func TestStatusIsRestoredAfterAFailedRunOfAnEventThatThenLoses(t *testing.T) {
	a := newAuditor(t, every(handler.Config{Ties: handler.Converge, SeqScope: handler.SeqPerRecord}))
	a.run = func(_ context.Context, m *handler.Message[[]byte]) error {
		return m.Emit("out", bus.Message{Data: m.Data})
	}
	a.send(msg("m1", "k", "B", 10, "x"), handler.Applied, "event+status x")
	loser := withSeq(msg("m2", "k", "C", 10, "y"), 1)
	a.fail(loser, "event+status y", "event+status y")
	a.send(withSeq(msg("m3", "k", "A", 10, "x"), 2), handler.Agreed, "event x")
	result := a.send(loser, handler.Stale, "event y", "status x")
	if len(result.Emitted) != 1 || string(result.Emitted[0].Data) != `"y"` {
		t.Errorf("it emitted %+v, want only the event's", result.Emitted)
	}
}

func TestEventInHandAtACrashIsFinishedUnderItsKey(t *testing.T) {
	t.Parallel()
	s := newService(t, testenv.Memory(t), every(handler.Config{}))
	s.process(s.replica(), msg("m2", "k", "A", 20, "new"), handler.Applied)
	s.dieAfterEffect(msg("m1", "k", "A", 10, "old"))
	s.process(s.replica(), msg("m3", "k", "A", 30, "newest"), handler.Applied)
	s.wantCalls("m2", "m1", "m1", "m3")
	if calls := s.callsOf("m1"); calls[0].IdempotencyKey != calls[1].IdempotencyKey || !calls[1].IsNew || calls[1].IsLatest {
		t.Errorf("the calls are %+v", calls)
	}
}

func TestBulkCallHasOneMessageForEachKeyInModeEvery(t *testing.T) {
	var calls [][]string
	h, err := handler.NewBulk(name, memstore.New(), func(_ context.Context, messages []*handler.Message[[]byte]) error {
		var call []string
		for _, m := range messages {
			call = append(call, m.Key+" "+purposeOf(m.IsNew, m.IsLatest, m.Message))
			if m.Key == "bad" {
				m.Fail(handler.Permanent(errBoom))
			}
		}
		slices.Sort(call)
		calls = append(calls, call)
		return nil
	}, every(handler.Config{Granularity: handler.PerField}))
	testenv.Must(t, err)
	harness := handlertest.New(t, h)
	update := func(id, key string, second int) bus.Message {
		return bus.Message{ID: id, Key: key, Time: at(second), Data: fmt.Appendf(nil, `{"n":%d}`, second)}
	}
	harness.Want(handler.Applied, update("m1", "a", 5))
	calls = nil
	results := harness.DeliverTogether(update("m2", "a", 1), update("m3", "b", 2), update("m4", "bad", 3))
	want := [][]string{{"a event {n:1}", "b event {n:2}", "bad event {n:3}"}, {"b status {n:2}"}}
	if !slices.EqualFunc(calls, want, slices.Equal) || results.Each[2].Verdict != handler.Failed {
		t.Errorf("the calls are %q, want %q; the results are %+v", calls, want, results.Each)
	}
}

func TestEventAndStatusShareATransaction(t *testing.T) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, backend testenv.Backend) {
		var audited []int // as each status's call finds them
		h, err := handler.NewTx(name, backend.OpenTx(), func(ctx context.Context, tx *sql.Tx, m *handler.Message[[]byte]) error {
			if m.IsNew {
				_, createErr := tx.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS audit (id TEXT)")
				_, err := tx.ExecContext(ctx, "INSERT INTO audit VALUES ($1)", m.ID)
				return errors.Join(createErr, err)
			}
			var rows int
			err := tx.QueryRowContext(ctx, "SELECT count(*) FROM audit").Scan(&rows)
			if audited = append(audited, rows); len(audited) == 1 {
				return errBoom
			}
			return err
		}, every(handler.Config{Granularity: handler.PerField}))
		testenv.Must(t, err)
		harness := handlertest.New(t, h.Handler)
		harness.Deliver(patch("m2", "A", 20, `{"a":2}`))
		harness.Want(handler.Applied, patch("m2", "A", 20, `{"a":2}`))
		harness.Want(handler.Stale, patch("m1", "A", 10, `{"a":1}`))
		harness.Want(handler.Applied, patch("m3", "A", 30, `{"a":3}`))
		if !slices.Equal(audited, []int{1, 1, 3}) {
			t.Errorf("the audit table had %v rows", audited)
		}
	})
}

func TestEventsByVersionNeedATimeOnlyIfMarksExpire(t *testing.T) {
	versioned := func(version, second int) bus.Message {
		m := msg(fmt.Sprint("m", version), "k", "A", second, "x")
		m.Version = bus.VersionOf(version)
		return m
	}
	untimed := versioned(2, 0)
	untimed.Time = time.Time{}
	newAuditor(t, every(handler.Config{Order: handler.ByVersion})).send(untimed, handler.Applied, "event+status x")

	a := newAuditor(t, every(handler.Config{Order: handler.ByVersion, Retention: time.Hour}))
	a.send(untimed, handler.Invalid)
	a.send(versioned(1, 10), handler.Expired)
	ahead := versioned(3, 90000)
	a.send(ahead, handler.Applied, "event+status x")
	a.send(versioned(4, 5000), handler.Applied, "event+status x")
	a.Advance(2 * time.Hour)
	a.send(ahead, handler.Duplicate)
}

func TestRevisionIsNoEvent(t *testing.T) {
	s := newService(t, testenv.Memory(t), every(handler.Config{}))
	h := s.replica()
	for seq, content := range []string{"x", "y"} {
		e := withSeq(msg("m1", "k", "A", 10, content), int64(seq)).Envelope("")
		e.Header["Revisable"] = []string{"true"}
		_, err := h.ProcessEnvelope(t.Context(), e)
		testenv.Must(t, err)
	}
	s.wantPurposes("event+status x", "status y")
}

func (s *service) wantPurposes(want ...string) {
	s.t.Helper()
	var got []string
	for _, m := range s.callsOf("") {
		got = append(got, purposeOf(m.IsNew, m.IsLatest, m.Message))
	}
	if !slices.Equal(got, want) {
		s.t.Errorf("the calls are %q, want %q", got, want)
	}
}

func fileWith(t *testing.T, fileName, content string) replay.Input {
	path := filepath.Join(t.TempDir(), fileName)
	testenv.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return replay.Files(path)
}

func TestSnapshotsAndExportsInModeEvery(t *testing.T) {
	var calls []string
	store := memstore.New()
	h, err := handler.New(name, store, func(_ context.Context, m *handler.Message[[]byte]) error {
		calls = append(calls, purposeOf(m.IsNew, m.IsLatest, m.Message))
		return nil
	}, quiet(every(handler.Config{History: true, Concurrency: 1})))
	testenv.Must(t, err)
	for i, rows := range []string{`{"id":"a"}`, `{"id":"b"}`} {
		options := replay.Options{Fields: bus.Fields{Key: "id"}, Snapshot: &replay.Snapshot{Partition: "all", At: at(i)}}
		_, err = replay.Run(t.Context(), fileWith(t, "rows.jsonl", rows), replay.Into(h), options)
		testenv.Must(t, err)
	}
	for _, options := range []replay.ExportOptions{{Tombstones: true}, {Tombstones: true, History: true}} {
		var export bytes.Buffer
		testenv.Must(t, replay.Export(t.Context(), &export, store, name, options))
		_, err = replay.Run(t.Context(), fileWith(t, "export.jsonl", export.String()), replay.Into(h), replay.Options{})
		testenv.Must(t, err)
	}
	slices.Sort(calls[1:]) // the second snapshot's row and its delete are of different keys
	if want := []string{"event+status {id:a}", "event+status {id:b}", "status delete"}; !slices.Equal(calls, want) {
		t.Errorf("the calls are %q, want %q", calls, want)
	}
}

func TestModeEveryIsCheckedAndStored(t *testing.T) {
	store := memstore.New()
	_, err := handler.New(name, store, nothing[string], every(handler.Config{Coalesce: true}))
	wantError(t, err, "Config.Coalesce", "mode Every")
	_, err = handler.NewRecordKeeper(name, store, every(handler.Config{}))
	wantError(t, err, "Mode Every", "needs a handler with code")

	for _, mode := range []handler.Mode{handler.Every, handler.Latest, handler.Once} {
		h, err := handler.New(name, store, nothing[string], quiet(handler.Config{Mode: mode}))
		testenv.Must(t, err)
		_, err = h.Process(t.Context(), msg("m1", "k", "A", 10, "x"))
		if mode == handler.Every {
			testenv.Must(t, err)
		} else if wantError(t, err, "Mode is stored as Every"); !errors.Is(err, handler.ErrMismatch) {
			t.Errorf("%v is not ErrMismatch", err)
		}
	}
}

// newEveryLossStory has one key, and a target that counts events and skips keys that it has seen.
func newEveryLossStory(t *testing.T, backend testenv.Backend) (*lossStory, *keyedAudit) {
	s, target := newLossStory(t, backend, every(handler.Config{})), newKeyedAudit()
	s.before = func(ctx context.Context, m *message) error {
		return target.write(ctx, &handler.Message[[]byte]{
			Message: m.Message, IsNew: m.IsNew, IsLatest: m.IsLatest, IdempotencyKey: m.IdempotencyKey,
		})
	}
	return s, target
}

func TestLossInModeEveryRepairsTheStatusAndHoldsTheEvents(t *testing.T) {
	t.Parallel()
	s, target := newEveryLossStory(t, testenv.SQLite(t))
	s.serve(msg("m1", "k", "A", 1, "v1"))
	earlier := s.copyTo(testenv.SQLite(t))
	lost := []bus.Message{msg("m4", "k", "A", 4, "v4"), msg("m2", "k", "A", 2, "v2")}
	s.serve(lost...)

	s.backend, s.calls = earlier, nil
	s.wantRefusal("could run twice")
	s.recover("could run twice")
	s.serve(append(lost, msg("m3", "k", "A", 3, "v3"))...)
	s.wantPurposes("status v4", "event v3")
	target.want(t, "v4", "m1", "m2", "m3", "m4")

	s.start()
	cases := s.wantCases("expired open", "expired open")
	for _, c := range cases {
		s.reviewer().decide(c.ID, apply)
		s.reviewer().await(c.ID, conflicts.Resolved)
	}
	if calls := s.callsOf("m4"); len(calls) != 2 || !calls[1].IsNew || calls[1].IsLatest {
		t.Errorf("the calls for m4 are %+v", calls)
	}
	target.want(t, "v4", "m1", "m2", "m3", "m4")
	if first := s.process(s.replica(), lost[0], handler.Duplicate).First; first != handler.Applied {
		t.Errorf("the verdict on m4 is %s", first)
	}
}

func TestRetryingTheStatusAfterALossDoesNotReleaseTheEvent(t *testing.T) {
	t.Parallel()
	s, _ := newEveryLossStory(t, testenv.SQLite(t))
	s.serve(msg("m1", "k", "A", 1, "v1"))
	earlier := s.copyTo(testenv.SQLite(t))
	s.serve(msg("m2", "k", "A", 2, "v2"))

	s.backend, s.calls = earlier, nil
	s.before = func(context.Context, *message) error { return handler.Permanent(errBoom) }
	s.wantRefusal("could run twice")
	s.recover("could run twice")
	s.serve()
	failed := s.wantCases("failed open")[0]

	s.before = nil
	s.start()
	s.reviewer().decide(failed.ID, retry)
	s.reviewer().await(failed.ID, conflicts.Resolved, "expired: see case")
	s.wantPurposes("status v2", "status v2")
	if cases := s.openCases(conflicts.Expired); len(cases) != 1 {
		t.Errorf("%d expired cases are open, want 1", len(cases))
	}
}

// Nothing was acknowledged here, so no checkpoint shows the loss.
func TestStatusOfALostRunIsNotSkippedWhenItIsDeliveredAgain(t *testing.T) {
	t.Parallel()
	s, target := newEveryLossStory(t, testenv.SQLite(t))
	s.process(s.replica(), msg("m1", "k", "A", 1, "v1"), handler.Applied)
	earlier := s.copyTo(testenv.SQLite(t))
	lost := msg("m3", "k", "A", 3, "v3")
	s.process(s.replica(), lost, handler.Applied)

	s.backend = earlier
	s.process(s.replica(), msg("m2", "k", "A", 2, "v2"), handler.Applied)
	s.stream.Publish(lost)
	s.run(s.replica(), redelivering{Source: s.source()})
	s.await(handler.Applied, 4)
	target.want(t, "v3", "m1", "m2", "m3")
}

func TestMarksThatOutliveTheirRecordsSpareTheEventsACase(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	s, target := newEveryLossStory(t, redis.Backend())
	s.serve(msg("m1", "k", "A", 1, "v1"), msg("m3", "k", "A", 3, "v3"))
	testenv.Must(t, redis.Do("DEL", "lastword:{contacts}:records").Err())

	s.calls = nil
	s.wantRefusal("records")
	s.recover("records")
	s.serve(msg("m2", "k", "A", 2, "v2"))
	s.wantPurposes("status v1", "status v3", "event v2")
	s.wantCases()
	target.want(t, "v3", "m1", "m2", "m3")
}

func TestOverwrittenStatusKeepsItsOwnKeyThroughACrash(t *testing.T) {
	// With Config.Current or a tie rule, the crash is counted before the calls are planned.
	current := func(context.Context, string) (handler.Existing, error) { return handler.Existing{}, nil }
	inBubble(t, handler.Config{Mode: handler.Every, Current: current}, func(t *testing.T, s *service, _ *membus.Broker) {
		h, newer := s.replica(), msg("m2", "k", "A", 20, "new")
		s.before = func(context.Context, *message) error { return errBoom }
		time.Sleep(s.wantRetry(h, newer))
		s.before = nil
		s.process(h, msg("m1", "k", "A", 10, "old"), handler.Applied)
		s.dieAfterEffect(newer)
		s.process(h, newer, handler.Applied)

		calls := s.callsOf("m2")
		if last := calls[len(calls)-1]; !last.IsLatest || last.IdempotencyKey == calls[0].IdempotencyKey {
			t.Errorf("the last call is %+v, want the status under a key that the first call did not have", last)
		}
	})
}

func TestStatusOfARedeliveryKeepsItsOwnKeyThroughACrashAfterTheClaim(t *testing.T) {
	inBubble(t, handler.Config{Mode: handler.Every}, func(t *testing.T, s *service, broker *membus.Broker) {
		m := msg("m", "k", "A", 10, "v1")
		var hasClaimed atomic.Bool
		dieAfterClaim := func(ctx context.Context, b *storage.Batch, send testenv.Exchange) (*storage.Reply, error) {
			if hasClaimed.Load() {
				return nil, storage.ErrClosed
			}
			reply, err := send(ctx, b)
			hasClaimed.Store(slices.ContainsFunc(b.Claims, func(c storage.Claim) bool { return c.Intent != nil }))
			return reply, err
		}
		doomed := s.replicaOn(testenv.Intercept(testenv.WithExpiredLeases(s.backend.Open()), dieAfterClaim))
		send(t, broker, m)
		if err := doomed.Run(t.Context(), redelivering{Source: broker.Source()}); !errors.Is(err, storage.ErrClosed) {
			t.Fatalf("the replica that should die returned %v", err)
		}

		time.Sleep(time.Second)
		s.process(s.replica(), m, handler.Applied)
		s.wantPurposes("event v1", "status v1")
	})
}
