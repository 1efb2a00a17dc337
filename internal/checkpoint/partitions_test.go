package checkpoint

import (
	"slices"
	"strings"
	"testing"
)

var (
	left  = PartitionID{"t", 0}
	right = PartitionID{"t", 1}
	added = PartitionID{"u", 0}
)

// at returns the checkpoint that follows c when the broker has come to the given places.
func at(t *testing.T, c Checkpoint, partitions ...Partition) Checkpoint {
	t.Helper()
	facts := Facts{Stored: c, Confirmed: c, Progress: ProgressOf(partitions)}
	return after(mustPlan(t, facts), 1)
}

func mustPlan(t *testing.T, facts Facts) Checkpoint {
	t.Helper()
	plan, err := facts.Plan()
	if err != nil {
		t.Fatal(err)
	}
	return plan.Checkpoint
}

// unread lists what is left of a reread, without the shifts.
func unread(c Checkpoint) []Range {
	ranges := c.Ranges(c.Floor, c.Reread.Through)
	for i := range ranges {
		ranges[i].Shift = 0
	}
	return ranges
}

func TestRepairRereadsWhatEachPartitionHasLost(t *testing.T) {
	earlier := at(t, Checkpoint{}, Partition{left, 10, 20, 25}, Partition{right, 0, 500, 500})
	now := []Partition{{left, 10, 30, 35}, {right, 0, 500, 500}, {added, 7, 8, 9}}
	latest := at(t, earlier, now...)
	latest.Partitions = nil // as the broker keeps it
	accepted := Loss{AcceptedBefore: latest.Token + 1}

	for what, test := range map[string]struct {
		facts Facts
		want  []Range
	}{
		"some writes": {Facts{Stored: earlier}, []Range{{left, 20, 35, 0}, {added, 7, 9, 0}}},
		"everything":  {Facts{Loss: accepted}, []Range{{left, 10, 35, 0}, {right, 0, 500, 0}, {added, 7, 9, 0}}},
		"reset":       {Facts{Loss: Loss{AcceptedBefore: accepted.AcceptedBefore, Reset: true}}, nil},
	} {
		test.facts.Confirmed = latest
		test.facts.Progress = ProgressOf(now)
		if got := unread(mustPlan(t, test.facts)); !slices.Equal(got, test.want) {
			t.Errorf("%s: rereads %v, want %v", what, got, test.want)
		}
	}
}

func TestResetMovesTheOriginsForGood(t *testing.T) {
	latest := at(t, Checkpoint{}, Partition{left, 10, 20, 20})
	reset := mustPlan(t, Facts{
		Confirmed: latest,
		Loss:      Loss{AcceptedBefore: latest.Token + 1, Reset: true},
		Progress:  ProgressOf(latest.Partitions),
	})
	next := at(t, after(reset, 1), Partition{left, 10, 30, 30})
	if want := []Partition{{left, 20, 30, 30}}; !slices.Equal(next.Partitions, want) {
		t.Errorf("got %v, want %v", next.Partitions, want)
	}
}

func TestPositionsKeepTheirMeaningAsARereadAdvances(t *testing.T) {
	c := Checkpoint{Partitions: []Partition{{left, 0, 900, 903}, {right, 0, 5, 5}, {added, 0, 1, 4}}}
	c.Floor = 906
	c.Reread.Through = 912
	first := c
	want := []Range{{left, 901, 903, 6}, {added, 1, 3, 908}}
	if got := c.Ranges(907, 911); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	for floor := c.Floor; floor < first.Reread.Through; floor++ {
		c.Advance(floor, false)
		if got, want := c.Ranges(floor, 912), first.Ranges(floor, 912); !slices.Equal(got, want) {
			t.Errorf("from %d: got %v, want %v", floor, got, want)
		}
	}
}

func TestForkIsALossOnEitherBranchUntilItIsRepaired(t *testing.T) {
	base := after(Checkpoint{}, 100)
	if got := Latest(base, after(base, 40), Checkpoint{}); got.Number != 140 {
		t.Errorf("one series: got checkpoint %d", got.Number)
	}

	short, long := after(base, 1), after(base, 3)
	forked := Latest(short, long, base)
	for _, stored := range []Checkpoint{short, long, after(long, 5)} {
		facts := Facts{Stored: stored, Confirmed: forked}
		if plan, err := facts.Plan(); err != nil || !plan.Lost {
			t.Errorf("a store at %d: lost is %t, error %v", stored.Number, plan.Lost, err)
		}
	}
	repaired := after(forked, 1)
	if got := Latest(short, long, repaired); repaired.Lacks(&got) {
		t.Error("the fork is still seen after its repair")
	}

	long.RepairBegan = long.Number
	for _, stored := range []Checkpoint{short, long} {
		got := mustPlan(t, Facts{Stored: stored, Confirmed: Latest(short, long)}).ReapplyDue
		if lacksRepair := stored.Number == short.Number; got != lacksRepair {
			t.Errorf("a store at %d: ReapplyDue is %t", stored.Number, got)
		}
	}

	short.Unrepeatable = short.Number
	facts := Facts{Stored: long, Confirmed: Latest(short, long)}
	if _, err := facts.Plan(); err == nil || !strings.Contains(err.Error(), "cannot be read again") {
		t.Errorf("calls of Process on the other branch: %v", err)
	}
}

// A replica with no partition runs stored retries too, and cannot copy its checkpoints to the broker.
func TestCheckpointThatTheBrokerLacksIsFollowedByAnother(t *testing.T) {
	place := Partition{left, 10, 20, 20}
	confirmed := at(t, Checkpoint{}, place)
	facts := Facts{Stored: confirmed, Confirmed: confirmed, Progress: ProgressOf([]Partition{place})}
	if facts.NeedsCheckpoint() {
		t.Error("a checkpoint is needed although the broker has the latest")
	}
	facts.Stored = at(t, confirmed, place)
	if !facts.NeedsCheckpoint() {
		t.Error("no checkpoint is needed although the broker lacks the latest")
	}
}
