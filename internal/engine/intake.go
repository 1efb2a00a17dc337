package engine

import (
	"context"
	"sync/atomic"
	"time"
)

// origin is where an intake's jobs come from, which decides who retries them.
type origin uint8

const (
	fromBus    origin = iota // the broker delivers a job again; outages are waited out
	fromCaller               // the caller gets the error
	fromFeed                 // the lane retries in place, to keep the order
)

// intake counts the jobs of one Run, Feed or the like.
type intake struct {
	origin   origin
	ctx      context.Context
	stopping chan struct{}
	changed  chan struct{} // signalled when a count falls

	reread *rereadTerms // nil unless its messages are being read again

	// exhausted says that no new message will come whose success could end a
	// pause, so failures spend their attempts regardless.
	exhausted atomic.Bool

	// These are guarded by the lanes' mutex.
	jobs, bytes int
	active      int // lanes that are working on its jobs, not waiting for another holder
	finished    int
}

func newIntake(ctx context.Context, origin origin) *intake {
	return &intake{origin: origin, ctx: ctx, stopping: make(chan struct{}), changed: make(chan struct{}, 1)}
}

func (in *intake) add(j *job) { in.jobs, in.bytes = in.jobs+1, in.bytes+j.size }

func (in *intake) remove(j *job) {
	in.jobs, in.bytes, in.finished = in.jobs-1, in.bytes-j.size, in.finished+1
	signal(in.changed)
}

// await waits until ready, which is called under the lanes' mutex, returns
// true. One goroutine at a time may wait on an intake.
func (e *Engine) await(ctx context.Context, in *intake, ready func() bool) error {
	for {
		e.lanes.mu.Lock()
		ok := ready()
		e.lanes.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-in.changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// awaitEmpty reports whether the intake's jobs finished in time.
func (e *Engine) awaitEmpty(in *intake, within time.Duration) bool {
	ctx, cancel := context.WithTimeout(context.Background(), within)
	defer cancel()
	return e.await(ctx, in, func() bool { return in.jobs == 0 }) == nil
}

// room returns how much more an intake may hold, given the lanes' mutex.
func (e *Engine) room(in *intake) (jobs, bytes int) {
	return e.cfg.MaxInFlight - in.jobs, e.cfg.MaxInFlightBytes - in.bytes
}
