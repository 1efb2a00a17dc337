package engine

import (
	"context"
	"sync/atomic"
	"time"
)

// runCounts counts calls of the user's code, so that a hang can be noticed.
type runCounts struct {
	running, returned atomic.Int64
	longestSuccess    atomic.Int64 // a time.Duration
}

func (c *runCounts) noteSuccess(took time.Duration) {
	for {
		longest := c.longestSuccess.Load()
		if int64(took) <= longest || c.longestSuccess.CompareAndSwap(longest, int64(took)) {
			return
		}
	}
}

const runsHang = "its runs hang, and no other message can start"

// watchForHangs returns a chore that sets duty.hung, and logs, while no message can
// start and no run has returned for longer than hangLimit.
func (e *Engine) watchForHangs(in *intake, duty *duty) func(context.Context) error {
	lastProgress, returnedThen := time.Now(), e.runs.returned.Load()
	return func(context.Context) error {
		if returned := e.runs.returned.Load(); returned != returnedThen || !e.isSaturated(in) {
			lastProgress, returnedThen = time.Now(), returned
		}
		stalledFor := time.Since(lastProgress)
		hung := stalledFor > e.hangLimit()
		switch wasHung := duty.hung.Swap(hung); {
		case hung && !wasHung:
			e.cfg.Log.Error(runsHang, "running", e.runs.running.Load(), "for", stalledFor.Round(time.Second))
		case wasHung && !hung:
			e.cfg.Log.Info("a run has returned; messages can start again")
		}
		return nil
	}
}

// isSaturated reports whether runs occupy every worker, or the messages that
// are queued behind them take up all the room for more.
func (e *Engine) isSaturated(in *intake) bool {
	running, workers := int(e.runs.running.Load()), e.cfg.Concurrency
	if e.desk != nil {
		workers = e.desk.mostClerks
	}
	e.lanes.mu.Lock()
	defer e.lanes.mu.Unlock()
	jobs, bytes := e.room(in)
	return running >= workers || running > 0 && (jobs <= 0 || bytes <= 0)
}

// hangLimit is a minute, or more for a handler whose runs have proved to be slow.
// A run that is well past its Timeout hangs in any case.
func (e *Engine) hangLimit() time.Duration {
	const timeToHeedTimeout = time.Second
	usual := max(time.Minute, 2*time.Duration(e.runs.longestSuccess.Load()))
	return min(usual-timeToHeedTimeout, e.cfg.Timeout) + timeToHeedTimeout
}
