package lossguard

import (
	"context"

	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/storage"
)

// See checkpoint/diverted.go for the reasoning.

// recountDiverted takes out of the next checkpoint's Diverted the shards that have been given all their messages.
// It is called under the checkpoint's lock, so whoever diverts a message after it also writes a later checkpoint.
func (c *Checkpointer) recountDiverted(ctx context.Context, next *checkpoint.Checkpoint) error {
	if next.Diverted|next.LostDiverted == 0 {
		return nil
	}
	counts, err := c.guard.cfg.Namespace.CountDiverted(ctx, 1)
	next.Diverted = next.LostDiverted
	for shard, count := range counts {
		if count > 0 {
			next.Diverted |= storage.OnlyShard(shard)
		}
	}
	return err
}

// reportLostDiverted logs a repair's LostDiverted, and clears that if there is no stream to read again.
func (c *Checkpointer) reportLostDiverted(repair *checkpoint.Checkpoint) {
	shards := repair.LostDiverted
	if shards == 0 {
		return
	}
	remedy := "they will be read again from the stream"
	if c.queue == nil {
		remedy = "have their producers send them again, or replay them from a file"
		repair.LostDiverted = 0
	}
	c.guard.cfg.Log.Error("the store may also have lost messages that this shard kept for one that was down; "+remedy,
		"kept_for_shard", shards.String())
}

// PassOnLoss has another shard read again the messages that this one kept for it, if this one may have lost any.
// It does nothing while that shard cannot, so it must be called again.
func (c *Checkpointer) PassOnLoss(ctx context.Context, to *Checkpointer) error {
	shard, latest := to.guard.cfg.Namespace.Shard, c.Latest()
	if !latest.LostDiverted.Has(shard) || to.Latest().Reread.Pending() || !to.beginRereadOfDiverted(ctx) {
		return nil
	}
	return c.WriteEdited(ctx, func(next *checkpoint.Checkpoint) {
		if next.RepairBegan == latest.RepairBegan { // otherwise there has been yet another loss
			next.LostDiverted &^= storage.OnlyShard(shard)
		}
	})
}

// beginRereadOfDiverted returns no error, since one shard's fatal error must not stop another. Its own next check reports it.
func (c *Checkpointer) beginRereadOfDiverted(ctx context.Context) (hasBegun bool) {
	if c.Check(ctx) != nil { // which asks the broker afresh how far the queue has come
		return false
	}
	err := c.WriteEdited(ctx, func(next *checkpoint.Checkpoint) { hasBegun = next.RereadDiverted() })
	return hasBegun && err == nil
}
