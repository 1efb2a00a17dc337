package handler_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/membus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// sharded is a service with three shards, each on a node of its own.
type sharded struct {
	*service
	nodes  *testenv.Nodes
	broker *membus.Broker
}

func withShards(t *testing.T, config handler.Config, test func(*testing.T, sharded)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) }) // for the last call to a node that is down
		config.Shards = 3
		nodes := testenv.NewNodes()
		test(t, sharded{newService(t, nodes.Backend(), config), nodes, membus.New()})
	})
}

func keysIn(shard, count int) []string { return testenv.KeysOfShard("k", shard, 3, count) }

func keyIn(shard int) string { return keysIn(shard, 1)[0] }

// updatesIn returns a message for each of some keys of a shard.
func updatesIn(shard, count, second int) (messages []bus.Message) {
	for _, key := range keysIn(shard, count) {
		messages = append(messages, msg(fmt.Sprint(key, second), key, "A", second, fmt.Sprint("v", second)))
	}
	return messages
}

func (s *service) shards() state.Shards {
	s.t.Helper()
	shards, err := state.FindShards(s.t.Context(), testenv.Driver(s.backend.Open()), name)
	testenv.Must(s.t, err)
	return shards
}

// wantNothingWaiting checks that no shard keeps a message, for itself or for another.
func (s *service) wantNothingWaiting() {
	s.t.Helper()
	for _, ns := range s.shards() {
		counts, err := ns.Rows.Count(s.t.Context(), storage.Span{Table: format.WaitingTable})
		testenv.Must(s.t, err)
		if counts[0] > 0 {
			s.t.Errorf("shard %d has %d rows of waiting messages", ns.Shard, counts[0])
		}
	}
}

func TestEachMessageIsSettledInItsKeysShard(t *testing.T) {
	testenv.EachStore(t, func(t *testing.T, backend testenv.Backend) {
		s := newService(t, backend, handler.Config{Shards: 3})
		messages := slices.Concat(updatesIn(0, 2, 10), updatesIn(1, 2, 10), updatesIn(2, 2, 10))
		broker := membus.New()
		send(t, broker, messages[:4]...)
		s.run(s.replica(), broker.Source())
		acknowledged(t, broker)
		h := s.replica()
		for i, m := range messages {
			s.process(h, m, map[bool]handler.Verdict{true: handler.Duplicate, false: handler.Applied}[i < 4])
			for _, ns := range s.shards() {
				mark, err := ns.Mark(t.Context(), m.ID)
				testenv.Must(t, err)
				if isMarked := mark.Verdict != ""; isMarked != (ns.Shard == i/2) {
					t.Errorf("shard %d has the mark %q for message %d", ns.Shard, mark.Verdict, i)
				}
			}
		}
	})
}

func TestNumberOfShardsMustMatch(t *testing.T) {
	withShards(t, handler.Config{}, func(t *testing.T, s sharded) {
		s.process(s.replica(), updatesIn(1, 1, 10)[0], handler.Applied)
		for _, count := range []int{0, 2, 4} {
			s.config.Shards = count
			errs := []error{s.replica().Run(t.Context(), s.broker.Source()), s.replica().Maintain(t.Context(), nil)}
			for _, m := range updatesIn(1, 4, 20) {
				_, err := s.replica().Process(t.Context(), m)
				errs = append(errs, err)
			}
			for _, err := range errs {
				wantError(t, err, fmt.Sprintf("lastword migrate --shards %d", max(count, 1)))
				if !errors.Is(err, handler.ErrMismatch) || strings.Count(err.Error(), "migrate") > 1 {
					t.Errorf("got %v, want one ErrMismatch", err)
				}
			}
		}

		// Only shard 0 can show the mistake, and until it does nothing may run on shards that are new.
		restart := s.nodes.Kill(0)
		send(t, s.broker, updatesIn(1, 9, 20)...)
		time.AfterFunc(time.Minute, restart)
		wantError(t, s.replica().Run(t.Context(), s.broker.Source()), "Shards is stored as 3")
		s.wantCalls(keyIn(1) + "10")
	})
}

