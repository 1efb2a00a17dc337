package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastword/lastword/bus/natsbus"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/replay"
	"github.com/lastword/lastword/internal/testing/testenv"
)

func TestReplayKilledAtRandomPointsEndsWithTheSameBytes(t *testing.T) {
	t.Parallel()
	testenv.EachDurableStore(t, func(t *testing.T, backend testenv.Backend) {
		const rows, stops = 20_000, 5
		s, random := newShell(t, backend.Address), rand.New(rand.NewPCG(5, 5))
		lines := []string{"k,by,at,op,v"}
		for range rows { // with ties, late rows, deletes and repeats
			lines = append(lines, fmt.Sprintf("k%d,s%d,%d,%d,%d", random.IntN(1500), random.IntN(2), 1600000000+random.IntN(20), random.IntN(9), random.IntN(2)))
		}
		s.write("rows.csv", lines...)
		const mapped = "replay rows.csv --key k --source by --time at --deleted op=0"
		const command = mapped + " --report report.jsonl"
		s.run(exitDone, mapped+" --store sqlite:whole.db --report whole.jsonl")

		for stop := range stops {
			var advice strings.Builder
			victim, reported := s.command(strings.Fields(command+" --rate 1500")...), len(s.read("report.jsonl"))
			victim.Stderr = &advice
			testenv.Must(t, victim.Start())
			testenv.Eventually(t, "it has got further", func() bool { return len(s.read("report.jsonl")) > reported })
			time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
			signal := []os.Signal{os.Kill, os.Kill, os.Interrupt}[stop%3]
			testenv.Must(t, victim.Process.Signal(signal))
			if victim.Wait() == nil {
				t.Fatal("it finished before it could be stopped")
			}
			if signal == os.Interrupt && !strings.Contains(advice.String(), "Running the same command again is safe") {
				t.Errorf("at Ctrl-C it said %s", advice.String())
			}
		}
		s.fails(exitFailed, command+" --dry-run", "give --report another file")
		s.says(exitDone, command, "Resumed after row")
		for _, export := range []string{"export --tombstones", "export --tombstones --history"} {
			want, _ := s.run(exitDone, export+" --store sqlite:whole.db")
			if got, _ := s.run(exitDone, export); got != want || got == "" {
				t.Errorf("%s differs from that of a replay that was never killed", export)
			}
		}
		want, _ := s.run(exitDone, "anomalies list --json --store sqlite:whole.db")
		if got, _ := s.run(exitDone, "anomalies list --json"); strings.Count(got, "\n") != strings.Count(want, "\n") || got == "" {
			t.Errorf("%d ties are open, want %d", strings.Count(got, "\n"), strings.Count(want, "\n"))
		}
		whole, seen := decodeLines[reportLine](t, s.read("whole.jsonl")), map[int]bool{}
		for _, line := range decodeLines[reportLine](t, s.read("report.jsonl")) {
			if seen[line.Row] = true; line != whole[line.Row-1] && line.Verdict != "duplicate" {
				t.Fatalf("the report has %+v, want %+v", line, whole[line.Row-1])
			}
		}
		if len(seen) != rows {
			t.Errorf("the report has %d rows", len(seen))
		}
		s.replays(exitDone, strings.TrimPrefix(command, "replay "), counts{"duplicate": rows})
	})
}

