package lossguard

import (
	"context"
	"fmt"
	"time"

	"github.com/lastword/lastword/internal/task"
)

// Cover writes a checkpoint for each queue that is being consumed. When it returns nil, a loss of whatever
// the store still has from before the call would be noticed. Its error is a *task.Refusal.
func (g *Guard) Cover(ctx context.Context) error { return g.coverExcept(ctx, nil) }

// CoverOtherQueues is Guard.Cover for work that c has already written a checkpoint for.
func (c *Checkpointer) CoverOtherQueues(ctx context.Context) error {
	return c.guard.coverExcept(ctx, c)
}

func (g *Guard) coverExcept(ctx context.Context, covered *Checkpointer) error {
	const untilNextTry = time.Second
	for _, c := range g.checkpointers.All() {
		if !c.consumes() || c == covered {
			continue
		}
		if err := c.cover(ctx); err != nil {
			reason := fmt.Errorf("a checkpoint must be written before this run: %w", err)
			return &task.Refusal{Reason: reason, Wait: untilNextTry}
		}
	}
	return nil
}

// cover is Write, except that callers who wait together share one checkpoint.
func (c *Checkpointer) cover(ctx context.Context) error {
	_, err := c.covers.do(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, c.Write(ctx) })
	return err
}
