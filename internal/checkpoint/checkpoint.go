// Package checkpoint decides whether a store has lost what was acknowledged, and what
// to do about it. It does no I/O.
//
// Before a consumer acknowledges a group of messages, it writes a checkpoint to the
// store and then copies it to the broker. A store loses its latest writes first, so one
// that still has the broker's checkpoint also has every acknowledged message.
package checkpoint

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/storage"
)

// Checkpoint is the latest of a numbered series. Each queue of a handler has its own
// series. The zero value is none. The broker's copy is this struct as JSON.
type Checkpoint struct {
	Number uint64 `json:"number"`

	// Nonces are random numbers of the last few checkpoints, ending with this one's.
	// They tell apart two series that went on from one checkpoint after a failover.
	Nonces []uint32 `json:"nonces"`

	// Token says when it was written, by the store's clock.
	Token storage.Token `json:"token"`

	// Unrepeatable is the number of the last checkpoint that followed work which
	// no stream holds, such as a call of Process or a reviewer's decision.
	Unrepeatable uint64 `json:"unrepeatable"`

	// RepairBegan is the number of the checkpoint that noticed the last loss.
	RepairBegan uint64 `json:"repair_began"`

	// ReapplyDue is set if the store has also lost the repair of an earlier loss, as when a failover is undone.
	// That repair may have run old messages whose marks this store has, so every record must be reapplied.
	ReapplyDue bool `json:"reapply_due"`

	// Inherited is set if a change in the number of shards has written it: see Former. Only the store keeps it.
	Inherited bool `json:"-"`

	// Diverted are the shards for which this one keeps messages: see diverted.go. LostDiverted are those of them
	// whose messages it may have lost, and that have yet to be told so. Only the store keeps the latter.
	Diverted     storage.ShardSet `json:"diverted,omitempty"`
	LostDiverted storage.ShardSet `json:"-"`

	Position
	Reread Reread `json:"reread,omitzero"`

	// Partitions divides Position, and any Reread, among the stream's partitions. Only the store keeps it.
	Partitions []Partition `json:"-"`
}

// Position is a queue's place in its stream.
type Position struct {
	// These are in Unix nanoseconds, and tell a stream or consumer from a later one of the same name.
	StreamCreated   int64 `json:"stream_created"`
	ConsumerCreated int64 `json:"consumer_created"`

	// Every message above Origin, up to and including Floor, has been settled.
	Origin uint64 `json:"origin"`
	Floor  uint64 `json:"floor"`
}

// SameConsumer reports whether two times of creation are those of one
// consumer. On older servers the time shifts a little with each restart.
func SameConsumer(created, other int64) bool {
	const shift = 5 * time.Millisecond
	return time.Duration(created-other).Abs() < shift
}

// Reread is a range of the stream, from just above Floor, that the broker will not
// deliver and the handler has yet to settle. The zero value is none.
type Reread struct {
	Through uint64 `json:"through"`

	// Token dates the loss or the skip, and so identifies the reread.
	Token storage.Token `json:"token"`

	// AfterLoss is set if the messages may have run before. OfDiverted is set if
	// another shard has lost them, which kept them for this one. Otherwise a new consumer skipped them.
	AfterLoss  bool `json:"after_loss"`
	OfDiverted bool `json:"of_diverted,omitempty"`

	// StateOnly is set if the handler's state was emptied or restored, rather than its whole
	// database taken back. A transactional handler's effects may then have outlived their marks.
	StateOnly bool `json:"state_only"`

	// Blocking holds back all other messages until each of these has been tried once.
	Blocking bool `json:"blocking"`
}

// Pending reports whether there is anything to reread.
func (r Reread) Pending() bool { return r.Through > 0 }

const noncesKept = 32

// Append returns the checkpoint that follows c. It is dated after any loss that has been accepted.
func (c Checkpoint) Append(now storage.Token, loss *Loss) Checkpoint {
	kept := c.Nonces[max(len(c.Nonces)+1-noncesKept, 0):]
	c.Nonces = append(slices.Clone(kept), rand.Uint32())
	c.Number++
	c.Inherited = false
	c.Token = max(now, loss.AcceptedBefore)
	return c
}

// nonce returns the nonce of a checkpoint in c's series, unless it is too old to be kept.
func (c *Checkpoint) nonce(number uint64) (nonce uint32, kept bool) {
	if number > c.Number || c.Number-number >= uint64(len(c.Nonces)) {
		return 0, false
	}
	return c.Nonces[uint64(len(c.Nonces))-1-(c.Number-number)], true
}

// Follows reports whether c is certain to be the given checkpoint, or a later one of the same series.
func (c *Checkpoint) Follows(earlier *Checkpoint) bool {
	mine, kept := c.nonce(earlier.Number)
	theirs, _ := earlier.nonce(earlier.Number)
	return earlier.Number == 0 || (kept && mine == theirs)
}

// Lacks reports whether a store whose latest checkpoint is c has lost a confirmed one.
// One that is too old to compare only shows that whoever kept it is out of date.
func (c *Checkpoint) Lacks(confirmed *Checkpoint) bool {
	return c.sharedWith(confirmed) < confirmed.Number
}

// sharedWith returns the number of the last checkpoint that two series have
// in common. It takes one whose nonce is no longer kept to be in common.
func (c *Checkpoint) sharedWith(other *Checkpoint) uint64 {
	for number := min(c.Number, other.Number); ; number-- {
		mine, keptHere := c.nonce(number)
		theirs, keptThere := other.nonce(number)
		if !keptHere || !keptThere || mine == theirs {
			return number
		}
	}
}

// Advance records that a reread has settled every message up to floor, and has tried all of them if triedAll.
func (c *Checkpoint) Advance(floor uint64, triedAll bool) {
	if floor > c.Floor {
		c.advancePartitions(floor - c.Floor)
		c.Floor = floor
	}
	c.Reread.Blocking = c.Reread.Blocking && !triedAll
	if c.Floor >= c.Reread.Through {
		c.Reread = Reread{}
	}
}
