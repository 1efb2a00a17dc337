package handler_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/membus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/replay"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// pricing is a handler with a bug that can be switched off. It emits a price for each record.
type pricing struct {
	t       *testing.T
	h       *handler.Handler
	backend testenv.Backend

	fixed, fails atomic.Bool
	stamp        func(in *handler.Message[contact], out *bus.Message) // may be nil
}

func newPricing(t *testing.T, backend testenv.Backend, config handler.Config) *pricing {
	p := &pricing{t: t, backend: backend}
	p.h = testenv.NewHandler(t, "pricing", backend, p.handle, quiet(config))
	return p
}

// With the bug, "wrong" gets a wrong price and a discount that it should not have, and "silent" emits nothing.
func (p *pricing) handle(_ context.Context, m *handler.Message[contact]) error {
	price := contact{"price": m.Value["cost"]}
	switch {
	case p.fails.Load():
		return errBoom
	case !p.fixed.Load() && m.Key == "wrong":
		price = contact{"price": "0", "discount": "all"}
	case !p.fixed.Load() && m.Key == "silent":
		return nil
	}
	data, _ := json.Marshal(price) // strings always encode
	out := bus.Message{Data: data}
	if p.stamp != nil {
		p.stamp(m, &out)
	}
	return m.Emit(relayed, out)
}

var byField = handler.Config{Granularity: handler.PerField}

var rightPrices = map[string]contact{"right": {"price": "2"}, "wrong": {"price": "2"}, "silent": {"price": "2"}}

// runWithBug returns what two updates of each record have emitted.
func (p *pricing) runWithBug() []bus.Envelope {
	for key := range rightPrices {
		for n := 1; n <= 2; n++ {
			m := patch(fmt.Sprint(key, n), "A", 10*n, fmt.Sprintf(`{"cost":"%d"}`, n))
			m.Key = key
			_, err := p.h.Process(p.t.Context(), m)
			testenv.Must(p.t, err)
		}
	}
	p.fixed.Store(true)
	return p.publish()
}

func (p *pricing) publish() []bus.Envelope {
	broker := membus.New()
	testenv.Eventually(p.t, "the outbox is empty", func() bool {
		testenv.Must(p.t, handler.Upkeep(p.t.Context(), p.h, broker))
		return testenv.OutboxIsEmpty(p.t, p.backend.Open(), "pricing")
	})
	return broker.Sent(relayed)
}

func (p *pricing) reapply(options replay.ReapplyOptions) replay.ReapplyResult {
	stop := start(p.t, func(ctx context.Context) error { return p.h.Maintain(ctx, nil) })
	result, err := replay.Reapply(p.t.Context(), p.backend.Open(), "pricing", options)
	testenv.Must(p.t, err)
	testenv.Must(p.t, stop())
	return result
}

func wantPrices(t *testing.T, config handler.Config, envelopes ...bus.Envelope) {
	t.Helper()
	next := newRelay(t, "next", testenv.Memory(t).Open(), nil, config)
	next.receive(envelopes...)
	next.wantEqualTo(&relay{name: "the fixed handler", table: rightPrices})
}

func TestReapplyWithEmitPutsTheNextServiceRight(t *testing.T) {
	onStore(t, handler.Config{}, func(t *testing.T, s *service, _ *handler.Handler) {
		p := newPricing(t, s.backend, handler.Config{})
		wrong := p.runWithBug()
		if result := p.reapply(replay.ReapplyOptions{All: true}); result.Emitters != 2 || len(p.publish()) > 0 {
			t.Errorf("without Emit, something was published, or the result is wrong: %+v", result)
		}
		p.reapply(replay.ReapplyOptions{All: true, Emit: true})
		inOrder := slices.Concat(wrong, p.publish())
		reversed := slices.Clone(inOrder)
		slices.Reverse(reversed)
		for _, config := range []handler.Config{{}, byField, {Mode: handler.Every}} {
			if config.Mode != handler.Every { // whose late events the relay would take for the status
				wantPrices(t, config, reversed...)
			}
			wantPrices(t, config, slices.Concat(inOrder, wrong[:1])...)
		}

		// A next handler in mode Once does what it has missed, and leaves what it has done wrong to a person.
		runs := map[string]int{}
		next := testenv.NewHandler(t, "next", testenv.Memory(t), func(_ context.Context, m *handler.Message[contact]) error {
			runs[m.Key]++
			return nil
		}, quiet(handler.Config{Mode: handler.Once}))
		var reused []string
		for _, e := range inOrder {
			outcome, err := next.ProcessEnvelope(t.Context(), e)
			testenv.Must(t, err)
			if outcome.Verdict == handler.Reused {
				reused = append(reused, outcome.Message.Key)
			}
		}
		if !maps.Equal(runs, map[string]int{"right": 2, "wrong": 2, "silent": 1}) || !slices.Equal(reused, []string{"wrong"}) {
			t.Errorf("in mode Once the runs are %v, and %q are reused", runs, reused)
		}
	})
}

