package admin_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/otelhandler"
	"github.com/lastword/lastword/handler/replay"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/engine"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/presets"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
	"github.com/lastword/lastword/internal/wire"
)

var epoch = time.Date(2020, 3, 1, 9, 30, 0, 0, time.UTC)

// order is data that tells the handler what to do.
type order struct {
	Text string `json:"text,omitempty"`
	Do   string `json:"do,omitempty"`
}

func msg(id, key string, second int, text, do string) bus.Message {
	data, _ := json.Marshal(order{text, do})
	return bus.Message{ID: id, Key: key, Source: "source of " + id, Time: epoch.Add(time.Duration(second) * time.Second), Data: data}
}

func large(text string) string { return strings.Repeat(text+" ", 20_000/len(text)) }

// world is a store, and a record of what its handlers have run and published.
type world struct {
	*testing.T
	backend testenv.Backend
	store   *dedupstore.Store
	shards  int // for handlers whose Config has none

	mu        sync.Mutex
	ran, sent []string
	failing   string // a key
}

func newWorld(t *testing.T, backend testenv.Backend) *world {
	return &world{T: t, backend: backend, store: backend.Open()}
}

func (w *world) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

func (w *world) handle(_ context.Context, m *handler.Message[order]) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch w.ran = append(w.ran, m.ID); {
	case m.Value.Do == "fail", m.Key == w.failing && m.Key != "":
		return handler.Permanent(fmt.Errorf("cannot take %s", m.Data))
	case m.Value.Do == "wait":
		return handler.RetryAfter(time.Hour)
	case m.Value.Do == "rekey":
		return m.Emit("nowhere", bus.Message{Key: "parcel", Data: m.Data})
	case m.Value.Do != "":
		return errors.Join(m.Emit(m.Value.Do, bus.Message{Data: m.Data}), m.SetResult(m.Data))
	}
	return nil
}

// Send implements bus.Sender.
func (w *world) Send(_ context.Context, e bus.Envelope) error {
	if e.Subject == "nowhere" {
		return bus.ErrUndeliverable
	}
	w.locked(func() { w.sent = append(append(w.sent, e.Subject), e.Header["baggage"]...) })
	return nil
}

func (w *world) has(list *[]string, item string) (found bool) {
	w.locked(func() { found = slices.Contains(*list, item) })
	return found
}

func configured(config handler.Config) handler.Config {
	config.Logger, config.CaseRetention = testenv.Quiet, handler.Forever
	return config
}

func (w *world) handler(name string, config handler.Config) *handler.Handler {
	config.Shards = max(config.Shards, w.shards)
	return testenv.NewHandler(w, name, w.backend, w.handle, configured(config))
}

// contextOf gives some keys a trace, so that the samples have rows with and without one.
func contextOf(ctx context.Context, m bus.Message) context.Context {
	if m.Key == "cy" || m.Key == "dee" || m.Key == "eve" {
		return propagation.Baggage{}.Extract(ctx, propagation.MapCarrier{"baggage": "of=" + m.Key})
	}
	return ctx
}

func (w *world) process(h *handler.Handler, want handler.Verdict, m bus.Message) handler.Outcome {
	w.Helper()
	outcome, err := h.Process(contextOf(w.Context(), m), m)
	if outcome.Verdict != want || (err != nil) != (want == "") {
		w.Fatalf("message %s is %q, %s %v; want %q", m.ID, outcome.Verdict, outcome.Reason, err, want)
	}
	return outcome
}

func (w *world) decide(id string, d conflicts.Decision) {
	w.Helper()
	queue := conflicts.New(w.store)
	c, err := queue.Get(w.Context(), id)
	testenv.Must(w, err)
	d.By, d.Revision = "ann", c.Revision
	_, err = queue.Decide(w.Context(), id, d)
	testenv.Must(w, err)
}

