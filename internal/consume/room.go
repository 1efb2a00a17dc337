package consume

import (
	"context"
	"time"
)

// Room implements bus.Receiver. It asks for a message for each idle worker, and for as many more as
// have lately been finished in a moment. Quick handlers then get full batches, while slow
// ones leave the rest of the queue to other replicas.
func (r *Receiver) Room(ctx context.Context) (messages, bytes int, err error) {
	for ctx.Err() == nil {
		messages, bytes, isCrowded := r.room()
		var lookAgain <-chan time.Time
		switch {
		case isCrowded && r.router != nil:
			lookAgain = r.router.parkSlowKeys()
		case isCrowded:
			lookAgain = r.backlogs.parkSlowKeys()
		}
		if messages > 0 && bytes > 0 {
			return messages, bytes, nil
		}
		select {
		case <-r.submitter.Changed:
		case <-lookAgain:
		case <-ctx.Done():
		}
	}
	return 0, 0, ctx.Err()
}

// load is what a receiver has in hand, or for a Router's, what those of the shards have together.
type load struct {
	unparsed, unparsedBytes int // an estimate of the messages that have not become tasks yet

	tasks, bytes, activeKeys, finished int // as in task.Submitter
	heldBytes                          int // by the acknowledger
	parked                             parkedLoad

	mustWait bool // for a reread, or for a shard to start
}

func (r *Receiver) load() load {
	// These are read before the submitter's counts, to which they move.
	unparsed := r.unparsed.Load()*max(r.messagesPerEnvelope.Load(), 1) + r.overdueCount.Load()
	sum := load{unparsed: int(unparsed), unparsedBytes: int(r.unparsedBytes.Load())}
	if r.router != nil {
		r.router.addLoad(&sum)
	} else {
		r.addLoad(&sum)
	}
	return sum
}

func (r *Receiver) addLoad(sum *load) {
	s := r.submitter
	sum.tasks += int(s.Tasks.Load())
	sum.bytes += int(s.Bytes.Load())
	sum.activeKeys += int(s.ActiveKeys.Load())
	sum.finished += int(s.Finished.Load())
	sum.heldBytes += int(r.acks.heldBytes.Load())
	r.backlogs.addLoad(&sum.parked)
	sum.mustWait = sum.mustWait || (s.Reread == nil && r.acks.IsRepairing())
}

// lookAhead is how many more keys than workers are fetched while some key has a parked backlog.
// Otherwise hot keys that occupy every worker would keep other keys from ever getting a turn.
const lookAhead = 32

// room also reports whether a few keys have taken most of the room.
func (r *Receiver) room() (messages, bytes int, isCrowded bool) {
	h := r.handler
	load := r.load()
	if load.mustWait || load.heldBytes >= h.Limits.Bytes {
		return 0, 0, false
	}
	active := load.activeKeys
	if !r.isAwaitingRoom.Load() { // otherwise they cannot start until some keys are parked
		active += load.unparsed
	}
	messages, bytes = r.roomWithinLimits(&load)
	isCrowded = active < h.Capacity+lookAhead && (messages < h.Limits.Tasks/4 || bytes < h.Limits.Bytes/4)

	wanted := h.Capacity + r.finishRate.recent(load.finished) - active
	if load.parked.count > 0 {
		wanted += lookAhead
	}
	if waiting := active - h.Capacity; wanted <= waiting/4 {
		wanted = 0 // with work to spare, a request for a few is not worth its cost
	}
	messages = r.limitByWaiting(min(messages, wanted))
	if messages > 0 {
		messages = r.envelopesFor(messages)
	}
	return messages, bytes, isCrowded
}

// roomWithinLimits counts a few free places as none while many messages are waiting.
// Otherwise a hot key would have its messages fetched one by one.
func (r *Receiver) roomWithinLimits(load *load) (messages, bytes int) {
	h := r.handler
	messages = h.Limits.Tasks - load.tasks - load.unparsed
	waiting := load.tasks - min(load.activeKeys, h.Capacity)
	if messages <= waiting/8 || load.parked.fills(r.backlogs.limits) {
		messages = 0
	}
	return messages, h.Limits.Bytes - load.bytes - load.unparsedBytes
}

// IsFull reports whether the limits on messages in flight keep any more from being fetched, or any more of some partition.
func (r *Receiver) IsFull() bool {
	load := r.load()
	messages, bytes := r.roomWithinLimits(&load)
	return messages <= 0 || bytes <= 0 || load.parked.hasPaused
}

// isOverLimits reports whether no more tasks should be made of what has been fetched.
func (r *Receiver) isOverLimits() bool {
	load := r.load()
	return load.tasks >= r.handler.Limits.Tasks || load.parked.fills(r.backlogs.limits)
}

// rateMeter turns a running total into the count of the last moment.
type rateMeter struct {
	windowStart  time.Time
	totalAtStart int
	lastWindow   int
}

func (m *rateMeter) recent(total int) int {
	const window = 100 * time.Millisecond
	if elapsed := time.Since(m.windowStart); elapsed >= window {
		m.lastWindow = int(time.Duration(total-m.totalAtStart) * window / elapsed)
		m.windowStart = time.Now()
		m.totalAtStart = total
	}
	return max(m.lastWindow, total-m.totalAtStart)
}