func TestShardsAreRefusedWhereTheyCannotWork(t *testing.T) {
	_, err := handler.New(name, testenv.Memory(t).Open(), nothing[string], handler.Config{Shards: 17})
	wantError(t, err, "Config.Shards is 17, and must be at most 16")
	_, err = handler.NewTxRouter(name, testenv.SQLite(t).OpenTx(), []handler.Route{handler.On("a", nothing[string])},
		handler.Config{Shards: 2})
	wantError(t, err, "Config.Shards is not for transactional handlers")
}

func TestShardsShareTheirLimits(t *testing.T) {
	withShards(t, handler.Config{Concurrency: 4, MaxInFlight: 12, MaxWaiting: 30}, func(t *testing.T, s sharded) {
		var running, most atomic.Int64
		var fails atomic.Bool
		s.before = func(context.Context, *message) error {
			now := running.Add(1)
			defer running.Add(-1)
			s.locked(func() { most.Store(max(most.Load(), now)) })
			time.Sleep(time.Second)
			if fails.Load() {
				return handler.RetryAfter(time.Hour)
			}
			return nil
		}
		sendMixed := func(second int) {
			for i := range 40 {
				for shard := range 3 {
					send(t, s.broker, updatesIn(shard, 40, second)[i])
				}
			}
		}
		h := s.replica()
		s.run(h, testenv.Undelayed{Source: s.broker.Source()})
		sendMixed(10)
		acknowledged(t, s.broker)
		if most.Load() != 4 {
			t.Errorf("%d ran at once, want 4", most.Load())
		}

		fails.Store(true)
		sendMixed(20)
		time.Sleep(time.Minute)
		if tried := len(s.callsOf("")) - 120; tried < 30 || tried > 30+12 {
			t.Errorf("%d were taken, with MaxWaiting 30 and MaxInFlight 12", tried)
		}
		wantError(t, h.Health(t.Context()), "contacts: MaxWaiting")
	})
}

// outages are the ways in which a node can be down, and sources those in which a broker can take a retry.
var (
	outages = map[string]func(*testenv.Nodes, int) (end func()){"killed": (*testenv.Nodes).Kill, "frozen": (*testenv.Nodes).Freeze}
	sources = map[string]func(bus.Source) bus.Source{
		"delaying":  func(s bus.Source) bus.Source { return s },
		"undelayed": func(s bus.Source) bus.Source { return testenv.Undelayed{Source: s} },
	}
)

func TestShardThatIsDownHoldsUpOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	for outage, takeDown := range outages {
		for kind, wrap := range sources {
			for down := range 2 { // shard 0 has the number of shards, and node 1 the list of handlers
				t.Run(fmt.Sprint(outage, "/", kind, "/", down), func(t *testing.T) {
					config := handler.Config{Mode: handler.Once, Concurrency: 2, MaxInFlight: 8, MaxWaiting: 42}
					withShards(t, config, func(_ *testing.T, s sharded) {
						s.testOutage(down, func() func() { return takeDown(s.nodes, down) }, wrap(s.broker.Source()))
					})
				})
			}
		}
	}
}

func (s sharded) testOutage(down int, takeDown func() (end func()), source bus.Source) {
	t := s.t
	h := s.replica()
	stop := s.run(h, source)
	time.Sleep(time.Second)
	end := takeDown()
	defer end()
	sendRound := func(second int) {
		send(t, s.broker, slices.Concat(updatesIn(down, 20, second), updatesIn(1-down, 2, second), updatesIn(2, 2, second))...)
		time.Sleep(15 * time.Second)
	}
	wantUnhealthy := func() {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantError(t, h.Health(ctx), fmt.Sprintf("shard %d of 3: the store is down", down))
	}

	sendRound(1)
	s.wantCount(handler.Applied, 4)
	wantUnhealthy()
	testenv.Must(t, stop())
	h = s.replica()
	s.run(h, source)
	sendRound(2)
	s.wantCount(handler.Applied, 8)
	wantUnhealthy()
	s.process(h, updatesIn(2, 1, 3)[0], handler.Applied)

	end()
	time.Sleep(time.Minute)
	acknowledged(t, s.broker)
	testenv.Must(t, h.Health(t.Context()))
	s.wantNothingWaiting()
	s.wantCount(handler.Applied, 49)
	if runs := len(s.callsOf("")); runs != 49 {
		t.Errorf("%d runs, want 49", runs)
	}
}