func TestHistoryAndExport(t *testing.T) {
	t.Parallel()
	s := newShell(t, "")
	s.write("a.csv", "id,k,at,v,op", "1,=a,2020-01-01,x,", "3,=a,2020-01-05,x,", "4,=a,2020-01-07,x,d")
	s.write("late.csv", "id,k,at,v,op", "2,=a,2020-01-03,y,")
	const mapping = " --id id --key k --time at --zone UTC --data v --deleted op=d"
	s.says(exitDone, "replay a.csv --dry-run"+mapping, "applied    3", "Nothing was written")
	s.fails(exitFailed, "export", "there is no store")
	s.run(exitDone, "replay a.csv"+mapping)
	s.prints("export --history", `{"id":"1","key":"=a","time":"2020-01-01T00:00:00Z","data":"x","valid_from":"2020-01-01T00:00:00Z","valid_to":"2020-01-07T00:00:00Z","is_current":false}`)

	s.replays(exitDone, "late.csv --report report.csv"+mapping, counts{"stale": 1})
	if got := s.read("report.csv"); !strings.HasPrefix(got, "row,file,line,stream_seq,id,key,verdict,case,reason\n1,late.csv,2,,2,'=a,stale,") {
		t.Errorf("the report is\n%s", got)
	}
	s.prints("export --history --tombstones --out history.csv")
	history := "id,key,source,time,type,seq,deleted,data,data_base64,valid_from,valid_to,is_current\n" + strings.ReplaceAll(
		`1,'=a,,2020-01-01T,,,false,"""x""",,2020-01-01T,2020-01-03T,false
2,'=a,,2020-01-03T,,,false,"""y""",,2020-01-03T,2020-01-05T,false
3,'=a,,2020-01-05T,,,false,"""x""",,2020-01-05T,2020-01-07T,false
4,'=a,,2020-01-07T,,,true,"""x""",,2020-01-07T,,true
`, "T,", "T00:00:00Z,")
	if got := s.read("history.csv"); got != history {
		t.Errorf("the history is\n%swant\n%s", got, history)
	}
	s.prints("export --as-of 2019-12-31")
	s.prints("export --as-of 2020-01-03", `{"id":"2","key":"=a","time":"2020-01-03T00:00:00Z","data":"y"}`)
	s.says(exitDone, "export --as-of 2020-01-03 --zone Europe/Paris", `"data":"x"`)
	s.prints("export --as-of 2020-01-07")

	// An export that fails leaves the old file, and nothing beside it.
	s.run(exitDone, "replay a.csv --history=false --handler latest"+mapping)
	s.run(exitDone, "replay late.csv --handler latest"+mapping)
	s.fails(exitFailed, "export --history --handler latest --out history.csv", "keeps no history", "--history")
	if drafts, _ := filepath.Glob(filepath.Join(s.dir, ".*")); s.read("history.csv") != history || len(drafts) > 0 {
		t.Errorf("it left %q and\n%s", drafts, s.read("history.csv"))
	}
	s.fails(exitUsage, "export --out lastword.db", "would overwrite the store")
	s.fails(exitUsage, "replay a.csv --dry-run --report ./lastword.db"+mapping, "would overwrite the store")
}

func TestSnapshotsAndReset(t *testing.T) {
	t.Parallel()
	testenv.EachDurableStore(t, func(t *testing.T, backend testenv.Backend) {
		s := newShell(t, backend.Address)
		s.write("monday.csv", "sku,n", "007,1", "b,1")
		s.write("tuesday.csv", "sku,n", "007,2")
		s.write("empty.csv", "sku,n")
		const leeds = " --key sku --snapshot leeds --at 2020-01-0"
		s.replays(exitDone, "monday.csv"+leeds+"1", counts{"applied": 2})
		s.prints("replay tuesday.csv"+leeds+"2", "read       1", "applied    1", "deleted    1")
		s.fails(exitFailed, "replay monday.csv"+leeds+"2", "give a correction a later time")
		s.fails(exitFailed, "replay empty.csv"+leeds+"3", "--allow-empty")
		if records := s.says(exitDone, "export", `"key":"007","source":"leeds","time":"2020-01-02T00:00:00Z","data":{"sku":"007","n":"2"}`); strings.Count(records, "\n") != 1 {
			t.Errorf("the records are\n%s", records)
		}

		for _, s.stdin = range []string{"", "yes\n"} {
			s.fails(exitFailed, "reset", "type the handler's name", "nothing was deleted")
		}
		s.prints("replay empty.csv --allow-empty"+leeds+"3", "read       0", "deleted    1")
		s.prints("export")
		s.stdin = "records\n"
		s.prints("reset", "Handler records has been emptied.")
		s.prints("export --history --tombstones")
		s.replays(exitDone, "monday.csv"+leeds+"1", counts{"applied": 2})
	})
}

func TestFieldsOnTheCommandLine(t *testing.T) {
	t.Parallel()
	s := newShell(t, "")
	row := func(id, day, data string) string {
		return fmt.Sprintf(`{"id":%q,"key":"ada","source":%[1]q,"time":"2020-01-0%sT00:00:00Z","data":%s}`, id, day, data)
	}
	s.write("a.jsonl", row("a", "2", `{"street":"Mill Lane","city":"Leeds","phone":1}`), row("b", "2", `{"city":"York","phone":null}`))
	s.write("late.jsonl", row("c", "1", `{"phone":0,"name":"Ada"}`))
	s.replays(exitDone, "a.jsonl --group address=street,city --null-is-absent", counts{"applied": 1, "conflict": 1})
	s.replays(exitDone, "late.jsonl", counts{"applied": 1})
	s.fails(exitFailed, "replay late.jsonl --granularity record", "the granularity is stored as per field")

	s.says(exitDone, "anomalies list --json", `"field_group":"address"`)
	s.says(exitDone, "anomalies list", "address")
	s.says(exitDone, "anomalies show "+s.caseOf(""), "address", "York")
	s.run(exitDone, "anomalies resolve --pick b --by grace "+s.caseOf(""))
	s.says(exitDone, "export", `"data":{"city":"York","name":"Ada","phone":1}`)
	s.says(exitDone, "explain ada", "address", "York")

	s.write("delete.jsonl", row("d", "4", `{"fax":1}`), `{"id":"e","key":"ada","time":"2020-01-03T00:00:00Z","deleted":true}`)
	s.replays(exitDone, "delete.jsonl", counts{"applied": 2})
	s.says(exitDone, "explain ada", "phone removed", "as sent", `"phone":0`)
}

