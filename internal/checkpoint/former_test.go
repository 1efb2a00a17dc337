package checkpoint_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
)

func twoPartitions(first, second uint64) []checkpoint.Partition {
	return []checkpoint.Partition{
		{ID: checkpoint.PartitionID{Topic: "t", Number: 0}, Floor: first, Through: first},
		{ID: checkpoint.PartitionID{Topic: "t", Number: 1}, Floor: second, Through: second},
	}
}

// afterTwoLosses returns the facts of a new shard. Each former one has gone further back in another partition.
func afterTwoLosses(mode rule.Mode, shard int) checkpoint.Facts {
	facts := checkpoint.Facts{
		Stored: checkpoint.Checkpoint{Number: 1, Inherited: true}, Mode: mode, Shard: shard,
		Progress: checkpoint.ProgressOf(twoPartitions(10, 10)),
	}
	for _, partitions := range [][]checkpoint.Partition{twoPartitions(2, 9), twoPartitions(8, 3)} {
		stored := checkpoint.Checkpoint{Partitions: partitions}.Append(1, &facts.Loss)
		facts.LostFormer = append(facts.LostFormer, checkpoint.Former{Stored: stored, Confirmed: stored.Append(2, &facts.Loss)})
	}
	return facts
}

func TestNewShardRereadsAllThatAnyFormerOneLacked(t *testing.T) {
	for _, facts := range []checkpoint.Facts{afterTwoLosses(rule.Latest, 0), afterTwoLosses(rule.Once, 1)} {
		plan, err := facts.Plan()
		next := &plan.Checkpoint
		var got []uint64
		for _, r := range next.Ranges(next.Floor, next.Reread.Through) {
			got = append(got, r.After, r.Through)
		}
		if err != nil || !plan.Lost || !next.Reread.Blocking || !slices.Equal(got, []uint64{2, 10, 3, 10}) {
			t.Errorf("shard %d rereads %v: %+v, %v", facts.Shard, got, plan, err)
		}
	}
}

func TestFirstShardRefusesWhatAFormerOneWouldHave(t *testing.T) {
	facts := afterTwoLosses(rule.Once, 0)
	if _, err := facts.Plan(); !errors.Is(err, storage.ErrBehind) {
		t.Errorf("it got %v", err)
	}
}