func TestOutagePausesEveryShardAtMaxWaiting(t *testing.T) {
	withShards(t, handler.Config{Mode: handler.Once, MaxInFlight: 4, MaxWaiting: 20}, func(t *testing.T, s sharded) {
		source := testenv.Undelayed{Source: s.broker.Source()}
		s.maintainOnce(s.replica())
		shards := s.shards()
		restart := s.nodes.Kill(1)
		send(t, s.broker, slices.Concat(updatesIn(1, 60, 10), updatesIn(0, 1, 10))...)
		for range 2 { // the second replica goes by what the store has
			h := s.replica()
			stop := s.run(h, source)
			time.Sleep(20 * time.Second)
			counts, err := shards[2].CountDiverted(t.Context(), 0)
			if err != nil || counts[1] < 20 || counts[1] > 20+4 {
				t.Fatalf("shard 2 keeps %v messages, with MaxWaiting 20 and MaxInFlight 4: %v", counts, err)
			}
			wantError(t, h.Health(t.Context()), "shard 1 of 3: the store is down or refuses writes; the other shards keep MaxWaiting")
			testenv.Must(t, stop())
		}

		h := s.replica()
		s.run(h, source)
		time.Sleep(10 * time.Second)
		restart()
		time.Sleep(time.Minute)
		testenv.Must(t, h.Health(t.Context()))
		s.wantNothingWaiting()
		s.wantCount(handler.Applied, 61)
	})
}

func TestRetriesInAShardThatIsDownHoldUpNoOther(t *testing.T) {
	withShards(t, handler.Config{MaxWaiting: 4}, func(t *testing.T, s sharded) {
		failing := keysIn(1, 4)
		s.before = func(_ context.Context, m *message) error {
			if slices.Contains(failing, m.Key) {
				return handler.RetryAfter(time.Hour)
			}
			return nil
		}
		h := s.replica()
		s.run(h, testenv.Undelayed{Source: s.broker.Source()})
		send(t, s.broker, updatesIn(1, len(failing), 10)...)
		time.Sleep(10 * time.Second)
		wantError(t, h.Health(t.Context()), "MaxWaiting")

		restart := s.nodes.Kill(1)
		send(t, s.broker, updatesIn(2, 3, 10)...)
		time.Sleep(30 * time.Second)
		s.wantCount(handler.Applied, 3)
		restart()
		time.Sleep(30 * time.Second)
		wantError(t, h.Health(t.Context()), "MaxWaiting")
	})
}

// gated asks the subscriber's gate, as NATS and Kafka do, once reach has returned.
type gated struct {
	bus.Source
	reach func()
}

func (g gated) Subscribe(ctx context.Context, s bus.Subscriber) (bus.Subscription, error) {
	g.reach()
	if err := s.Gate.Admit(ctx, bus.Admission{Streams: []string{"stream"}}); err != nil {
		return nil, err
	}
	return g.Source.Subscribe(ctx, s)
}

func TestShardsThatGoDownWhileTheBrokerIsAwaitedHoldUpNoOther(t *testing.T) {
	t.Parallel()
	for outage, takeDown := range outages {
		for up := range 3 {
			t.Run(fmt.Sprint(outage, "/", up), func(t *testing.T) {
				withShards(t, handler.Config{}, func(t *testing.T, s sharded) {
					s.run(s.replica(), gated{s.broker.Source(), func() { time.Sleep(2 * time.Second) }})
					time.Sleep(time.Second)
					defer takeDown(s.nodes, (up+1)%3)()
					defer takeDown(s.nodes, (up+2)%3)()
					send(t, s.broker, updatesIn(up, 1, 10)...)
					time.Sleep(90 * time.Second)
					s.wantCount(handler.Applied, 1)
				})
			})
		}
	}
}

