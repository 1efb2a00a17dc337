package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// crew is the goroutines that the engine starts for itself. Each ends when it
// has no work, but may first be waiting for a store that is down.
type crew struct {
	running atomic.Int64
	users   atomic.Int64 // feeds, and calls of Run and Maintain that have yet to drain

	mu     sync.Mutex
	calls  context.Context
	cancel context.CancelFunc
}

func (c *crew) start(work func()) {
	c.running.Add(1)
	go func() {
		defer c.running.Add(-1)
		work()
	}()
}

// context is for a call to the store, or a wait between two.
func (c *crew) context() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.calls == nil {
		c.calls, c.cancel = context.WithCancel(context.Background())
	}
	return c.calls
}

// interrupt cuts short the present calls and waits. To work that is still wanted, that is a brief outage.
func (c *crew) interrupt() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.calls != nil {
		c.cancel()
		c.calls = nil
	}
}

// hurry interrupts the crew now and then, until it is told to stop, unless
// the engine has other users.
func (e *Engine) hurry() (stop func()) {
	const every = 1200 * time.Millisecond // longer than a flush takes
	ctx, cancel := context.WithCancel(context.Background())
	var hurrying sync.WaitGroup
	hurrying.Go(func() {
		for sleep(ctx, every) {
			if !e.hasOtherUsers() {
				e.crew.interrupt()
			}
		}
	})
	return func() {
		cancel()
		hurrying.Wait()
	}
}

func (e *Engine) hasOtherUsers() bool { return e.crew.users.Load() > 0 || e.InHand() > 0 }

// outlastCrew keeps goroutines from outliving Run, unless another user needs them. A client
// that ignores contexts, as go-redis does by default, must first reach its own timeout.
func (e *Engine) outlastCrew() {
	for began := time.Now(); e.crew.running.Load() > 0 && !e.hasOtherUsers() && time.Since(began) < callTimeout; {
		time.Sleep(time.Millisecond)
	}
}
