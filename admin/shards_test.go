package admin_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/replay"
	"github.com/lastword/lastword/internal/backup"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/lock"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
	"github.com/lastword/lastword/internal/wire"
)

// keyIn returns a key that the given one of three shards has.
func keyIn(shard int, prefix string) string {
	for n := 0; ; n++ {
		if key := fmt.Sprint(prefix, n); format.ShardOf(key, "", 3) == shard {
			return key
		}
	}
}

func locationOf(shard int) string { return storage.ShardNamespace("h", shard, 3) }

// populateShards gives each of three shards a record with history and a tie, and cases of several kinds.
func (w *world) populateShards(shards int) *handler.Handler {
	h := w.handler("h", handler.Config{Shards: shards, History: true})
	for shard := range 3 {
		key, failing := keyIn(shard, "key"), keyIn(shard, "failing")
		w.process(h, handler.Applied, msg(key+"new", key, 2, "new", ""))
		w.process(h, handler.Stale, msg(key+"old", key, 1, "old", ""))
		w.process(h, handler.Conflict, msg(key+"rival", key, 2, "rival", ""))
		w.process(h, handler.Failed, msg(failing+"id", failing, 1, "text", "fail"))
		_, err := h.Process(w.Context(), msg(key+"new", key, 3, "reused", ""))
		testenv.Must(w, err)
	}
	return h
}

var caseIDOrClock = regexp.MustCompile(`[0-9a-f]{8}-[0-9a-f-]{27}|20(2[1-9]|[3-9]\d)-\d\d-\d\d[T ][\d:.]+(Z| \+0000 UTC)?`)

// overview is what the queue, the status and the records show of handler h, apart from the clock and the IDs of cases.
func (w *world) overview() []string {
	w.Helper()
	ctx, queue := w.Context(), conflicts.New(w.store)
	var lines []string
	add := func(format string, args ...any) {
		lines = append(lines, caseIDOrClock.ReplaceAllString(fmt.Sprintf(format, args...), "?"))
	}
	s := w.status("h")
	add("%d records, open %v, %d decisions", s.Records, s.OpenCases, s.Decisions)
	counts, err := queue.Count(ctx, conflicts.Filter{KeyPrefix: "key"})
	add("counts %v %v", counts, err)
	groups, _, err := queue.ErrorGroups(ctx, "", 0)
	add("groups %v %v", groups, err)
	found, err := queue.Search(ctx, "", "key")
	add("search %v %v", found, err)
	consumers, err := queue.Consumers(ctx, "")
	add("%d consumers, %d decisions %v", len(consumers), consumers[0].Decisions, err)

	for v, err := range replay.History(ctx, w.store, "h") {
		testenv.Must(w, err)
		add("version %s", v.Line())
		timeline, err := queue.Timeline(ctx, "h", v.Key, "", 100)
		add("timeline of %d %v", len(timeline.Entries), err)
		for _, text := range []string{v.Key, v.ID} {
			explanations, err := queue.Explain(ctx, "", text)
			testenv.Must(w, err)
			for _, e := range explanations {
				add("%s has a record: %t, and %d cases", text, e.Record != nil, len(e.Cases))
				if m := e.Message; m != nil {
					add("%s is %s: %s %s", text, m.Status, m.Now, m.Why)
				}
			}
		}
	}

	firstCase := len(lines)
	var listed, paged []string
	for c, err := range queue.List(ctx, conflicts.Filter{}) {
		testenv.Must(w, err)
		listed = append(listed, c.ID)
		related, err := queue.Related(ctx, c)
		testenv.Must(w, err)
		beside, _, _ := related.Beside(c)
		var ids []string
		for _, m := range beside {
			ids = append(ids, m.ID)
		}
		add("case %s %s %s %s %s %q %q", c.Handler, c.Kind, c.State, c.Key, c.Outcome, ids, related.Notes)
	}
	slices.Sort(lines[firstCase:]) // cases of one instant are listed by their IDs
	for page, more := (conflicts.Page{}), true; more; more = page.Next != "" {
		page, err = queue.Page(ctx, conflicts.Filter{}, page.Next, 4)
		if testenv.Must(w, err); page.Offset != len(paged) {
			w.Errorf("a page after %d cases has the offset %d", len(paged), page.Offset)
		}
		for _, c := range page.Cases {
			paged = append(paged, c.ID)
		}
	}
	if !slices.Equal(paged, listed) {
		w.Errorf("the pages have %q, and the list has %q", paged, listed)
	}
	return lines
}

