package engine

import (
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// breaker tells an outage of whatever the handler depends on from messages
// that are at fault, so that an outage spends no attempts.
//
// It pauses when several keys have failed since the last success, and a message
// then fails again, or on its last attempt. A message that has seen another
// succeed since it failed is itself the suspect, and its next attempt counts
// even during a pause.
//
// A burst of bad messages looks like an outage until a good one runs. So during
// a pause new messages still get one try each, quickly at first and more slowly
// the more of them fail. Those that have failed are only let through as rare probes.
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
	freshProbes                    int // the slots given out during this pause
}

// probeSlot is the time that a new message has been given for its try during a pause.
// Without one, all that wait would claim their keys again for every probe.
type probeSlot struct {
	pause <-chan struct{} // the breaker's resumed
	at    time.Time
}

var errPaused = errors.New("consumption is paused because every run is failing")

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
		b.nextRetryProbe, b.nextFreshProbe = b.pausedAt.Add(b.retryProbeGap()), b.pausedAt
		b.freshProbes = 0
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

// admit lets a message run, always or as a probe, or refuses it.
func (b *breaker) admit(previousFailure time.Time, slot *probeSlot) *refusal {
	if !b.troubled.Load() || b.succeededSince(previousFailure) {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.resumed == nil:
		return nil
	case previousFailure.IsZero():
		return b.admitFresh(slot)
	}
	return b.admitRetry()
}

// admitFresh has a new message wait in its lane, which stops more from being fetched.
func (b *breaker) admitFresh(slot *probeSlot) *refusal {
	now := time.Now()
	if slot.pause != b.resumed {
		if b.nextFreshProbe.Before(now) {
			b.nextFreshProbe = now
		}
		*slot = probeSlot{pause: b.resumed, at: b.nextFreshProbe}
		b.nextFreshProbe = b.nextFreshProbe.Add(b.freshProbeGap())
		b.freshProbes++
	}
	if wait := slot.at.Sub(now); wait > 0 {
		// The wait is cut up because a feed that has been closed is no longer paused.
		return &refusal{reason: errPaused, wait: min(wait, longestProbeGap), resumed: b.resumed}
	}
	*slot = probeSlot{}
	return nil
}

// admitRetry sends back a message that has failed, or such messages would fill the lanes and keep new ones out.
func (b *breaker) admitRetry() *refusal {
	now := time.Now()
	if now.Before(b.nextRetryProbe) {
		return &refusal{reason: errPaused, wait: b.pausedWait()}
	}
	b.nextRetryProbe = now.Add(b.retryProbeGap())
	return nil
}

// freshProbeGap starts at a millisecond, and doubles with each thousand new messages
// that are tried. So 3,000 take ten seconds, and an hour's outage tries little more than 11,000.
func (b *breaker) freshProbeGap() time.Duration {
	const probesToDouble = 1000
	gap := float64(time.Millisecond) * math.Exp2(float64(b.freshProbes)/probesToDouble)
	return time.Duration(min(gap, float64(longestProbeGap)))
}

// The other waits grow with the pause, so that a short outage ends soon and a long one costs little.

func (b *breaker) retryProbeGap() time.Duration {
	return min(max(time.Since(b.pausedAt)/4, b.cfg.MinBackoff), longestProbeGap)
}

func (b *breaker) pausedWait() time.Duration {
	return jitter(max(min(time.Since(b.pausedAt), longestPausedWait, b.cfg.MaxBackoff), b.cfg.MinBackoff))
}
