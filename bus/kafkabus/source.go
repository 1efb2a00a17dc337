package kafkabus

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/backoff"
)

// Consumer describes the consumer group that [Broker.Source] joins.
type Consumer struct {
	// Topics are those to consume. They must exist, except for
	// "lastword.anomalies" and "lastword.doublecheck", which are created.
	Topics []string

	// Start is where a group that has no committed offsets begins. It is required, since
	// old records may have been handled by another program. A partition or a topic that
	// is added later is always read from its first record.
	Start Start

	// Group is the group's name. The default is the handler's, or its first if it has been renamed. Name the group of
	// a consumer that the handler replaces, to go on from where that stopped.
	// The handler does not join while another handler or program is in the group.
	Group string
}

// Start is a position in every partition.
type Start struct {
	stated bool
	time   time.Time
}

// FromFirst starts with the oldest records that the topics hold.
func FromFirst() Start { return Start{stated: true} }

// FromTime starts each partition with its first record whose timestamp is t or later. t must have passed.
//
// Give a fixed time, and not time.Now(). Kafka forgets the offsets of a group that has been
// stopped for a week, and the group would then skip what had arrived meanwhile.
func FromTime(t time.Time) Start { return Start{stated: true, time: t} }

// Source returns a source on which a handler's replicas share the partitions of some topics.
func (b *Broker) Source(c Consumer) bus.Source {
	c.Topics = slices.Compact(slices.Sorted(slices.Values(c.Topics)))
	return &source{b, c}
}

func (c Consumer) validate() error {
	switch {
	case len(c.Topics) == 0:
		return errors.New("Consumer.Topics is required")
	case !c.Start.stated:
		return errors.New("Consumer.Start is required: FromFirst() or FromTime(t)")
	}
	for _, topic := range c.Topics {
		if err := checkTopicName(topic); err != nil {
			return fmt.Errorf("Consumer.Topics: %w", err)
		}
	}
	return nil
}

// source implements bus.Source.
type source struct {
	*Broker
	consumer Consumer
}

// Subscribe tries until it succeeds, or fails in a way that waiting will not cure.
func (s *source) Subscribe(ctx context.Context, subscriber bus.Subscriber) (bus.Subscription, error) {
	if err := s.consumer.validate(); err != nil {
		return nil, fmt.Errorf("kafkabus: %w", err)
	}
	group := cmp.Or(s.consumer.Group, subscriber.Handler)
	const maxMisses = 5 // a new topic takes a moment to be known to every broker
	for failures, misses := 0, 0; ; failures++ {
		ids, err := s.prepare(ctx, group, subscriber)
		if refused, ok := errors.AsType[refusal](err); ok {
			return nil, refused.err
		}
		if err == nil {
			return newSubscription(s.Broker, group, ids, subscriber)
		}
		if errors.Is(err, kerr.UnknownTopicOrPartition) {
			misses++
		}
		if misses == maxMisses || errors.Is(err, errFutureStart) || !mayPass(err) || ctx.Err() != nil {
			return nil, fmt.Errorf("kafkabus: %w", err)
		}
		if failures == 0 {
			subscriber.Log.Warn("the broker does not answer or is not ready; retrying", "error", err)
		}
		backOff(ctx, failures)
	}
}

// prepare checks that the topics and the group can be used, and gives a new group its start.
func (s *source) prepare(ctx context.Context, group string, subscriber bus.Subscriber) (map[string]kadm.TopicID, error) {
	ids, err := s.prepareTopics(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.admit(ctx, group, subscriber); err != nil {
		return nil, err
	}
	if err := s.commitStart(ctx, group); err != nil {
		return nil, fmt.Errorf("group %s: %w", group, err)
	}
	return ids, nil
}

func (s *source) prepareTopics(ctx context.Context) (map[string]kadm.TopicID, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	for _, own := range s.ownTopics {
		if !slices.Contains(s.consumer.Topics, own.name) {
			continue
		}
		if err := s.ensure(ctx, own); err != nil {
			return nil, err
		}
	}
	return topicIDs(ctx, s.client, s.consumer.Topics...)
}

// commitStart commits every partition's start at once, before any replica joins. From
// then on a partition without an offset is a new one, and none of it may be skipped.
func (s *source) commitStart(ctx context.Context, group string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	committed, err := s.admin.FetchOffsets(ctx, group)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return err
	}
	start := s.consumer.Start.time
	switch {
	case len(committed) > 0 || start.UnixMilli() <= 0:
		return nil
	case start.After(time.Now()):
		return errFutureStart
	}
	offsets, err := s.offsetsAt(ctx, start)
	if err != nil {
		return fmt.Errorf("find the offsets of Consumer.Start: %w", err)
	}
	if err := s.admin.CommitAllOffsets(ctx, group, offsets); err != nil {
		return fmt.Errorf("commit Consumer.Start, for which the group must have no members: %w", err)
	}
	return nil
}

var errFutureStart = errors.New("Consumer.Start is in the future, so the records that arrive before it could not be skipped")

// offsetsAt returns each partition's first offset at or after a time, or else its end.
//
// Where kadm finds no such record, it asks for the end afterwards, and so passes
// over one that has arrived meanwhile. Hence the ends are asked for first.
func (s *source) offsetsAt(ctx context.Context, t time.Time) (kadm.Offsets, error) {
	ends, endsErr := s.admin.ListEndOffsets(ctx, s.consumer.Topics...)
	found, err := s.admin.ListOffsetsAfterMilli(ctx, t.UnixMilli(), s.consumer.Topics...)
	if err := cmp.Or(endsErr, err, ends.Error(), found.Error()); err != nil {
		return nil, err
	}
	found.Each(func(first kadm.ListedOffset) {
		if end, _ := ends.Lookup(first.Topic, first.Partition); first.Offset < end.Offset {
			ends[first.Topic][first.Partition] = first
		}
	})
	return ends.Offsets(), nil
}

// mayPass tells an outage from a refusal.
func mayPass(err error) bool {
	if refusal, ok := errors.AsType[*kerr.Error](err); ok {
		return refusal.Retriable || isRebalance(err)
	}
	_, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return !isUntrusted && !errors.Is(err, kgo.ErrClientClosed)
}

func backOff(ctx context.Context, failures int) {
	backoff.Sleep(ctx, backoff.Exponential(failures+1, 100*time.Millisecond, 3200*time.Millisecond))
}
