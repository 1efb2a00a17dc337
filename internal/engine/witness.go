package engine

import (
	"errors"
	"time"
)

// A replica learns what the others have acknowledged from the broker's checkpoint. If it has been
// out of touch, the store may have lost work that it never heard of, and the lossGuard would not see that.
// In mode Latest the reread puts that right. A command cannot be taken back, so in mode Once it waits.

// witnessRead is a moment at which checkpointer.confirmed was no older than the witness's checkpoint.
type witnessRead struct {
	at            time.Time
	storeFailures uint64        // until then
	superseded    chan struct{} // closed at the next read
}

// witnessReadLife is longer than a checkpointer's rest, and than a wait for the store's disk.
const witnessReadLife = 3 * time.Second

var errWitnessUnread = errors.New("the broker's checkpoint must be read before a command runs")

// beginWitnessRead is called before the witness is asked.
func (e *Engine) beginWitnessRead() *witnessRead {
	return &witnessRead{at: time.Now(), storeFailures: e.pipe.failures.Load(), superseded: make(chan struct{})}
}

// noteWitnessRead is called when confirmed has the witness's answer.
func (c *checkpointer) noteWitnessRead(read *witnessRead) {
	close(c.lastRead.Swap(read).superseded)
}

// waitUnlessCurrent returns nil if a command may run on the strength of a read. A store that
// goes back in time restarts or fails over, so any failure of the store calls for a new read.
func (c *checkpointer) waitUnlessCurrent(read *witnessRead) *refusal {
	e := c.engine
	if !e.cfg.Policy.Once || c.queue == nil {
		return nil
	}
	if time.Since(read.at) < witnessReadLife && read.storeFailures == e.pipe.failures.Load() {
		return nil
	}
	signal(c.wake)
	return &refusal{reason: errWitnessUnread, wait: witnessReadLife, resumed: read.superseded}
}