func (w *world) dismissInBulk(id string) {
	w.Helper()
	decision := conflicts.BulkDecision{ID: "bulk-1", Action: conflicts.Dismiss, By: "ann", Note: "by hand"}
	result, err := conflicts.New(w.store).DecideAll(w.Context(), conflicts.Filter{}.Only(id), decision)
	if err != nil || result.Decided != 1 {
		w.Fatalf("dismissing in bulk: %+v, %v", result, err)
	}
}

func (w *world) status(name string) admin.HandlerStatus {
	w.Helper()
	statuses, err := admin.Status(w.Context(), w.store, name)
	testenv.Must(w, err)
	return statuses[0]
}

func (w *world) maintainUntil(h *handler.Handler, what string, done func(admin.HandlerStatus) bool) {
	w.Helper()
	stop := testenv.Background(w, func(ctx context.Context) error { return h.Maintain(ctx, w) })
	testenv.Eventually(w, what, func() bool { return done(w.status(h.Name())) })
	testenv.Must(w, stop())
}

func isIdle(s admin.HandlerStatus) bool {
	return len(s.Replicas) > 0 && s.Decisions+s.Announcements+s.Emitted == 0
}

// dieWith leaves a message with its lease, as a replica does that dies after its run.
func (w *world) dieWith(name string, config handler.Config, m bus.Message) {
	dying := testenv.Intercept(testenv.WithExpiredLeases(w.store), func(ctx context.Context, b *storage.Batch, send testenv.Exchange) (*storage.Reply, error) {
		if w.has(&w.ran, m.ID) {
			return nil, storage.ErrClosed
		}
		return send(ctx, b)
	})
	h, err := handler.New(name, dying, w.handle, configured(config))
	testenv.Must(w, err)
	e := m.Envelope("updates")
	e.Header[bus.HeaderRemoved] = []string{"fax"}
	if _, err := h.ProcessEnvelope(contextOf(w.Context(), m), e); !errors.Is(err, storage.ErrClosed) {
		w.Fatalf("the replica has not died: %v", err)
	}
	w.locked(func() { w.ran = nil })
}

var (
	telemetry, _   = otelhandler.New(otelhandler.Config{}) // without it, carriesOn fails
	contactsConfig = handler.Config{Telemetry: telemetry, History: true, Prefer: []string{"crm"}, Retention: 100 * 365 * 24 * time.Hour}
	fieldsConfig   = handler.Config{Groups: map[string][]string{"address": {"street", "city"}}, NullIsAbsent: true, History: true, AnnounceAfter: 50 * 365 * 24 * time.Hour}
	handlerNames   = []string{"contacts", "fields", "payments", "stock", "versions", "final", "events", "rows", "requests", "swept"}
)

// handlersIn names the handlers in the samples of a stored format.
func handlersIn(version int) []string {
	if version == 1 {
		return handlerNames[:4]
	}
	return handlerNames
}

