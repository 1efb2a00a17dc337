package kafkabus_test

import (
	"testing"

	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/testing/kafkaenv"
	"github.com/lastword/lastword/internal/testing/testenv"
)

func TestShardsGoDownAndAreRepairedOneByOne(t *testing.T) {
	newLossyService(t, handler.Config{}).TestShards(true)
}

func TestDivertedRecordsAreReadAgainIfTheirHostGoesBack(t *testing.T) {
	newLossyService(t, handler.Config{}).TestHostGoesBack()
}

// They have never run, so they open no cases.
func TestDivertedCommandsRunAfterTheirHostIsRecovered(t *testing.T) {
	newLossyService(t, handler.Config{Mode: handler.Once}).TestHostIsEmptied()
}

func TestDivertedRecordsAreReadAgainIfTheirOwnShardGoesBack(t *testing.T) {
	newLossyService(t, handler.Config{}).TestHomeGoesBack()
}

func TestCheckpointsOfTheMostShardsFitInACommit(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkaenv.New(t), 1)
	r.produceValues(0, "a")
	m := r.join()
	m.await("a").Ack()

	saved := make([]checkpoint.Checkpoint, format.MaxShards)
	witnesses := []checkpoint.Witness{m.Monitored.(checkpoint.Witness)}
	for shard := range saved {
		if shard > 0 {
			witnesses = append(witnesses, m.Monitored.(checkpoint.ShardKeeper).WitnessOfShard(shard, format.MaxShards))
		}
		for range 100 + shard { // more than are remembered
			saved[shard] = saved[shard].Append(1, new(checkpoint.Loss))
		}
		testenv.Eventually(t, "it is saved", func() bool { return witnesses[shard].SaveCheckpoint(t.Context(), saved[shard], 0) == nil })
	}
	for shard, witness := range witnesses {
		loaded, _, err := witness.LoadCheckpoint(t.Context())
		testenv.Must(t, err)
		if loaded.Number != saved[shard].Number || !loaded.Follows(&saved[shard]) {
			t.Errorf("shard %d has checkpoint %d, want %d", shard, loaded.Number, saved[shard].Number)
		}
	}

	offsets, err := r.admin.FetchOffsets(t.Context(), r.group)
	testenv.Must(t, err)
	const kafkaLimit, longerNamesAndOffsets = 4096, 256
	if commit, _ := offsets.Lookup(r.topic, 0); len(commit.Metadata) > kafkaLimit-longerNamesAndOffsets {
		t.Errorf("the metadata is %d bytes", len(commit.Metadata))
	}
}
