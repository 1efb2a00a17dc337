package amqpbus

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/amqpcheck"
	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/storage"
)

const checkpointsExchange = amqpcheck.CheckpointsExchange

// checkpointLog implements checkpoint.Witness with a small stream, which all of a queue's replicas write and read.
//
// AMQP cannot ask a stream for its last message. So to load, a replica appends the latest checkpoint that it knows,
// and reads until that comes back. This also keeps the stream from dropping an idle handler's checkpoint.
type checkpointLog struct {
	broker    *Broker
	connector *connector // for all but publishing
	stream    string
	log       *slog.Logger

	turn      chan struct{} // held during a call, and guards the rest
	reader    *streamReader // nil until it is needed, and after it has failed
	latest    checkpoint.Checkpoint
	isBlocked bool
}

type streamReader struct {
	channel *amqp.Channel
	entries <-chan amqp.Delivery
	isNew   bool // it may not have come to the stream's end yet
}

var (
	_ checkpoint.QueueWitness = (*subscription)(nil)
	_ checkpoint.ShardKeeper  = (*subscription)(nil)
)

func newCheckpointLog(b *Broker, c *connector, queue string, subscriber bus.Subscriber) *checkpointLog {
	stream := amqpcheck.CheckpointsStream(subscriber.Handler, queue)
	return &checkpointLog{broker: b, connector: c, stream: stream, log: subscriber.Log, turn: make(chan struct{}, 1)}
}

// reserveNewName is for a handler that has been renamed: see checkpoint.ReserveSeries.
func (s *subscription) reserveNewName(ctx context.Context, name string) error {
	log := newCheckpointLog(s.broker, s.connector, s.queue, bus.Subscriber{Handler: name, Log: s.log})
	defer log.closeReader()
	return checkpoint.ReserveSeries(ctx, log)
}

// WitnessOfShard gives each shard a stream of its own.
func (s *subscription) WitnessOfShard(shard, count int) checkpoint.Witness {
	queue := storage.ShardNamespace(s.queue, shard, count)
	return newCheckpointLog(s.broker, s.connector, queue, bus.Subscriber{Handler: s.handler, Log: s.log})
}

func (l *checkpointLog) LoadCheckpoint(ctx context.Context) (_ checkpoint.Checkpoint, revision uint64, _ error) {
	latest, err := l.exchange(ctx, checkpoint.Checkpoint{})
	return latest, 0, err
}

func (l *checkpointLog) SaveCheckpoint(ctx context.Context, c checkpoint.Checkpoint, _ uint64) error {
	_, err := l.exchange(ctx, c)
	return err
}

// exchange adds c to the stream, and returns the latest checkpoint of all.
func (l *checkpointLog) exchange(ctx context.Context, c checkpoint.Checkpoint) (checkpoint.Checkpoint, error) {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return checkpoint.Checkpoint{}, ctx.Err()
	}

	err := l.appendAndRead(ctx, c)
	if err == nil && l.reader.isNew {
		// That entry was made before the stream had been read, and so must not stay its last.
		l.reader.isNew = false
		err = l.appendAndRead(ctx, c)
	}
	if err == nil {
		return l.latest, nil
	}
	err = fmt.Errorf("amqpbus: keep checkpoints in the stream %q: %w", l.stream, err)
	if hasReason(err, amqp.AccessRefused, "'"+checkpointsExchange) {
		err = &checkpoint.QueueEnded{Err: withPermissionRemedy(err, checkpointsExchange)}
	}
	return checkpoint.Checkpoint{}, err
}

func (l *checkpointLog) appendAndRead(ctx context.Context, c checkpoint.Checkpoint) error {
	if l.reader == nil {
		if err := l.open(ctx); err != nil {
			return err
		}
	}
	latest := checkpoint.Latest(l.latest, c)
	entry := amqp.Publishing{MessageId: rand.Text(), DeliveryMode: amqp.Persistent, Body: latest.Pack()}
	err := l.broker.publish(ctx, checkpointsExchange, l.stream, entry)
	switch {
	case err == nil:
		l.isBlocked = false
		return l.readUntil(ctx, entry.MessageId)
	case errors.Is(err, errBlocked):
		// Acknowledgements must go on during an alarm, since they are what ends it.
		if !l.isBlocked {
			l.log.Warn("checkpoints are kept only by this process until the alarm ends", "error", err)
		}
		l.isBlocked = true
		l.latest = latest
		return l.readAvailable(ctx)
	case errors.Is(err, bus.ErrUndeliverable): // the exchange, the stream or their binding has been deleted
		l.closeReader()
		return errors.Join(l.declare(ctx), err)
	}
	return err
}

