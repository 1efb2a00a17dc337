package kafkabus

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/lastword/lastword/internal/checkpoint"
)

// Checkpoints are kept in the metadata of the group's commits, which needs no further topic or permission.
// A replica can commit only its own partitions, so each has a copy, and the latest of them all counts.
// A record's position in its partition is its offset plus one.

// shardWitness implements checkpoint.Witness for one shard of the handler. For the first, count does not matter.
type shardWitness struct {
	sub          *subscription
	shard, count int
}

// shardCheckpoint is a checkpoint on its way into a commit.
type shardCheckpoint struct {
	checkpoint.Checkpoint
	shard, count int
}

func (w shardWitness) LoadCheckpoint(ctx context.Context) (_ checkpoint.Checkpoint, revision uint64, _ error) {
	var copies []checkpoint.Checkpoint
	err := w.sub.eachCommit(ctx, func(_ kadm.Offset, note *checkpoint.Note) {
		copies = append(copies, note.OfShard(w.shard, w.count))
	})
	return checkpoint.Latest(copies...), 0, err
}

// SaveCheckpoint saves nothing while the replica has no partition, since its acknowledgements then move no offset.
func (w shardWitness) SaveCheckpoint(ctx context.Context, c checkpoint.Checkpoint, _ uint64) error {
	return w.sub.commitPatiently(ctx, &shardCheckpoint{c, w.shard, w.count})
}

var _ checkpoint.ShardKeeper = (*subscription)(nil)

// WitnessOfShard implements checkpoint.ShardKeeper.
func (s *subscription) WitnessOfShard(shard, count int) checkpoint.Witness {
	return shardWitness{s, shard, count}
}

// LoadCheckpoint implements checkpoint.Witness.
func (s *subscription) LoadCheckpoint(ctx context.Context) (_ checkpoint.Checkpoint, revision uint64, _ error) {
	return shardWitness{sub: s}.LoadCheckpoint(ctx)
}

// SaveCheckpoint implements checkpoint.Witness.
func (s *subscription) SaveCheckpoint(ctx context.Context, c checkpoint.Checkpoint, revision uint64) error {
	return shardWitness{sub: s}.SaveCheckpoint(ctx, c, revision)
}

// Progress implements checkpoint.Queue.
func (s *subscription) Progress(ctx context.Context) (checkpoint.Progress, error) {
	var partitions []checkpoint.Partition
	var notes []checkpoint.Note
	err := s.eachCommit(ctx, func(commit kadm.Offset, note *checkpoint.Note) {
		partitions = append(partitions, checkpoint.Partition{
			ID:     s.checkpointID(partitionID{commit.Topic, commit.Partition}),
			Origin: note.Origin, Floor: uint64(commit.At), Through: note.Through,
		})
		notes = append(notes, *note)
	})
	progress := checkpoint.ProgressOf(partitions)
	progress.Notes = notes
	return progress, err
}

// eachCommit calls use with the group's commits for the subscription's topics, in a fixed order.
func (s *subscription) eachCommit(ctx context.Context, use func(kadm.Offset, *checkpoint.Note)) error {
	commits, err := kadm.NewClient(s.client).FetchOffsets(ctx, s.group)
	if err := cmp.Or(err, commits.Error()); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return fmt.Errorf("read the offsets of group %s: %w", s.group, err)
	}
	for _, commit := range commits.Sorted() {
		topicID, isConsumed := s.topicIDs[commit.Topic]
		note := parseNote(&commit.Metadata)
		if isConsumed && commit.At >= 0 && !note.isOfAnotherTopic(topicID) {
			use(commit.Offset, new(s.ownNote(note, commit.At)))
		}
	}
	return nil
}

// ownNote returns the handler's note at a committed offset. If another program committed that, the handler begins there.
func (s *subscription) ownNote(note commitNote, offset int64) checkpoint.Note {
	at := uint64(offset)
	if note.Handler != s.handler {
		return checkpoint.Note{Handler: s.handler, Origin: at, Through: at}
	}
	note.Origin = min(note.Origin, at)
	note.Through = max(note.Through, at)
	return note.Note
}

// nextNote returns the note for a partition's next commit, with the checkpoint c unless that is nil. The caller holds s.mu.
func (s *subscription) nextNote(p *partition, c *shardCheckpoint) checkpoint.Note {
	note := p.note
	note.Name = s.newName
	note.Through = max(note.Through, uint64(p.next.Offset))
	if c == nil {
		return note
	}
	note.SetOfShard(c.shard, c.count, &c.Checkpoint)
	if c.shard > 0 { // the origin is that of them all
		return note
	}
	id := s.checkpointID(p.id)
	for _, stored := range c.Partitions {
		if stored.ID == id { // a reset moves the origin
			note.Origin = max(note.Origin, stored.Origin)
		}
	}
	return note
}

// checkpointID adds the topic's ID to its name, since the offsets of a topic that is made again name other records.
func (s *subscription) checkpointID(id partitionID) checkpoint.PartitionID {
	return checkpoint.PartitionID{Topic: s.topicKeys[id.topic], Number: id.number}
}

func topicKeys(ids map[string]kadm.TopicID) map[string]string {
	keys := map[string]string{}
	for topic, id := range ids {
		keys[topic] = topic + " " + id.String()
	}
	return keys
}
