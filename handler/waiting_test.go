package handler_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/membus"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// undelayed returns a source that cannot delay a retry, and fails the test if it is given a message back.
func (s *service) undelayed(broker *membus.Broker) bus.Source {
	return testenv.Undelayed{Source: broker.Source(), OnRetry: func() {
		if s.t.Context().Err() == nil {
			s.t.Error("a message was given back to a broker that cannot delay it")
		}
	}}
}

func (s *service) maintainAlone(h *handler.Handler) {
	start(s.t, func(ctx context.Context) error { return h.Maintain(ctx, nil) })
}

func (s *service) namespace() *state.Namespace {
	s.t.Helper()
	ns, err := state.Find(s.t.Context(), testenv.Driver(s.backend.Open()), name)
	testenv.Must(s.t, err)
	return ns
}

// wantWaiting checks how many messages wait in the store, and that each is listed once by when it is due.
func (s *service) wantWaiting(want int) {
	s.t.Helper()
	counts, err := s.namespace().Rows.Count(s.t.Context(), format.WaitingSpan(), format.WaitingDueSpan())
	testenv.Must(s.t, err)
	if counts[0] != want || counts[1] != want {
		s.t.Errorf("%d messages wait and %d are listed, want %d", counts[0], counts[1], want)
	}
}

func (s *service) wantCount(verdict handler.Verdict, want int) {
	s.t.Helper()
	if got := s.count(verdict); got != want {
		s.t.Errorf("%d are %s, want %d", got, verdict, want)
	}
}

// failUntilCured fails the messages whose content is "bad", until cure is called.
func (s *service) failUntilCured() (cure func()) {
	var isCured atomic.Bool
	s.before = func(_ context.Context, m *message) error {
		if m.Value == "bad" && !isCured.Load() {
			return errBoom
		}
		return nil
	}
	return func() { isCured.Store(true) }
}

func TestStoredRetriesKeepTheirScheduleOverReplicas(t *testing.T) {
	inEachMode(t, handler.Config{MaxAttempts: 5}, func(t *testing.T, config handler.Config) {
		inBubbleOfEachKind(t, config, func(t *testing.T, s *service, broker *membus.Broker) {
			var times []time.Time
			s.before = func(_ context.Context, m *message) error {
				if m.ID != "m1" {
					return nil
				}
				s.locked(func() { times = append(times, time.Now()) })
				return errBoom
			}
			bad := msg("m1", "k", "A", 10, "x")
			send(t, broker, bad)
			for range 3 {
				s.run(s.replica(), s.undelayed(broker))
			}
			acknowledged(t, broker)
			send(t, broker, bad, msg("m0", "k", "A", 5, "w"), bad)
			acknowledged(t, broker)
			s.wantWaiting(1)
			s.wantValue("k", "w")

			time.Sleep(20 * time.Second)
			s.wantCases("failed open")
			s.wantCount(handler.Failed, 1)
			s.wantWaiting(0)
			s.locked(func() {
				if len(times) != 5 {
					t.Fatalf("%d attempts, want 5", len(times))
				}
				for i := range 4 {
					if wait, want := times[i+1].Sub(times[i]), time.Second<<i; wait > want+250*time.Millisecond || wait < want*3/4 {
						t.Errorf("wait %d was %s, want up to a quarter less than %s", i+1, wait, want)
					}
				}
			})
		})
	})
}