// populate stores every kind of row, of case and of state.
func (w *world) populate() {
	w.populateChangeEvents()
	w.populateContacts()
	w.populateEvents()
	w.populateNames("events")
	w.populateFinal()
	w.populateMigration()
	w.populateRequests()
	w.populateSwept()
	w.populateVersions()

	// This record has been whole.
	w.process(w.handler("fields", handler.Config{History: true}), handler.Applied, msg("f", "was whole", 1, "hello", ""))
	_, err := admin.Migrate(w.Context(), w.store, "fields", admin.Migration{Groups: fieldsConfig.Groups, NullIsAbsent: true})
	testenv.Must(w, err)
	fields := w.handler("fields", fieldsConfig)
	for i, data := range []string{`{"street":"Elm","city":"York","phone":"1"}`, `{"phone":"2"}`} {
		m := msg(fmt.Sprint("f", i), "ada", 1, "", "")
		m.Data = []byte(data)
		w.process(fields, []handler.Verdict{handler.Applied, handler.Conflict}[i], m)
	}
	w.populateSettledTies()

	payments, payment := w.handler("payments", handler.Config{Mode: handler.Once, Retention: time.Hour}), msg("p1", "account", 0, "5", "receipts")
	payment.Time = time.Now()
	w.process(payments, handler.Applied, payment)
	w.process(payments, handler.Expired, msg("p2", "account", 0, "7", ""))
	stop := testenv.Background(w, func(ctx context.Context) error { return payments.Maintain(ctx, w) })
	testenv.Eventually(w, "it has swept", func() bool { return isIdle(w.status("payments")) && strings.Contains(w.bytes("payments"), "swept") })
	testenv.Must(w, stop())

	stock, err := handler.NewRecordKeeper("stock", w.store, configured(handler.Config{History: true}))
	testenv.Must(w, err)
	for day, rows := range []string{"sku,count\na,1\nb,2\n", "sku,count\na,3\n"} {
		path := filepath.Join(w.TempDir(), "stock.csv")
		testenv.Must(w, os.WriteFile(path, []byte(rows), 0o600))
		_, err := replay.Run(w.Context(), replay.Files(path), replay.Into(stock), replay.Options{
			Fields: bus.Fields{Key: "sku"}, Snapshot: &replay.Snapshot{Partition: "leeds", At: epoch.AddDate(0, 0, day)},
		})
		testenv.Must(w, err)
	}
	_, err = replay.Run(w.Context(), replay.Files("testdata/more.csv"), replay.Into(stock), replay.Options{Fields: bus.Fields{Key: "sku", Time: "at", Zone: time.UTC, Where: "sku!=none", Ignore: "saved"}, KeepGoing: true})
	testenv.Must(w, err)
	w.populatePreset(stock)
	w.populateTroubledReplica()
}

// populateTroubledReplica stores the report of a replica whose health check fails.
func (w *world) populateTroubledReplica() {
	ns, err := state.Find(w.Context(), testenv.Driver(w.store), "payments")
	testenv.Must(w, err)
	replica := format.Replica{Name: "web-1:7", Consumes: true, MaintainsWithWitness: true, Problem: "the broker cannot be reached"}
	testenv.Must(w, ns.MarkSeen(w.Context(), replica, time.Now()))
}

// populatePreset stores the command line's --preset, with a cursor and for its handler.
func (w *world) populatePreset(h *handler.Handler) {
	path := filepath.Join(w.TempDir(), "stripe.jsonl")
	event := `{"id":"evt_a","type":"product.created","created":1583107200,"data":{"object":{"id":"prod_a"}}}`
	testenv.Must(w, os.WriteFile(path, []byte(event), 0o600))
	options := access.Wrap[replay.Options](&wire.Spec{Map: wire.ReplayMap, Preset: &presets.Spec{Name: presets.Stripe}})
	_, err := replay.Run(w.Context(), replay.Files(path), replay.Into(h), *options)
	testenv.Must(w, err)
	_, err = replay.Run(w.Context(), replay.Topic(topicOfOne(event)), replay.Into(h), *options)
	testenv.Must(w, err)
}

// topicOfOne has one message, in one partition. Its cursor has that partition's end.
type topicOfOne string

func (o topicOfOne) Partitions(context.Context) (string, map[int32]bus.Archive, error) {
	return "events", map[int32]bus.Archive{1: o}, nil
}

func (topicOfOne) Extent(context.Context) (bus.Extent, error) {
	return bus.Extent{First: 1, Last: 1}, nil
}

func (o topicOfOne) Read(_ context.Context, _, _ uint64, use func(uint64, bus.Envelope) error) error {
	return use(1, bus.Envelope{Body: []byte(o)})
}

