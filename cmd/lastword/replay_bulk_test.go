package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lastword/lastword/handler/replay"
	"github.com/lastword/lastword/internal/testing/testenv"
)

func TestReplayInBulkKilledAtRandomPointsEndsWithTheSameBytes(t *testing.T) {
	t.Parallel()
	const rows, stops = 10_000, 4 // enough for a load in bulk, and with this much data for several commits
	s, random := newShell(t, ""), rand.New(rand.NewPCG(7, 7))
	lines := []string{"id,k,at,v"}
	for range rows {
		lines = append(lines, fmt.Sprintf("%x,k%d,%d,%s",
			random.Uint64(), random.IntN(6000), 1600000000+random.IntN(50), strings.Repeat("v", 800+random.IntN(2))))
	}
	s.write("rows.csv", lines...)
	const mapped = "replay rows.csv --id id --key k --time at"
	const command = mapped + " --store sqlite:killed.db --report report.jsonl"
	s.run(exitDone, mapped+" --store sqlite:usual.db --report usual.jsonl --rate 1e9") // a rate keeps it from loading in bulk

	// The log changes during a commit. The report grows after one, and before the cursor is stored.
	changeOf := func(name string) string {
		info, err := os.Stat(filepath.Join(s.dir, name))
		if err != nil || info.Size() < 1<<19 {
			return ""
		}
		return fmt.Sprint(info.Size(), info.ModTime())
	}
	for stop := range stops {
		watched := []string{"killed.db-wal", "report.jsonl"}[stop%2]
		victim, before, exited := s.command(strings.Fields(command)...), changeOf(watched), make(chan error, 1)
		testenv.Must(t, victim.Start())
		go func() { exited <- victim.Wait() }()
		testenv.Eventually(t, "it has got further", func() bool { return changeOf(watched) != before || len(exited) > 0 })
		time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
		_ = victim.Process.Kill() // it may have finished
		<-exited
	}
	s.run(exitDone, command)

	const export = "export --history --store sqlite:"
	want, _ := s.run(exitDone, export+"usual.db")
	if got, _ := s.run(exitDone, export+"killed.db"); got != want || got == "" {
		t.Error("the history differs from that of a replay that was never killed")
	}
	usual, seen := decodeLines[reportLine](t, s.read("usual.jsonl")), map[int]bool{}
	for _, line := range decodeLines[reportLine](t, s.read("report.jsonl")) {
		seen[line.Row] = true
		if line != usual[line.Row-1] && line.Verdict != "duplicate" {
			t.Fatalf("the report has %+v, want %+v", line, usual[line.Row-1])
		}
	}
	if len(seen) != rows {
		t.Errorf("the report has %d rows", len(seen))
	}
}

func TestResumedReportDropsALineThatWasCutShort(t *testing.T) {
	path := filepath.Join(t.TempDir(), "report.jsonl")
	testenv.Must(t, os.WriteFile(path, []byte(`{"row":1}`+"\n"+`{"ro`), 0o600))
	r, err := openReport(path, false, false)
	testenv.Must(t, err)
	testenv.Must(t, r.write([]replay.RowResult{{Number: 2}}))
	testenv.Must(t, r.close(false))
	text, err := os.ReadFile(path)
	testenv.Must(t, err)
	if lines := decodeLines[reportLine](t, string(text)); len(lines) != 2 || lines[1].Row != 2 {
		t.Errorf("the report is %s", text)
	}
}
