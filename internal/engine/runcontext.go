package engine

import (
	"context"
	"sync"
	"time"
)

// runContext is context.WithDeadline, put off until somebody waits on it or asks for a
// value. Its timer, and its entry with its parent, cost more than a quick handler does.
type runContext struct {
	parent   context.Context
	deadline time.Time

	mu     sync.Mutex
	ended  bool
	actual context.Context
	cancel context.CancelFunc
}

func newRunContext(parent context.Context, timeout time.Duration) *runContext {
	return &runContext{parent: parent, deadline: time.Now().Add(timeout)}
}

func (c *runContext) made() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.actual != nil:
	case c.ended:
		c.actual, c.cancel = context.WithCancel(context.WithoutCancel(c.parent))
		c.cancel()
	default:
		c.actual, c.cancel = context.WithDeadline(c.parent, c.deadline)
	}
	return c.actual
}

func (c *runContext) Done() <-chan struct{} { return c.made().Done() }
func (c *runContext) Value(key any) any     { return c.made().Value(key) }

func (c *runContext) Deadline() (time.Time, bool) {
	if earlier, ok := c.parent.Deadline(); ok && earlier.Before(c.deadline) {
		return earlier, true
	}
	return c.deadline, true
}

func (c *runContext) Err() error {
	c.mu.Lock()
	quiet := c.actual == nil && !c.ended && c.parent.Err() == nil && time.Until(c.deadline) > 0
	c.mu.Unlock()
	if quiet {
		return nil
	}
	return c.made().Err()
}

func (c *runContext) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended = true; c.actual != nil {
		c.cancel()
	}
}
