package checkpoint

import (
	"cmp"
	"fmt"

	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
)

// Facts is all that decides a queue's next checkpoint.
type Facts struct {
	// Stored is the store's latest checkpoint. Confirmed is the latest that was followed
	// by acknowledgements, and must have been read first.
	Stored, Confirmed Checkpoint
	Loss              Loss
	Now               storage.Token

	// Progress is zero if there is no stream to reread. Its Floor must have been read
	// before Confirmed. If LostOrReplaced, its Delivered must have been read after.
	Progress Progress

	Mode              rule.Mode
	Volatile          bool // the store starts empty with every process
	Shard, ShardCount int

	// HoldsFloor is set if another shard kept messages for this one when Progress was read: see diverted.go.
	HoldsFloor bool

	// LostFormer are the former shards whose losses this one has yet to repair.
	LostFormer []Former
}

// Plan is what to store next.
type Plan struct {
	Checkpoint Checkpoint // to append to

	// Lost is set if a loss has just been noticed, so Loss.Salt must change first.
	Lost bool
}

// LostOrReplaced reports whether the store has lost data or the consumer has been replaced.
func (f *Facts) LostOrReplaced() bool {
	replaced := f.Stored.Number > 0 && !SameConsumer(f.Stored.ConsumerCreated, f.Progress.ConsumerCreated)
	return replaced || f.Stored.Lacks(&f.Confirmed) || f.lostTables() || f.isRestoredShard() || len(f.LostFormer) > 0
}

// NeedsCheckpoint reports whether there is anything to record, although no work has been done.
func (f *Facts) NeedsCheckpoint() bool {
	if f.LostOrReplaced() || f.Stored.Inherited || len(f.Restarted()) > 0 {
		return true
	}
	if f.Stored.Diverted|f.Confirmed.Diverted != 0 { // they may have been moved to their shards by now
		return true
	}
	if !f.Progress.HasBegun() {
		return false
	}
	moved := !f.Stored.Reread.Pending() && !f.HoldsFloor && f.Stored.Floor != f.Progress.Floor
	// A replica that has been given no partition cannot tell the broker of its calls of Process, or of its retries.
	unconfirmed := f.Stored.Number > f.Confirmed.Number
	return moved || unconfirmed || f.Confirmed.Number == 0
}

func (f *Facts) lostTables() bool {
	return f.Stored.Number > 0 && f.Stored.Token < f.Loss.TablesLostAt
}

// isRestoredShard is true of a shard from a backup that the queue has since gone past. The broker's copy
// would not show that if the handler has had another number of shards meanwhile, and so other series.
func (f *Facts) isRestoredShard() bool {
	return f.ShardCount > 1 && f.Stored.Number > 0 && f.Stored.Token < f.Loss.RestoredAt && f.Stored.Floor < f.Progress.Floor
}

// Plan decides what to store next. It returns a *Refusal if the handler must not run.
func (f *Facts) Plan() (Plan, error) {
	plan, err := f.planOwnSeries()
	if err != nil {
		return Plan{}, err
	}
	return f.includeFormer(plan)
}

func (f *Facts) planOwnSeries() (Plan, error) {
	if err := f.Loss.Err(); err != nil {
		return Plan{}, err
	}
	f.refreshCreationTimes(&f.Stored)
	f.refreshCreationTimes(&f.Confirmed)
	behind := f.Stored.Lacks(&f.Confirmed)
	switch {
	case behind && f.startsEmptyOnPurpose():
		next := f.Confirmed
		next.Reread = Reread{}
		next.Origin = next.Floor
		next.Partitions = f.partitionsFromNow()
		next = f.atConsumer(next)
		if next.Reread.Pending() { // whatever the stream has dropped was given up with the rest
			next.Reread.Token = f.Confirmed.Token
		}
		return Plan{Checkpoint: next}, nil
	case behind:
		return f.repair(f.Confirmed, f.Confirmed.Token)
	case f.lostTables(), f.isRestoredShard():
		return f.repair(f.Stored, f.Stored.Token)
	case f.Stored.Number == 0: // a new consumer, or one that has run without checkpoints
		return Plan{Checkpoint: f.atConsumer(Checkpoint{Position: f.Progress.Position})}, nil
	}
	return Plan{Checkpoint: f.atConsumer(f.Stored)}, nil
}

// refreshCreationTimes allows for servers that report new ones after a restart.
// If the consumer is the same then so is the stream, which a consumer cannot outlive.
func (f *Facts) refreshCreationTimes(c *Checkpoint) {
	if SameConsumer(c.ConsumerCreated, f.Progress.ConsumerCreated) {
		c.StreamCreated = f.Progress.StreamCreated
		c.ConsumerCreated = f.Progress.ConsumerCreated
	}
}

// startsEmptyOnPurpose is true of a store in memory, and after a reset.
func (f *Facts) startsEmptyOnPurpose() bool {
	return f.Volatile || (f.Stored.Number == 0 && f.Loss.Reset && f.Loss.Accepts(f.Confirmed.Token))
}

