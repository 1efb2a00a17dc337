package main

import (
	"context"
	"errors"
	"hash/crc32"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/lastword/lastword/bus"
)

// prefetch is as many as Lastword may hold.
const prefetch = 2048

func (e *entrant) receive(ctx context.Context, use func(jetstream.Msg)) error {
	e.start()
	consumer, err := e.js.CreateConsumer(ctx, e.Workload.name(), jetstream.ConsumerConfig{Durable: e.Consumer, MaxAckPending: -1})
	if err != nil {
		return err
	}
	consuming, err := consumer.Consume(use, jetstream.PullMaxMessages(prefetch))
	if err != nil {
		return err
	}
	<-ctx.Done()
	consuming.Stop()
	return nil
}

func answer(m jetstream.Msg, failure error) error {
	if failure != nil {
		return m.Nak()
	}
	return m.Ack()
}

func acknowledgeOnly(ctx context.Context, e *entrant) error {
	return e.receive(ctx, func(m jetstream.Msg) { _ = answer(m, e.handle(numberOf(m.Data()))) }) // the arena would wait for it
}

// work has each worker settle what is waiting, up to a batch. Those that batch have keys of
// their own, so that their transactions cannot deadlock.
func (e *entrant) work(ctx context.Context, workers, batch int, settle func([]jetstream.Msg) error) error {
	group, working := errgroup.WithContext(ctx)
	queues := make([]chan jetstream.Msg, workers)
	for i := range queues {
		if queues[i] = queues[0]; i == 0 || batch > 1 {
			queues[i] = make(chan jetstream.Msg, prefetch)
		}
		group.Go(func() (err error) {
			for messages := make([]jetstream.Msg, 0, batch); err == nil; messages = messages[:0] {
				select {
				case m := <-queues[i]:
					messages = append(messages, m)
				case <-working.Done():
					return nil
				}
				for len(messages) < batch && len(queues[i]) > 0 {
					messages = append(messages, <-queues[i])
				}
				err = settle(messages)
			}
			return err
		})
	}
	err := e.receive(working, func(m jetstream.Msg) {
		queues[crc32.ChecksumIEEE([]byte(m.Headers().Get(bus.HeaderKey)))%uint32(workers)] <- m
	})
	return errors.Join(err, group.Wait())
}
