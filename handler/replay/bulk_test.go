package replay_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/dedupstore/memstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/replay"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// watchedStore is an SQLite store that counts its commits in bulk, and the locks on keys that it is asked for.
type watchedStore struct {
	storage.Driver
	store    *dedupstore.Store // which goes through this
	unseen   *dedupstore.Store // which does not
	before   func(commit int)  // each commit in bulk, if set
	tries    int
	commits  int
	keyLocks atomic.Int64
}

func newWatchedStore(t *testing.T) *watchedStore {
	backend := testenv.SQLite(t)
	w := &watchedStore{Driver: testenv.Driver(backend.Open()), unseen: backend.Open()}
	w.store = access.Wrap[dedupstore.Store, storage.Driver](w)
	return w
}

func (w *watchedStore) Exchange(ctx context.Context, b *storage.Batch) (*storage.Reply, error) {
	for _, claim := range b.Claims {
		if strings.HasPrefix(claim.Locks[0], "k") {
			w.keyLocks.Add(1)
		}
	}
	return w.Driver.Exchange(ctx, b)
}

func (w *watchedStore) BeginBulk(ctx context.Context) (storage.Bulk, error) {
	bulk, err := w.Driver.(storage.BulkWriter).BeginBulk(ctx)
	return watchedBulk{w, bulk}, err
}

type watchedBulk struct {
	store *watchedStore
	storage.Bulk
}

func (b watchedBulk) Write(
	ctx context.Context, guards map[string]storage.Row, writes iter.Seq2[storage.BulkWrite, error], isLong bool,
) (bool, error) {
	b.store.tries++
	if b.store.before != nil {
		b.store.before(b.store.tries)
	}
	shared, err := b.Bulk.Write(ctx, guards, writes, isLong)
	if err == nil {
		b.store.commits++
	}
	return shared, err
}

// oneAtATime keeps the reader from running ahead, so that commits are sure to come between the first rows.
var oneAtATime = handler.Config{MaxInFlight: 1}

// outcome is all that a replay leaves behind.
type outcome struct {
	summary replay.Summary
	report  []replay.RowResult
	records string
}

func replayAll(t *testing.T, from replay.Input, store *dedupstore.Store, c handler.Config, o replay.Options) (got outcome) {
	t.Helper()
	o.Report = func(rows []replay.RowResult) error {
		for _, row := range rows {
			row.Reason, _, _ = strings.Cut(row.Reason, " ") // the rest may have the time of day
			got.report = append(got.report, row)
		}
		return nil
	}
	var err error
	got.summary, err = replay.Run(t.Context(), from, into(t, store, c), o)
	testenv.Must(t, err)
	got.summary.Invalid = nil
	got.records = export(t, store, replay.ExportOptions{History: c.History, Tombstones: true})
	return got
}

func (got outcome) mustEqual(t *testing.T, want outcome) {
	t.Helper()
	if !reflect.DeepEqual(got.summary, want.summary) {
		t.Errorf("the summary is %+v, want %+v", got.summary, want.summary)
	}
	if len(got.report) != len(want.report) {
		t.Fatalf("%d rows are reported, want %d", len(got.report), len(want.report))
	}
	for i := range want.report {
		if got.report[i] != want.report[i] {
			t.Errorf("the report has %+v, want %+v", got.report[i], want.report[i])
		}
	}
	if got.records != want.records {
		t.Errorf("the records are\n%.2000s\nwant\n%.2000s", got.records, want.records)
	}
}

func TestBulkLoadEndsAsAUsualOneDoes(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]handler.Config{
		"whole":                {History: true, Prefer: []string{"s1"}, MaxInFlight: 8},
		"per field, in shards": {Granularity: handler.PerField, Shards: 3, MaxInFlight: 8},
	} {
		t.Run(name, func(t *testing.T) {
			w, usual := newWatchedStore(t), memstore.New()
			input, options := file(t, mixed(1)), replay.Options{KeepGoing: true}
			want := replayAll(t, input, usual, config, options)
			replayAll(t, input, w.store, config, replay.InSmallSteps(options)).mustEqual(t, want)
			if w.commits < 6 || w.commits > 40 || w.keyLocks.Load() > 0 {
				t.Errorf("there were %d commits in bulk, and %d keys were locked", w.commits, w.keyLocks.Load())
			}
			if got, want := len(casesIn(t, w.store)), len(casesIn(t, usual)); got != want || want == 0 {
				t.Errorf("there are %d cases, want %d", got, want)
			}

			input = file(t, mixed(2)) // on top of that
			want = replayAll(t, input, usual, config, options)
			replayAll(t, input, w.store, config, replay.InSmallSteps(options)).mustEqual(t, want)
		})
	}
}

