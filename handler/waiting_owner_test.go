package handler_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/membus"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// These test that a stored retry runs only on replicas that would notice a loss of its run.

// keepingSender is like a natsbus broker that is given to Maintain: it keeps checkpoints, unless it is down.
type keepingSender struct {
	bus.Sender
	checkpoint.Keeper
	isDown atomic.Bool
}

func newKeepingSender() *keepingSender {
	s := &keepingSender{Sender: membus.New()}
	var witnesses sync.Map
	s.Keeper = checkpoint.NewKeeper(func(series string) checkpoint.Witness {
		witness, _ := witnesses.LoadOrStore(series, senderWitness{new(memoryWitness), s})
		return witness.(checkpoint.Witness)
	})
	return s
}

type senderWitness struct {
	*memoryWitness
	sender *keepingSender
}

func (w senderWitness) LoadCheckpoint(ctx context.Context) (checkpoint.Checkpoint, uint64, error) {
	if w.sender.isDown.Load() {
		return checkpoint.Checkpoint{}, 0, errors.New("the broker is down")
	}
	return w.memoryWitness.LoadCheckpoint(ctx)
}

// role is what some replicas of a handler call.
type role func(context.Context, *handler.Handler) error

func consuming(queue string) role {
	source := newKeepingSource(queue, membus.New())
	return func(ctx context.Context, h *handler.Handler) error { return h.Run(ctx, source) }
}

func maintaining(sender bus.Sender) role {
	return func(ctx context.Context, h *handler.Handler) error { return h.Maintain(ctx, sender) }
}

// startAs returns once the replica has reported to the store.
func (s *service) startAs(r role, h *handler.Handler) (stop func() error) {
	stop = start(s.t, func(ctx context.Context) error { return r(ctx, h) })
	time.Sleep(time.Second)
	return stop
}

// wantNoRunAs checks that a replica runs nothing, whether or not it notices a loss.
func (s *service) wantNoRunAs(r role) {
	s.t.Helper()
	runs := len(s.callsOf(""))
	stop := s.startAs(r, s.replica())
	time.Sleep(10 * time.Second)
	_ = stop()
	if again := len(s.callsOf("")) - runs; again > 0 {
		s.t.Errorf("%d runs were repeated", again)
	}
}

func TestRetryOfProcessIsNotRepeatedByAnotherKindOfReplica(t *testing.T) {
	type fleet struct {
		runner, other role
		caller        string // where Process is called
	}
	for name, f := range map[string]fleet{
		"Run, then Maintain":                  {consuming("a"), maintaining(nil), "alone"},
		"Run, then Maintain with a broker":    {consuming("a"), maintaining(newKeepingSender()), "alone"},
		"Run, then the Maintain of Process":   {consuming("a"), maintaining(nil), "beside the other"},
		"Run, then Run on another queue":      {consuming("a"), consuming("b"), "beside the runner"},
		"Maintain with a broker, then Run":    {maintaining(newKeepingSender()), consuming("a"), "beside the runner"},
		"Maintain with a broker, then others": {maintaining(newKeepingSender()), maintaining(nil), "alone"},
	} {
		t.Run(name, func(t *testing.T) {
			withShards(t, handler.Config{Mode: handler.Once, StoreRetries: true}, func(t *testing.T, s sharded) {
				s.postponeFor(5 * time.Second)
				runner, caller := s.replica(), s.replica()
				stopRunner, stopCaller := s.startAs(f.runner, runner), func() error { return nil }
				switch f.caller {
				case "beside the runner":
					caller = runner
				case "beside the other":
					stopCaller = s.startAs(f.other, caller)
				}
				s.process(caller, updatesIn(0, 1, 10)[0], handler.Waiting)
				testenv.Must(t, stopCaller())
				goBack := s.nodes.Copy(0)
				time.Sleep(10 * time.Second)
				testenv.Must(t, stopRunner())
				s.wantCount(handler.Applied, 1)

				goBack()
				s.wantNoRunAs(f.other)
				s.wantNoRunAs(f.runner)
			})
		})
	}
}