func TestRunThatEndsWhileItsShardIsDownIsNotRepeated(t *testing.T) {
	withShards(t, handler.Config{Mode: handler.Once}, func(t *testing.T, s sharded) {
		s.before = func(context.Context, *message) error {
			time.AfterFunc(20*time.Second, s.nodes.Kill(1))
			return nil
		}
		s.run(s.replica(), testenv.Undelayed{Source: s.broker.Source()})
		send(t, s.broker, updatesIn(1, 1, 10)...)
		began := time.Now()
		acknowledged(t, s.broker)
		if time.Since(began) > 10*time.Second {
			t.Error("the broker was kept waiting for the shard")
		}
		time.Sleep(time.Minute)
		s.wantCalls(keyIn(1) + "10")
		s.wantCounts(map[handler.Verdict]int{handler.Applied: 1, handler.Duplicate: 1})
		s.wantNothingWaiting()
	})
}

func TestOutageOfEveryShardKeepsTheOrder(t *testing.T) {
	withShards(t, handler.Config{Mode: handler.Once}, func(t *testing.T, s sharded) {
		s.run(s.replica(), s.broker.Source())
		time.Sleep(time.Second)
		for shard := range 3 {
			time.AfterFunc(20*time.Second, s.nodes.Kill(shard))
		}
		var want []string
		for second := range 30 {
			send(t, s.broker, updatesIn(1, 1, second)...)
			want = append(want, fmt.Sprint(keyIn(1), second))
			time.Sleep(time.Second)
		}
		acknowledged(t, s.broker)
		s.wantCalls(want...)
	})
}

var rowFields = bus.Fields{Rows: "$", ID: "id", Key: "k", Data: "v"}

// rowsFor returns an envelope with a row for each key, whose ID is made from its place.
func rowsFor(value string, keys ...string) bus.Envelope {
	var rows []string
	for i, key := range keys {
		rows = append(rows, fmt.Sprintf(`{"id":"r%d","k":%q,"v":%s}`, i, key, value))
	}
	return bus.Envelope{Subject: testenv.Subject, Body: []byte("[" + strings.Join(rows, ",") + "]")}
}

func TestEnvelopeIsDividedAmongShards(t *testing.T) {
	t.Parallel()
	for kind, wrap := range sources {
		t.Run(kind, func(t *testing.T) {
			withShards(t, handler.Config{Mode: handler.Once, Fields: rowFields}, func(t *testing.T, s sharded) {
				var hasFailed atomic.Bool
				s.before = func(_ context.Context, m *message) error {
					if m.ID == "r0" && !hasFailed.Swap(true) {
						return errBoom
					}
					return nil
				}
				s.run(s.replica(), wrap(s.broker.Source()))
				time.Sleep(time.Second)
				restart := s.nodes.Kill(2)
				testenv.Must(t, s.broker.Send(t.Context(), rowsFor(`"x"`, keyIn(2), keyIn(0), keyIn(2))))
				testenv.Must(t, s.broker.Send(t.Context(), rowsFor(`5`, keysIn(2, 2)[1]))) // which does not decode
				time.Sleep(20 * time.Second)
				s.wantCalls("r1")

				restart()
				time.Sleep(time.Minute)
				acknowledged(t, s.broker)
				s.wantCalls("r1", "r0", "r0", "r2")
				invalid := s.wantCases("invalid open")[0]
				if announced := s.broker.Sent(bus.AnomaliesSubjectPrefix + ".>"); len(announced) != 1 {
					t.Errorf("the case has been announced %d times", len(announced))
				}
				stored, err := s.shards()[2].Case(t.Context(), invalid.ID)
				testenv.Must(t, err)
				wantText(t, "the case", stored.Reason+string(stored.Messages[0].Data), "cannot unmarshal number", `"v":5`)
				s.wantNothingWaiting()
			})
		})
	}
}