func TestStoredRetryIsRunByAnotherReplica(t *testing.T) {
	t.Parallel()
	test := func(t *testing.T, backend testenv.Backend) {
		s, broker := newService(t, backend, handler.Config{MaxAttempts: 1 << 20, MaxBackoff: 50 * time.Millisecond}), membus.New()
		cure := s.failUntilCured()
		bad := withSeq(msg("m1", "k", "A", 10, "bad"), 7)
		bad.Meta = map[string]string{"tenant": "north"}
		send(t, broker, bad)
		stop := s.run(s.replica(), testenv.Undelayed{Source: broker.Source()})
		acknowledged(t, broker)
		testenv.Must(t, stop())
		s.wantWaiting(1)

		cure()
		s.maintainAlone(s.replica())
		s.await(handler.Applied, 1)
		s.wantWaiting(0)
		calls := s.callsOf("m1")
		first, last := calls[0], calls[len(calls)-1]
		if last.Meta["tenant"] != "north" || last.Seq != bad.Seq || !last.Time.Equal(bad.Time) || last.IdempotencyKey != first.IdempotencyKey {
			t.Errorf("the retry was given %+v, and the first run %+v", last, first)
		}
	}
	testenv.EachDurableStore(t, test)
	testenv.EachDatabase(t, test)
}

// mapRows reads "id key content" from each line of a body, and needs a header that looks like a credential.
func mapRows(e bus.Envelope) (messages []bus.Message, _ error) {
	if len(e.Header["Api-Token"]) == 0 {
		return nil, errors.New("no token")
	}
	for i, line := range strings.Split(string(e.Body), "\n") {
		words := strings.Fields(line)
		messages = append(messages, msg(words[0], words[1], "A", i, words[2]))
	}
	return messages, nil
}

func rowsEnvelope(lines ...string) bus.Envelope {
	header := map[string][]string{"Api-Token": {"hunter2"}}
	return bus.Envelope{Subject: testenv.Subject, Header: header, Body: []byte(strings.Join(lines, "\n"))}
}

func TestEnvelopeWaitsInTheStoreInTheOrderOfEachKey(t *testing.T) {
	config := handler.Config{Mode: handler.Once, Map: mapRows}
	inBubbleOfEachKind(t, config, func(t *testing.T, s *service, broker *membus.Broker) {
		cure := s.failUntilCured()
		lines, want := []string{"first k good", "other j good", "stuck k bad"}, []string{"first", "stuck"}
		for i := range 100 { // more than one key may have in flight
			lines, want = append(lines, fmt.Sprintf("behind%d k good", i)), append(want, fmt.Sprint("behind", i))
		}
		testenv.Must(t, broker.Send(t.Context(), rowsEnvelope(lines...)))
		s.run(s.replica(), s.undelayed(broker))
		s.run(s.replica(), s.undelayed(broker))
		acknowledged(t, broker)
		time.Sleep(5 * time.Second)
		s.wantCount(handler.Applied, 2)
		s.wantWaiting(101)
		for row, err := range s.namespace().Rows.Each(t.Context(), format.WaitingSpan()) {
			if testenv.Must(t, err); strings.Contains(string(row.Value), "hunter2") {
				t.Fatal("a credential has been stored")
			}
		}

		cure()
		time.Sleep(20 * time.Second)
		var got []string
		for _, m := range s.callsOf("") {
			if m.Key == "k" {
				got = append(got, m.ID)
			}
		}
		if got = slices.Compact(got); !slices.Equal(got, want) {
			t.Errorf("the key's messages ran as %q, want %q", got, want)
		}
		s.wantCount(handler.Duplicate, 0)
		s.wantWaiting(0)
	})
}

func TestEnvelopesInOppositeOrdersDoNotWaitForEachOther(t *testing.T) {
	inBubble(t, handler.Config{Mode: handler.Once, MaxAttempts: 2, Map: mapIDs}, func(t *testing.T, s *service, broker *membus.Broker) {
		var isCured atomic.Bool
		s.before = func(_ context.Context, m *message) error {
			switch {
			case isCured.Load():
				return nil
			case m.ID == "a":
				return errBoom
			}
			return handler.RetryAfter(time.Minute)
		}
		s.run(s.replica(), s.undelayed(broker))
		testenv.Must(t, broker.Send(t.Context(), rowsEnvelope("a b")))
		time.Sleep(10 * time.Second) // a has failed for good, and b, which was behind it, still waits
		testenv.Must(t, broker.Send(t.Context(), rowsEnvelope("b a")))
		acknowledged(t, broker)
		s.wantWaiting(2)

		isCured.Store(true)
		time.Sleep(time.Minute)
		s.wantCount(handler.Applied, 2)
	})
}