func TestServiceIsFedThroughTheBusPreviewedAndRepaired(t *testing.T) {
	t.Parallel()
	backend, stream := testenv.SQLite(t), testenv.NewStream(t)
	s := newShell(t, backend.Address)
	s.nats = stream.URL()
	var runs atomic.Int32
	h := testenv.NewHandler(t, "contacts", backend, func(context.Context, *handler.Message[[]byte]) error { runs.Add(1); return nil }, quiet)
	consume := func() (stop func()) {
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error, 1)
		go func() {
			done <- h.Run(ctx, natsbus.New(stream.Connect()).Source(natsbus.Consumer{Subjects: []string{testenv.Subject}, Start: natsbus.FromFirst()}))
		}()
		stream.AwaitAcknowledged("contacts")
		return func() { cancel(); testenv.Must(t, <-done) }
	}

	s.write("a.jsonl", ada, bob)
	s.prints("replay a.jsonl --to "+testenv.Subject, "read       2", "published  2")
	s.prints("replay --stream UPDATES --to * --json", `{"read":2,"published":2,"skipped":0}`)
	s.fails(exitFailed, "replay --stream TYPO", `"TYPO"`)
	defer consume()()
	s.prints("export --handler contacts --tombstones", bob, ada)
	s.replays(exitDone, "--subject updates --first-seq 2 --handler copy", counts{"applied": 2, "duplicate": 1})
	s.replays(exitDone, "--stream UPDATES --since 2020-01-01 --handler contacts --dry-run", counts{"duplicate": 4})
	s.write("b.jsonl", adaOld, adaTied)
	s.replays(exitDone, "b.jsonl --handler contacts --dry-run", counts{"stale": 1, "conflict": 1})
	s.prints("anomalies list --handler contacts")

	s.write("keys", "Bob\r", "typo")
	s.prints("reapply --handler contacts --all", "reapplied  2")
	s.says(exitDone, "reapply --handler contacts --all --emit --dry-run --json", `{"chosen":2,"emitters":0,"unknown":0}`, `The first keys are "Bob", "ada"`)
	s.prints("reapply --handler contacts --source nobody --emit", "reapplied  0")
	s.fails(exitUsage, "reapply --handler contacts --cancel --dry-run", "--cancel takes neither")
	s.prints("reapply --handler contacts --until 2020-06-01", "reapplied  0")
	s.says(exitFailed, "reapply ada --keys keys --handler contacts", "reapplied  2", `1 of the keys have no record: "typo"`)
	s.fails(exitFailed, "reapply --handler copy --all", "has no code")
	if runs.Load() != 6 {
		t.Errorf("the handler ran %d times", runs.Load())
	}
}

func TestProgressBarIsOnlyForTerminals(t *testing.T) {
	for _, isTerminal := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			var screen strings.Builder
			a := &app{advice: newOutput(&screen)}
			a.advice.isTerminal = isTerminal
			bar := a.newProgressBar("rows")
			for done := 500; done <= 700; done += 100 { // an earlier run did 500
				bar.show(replay.Progress{Done: done, Total: 1500})
				time.Sleep(time.Second)
			}
			if got := screen.String(); isTerminal != strings.Contains(got, "(200/1000, 100 rows/s) [2s:8s]") || isTerminal == (got == "") {
				t.Errorf("it drew %q", got)
			}
		})
	}
}

func TestTimeThatOccursTwiceNeedsAReading(t *testing.T) {
	t.Parallel()
	s := newShell(t, "sqlite:lastword.db")
	s.write("rows.csv", "k,at", "a,2020-10-25 02:50")
	const mapping = "rows.csv --key k --time at --zone Europe/Paris"
	s.says(exitFailed, "replay "+mapping, "line 2", "occurs twice in Europe/Paris", "--repeated-hour first or second")
	s.says(exitUsage, "replay "+mapping+" --repeated-hour last", "--repeated-hour:", "neither first nor second")
	s.says(exitUsage, "replay "+mapping+" --snapshot all --at 2020-10-25T02:50", "--at:", "occurs twice")
	s.replays(exitDone, mapping+" --id k --repeated-hour second", counts{"applied": 1})
	s.prints("export", `{"id":"a","key":"a","time":"2020-10-25T01:50:00Z","data":{"k":"a","at":"2020-10-25 02:50"}}`)
}
