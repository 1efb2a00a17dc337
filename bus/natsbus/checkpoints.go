package natsbus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/storage"
)

// CheckpointsStream is created to keep one small message for each consumer, by which a handler
// notices that its store has lost data, and a deleted consumer goes on from where it was.
const CheckpointsStream = "LASTWORD_CHECKPOINTS"

// It is outside "lastword.>", which a stream of announcements may have taken.
const checkpointsSubjectPrefix = "lastword_checkpoints"

// checkpointKeeper lets a handler's Maintain, and the doctor, reach a Broker's checkpoints.
type checkpointKeeper = checkpoint.Keeper

func (b *Broker) newWitness(series string) *witness {
	return &witness{broker: b, subject: checkpointsSubjectPrefix + "." + series}
}

func (b *Broker) consumerWitness(handler, stream, consumer string) *witness {
	return b.newWitness(handler + "." + stream + "." + consumer)
}

var _ checkpoint.ShardKeeper = (*subscription)(nil)

func (s *subscription) WitnessOfShard(shard, count int) checkpoint.Witness {
	return &witness{broker: s.broker, subject: storage.ShardNamespace(s.subject, shard, count)}
}

// witness keeps a checkpoint as the last message on a subject. Its revision is that message's sequence number.
type witness struct {
	broker  *Broker
	subject string
	stream  jetstream.Stream // nil until it has been found
}

func (w *witness) LoadCheckpoint(ctx context.Context) (c checkpoint.Checkpoint, revision uint64, err error) {
	if !w.broker.js.Conn().IsConnected() {
		return c, 0, nats.ErrDisconnected
	}
	ctx, cancel := withoutDeadline(ctx)
	defer cancel()
	denied := watchDenials(w.broker.js.Conn())
	if w.stream == nil {
		w.stream, err = w.broker.checkpointsStream(ctx)
		if err != nil {
			return c, 0, denied.explain(err, CheckpointsStream)
		}
	}
	stored, err := w.stream.GetLastMsgForSubject(ctx, w.subject)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return c, 0, nil
	}
	if err != nil {
		w.stream = nil // it may have been deleted
		err = denied.explain(err, CheckpointsStream)
		return c, 0, fmt.Errorf("read %s from stream %s: %w", w.subject, CheckpointsStream, err)
	}
	if err := json.Unmarshal(stored.Data, &c); err != nil {
		return c, 0, fmt.Errorf("the message on %s is no checkpoint; purge that subject: %w", w.subject, err)
	}
	return c, stored.Sequence, nil
}

func (w *witness) SaveCheckpoint(ctx context.Context, c checkpoint.Checkpoint, revision uint64) error {
	const wrongLastSequence, writeInFlight = 10071, 10164
	body, err := json.Marshal(c)
	if err != nil {
		return err
	}
	ctx, cancel := withoutDeadline(ctx)
	defer cancel()
	denied := watchDenials(w.broker.js.Conn())
	_, err = w.broker.js.Publish(ctx, w.subject, body, jetstream.WithExpectLastSequencePerSubject(revision))
	if hasCode(err, wrongLastSequence, writeInFlight) {
		return checkpoint.ErrOvertaken
	}
	if errors.Is(err, jetstream.ErrNoStreamResponse) {
		return fmt.Errorf("publish %s: %w; unless stream %s is down, let %s.> through any leaf node or account import",
			w.subject, err, CheckpointsStream, checkpointsSubjectPrefix)
	}
	if err != nil {
		return fmt.Errorf("publish %s: %w", w.subject, denied.explain(err, w.subject))
	}
	return nil
}

// checkWitness refuses a user who may not read checkpoints, or publish them. It stores nothing.
func (b *Broker) checkWitness(ctx context.Context, w *witness) error {
	if _, _, err := w.LoadCheckpoint(ctx); err != nil {
		return err
	}
	return b.checkMayPublish(ctx, w.subject)
}

func (b *Broker) checkMayPublish(ctx context.Context, checkpointSubject string) error {
	probe := nats.NewMsg(checkpointSubject)
	probe.Header.Set(jetstream.ExpectedStreamHeader, "none") // so that the stream refuses it
	return withRemedy(b.tryPublishMsg(ctx, probe), checkpointsSubjectPrefix+".>")
}

// checkpointsStream finds the stream, or creates it with as many replicas as the consumed stream has.
func (b *Broker) checkpointsStream(ctx context.Context) (jetstream.Stream, error) {
	replicas := max(int(b.replicas.Load()), 1)
	stream, err := b.js.Stream(ctx, CheckpointsStream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = b.createStream(ctx, 1<<20, jetstream.StreamConfig{
			Name:              CheckpointsStream,
			Description:       "Lastword's checkpoints",
			Subjects:          []string{checkpointsSubjectPrefix + ".>"},
			MaxMsgsPerSubject: 1,
			Replicas:          replicas,
		})
	}
	if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) { // another service was quicker
		stream, err = b.js.Stream(ctx, CheckpointsStream)
	}
	if err != nil {
		return nil, fmt.Errorf("find or create stream %s: %w", CheckpointsStream, err)
	}

	// Acknowledgements wait for this stream, so it should survive whatever the consumed one does.
	if config := stream.CachedInfo().Config; config.Replicas < replicas {
		config.Replicas = replicas
		_, _ = b.js.UpdateStream(ctx, config) // it works as it is, and the next start tries again
	}
	return stream, nil
}
