package natsbus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/internal/subject"
)

// Consumer describes a durable consumer for [Broker.Source] to make.
type Consumer struct {
	// Subjects are those to consume, all from one stream. With none, it is the
	// whole of Stream. If they are those of announcements or double-checks, such
	// as "lastword.anomalies.>", and no stream takes them yet, it is created.
	Subjects []string

	// Stream defaults to the one that takes the first subject.
	Stream string

	// Start is where to begin when the consumer is first made. It is required,
	// because it cannot be changed afterwards. A consumer that has been deleted
	// is made again so that it skips nothing, whatever its Start.
	Start Start

	// Durable is the consumer's name. The default is the handler's, or its first if it has been renamed.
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
	return &source{b, func(ctx context.Context, s bus.Subscriber) (jetstream.Consumer, error) {
		return b.durable(ctx, c, s)
	}}
}

// SourceFrom returns a source on a pull consumer that you manage. It must have
// explicit acknowledgement and no MaxDeliver, and should have a MaxAckPending
// of -1, because messages that wait for a retry or a checkpoint count as pending.
func (b *Broker) SourceFrom(consumer jetstream.Consumer) bus.Source {
	return &source{b, func(context.Context, bus.Subscriber) (jetstream.Consumer, error) { return consumer, nil }}
}

// filters returns the subjects that a consumer takes. None means all.
func filters(c *jetstream.ConsumerConfig) []string {
	if c.FilterSubject != "" {
		return []string{c.FilterSubject}
	}
	return c.FilterSubjects
}

func (c Consumer) validate() error {
	switch {
	case !c.Start.stated:
		return errors.New("Consumer.Start is required: FromFirst(), FromNow(), FromTime(t) or FromSequence(n)")
	case c.Stream == "" && len(c.Subjects) == 0:
		return errors.New("Consumer.Subjects or Consumer.Stream is required")
	case c.AckWait != 0 && c.AckWait < 100*time.Millisecond:
		return fmt.Errorf("Consumer.AckWait is %s, and must be at least 100ms", c.AckWait)
	}
	return nil
}

// durable finds or creates the consumer that c describes.
func (b *Broker) durable(ctx context.Context, c Consumer, s bus.Subscriber) (jetstream.Consumer, error) {
	if err := c.validate(); err != nil {
		return nil, err
	}
	stream, err := b.streamOf(ctx, c)
	if own := b.ownStreamFor(c); own != nil && errors.Is(err, jetstream.ErrStreamNotFound) {
		if err := b.createAhead(ctx, own); err != nil {
			return nil, err
		}
		stream, err = b.streamOf(ctx, c)
	}
	if err != nil {
		return nil, err
	}

	name := cmp.Or(c.Durable, s.Handler)
	streamName := stream.CachedInfo().Config.Name
	consumer, err := stream.Consumer(ctx, name)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		// Refuse before creating: an unused consumer makes an interest stream keep
		// every message, and fixes a start and subjects that may be the mistake.
		config := c.config(name)
		if err := b.prepare(ctx, s, streamName, name, &config); err != nil {
			return nil, fmt.Errorf("consumer %s of stream %s: %w", name, streamName, err)
		}
		if err := b.resume(ctx, s.Handler, stream.CachedInfo(), &config); err != nil {
			return nil, err
		}
		if err := b.admit(ctx, s, stream.CachedInfo(), &config, 0); err != nil {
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
	if has := filters(&config); !sameElements(has, c.Subjects) {
		return nil, fmt.Errorf("consumer %s exists for the subjects %q, not %q; "+
			"edit it, or set Consumer.Durable to a new name", name, has, c.Subjects)
	}
	if c.AckWait != 0 && c.AckWait != config.AckWait {
		config.AckWait = c.AckWait
		return stream.UpdateConsumer(ctx, config)
	}
	return consumer, nil
}

func sameElements(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// resume sets a consumer that is about to be created to go on from where a deleted one of its name
// had got to, if its own start could be later than that.
func (b *Broker) resume(
	ctx context.Context, handler string, stream *jetstream.StreamInfo, config *jetstream.ConsumerConfig,
) error {
	last, _, err := b.consumerWitness(handler, stream.Config.Name, config.Durable).LoadCheckpoint(ctx)
	if err != nil || last.Number == 0 {
		return err
	}
	sameStream := last.StreamCreated == stream.Created.UnixNano()
	switch {
	case !sameStream || stream.Config.Retention == jetstream.WorkQueuePolicy: // none of what it holds has been handled
		config.DeliverPolicy = jetstream.DeliverAllPolicy
		config.OptStartSeq = 0
		config.OptStartTime = nil
	case config.DeliverPolicy == jetstream.DeliverNewPolicy:
		config.DeliverPolicy = jetstream.DeliverByStartSequencePolicy
		config.OptStartSeq = min(last.Floor, stream.State.LastSeq) + 1
	}
	return nil
}

// streamOf finds a consumer's stream. It checks each subject,
// since the server accepts a filter that can never match.
func (b *Broker) streamOf(ctx context.Context, c Consumer) (stream jetstream.Stream, err error) {
	if c.Stream != "" {
		stream, err = b.js.Stream(ctx, c.Stream)
		if err != nil {
			return nil, fmt.Errorf("stream %s: %w", c.Stream, err)
		}
	} else {
		stream, err = b.streamFor(ctx, c.Subjects[0])
		if err != nil {
			return nil, fmt.Errorf("find the stream that takes %q: %w", c.Subjects[0], err)
		}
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
