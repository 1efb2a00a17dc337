package checkpoint_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/storage"
)

func TestOnlyAHostsLatestNoteSaysWhatItKeeps(t *testing.T) {
	keeps := checkpoint.Checkpoint{Diverted: storage.OnlyShard(15)}.Append(1, new(checkpoint.Loss))
	notes := make([]checkpoint.Note, 2)
	notes[0].SetOfShard(3, 16, &keeps)
	if got := checkpoint.DivertedIn(notes, 16).String(); got != "15" {
		t.Errorf("messages are kept for %q", got)
	}

	keepsNone := keeps.Append(2, new(checkpoint.Loss))
	keepsNone.Diverted = 0
	notes[1].SetOfShard(3, 16, &keepsNone)
	if got := checkpoint.DivertedIn(notes, 16); got != 0 {
		t.Errorf("messages are still kept for %q", got)
	}
}

func TestRereadOfDivertedMessagesBeginsWhereTheOutageDid(t *testing.T) {
	for _, test := range []struct {
		before []checkpoint.Partition
		want   []uint64
	}{
		{twoPartitions(2, 9), []uint64{2, 10, 9, 10}},
		{twoPartitions(2, 9)[:1], []uint64{2, 10, 0, 10}}, // a partition has been added meanwhile
		{nil, []uint64{0, 10, 0, 10}},                     // the shard was down from the start
	} {
		facts := checkpoint.Facts{HoldsFloor: true, Progress: checkpoint.ProgressOf(twoPartitions(10, 10))}
		if test.before != nil {
			facts.Stored = checkpoint.Checkpoint{Partitions: test.before}.Append(1, &facts.Loss)
		}
		plan, err := facts.Plan()
		next := &plan.Checkpoint
		hasBegun := next.RereadDiverted()
		var got []uint64
		for _, r := range next.Ranges(next.Floor, next.Reread.Through) {
			got = append(got, r.After, r.Through)
		}
		if err != nil || !hasBegun || next.Reread.AfterLoss || !slices.Equal(got, test.want) {
			t.Errorf("it rereads %v, want %v: %+v, %v", got, test.want, plan, err)
		}
		if next.RereadDiverted() {
			t.Error("a second reread has replaced the first")
		}
		if reason := next.Unreadable().Reason; !strings.Contains(reason, "another shard has lost") {
			t.Errorf("if the stream has dropped them, it says %q", reason)
		}
	}
}
