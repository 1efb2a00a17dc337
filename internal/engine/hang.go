package engine

import (
	"context"
	"time"

	"github.com/lastword/lastword/internal/task"
)

const runsHang = "its runs hang, and no other message can start"

// hangWatch marks a session as hung, and logs that, while no message can start and no run has returned for a long time.
type hangWatch struct {
	shard     *shard
	session   *session
	submitter *task.Submitter
	maxCalls  int

	lastProgress time.Time
	progressThen int64
}

func (sh *shard) newHangWatch(p *parts, s *session, submitter *task.Submitter) *hangWatch {
	return &hangWatch{shard: sh, session: s, submitter: submitter, maxCalls: p.maxCalls, lastProgress: time.Now()}
}

func (w *hangWatch) runOnce(context.Context) error {
	log := w.shard.log
	runs := w.shard.engine.processor.Runs()
	progress := runs.Returned()
	if runs.Running() == 0 { // only decoders can be stuck, and their calls are not counted
		progress += w.submitter.Finished.Load()
	}
	if progress != w.progressThen || !w.isSaturated() {
		w.lastProgress = time.Now()
		w.progressThen = progress
	}

	stalledFor := time.Since(w.lastProgress)
	isHung := stalledFor > w.limit()
	wasHung := w.session.isHung.Swap(isHung)
	switch {
	case isHung && !wasHung:
		log.Error(runsHang, "running", runs.Running(), "decoding", runs.Decoding(), "for", stalledFor.Round(time.Second))
	case wasHung && !isHung:
		log.Info("a run has returned; messages can start again")
	}
	return nil
}

// isSaturated reports whether the user's code occupies every worker, or the
// messages that are queued behind it take up all the room for more.
func (w *hangWatch) isSaturated() bool {
	runs := w.shard.engine.processor.Runs()
	busy := runs.Running() + runs.Decoding()
	return busy >= w.maxCalls || (busy > 0 && w.session.isFull())
}

// limit is a minute, or more for a handler whose runs have proved to be slow.
// A run that is well past its Timeout hangs in any case.
func (w *hangWatch) limit() time.Duration {
	const timeToHeedTimeout = time.Second
	usual := max(time.Minute, 2*w.shard.engine.processor.Runs().LongestSuccess())
	return min(usual-timeToHeedTimeout, w.shard.engine.cfg.Timeout) + timeToHeedTimeout
}