func wantLines(t *testing.T, when string, got, want []string) {
	t.Helper()
	if slices.Equal(got, want) {
		return
	}
	onlyIn := func(a, b []string) string {
		return strings.Join(slices.DeleteFunc(slices.Clone(a), func(line string) bool { return slices.Contains(b, line) }), "\n")
	}
	t.Fatalf("%s, got %d lines, with\n%s\nwant %d, with\n%s", when, len(got), onlyIn(got, want), len(want), onlyIn(want, got))
}

func (w *world) caseOf(key string, kind conflicts.Kind) conflicts.Summary {
	w.Helper()
	page, err := conflicts.New(w.store).Page(w.Context(), conflicts.Filter{Search: key, Kind: kind}, "", 1)
	if err != nil || len(page.Cases) == 0 {
		w.Fatalf("%s has no %s case: %v", key, kind, err)
	}
	return page.Cases[0]
}

// review takes decisions of every sort, and returns what they said and what could be seen between them.
func (w *world) review(h *handler.Handler) []string {
	ctx, queue := w.Context(), conflicts.New(w.store)
	lines := append(w.overview(), fmt.Sprint(w.status("h").IDs, " IDs"))
	inBulk := func(f conflicts.Filter, d conflicts.BulkDecision) {
		d.By = "ann"
		preview, err := queue.PreviewAll(ctx, f, d)
		testenv.Must(w, err)
		result, err := queue.DecideAll(ctx, f, preview.Decision)
		testenv.Must(w, err)
		report, err := queue.BulkReport(ctx, result.ID)
		lines = append(lines, fmt.Sprint(preview.Kinds, preview.Handlers, result, report.Tallies(), report.Handlers, err))
		lines = append(lines, w.overview()...)
	}
	inBulk(conflicts.Filter{Kind: conflicts.Failed}, conflicts.BulkDecision{ID: "first", Action: conflicts.Dismiss})
	inBulk(conflicts.Filter{Bulk: "first"}, conflicts.BulkDecision{ID: "second", Action: conflicts.Reopen})

	decide := func(c conflicts.Summary, d conflicts.Decision) {
		d.By, d.Revision = "ann", c.Revision
		p, err := queue.Preview(ctx, c.ID, d)
		testenv.Must(w, err)
		lines = append(lines, fmt.Sprint(p.Key, p.Outcome, p.Changes, p.Before, p.After, p.Consequences))
		w.decide(c.ID, d)
	}
	key := keyIn(2, "key")
	decide(w.caseOf(key, conflicts.Tie), conflicts.Decision{Action: conflicts.Pick, ID: key + "rival"})
	mended := []byte(`{"text":"mended"}`)
	decide(w.caseOf(keyIn(1, "failing"), conflicts.Failed), // it loses to the record of another shard
		conflicts.Decision{Action: conflicts.Retry, Key: keyIn(0, "key"), Data: mended})
	decide(w.caseOf(keyIn(2, "failing"), conflicts.Failed),
		conflicts.Decision{Action: conflicts.Retry, Key: keyIn(1, "moved"), Data: mended})
	w.maintainUntil(h, "the decisions have run", isIdle)

	rekeyed := keyIn(2, "failing")
	w.process(h, handler.Duplicate, msg(rekeyed+"id", rekeyed, 1, "text", "fail"))

	erased, err := admin.Forget(ctx, w.store, "h", keyIn(1, "key"))
	lines = append(lines, fmt.Sprint(erased.Record, erased.Cases, erased.Versions, err))
	return append(lines, w.overview()...)
}

func TestShardsMakeNoDifferenceToWhatPeopleSee(t *testing.T) {
	t.Parallel()
	plain := newWorld(t, testenv.Memory(t))
	want := plain.review(plain.populateShards(1))
	testenv.EachStore(t, func(t *testing.T, backend testenv.Backend) {
		w := newWorld(t, backend)
		wantLines(t, "with three shards", w.review(w.populateShards(3)), want)
		for shard := range 3 {
			if !strings.Contains(w.bytes(locationOf(shard)), "records "+keyIn(shard, "key")) {
				t.Errorf("shard %d lacks its record", shard)
			}
		}

		before, file := w.overview(), w.backup("h")
		testenv.Must(t, admin.Reset(t.Context(), w.store, "h"))
		for shard := range 3 {
			if rest := w.bytes(locationOf(shard)); strings.Contains(rest, "key") || strings.Contains(rest, "identity") {
				t.Errorf("a reset leaves in shard %d: %q", shard, rest)
			}
		}
		w.restore(file)
		wantLines(t, "after a restore", w.overview(), before)
	})
}

