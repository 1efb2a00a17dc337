package conflicts

import (
	"context"
	"fmt"
	"time"

	"github.com/lastword/lastword/internal/engine"
	"github.com/lastword/lastword/internal/state"
)

// A handler with no code may have no consumer, so whoever stores one of its decisions also runs it.
// If that process is killed in between, the next to use the queue runs it.

// runIfNoCode runs the waiting decisions of a handler with no code. They are stored, so it goes on
// after ctx has ended. It then gives up only if the store or a lock holds it up for a long time.
func runIfNoCode(ctx context.Context, ns *state.Namespace) error {
	const grace = 20 * time.Second
	if !ns.Schema.NoCode {
		return nil
	}
	running, stop := outlast(ctx, grace)
	defer stop()
	if err := engine.RunDecisions(running, ns); err != nil {
		return fmt.Errorf("the decision is stored, and will run when the queue is next used: %w", err)
	}
	return nil
}

// outlast returns a context that ends some time after ctx does, or when stop is called.
func outlast(ctx context.Context, grace time.Duration) (_ context.Context, stop func()) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stopWatching := context.AfterFunc(ctx, func() {
		select {
		case <-time.After(grace):
			cancel()
		case <-longer.Done():
		}
	})
	return longer, func() {
		stopWatching()
		cancel()
	}
}

// strandedRunner calls engine.RunStranded for a queue, no more than once in a few seconds for each shard.
// After a slow call it waits longer, so that decisions which it cannot run seldom hold up a reader.
type strandedRunner struct {
	turn     chan struct{}        // is full while someone looks, and guards nextLook
	nextLook map[string]time.Time // by location
}

func newStrandedRunner() *strandedRunner {
	return &strandedRunner{turn: make(chan struct{}, 1), nextLook: map[string]time.Time{}}
}

func (r *strandedRunner) run(ctx context.Context, ns *state.Namespace) {
	const minPause, pauseFactor = 5 * time.Second, 10
	if !ns.Schema.NoCode {
		return
	}
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return
	}
	if started := time.Now(); !started.Before(r.nextLook[ns.Location]) {
		engine.RunStranded(ctx, ns)
		r.nextLook[ns.Location] = time.Now().Add(max(minPause, pauseFactor*time.Since(started)))
	}
}
