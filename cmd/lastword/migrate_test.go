package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

func TestMigrate(t *testing.T) {
	t.Parallel()
	s := newShell(t, "sqlite:lastword.db")
	s.write("rows.csv", "k,by,at,street,city", "ada,crm,1600000000,High St,York", "ada,web,1600000000,High St,Hull")
	const replay = "replay rows.csv --key k --source by --time at --restart"
	s.run(exitDone, replay)
	s.fails(exitFailed, replay+" --group home~town=street,city",
		`"lastword migrate --granularity field --group 'home town=city,street'"`)

	s.fails(exitUsage, "migrate --granularity record --group a=b", "--group has no effect with --granularity record")
	s.fails(exitFailed, "migrate --granularity field", "would be migrated", "nothing was changed")
	s.prints("migrate", "Handler records is stored as the whole record. There is nothing to convert.")
	s.prints("migrate --granularity field --dry-run --json",
		`{"handler":"records","dry_run":true,"from":"the whole record","to":"per field","resumed":false,`+
			`"records":1,"ties":1,"versions":2,"messages":0,"moved":0}`)
	s.stdin = "yes\n"
	s.prints("migrate --granularity field", "Handler records has been migrated.", "  from     the whole record",
		"  to       per field", "  records  1", "  ties     1", "  versions 2")
	s.replays(exitDone, strings.TrimPrefix(replay, "replay "), counts{"read": 2, "duplicate": 2})
}

func TestRegroupingKilledAtRandomPointsEndsWithTheSameBytes(t *testing.T) {
	t.Parallel()
	testenv.EachDurableStore(t, func(t *testing.T, backend testenv.Backend) {
		const rows, wantedKills = 1200, 4
		const neverKilled = " --store sqlite:whole.db"
		s, random := newShell(t, backend.Address), rand.New(rand.NewPCG(7, 7))
		lines := []string{"k,by,at,op,a,b"}
		for range rows { // with ties, late rows, deletes and repeats
			lines = append(lines, fmt.Sprintf("k%d,s%d,%d,%d,%d,%d", random.IntN(200), random.IntN(2),
				1600000000+random.IntN(10), random.IntN(9), random.IntN(2), random.IntN(2)))
		}
		s.write("rows.csv", lines...)
		const replay = "replay rows.csv --key k --source by --time at --deleted op=0 --ties converge"
		s.run(exitDone, replay)
		s.run(exitDone, replay+neverKilled)

		driver := testenv.Driver(backend.Open())
		progress := func() string {
			values, err := driver.Get(t.Context(), "records", []storage.Ref{format.MigrationRef})
			testenv.Must(t, err)
			return string(values[0])
		}
		// killed reports false if the command has finished first.
		killed := func(command string) bool {
			before := progress()
			victim := s.command(strings.Fields(command)...)
			testenv.Must(t, victim.Start())
			ended := make(chan error, 1)
			go func() { ended <- victim.Wait() }()
			testenv.Eventually(t, "it has got further", func() bool { return progress() != before || len(ended) > 0 })
			time.Sleep(time.Duration(random.IntN(30)) * time.Millisecond)
			_ = victim.Process.Kill() // it may have ended
			<-ended
			return progress() != ""
		}

		kills := 0
		for round := 0; kills < wantedKills; round++ {
			if round == 30 {
				t.Fatal("it always finishes before it can be killed")
			}
			command := "migrate --yes " + []string{"--granularity field", "--group g=a,b", "--granularity record"}[round%3]
			s.run(exitDone, command+neverKilled)
			for tries := 0; tries < 3 && killed(command); tries++ {
				kills++
			}
			s.run(exitDone, command)
			for _, export := range []string{"export --tombstones", "export --tombstones --history"} {
				want, _ := s.run(exitDone, export+neverKilled)
				if got, _ := s.run(exitDone, export); got != want || got == "" {
					t.Fatalf("after %s, %s differs from that of a run that was never killed", command, export)
				}
			}
			if got, want := s.openCaseIDs(""), s.openCaseIDs(neverKilled); !slices.Equal(got, want) || len(got) == 0 {
				t.Fatalf("after %s, %d cases are open, and %d in a run that was never killed", command, len(got), len(want))
			}
		}
		s.replays(exitDone, strings.TrimPrefix(replay, "replay ")+" --restart", counts{"read": rows, "duplicate": rows})
	})
}

func (s *shell) openCaseIDs(flags string) (ids []string) {
	list, _ := s.run(exitDone, "anomalies list --json"+flags)
	for _, c := range decodeLines[struct{ ID string }](s.t, list) {
		ids = append(ids, c.ID)
	}
	slices.Sort(ids)
	return ids
}
