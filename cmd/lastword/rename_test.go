package main

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

func TestRename(t *testing.T) {
	t.Parallel()
	s := newShell(t, "sqlite:lastword.db")
	s.write("rows.jsonl", ada)
	s.run(exitDone, "replay rows.jsonl")
	s.fails(exitUsage, "rename people", "--handler")
	s.fails(exitUsage, "rename a.b --handler records", "must be 1 to 64")
	s.fails(exitFailed, "rename people --handler typo", "no such handler")
	s.prints("rename people --handler records --json", `{"handler":"people","was":"records"}`)
	s.replays(exitDone, "rows.jsonl --handler people", counts{"duplicate": 1})
	for _, command := range []string{"replay rows.jsonl", "export", "reset --yes"} {
		s.fails(exitFailed, command+" --handler records", "is called people")
	}
}

func TestRenamingKilledAtRandomPointsLosesNothing(t *testing.T) {
	t.Parallel()
	testenv.EachDurableStore(t, func(t *testing.T, backend testenv.Backend) {
		s, random := newShell(t, backend.Address), rand.New(rand.NewPCG(19, 19))
		s.write("rows.jsonl", ada)
		s.run(exitDone, "replay rows.jsonl --handler name0 --shards 3")
		driver := testenv.Driver(backend.Open())
		for round := range 3 {
			from, to := fmt.Sprint("name", round), fmt.Sprint("name", round+1)
			victim := s.command("rename", to, "--handler", from)
			testenv.Must(t, victim.Start())
			ended := make(chan error, 1)
			go func() { ended <- victim.Wait() }()
			for hasAlias := false; !hasAlias && len(ended) == 0; time.Sleep(time.Millisecond) {
				values, err := driver.Get(t.Context(), to, []storage.Ref{format.IdentityRef})
				testenv.Must(t, err)
				hasAlias = values[0] != nil
			}
			time.Sleep(time.Duration(random.IntN(2000)) * time.Microsecond)
			_ = victim.Process.Kill() // it may have ended
			<-ended

			s.says(exitDone, "rename "+to+" --handler "+from, "is now called "+to)
			s.prints("export --handler "+to, ada)
			s.fails(exitFailed, "export --handler "+from, "is called "+to)
		}
	})
}
