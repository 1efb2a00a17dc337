package handler_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// fieldTable is a target that writes what a handler says has changed, by key and field.
type fieldTable map[[2]string]string

func (f fieldTable) write(_ context.Context, m *handler.Message[map[string]string]) error {
	changed := m.Changed
	if m.Deleted || len(changed) == 0 {
		changed = []string{"a", "b"}
	}
	for _, field := range changed {
		delete(f, [2]string{m.Key, field})
		if value, isSet := m.Value[field]; isSet {
			f[[2]string{m.Key, field}] = value
		}
	}
	return nil
}

// A handler that sweeps must leave its target as one that does not, given all the messages that it has not held.
// It may hold only those that are older than the retention, or that would not have won.
func TestSweepingChangesNothingButWhatItHolds(t *testing.T) {
	t.Parallel()
	held := 0
	for seed := range uint64(16) {
		config := handler.Config{Order: handler.ByTime, FinalDeletes: seed&4 != 0}
		if seed&1 != 0 {
			config.Order = handler.ByVersion
		}
		if seed&2 != 0 {
			config.Granularity = handler.PerField
		}
		held += checkSweeping(t, seed, config)
	}
	if held < 16 {
		t.Errorf("only %d messages were held, which tests little", held)
	}
}

func checkSweeping(t *testing.T, seed uint64, config handler.Config) (held int) {
	begin := func(config handler.Config) (*aging, fieldTable) {
		a := newAging(t, testenv.Memory(t), handler.Config{})
		table := fieldTable{}
		a.restart(testenv.NewHandler(t, name, a.backend, table.write, quiet(config)))
		return a, table
	}
	sweeping, got := begin(retaining(config))
	keeping, want := begin(config)
	random := rand.New(rand.NewPCG(seed, 0))
	now := 0
	for i := range 60 {
		now += random.IntN(keptFor / 2)
		sweeping.upkeepAt(now)
		keeping.second.Store(int64(now))

		made := now - random.IntN(2)*random.IntN(5*keptFor)
		m := msg(fmt.Sprint("m", i), fmt.Sprint("k", random.IntN(4)), "A", made, "delete")
		m.Version = bus.VersionOf(int64(made + 5*keptFor))
		m.Deleted = random.IntN(4) == 0
		if !m.Deleted {
			m.Data, _ = json.Marshal(map[string]string{[]string{"a", "b"}[random.IntN(2)]: m.ID})
		}
		outcome, err := sweeping.h.Process(t.Context(), m)
		testenv.Must(t, err)
		if outcome.Case != "" && sweeping.reviewer().get(outcome.Case).Kind == conflicts.Swept {
			held++
			if made > now-keptFor && !config.FinalDeletes {
				t.Fatalf("seed %d: the fresh message %s is held", seed, m.ID)
			}
			sweeping.reviewer().decide(outcome.Case, conflicts.Decision{Action: conflicts.Dismiss})
			continue
		}
		_, err = keeping.h.Process(t.Context(), m)
		testenv.Must(t, err)
		if !maps.Equal(got, want) {
			t.Fatalf("seed %d: after %s, which is %s, the target has %v, want %v", seed, m.ID, outcome.Verdict, got, want)
		}
	}
	return held
}
