package natsbus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/internal/subject"
)

// Consumer describes a durable consumer for [Broker.Source] to make.
type Consumer struct {
	// Subjects are those to consume, all from one stream. With none, it is the
	// whole of Stream.
	Subjects []string

	// Stream defaults to the one that takes the first subject.
	Stream string

	// Start is where to begin when the consumer is first made. It is required,
	// because it cannot be changed afterwards. A consumer that has been deleted
	// is made again so that it skips nothing, whatever its Start.
	Start Start

	// Durable is the consumer's name. The default is the handler's.
	Durable string

	// AckWait is how long a crashed replica's messages wait to be delivered
	// again. It does not limit a run. The default is 30 seconds.
	AckWait time.Duration
}

// Start is a position in a stream.
type Start struct {
	stated   bool
	policy   jetstream.DeliverPolicy
	sequence uint64
	time     *time.Time
}

// FromFirst starts with the oldest message that the stream holds.
func FromFirst() Start { return Start{stated: true, policy: jetstream.DeliverAllPolicy} }

// FromNow starts with the next message to be published.
func FromNow() Start { return Start{stated: true, policy: jetstream.DeliverNewPolicy} }

// FromSequence starts at a sequence number of the stream.
func FromSequence(n uint64) Start {
	return Start{stated: true, policy: jetstream.DeliverByStartSequencePolicy, sequence: n}
}

// FromTime starts with the first message that the stream stored at or after t.
func FromTime(t time.Time) Start {
	return Start{stated: true, policy: jetstream.DeliverByStartTimePolicy, time: &t}
}

// Source returns a source that makes its durable consumer when a handler starts
// on it, or goes on from where that consumer had got to.
func (b *Broker) Source(c Consumer) bus.Source {
	c.Subjects = slices.Clone(c.Subjects)
	return &source{b, func(ctx context.Context, handler string) (jetstream.Consumer, error) {
		return b.durable(ctx, c, handler)
	}}
}

// SourceFrom returns a source on a pull consumer that you manage. It must have
// explicit acknowledgement and no MaxDeliver, and should have a MaxAckPending
// of -1, because messages that wait for a retry or a checkpoint count as pending.
func (b *Broker) SourceFrom(consumer jetstream.Consumer) bus.Source {
	return &source{b, func(context.Context, string) (jetstream.Consumer, error) { return consumer, nil }}
}

type source struct {
	*Broker
	consumer func(ctx context.Context, handler string) (jetstream.Consumer, error)
}

func (s *source) Subscribe(ctx context.Context, subscriber bus.Subscriber) (bus.Subscription, error) {
	for trouble := new(outage); ; pause(ctx, trouble.failures) {
		denied := watchDenials(s.js.Conn())
		subscription, err := s.subscribe(ctx, subscriber.Handler, subscriber.Log)
		denial := cmp.Or(denied.of(apiPrefix(s.js.Options())), denied.of("Subscription to"))
		if denial != nil && errors.Is(err, context.DeadlineExceeded) {
			return nil, fmt.Errorf("natsbus: %w; allow this NATS user that subject", denial)
		}
		mayBeMistaken := isNotFound(err) && s.js.Conn().ConnectedClusterName() != ""
		if trouble.isGone(mayBeMistaken) || !mayBeMistaken && !isOutage(err) || ctx.Err() != nil {
			return subscription, err
		}
		if trouble.failures++; trouble.failures == 1 {
			subscriber.Log.Warn("the broker, or its JetStream, does not answer or is not ready; retrying", "error", err)
		}
	}
}

func (s *source) subscribe(ctx context.Context, handler string, log *slog.Logger) (bus.Subscription, error) {
	if conn := s.js.Conn(); !conn.IsConnected() && !conn.IsClosed() {
		return nil, nats.ErrDisconnected
	}
	ctx, cancel := withoutDeadline(ctx)
	defer cancel()
	consumer, err := s.consumer(ctx, handler)
	if err != nil {
		return nil, fmt.Errorf("natsbus: %w", err)
	}
	info, err := consumer.Info(ctx)
	if err != nil {
		return nil, fmt.Errorf("natsbus: read the consumer's settings: %w", err)
	}
	if err := s.prepare(ctx, handler, info.Stream, info.Name, &info.Config); err != nil {
		return nil, fmt.Errorf("natsbus: consumer %s of stream %s: %w", info.Name, info.Stream, err)
	}
	if most := info.Config.MaxAckPending; most > 0 {
		log.Warn("the consumer stalls whenever MaxAckPending messages are waiting for a retry or for the store to sync; -1 avoids that",
			"consumer", info.Name, "max_ack_pending", most)
	}
	// This follows the consumer's info, so a stream that is replaced in between shows as a replaced consumer.
	input, err := s.js.Stream(ctx, info.Stream)
	if err != nil {
		return nil, fmt.Errorf("natsbus: read the stream's settings: %w", err)
	}
	return newSubscription(s.consumerWitness(handler, info.Stream, info.Name), input.CachedInfo(), consumer, info, log), nil
}