func TestExplainShowsEachShardsUseOfAnID(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.Memory(t))
	h := w.handler("h", handler.Config{Shards: 3, History: true})
	w.process(h, handler.Applied, msg("same", keyIn(1, "key"), 1, "x", ""))
	w.process(h, handler.Applied, msg("same", keyIn(2, "key"), 1, "x", ""))
	found, err := conflicts.New(w.store).Explain(t.Context(), "h", "same")
	if err != nil || len(found) != 2 || found[0].Message.RecordKey != keyIn(1, "key") || found[1].Message.RecordKey != keyIn(2, "key") {
		t.Errorf("got %+v, %v", found, err)
	}
}

var errDown = errors.New("connection refused")

func withShardDown(store *dedupstore.Store, shard int) *dedupstore.Store {
	return testenv.FailingWhen(store, func(namespace string) error {
		if namespace == locationOf(shard) {
			return errDown
		}
		return nil
	})
}

func second[T any](_ T, err error) error { return err }

func TestAPartOfTheShardsIsNeverShownAsTheWhole(t *testing.T) {
	t.Parallel()
	for down := range 2 {
		t.Run(fmt.Sprint("shard ", down), func(t *testing.T) { showsNoPartAsTheWhole(t, down) })
	}
}

func showsNoPartAsTheWhole(t *testing.T, down int) {
	ctx, w := t.Context(), newWorld(t, testenv.Memory(t))
	w.populateShards(3)
	before, named := w.overview(), fmt.Sprintf("shard %d of 3", down)
	store := withShardDown(w.store, down)
	queue, all := conflicts.New(store), conflicts.Filter{}
	inReach, outOfReach := w.caseOf(keyIn(2, "key"), conflicts.Tie), w.caseOf(keyIn(down, "key"), conflicts.Tie)
	var exported bytes.Buffer
	for what, err := range map[string]error{
		"Page":          second(queue.Page(ctx, all, "", 10)),
		"Count":         second(queue.Count(ctx, all)),
		"Explain":       second(queue.Explain(ctx, "h", "some ID")),
		"Get":           second(queue.Get(ctx, outOfReach.ID)),
		"Get by prefix": second(queue.Get(ctx, inReach.ID[:8])),
		"Timeline":      second(queue.Timeline(ctx, "h", outOfReach.Key, "", 10)),
		"DecideAll":     second(queue.DecideAll(ctx, all, conflicts.BulkDecision{Action: conflicts.Dismiss, By: "ann"})),
		"Status":        second(admin.Status(ctx, store, "")),
		"Backup":        second(admin.Backup(ctx, io.Discard, store, "h")),
		"Recover":       second(admin.Recover(ctx, store, "h")),
		"Reset":         admin.Reset(ctx, store, "h"),
		"Export":        replay.Export(ctx, &exported, store, "h", replay.ExportOptions{}),
	} {
		if !errors.Is(err, errDown) || down > 0 && !strings.Contains(err.Error(), named) {
			t.Errorf("%s: %v", what, err)
		}
	}
	if exported.Len() > 0 {
		t.Errorf("it exported %s", &exported)
	}
	wantLines(t, "after all that has failed", w.overview(), before)

	consumers, err := queue.Consumers(ctx, "")
	if err != nil || len(consumers) != 1 || !strings.Contains(consumers[0].Problem, named) || !consumers[0].AtLeast {
		t.Errorf("the consumers are %+v, %v", consumers, err)
	}
	dismissed, err := queue.Decide(ctx, inReach.ID, conflicts.Decision{Action: conflicts.Dismiss, By: "ann", Revision: inReach.Revision})
	if err != nil || dismissed.State != conflicts.Dismissed {
		t.Errorf("a case of another shard: %+v, %v", dismissed, err)
	}
	testenv.Must(t, second(queue.Related(ctx, dismissed)))
	if timeline, err := queue.Timeline(ctx, "h", inReach.Key, "", 10); !strings.Contains(strings.Join(timeline.Notes, " "), named) {
		t.Errorf("the timeline of a key of another shard has the notes %q, %v", timeline.Notes, err)
	}
	if erased, err := admin.Forget(ctx, store, "h", inReach.Key); !erased.Record || !errors.Is(err, errDown) {
		t.Errorf("forgetting a key of another shard: %+v, %v", erased, err)
	}
}

func TestAHandlerWhoseNodeIsDownIsAProblemBesideTheOthers(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.Memory(t))
	for _, name := range []string{"h", "other"} {
		w.process(w.handler(name, handler.Config{}), handler.Applied, msg("1", "ada", 1, "x", ""))
	}
	consumers, err := conflicts.New(withShardDown(w.store, 0)).Consumers(t.Context(), "")
	if err != nil || len(consumers) != 2 || !strings.Contains(consumers[0].Problem, errDown.Error()) || consumers[1].Problem != "" {
		t.Errorf("got %+v, %v", consumers, err)
	}
}

