// Package natsbus connects handlers and publishers to NATS JetStream.
//
// Connect with nats.MaxReconnects(-1): by default the client gives up after two
// minutes without a server, and a handler's Run then returns an error.
package natsbus

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/lastword/lastword/bus"
)

// AnomaliesStream is the stream that is created for announcements of cases, if
// none takes their subjects. It keeps them for 90 days. For other settings,
// create a stream on "lastword.anomalies.>" first, under any name.
const AnomaliesStream = "LASTWORD_ANOMALIES"

// Broker is a JetStream account. It is a [bus.Sender], and makes sources.
type Broker struct {
	js               jetstream.JetStream
	anomaliesChecked atomic.Bool
	lookFirstUntil   atomic.Int64 // Unix nanoseconds
}

// New returns a broker on js, whose connection stays the caller's to close.
func New(js jetstream.JetStream) *Broker { return &Broker{js: js} }

// Send publishes an envelope, and waits until a stream has stored it.
func (b *Broker) Send(ctx context.Context, e bus.Envelope) error {
	if err := bus.CheckSubject(e.Subject); err != nil {
		return fmt.Errorf("%w: %w", bus.ErrUndeliverable, err)
	}
	if strings.HasPrefix(e.Subject, bus.AnomaliesSubject+".") && !b.anomaliesChecked.Load() {
		if err := b.ensureAnomalies(ctx, e.Subject, 1); err != nil {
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
	b.anomaliesChecked.Store(false)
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

// ensureAnomalies makes sure that a stream will keep what is sent to subject.
func (b *Broker) ensureAnomalies(ctx context.Context, subject string, replicas int) error {
	stream, err := b.streamFor(ctx, subject)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = b.js.CreateStream(ctx, jetstream.StreamConfig{
			Name:        AnomaliesStream,
			Description: "Announcements of Lastword's cases",
			Subjects:    []string{bus.AnomaliesSubject + ".>"},
			MaxAge:      90 * 24 * time.Hour,
			Replicas:    replicas,
		})
	}
	if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) { // another service was quicker
		stream, err = b.streamFor(ctx, subject)
	}
	if err != nil {
		return fmt.Errorf("find or create a stream for %s.>: %w", bus.AnomaliesSubject, err)
	}
	if config := stream.CachedInfo().Config; config.Retention == jetstream.InterestPolicy {
		return fmt.Errorf("stream %s takes %s with interest retention, so it discards announcements that nobody is waiting for; use limits retention",
			config.Name, subject)
	}
	b.anomaliesChecked.Store(true)
	return nil
}

func (b *Broker) streamFor(ctx context.Context, subject string) (jetstream.Stream, error) {
	name, err := b.js.StreamNameBySubject(ctx, subject)
	if err != nil {
		return nil, err
	}
	return b.js.Stream(ctx, name)
}
