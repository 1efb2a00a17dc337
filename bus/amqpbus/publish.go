package amqpbus

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lastword/lastword/bus"
)

// maxPublishes is how many messages may await their confirmation at once, each on a channel of its own.
// RabbitMQ does not say which publish a returned message or a closed channel is about, so no channel has two.
const maxPublishes = 64

// errBlocked is why nothing can be published during a memory or disk alarm. What was under way may still arrive.
var errBlocked = errors.New("RabbitMQ has blocked publishers")

// connection is an open connection, with what is needed to publish on it.
type connection struct {
	*amqp.Connection
	unblocked atomic.Pointer[context.Context] // see blockage

	publishing chan struct{}   // has an element for each publish that is under way
	idle       chan *publisher // the channels to use again
}

func newConnection(conn *amqp.Connection) *connection {
	limit := min(maxPublishes, max(conn.Config.ChannelMax/2, 1))
	c := &connection{Connection: conn, publishing: make(chan struct{}, limit), idle: make(chan *publisher, limit)}
	unblock := func() (block context.CancelCauseFunc) {
		ctx, block := context.WithCancelCause(context.Background())
		c.unblocked.Store(&ctx)
		return block
	}
	block := unblock()
	notices := conn.NotifyBlocked(make(chan amqp.Blocking, 1))
	go func() {
		for notice := range notices {
			if notice.Active {
				block(fmt.Errorf("%w: %s", errBlocked, notice.Reason))
			} else if c.blockage().Err() != nil {
				block = unblock()
			}
		}
	}()
	return c
}

// blockage returns a context that ends, with errBlocked in its cause, once RabbitMQ has blocked the connection.
func (c *connection) blockage() context.Context { return *c.unblocked.Load() }

func (b *Broker) withPublishDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, hasDeadline := ctx.Deadline(); hasDeadline {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, b.publishTimeout)
}

// publish returns nil once a queue has stored the message. If ctx ends first, it goes on reading the message.
func (b *Broker) publish(ctx context.Context, exchange, key string, message amqp.Publishing) error {
	ctx, cancel := b.withPublishDeadline(ctx)
	defer cancel()
	conn, err := b.sending.get(ctx)
	if err != nil {
		return err
	}
	if err := checkSize(message, conn.Config.FrameSize); err != nil {
		return fmt.Errorf("%w: %w", bus.ErrUndeliverable, err)
	}
	return conn.unlessBlocked(ctx, func(ctx context.Context) error {
		select {
		case conn.publishing <- struct{}{}:
			return await(ctx, func() error {
				defer func() { <-conn.publishing }()
				p, err := conn.takePublisher()
				if err != nil {
					return err
				}
				defer func() { conn.idle <- p }()
				return p.publish(ctx, exchange, key, message)
			})
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	})
}

// unlessBlocked calls use with a context that also ends when RabbitMQ blocks the connection.
func (c *connection) unlessBlocked(ctx context.Context, use func(context.Context) error) error {
	blockage := c.blockage()
	if err := errors.Join(ctx.Err(), context.Cause(blockage)); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(blockage, func() { cancel(context.Cause(blockage)) })()
	return use(ctx)
}

// publisher is a channel on which RabbitMQ confirms each message.
type publisher struct {
	channel  *amqp.Channel
	returned chan amqp.Return
	closed   chan *amqp.Error
}

// takePublisher opens a channel only if none is idle.
func (c *connection) takePublisher() (*publisher, error) {
	select {
	case p := <-c.idle:
		if !p.channel.IsClosed() {
			return p, nil
		}
	default:
	}
	channel, err := c.Channel()
	if err != nil {
		return nil, err
	}
	if err := channel.Confirm(false); err != nil { // which has closed the channel
		return nil, err
	}
	return &publisher{
		channel:  channel,
		returned: channel.NotifyReturn(make(chan amqp.Return, 1)),
		closed:   channel.NotifyClose(make(chan *amqp.Error, 1)),
	}, nil
}

func (p *publisher) publish(ctx context.Context, exchange, key string, message amqp.Publishing) error {
	const mandatory, immediate = true, false
	confirmation, err := p.channel.PublishWithDeferredConfirm(exchange, key, mandatory, immediate, message)
	if err != nil {
		return err
	}
	isConfirmed, err := confirmation.WaitContext(ctx)
	if err != nil {
		// A queue that has lost its majority does not answer, and sends to it must not use up the channels.
		_ = p.channel.Close() // it is closed even if that fails
		return context.Cause(ctx)
	}
	select {
	case _, isReturned := <-p.returned: // a message that no queue takes is confirmed too, but it is returned first
		if isReturned {
			return errUnroutable(exchange, key)
		}
	default:
	}
	if isConfirmed {
		return nil
	}
	if !p.channel.IsClosed() {
		return fmt.Errorf("a queue for the routing key %q has refused the message: it is full, or failing", key)
	}
	switch cause := <-p.closed; {
	case cause == nil:
		return amqp.ErrClosed
	case isMissing(cause) || cause.Code == amqp.PreconditionFailed: // no such exchange, or over max_message_size
		return fmt.Errorf("%w: %w", bus.ErrUndeliverable, cause)
	default:
		return cause
	}
}

func errUnroutable(exchange, key string) error {
	if exchange == "" {
		return fmt.Errorf("%w: there is no queue %q in this virtual host", bus.ErrUndeliverable, key)
	}
	return fmt.Errorf("%w: no queue is bound to the exchange %q for the routing key %q", bus.ErrUndeliverable, exchange, key)
}
