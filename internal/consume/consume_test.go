package consume_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/backoff"
	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/consume"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/task"
	"github.com/lastword/lastword/internal/testing/enginetest"
	"github.com/lastword/lastword/internal/testing/statetest"
)

const maxInFlight = 40

// fixture plays the broker, for a handler whose runs take a second. A message's key is the first letter of its ID.
type fixture struct {
	*enginetest.Parts
	t       *testing.T
	handler *consume.Handler
	stop    func()

	delivered   atomic.Int64
	brokerDown  atomic.Bool // for checkpoints
	reloadFails atomic.Bool
	dropped     string // the ID that Reload does not find

	runs, acks, retries enginetest.List[string]
}

func test(t *testing.T, test func(*testing.T, *fixture)) {
	t.Helper()
	f := new(fixture)
	options := enginetest.Options{
		Decode: func(m bus.Message) (task.Decoded, error) {
			if strings.HasSuffix(m.ID, "slow") {
				time.Sleep(time.Minute)
			}
			if strings.Contains(m.ID, "bad") {
				return nil, errors.ErrUnsupported
			}
			return m, nil
		},
		Run: func(_ context.Context, calls []*task.Call) error {
			f.runs.Add(calls[0].Message.ID)
			time.Sleep(time.Second)
			if strings.HasSuffix(calls[0].Message.ID, "later") {
				return &task.PostponedError{After: time.Hour}
			}
			return nil
		},
	}
	enginetest.Test(t, options, func(t *testing.T, p *enginetest.Parts) {
		f.Parts = p
		f.t = t
		f.handler = &consume.Handler{
			Namespace:  p.Namespace,
			Processor:  p.Processor,
			Queues:     p.Queues,
			Locks:      p.Locks,
			LossGuard:  p.LossGuard,
			Caller:     p.Caller,
			Workers:    p.Workers,
			WaitList:   consume.NewWaitList(p.Namespace, new(atomic.Int64), 1000, time.Now),
			Limits:     task.Limits{Tasks: maxInFlight, Bytes: 1 << 20},
			ParkLimits: task.Limits{Tasks: 1000, Bytes: 1 << 20},
			Capacity:   8,
		}
		test(t, f)
		f.stop()
	})
}

// consume delivers messages as the receiver has room for them, until stop is called.
func (f *fixture) consume(ids ...string) {
	next := 0
	f.consumeFrom(func() bus.Delivery {
		if next == len(ids) {
			return nil
		}
		next++
		return f.delivery(ids[next-1], next-1)
	})
}

func (f *fixture) delivery(id string, at int) bus.Delivery {
	return &delivery{broker: f, message: statetest.Message(id, id[:1], at, "1")}
}

// consumeFrom is consume for a broker whose fetch returns nil while it has nothing to deliver.
func (f *fixture) consumeFrom(fetch func() bus.Delivery) {
	submitter := task.NewSubmitter(f.t.Context(), task.FromBroker)
	acks := f.handler.NewAcknowledger(nil, f, "", func() {})
	receiver := f.handler.NewReceiver(submitter, acks)
	stopAcks := acks.Start(submitter, func() {})
	ctx, cancel := context.WithCancel(f.t.Context())
	var receiving sync.WaitGroup
	receiving.Go(func() {
		for ctx.Err() == nil {
			for room, _, _ := receiver.Room(ctx); room > 0; room-- {
				d := fetch()
				if d == nil {
					backoff.Sleep(ctx, time.Second)
					break
				}
				f.delivered.Add(1)
				receiver.Deliver(d)
			}
		}
	})
	f.stop = sync.OnceFunc(func() {
		cancel()
		receiving.Wait()
		receiver.Stop()
		statetest.Equal(f.t, "drained", submitter.EmptiesWithin(time.Hour), true)
		statetest.Must(f.t, stopAcks())
	})
	synctest.Wait()
}

func (f *fixture) LoadCheckpoint(context.Context) (checkpoint.Checkpoint, uint64, error) {
	if f.brokerDown.Load() {
		return checkpoint.Checkpoint{}, 0, enginetest.ErrDown
	}
	return checkpoint.Checkpoint{}, 0, nil
}

func (f *fixture) SaveCheckpoint(context.Context, checkpoint.Checkpoint, uint64) error { return nil }

type delivery struct {
	broker     *fixture
	message    bus.Message
	isUnloaded bool
}

func (d *delivery) Envelope() bus.Envelope {
	if d.isUnloaded {
		d.broker.t.Errorf("%s was read while it was unloaded", d.message.ID)
	}
	return d.message.Envelope("in")
}

func (d *delivery) Redelivered() bool { return false }
func (d *delivery) Ack()              { d.broker.acks.Add(d.message.ID) }

func (d *delivery) Retry(after time.Duration) {
	d.broker.retries.Add(strings.TrimSuffix(fmt.Sprint(d.message.ID, " ", after), " 0s"))
}

func (d *delivery) Unload() bool {
	d.isUnloaded = true
	return true
}

func (d *delivery) Reload(context.Context) (found bool, err error) {
	if d.broker.reloadFails.Load() {
		return false, enginetest.ErrDown
	}
	d.isUnloaded = d.message.ID == d.broker.dropped
	return !d.isUnloaded, nil
}

// hot returns the IDs of a backlog on one key.
func hot(count int) (ids []string) {
	for i := range count {
		ids = append(ids, fmt.Sprint("a", i))
	}
	return ids
}