// atConsumer moves a checkpoint's position to the consumer's. If a new consumer has
// started further on, the messages in between are to be reread.
func (f *Facts) atConsumer(c Checkpoint) Checkpoint {
	now := &f.Progress
	if c.ConsumerCreated != now.ConsumerCreated {
		if c.StreamCreated != now.StreamCreated {
			c.Origin = now.BeforeFirst
			c.Floor = now.BeforeFirst
			c.Reread = Reread{}
		}
		if now.Delivered > c.Floor && !now.NeverSkips {
			c.Reread.Through = max(c.Reread.Through, now.Delivered)
			c.Reread.Token = cmp.Or(c.Reread.Token, f.Now)
		}
		c.StreamCreated = now.StreamCreated
		c.ConsumerCreated = now.ConsumerCreated
	}
	switch {
	case c.Reread.Pending():
	case f.HoldsFloor:
		c.Partitions = movedBack(f.currentPartitions(c.Partitions), c.Partitions)
		c.Floor = ProgressOf(c.Partitions).Floor
	default:
		c.Floor = now.Floor
		c.Partitions = f.currentPartitions(c.Partitions)
	}
	return c
}

// repair goes on from the latest checkpoint, with a reread of all that the store may lack.
func (f *Facts) repair(latest Checkpoint, lostAt storage.Token) (Plan, error) {
	next, through := f.rewind(latest)
	next.LostDiverted = f.lostDiverted(&latest)
	if reason := f.whyUnsafe(through > next.Floor); reason != "" && !f.Loss.Accepts(lostAt) {
		if next.LostDiverted != 0 {
			reason += fmt.Sprintf(" (it also kept messages for the keys of shard %s, which was down)", next.LostDiverted)
		}
		return Plan{}, &Refusal{Reason: reason, At: lostAt}
	}

	lostRepair := f.Stored.Number > 0 && latest.RepairBegan > min(f.Stored.RepairBegan, f.Stored.sharedWith(&latest))
	next.ReapplyDue = next.ReapplyDue || f.Stored.ReapplyDue || lostRepair
	next.RepairBegan = next.Number + 1
	next.Reread = Reread{}
	if through > next.Floor {
		next.Reread = Reread{Through: through, Token: lostAt, AfterLoss: true, Blocking: true}
		next.Reread.StateOnly = f.Stored.Number == 0 || f.Stored.Token < f.Loss.RestoredAt || f.Stored.Reread.StateOnly
		next.ConsumerCreated = f.Progress.ConsumerCreated // the reread covers whatever a new one has skipped
	}
	return Plan{Checkpoint: f.atConsumer(next), Lost: true}, nil
}

// rewind moves a checkpoint's floor back to what the store is known to have, and returns the end of what it may lack.
func (f *Facts) rewind(latest Checkpoint) (_ Checkpoint, through uint64) {
	next := latest
	fromOrigin := f.Stored.Number == 0 || f.lostTables() || f.Stored.StreamCreated != latest.StreamCreated
	if len(f.Progress.Partitions) > 0 || len(latest.Partitions) > 0 {
		next.Partitions = f.lostPartitions(fromOrigin)
		sums := ProgressOf(next.Partitions)
		next.Position = sums.Position
		return next, sums.Delivered
	}

	next.Floor = f.Stored.Floor
	if fromOrigin {
		next.Floor = latest.Origin
	}
	if latest.StreamCreated != f.Progress.StreamCreated {
		return next, 0 // the lost messages went with the old stream
	}
	return next, max(latest.Floor, latest.Reread.Through, f.Progress.Delivered)
}

const lost = "the store has lost its latest writes"

// These reasons for a refusal can also be found without a checkpoint.
const (
	Emptied          = "the store has been emptied, or is not the one that this handler was using"
	LostUnrepeatable = lost + ", among them decisions or messages that cannot be read again from a stream"
)

// whyUnsafe says why a reread cannot make up for the loss, if it cannot.
func (f *Facts) whyUnsafe(lacksMessages bool) string {
	switch {
	case f.Stored.Number == 0:
		return Emptied
	case f.Confirmed.Unrepeatable > f.Stored.sharedWith(&f.Confirmed):
		return LostUnrepeatable
	case f.Stored.StreamCreated != f.Progress.StreamCreated:
		return lost + ", and the stream that held their messages has been deleted"
	case f.Mode.RunsEveryID() && lacksMessages:
		return fmt.Sprintf("%s, so in mode %s a message could run twice", lost, f.Mode)
	}
	return ""
}

// Unreadable is the refusal of a reread whose messages the stream no longer holds.
func (c *Checkpoint) Unreadable() *Refusal {
	cause := "the consumer was made again, and starts too late"
	switch {
	case c.Reread.AfterLoss:
		cause = lost
	case c.Reread.OfDiverted:
		cause = "another shard has lost the messages that it kept while this one was down"
	}
	reason := fmt.Sprintf("%s, and the stream no longer holds all of its %s", cause, c.ToReread())
	return &Refusal{Reason: reason, At: c.Reread.Token}
}

// ToReread names the messages of a pending reread, for an operator.
func (c *Checkpoint) ToReread() string {
	if len(c.Partitions) == 0 {
		return fmt.Sprintf("messages %d to %d", c.Floor+1, c.Reread.Through)
	}
	return fmt.Sprintf("%d lost messages", c.Reread.Through-c.Floor)
}