func TestReapplyWithEmitCorrectsAnyKindOfHandler(t *testing.T) {
	for name, test := range map[string]struct {
		config    handler.Config
		withBug   func(*handler.Message[contact], *bus.Message)
		afterward func(*handler.Message[contact], *bus.Message)
	}{
		"per field":           {config: byField},
		"in mode Every":       {config: handler.Config{Mode: handler.Every}},
		"with IDs of its own": {withBug: ownID, afterward: ownID},
		"that emitted as the first release did": {withBug: func(in *handler.Message[contact], out *bus.Message) {
			out.Source, out.Time = "pricing", in.Time
		}},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, handler.Config{}, func(t *testing.T, s *service, _ *membus.Broker) {
				p := newPricing(t, s.backend, test.config)
				p.stamp = test.withBug
				wrong := p.runWithBug()
				p.stamp = test.afterward
				p.reapply(replay.ReapplyOptions{All: true, Emit: true})
				revisions := p.publish()
				wantPrices(t, handler.Config{}, slices.Concat(wrong, revisions)...)

				ids := map[string]bool{}
				for _, e := range slices.Concat(wrong, revisions) {
					ids[e.Header[bus.HeaderID][0]] = true
				}
				if len(ids) != len(wrong)+1 {
					t.Errorf("%d messages have new IDs, want only the one that was never sent", len(ids)-len(wrong))
				}
			})
		})
	}
}

func ownID(in *handler.Message[contact], out *bus.Message) { out.ID = "price of " + in.ID }

func TestRecordThatFailsToBeCorrectedEmitsWhenItsCaseIsResolved(t *testing.T) {
	inBubble(t, handler.Config{}, func(t *testing.T, s *service, _ *membus.Broker) {
		p := newPricing(t, s.backend, handler.Config{})
		wrong := p.runWithBug()
		p.reapply(replay.ReapplyOptions{Keys: []string{"silent"}, Emit: true})
		p.fails.Store(true)
		if result := p.reapply(replay.ReapplyOptions{Keys: []string{"wrong"}, Emit: true}); result.Failed != 1 {
			t.Fatalf("got %+v", result)
		}
		p.fails.Store(false)
		stop := start(t, func(ctx context.Context) error { return p.h.Maintain(ctx, nil) })
		testenv.Eventually(t, "the case is resolved", func() bool {
			return len(listCases(t, s.backend.Open(), conflicts.Filter{Handler: "pricing", State: conflicts.Resolved})) == 1
		})
		testenv.Must(t, stop())
		wantPrices(t, byField, slices.Concat(wrong, p.publish())...)
	})
}

func TestReapplyChoosesBySourceAndHasADryRun(t *testing.T) {
	onStore(t, perField, func(t *testing.T, s *service, h *handler.Handler) {
		for i, update := range []struct{ key, source, data string }{
			{"from crm", "crm", `{"a":1}`}, {"from shop", "shop", `{"a":1}`},
			{"from both", "crm", `{"a":1}`}, {"from both", "shop", `{"b":1}`},
			{"overwritten", "crm", `{"a":1}`}, {"overwritten", "shop", `{"a":2}`},
		} {
			m := patch(fmt.Sprint("m", i), update.source, 10+i, update.data)
			m.Key = update.key
			s.process(h, m, handler.Applied)
		}
		want := []string{"from both", "from crm"}
		if result, ran := s.reapply(replay.ReapplyOptions{Sources: []string{"crm"}, DryRun: true}); result.Done != 2 || !slices.Equal(result.Sample, want) || len(ran) > 0 {
			t.Errorf("the dry run ran %q: %+v", ran, result)
		}
		if stored, err := replay.CancelReapply(t.Context(), s.backend.Open(), name); stored != 0 || err != nil {
			t.Errorf("the dry run stored %d requests: %v", stored, err)
		}
		s.maintain(h)
		if _, ran := s.reapply(replay.ReapplyOptions{Sources: []string{"crm"}}); !slices.Equal(ran, want) {
			t.Errorf("it ran %q", ran)
		}
		if _, ran := s.reapply(replay.ReapplyOptions{Sources: []string{"crm"}, Keys: []string{"from crm", "from shop"}}); !slices.Equal(ran, want[1:]) {
			t.Errorf("with keys too, it ran %q", ran)
		}
	})
}

func TestReapplyCoversEveryShardAtOneRate(t *testing.T) {
	inBubble(t, handler.Config{Shards: 3}, func(t *testing.T, s *service, _ *membus.Broker) {
		const records, rate = 60, 3
		s.fill(s.replica(), records)
		s.maintain(s.replica())
		if result, ran := s.reapply(replay.ReapplyOptions{Keys: []string{"k1", "k2", "k3", "k4", "typo"}}); len(ran) != 4 || len(result.Unknown) != 1 {
			t.Errorf("it ran %q: %+v", ran, result)
		}

		// The wait is given up when the smallest shard has finished, which must not then start again.
		options, before := replay.ReapplyOptions{All: true, Rate: rate}, len(s.callsOf(""))
		ctx, cancel := context.WithTimeout(t.Context(), records/rate*time.Second)
		defer cancel()
		if result, err := replay.Reapply(ctx, s.backend.Open(), name, options); err == nil {
			t.Errorf("it has gone faster than the rate: %+v", result)
		}
		if result, _ := s.reapply(options); !result.Resumed || result.Done != records || len(s.callsOf("")) != before+records {
			t.Errorf("%d have run: %+v", len(s.callsOf(""))-before, result)
		}
	})
}