// prepare refuses a consumer that a handler could not safely use, and makes the
// streams that the handler needs. The consumer need not exist yet.
func (b *Broker) prepare(ctx context.Context, handler, streamName, consumerName string, config *jetstream.ConsumerConfig) error {
	stream, err := b.js.Stream(ctx, streamName)
	if err != nil {
		return err
	}
	input := stream.CachedInfo().Config
	if err := refuseSettings(&input, config); err != nil {
		return err
	}
	announcements := bus.AnomaliesSubjectPrefix + "." + handler + ".*"
	if len(input.Subjects) > 0 && subject.Overlaps(announcements, input.Subjects) && subject.Overlaps(announcements, filters(config)) {
		return fmt.Errorf("it would receive the handler's own announcements (%s), and each could open another case", announcements)
	}
	if err := b.checkPermissions(ctx, streamName, consumerName); err != nil {
		return err
	}
	b.replicas.Store(int64(input.Replicas))
	if err := b.checkWitness(ctx, b.consumerWitness(handler, streamName, consumerName)); err != nil {
		return err
	}
	return b.ensure(ctx, &b.anomalies, announcements)
}

func filters(c *jetstream.ConsumerConfig) []string {
	if c.FilterSubject != "" {
		return []string{c.FilterSubject}
	}
	return c.FilterSubjects
}

func (b *Broker) durable(ctx context.Context, c Consumer, handler string) (jetstream.Consumer, error) {
	switch {
	case !c.Start.stated:
		return nil, errors.New("Consumer.Start is required: FromFirst(), FromNow(), FromTime(t) or FromSequence(n)")
	case c.Stream == "" && len(c.Subjects) == 0:
		return nil, errors.New("Consumer.Subjects or Consumer.Stream is required")
	case c.AckWait != 0 && c.AckWait < 100*time.Millisecond:
		return nil, fmt.Errorf("Consumer.AckWait is %s, and must be at least 100ms", c.AckWait)
	}
	stream, err := b.streamOf(ctx, c)
	if err != nil {
		return nil, err
	}

	name, streamName := cmp.Or(c.Durable, handler), stream.CachedInfo().Config.Name
	consumer, err := stream.Consumer(ctx, name)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		// Refuse before creating: an unused consumer makes an interest stream keep
		// every message, and fixes a start and subjects that may be the mistake.
		config := c.config(name)
		if err := b.prepare(ctx, handler, streamName, name, &config); err != nil {
			return nil, fmt.Errorf("consumer %s of stream %s: %w", name, streamName, err)
		}
		if err := b.resume(ctx, handler, stream.CachedInfo(), &config); err != nil {
			return nil, err
		}
		consumer, err = stream.CreateConsumer(ctx, config)
	}
	if errors.Is(err, jetstream.ErrConsumerExists) { // another replica was quicker
		consumer, err = stream.Consumer(ctx, name)
	}
	if err != nil {
		return nil, fmt.Errorf("find or create consumer %s: %w", name, err)
	}

	// Changing the subjects here would let an old replica, restarted during a
	// deployment, change them back and skip messages.
	config := consumer.CachedInfo().Config
	if has := filters(&config); !slices.Equal(slices.Sorted(slices.Values(has)), slices.Sorted(slices.Values(c.Subjects))) {
		return nil, fmt.Errorf("consumer %s exists for the subjects %q, not %q; edit it, or set Consumer.Durable to a new name", name, has, c.Subjects)
	}
	if c.AckWait != 0 && c.AckWait != config.AckWait {
		config.AckWait = c.AckWait
		return stream.UpdateConsumer(ctx, config)
	}
	return consumer, nil
}

// streamOf checks each subject, since the server accepts a filter that can never match.
func (b *Broker) streamOf(ctx context.Context, c Consumer) (stream jetstream.Stream, err error) {
	if c.Stream != "" {
		if stream, err = b.js.Stream(ctx, c.Stream); err != nil {
			return nil, fmt.Errorf("stream %s: %w", c.Stream, err)
		}
	} else if stream, err = b.streamFor(ctx, c.Subjects[0]); err != nil {
		return nil, fmt.Errorf("find the stream that takes %q: %w", c.Subjects[0], err)
	}
	config := stream.CachedInfo().Config
	ownSubjectsOnly := config.Mirror == nil && len(config.Sources) == 0 && config.SubjectTransform == nil
	for _, s := range c.Subjects {
		if ownSubjectsOnly && !subject.Overlaps(s, config.Subjects) {
			return nil, fmt.Errorf("stream %s does not take %q, only %q", config.Name, s, config.Subjects)
		}
	}
	return stream, nil
}

func (c Consumer) config(name string) jetstream.ConsumerConfig {
	config := jetstream.ConsumerConfig{
		Durable:       name,
		DeliverPolicy: c.Start.policy,
		OptStartSeq:   c.Start.sequence,
		OptStartTime:  c.Start.time,
		AckPolicy:     jetstream.AckExplicitPolicy,
		AckWait:       c.AckWait,
		MaxDeliver:    -1,
		MaxAckPending: -1,
	}
	if len(c.Subjects) == 1 {
		config.FilterSubject = c.Subjects[0]
	} else {
		config.FilterSubjects = c.Subjects
	}
	return config
}