// open makes the stream if need be, and starts to read it from its first entry.
func (l *checkpointLog) open(ctx context.Context) error {
	err := l.connector.withChannel(ctx, func(channel *amqp.Channel) error { return findQueue(channel, l.stream) })
	if isMissing(err) {
		err = l.declare(ctx)
	}
	if err != nil {
		return err
	}
	conn, err := l.connector.get(ctx)
	if err != nil {
		return err
	}

	var reader *streamReader
	opened := make(chan error, 1)
	go func() {
		var err error
		reader, err = newStreamReader(conn, l.stream)
		opened <- err
	}()
	select {
	case err := <-opened:
		l.reader = reader
		return err
	case <-ctx.Done():
		go func() {
			if <-opened == nil {
				_ = reader.channel.Close() // it fails only if the channel is lost anyway
			}
		}()
		return ctx.Err()
	}
}

func newStreamReader(conn *connection, stream string) (*streamReader, error) {
	const prefetch = 1000
	channel, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	if err := channel.Qos(prefetch, 0, false); err != nil { // which has closed the channel, as any refusal does
		return nil, err
	}
	entries, err := channel.Consume(stream, "", false, false, false, false, amqp.Table{"x-stream-offset": "first"})
	if err != nil {
		return nil, err
	}
	return &streamReader{channel: channel, entries: entries, isNew: true}, nil
}

func (l *checkpointLog) declare(ctx context.Context) error {
	arguments := amqp.Table{
		"x-queue-type":                    "stream",
		"x-max-length-bytes":              int64(500_000),
		"x-stream-max-segment-size-bytes": int64(100_000),
	}
	return l.connector.withChannel(ctx, func(channel *amqp.Channel) error {
		if err := channel.ExchangeDeclare(checkpointsExchange, amqp.ExchangeDirect, true, false, false, false, nil); err != nil {
			return err
		}
		if _, err := channel.QueueDeclare(l.stream, true, false, false, false, arguments); err != nil {
			return err
		}
		return channel.QueueBind(l.stream, l.stream, checkpointsExchange, false, nil)
	})
}

// readUntil reads up to and including the entry with an ID.
func (l *checkpointLog) readUntil(ctx context.Context, id string) error {
	const patience = 10 * time.Second // for the next entry
	for {
		read, err := l.readEntry(ctx, patience)
		switch {
		case err != nil || read == id:
			return err
		case read == "":
			l.closeReader()
			return errors.New("it does not deliver what it has stored")
		}
	}
}

// readAvailable reads what has been delivered so far. A new reader first waits for that.
func (l *checkpointLog) readAvailable(ctx context.Context) error {
	patience := time.Millisecond
	if l.reader.isNew {
		patience = 500 * time.Millisecond
	}
	for {
		if read, err := l.readEntry(ctx, patience); err != nil || read == "" {
			return err
		}
	}
}

// readEntry takes in the next entry, and returns its ID, or "" if none has come in time.
func (l *checkpointLog) readEntry(ctx context.Context, patience time.Duration) (id string, _ error) {
	const ackEvery = 100 // which only makes room for more
	select {
	case entry, isOpen := <-l.reader.entries:
		if !isOpen {
			l.closeReader()
			return "", amqp.ErrClosed
		}
		if entry.DeliveryTag%ackEvery == 0 {
			if err := await(ctx, func() error { return entry.Ack(true) }); err != nil {
				l.closeReader()
				return "", err
			}
		}
		l.latest = checkpoint.Latest(l.latest, checkpoint.Unpack(entry.Body))
		return cmp.Or(entry.MessageId, "none"), nil
	case <-time.After(patience):
		return "", nil
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// closeReader does not wait for the broker's answer.
func (l *checkpointLog) closeReader() {
	channel := l.reader.channel
	l.reader = nil
	go func() { _ = channel.Close() }() // it fails only if the channel is lost anyway
}
