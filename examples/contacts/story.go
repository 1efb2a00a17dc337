package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/natsbus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/handler"
)

// story publishes updates to one contact, and prints what becomes of each.
type story struct {
	out      *log.Logger
	key      string // new for each run, since your own servers remember the last
	outcomes chan handler.Outcome
	stays    bool // to serve the review page
}

func newStory(out io.Writer) *story {
	return &story{out: log.New(out, "", 0), key: "contact-" + rand.Text()[:6], outcomes: make(chan handler.Outcome, 16)}
}

func (s *story) observe(o handler.Outcome) {
	if o.Message.Key == s.key {
		s.outcomes <- o
	}
}

func (s *story) tell(ctx context.Context, js jetstream.JetStream, queue *conflicts.Queue, book *book) error {
	if err := s.update(ctx, js, queue, book); err != nil || !s.stays {
		return err
	}
	return s.serveReview(ctx, js, queue, book)
}

func (s *story) update(ctx context.Context, js jetstream.JetStream, queue *conflicts.Queue, book *book) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	publisher := bus.NewPublisher(natsbus.New(js), "sales")
	now := time.Now()
	update := func(source string, age time.Duration, phone string) *bus.Message {
		data := fmt.Appendf(nil, `{"name":"Ada Example","phone":%q}`, phone)
		return &bus.Message{Key: s.key, Source: source, Time: now.Add(-age), Data: data}
	}
	salesman := update("sales", 2*time.Hour, "555-0101")

	var outcome handler.Outcome
	for _, scene := range []struct {
		caption string
		message *bus.Message
	}{
		{"A salesman updates Ada's phone to 555-0101.", salesman},
		{"His laptop sends the same message again.", salesman},
		{"An hour later, support changes it to 555-0102.", update("support", time.Hour, "555-0102")},
		{"555-0100 arrives after ten days in a hotel room.", update("sales", 10*24*time.Hour, "555-0100")},
		{"The web shop sets 555-0103.", update("shop", 0, "555-0103")},
		{"At the same instant, billing sets 555-0104.", update("billing", 0, "555-0104")},
	} {
		// Publish fills in the ID. Keeping it is what makes a second send a repeat.
		var err error
		if *scene.message, err = publisher.Publish(ctx, "contacts.updated", *scene.message); err != nil {
			return err
		}
		select {
		case outcome = <-s.outcomes:
		case <-ctx.Done():
			return ctx.Err()
		}
		book.mu.Lock()
		s.out.Printf("%-50s %-10s phone is %s", scene.caption, outcome.Verdict, book.contacts[s.key].Phone)
		book.mu.Unlock()
	}
	return s.showTie(ctx, js, queue, outcome.Case)
}

// showTie waits for the tie's announcement, and reads the case that it names.
func (s *story) showTie(ctx context.Context, js jetstream.JetStream, queue *conflicts.Queue, caseID string) error {
	ties, err := js.OrderedConsumer(ctx, natsbus.AnomaliesStream, jetstream.OrderedConsumerConfig{
		FilterSubjects: []string{"lastword.anomalies.contacts.tie"},
	})
	if err != nil {
		return err
	}
	messages, err := ties.Messages()
	if err != nil {
		return err
	}
	defer messages.Stop()
	var announcement bus.Announcement
	for announcement.Case != caseID {
		message, err := messages.Next(jetstream.NextContext(ctx))
		if err != nil {
			return err
		}
		if err := json.Unmarshal(message.Data(), &announcement); err != nil {
			return err
		}
	}

	tie, err := queue.Get(ctx, announcement.Case)
	if err != nil {
		return err
	}
	s.out.Printf("\nThe anomalies stream announces a %s, which is %s for a person:", announcement.Kind, tie.State)
	for _, contender := range tie.Contenders {
		s.out.Printf("  %-8s %s", contender.Source, contender.Data)
	}
	return nil
}