func TestIntakeStopsAtMaxWaiting(t *testing.T) {
	config := handler.Config{MaxWaiting: 10, MaxInFlight: 4}
	inBubble(t, config, func(t *testing.T, s *service, broker *membus.Broker) {
		until := time.Now().Add(time.Minute)
		s.before = func(context.Context, *message) error {
			if wait := time.Until(until); wait > 0 {
				return handler.RetryAfter(wait)
			}
			return nil
		}
		send(t, broker, numbered("m", 100, "x")...)
		for range 3 { // a restart does not take any more
			h := s.replica()
			stop := s.run(h, s.undelayed(broker))
			time.Sleep(10 * time.Second)
			wantError(t, h.Health(t.Context()), "MaxWaiting")
			testenv.Must(t, stop())
		}
		taken := len(s.callsOf(""))
		if taken < 10 || taken > 10+4 || !s.logged("MaxWaiting") {
			t.Errorf("%d messages were taken, want 10 and at most those in flight, with a line in the log", taken)
		}
		s.wantWaiting(taken)

		h := s.replica()
		s.run(h, s.undelayed(broker))
		acknowledged(t, broker)
		time.Sleep(5 * time.Second)
		s.wantCount(handler.Applied, 100)
		testenv.Must(t, h.Health(t.Context()))
	})
}

func TestOutageSpendsNoAttemptsOfStoredRetries(t *testing.T) {
	inBubbleOfEachKind(t, handler.Config{MaxAttempts: 3}, func(t *testing.T, s *service, broker *membus.Broker) {
		cure := s.failUntilCured()
		send(t, broker, numbered("m", 20, "bad")...)
		s.run(s.replica(), s.undelayed(broker))
		time.Sleep(30 * time.Second)
		if calls := len(s.callsOf("")); calls > 20+30 || !s.logged("consumption pauses") {
			t.Errorf("%d runs, want a pause with a few probes", calls)
		}
		s.wantCases()

		cure()
		s.await(handler.Applied, 20)
	})
}

func TestBadMessagesAtMaxWaitingDoNotPauseForEver(t *testing.T) {
	config := handler.Config{MaxWaiting: 8, MaxInFlight: 1, MaxAttempts: 3, MinBackoff: 5 * time.Second, MaxBackoff: 5 * time.Second}
	inBubble(t, config, func(t *testing.T, s *service, broker *membus.Broker) {
		s.failUntilCured()
		send(t, broker, numbered("bad", 12, "bad")...)
		send(t, broker, numbered("good", 5, "good")...)
		s.run(s.replica(), s.undelayed(broker))
		s.await(handler.Applied, 5)

		// In an outage, such probes stop at twice the limit.
		send(t, broker, numbered("more", 40, "bad")...)
		time.Sleep(2 * time.Minute)
		s.wantWaiting(16)
	})
}

func TestBacklogOfOneKeyInTheStoreHoldsUpNoOther(t *testing.T) {
	inBubble(t, handler.Config{Mode: handler.Once}, func(t *testing.T, s *service, broker *membus.Broker) {
		until := time.Now().Add(10 * time.Second)
		s.before = func(_ context.Context, m *message) error {
			wait := time.Until(until)
			switch {
			case wait > 0 && m.Key == "slow":
				return handler.RetryAfter(wait)
			case wait > 0:
				return handler.RetryAfter(wait + time.Second)
			case m.Key == "slow":
				time.Sleep(time.Second)
			}
			return nil
		}
		for i := range 600 {
			send(t, broker, msg(strconv.Itoa(i), "slow", "A", i, "x"))
		}
		send(t, broker, msg("last", "other", "A", 0, "x"))
		s.run(s.replica(), testenv.Undelayed{Source: broker.Source()})
		time.Sleep(13 * time.Second)
		s.wantValue("other", "x")
	})
}

