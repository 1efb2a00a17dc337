package handler_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/membus"
	"github.com/lastword/lastword/handler"
)

func TestRefusedAnnouncementsHoldUpNoOthersAndAreKept(t *testing.T) {
	for _, refusal := range []error{bus.ErrUndeliverable, context.DeadlineExceeded} {
		t.Run(refusal.Error(), func(t *testing.T) { testRefusedAnnouncements(t, refusal) })
	}
}

func testRefusedAnnouncements(t *testing.T, refusal error) {
	inBubble(t, handler.Config{}, func(t *testing.T, s *service, broker *membus.Broker) {
		const refused = 300 // more than a batch
		s.before = func(_ context.Context, m *message) error {
			if m.Value == "bad" {
				return handler.Permanent(errors.New("no"))
			}
			return nil
		}
		h := s.replica()
		for _, m := range numbered("f", refused, "bad") {
			s.process(h, m, handler.Failed)
		}
		time.Sleep(time.Second)
		s.process(h, msg("m1", "k", "A", 10, "x"), handler.Applied)
		s.process(h, msg("m2", "k", "B", 10, "y"), handler.Conflict)

		var mended atomic.Bool
		start(t, func(ctx context.Context) error {
			return h.Maintain(ctx, senderFunc(func(ctx context.Context, e bus.Envelope) error {
				if strings.HasSuffix(e.Subject, ".failed") && !mended.Load() {
					return refusal
				}
				return broker.Send(ctx, e)
			}))
		})
		time.Sleep(5 * time.Second)
		if sent := broker.Sent(); len(sent) != 1 {
			t.Errorf("behind %v, %d announcements were sent, want that of the tie", refusal, len(sent))
		}
		s.awaitLog("announcing cases failed")

		mended.Store(true)
		time.Sleep(5 * time.Second)
		if sent := len(broker.Sent()); sent != refused+1 {
			t.Errorf("%d were sent in the end, want %d", sent, refused+1)
		}
	})
}
