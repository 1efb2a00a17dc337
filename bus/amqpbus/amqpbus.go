// Package amqpbus connects handlers and publishers to RabbitMQ 4.
//
// An envelope's subject is a message's routing key. The message's properties are among the
// envelope's headers, as Content-Type, Content-Encoding, Amqp-Message-Id, Amqp-Correlation-Id,
// Amqp-Reply-To, Amqp-Type, Amqp-App-Id, Amqp-User-Id, Amqp-Timestamp and Amqp-Exchange.
// Amqp-Message-Id is the ID of a message that has no other.
package amqpbus

import (
	"errors"
	"net/url"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Config says how to reach RabbitMQ.
type Config struct {
	// Dial opens a new connection each time it is called, as amqp.Dial does. The broker calls it again
	// whenever a connection is lost, so leave amqp.Config.Recovery unset. It may be called concurrently.
	//
	// The broker has one connection for sending and one for each subscription, and closes them itself.
	// They are apart because RabbitMQ stops reading from those that publish when it is short of memory or disk.
	Dial func() (*amqp.Connection, error)

	// Exchange is where Send publishes, and so where a handler's emitted messages go. It must exist.
	// The default is RabbitMQ's default exchange, on which a subject is the name of a queue.
	Exchange string
}

// Broker is a virtual host of RabbitMQ. It is a [bus.Sender], and makes sources.
type Broker struct {
	config  Config
	sending *connector

	// publishTimeout applies if the caller's context has no deadline.
	publishTimeout time.Duration

	lastDialed atomic.Pointer[amqp.Connection]
}

// New returns a broker, which connects when it is first used.
func New(config Config) *Broker {
	b := &Broker{config: config, publishTimeout: 30 * time.Second}
	b.sending = &connector{dial: b.dial}
	return b
}

func (b *Broker) dial() (*amqp.Connection, error) {
	if b.config.Dial == nil {
		return nil, errors.New("Config.Dial is nil")
	}
	conn, err := b.config.Dial()
	if urlErr, ok := errors.AsType[*url.Error](err); ok && urlErr.Op == "parse" { // it quotes the password
		return nil, errors.New("the URL is not valid; percent-encode any punctuation in its password")
	}
	if err != nil {
		return nil, err
	}
	if conn == nil || b.lastDialed.Swap(conn) == conn {
		return nil, errors.New("Config.Dial must open a new connection each time, or one that is lost could not be replaced")
	}
	if err := checkConnection(conn); err != nil {
		_ = conn.CloseDeadline(time.Now().Add(closeTimeout)) // err says more
		return nil, err
	}
	return conn, nil
}

// Close closes the connection for sending. Call it after the handlers' Run has returned.
func (b *Broker) Close() error {
	b.sending.close()
	return nil
}
