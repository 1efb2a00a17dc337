package lossguard

import (
	"context"
	"fmt"
	"time"

	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/task"
)

// Check finds out, with a batch of claims, whether the store has lost data. So no leased run starts between
// a failover and the next checkpoint. A transactional handler needs none: its effects are lost with its marks.
//
// The executor reads Rows with its claims, calls BeforeSend each time that it sends them, and then calls Inspect.
type Check struct {
	// Rows are the loss, a checkpoint for each checkpointer, and then any unrepeatable mark.
	Rows []storage.Ref

	// HasRetries is set by the executor if the batch has messages that waited in the store.
	HasRetries bool

	guard         *Guard
	checkpointers []*Checkpointer
	expected      []*checkpoint.Checkpoint // for each of those
	mark          *state.Receipt
}

// NewCheck returns a check for one batch.
func (g *Guard) NewCheck() *Check {
	c := &Check{guard: g, checkpointers: g.checkpointers.All()}
	c.Rows = append(make([]storage.Ref, 0, len(c.checkpointers)+2), format.LossRef)
	for _, checkpointer := range c.checkpointers {
		c.Rows = append(c.Rows, checkpointer.row)
	}
	if mark := g.cfg.Unrepeatable.last.Load(); mark != nil && mark.IsMark() {
		c.Rows = append(c.Rows, mark.Ref)
		c.mark = mark
	}
	return c
}

// BeforeSend notes the checkpoints that the store has confirmed, and so must show to the batch.
// A batch that waits out a failover is thus held to those that were learnt of meanwhile.
func (c *Check) BeforeSend() {
	c.expected = c.expected[:0]
	for _, checkpointer := range c.checkpointers {
		c.expected = append(c.expected, checkpointer.confirmed.Load())
	}
}

// Finding is what a Check has found. The zero Finding lets everything run.
type Finding struct {
	// Salt goes into idempotency keys, and changes with each loss.
	Salt uint32

	// Reread is set while there is a reread that all other messages must wait for.
	Reread *task.RereadTerms

	stored    []checkpoint.Checkpoint
	behind    bool  // the store lacks a checkpoint, and no checkpointer has dealt with that yet
	haltErr   error // the loss cannot be repaired
	brokerErr error // the broker's checkpoint could not be read
}

// Inspect compares the values of Rows with what was expected. It halts the handler at a loss that cannot be repaired.
//
// If the batch has commands from a broker, it also asks the broker for its checkpoint, and so can block. Otherwise
// another replica might just have acknowledged a command that the store has since lost, and it would run twice.
// In mode Latest the reread puts that right, but a command or an event cannot be taken back.
func (c *Check) Inspect(values [][]byte, now storage.Token, fromBroker bool) Finding {
	finding := c.compare(values, now)
	if !fromBroker || !c.guard.cfg.Namespace.Schema.Mode.RunsEveryID() || finding.haltErr != nil || finding.behind {
		return finding
	}

	const timeout = time.Second // for which the batch's locks are held in vain if the broker is down
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	brokerIsAhead, err := c.expectBrokersCheckpoints(ctx, finding.stored)
	if err == nil && brokerIsAhead {
		// Most likely a checkpoint has been written since the batch. The store must then have it by now.
		ns := c.guard.cfg.Namespace
		values, err = ns.Driver.Get(ctx, ns.Location, c.Rows)
		if err == nil {
			return c.compare(values, now)
		}
	}
	finding.brokerErr = err
	return finding
}

// expectBrokersCheckpoints reports whether the broker has a checkpoint that the batch did not see.
func (c *Check) expectBrokersCheckpoints(ctx context.Context, stored []checkpoint.Checkpoint) (isAhead bool, _ error) {
	for i, checkpointer := range c.checkpointers {
		if !checkpointer.consumes() && !c.HasRetries { // of the work of Maintain, only retries wait for its broker
			continue
		}
		read, err := checkpointer.readWitness(ctx)
		if err != nil {
			return false, err
		}
		if stored[i].Lacks(&read.checkpoint) {
			c.expected[i] = &read.checkpoint
			isAhead = true
		}
	}
	return isAhead, nil
}

func (c *Check) compare(values [][]byte, now storage.Token) Finding {
	finding, err := c.findLoss(values, now)
	if err != nil {
		return Finding{haltErr: c.guard.cfg.Caller.HaltIfFatal(err)}
	}
	return finding
}

func (c *Check) findLoss(values [][]byte, now storage.Token) (Finding, error) {
	loss, err := format.DecodeLoss(values[0])
	if err != nil {
		return Finding{}, err
	}
	if err := loss.Err(); err != nil {
		return Finding{}, err
	}

	finding := Finding{Salt: loss.Salt}
	for i, checkpointer := range c.checkpointers {
		stored, err := format.DecodeCheckpoint(values[1+i])
		if err != nil {
			return Finding{}, err
		}
		finding.stored = append(finding.stored, stored)
		if stored.Lacks(c.expected[i]) {
			finding.behind = true
			checkpointer.Wanted.Notify()
		}
		if stored.Reread.Blocking {
			finding.Reread = c.guard.TermsOf(&state.CheckpointState{Latest: stored, Loss: loss})
			if !checkpointer.IsRepairing() {
				checkpointer.Wanted.Notify()
			}
		}
	}
	if c.mark != nil && c.mark.IsLost(values[len(values)-1], &loss) {
		return Finding{}, refuseUnrepeatable(now)
	}
	return finding, nil
}

// IsRepairing reports whether the store lacks work that has yet to be read again.
func (f *Finding) IsRepairing() bool { return f.behind || f.Reread != nil }

// Refuse returns an error if the task must not run the user's code now.
func (f *Finding) Refuse(t *task.Task) error {
	const untilRepaired, untilBrokerIsBack = time.Second, 250 * time.Millisecond
	switch {
	case f.haltErr != nil:
		return f.haltErr
	case f.behind || (f.Reread != nil && t.RereadTerms() == nil):
		return &task.RetryError{Err: ErrRepairing, After: untilRepaired}
	case t.Waiting != nil && t.Waiting.SaltAtLoad != f.Salt: // it must be loaded again, to see whether it may have run
		return &task.RetryError{Err: ErrRepairing, After: untilRepaired}
	case f.brokerErr != nil && t.Entry.Decision == nil:
		reason := fmt.Errorf("the broker's checkpoint must be read before a command runs: %w", f.brokerErr)
		inQueue := t.Waiting == nil // the others wait in the store, and so hold up no call of Process
		return &task.Refusal{Reason: reason, Wait: untilBrokerIsBack, InQueue: inQueue}
	}
	return nil
}
