package bus

import (
	"context"
	"fmt"
	"time"

	"github.com/google/uuid"
)

// Publisher stamps and sends the messages of one source. It is safe for
// concurrent use.
type Publisher struct {
	sender Sender
	source string
}

// NewPublisher returns a publisher whose messages come from source.
func NewPublisher(sender Sender, source string) *Publisher {
	return &Publisher{sender: sender, source: source}
}

// Publish sends m, first filling in what it lacks of a new UUIDv7 as its ID,
// the present time, and the publisher's source.
//
// It returns the stamped message even with an error. A failed send may have
// arrived, so retry with that message: consumers then see a repeat, not a
// second update.
func (p *Publisher) Publish(ctx context.Context, subject string, m Message) (Message, error) {
	if m.ID == "" {
		id, err := uuid.NewV7()
		if err != nil {
			return m, fmt.Errorf("make a transaction ID: %w", err)
		}
		m.ID = id.String()
	}
	if m.Time.IsZero() {
		m.Time = time.Now().UTC()
	}
	if m.Source == "" {
		m.Source = p.source
	}
	err := m.CheckLimits()
	if err == nil {
		err = p.sender.Send(ctx, m.Envelope(subject))
	}
	if err != nil {
		return m, fmt.Errorf("publish to %q: %w", subject, err)
	}
	return m, nil
}