// populateFinal stores nested groups, a record that a final delete has taken back, and one that has been revived.
// populateEvents stores the state of mode Every, and metadata in each kind of row that has a message.
func (w *world) populateEvents() {
	h := w.handler("events", handler.Config{Mode: handler.Every, Order: handler.ByTime, History: true})
	event := func(id string, second int, do string) bus.Message {
		m := msg(id, "ada", second, id, do)
		m.Meta = map[string]string{"tenant": "acme"}
		return m
	}
	w.process(h, handler.Applied, event("latest", 2, ""))
	w.process(h, handler.Stale, event("late", 1, ""))
	w.process(h, handler.Failed, event("failed", 0, "fail"))
	storing := w.handler("events", handler.Config{Mode: handler.Every, Order: handler.ByTime, History: true, StoreRetries: true})
	w.process(storing, handler.Waiting, event("postponed", 0, "wait"))
	rows := w.shard("events", 0).Rows
	for row, err := range rows.Each(w.Context(), format.WaitingSpan()) {
		testenv.Must(w, err)
		waiting, err := format.DecodeWaiting(row)
		testenv.Must(w, err)
		waiting.Owner = "kafka/events" // a call of Run would also leave rows that depend on the clock
		listed := waiting.DueRow()
		testenv.Must(w, rows.Write(w.Context(), storage.Set(row.Ref, waiting.Encode()), storage.Set(listed.Ref, listed.Value)))
	}
	for second := 3; second < 10; second++ { // enough to fill a row of the record's change log
		m := event(fmt.Sprint("busy ", second), second, "")
		m.Key = "busy"
		w.process(h, handler.Applied, m)
		m.ID, m.Time = m.ID+" late", epoch
		w.process(h, handler.Stale, m)
	}
}

func (w *world) populateFinal() {
	config := handler.Config{Groups: map[string][]string{"place": {"address.city", `floor\.no`}}, FinalDeletes: true, History: true}
	h, err := handler.NewRecordKeeper("final", w.store, configured(config))
	testenv.Must(w, err)
	update := func(id, key string, second int) bus.Message {
		m := msg(id, key, second, "", "")
		m.Data = []byte(`{"address":{"city":"York","zip":"1"}}`)
		return m
	}
	w.process(h, handler.Applied, update("undone", "ada", 2))
	for _, key := range []string{"ada", "bob"} {
		w.process(h, handler.Applied, bus.Message{ID: "delete " + key, Key: key, Time: epoch, Deleted: true})
	}
	w.decide(w.process(h, handler.Stale, update("kept out", "bob", 2)).Case, conflicts.Decision{Action: conflicts.Apply})

	path := filepath.Join(w.TempDir(), "row.csv")
	testenv.Must(w, os.WriteFile(path, []byte("id,at,Phone\nada,2020-03-02,1\n"), 0o600))
	_, err = replay.Run(w.Context(), replay.Files(path), replay.Into(h), replay.Options{Fields: bus.Fields{Key: "id", Time: "at", Zone: time.UTC}})
	testenv.Must(w, err)
}

// populateSwept leaves what sweeping and DigestOnly store.
func (w *world) populateSwept() {
	config := handler.Config{RecordRetention: time.Hour, DigestOnly: true, FinalDeletes: true}
	h := w.handler("swept", config)
	w.process(h, handler.Applied, bus.Message{ID: "delete", Key: "gone", Time: epoch, Deleted: true})

	later := *access.Unwrap(h).Config()
	later.Clock = func() time.Time { return time.Now().Add(2 * time.Hour) }
	testenv.Must(w, engine.New(later).Upkeep(w.Context(), w))

	h = w.handler("swept", config)
	w.process(h, handler.Stale, msg("kept out", "gone", 1, "back", ""))
	w.process(h, handler.Applied, msg("fresh", "ada", 1, "parcel", "shipped"))
}

