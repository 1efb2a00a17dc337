package handler_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/membus"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// These test how the messages that wait in the store share a replica with new ones, and with each other.

// keepRetriesDue stores more retries than two workers can keep up with. Messages whose content is "bad" never end.
func (s *service) keepRetriesDue(h *handler.Handler) {
	slowFrom := time.Now().Add(time.Second)
	s.before = func(_ context.Context, m *message) error {
		if time.Now().Before(slowFrom) {
			return handler.RetryAfter(time.Until(slowFrom))
		}
		time.Sleep(100 * time.Millisecond)
		if m.Value == "bad" {
			return handler.RetryAfter(time.Second)
		}
		return nil
	}
	for _, m := range numbered("bad", 100, "bad") {
		s.process(h, m, handler.Waiting)
	}
}

// maintainBriefly gives each of Maintain's services one round.
func (s *service) maintainBriefly(h *handler.Handler) {
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Millisecond)
	defer cancel()
	testenv.Must(s.t, h.Maintain(ctx, nil))
}

func TestRetriesThatAreAlwaysDueLeaveRoomForNewMessages(t *testing.T) {
	inBubble(t, handler.Config{Concurrency: 2, StoreRetries: true}, func(t *testing.T, s *service, broker *membus.Broker) {
		h := s.replica()
		s.keepRetriesDue(h)
		s.run(h, testenv.Undelayed{Source: broker.Source()})
		time.Sleep(3 * time.Second)
		send(t, broker, numbered("good", 4, "good")...)
		time.Sleep(10 * time.Second)
		s.wantCount(handler.Applied, 4)
		if runs := len(s.callsOf("")) - 100; runs < 220 {
			t.Errorf("%d runs in 12 seconds, want both workers to be kept busy", runs)
		}
	})
}

func TestRetriesThatAreAlwaysDueDoNotHideTheBacklogOfAKey(t *testing.T) {
	config := handler.Config{Mode: handler.Once, Concurrency: 2, MaxInFlight: 64, StoreRetries: true}
	inBubble(t, config, func(_ *testing.T, s *service, _ *membus.Broker) {
		h := s.replica()
		s.before = func(context.Context, *message) error { return handler.RetryAfter(time.Second) }
		for i := range 6 { // more than one key may have in flight
			s.process(h, msg(fmt.Sprint("hot", i), "hot", "A", i, "good"), handler.Waiting)
		}
		s.keepRetriesDue(h)
		s.maintainAlone(h)
		time.Sleep(20 * time.Second)
		s.wantCount(handler.Applied, 6)
	})
}

// A replica that only maintains gets no new message that could end its pause. Nor does one that has no partition.
func TestReplicaWithOnlyRetriesPausesUntilAnotherSucceeds(t *testing.T) {
	inBubble(t, handler.Config{MaxAttempts: 3, StoreRetries: true}, func(t *testing.T, s *service, _ *membus.Broker) {
		s.failUntilCured()
		first := s.replica()
		for _, m := range numbered("bad", 8, "bad") {
			s.process(first, m, handler.Waiting)
		}
		standby := s.replica()
		s.run(standby, s.undelayed(membus.New()))
		time.Sleep(2 * time.Minute)
		s.wantWaiting(8)
		wantError(t, standby.Health(t.Context()), "paused")

		for _, m := range numbered("good", 30, "good") {
			busy := s.replica()
			s.process(busy, m, handler.Applied)
			s.maintainBriefly(busy) // which stores its counts of verdicts
			time.Sleep(10 * time.Second)
		}
		s.wantCount(handler.Failed, 8)
		testenv.Must(t, standby.Health(t.Context()))
	})
}

func TestMessageThatAnEnvelopeHasTwiceKeepsItsOrder(t *testing.T) {
	config := handler.Config{Mode: handler.Once, StoreRetries: true, Map: func(bus.Envelope) ([]bus.Message, error) {
		a := msg("a", "k", "A", 0, "x")
		return []bus.Message{a, msg("b", "k", "A", 1, "bad"), a, msg("c", "k", "A", 2, "x")}, nil
	}}
	inBubble(t, config, func(t *testing.T, s *service, _ *membus.Broker) {
		h := s.replica()
		s.before = func(context.Context, *message) error { return errBoom }
		_, err := h.ProcessEnvelope(t.Context(), rowsEnvelope("any"))
		testenv.Must(t, err)

		s.failUntilCured()
		s.maintainAlone(h)
		time.Sleep(5 * time.Second)
		s.wantCount(handler.Applied, 1)
		s.wantWaiting(2)
	})
}

func TestEnvelopesThatShareAWaitingMessageKeepTheirOrders(t *testing.T) {
	// The message "stuck" never succeeds, so "last" must not run. A comma separates envelopes.
	for name, test := range map[string]struct{ first, second string }{
		"after the one that is stuck":     {first: "shared", second: "stuck shared last"},
		"two that came separately":        {first: "stuck, shared", second: "stuck shared last"},
		"stuck, and stored the same time": {first: "other stuck", second: "stuck last"},
	} {
		t.Run(name, func(t *testing.T) {
			config := handler.Config{Mode: handler.Once, StoreRetries: true, Map: mapIDs}
			inBubble(t, config, func(t *testing.T, s *service, _ *membus.Broker) {
				s.postponeFor(5 * time.Second)
				for ids := range strings.SplitSeq(test.first, ",") {
					_, err := s.replica().ProcessEnvelope(t.Context(), rowsEnvelope(ids))
					testenv.Must(t, err)
				}
				second := s.replica()
				_, err := second.ProcessEnvelope(t.Context(), rowsEnvelope(test.second))
				testenv.Must(t, err)

				s.before = func(_ context.Context, m *message) error {
					if m.ID == "stuck" {
						return handler.RetryAfter(5 * time.Second)
					}
					return nil
				}
				stop := start(t, func(ctx context.Context) error { return second.Maintain(ctx, nil) })
				time.Sleep(12 * time.Second)
				testenv.Must(t, stop())
				if len(s.callsOf("last")) > 0 {
					t.Error("a message has run before an earlier one of its envelope")
				}

				s.before = nil
				s.maintainAlone(s.replica())
				time.Sleep(12 * time.Second)
				s.wantWaiting(0)
			})
		})
	}
}

// mapIDs reads the IDs of one key's messages from a body.
func mapIDs(e bus.Envelope) (messages []bus.Message, _ error) {
	for id := range strings.FieldsSeq(string(e.Body)) {
		messages = append(messages, msg(id, "k", "A", 0, "x"))
	}
	return messages, nil
}

func TestLastWaitingMessageLeavesNoRowIfItIsDamaged(t *testing.T) {
	inBubble(t, handler.Config{StoreRetries: true}, func(t *testing.T, s *service, _ *membus.Broker) {
		s.failUntilCured()
		s.process(s.replica(), msg("m1", "k", "A", 10, "bad"), handler.Waiting)
		rows := s.namespace().Rows
		for row, err := range rows.Each(t.Context(), format.WaitingSpan()) {
			testenv.Must(t, err)
			testenv.Must(t, rows.Write(t.Context(), storage.Set(row.Ref, row.Value[:len(row.Value)-1])))
		}
		time.Sleep(5 * time.Second)
		s.maintainBriefly(s.replica()) // which sets the message aside, and stops before it looks again

		s.maintainAlone(s.replica())
		time.Sleep(5 * time.Second)
		s.wantCases("invalid open")
		s.wantWaiting(0)
	})
}