func TestSlowHandlerFetchesOnlyForItsIdleWorkers(t *testing.T) {
	test(t, func(t *testing.T, f *fixture) {
		f.consume(strings.Split("abcdefghijklmnopqrstuvwxyz", "")...)
		statetest.Equal(t, "delivered", f.delivered.Load(), 8)
		enginetest.Sleep(10 * time.Second)
		statetest.Equal(t, "acknowledged", len(f.acks.Take()), 26)
	})
}

func TestSlowDecoderHoldsUpOnlyItsKeyAndKeepsItsPlace(t *testing.T) {
	test(t, func(t *testing.T, f *fixture) {
		f.consume("a slow", "a2", "b bad slow", "b2", "c later")
		enginetest.Sleep(30 * time.Second)
		statetest.Equal(t, "runs meanwhile", f.runs.Take(), []string{"c later"})
		statetest.Equal(t, "retries", f.retries.Take(), []string{"c later 1h0m0s"})
		enginetest.Sleep(time.Minute)
		runs := f.runs.Take()
		statetest.Equal(t, "runs of a", slices.DeleteFunc(runs, func(id string) bool { return id == "b2" }), []string{"a slow", "a2"})
		statetest.Equal(t, "acknowledged", slices.Sorted(slices.Values(f.acks.Take())), []string{"a slow", "a2", "b bad slow", "b2"})
	})
}

func TestAcknowledgementWaitsForACheckpointAndNeedsItsMark(t *testing.T) {
	test(t, func(t *testing.T, f *fixture) {
		f.brokerDown.Store(true)
		f.consume("a1", "a2")
		enginetest.Sleep(time.Minute)
		statetest.Equal(t, "runs", f.runs.Take(), []string{"a1", "a2"})
		statetest.Equal(t, "acknowledged without a checkpoint", f.acks.Take(), nil)

		statetest.Must(t, f.State.NS.Rows.Write(t.Context(), storage.Set(format.MarkRef("a2"), nil)))
		f.brokerDown.Store(false)
		enginetest.Sleep(2 * time.Second)
		statetest.Equal(t, "acknowledged", f.acks.Take(), []string{"a1"})
		statetest.Equal(t, "given back", f.retries.Take(), []string{"a2"})
	})
}

func TestHotKeyIsParkedInOrderSoThatOthersRun(t *testing.T) {
	test(t, func(t *testing.T, f *fixture) {
		f.consume(append(hot(150), "b1")...)
		enginetest.Sleep(5 * time.Second)
		statetest.Equal(t, "the key behind it is done", slices.Contains(f.acks.Take(), "b1"), true)
		enginetest.Sleep(150 * time.Second) // so the hot key cannot have been kept waiting
		runs := slices.DeleteFunc(f.runs.Take(), func(id string) bool { return id == "b1" })
		statetest.Equal(t, "runs", runs, hot(150))
		statetest.Equal(t, "given back", f.retries.Take(), nil)
	})
}

func TestParkingKeepsToItsLimits(t *testing.T) {
	const runs = 5
	for limits, want := range map[task.Limits]int64{
		{}:                             0,
		{Tasks: 60, Bytes: 1 << 20}:    60,
		{Tasks: 1000, Bytes: 60 * 256}: 60,
	} {
		test(t, func(t *testing.T, f *fixture) {
			f.handler.ParkLimits = limits
			f.consume(hot(500)...)
			enginetest.Sleep(runs * time.Second)
			if got := f.delivered.Load(); got < max(want, maxInFlight) || got > want+maxInFlight+runs {
				t.Errorf("with limits %v, %d were delivered", limits, got)
			}
		})
	}
}

func TestParkedKeyWaitsForReloadAndSkipsWhatTheBrokerHasDropped(t *testing.T) {
	test(t, func(t *testing.T, f *fixture) {
		f.dropped = "a50"
		f.reloadFails.Store(true)
		f.consume(hot(60)...)
		enginetest.Sleep(2 * time.Minute)
		before := f.runs.Take()
		if len(before) >= maxInFlight || f.Log.Count("cannot load the waiting messages") == 0 {
			t.Errorf("%d ran while nothing could be loaded, or that was not logged", len(before))
		}
		f.reloadFails.Store(false)
		enginetest.Sleep(time.Minute)
		statetest.Equal(t, "runs", append(before, f.runs.Take()...), slices.Delete(hot(60), 50, 51))
		statetest.Equal(t, "given back", f.retries.Take(), []string{"a50"})
		statetest.Equal(t, "logged", f.Log.Count("the broker has dropped a message"), 1)
	})
}

func TestStopSettlesEveryDeliveryOnceAndInOrder(t *testing.T) {
	test(t, func(t *testing.T, f *fixture) {
		f.consume(hot(100)...)
		enginetest.Sleep(4500 * time.Millisecond)
		f.stop()
		statetest.Equal(t, "acknowledged", f.acks.Take(), hot(5))
		statetest.Equal(t, "given back", f.retries.Take(), hot(100)[5:])
	})
}

func TestStopGivesBackWhatCannotBeAcknowledged(t *testing.T) {
	test(t, func(t *testing.T, f *fixture) {
		f.brokerDown.Store(true)
		f.consume("a1")
		f.stop()
		statetest.Equal(t, "runs", f.runs.Take(), []string{"a1"})
		statetest.Equal(t, "given back", f.retries.Take(), []string{"a1"})
	})
}
