package lossguard

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/lastword/lastword/internal/backoff"
	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/storecall"
	"github.com/lastword/lastword/internal/workers"
)

// Checkpointer writes the checkpoints of one call of Run or Maintain, and notices when the
// store lacks one. It has no goroutine: package consume calls it. It is safe for concurrent use.
type Checkpointer struct {
	// Wanted asks its owner for a checkpoint soon.
	Wanted workers.Signal

	// RereadDue is notified when the latest checkpoint has a range to read again.
	RereadDue workers.Signal

	guard   *Guard
	witness checkpoint.Witness
	queue   checkpoint.Queue // nil if there is no stream to read again
	name    string           // of the queue, or empty if there is none
	row     storage.Ref

	// confirmed is the latest checkpoint that is known to have been in the store and with the witness.
	confirmed atomic.Pointer[checkpoint.Checkpoint]
	// latest is the store's, as last seen.
	latest atomic.Pointer[checkpoint.Checkpoint]

	// The locks are channels, because a mutex held across I/O would stop the clock of testing/synctest.

	reads  *sharedCall[witnessRead] // of the witness
	covers *sharedCall[struct{}]    // the writes of Guard.Cover

	writing  chan struct{} // held for a whole checkpoint, and guards the rest
	writer   *state.CheckpointWriter
	progress *checkpoint.Progress // as the last checkpoint left it, unless that failed or was not needed
	covered  *state.Receipt       // the latest unrepeatable work that a checkpoint has followed
}

// NewCheckpointer returns a checkpointer for a broker's queue. Work that has none passes a nil
// queue, and a witness if it has one. Without either, only this process remembers the checkpoints.
func (g *Guard) NewCheckpointer(queue checkpoint.QueueWitness, witness checkpoint.Witness) *Checkpointer {
	c := &Checkpointer{
		Wanted:    workers.NewSignal(),
		RereadDue: workers.NewSignal(),
		guard:     g,
		witness:   witness,
		reads:     newSharedCall[witnessRead](),
		covers:    newSharedCall[struct{}](),
		writing:   make(chan struct{}, 1),
	}
	if queue != nil {
		c.witness = queue
		c.queue, _ = queue.(checkpoint.Queue)
		c.name = queue.Name()
	} else if witness == nil {
		c.witness = noWitness{}
	}
	c.row = format.CheckpointRef(c.name)
	c.writer = g.cfg.Namespace.CheckpointWriter(c.name)
	c.confirmed.Store(new(checkpoint.Checkpoint))
	c.latest.Store(new(checkpoint.Checkpoint))
	return c
}

// Register has the guard hold the store to this checkpointer's checkpoints, until remove is called.
func (c *Checkpointer) Register() (remove func()) { return c.guard.checkpointers.Add(c) }

// Name returns the name of the queue, or "" if there is none.
func (c *Checkpointer) Name() string { return c.name }

// Queue returns nil if there is no stream to read again.
func (c *Checkpointer) Queue() checkpoint.Queue { return c.queue }

// consumes reports whether messages from a broker's queue are acknowledged after these checkpoints.
func (c *Checkpointer) consumes() bool { return c.name != "" }

// Latest returns the store's checkpoint as it was last seen. It must not be modified.
func (c *Checkpointer) Latest() *checkpoint.Checkpoint { return c.latest.Load() }

// IsRepairing reports whether new messages must wait for a reread.
func (c *Checkpointer) IsRepairing() bool { return c.latest.Load().Reread.Blocking }

// Check makes sure that the store has lost nothing. It writes a checkpoint only if there is something to record.
func (c *Checkpointer) Check(ctx context.Context) error {
	return c.serially(ctx, func(ctx context.Context) error {
		work := c.guard.cfg.Unrepeatable.last.Load()
		c.progress = nil // ask afresh
		facts, revision, err := c.gatherFacts(ctx)
		if err != nil {
			return err
		}
		if work == c.covered {
			if needed, err := c.isNeeded(ctx, facts); err != nil || !needed {
				return err
			}
		}
		return c.write(ctx, facts, revision, work, func(*checkpoint.Checkpoint) {})
	})
}

