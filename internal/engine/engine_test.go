package engine

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/membus"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/storecall"
	"github.com/lastword/lastword/internal/task"
	"github.com/lastword/lastword/internal/testing/enginetest"
	"github.com/lastword/lastword/internal/testing/statetest"
)

// fixture has a handler with one worker, whose runs take two minutes for the key "slow".
type fixture struct {
	*Engine
	t      *testing.T
	store  *enginetest.Store
	broker *membus.Broker
}

func test(t *testing.T, test func(*testing.T, *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(statetest.Start))
		run := func(_ context.Context, calls []*task.Call) error {
			if calls[0].Message.Key == "slow" {
				time.Sleep(2 * time.Minute)
			}
			return nil
		}
		f := &fixture{t: t, store: &enginetest.Store{Driver: statetest.NewDriver()}, broker: membus.New()}
		f.Engine = New(Config{
			Config:       enginetest.ProcessConfig(t, enginetest.Options{Run: run}, new(enginetest.Log)),
			Driver:       f.store,
			Lease:        enginetest.Lease,
			DrainTimeout: time.Second,
			Concurrency:  1,
			Batch:        1,
			Limits:       task.Limits{Tasks: 10, Bytes: 1 << 20},
		})
		test(t, f)
	})
}

// slowSource takes a while to subscribe.
type slowSource struct {
	bus.Source
	delay time.Duration
}

func (s slowSource) Subscribe(ctx context.Context, subscriber bus.Subscriber) (bus.Subscription, error) {
	select {
	case <-time.After(s.delay):
		return s.Source.Subscribe(ctx, subscriber)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// run starts Run, with a broker that answers after a delay.
func (f *fixture) run(delay time.Duration) (stop func() error) {
	ctx, cancel := context.WithCancel(f.t.Context())
	result := make(chan error, 1)
	go func() { result <- f.Run(ctx, slowSource{f.broker.Source("in"), delay}) }()
	synctest.Wait()
	return func() error {
		cancel()
		return <-result
	}
}

func (f *fixture) expectProcess(key string, wantErr error, wantTime time.Duration) {
	f.t.Helper()
	started := time.Now()
	_, err := f.Process(f.t.Context(), nil, statetest.Message(key, key, 1, "1"))
	if took := time.Since(started); !errors.Is(err, wantErr) || took != wantTime {
		f.t.Errorf("Process returned %v after %s, want %v after %s", err, took, wantErr, wantTime)
	}
}

func (f *fixture) expectHealth(want string) {
	f.t.Helper()
	var got string
	if problem, ok := errors.AsType[*HealthError](f.Health(f.t.Context())); ok {
		got = problem.Summary
	}
	statetest.Equal(f.t, "health", got, want)
}

func TestProcessWaitsForTheFirstCheckOnly(t *testing.T) {
	test(t, func(t *testing.T, f *fixture) {
		f.expectProcess("a", nil, 0)
		stop := f.run(2 * time.Second)
		f.expectProcess("b", nil, 2*time.Second)
		statetest.Must(t, stop())

		stop = f.run(time.Hour)
		f.expectProcess("c", nil, 0)
		statetest.Must(t, stop())
	})
}

func TestProcessIsRefusedWhileAFirstCheckIsOverdue(t *testing.T) {
	test(t, func(t *testing.T, f *fixture) {
		stopFirst, stopSecond := f.run(time.Hour), f.run(time.Hour)
		f.expectProcess("a", errUnchecked, 5*time.Second)
		statetest.Must(t, stopFirst())
		f.expectProcess("a", errUnchecked, 0)
		statetest.Must(t, stopSecond())
		f.expectProcess("a", nil, 0)
	})
}

func TestProcessGivesUpOnAStoreThatHangsAndWorksAgainAfterwards(t *testing.T) {
	test(t, func(t *testing.T, f *fixture) {
		f.expectProcess("a", nil, 0)
		resume := f.store.Pause()
		f.expectProcess("b", storecall.ErrNoAnswer, enginetest.Lease)
		f.expectProcess("c", storecall.ErrNoAnswer, 0)
		resume()
		synctest.Wait()
		statetest.Equal(t, "tasks left", f.InHand(), 0)
		f.expectProcess("b", nil, 0)
	})
}

func TestHealthFollowsTheHandler(t *testing.T) {
	test(t, func(t *testing.T, f *fixture) {
		f.expectHealth("it is not running")
		stop := f.run(0)
		f.expectHealth("")

		f.store.Intercept(enginetest.Down)
		enginetest.Sleep(6 * time.Second) // until a heartbeat
		f.expectHealth(storeFails)
		f.store.Intercept(nil)
		enginetest.Sleep(2 * time.Second)
		f.expectHealth("")

		statetest.Must(t, f.broker.Send(t.Context(), statetest.Message("slow", "slow", 1, "1").Envelope("in")))
		for _, want := range []string{"", runsHang, ""} {
			enginetest.Sleep(50 * time.Second)
			f.expectHealth(want)
		}
		statetest.Must(t, stop())
		f.expectHealth("it is not running")
	})
}

func TestFatalErrorEndsRunAndShowsInHealth(t *testing.T) {
	for fatal, want := range map[error]string{storage.ErrVersion: "it has stopped for good", storage.ErrBehind: storeIsBehind} {
		test(t, func(t *testing.T, f *fixture) {
			stop := f.run(0)
			f.store.Intercept(func(context.Context, func() (*storage.Reply, error)) (*storage.Reply, error) { return nil, fatal })
			enginetest.Sleep(6 * time.Second)
			f.expectHealth(want)
			statetest.Equal(t, "sessions", len(f.shards[0].sessions.All()), 0)
			statetest.Equal(t, "Run returns the cause", errors.Is(stop(), fatal), true)
			f.expectProcess("a", fatal, 0)
		})
	}
}
