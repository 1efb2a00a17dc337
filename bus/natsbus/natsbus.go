// Package natsbus connects handlers and publishers to NATS JetStream.
//
// Connect with nats.MaxReconnects(-1): by default the client gives up after two
// minutes without a server, and a handler's Run then returns an error.
package natsbus

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/lastword/lastword/bus"
)

// Broker is a JetStream account. It is a [bus.Sender], and makes sources.
type Broker struct {
	js                      jetstream.JetStream
	anomalies, doubleChecks ownStream
	replicas                atomic.Int64 // of the stream last consumed, for those that are created
	lookFirstUntil          atomic.Int64 // Unix nanoseconds
	probing                 sync.Mutex   // one probe of permissions at a time, since the connection keeps only its last error
}

// New returns a broker on js, whose connection stays the caller's to close.
func New(js jetstream.JetStream) *Broker {
	return &Broker{
		js:           js,
		anomalies:    ownStream{name: AnomaliesStream, prefix: bus.AnomaliesSubjectPrefix, holds: "announcements"},
		doubleChecks: ownStream{name: DoubleChecksStream, prefix: bus.DoubleCheckSubjectPrefix, holds: "double-checks"},
	}
}

// Send publishes an envelope, and waits until a stream has stored it.
func (b *Broker) Send(ctx context.Context, e bus.Envelope) error {
	if err := bus.CheckSubject(e.Subject); err != nil {
		return fmt.Errorf("%w: %w", bus.ErrUndeliverable, err)
	}
	if own := b.ownStreamOf(e.Subject); own != nil && !own.checked.Load() {
		if err := b.ensure(ctx, own, e.Subject); err != nil {
			return err
		}
	}
	// Finding out from a publish can take a whole timeout, if a plain subscriber
	// listens on the subject. So after one such message, look first for a while.
	if time.Now().UnixNano() < b.lookFirstUntil.Load() && b.lacksStream(ctx, e.Subject) {
		return errNoStream(e.Subject)
	}
	m := &nats.Msg{Subject: e.Subject, Header: e.Header, Data: e.Body}
	_, err := b.js.PublishMsg(ctx, m, jetstream.WithRetryAttempts(0))

	// A stream that is only restarting is just as silent as none.
	noResponder := errors.Is(err, jetstream.ErrNoStreamResponse)
	unanswered := noResponder || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, jetstream.ErrInvalidJSAck)
	if unanswered && b.js.Conn().IsConnected() && b.lacksStream(ctx, e.Subject) {
		return errNoStream(e.Subject)
	}
	if noResponder {
		_, err = b.js.PublishMsg(ctx, m) // with the client's retries, which outlast an election
	}
	return b.explain(err, len(e.Body))
}

func (b *Broker) lacksStream(ctx context.Context, subject string) bool {
	if _, err := b.js.StreamNameBySubject(ctx, subject); !errors.Is(err, jetstream.ErrStreamNotFound) {
		return false
	}
	if own := b.ownStreamOf(subject); own != nil {
		own.checked.Store(false)
	}
	b.lookFirstUntil.Store(time.Now().Add(10 * time.Second).UnixNano())
	return true
}

func errNoStream(subject string) error {
	return fmt.Errorf("%w: no stream takes the subject %q", bus.ErrUndeliverable, subject)
}

// explain marks the refusals that will not pass. A stream that is full is not one.
func (b *Broker) explain(err error, bodyBytes int) error {
	const tooLargeForStream, headersTooLarge, sealed = 10054, 10097, 10109
	if errors.Is(err, nats.ErrMaxPayload) {
		return fmt.Errorf("%w: the body is %d bytes, and the server's max_payload is %d, headers included",
			bus.ErrUndeliverable, bodyBytes, b.js.Conn().MaxPayload())
	}
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		switch refusal.ErrorCode {
		case tooLargeForStream, headersTooLarge, sealed:
			return fmt.Errorf("%w: %w", bus.ErrUndeliverable, err)
		}
	}
	return err
}
