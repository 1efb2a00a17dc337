package engine

import (
	"log/slog"
	"time"
)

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
