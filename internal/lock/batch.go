package lock

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/storecall"
)

// A session has one batch with the store at a time. The next batch is whatever has queued meanwhile.

func (c *Client) sendAll(batch []*Request) {
	for ; len(batch) > 0; batch = c.takeBatch() {
		c.sendUntilAnswered(batch)
	}
}

// takeBatch takes as many queued requests as will not hold up the store's other users.
// If there are none, the caller is no longer the goroutine that sends.
func (c *Client) takeBatch() []*Request {
	const maxItems, maxBytes = 8192, 4 << 20
	c.mu.Lock()
	defer c.mu.Unlock()
	var count, items, bytes int
	for count < len(c.queue) && items < maxItems && bytes < maxBytes {
		moreItems, moreBytes := c.queue[count].size()
		items += moreItems
		bytes += moreBytes
		count++
	}
	batch := slices.Clone(c.queue[:count])
	c.queue = slices.Delete(c.queue, 0, count)
	c.sending = count > 0
	return batch
}

func (c *Client) takeWatchers() []*Request {
	c.mu.Lock()
	defer c.mu.Unlock()
	watchers := c.watchers
	c.watchers = nil
	return watchers
}

// sendUntilAnswered repeats the very same batch, because only the answer to that says whether an
// earlier sending was carried out. It stops early if all of the requests have been given up.
func (c *Client) sendUntilAnswered(requests []*Request) {
	requests = append(requests, c.takeWatchers()...)
	batch := c.assemble(requests)
	firstSent := time.Now()
	defer c.markDownAfterLease()()
	c.unanswered.Store(batch.Number)
	defer c.unanswered.Store(0)

	var givenUp []*Request
	for len(requests) > 0 {
		reply, err := c.sendOnce(batch, requests)
		if err == nil {
			c.accept(batch, reply, givenUp)
			for _, r := range requests {
				r.answer(reply, firstSent, c.timeline)
			}
			return
		}
		if storage.IsFatal(err) {
			for _, r := range requests {
				r.fail(err)
			}
			return
		}

		c.lastErr.Store(&err)
		c.failures.Add(1)
		wait := c.outageLog.Failed(err)
		var more []*Request
		requests, more = c.giveUp(requests, err)
		givenUp = append(givenUp, more...)
		c.mu.Lock()
		c.queue, _ = c.giveUp(c.queue, err)
		isAwaited := len(requests)+len(c.queue) > 0
		c.mu.Unlock()
		if isAwaited {
			time.Sleep(wait)
		}
	}
}

// markDownAfterLease ends the context of Down, unless stop is called within the length of a lease.
func (c *Client) markDownAfterLease() (stop func()) {
	markDown := c.markDown
	timer := time.AfterFunc(c.cfg.Lease, func() {
		markDown(c.cfg.Caller.Unavailable(cmp.Or(c.Err(), storecall.ErrNoAnswer)))
	})
	return func() {
		if timer.Stop() {
			return
		}
		// The timer's function may not have run yet, so the context cannot be asked whether it has ended.
		c.mu.Lock()
		defer c.mu.Unlock()
		c.down, c.markDown = context.WithCancelCause(context.Background())
	}
}

func (c *Client) assemble(requests []*Request) *storage.Batch {
	c.number++
	batch := &storage.Batch{
		Namespace: c.cfg.Namespace.Location,
		Guard:     c.cfg.Namespace.Guard,
		Session:   c.session,
		Number:    c.number,
		Lease:     c.cfg.Lease,
	}
	for _, r := range requests {
		r.firstCommit, r.firstClaim, r.firstRead = len(batch.Commits), len(batch.Claims), len(batch.Reads)
		batch.Commits = extend(batch.Commits, r.Commits)
		batch.Claims = extend(batch.Claims, r.Claims)
		batch.Reads = extend(batch.Reads, r.Reads)
	}
	return batch
}

// extend is append, but copies nothing for a batch of one request.
func extend[T any](list, more []T) []T {
	if len(list) == 0 {
		return slices.Clip(more)
	}
	return append(list, more...)
}

func (c *Client) sendOnce(batch *storage.Batch, requests []*Request) (reply *storage.Reply, err error) {
	if err := c.cfg.Caller.HaltError(); err != nil {
		return nil, err
	}
	for _, r := range requests {
		if r.BeforeSend != nil {
			r.BeforeSend()
		}
	}
	allUnwanted := func() bool {
		return !slices.ContainsFunc(requests, func(r *Request) bool { return !r.isUnwanted() })
	}
	err = c.cfg.Caller.Call(allUnwanted, func(ctx context.Context) (err error) {
		reply, err = c.cfg.Namespace.Driver.Exchange(ctx, batch)
		return err
	})
	return reply, c.cfg.Caller.HaltIfFatal(err)
}

// giveUp fails the requests that will not wait for the store any longer. It does not modify the slice.
func (c *Client) giveUp(requests []*Request, cause error) (kept, givenUp []*Request) {
	for _, r := range requests {
		hasWaitedEnough := r.Impatient && time.Since(r.queuedAt) >= c.cfg.Lease
		if r.NoRetry || hasWaitedEnough || r.isUnwanted() {
			r.fail(c.cfg.Caller.Unavailable(cause))
			givenUp = append(givenUp, r)
		} else {
			kept = append(kept, r)
		}
	}
	return kept, givenUp
}

// accept does what a reply calls for, apart from answering the requests that still wait for it.
func (c *Client) accept(batch *storage.Batch, reply *storage.Reply, givenUp []*Request) {
	c.timeline = c.timeline.Next(reply)
	c.outageLog.Succeeded()
	c.lastErr.Store(nil)
	for i, held := range reply.Held {
		if held && c.cfg.OnCommit != nil {
			c.cfg.OnCommit(batch.Commits[i].Writes)
		}
	}

	// A lock that was granted to nobody would block its key, and then look like a crash.
	var releases []storage.Commit
	for _, r := range givenUp {
		for i := range r.Claims {
			if reply.Grants[r.firstClaim+i].Status == storage.Granted {
				releases = append(releases, storage.Commit{Locks: r.Claims[i].Locks, Token: reply.Token})
			}
		}
	}
	if len(releases) > 0 {
		c.enqueueUnlessIdle(&Request{Commits: releases}) // the client is not idle: this goroutine is sending
	}
}
