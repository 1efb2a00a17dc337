package engine

import (
	"sync"
	"sync/atomic"
	"time"
)

// breaker tells an outage of whatever the handler depends on from messages
// that are at fault, so that an outage spends no attempts.
//
// It pauses when several keys have failed since the last success, and a message
// then fails again, or on its last attempt. First failures alone do not pause,
// so a burst of bad messages does not hold up the good ones behind it. A message
// that has seen another succeed since it failed is itself the suspect, and its
// next attempt counts even during a pause.
type breaker struct {
	cfg *Config

	lastSuccess atomic.Int64 // Unix nanoseconds by cfg.Clock
	troubled    atomic.Bool  // failedKeys is not empty

	mu         sync.Mutex
	failedKeys map[string]struct{} // since the last success
	pausedAt   time.Time
	resumed    chan struct{} // nil unless paused

	// Messages that have failed before take turns apart from new ones, so that
	// neither kind can keep the other from showing that all is well.
	nextRetryProbe, nextFreshProbe time.Time
}

const (
	keysToPause       = 5
	longestProbeGap   = 5 * time.Second
	longestPausedWait = 30 * time.Second
)

func (b *breaker) succeeded() {
	b.lastSuccess.Store(b.cfg.Clock().UnixNano())
	if !b.troubled.Load() {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.troubled.Store(false)
	b.failedKeys = nil
	if b.resumed != nil {
		close(b.resumed)
		b.resumed = nil
		b.cfg.Log.Info("a run succeeded; consumption resumes", "after", time.Since(b.pausedAt).Round(time.Millisecond))
	}
}

// failed reports whether the failure is put down to an outage, and if so when to retry.
func (b *breaker) failed(key string, previousFailure time.Time, lastAttempt bool, err error) (retryAfter time.Duration, paused bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.troubled.Store(true)
	if b.failedKeys == nil {
		b.failedKeys = map[string]struct{}{}
	}
	if len(b.failedKeys) < keysToPause {
		b.failedKeys[key] = struct{}{}
	}
	if b.succeededSince(previousFailure) {
		return 0, false
	}
	if b.resumed == nil && len(b.failedKeys) == keysToPause && (lastAttempt || !previousFailure.IsZero()) {
		b.pausedAt, b.resumed = time.Now(), make(chan struct{})
		b.nextRetryProbe, b.nextFreshProbe = b.pausedAt.Add(b.probeGap()), b.pausedAt
		b.cfg.Log.Error("every run is failing; consumption pauses and probes, and spends no attempts", "error", err)
	}
	if b.resumed == nil {
		return 0, false
	}
	return b.pausedWait(), true
}

func (b *breaker) isPaused() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.resumed != nil
}

func (b *breaker) succeededSince(failure time.Time) bool {
	return !failure.IsZero() && failure.UnixNano() < b.lastSuccess.Load()
}

// refusal tells a message why it may not run now.
type refusal struct {
	wait    time.Duration
	resumed <-chan struct{} // if it is to wait in its lane; otherwise it goes back to the bus
}

func (*refusal) Error() string { return "consumption is paused because every run is failing" }

// admit lets a message run, always or as a probe, or refuses it. New messages
// wait in their lanes, which stops more from being fetched. Those that have
// failed go back, or they would fill the lanes and keep new ones out.
func (b *breaker) admit(previousFailure time.Time) *refusal {
	if !b.troubled.Load() || b.succeededSince(previousFailure) {
		return nil
	}
	failedBefore := !previousFailure.IsZero()
	b.mu.Lock()
	defer b.mu.Unlock()
	now, next := time.Now(), &b.nextFreshProbe
	if failedBefore {
		next = &b.nextRetryProbe
	}
	switch {
	case b.resumed == nil:
		return nil
	case !now.Before(*next):
		*next = now.Add(b.probeGap())
		return nil
	case failedBefore:
		return &refusal{wait: b.pausedWait()}
	}
	return &refusal{wait: next.Sub(now), resumed: b.resumed}
}

// Both waits grow with the pause, so that a short outage ends soon and a long one costs little.

func (b *breaker) probeGap() time.Duration {
	return min(max(time.Since(b.pausedAt)/4, b.cfg.MinBackoff), longestProbeGap)
}

func (b *breaker) pausedWait() time.Duration {
	return jitter(max(min(time.Since(b.pausedAt), longestPausedWait, b.cfg.MaxBackoff), b.cfg.MinBackoff))
}
