package amqpbus

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/backoff"
	"github.com/lastword/lastword/internal/finding"
)

// Source returns the source for a handler that consumes a queue. Run refuses a queue that has a delivery
// limit, as a quorum queue has by default, or that another handler is consuming. It returns an error if the
// queue is deleted.
func (b *Broker) Source(queue Queue) bus.Source {
	return &source{broker: b, queue: queue}
}

type source struct {
	broker *Broker
	queue  Queue
}

func (s *source) Send(ctx context.Context, e bus.Envelope) error { return s.broker.Send(ctx, e) }

// Subscribe takes no messages yet, since each delivery counts towards any limit.
func (s *source) Subscribe(ctx context.Context, subscriber bus.Subscriber) (bus.Subscription, error) {
	if err := s.queue.validate(); err != nil {
		return nil, fmt.Errorf("amqpbus: %w", err)
	}
	sub := &subscription{
		broker:    s.broker,
		queue:     s.queue.Name,
		handler:   subscriber.Handler,
		log:       subscriber.Log,
		connector: &connector{dial: s.broker.dial},
	}
	sub.checkpointLog = newCheckpointLog(s.broker, sub.connector, sub.queue, subscriber)
	if err := s.prepareOutlastingOutages(ctx, sub, cmp.Or(subscriber.Name, subscriber.Handler)); err != nil {
		sub.connector.close()
		return nil, fmt.Errorf("amqpbus: queue %q: %w", s.queue.Name, err)
	}
	return sub, nil
}

func (s *source) prepareOutlastingOutages(ctx context.Context, sub *subscription, name string) error {
	outage := newOutageLog(sub.log)
	for wasRefused := false; ; {
		err := s.prepare(ctx, sub)
		if err == nil && name != sub.handler {
			err = sub.reserveNewName(ctx, name)
		}
		switch {
		case err == nil:
			outage.Succeeded()
			return nil
		case ctx.Err() != nil:
			return err
		case mayPass(err):
			wasRefused = false
			if !backoff.Sleep(ctx, outage.Failed(err)) {
				return err
			}
		case wasRefused:
			return err
		default: // ask again, since the client takes a connection that breaks as it logs in for a wrong password
			wasRefused = true
		}
	}
}

func (s *source) prepare(ctx context.Context, sub *subscription) error {
	if _, err := s.broker.sending.get(ctx); err != nil { // so that a fault of Config.Dial shows at start
		return err
	}
	queue := s.queue
	isOwn := queue.Name == AnomaliesQueue || queue.Name == DoubleChecksQueue
	if isOwn {
		own := ownQueue(queue.Name)
		if queue.Args == nil {
			queue.Args = own.queue().Args
		}
		if err := own.ensure(ctx, sub.connector); err != nil {
			return err
		}
	}
	if err := ownQueue(AnomaliesQueue).ensure(ctx, sub.connector); err != nil {
		return err
	}
	settings, err := queue.prepare(ctx, sub.connector)
	if err != nil {
		return err
	}
	sub.hasSingleConsumer = settings.HasSingleActiveConsumer()
	for _, f := range settings.Findings() {
		if f.Level == finding.Warning && !isOwn {
			sub.log.Warn(f.Text+"; "+f.Remedy, "queue", queue.Name)
		}
	}
	return nil
}

func newOutageLog(log *slog.Logger) *backoff.OutageLog {
	return &backoff.OutageLog{Log: log, Failing: "cannot consume from RabbitMQ; retrying", Recovered: "RabbitMQ is back"}
}
