package handler_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/membus"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// These test that the broker's checkpoints protect the messages that wait in the store.

// keepingSource is like a queue of RabbitMQ: it keeps checkpoints, and can neither delay a retry nor be read again.
type keepingSource struct {
	testenv.Undelayed
	name      string
	witnesses [3]memoryWitness // one for each shard
}

func newKeepingSource(name string, broker *membus.Broker) *keepingSource {
	return &keepingSource{Undelayed: testenv.Undelayed{Source: broker.Source()}, name: name}
}

func (s *keepingSource) Subscribe(ctx context.Context, subscriber bus.Subscriber) (bus.Subscription, error) {
	subscription, err := s.Undelayed.Subscribe(ctx, subscriber)
	return keepingSubscription{subscription, &s.witnesses[0], s}, err
}

type keepingSubscription struct {
	bus.Subscription
	checkpoint.Witness
	source *keepingSource
}

func (s keepingSubscription) Name() string { return s.source.name }
func (keepingSubscription) Trouble() error { return nil }

func (s keepingSubscription) WitnessOfShard(shard, _ int) checkpoint.Witness {
	return &s.source.witnesses[shard]
}

type memoryWitness struct {
	mu       sync.Mutex
	kept     checkpoint.Checkpoint
	revision uint64
	saveErr  error
}

func (w *memoryWitness) failSaves(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.saveErr = err
}

func (w *memoryWitness) LoadCheckpoint(context.Context) (checkpoint.Checkpoint, uint64, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.kept, w.revision, nil
}

func (w *memoryWitness) SaveCheckpoint(_ context.Context, c checkpoint.Checkpoint, revision uint64) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.saveErr != nil:
		return w.saveErr
	case revision != w.revision:
		return checkpoint.ErrOvertaken
	}
	w.kept = c
	w.revision++
	return nil
}

// postponeFor has the handler postpone every message until some time has passed.
func (s *service) postponeFor(wait time.Duration) {
	until := time.Now().Add(wait)
	s.before = func(context.Context, *message) error {
		if wait := time.Until(until); wait > 0 {
			return handler.RetryAfter(wait)
		}
		return nil
	}
}

func TestMaintainRepeatsNoRetryThatRunHasRun(t *testing.T) {
	for _, mode := range []handler.Mode{handler.Once, handler.Every} {
		t.Run(fmt.Sprint(mode), func(t *testing.T) {
			withShards(t, handler.Config{Mode: mode, StoreRetries: true}, func(t *testing.T, s sharded) {
				s.postponeFor(3 * time.Second)
				source, messages := newKeepingSource("queue", s.broker), updatesIn(0, 2, 10)
				h := s.replica()
				stop := s.run(h, source)
				send(t, s.broker, messages[0])
				acknowledged(t, s.broker)
				s.process(h, messages[1], handler.Waiting)
				goBack := s.nodes.Copy(0)
				time.Sleep(5 * time.Second)
				testenv.Must(t, stop())
				s.wantCount(handler.Applied, 2)
				runs := len(s.callsOf(""))

				goBack()
				stop = start(t, func(ctx context.Context) error { return s.replica().Maintain(ctx, nil) })
				time.Sleep(5 * time.Second)
				testenv.Must(t, stop())
				if again := len(s.callsOf("")) - runs; again > 0 {
					t.Errorf("%d runs were repeated", again)
				}
				wantBehind(t, s.replica().Run(t.Context(), source), "cannot be read again")
			})
		})
	}
}

func TestMaintainRunsItsOwnRetriesBehindThoseThatItLeaves(t *testing.T) {
	const leftToRun = 8*storage.PageSize + 1 // more than one poll looks at
	inBubble(t, handler.Config{Mode: handler.Once, StoreRetries: true, Map: mapRows}, func(t *testing.T, s *service, broker *membus.Broker) {
		s.postponeFor(time.Minute)
		lines := make([]string, leftToRun)
		for i := range lines {
			lines[i] = fmt.Sprint(i, " k x")
		}
		testenv.Must(t, broker.Send(t.Context(), rowsEnvelope(lines...)))
		stop := s.run(s.replica(), newKeepingSource("queue", broker))
		acknowledged(t, broker)
		testenv.Must(t, stop())
		time.Sleep(time.Minute)
		s.postponeFor(3 * time.Second)
		h := s.replica()
		s.startAs(maintaining(nil), h)
		s.process(h, msg("own", "j", "A", 0, "x"), handler.Waiting)

		time.Sleep(5 * time.Second)
		s.wantCalls("0", "own", "own")
		s.wantWaiting(leftToRun)
	})
}

func TestRetryThatWasLoadedBeforeALossWasNoticedIsLeftToAReviewer(t *testing.T) {
	inBubble(t, handler.Config{Mode: handler.Once, StoreRetries: true}, func(_ *testing.T, s *service, _ *membus.Broker) {
		s.postponeFor(time.Second)
		h := s.replica()
		s.process(h, msg("m1", "k", "A", 1, "x"), handler.Waiting)
		s.process(h, msg("m2", "k", "A", 2, "x"), handler.Waiting)
		time.Sleep(2 * time.Second)

		ns := s.namespace()
		s.before = func(ctx context.Context, _ *message) error { return ns.Resalt(ctx) } // while the other is queued
		s.maintainAlone(h)
		time.Sleep(5 * time.Second)
		s.wantCount(handler.Applied, 1)
		s.wantCases("expired open")
	})
}

// The replica moves a diverted message for either of its queues, whichever the message came from.
func TestDivertedMessageIsKeptUntilEveryQueueHasACheckpoint(t *testing.T) {
	withShards(t, handler.Config{Mode: handler.Once}, func(t *testing.T, s sharded) {
		h, source := s.replica(), newKeepingSource("busy", s.broker)
		s.run(h, source)
		s.run(h, newKeepingSource("idle", membus.New()))
		time.Sleep(time.Second)
		restart := s.nodes.Kill(1)
		send(t, s.broker, updatesIn(1, 1, 10)...)
		acknowledged(t, s.broker)

		source.witnesses[1].failSaves(errors.New("the broker takes no checkpoint"))
		restart()
		time.Sleep(time.Minute)
		s.wantCount(handler.Applied, 1)
		if s.shards().CheckNoneDiverted(t.Context()) == nil {
			t.Error("the message is no longer kept, although its own queue would not notice its loss")
		}

		source.witnesses[1].failSaves(nil)
		time.Sleep(30 * time.Second)
		s.wantNothingWaiting()
		s.wantCalls(keyIn(1) + "10")
	})
}
