package handler_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/backoff"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// twoPartitions is a source whose busy partition has more messages for some keys than a replica can park.
type twoPartitions struct {
	keys        []string
	other       chan bus.Message
	busy, quiet pausable
}

type pausable struct{ isPaused atomic.Bool }

func (p *pausable) Pause()  { p.isPaused.Store(true) }
func (p *pausable) Resume() { p.isPaused.Store(false) }

func (s *twoPartitions) Subscribe(context.Context, bus.Subscriber) (bus.Subscription, error) {
	return s, nil
}

func (*twoPartitions) Send(context.Context, bus.Envelope) error { return nil }
func (*twoPartitions) Close() error                             { return nil }

func (s *twoPartitions) Receive(ctx context.Context, r bus.Receiver) error {
	const count, size = 72, 256 << 10
	data := strings.Repeat("x", size)
	for sent := 0; ctx.Err() == nil; {
		switch room, _, _ := r.Room(ctx); {
		case room == 0: // ctx has ended
		case len(s.other) > 0:
			r.Deliver(ofPartition{(<-s.other).Envelope(testenv.Subject), &s.quiet})
		case !s.busy.isPaused.Load() && sent < count:
			sent++
			m := msg(fmt.Sprint("m", sent), s.keys[sent%len(s.keys)], "A", sent, data)
			r.Deliver(ofPartition{m.Envelope(testenv.Subject), &s.busy})
		}
		backoff.Sleep(ctx, 10*time.Millisecond)
	}
	return nil
}

type ofPartition struct {
	envelope  bus.Envelope
	partition *pausable
}

func (d ofPartition) Envelope() bus.Envelope   { return d.envelope }
func (d ofPartition) Partition() bus.Partition { return d.partition }
func (ofPartition) Redelivered() bool          { return false }
func (ofPartition) Ack()                       {}
func (ofPartition) Retry(time.Duration)        {}

func TestBusyKeysOfSeveralShardsPauseOnlyTheirOwnPartition(t *testing.T) {
	withShards(t, handler.Config{Mode: handler.Once}, func(t *testing.T, s sharded) {
		source := &twoPartitions{keys: []string{keyIn(0), keyIn(1)}, other: make(chan bus.Message, 1)}
		release := make(chan struct{})
		s.before = func(_ context.Context, m *message) error {
			if m.Key != keyIn(2) {
				<-release
			}
			return nil
		}
		stop := s.run(s.replica(), source)
		time.Sleep(10 * time.Second)
		source.other <- updatesIn(2, 1, 10)[0]
		time.Sleep(time.Second)
		s.wantCount(handler.Applied, 1)
		wantPaused := func(want bool) {
			t.Helper()
			if busy, quiet := source.busy.isPaused.Load(), source.quiet.isPaused.Load(); busy != want || quiet {
				t.Errorf("paused: the busy partition %t, the quiet one %t; want %t and false", busy, quiet, want)
			}
		}
		wantPaused(true)

		// The backlogs of shards that are down must not hold up the rest of their partition.
		restarts := []func(){s.nodes.Kill(0), s.nodes.Kill(1)}
		time.Sleep(10 * time.Second)
		wantPaused(false)
		for _, restart := range restarts {
			restart()
		}
		time.Sleep(10 * time.Second)
		wantPaused(true)

		time.AfterFunc(time.Second, func() { close(release) })
		testenv.Must(t, stop())
	})
}