func TestRetryOfOneQueueIsNotRepeatedByAnother(t *testing.T) {
	for _, isDiverted := range []bool{false, true} {
		t.Run(fmt.Sprint("diverted=", isDiverted), func(t *testing.T) {
			withShards(t, handler.Config{Mode: handler.Once}, func(t *testing.T, s sharded) {
				s.postponeFor(5 * time.Second)
				stop := s.run(s.replica(), newKeepingSource("a", s.broker))
				time.Sleep(time.Second)
				restart := func() {}
				if isDiverted {
					restart = s.nodes.Kill(0)
				}
				send(t, s.broker, updatesIn(0, 1, 10)...)
				acknowledged(t, s.broker)
				goBack, goBackWithHost := s.nodes.Copy(0), s.nodes.Copy(1)
				restart()
				time.Sleep(time.Minute)
				testenv.Must(t, stop())
				s.wantCount(handler.Applied, 1)

				goBack()
				goBackWithHost()
				s.wantNoRunAs(consuming("b"))
			})
		})
	}
}

func TestMaintainReadsItsBrokersCheckpointBeforeARetry(t *testing.T) {
	withShards(t, handler.Config{Mode: handler.Once, StoreRetries: true}, func(t *testing.T, s sharded) {
		s.postponeFor(5 * time.Second)
		sender, h, m := newKeepingSender(), s.replica(), updatesIn(0, 1, 10)[0]
		s.startAs(maintaining(sender), h)
		s.process(h, m, handler.Waiting)
		sender.isDown.Store(true)
		time.Sleep(10 * time.Second)
		s.wantCount(handler.Applied, 0)

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := h.Process(ctx, msg("other", m.Key, "A", 11, "x")) // which the retry must not hold up
		testenv.Must(t, err)
		sender.isDown.Store(false)
		time.Sleep(5 * time.Second)
		s.wantCount(handler.Applied, 2)
	})
}

func TestRetryOfAQueueThatHasGoneBecomesACase(t *testing.T) {
	for _, mode := range []handler.Mode{handler.Once, handler.Every} {
		t.Run(fmt.Sprint(mode), func(t *testing.T) {
			inBubble(t, handler.Config{Mode: mode}, func(t *testing.T, s *service, broker *membus.Broker) {
				s.leaveRetryOf(newKeepingSource("old", broker), broker)
				stop := s.startAs(consuming("new"), s.replica())
				time.Sleep(2 * time.Minute)
				if !s.logged("owner=old") {
					t.Error("the log does not say what the retry waits for")
				}
				testenv.Must(t, stop())

				time.Sleep(50 * time.Minute)
				s.startAs(consuming("new"), s.replica())
				time.Sleep(7 * time.Minute)
				s.wantWaiting(1)
				time.Sleep(2 * time.Minute)
				s.wantWaiting(0)
				s.wantCount(handler.Applied, 0)
				c := s.wantCases("expired open")[0]
				if !strings.Contains(c.Reason, "have gone") {
					t.Errorf("the case's reason is %q", c.Reason)
				}

				runs := len(s.callsOf(""))
				s.reviewer().decide(c.ID, apply)
				time.Sleep(5 * time.Second)
				if got := len(s.callsOf("")) - runs; got != 1 {
					t.Errorf("applying the case made %d runs, want 1", got)
				}
			})
		})
	}
}

func TestRetriesWaitForTheirQueueAfterALongOutage(t *testing.T) {
	inBubble(t, handler.Config{Mode: handler.Once, StoreRetries: true}, func(_ *testing.T, s *service, broker *membus.Broker) {
		source := newKeepingSource("queue", broker)
		s.leaveRetryOf(source, broker)
		s.process(s.replica(), msg("m2", "j", "A", 1, "x"), handler.Waiting) // which goes by the last replica to have run
		time.Sleep(3 * time.Hour)
		s.maintainAlone(s.replica())
		time.Sleep(4 * time.Minute)
		s.run(s.replica(), source)
		time.Sleep(time.Second)
		s.wantCount(handler.Applied, 2)
		s.wantCases()
	})
}

func TestAnyReplicaRunsARetryInModeLatest(t *testing.T) {
	inBubble(t, handler.Config{}, func(_ *testing.T, s *service, broker *membus.Broker) {
		s.leaveRetryOf(newKeepingSource("queue", broker), broker)
		s.maintainAlone(s.replica())
		time.Sleep(10 * time.Second)
		s.wantCount(handler.Applied, 1)
	})
}

// leaveRetryOf has a replica store a retry of the source's, and stop before that is due.
func (s *service) leaveRetryOf(source bus.Source, broker *membus.Broker) {
	s.postponeFor(5 * time.Second)
	stop := s.run(s.replica(), source)
	time.Sleep(time.Second) // for its first report
	send(s.t, broker, msg("m1", "k", "A", 1, "x"))
	testenv.Must(s.t, broker.Wait(s.t.Context(), name))
	testenv.Must(s.t, stop())
}
