package engine

import (
	"context"
	"log/slog"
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

// trouble logs an outage when it starts, now and then while it lasts, and when it ends.
type trouble struct {
	log              *slog.Logger
	failing, working string

	failures      int
	since, logged time.Time
	cause         string // as last logged
}

func (e *Engine) storeTrouble() trouble {
	return trouble{
		log:     e.cfg.Log,
		failing: "the store is down or refuses writes; no message is handled or acknowledged until it recovers",
		working: "the store has recovered",
	}
}

// note counts a failure, and returns how long to wait before trying again.
func (t *trouble) note(err error) time.Duration {
	const logEvery = 30 * time.Second
	now := time.Now()
	if t.failures++; t.failures == 1 {
		t.since = now
	}
	// The first error is often only a broken connection, and the next the cause.
	if t.failures == 1 || now.Sub(t.logged) > logEvery || now.Sub(t.logged) > time.Second && err.Error() != t.cause {
		t.logged, t.cause = now, err.Error()
		t.log.Error(t.failing, "error", err)
	}
	return backoff(t.failures, 10*time.Millisecond, time.Second)
}

func (t *trouble) over() {
	if t.failures > 0 {
		t.log.Info(t.working, "after", time.Since(t.since).Round(time.Millisecond))
	}
	t.failures = 0
}
