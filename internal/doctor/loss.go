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
	return worstOfShards(ctx, ns, func(shard *state.Namespace) (finding.Finding, error) {
		var confirmed checkpoint.Checkpoint
		_, err := d.JetStream.Stream(ctx, natsbus.CheckpointsStream) // which loading would create
		if err == nil {
			witness := checkpoint.WitnessOf(natsbus.New(d.JetStream), seriesOf(shard, ns.Origin+"."+name))
			confirmed, _, err = witness.LoadCheckpoint(ctx)
		}
		if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
			return finding.Finding{}, err
		}
		return compareCheckpoints(ctx, shard, name, confirmed)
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
	return worstOfShards(ctx, ns, func(shard *state.Namespace) (finding.Finding, error) {
		var copies []checkpoint.Checkpoint
		for _, note := range notes {
			copies = append(copies, note.OfShard(shard.Shard, shard.Schema.ShardCount()))
		}
		return compareCheckpoints(ctx, shard, string(Kafka)+"/"+group.name, checkpoint.Latest(copies...))
	})
}

// queueCheckpoints compares the store with what has been acknowledged in a queue of RabbitMQ.
func (d *Doctor) queueCheckpoints(ctx context.Context, ns *state.Namespace, queue string) (finding.Finding, error) {
	return worstOfShards(ctx, ns, func(shard *state.Namespace) (finding.Finding, error) {
		stream := amqpcheck.CheckpointsStream(ns.Origin, seriesOf(shard, queue))
		confirmed, err := d.lastCheckpointIn(ctx, stream)
		if err != nil && !isNotFound(err) {
			return lostData.Found(finding.Skipped, fmt.Sprintf("the stream %s cannot be read: %v", stream, err),
				"let this user read it"), nil
		}
		return compareCheckpoints(ctx, shard, string(RabbitMQ)+"/"+queue, confirmed)
	})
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

// compareCheckpoints judges the store by the broker's checkpoint of a queue, as a replica would.
func compareCheckpoints(
	ctx context.Context, ns *state.Namespace, name string, confirmed checkpoint.Checkpoint,
) (finding.Finding, error) {
	state, err := ns.CheckpointState(ctx, name)
	if err != nil {
		return finding.Finding{}, err
	}

	switch stored := &state.Latest; {
	case stored.Lacks(&confirmed) && state.Loss.Accepts(confirmed.Token):
		return lostData.Found(finding.Warning,
			"the store was reset, restored or recovered after "+name+" last ran", "start the service"), nil
	case stored.Lacks(&confirmed):
		return lostData.Found(finding.Problem, "the store has lost messages that "+name+" has acknowledged",
			"if it is the wrong store or can be brought back, do that; otherwise start the service, "+
				"which repairs it from the stream or says why it cannot"), nil
	case stored.Reread.Pending():
		return lostData.Found(finding.Warning, name+" has yet to read again its "+stored.ToReread(),
			"keep the service running until it has done so"), nil
	case confirmed.Number == 0:
		return lostData.Found(finding.Skipped, "the broker has no checkpoint of "+name,
			"start the service, which writes one"), nil
	}
	return lostData.Passed("the store has all that %s has acknowledged", name), nil
}