func TestProcessSettlesWhatItCanWhileAShardIsDown(t *testing.T) {
	config := handler.Config{Mode: handler.Once, Fields: rowFields, StoreRetries: true}
	withShards(t, config, func(t *testing.T, s sharded) {
		opened := s.replica()
		s.processWords(opened, fmt.Sprintf(`[{"id":"first","k":%q,"v":"x"}]`, keyIn(0)), handler.Applied)
		restart := s.nodes.Kill(0)
		envelope := rowsFor(`"x"`, keyIn(0), keyIn(1), keyIn(2))
		for _, h := range []*handler.Handler{s.replica(), opened} {
			_, err := h.ProcessEnvelope(t.Context(), envelope)
			wantError(t, err, "shard 0 of 3", "the node is down")
			s.wantCount(handler.Applied, 3)
		}

		restart()
		time.Sleep(time.Minute)
		s.before = func(context.Context, *message) error { return errBoom }
		outcome, err := opened.ProcessEnvelope(t.Context(), envelope)
		testenv.Must(t, err)
		var verdicts []handler.Verdict
		for _, each := range outcome.Each {
			verdicts = append(verdicts, each.Verdict)
		}
		if want := []handler.Verdict{handler.Waiting, handler.Duplicate, handler.Duplicate}; !slices.Equal(verdicts, want) {
			t.Errorf("the verdicts are %s, want %s", verdicts, want)
		}
	})
}

func TestBusyKeyHoldsUpNoKeyOfAnyShard(t *testing.T) {
	t.Parallel()
	for kind, wrap := range sources {
		t.Run(kind, func(t *testing.T) {
			withShards(t, handler.Config{Mode: handler.Once}, func(t *testing.T, s sharded) {
				const backlog = 2200 // more than MaxInFlight
				busy := keyIn(1)
				release := make(chan struct{})
				s.before = func(_ context.Context, m *message) error {
					if m.Key == busy {
						<-release
					}
					return nil
				}
				for i := range backlog {
					send(t, s.broker, msg(fmt.Sprint("m", i), busy, "A", i, fmt.Sprint(i)))
				}
				send(t, s.broker, updatesIn(0, 1, 1)[0], updatesIn(1, 2, 1)[1])
				s.run(s.replica(), wrap(s.broker.Source()))
				time.Sleep(10 * time.Second)
				s.wantCount(handler.Applied, 2)
				close(release)
				acknowledged(t, s.broker)
				s.wantCount(handler.Applied, backlog+2)
				s.wantValue(busy, fmt.Sprint(backlog-1))
			})
		})
	}
}

func TestRetryWithAKeyOfAnotherShardRunsThere(t *testing.T) {
	withShards(t, handler.Config{}, func(_ *testing.T, s sharded) {
		s.before = func(_ context.Context, m *message) error {
			if m.Key == keyIn(0) {
				return handler.Permanent(errBoom)
			}
			return nil
		}
		h, r := s.replica(), s.reviewer()
		s.maintain(h)
		failed := s.process(h, msg("failed", keyIn(0), "A", 10, "x"), handler.Failed).Case
		r.decide(failed, conflicts.Decision{Action: conflicts.Retry, Key: keyIn(2)})
		restart := s.nodes.Kill(2)
		time.Sleep(10 * time.Second)
		restart()
		r.await(failed, conflicts.Resolved, "applied")
		s.process(h, msg("older", keyIn(2), "A", 5, "y"), handler.Stale)
		s.process(h, msg("failed", keyIn(2), "A", 10, "x"), handler.Duplicate)

		for shard := range 3 { // one of which has the case
			key := keysIn(shard, 2)[1]
			invalid := s.process(h, msg("keyless", "", "A", 10, key), handler.Invalid).Case
			r.decide(invalid, conflicts.Decision{Action: conflicts.Retry, Key: key})
			r.await(invalid, conflicts.Resolved, "applied")
			s.process(h, msg("older"+key, key, "A", 5, "y"), handler.Stale)
			s.wantValue(key, key)
		}
	})
}

func TestRetriedEnvelopeIsDividedAmongShards(t *testing.T) {
	withShards(t, handler.Config{Mode: handler.Once, Fields: rowFields}, func(_ *testing.T, s sharded) {
		h, r := s.replica(), s.reviewer()
		s.maintain(h)
		invalid := s.processWords(h, "no JSON", handler.Invalid).Case
		mended := rowsFor(`"x"`, keyIn(0), keyIn(1), keyIn(2))
		r.decide(invalid, conflicts.Decision{Action: conflicts.Retry, Data: mended.Body})
		r.await(invalid, conflicts.Resolved, "3 applied")
		s.processWords(h, string(mended.Body), handler.Duplicate)
	})
}
