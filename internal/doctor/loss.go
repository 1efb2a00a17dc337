package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lastword/lastword/bus/natsbus"
	"github.com/lastword/lastword/internal/amqpcheck"
	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/finding"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
)

const lostData = finding.Check("lost data")

// refusal finds a problem in a handler that refuses to run until an operator acts.
func refusal(ctx context.Context, ns *state.Namespace) ([]finding.Finding, error) {
	reason, err := ns.Refusal(ctx)
	if err != nil || reason == "" {
		return nil, err
	}
	return []finding.Finding{
		lostData.Found(finding.Problem, "the handler refuses to run: "+ns.NameShard(reason), checkpoint.Remedy(ns.Name)),
	}, nil
}

// checkpoints compares the store with what a JetStream consumer has acknowledged.
func (d *Doctor) checkpoints(ctx context.Context, ns *state.Namespace, q queue) (finding.Finding, error) {
	name := q.stream + "." + q.consumer
	return compareCheckpoints(ctx, ns, name, func(shard, count int) (confirmed checkpoint.Checkpoint, _ error) {
		_, err := d.JetStream.Stream(ctx, natsbus.CheckpointsStream) // which loading would create
		if err == nil {
			series := storage.ShardNamespace(ns.Origin+"."+name, shard, count)
			confirmed, _, err = checkpoint.WitnessOf(natsbus.New(d.JetStream), series).LoadCheckpoint(ctx)
		}
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return confirmed, nil
		}
		return confirmed, err
	})
}

// groupCheckpoints compares the store with what a Kafka group has committed.
func groupCheckpoints(ctx context.Context, ns *state.Namespace, group *kafkaGroup) (finding.Finding, error) {
	var notes []checkpoint.Note
	for _, commit := range group.committed.Sorted() {
		var note checkpoint.Note
		isNote := json.Unmarshal([]byte(commit.Metadata), &note) == nil
		if isNote && note.Handler == ns.Origin && slices.Contains(group.topics, commit.Topic) {
			notes = append(notes, note)
		}
	}
	return compareCheckpoints(ctx, ns, string(Kafka)+"/"+group.name, func(shard, count int) (checkpoint.Checkpoint, error) {
		return checkpoint.LatestIn(notes, shard, count), nil
	})
}

// queueCheckpoints compares the store with what has been acknowledged in a queue of RabbitMQ.
func (d *Doctor) queueCheckpoints(ctx context.Context, ns *state.Namespace, queue string) (finding.Finding, error) {
	var unreadable error
	compared, err := compareCheckpoints(ctx, ns, string(RabbitMQ)+"/"+queue, func(shard, count int) (checkpoint.Checkpoint, error) {
		stream := amqpcheck.CheckpointsStream(ns.Origin, storage.ShardNamespace(queue, shard, count))
		confirmed, err := d.lastCheckpointIn(ctx, stream)
		if err != nil && !isNotFound(err) {
			unreadable = fmt.Errorf("the stream %s cannot be read: %w", stream, err)
		}
		return confirmed, nil
	})
	if err == nil && unreadable != nil && (compared.Level == finding.OK || compared.Level == finding.Skipped) {
		return lostData.Found(finding.Skipped, unreadable.Error(), "let this user read it"), nil
	}
	return compared, err
}

// lastCheckpointIn reads the first entry of a stream's last chunk, which at worst is a moment old.
func (d *Doctor) lastCheckpointIn(ctx context.Context, stream string) (checkpoint.Checkpoint, error) {
	const patience = 10 * time.Second // nothing says that a stream is empty
	channel, err := d.RabbitMQ.Channel()
	if err != nil {
		return checkpoint.Checkpoint{}, err
	}
	defer func() { _ = channel.Close() }() // nothing was sent on it
	if err := channel.Qos(1, 0, false); err != nil {
		return checkpoint.Checkpoint{}, err
	}
	entries, err := channel.Consume(stream, "", false, false, false, false, amqp.Table{"x-stream-offset": "last"})
	if err != nil {
		return checkpoint.Checkpoint{}, err
	}
	select {
	case entry := <-entries:
		return checkpoint.Unpack(entry.Body), nil
	case <-time.After(patience):
		return checkpoint.Checkpoint{}, nil
	case <-ctx.Done():
		return checkpoint.Checkpoint{}, ctx.Err()
	}
}

