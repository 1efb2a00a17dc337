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
	_, err := b.js.PublishMsg(ctx, &nats.Msg{Subject: e.Subject, Header: e.Header, Data: e.Body})
	const tooLargeForStream, headersTooLarge = 10054, 10097
	switch refusal, refused := errors.AsType[*jetstream.APIError](err); {
	case errors.Is(err, jetstream.ErrNoStreamResponse):
		b.anomaliesChecked.Store(false)
		// A stream that is only restarting gives the same silence.
		if _, lookUpErr := b.js.StreamNameBySubject(ctx, e.Subject); errors.Is(lookUpErr, jetstream.ErrStreamNotFound) {
			return fmt.Errorf("%w: no stream takes the subject %q", bus.ErrUndeliverable, e.Subject)
		}
	case errors.Is(err, nats.ErrMaxPayload):
		return fmt.Errorf("%w: the body is %d bytes, and the server's max_payload is %d, headers included",
			bus.ErrUndeliverable, len(e.Body), b.js.Conn().MaxPayload())
	case refused && (refusal.ErrorCode == tooLargeForStream || refusal.ErrorCode == headersTooLarge):
		return fmt.Errorf("%w: %w", bus.ErrUndeliverable, err)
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