// Write writes a checkpoint. When it returns nil, whatever the store still has of the work done before the
// call is on its disk and would be missed if it were lost, and the broker's consumer was the same a moment ago.
func (c *Checkpointer) Write(ctx context.Context) error {
	return c.WriteEdited(ctx, func(*checkpoint.Checkpoint) {})
}

// WriteEdited is Write for a checkpoint that edit changes first. edit may be called more than once.
func (c *Checkpointer) WriteEdited(ctx context.Context, edit func(*checkpoint.Checkpoint)) error {
	return c.serially(ctx, func(ctx context.Context) error {
		work := c.guard.cfg.Unrepeatable.last.Load()
		facts, revision, err := c.gatherFacts(ctx)
		if err != nil {
			return err
		}
		return c.write(ctx, facts, revision, work, edit)
	})
}

// serially makes one attempt at a time, and repeats one that another replica has overtaken, or that waits for shard 0.
func (c *Checkpointer) serially(ctx context.Context, attempt func(context.Context) error) error {
	select {
	case c.writing <- struct{}{}:
		defer func() { <-c.writing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, storecall.Timeout)
	defer cancel()
	for {
		err := attempt(ctx)
		if errors.Is(err, errFirstShardPending) && backoff.Sleep(ctx, 100*time.Millisecond) {
			continue
		}
		if !errors.Is(err, checkpoint.ErrOvertaken) {
			return c.guard.cfg.Caller.HaltIfFatal(err)
		}
	}
}

// gatherFacts asks the broker for its part of the facts, in the order that they need.
func (c *Checkpointer) gatherFacts(ctx context.Context) (facts checkpoint.Facts, revision uint64, err error) {
	ns := c.guard.cfg.Namespace
	_, facts.Volatile = ns.Driver.(storage.Volatile)
	facts.Mode = ns.Schema.Mode
	facts.Shard = ns.Shard
	facts.ShardCount = ns.Schema.ShardCount()

	if c.progress != nil {
		facts.Progress = *c.progress
		c.progress = nil
	} else {
		facts.Progress, err = c.askProgress(ctx)
		if err != nil {
			return facts, 0, err
		}
	}
	facts.HoldsFloor = checkpoint.DivertedIn(facts.Progress.Notes, facts.ShardCount).Has(facts.Shard)

	read, err := c.readWitness(ctx)
	if err != nil {
		return facts, 0, err
	}
	// A broker can lose data too, and cannot always be told of a checkpoint.
	facts.Confirmed = checkpoint.Latest(read.checkpoint, *c.confirmed.Load())
	// The guard must know of it even if the store is down, since that may come back without it.
	c.confirmed.Store(new(facts.Confirmed))
	return facts, read.revision, nil
}

func (c *Checkpointer) askProgress(ctx context.Context) (checkpoint.Progress, error) {
	if c.queue == nil {
		return checkpoint.Progress{}, nil
	}
	return c.queue.Progress(ctx)
}

// isNeeded looks without a lock, so that an idle handler writes nothing.
func (c *Checkpointer) isNeeded(ctx context.Context, facts checkpoint.Facts) (bool, error) {
	stored, err := c.guard.cfg.Namespace.CheckpointState(ctx, c.name)
	if err != nil {
		return false, err
	}
	if err := stored.Loss.Err(); err != nil {
		return false, err
	}
	facts.Stored = stored.Latest
	facts.Loss = stored.Loss
	if facts.NeedsCheckpoint() {
		return true, nil
	}
	c.remember(&facts.Confirmed, &facts.Stored)
	return false, nil
}

// write stores the next checkpoint, and then replaces the witness's copy, which had the given revision.
// work is the latest unrepeatable work from before the facts were gathered.
func (c *Checkpointer) write(
	ctx context.Context, facts checkpoint.Facts, revision uint64, work *state.Receipt, edit func(*checkpoint.Checkpoint),
) error {
	var written checkpoint.Checkpoint
	err := c.writer.Write(ctx, func(stored state.CheckpointState, now storage.Token) (checkpoint.Checkpoint, error) {
		facts.Stored = stored.Latest
		facts.Loss = stored.Loss
		facts.Now = now
		next, err := c.plan(ctx, facts)
		if err != nil {
			return next, err
		}
		edit(&next)
		if err := c.recountDiverted(ctx, &next); err != nil {
			return next, err
		}
		written = next.Append(now, &stored.Loss)
		if work != c.covered || c.queue == nil {
			written.Unrepeatable = written.Number
		}
		return written, nil
	})
	if err != nil {
		return err
	}
	if err := c.checkUnrepeatable(ctx, work, written.Token); err != nil {
		return err
	}
	if err := c.copyToWitness(ctx, &written, revision); err != nil {
		return err
	}
	c.covered = work
	c.remember(&written, &written)

	// A consumer that has been replaced meanwhile must not be sent the acknowledgements that follow.
	progress, err := c.askProgress(ctx)
	if err == nil {
		c.progress = &progress
	}
	return err
}

// plan is called under the checkpoint's lock in the store.
func (c *Checkpointer) plan(ctx context.Context, facts checkpoint.Facts) (checkpoint.Checkpoint, error) {
	var err error
	facts.LostFormer, err = c.lostFormer(ctx, &facts)
	if err != nil {
		return checkpoint.Checkpoint{}, err
	}
	if facts.LostOrReplaced() {
		progress, err := c.askProgress(ctx)
		if err != nil {
			return checkpoint.Checkpoint{}, err
		}
		facts.Progress.Delivered = progress.Delivered
	}
	c.reportDropped(ctx, &facts)
	plan, err := facts.Plan()
	if err != nil || !plan.Lost {
		return plan.Checkpoint, err
	}
	if plan.Checkpoint.Reread.Pending() {
		c.guard.cfg.Log.Error("the store has lost data; the handler first repairs that from its stream",
			"reread", plan.Checkpoint.ToReread())
	} else {
		c.guard.cfg.Log.Error("the store has lost data; the handler goes on, with nothing to read again")
	}
	c.reportLostDiverted(&plan.Checkpoint)
	return plan.Checkpoint, c.guard.cfg.Namespace.Resalt(ctx)
}

// reportDropped logs messages that were deleted unread while the broker had forgotten the queue's
// place, and so could not tell. The handler goes on, since waiting would only lose more of them.
func (c *Checkpointer) reportDropped(ctx context.Context, facts *checkpoint.Facts) {
	if c.queue == nil {
		return
	}
	for _, place := range facts.Restarted() {
		if holds, err := c.queue.Holds(ctx, place); err == nil && !holds {
			c.guard.cfg.Log.Error("the broker has forgotten the handler's place, and no longer has the messages "+
				"from there on; have any that were not handled sent again",
				"topic", place.Partition.Topic, "partition", place.Partition.Number, "first_offset", place.After)
		}
	}
}

// checkUnrepeatable keeps a checkpoint from vouching for work that was lost just before it.
func (c *Checkpointer) checkUnrepeatable(ctx context.Context, work *state.Receipt, now storage.Token) error {
	if work == c.covered || !work.IsMark() {
		return nil
	}
	lost, err := c.guard.cfg.Namespace.HasLost(ctx, *work)
	if lost {
		return refuseUnrepeatable(now)
	}
	return err
}

func (c *Checkpointer) remember(confirmed, latest *checkpoint.Checkpoint) {
	c.confirmed.Store(confirmed)
	c.latest.Store(latest)
	if latest.Reread.Pending() {
		c.RereadDue.Notify()
	}
}