// populateSettledTies leaves a tie rule's merge in a head, and another at an instant that had passed.
func (w *world) populateSettledTies() {
	config := fieldsConfig
	config.SettleTie = handler.NewTieRule(func(tie *handler.Tie[[]byte]) error {
		tie.Merge(tie.Contenders[0], fmt.Appendf(nil, `{"phone":"merged at %d"}`, tie.Contenders[0].Time.Second()))
		return nil
	})
	h := w.handler("fields", config)
	for i, verdict := range []handler.Verdict{handler.Applied, handler.Applied, handler.Stale, handler.Stale} {
		m := msg(fmt.Sprint("settled ", i), "settled", 2-i/2, "", "")
		m.Data = fmt.Appendf(nil, `{"phone":"%d"}`, i)
		w.process(h, verdict, m)
	}
}

// skew opens a skew case on a key.
func (w *world) skew(h *handler.Handler, key string) (caseID string) {
	fast := msg(key+" fast", key, 1200, "x", "").Envelope("")
	fast.Arrived = epoch
	_, err := h.ProcessEnvelope(w.Context(), fast)
	testenv.Must(w, err)
	return w.process(h, handler.Stale, msg(key+" honest", key, 60, "y", "")).Case
}

func (w *world) populateContacts() {
	h := w.handler("contacts", contactsConfig)
	tie := func(key, first string) string {
		w.process(h, handler.Applied, msg(key+" 1", key, 1, first, ""))
		return w.process(h, handler.Conflict, msg(key+" 2", key, 1, "y", "")).Case
	}
	numbered := msg("0195a1c2-7b1e-7c3a-9d55-0f6e2a41b7c9", "ada", 2, "new", "")
	numbered.Type, numbered.Seq = "moved", bus.SeqOf(-3)
	w.process(h, handler.Applied, numbered)
	w.process(h, handler.Stale, msg(strings.Repeat("long ID ", 5), "ada", 1, large("old"), ""))
	w.process(h, handler.Applied, bus.Message{ID: "delete", Key: "gone\x00\xff", Time: epoch, Deleted: true})
	w.process(h, handler.Reused, msg("delete", "ada", 3, "other", ""))
	w.process(h, handler.Future, msg("future", "ada", 150*365*86400, "soon", ""))
	w.process(h, handler.Invalid, bus.Message{ID: "invalid", Key: "ada", Data: []byte("{")})
	mapping := contactsConfig
	mapping.Map = func(bus.Envelope) ([]bus.Message, error) { return nil, nil }
	w.processEnvelope(w.handler("contacts", mapping), handler.Skipped, bus.Envelope{})
	w.process(w.handler("contacts", mapping), handler.Invalid, bus.Message{ID: "mapped", Key: "ada"})
	w.process(h, handler.Failed, msg("failed", "bob", 1, "bad", "fail"))
	w.process(h, "", msg("waiting", "bob", 2, "later", "wait"))
	w.process(h, handler.Applied, msg("lost", "cy", 1, "lost", "rekey"))
	w.dismissInBulk(w.process(h, handler.Failed, msg("dismissed", "bob", 3, "worse", "fail")).Case)
	tie("open", large("x"))
	tie("superseded", "x")
	w.process(h, handler.Applied, msg("newer", "superseded", 2, "z", ""))
	w.decide(tie("merged", "x"), conflicts.Decision{Action: conflicts.Merge, Data: []byte(`{"text":"xy"}`)})
	w.decide(tie("deleted by hand", "x"), conflicts.Decision{Action: conflicts.Merge, Delete: true})
	ahead := msg("confirmed", "ahead", 150*365*86400, "soon", "")
	w.decide(w.process(h, handler.Future, ahead).Case, conflicts.Decision{Action: conflicts.Apply, Time: ahead.Time, ConfirmFuture: true})
	w.process(h, handler.Applied, msg("crowd", "crowded", 1, "same", ""))
	for i := range 100 {
		w.process(h, handler.Agreed, msg(fmt.Sprint("crowd ", i), "crowded", 1, "same", ""))
	}
	w.skew(h, "skewed")
	edited := w.process(h, handler.Failed, msg("edited", "gil", 1, "bad", "fail")).Case
	w.decide(edited, conflicts.Decision{Action: conflicts.Retry, Time: epoch.Add(time.Minute)})
	w.decide(w.skew(h, "rewound"), conflicts.Decision{Action: conflicts.Apply})
	w.process(h, handler.Applied, msg("secret", "forgotten", 1, "secret", ""))
	_, err := admin.Forget(w.Context(), w.store, "contacts", "forgotten")
	testenv.Must(w, err)

	w.locked(func() { w.failing = "ada" })
	stop := testenv.Background(w, func(ctx context.Context) error { return h.Maintain(ctx, w) })
	_, err = replay.Reapply(w.Context(), w.store, "contacts", replay.ReapplyOptions{Keys: []string{"ada"}, By: "ann"})
	testenv.Must(w, err)
	testenv.Eventually(w, "all is done", func() bool {
		return w.status("contacts").OpenCases["uncertain"] == 1 && isIdle(w.status("contacts")) // in this order, since it has an announcement
	})
	testenv.Must(w, stop())
	w.locked(func() { w.failing = "" })

	// These are left for the next consumer.
	w.decide(tie("picked", "x"), conflicts.Decision{Action: conflicts.Pick, ID: "picked 2"})
	w.decide(edited, conflicts.Decision{Action: conflicts.Retry}) // in place of the one that has failed
	w.process(h, handler.Applied, msg("emitter", "dee", 1, large("parcel"), "shipped"))
	w.process(h, handler.Applied, msg("rekeyed", "fay", 1, "parcel", "rekey"))
	ctx, cancel := context.WithCancel(w.Context())
	defer cancel()
	if _, err := replay.Reapply(ctx, w.store, "contacts", replay.ReapplyOptions{Keys: []string{"superseded"}, Progress: func(replay.Progress) { cancel() }}); ctx.Err() == nil {
		w.Fatal(err)
	}
	w.dieWith("contacts", contactsConfig, msg("in hand", "eve", 1, "orphan", ""))
}

