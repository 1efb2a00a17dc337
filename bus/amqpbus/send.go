package amqpbus

import (
	"context"
	"errors"
	"fmt"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lastword/lastword/bus"
)

// Send publishes an envelope as a persistent message, and waits until every queue that takes it has stored it.
// If none does, the error wraps [bus.ErrUndeliverable]. Send does not wait for RabbitMQ to come back or
// to unblock publishers, and gives up after 30 seconds unless ctx has a deadline.
//
// Announcements and double-checks go to [OwnExchange], and all else to [Config.Exchange].
func (b *Broker) Send(ctx context.Context, e bus.Envelope) error {
	if err := checkRoutingKey(e.Subject); err != nil {
		return fmt.Errorf("%w: %w", bus.ErrUndeliverable, err)
	}
	if err := checkName("Config.Exchange", b.config.Exchange); err != nil {
		return err
	}
	message := messageOf(e)
	own, isOwn := ownQueueOf(e.Subject)
	if !isOwn {
		return b.publish(ctx, b.config.Exchange, e.Subject, message)
	}
	ctx, cancel := b.withPublishDeadline(ctx) // one for all three steps
	defer cancel()
	if err := b.publish(ctx, OwnExchange, e.Subject, message); !errors.Is(err, bus.ErrUndeliverable) {
		return err
	}
	if err := own.declare(ctx, b.sending); err != nil {
		return err
	}
	return b.publish(ctx, OwnExchange, e.Subject, message)
}

// maxNameBytes is AMQP's limit of names, routing keys and most properties.
// The client breaks its connection over one that is longer.
const maxNameBytes = 255

func checkName(what, name string) error {
	if len(name) > maxNameBytes {
		return fmt.Errorf("%s is %d bytes, over AMQP's limit of %d", what, len(name), maxNameBytes)
	}
	if !utf8.ValidString(name) {
		return fmt.Errorf("%s is not UTF-8", what)
	}
	return nil
}

func checkRoutingKey(subject string) error {
	if err := checkName("the subject", subject); err != nil {
		return err
	}
	return bus.CheckSubject(subject)
}

// checkSize refuses headers that would break the connection, and with it other publishes.
func checkSize(message amqp.Publishing, frameSize int) error {
	const (
		forProperties = 1024 // three of maxNameBytes, and the frame's own bytes
		perValue      = 6    // a type, a length, and the length of a name
	)
	size := 0
	for name, value := range message.Headers {
		if err := checkName("the name of a header", name); err != nil {
			return err
		}
		size += perValue + len(name)
		for _, text := range textsOf(value) {
			size += perValue + len(text)
		}
	}
	if limit := frameSize - forProperties; frameSize > 0 && size > limit {
		return fmt.Errorf("the headers are %d bytes, over the %d that fit in RabbitMQ's frame_max", size, limit)
	}
	return nil
}
