package natsbus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/internal/subject"
)

// source implements bus.Source.
type source struct {
	*Broker
	findConsumer func(context.Context, bus.Subscriber) (jetstream.Consumer, error)
}

// Subscribe tries until it succeeds, or fails in a way that waiting will not cure.
func (s *source) Subscribe(ctx context.Context, subscriber bus.Subscriber) (bus.Subscription, error) {
	conn := s.js.Conn()
	var outage outage
	for {
		denied := watchDenials(conn)
		subscription, err := s.subscribe(ctx, subscriber)
		if err == nil {
			return subscription, nil
		}
		if refused, ok := errors.AsType[refusal](err); ok {
			return nil, refused.err
		}
		denial := cmp.Or(denied.of(apiPrefix(s.js)), denied.of("Subscription to"))
		if denial != nil && errors.Is(err, context.DeadlineExceeded) {
			return nil, fmt.Errorf("natsbus: %w; allow this NATS user that subject", denial)
		}
		notFoundOnCluster := isNotFound(err) && conn.ConnectedClusterName() != ""
		mayPass := notFoundOnCluster || isOutage(err)
		if outage.isGone(notFoundOnCluster) || !mayPass || ctx.Err() != nil {
			return nil, err
		}
		outage.failures++
		if outage.failures == 1 {
			subscriber.Log.Warn("the broker, or its JetStream, does not answer or is not ready; retrying", "error", err)
		}
		outage.backOff(ctx)
	}
}

func (s *source) subscribe(ctx context.Context, subscriber bus.Subscriber) (*subscription, error) {
	if conn := s.js.Conn(); !conn.IsConnected() && !conn.IsClosed() {
		return nil, nats.ErrDisconnected
	}
	ctx, cancel := withoutDeadline(ctx)
	defer cancel()
	consumer, err := s.findConsumer(ctx, subscriber)
	if err != nil {
		return nil, fmt.Errorf("natsbus: %w", err)
	}
	info, err := consumer.Info(ctx)
	if err != nil {
		return nil, fmt.Errorf("natsbus: read the consumer's settings: %w", err)
	}
	if err := s.prepare(ctx, subscriber, info.Stream, info.Name, &info.Config); err != nil {
		return nil, fmt.Errorf("natsbus: consumer %s of stream %s: %w", info.Name, info.Stream, err)
	}
	if limit := info.Config.MaxAckPending; limit > 0 {
		subscriber.Log.Warn("the consumer stalls whenever MaxAckPending messages are waiting for a retry "+
			"or for the store to sync; -1 avoids that", "consumer", info.Name, "max_ack_pending", limit)
	}
	// This follows the consumer's info, so a stream that is replaced in between shows as a replaced consumer.
	input, err := s.js.Stream(ctx, info.Stream)
	if err != nil {
		return nil, fmt.Errorf("natsbus: read the stream's settings: %w", err)
	}
	if err := s.admit(ctx, subscriber, input.CachedInfo(), &info.Config, info.Delivered.Consumer); err != nil {
		return nil, fmt.Errorf("natsbus: %w", err)
	}
	return newSubscription(ctx, s.Broker, subscriber, input.CachedInfo(), info), nil
}

// prepare refuses a consumer that a handler could not safely use, and makes the
// streams that the handler needs. The consumer need not exist yet.
func (b *Broker) prepare(
	ctx context.Context, s bus.Subscriber, streamName, consumerName string, config *jetstream.ConsumerConfig,
) error {
	stream, err := b.js.Stream(ctx, streamName)
	if err != nil {
		return err
	}
	input := stream.CachedInfo().Config
	if err := refuseSettings(&input, config); err != nil {
		return err
	}
	announcements := bus.AnomaliesSubjectPrefix + "." + cmp.Or(s.Name, s.Handler) + ".*"
	storesAnnouncements := len(input.Subjects) > 0 && subject.Overlaps(announcements, input.Subjects)
	if storesAnnouncements && subject.Overlaps(announcements, filters(config)) && !asksForAnnouncements(&input, config) {
		return fmt.Errorf("it would receive the handler's own announcements (%s), and others, as messages; "+
			"narrow its subjects, or name %s.> among them if that is meant", announcements, bus.AnomaliesSubjectPrefix)
	}
	if err := b.checkPermissions(ctx, streamName, consumerName); err != nil {
		return err
	}
	b.replicas.Store(int64(input.Replicas))
	if err := b.checkWitness(ctx, b.consumerWitness(s.Handler, streamName, consumerName)); err != nil {
		return err
	}
	return b.ensure(ctx, &b.anomalies, announcements)
}

// asksForAnnouncements tells a consumer that names their subjects from one whose wildcard takes them by accident.
func asksForAnnouncements(stream *jetstream.StreamConfig, consumer *jetstream.ConsumerConfig) bool {
	isAnnouncements := func(s string) bool { return strings.HasPrefix(s, bus.AnomaliesSubjectPrefix+".") }
	if subjects := filters(consumer); len(subjects) > 0 {
		return slices.ContainsFunc(subjects, isAnnouncements)
	}
	return !slices.ContainsFunc(stream.Subjects, func(s string) bool { return !isAnnouncements(s) })
}