// carriesOn checks that consumers go on from what populate has left.
func (w *world) carriesOn() {
	config := contactsConfig
	config.Lease = time.Second // which is how often it looks for expired locks
	h := w.handler("contacts", contactsConfig)
	w.maintainUntil(w.handler("contacts", config), "the decision, the outbox, the request to reapply and the message in hand are done", func(admin.HandlerStatus) bool {
		return w.has(&w.ran, "picked 2") && w.has(&w.ran, "newer") && w.has(&w.ran, "in hand") && w.has(&w.sent, "shipped") &&
			w.has(&w.sent, "of=dee") && w.has(&w.sent, "lastword.anomalies.contacts.tie")
	})
	emitter := msg("emitter", "dee", 1, large("parcel"), "shipped")
	if result := w.process(h, handler.Duplicate, emitter).Result; string(result) != string(emitter.Data) {
		w.Errorf("a duplicate's result is %.40q", result)
	}
	w.process(h, handler.Duplicate, msg(strings.Repeat("long ID ", 5), "ada", 1, large("old"), ""))
	w.process(h, handler.Duplicate, msg("dismissed", "bob", 3, "worse", "fail"))
	w.process(h, handler.Stale, msg("late", "ada", 0, "late", ""))
	w.process(h, handler.Stale, msg("another secret", "forgotten", 2, "secret", ""))
	w.process(h, handler.Applied, msg("closer", "open", 2, "z", ""))
	if open := w.status("contacts").OpenCases; open["tie"] != 0 {
		w.Errorf("these are open: %v", open)
	}
	w.process(w.handler("payments", handler.Config{Mode: handler.Once}), handler.Duplicate, msg("p1", "account", 0, "5", "receipts"))
	w.process(w.handler("fields", fieldsConfig), handler.Stale, bus.Message{ID: "f3", Key: "ada", Time: epoch, Data: []byte(`{"city":"Bath"}`)})
}
