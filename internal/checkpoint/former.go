package checkpoint

import (
	"math"
	"slices"
)

// A migration to another number of shards cannot ask the broker whether the store has lost data since the service
// stopped. So it keeps the old shards' checkpoints, and marks the new ones as Inherited. At the next start shard 0
// compares the old ones with the broker's copies, and refuses to run if an old shard would have. The other shards
// wait for that. Then each reads again all that any old shard lacked, since it may have keys of any.
//
// If the store had lost every checkpoint of a queue, the migration had none to keep or to mark. So after
// a migration, a shard that has none does the same, and shard 0's own series stands for the old ones.

// Former is one queue's series of checkpoints in a shard that the handler no longer has.
type Former struct {
	Queue        string
	Shard, Count int
	Stored       Checkpoint

	// Confirmed is the broker's copy, once Stored has been found to lack it.
	Confirmed Checkpoint
}

// IsLost reports whether the former shard is known to have lost data.
func (s *Former) IsLost() bool { return s.Stored.Lacks(&s.Confirmed) }

// MayInheritLoss reports whether the shard has yet to learn what the former shards have lost.
func (f *Facts) MayInheritLoss() bool {
	return f.Stored.Inherited || (f.Loss.Resharded && f.Stored.Number == 0 && f.Progress.HasBegun())
}

// of returns the facts as a former shard would have seen them.
func (f *Facts) of(former *Former) *Facts {
	theirs := *f
	theirs.Stored = former.Stored
	theirs.Confirmed = former.Confirmed
	theirs.refreshCreationTimes(&theirs.Stored)
	theirs.refreshCreationTimes(&theirs.Confirmed)
	if f.Shard > 0 { // shard 0 has gone on, so the loss can be repaired, or has been accepted
		theirs.Loss.AcceptedBefore = math.MaxInt64
	}
	return &theirs
}

// MustRepair reports whether a former shard has lost data, other than on purpose.
func (f *Facts) MustRepair(former *Former) bool {
	return former.IsLost() && !f.of(former).startsEmptyOnPurpose()
}

// includeFormer adds to a plan the repairs that the former shards would have made.
func (f *Facts) includeFormer(plan Plan) (Plan, error) {
	next := &plan.Checkpoint
	for _, former := range f.LostFormer {
		theirs := f.of(&former)
		repair, err := theirs.repair(theirs.Confirmed, theirs.Confirmed.Token)
		if err != nil {
			return Plan{}, err
		}
		plan.Lost = true
		next.RepairBegan = next.Number + 1
		next.ReapplyDue = next.ReapplyDue || repair.Checkpoint.ReapplyDue
		next.includeReread(&repair.Checkpoint)
	}
	return plan, nil
}

// includeReread widens c's reread to cover another's. Both must have been planned from the same Progress.
func (c *Checkpoint) includeReread(other *Checkpoint) {
	if !other.Reread.Pending() {
		return
	}
	own := c.Reread
	c.Reread = other.Reread
	c.Reread.Through = max(own.Through, other.Reread.Through)
	c.Reread.StateOnly = own.StateOnly || other.Reread.StateOnly
	if own.AfterLoss {
		c.Reread.Token = max(own.Token, other.Reread.Token)
	}
	c.Floor = min(c.Floor, other.Floor)
	if len(other.Partitions) == 0 {
		return
	}
	partitions := slices.Clone(other.Partitions)
	for i := range min(len(partitions), len(c.Partitions)) {
		partitions[i].Floor = min(partitions[i].Floor, c.Partitions[i].Floor)
	}
	c.Partitions = partitions
	c.Floor = ProgressOf(partitions).Floor
}