func TestForgetSearchesTheOtherShards(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.Memory(t))
	h := w.handler("h", handler.Config{Shards: 3})
	other := keyIn((format.ShardOf("parcel", "", 3)+1)%3, "key")
	w.process(h, handler.Applied, msg("1", other, 1, "x", "rekey"))
	w.maintainUntil(h, "the emitted message is a case", func(s admin.HandlerStatus) bool { return s.OpenCases.Total() == 1 })
	w.process(h, handler.Applied, msg("2", other, 2, "x", "rekey"))
	const unreadable = 12 // enough for every shard to have one
	for n := range unreadable {
		w.invalidCase(h, bus.Envelope{Body: fmt.Appendf(nil, "parcel %d", n)})
	}

	erased, err := admin.Forget(t.Context(), w.store, "h", "parcel")
	if err != nil || erased.Cases != 1 || erased.Unpublished != 1 || erased.Undecided != unreadable {
		t.Errorf("got %+v, %v", erased, err)
	}
	if ids, err := admin.UndecidedCases(t.Context(), w.store, "h", "parcel"); len(ids) != unreadable {
		t.Errorf("undecided: %q, %v", ids, err)
	}
	if s := w.status("h"); s.Records != 2 || s.Emitted != 0 {
		t.Errorf("afterwards: %+v", s)
	}
}

func (w *world) lose(shard int) {
	testenv.Must(w, testenv.Driver(w.store).Drop(w.Context(), locationOf(shard), format.Tables()))
}

func TestRecoverAcceptsTheLossOfAnyShard(t *testing.T) {
	t.Parallel()
	for shard := range 3 {
		ctx, w := t.Context(), newWorld(t, testenv.SQLite(t))
		h := w.populateShards(3)
		w.lose(shard)
		m := msg("later", keyIn(shard, "key"), 9, "x", "")
		if _, err := h.Process(ctx, m); !errors.Is(err, dedupstore.ErrEmptied) {
			t.Fatalf("shard %d has vanished, and Process gives %v", shard, err)
		}
		consumers, err := conflicts.New(w.store).Consumers(ctx, "")
		if err != nil || !strings.Contains(consumers[0].Problem, "lastword recover") {
			t.Errorf("shard %d: %+v, %v", shard, consumers, err)
		}
		if lost, err := admin.Recover(ctx, w.store, "h"); lost == "" || err != nil {
			t.Fatalf("shard %d: %q, %v", shard, lost, err)
		}
		h = w.handler("h", handler.Config{Shards: 3})
		w.process(h, handler.Applied, m)
		kept := keyIn((shard+1)%3, "key")
		w.process(h, handler.Duplicate, msg(kept+"old", kept, 1, "old", ""))
	}
}

func TestTheShardsThatAreLeftAreFoundWithoutTheFirst(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.Memory(t))
	w.populateShards(3)
	file := w.backup("h")
	w.lose(0)
	if _, err := admin.Restore(t.Context(), w.store, bytes.NewReader(file)); !errors.Is(err, admin.ErrHandlerExists) {
		t.Errorf("restoring over them: %v", err)
	}
	testenv.Must(t, admin.Reset(t.Context(), w.store, "h"))
	key := keyIn(2, "key")
	w.process(w.handler("h", handler.Config{Shards: 3}), handler.Applied, msg(key+"old", key, 1, "old", ""))
}

// failingAt returns a store that fails from the nth call on that concerns handler h's own shards.
func failingAt(store *dedupstore.Store, n int) *dedupstore.Store {
	var calls atomic.Int64
	return testenv.FailingWhen(store, func(namespace string) error {
		if (namespace == "h" || strings.HasSuffix(namespace, "of3")) && calls.Add(1) >= int64(n) {
			return errDown
		}
		return nil
	})
}