func TestPoisonMessageEndsAfterWaitingInTheStore(t *testing.T) {
	inBubble(t, handler.Config{MaxAttempts: 4, Lease: 2 * time.Second}, func(t *testing.T, s *service, broker *membus.Broker) {
		s.before = func(_ context.Context, m *message) error {
			if len(s.callsOf(m.ID)) > 1 {
				runtime.Goexit() // which the store sees as a crash
			}
			return errBoom
		}
		send(t, broker, msg("m1", "k", "A", 10, "x"))
		s.run(s.replica(), s.undelayed(broker))
		s.run(s.replica(), s.undelayed(broker))
		time.Sleep(30 * time.Second)
		wantText(t, "the reason", s.wantCases("failed open")[0].Reason, "the process died")
		s.wantCalls("m1", "m1", "m1", "m1")
		s.wantWaiting(0)
	})
}

func TestAttemptsAreExactIfEveryDeliveryMayBeARepeat(t *testing.T) {
	inBubbleOfEachKind(t, handler.Config{MaxAttempts: 3}, func(t *testing.T, s *service, broker *membus.Broker) {
		cure := s.failUntilCured()
		bad := msg("m1", "k", "A", 10, "bad")
		send(t, broker, bad, msg("m2", "j", "A", 10, "good"))
		s.run(s.replica(), testenv.Undelayed{Source: broker.Source(), CannotTellRepeats: true})
		time.Sleep(10 * time.Second)
		if calls := len(s.callsOf("m1")); calls != 3 || len(s.callsOf("m2")) != 1 {
			t.Errorf("%d attempts, want 3, and one for the other message", calls)
		}
		s.wantCases("failed open")

		cure()
		send(t, broker, bad)
		acknowledged(t, broker)
		s.wantCases("failed superseded")
	})
}

// interceptWaiting returns a replica that calls after once it has stored its first waiting message, with those writes.
func (s *service) interceptWaiting(after func([]storage.Write), beforeSync func()) *handler.Handler {
	var once sync.Once
	return s.replicaOn(testenv.Intercept(s.backend.Open(), func(ctx context.Context, b *storage.Batch, send testenv.Exchange) (*storage.Reply, error) {
		if b.Sync {
			beforeSync()
		}
		reply, err := send(ctx, b)
		for _, commit := range b.Commits {
			if len(commit.Writes) > 0 && commit.Writes[0].Table == format.WaitingTable {
				once.Do(func() { after(commit.Writes) })
			}
		}
		return reply, err
	}))
}

func TestMessageIsNotAcknowledgedIfTheStoreLosesItsWaitingRow(t *testing.T) {
	inBubble(t, handler.Config{}, func(t *testing.T, s *service, broker *membus.Broker) {
		cure := s.failUntilCured()
		h := s.interceptWaiting(func(writes []storage.Write) {
			for _, w := range writes {
				if err := s.namespace().Rows.Write(t.Context(), storage.Set(w.Ref, nil)); err != nil {
					t.Error(err)
				}
			}
			cure()
		}, func() {})
		send(t, broker, msg("m1", "k", "A", 10, "bad"))
		s.run(h, testenv.Undelayed{Source: broker.Source()})
		time.Sleep(5 * time.Second)
		s.wantValue("k", "bad")
	})
}

func TestRetryThatEndsBeforeItsAcknowledgementIsNotTakenForLost(t *testing.T) {
	inBubble(t, handler.Config{MaxAttempts: 2}, func(t *testing.T, s *service, broker *membus.Broker) {
		s.before = func(_ context.Context, m *message) error {
			if m.ID == "always" || m.Attempt == 1 {
				return errBoom
			}
			return nil
		}
		h := s.interceptWaiting(func([]storage.Write) {}, func() { time.Sleep(3 * time.Second) })
		send(t, broker, msg("always", "k", "A", 10, "x"), msg("once", "j", "A", 10, "x"))
		s.run(h, s.undelayed(broker))
		time.Sleep(30 * time.Second)
		if calls := len(s.callsOf("")); calls != 4 {
			t.Errorf("%d runs, want two of each message", calls)
		}
		s.wantCount(handler.Duplicate, 0)
	})
}

