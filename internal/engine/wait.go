package engine

import (
	"context"
	"math/rand/v2"
	"time"
)

// semaphore admits as many holders as its capacity.
type semaphore chan struct{}

func (s semaphore) acquire(j *job) error {
	select {
	case s <- struct{}{}:
		return nil
	default:
	}
	select {
	case s <- struct{}{}:
		return nil
	case <-j.ctx.Done():
	case <-j.stopping:
	}
	return j.interruption()
}

func (s semaphore) release() { <-s }

// signal wakes the one goroutine that waits on c, now or later.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// backoff doubles least with each failure after the first, up to most.
func backoff(failures int, least, most time.Duration) time.Duration {
	d := least
	for ; failures > 1 && d < most; failures-- {
		d *= 2
	}
	return jitter(min(d, most))
}

// jitter takes up to a quarter off d, so that replicas fall out of step.
func jitter(d time.Duration) time.Duration { return d - chance(d/4+1) }

var chance = rand.N[time.Duration]

// ReplaceChance has all engines draw their jitter from draw, so that a simulation can
// be repeated. No engine may be running when it, or the function that undoes it, is called.
func ReplaceChance(draw func(below time.Duration) time.Duration) (restore func()) {
	usual := chance
	chance = draw
	return func() { chance = usual }
}