func TestAnInterruptedResetOrRestoreLeavesNoPartToBeSeen(t *testing.T) {
	t.Parallel()
	from := newWorld(t, testenv.Memory(t))
	from.populateShards(3)
	want, file := from.overview(), from.backup("h")
	for name, change := range map[string]func(*dedupstore.Store) error{
		"restore": func(store *dedupstore.Store) error {
			return second(admin.Restore(t.Context(), store, bytes.NewReader(file)))
		},
		"reset": func(store *dedupstore.Store) error { return admin.Reset(t.Context(), store, "h") },
	} {
		for n, err := 1, errDown; err != nil; n++ {
			w := newWorld(t, testenv.Memory(t))
			if name == "reset" {
				w.restore(file)
			}
			err = change(failingAt(w.store, n))
			_, seen := conflicts.New(w.store).Count(t.Context(), conflicts.Filter{Handler: "h"})
			switch {
			case seen == nil:
				wantLines(t, fmt.Sprint("after a ", name, " that failed at call ", n), w.overview(), want)
			case errors.Is(seen, admin.ErrNoHandler):
				if rest := w.bytes(locationOf(1)) + w.bytes(locationOf(2)); strings.Contains(rest, "identity") {
					t.Fatalf("after a %s that failed at call %d, there is no handler, and there are shards", name, n)
				}
			case errors.Is(seen, admin.ErrRestoring):
				w.restore(file)
				wantLines(t, fmt.Sprint("restored after a ", name, " that failed at call ", n), w.overview(), want)
			default:
				t.Fatalf("after a %s that failed at call %d: %v", name, n, seen)
			}
		}
	}
}

// divert stores a message in another shard, as a replica does while the message's own is down.
func (w *world) divert(m bus.Message, to int) (remove func()) {
	shards, err := state.FindShards(w.Context(), testenv.Driver(w.store), "h")
	testenv.Must(w, err)
	host := shards[to]
	ref := format.NewDivertedRef(shards.Of(m.Key, m.ID).Shard, epoch)
	row := &state.Diverted{Ref: ref, Entries: []*state.Entry{new(state.NewEntry(&wire.Parsed{Message: m}))}}
	edit := func(change func(*state.WriteSet, *state.Diverted)) {
		locks := state.LockSet{Locks: []string{format.DivertLock(row.Ref)}}
		testenv.Must(w, lock.ForOperator(host).Edit(w.Context(), locks, func(s *state.WriteSet) error { change(s, row); return nil }))
	}
	edit((*state.WriteSet).AddDiverted)
	return func() { edit((*state.WriteSet).RemoveDiverted) }
}

func TestAMessageThatWaitsInAnotherShardIsAccountedFor(t *testing.T) {
	t.Parallel()
	ctx, w := t.Context(), newWorld(t, testenv.Memory(t))
	w.populateShards(3)
	key := keyIn(0, "key")
	remove := w.divert(msg("diverted", key, 9, "x", ""), 2)

	restored := newWorld(t, testenv.Memory(t))
	restored.restore(w.backup("h"))
	queue := conflicts.New(restored.store)
	if s := restored.status("h"); s.Waiting != 1 || s.FirstDue.IsZero() {
		t.Errorf("the status is %+v", s)
	}
	if listed, err := queue.Retrying(ctx, "h", 10); len(listed) != 1 || listed[0].ID != "diverted" {
		t.Errorf("retrying: %+v, %v", listed, err)
	}
	for _, text := range []string{key, "diverted"} {
		if found, err := queue.Explain(ctx, "h", text); len(found) != 1 || len(found[0].Waiting) != 1 {
			t.Errorf("explaining %s: %+v, %v", text, found, err)
		}
	}
	if erased, err := admin.Forget(ctx, restored.store, "h", key); !erased.Record || !errors.Is(err, state.ErrDiverted) {
		t.Errorf("forgetting its key: %+v, %v", erased, err)
	}

	shards, err := state.FindShards(ctx, testenv.Driver(w.store), "h")
	testenv.Must(t, err)
	if _, err := backup.Walk(ctx, shards, &betweenShards{do: remove}); !errors.Is(err, state.ErrDiverted) {
		t.Errorf("a backup during which it is moved: %v", err)
	}
}

// The backup would have it in neither shard, and a checkpoint which says that it need not be read again.
func TestBackupFailsIfAMessageIsDivertedToAShardThatHasBeenRead(t *testing.T) {
	t.Parallel()
	for _, isMoved := range []bool{false, true} {
		w := newWorld(t, testenv.Memory(t))
		w.populateShards(3)
		shards, err := state.FindShards(t.Context(), testenv.Driver(w.store), "h")
		testenv.Must(t, err)
		visitor := &betweenShards{do: sync.OnceFunc(func() {
			remove := w.divert(msg("diverted", keyIn(1, "key"), 9, "x", ""), 0)
			if isMoved {
				remove()
			}
		})}
		if _, err := backup.Walk(t.Context(), shards, visitor); !errors.Is(err, state.ErrDiverted) {
			t.Errorf("moved %t: got %v", isMoved, err)
		}
		newWorld(t, testenv.Memory(t)).restore(w.backup("h"))
	}
}

type betweenShards struct {
	transcript
	do func()
}

func (b *betweenShards) NextShard() error { b.do(); return nil }
