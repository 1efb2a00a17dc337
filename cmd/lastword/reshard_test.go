package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// killWhen starts a command, and kills it once a condition holds. It reports false if the command ended first.
func (s *shell) killWhen(args string, condition func() bool) bool {
	cmd := s.command(splitArgs(args)...)
	testenv.Must(s.t, cmd.Start())
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	for !condition() {
		select {
		case err := <-exited:
			testenv.Must(s.t, err)
			return false
		case <-time.After(time.Millisecond):
		}
	}
	_ = cmd.Process.Kill() // it may just have ended
	return <-exited != nil
}

func TestReshardingSurvivesKills(t *testing.T) {
	t.Parallel()
	testenv.EachDurableStore(t, func(t *testing.T, backend testenv.Backend) {
		const rows, keys = 2400, 1200
		s := newShell(t, backend.Address)
		lines := make([]string, rows)
		for i := range lines { // every tenth key has a tie, and every fiftieth large data
			second := map[bool]int{true: 0, false: i / keys}[i%10 == 0]
			padding := strings.Repeat("x", map[bool]int{true: 3000}[i%50 == 0])
			lines[i] = fmt.Sprintf(`{"id":"%d","key":"k%d","time":"2020-01-01T00:00:0%dZ","data":"%[1]d%[4]s"}`, i, i%keys, second, padding)
		}
		s.write("rows.jsonl", lines...)
		s.run(exitDone, "replay rows.jsonl")
		read := func() string {
			records, _ := s.run(exitDone, "export")
			cases, _ := s.run(exitDone, "anomalies list --json")
			return records + cases
		}
		want := read()

		driver, random := testenv.Driver(backend.Open()), rand.New(rand.NewPCG(19, 1))
		for _, shards := range []int{3, 2} {
			args := fmt.Sprint("migrate --yes --shards ", shards)
			// Each run is killed once a new shard has more than some of the rows of a table, or is past that stage.
			for _, table := range []*storage.Table{format.MarksTable, format.RecordsTable, format.HistoryTable, format.ResultsTable} {
				enough := random.IntN(keys / shards)
				if table == format.ResultsTable { // which has only the filters
					enough = 0
				}
				killed := s.killWhen(args, func() bool {
					counts, err := driver.Count(t.Context(), storage.ShardNamespace("records", 1, shards), []storage.Span{{Table: table}})
					return err == nil && counts[0] > enough
				})
				t.Logf("towards %d shards, after %d rows of %s, it was killed: %t", shards, enough, table.Name, killed)
			}
			s.run(exitDone, args)
			if read() != want {
				t.Fatalf("with %d shards, the records or the cases differ", shards)
			}
		}
		s.replays(exitDone, "rows.jsonl --restart", counts{"duplicate": rows})
		s.says(exitDone, "migrate --shards 2", "in 2 shards", "nothing to convert")
		s.fails(exitUsage, "migrate --shards 0", "from 1 to 16")
	})
}