func TestCommandThatWaitedThroughALossIsLeftToAReviewer(t *testing.T) {
	for mode, want := range map[handler.Mode]handler.Verdict{
		handler.Latest: handler.Applied, handler.Once: handler.Expired, handler.Every: handler.Expired,
	} {
		t.Run(fmt.Sprint(mode), func(t *testing.T) {
			inBubble(t, handler.Config{Mode: mode, StoreRetries: true}, func(t *testing.T, s *service, _ *membus.Broker) {
				cure := s.failUntilCured()
				h := s.replica()
				s.process(h, msg("m1", "k", "A", 10, "bad"), handler.Waiting)
				testenv.Must(t, s.namespace().Resalt(t.Context())) // as is done at each loss
				cure()
				s.maintainAlone(h)
				time.Sleep(5 * time.Second)
				s.wantCount(want, 1)
				s.wantWaiting(0)
			})
		})
	}
}

func TestDamagedWaitingMessageBecomesACase(t *testing.T) {
	inBubble(t, handler.Config{StoreRetries: true}, func(t *testing.T, s *service, _ *membus.Broker) {
		cure := s.failUntilCured()
		h := s.replica()
		s.process(h, msg("m1", "k", "A", 10, "bad"), handler.Waiting)
		s.process(h, msg("m2", "j", "A", 10, "bad"), handler.Waiting)
		rows := s.namespace().Rows
		for row, err := range rows.Each(t.Context(), format.WaitingOfKeySpan("k")) {
			testenv.Must(t, err)
			testenv.Must(t, rows.Write(t.Context(), storage.Set(row.Ref, row.Value[:len(row.Value)-1])))
		}
		cure()
		s.maintainAlone(h)
		time.Sleep(5 * time.Second)
		wantText(t, "the reason", s.wantCases("invalid open")[0].Reason, "waited for a retry")
		s.wantValue("j", "bad")
		s.wantWaiting(0)
	})
}

func TestProcessStoresRetriesForMaintain(t *testing.T) {
	config := handler.Config{Mode: handler.Once, StoreRetries: true, MaxWaiting: 2, Map: mapRows}
	inBubbleOfEachKind(t, config, func(t *testing.T, s *service, _ *membus.Broker) {
		cure := s.failUntilCured()
		h, m1 := s.replica(), msg("m1", "k", "A", 10, "bad")
		wantText(t, "the reason", s.process(h, m1, handler.Waiting).Reason, "boom")
		s.process(h, m1, handler.Waiting)
		s.wantCalls("m1")
		s.wantWaiting(1)

		outcome, err := h.ProcessEnvelope(t.Context(), rowsEnvelope("m2 j good", "m3 i bad"))
		testenv.Must(t, err)
		if outcome.First != handler.Waiting || outcome.Each[0].Verdict != handler.Applied {
			t.Errorf("the envelope's outcome is %+v", outcome)
		}

		// At the limit a failure is the caller's again, and a success is still a success.
		s.wantRetry(s.replica(), msg("m4", "h", "A", 10, "bad"), "boom", "MaxWaiting")
		s.process(h, msg("m5", "g", "A", 10, "good"), handler.Applied)
		s.wantWaiting(2)

		cure()
		s.maintainAlone(s.replica())
		time.Sleep(5 * time.Second)
		s.wantCount(handler.Applied, 4)
		s.wantCount(handler.Waiting, 0)
		s.process(h, m1, handler.Duplicate)
	})
}

func TestLongestPostponementDoesNotOverflow(t *testing.T) {
	inBubble(t, handler.Config{}, func(t *testing.T, s *service, broker *membus.Broker) {
		s.before = func(context.Context, *message) error { return handler.RetryAfter(handler.Forever) }
		send(t, broker, msg("m1", "k", "A", 10, "x"))
		s.run(s.replica(), s.undelayed(broker))
		time.Sleep(10 * time.Second)
		s.wantCalls("m1")
		s.wantWaiting(1)
	})
}