func TestSnapshotsLoadInBulk(t *testing.T) {
	t.Parallel()
	w, usual, config := newWatchedStore(t), memstore.New(), handler.Config{History: true}
	for _, take := range []struct {
		day  int
		rows string
	}{{1, "a1 b1 c1 d1 e1"}, {3, "a2 c1 f1"}, {2, "b2 g1 e2"}} {
		input, options := stockFile(t, take.rows), snapshotOf("east", take.day)
		want := replayAll(t, input, usual, config, options)
		replayAll(t, input, w.store, config, replay.InSmallSteps(options)).mustEqual(t, want)
		if take.day == 3 && w.keyLocks.Load() > 0 {
			t.Error("snapshots that came in order were not loaded in bulk")
		}
	}
}

func TestBulkLoadKeepsWhatOthersWriteMeanwhile(t *testing.T) {
	t.Parallel()
	const rows = 20
	for name, interferes := range map[string]func(commit int) bool{
		"before the first commit": func(commit int) bool { return commit == 1 },
		"before a cursor":         func(commit int) bool { return commit == 4 },
		"before some rows":        func(commit int) bool { return commit == 5 },
		"now and then":            func(commit int) bool { return commit%5 == 0 },
		"always":                  func(int) bool { return true },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWatchedStore(t)
			other := keeperOf(t, w.unseen, quiet)
			newer := bus.Message{Key: "k19", Time: day(1), Data: []byte(`"newer"`)}
			w.before = func(commit int) {
				if interferes(commit) {
					newer.ID = fmt.Sprint("live", commit)
					newer.Time = newer.Time.AddDate(0, 0, 1)
					_, err := other.Process(t.Context(), newer)
					testenv.Must(t, err)
				}
			}
			got := replayAll(t, file(t, numbered(rows)), w.store, oneAtATime, replay.InSmallSteps(mapped))

			want := verdicts{handler.Applied: rows - 1, handler.Stale: 1}
			if !maps.Equal(got.summary.Verdicts, want) || len(got.report) != rows || !strings.Contains(got.records, "newer") {
				t.Errorf("got %+v with %d rows reported, and the records\n%s", got.summary, len(got.report), got.records)
			}
			if fellBack := w.keyLocks.Load() > 0; fellBack != (name == "always") {
				t.Errorf("%d keys were locked", w.keyLocks.Load())
			} else if fellBack {
				wantNote(t, got.summary, "another process is writing")
			}
		})
	}
}

func TestBulkLoadGivesWayToAHandlerThatStartsInItsFile(t *testing.T) {
	t.Parallel()
	const rows = 20
	w := newWatchedStore(t)
	w.before = func(commit int) {
		if commit >= 5 {
			testenv.Must(t, storage.NewClient(testenv.Driver(w.unseen), "other", storage.Row{}).Write(t.Context()))
		}
	}
	got := replayAll(t, file(t, numbered(rows)), w.store, oneAtATime, replay.InSmallSteps(mapped))
	if refused := w.tries - w.commits; refused != 1 || got.summary.Verdicts[handler.Applied] != rows {
		t.Errorf("%d commits were refused, and the summary is %+v", refused, got.summary)
	}
}

func TestBulkLoadNoticesAnotherWriterLongBeforeItsNextCommit(t *testing.T) {
	t.Parallel()
	const rows = 40
	w := newWatchedStore(t)
	var read atomic.Int64
	options := replay.Options{Map: func(row bus.Envelope) ([]bus.Message, error) {
		read.Add(1)
		return []bus.Message{{ID: string(row.Body), Key: string(row.Body), Time: day(1), Data: row.Body}}, nil
	}}
	w.before = func(commit int) {
		if commit == 3 { // the first has a row, and the second its cursor
			_, err := keeperOf(t, w.unseen, quiet).Process(t.Context(), bus.Message{ID: "live", Key: "other", Time: day(1)})
			testenv.Must(t, err)
		}
	}
	wantRun(t, file(t, numbered(rows)), into(t, w.store, oneAtATime), replay.CheckingOften(options), verdicts{handler.Applied: rows})
	if again := read.Load() - 2*rows; again < 1 || again > rows/4 { // each is read to be checked, and to be settled
		t.Errorf("%d rows were settled again", again)
	}
}