// brokersCopy returns the broker's checkpoint of a queue for one of count shards, or zero if it has none.
type brokersCopy func(shard, count int) (checkpoint.Checkpoint, error)

// compareCheckpoints judges each shard by the broker's checkpoints of a queue, as a replica would.
func compareCheckpoints(ctx context.Context, ns *state.Namespace, queue string, copyOf brokersCopy) (finding.Finding, error) {
	return worstOfShards(ctx, ns, func(shard *state.Namespace) (finding.Finding, error) {
		confirmed, err := copyOf(shard.Shard, shard.Schema.ShardCount())
		if err != nil {
			return finding.Finding{}, err
		}
		stored, err := shard.CheckpointState(ctx, queue)
		if err != nil {
			return finding.Finding{}, err
		}
		if shard.Shard == 0 && stored.Latest.Inherited {
			if found, isLost, err := compareFormer(ctx, shard, queue, &stored.Loss, copyOf); isLost || err != nil {
				return found, err
			}
		}
		return compareShard(queue, &stored, &confirmed), nil
	})
}

// compareFormer is for shard 0, until the first start after a change in the number of shards: see checkpoint.Former.
func compareFormer(
	ctx context.Context, ns *state.Namespace, queue string, loss *checkpoint.Loss, copyOf brokersCopy,
) (worst finding.Finding, isLost bool, _ error) {
	series, _, err := ns.FormerShards(ctx, queue)
	if err != nil {
		return worst, false, err
	}
	for _, former := range series {
		if !former.IsLost() { // otherwise a replica has found that, and the broker's copy may have been replaced
			if former.Confirmed, err = copyOf(former.Shard, former.Count); err != nil {
				return worst, false, err
			}
		}
		if former.IsLost() && worst.Level != finding.Problem {
			isLost = true
			worst = lossFinding(queue, loss, &former.Confirmed)
			worst.Text += fmt.Sprintf(", in what was shard %d of %d before the migration", former.Shard, former.Count)
		}
	}
	return worst, isLost, nil
}

func compareShard(queue string, stored *state.CheckpointState, confirmed *checkpoint.Checkpoint) finding.Finding {
	const keepRunning = "keep the service running until it has done so"
	switch latest := &stored.Latest; {
	case latest.Lacks(confirmed):
		return lossFinding(queue, &stored.Loss, confirmed)
	case latest.Reread.Pending():
		return lostData.Found(finding.Warning, queue+" has yet to read again its "+latest.ToReread(), keepRunning)
	case latest.LostDiverted != 0:
		text := fmt.Sprintf("%s has yet to read again the messages that were kept for shard %s", queue, latest.LostDiverted)
		return lostData.Found(finding.Warning, text, keepRunning)
	case confirmed.Number == 0:
		return lostData.Found(finding.Skipped, "the broker has no checkpoint of "+queue, "start the service, which writes one")
	}
	return lostData.Passed("the store has all that %s has acknowledged", queue)
}

// lossFinding is for a store that lacks the broker's checkpoint.
func lossFinding(queue string, loss *checkpoint.Loss, confirmed *checkpoint.Checkpoint) finding.Finding {
	if loss.Accepts(confirmed.Token) {
		return lostData.Found(finding.Warning, "the store was reset, restored or recovered after "+queue+" last ran", "start the service")
	}
	return lostData.Found(finding.Problem, "the store has lost messages that "+queue+" has acknowledged",
		"if it is the wrong store or can be brought back, do that; otherwise start the service, "+
			"which repairs it from the stream or says why it cannot")
}