func TestBulkLoadCommitsAtTheStartMiddleAndEndOfItsInput(t *testing.T) {
	t.Parallel()
	const rows = 200
	w := newWatchedStore(t)
	var stored []int // before each commit
	w.before = func(int) { stored = append(stored, len(records(t, w.unseen))) }
	wantRun(t, file(t, numbered(rows)), into(t, w.store, oneAtATime), replay.InSmallSteps(mapped), verdicts{handler.Applied: rows})
	stored = slices.Compact(stored)
	if want := []int{0, 1, rows/2 + 1, rows}; !slices.Equal(stored, want) {
		t.Errorf("the commits left %v rows stored, want %v", stored, want)
	}
}

func TestBulkLoadStopsIfItsHandlerIsResetAndStartsAgain(t *testing.T) {
	t.Parallel()
	w := newWatchedStore(t)
	w.before = func(commit int) {
		if commit == 5 {
			testenv.Must(t, admin.Reset(t.Context(), w.unseen, "records"))
			_, err := keeperOf(t, w.unseen, quiet).Process(t.Context(), bus.Message{ID: "new", Key: "other", Time: day(1)})
			testenv.Must(t, err)
		}
	}
	_, err := replay.Run(t.Context(), file(t, numbered(20)), into(t, w.store, oneAtATime), replay.InSmallSteps(mapped))
	if !errors.Is(err, dedupstore.ErrEmptied) {
		t.Errorf("got %v, want ErrEmptied", err)
	}
	wantRun(t, file(t, numbered(20)), into(t, w.store, quiet), mapped, verdicts{handler.Applied: 20})
}

func TestBulkLoadReportsOnlyWhatIsStoredAndResumes(t *testing.T) {
	t.Parallel()
	const rows = 40
	errFull := errors.New("the report's disk is full")
	for _, cause := range []error{context.Canceled, errFull} {
		w, input := newWatchedStore(t), file(t, numbered(rows))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		options, reported := replay.InSmallSteps(mapped), 0
		options.Report = func(some []replay.RowResult) error {
			last := some[len(some)-1].Number
			if stored := len(records(t, w.unseen)); stored < last {
				t.Errorf("row %d is reported, and %d are stored", last, stored)
			}
			if last > 3 && errors.Is(cause, errFull) {
				return errFull
			}
			if last > 3 {
				cancel()
			}
			reported = last
			return nil
		}
		if _, err := replay.Run(ctx, input, into(t, w.store, oneAtATime), options); !errors.Is(err, cause) {
			t.Fatalf("got %v, want %v", err, cause)
		}
		got := replayAll(t, input, w.store, quiet, replay.InSmallSteps(mapped))
		if got.summary.Resumed != reported || got.summary.Read != rows-reported || len(records(t, w.store)) != rows {
			t.Errorf("after %d rows and %q: %+v", reported, cause, got.summary)
		}
	}
}

func TestDryRunThroughTemporaryFiles(t *testing.T) {
	input, options := file(t, mixed(3)), replay.Options{KeepGoing: true}
	want, err := replay.Run(t.Context(), input, into(t, memstore.New(), quiet), options)
	testenv.Must(t, err)
	options = replay.InSmallSteps(options)
	options.DryRun = true
	wantRun(t, input, into(t, readOnly(t, memstore.New()), quiet), options, want.Verdicts)

	// Without them, a dry run says why it stops, and a real one is only slower.
	w := newWatchedStore(t)
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "absent"))
	_, err = replay.Run(t.Context(), input, into(t, w.store, quiet), options)
	if err == nil || !strings.Contains(err.Error(), "set TMPDIR") {
		t.Errorf("the dry run got %v", err)
	}
	options.DryRun = false
	wantNote(t, wantRun(t, input, into(t, w.store, quiet), options, want.Verdicts), "set TMPDIR")
}
