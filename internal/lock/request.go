package lock

import (
	"context"
	"time"

	"github.com/lastword/lastword/internal/storage"
)

// Request is one goroutine's share of a storage.Batch. Nothing in it may be modified after Do.
type Request struct {
	Commits []storage.Commit
	Claims  []storage.Claim
	Reads   []storage.Ref

	// Unwanted reports whether the sender has lost interest, and is safe for concurrent use.
	// It is asked only while the store fails or hangs. If it is nil, nobody waits for the request.
	Unwanted func() bool

	// Impatient gives the request up if the store still fails after the length of a lease.
	Impatient bool

	// NoRetry gives it up at the store's first failure.
	NoRetry bool

	// BeforeSend, if set, is called each time that the request is about to go to the store.
	BeforeSend func()

	queuedAt time.Time
	done     chan struct{}
	response Response
	err      error

	// These are where its items start in the batch.
	firstCommit, firstClaim, firstRead int
}

// Response answers a Request, item for item.
type Response struct {
	storage.Reply

	// Sent is when the request was first sent. A lease that it started cannot have begun earlier.
	Sent time.Time

	Timeline *storage.Timeline // of its batch
}

// Do sends a request, with whatever others have queued, and waits for the answer. It never
// waits for a timer. It fails if the handler has halted, or the request is given up during
// an outage. The request may then have been carried out all the same.
func (c *Client) Do(r *Request) (Response, error) {
	// If nobody is sending, this goroutine does so itself, which saves a hand-off each way.
	if c.enqueueUnlessIdle(r) {
		c.sendUntilAnswered([]*Request{r})
		if batch := c.takeBatch(); len(batch) > 0 {
			c.cfg.Workers.Go(func() { c.sendAll(batch) })
		}
	}
	<-r.done
	return r.response, r.err
}

// NextTimeline waits for others to send a batch, and returns that batch's timeline. So it shows what the store
// still had after the call began, and costs no round trip. It returns nil if the batch fails, or ctx ends first.
func (c *Client) NextTimeline(ctx context.Context) *storage.Timeline {
	r := &Request{NoRetry: true, done: make(chan struct{})}
	c.mu.Lock()
	c.watchers = append(c.watchers, r)
	c.mu.Unlock()
	select {
	case <-r.done:
		return r.response.Timeline
	case <-ctx.Done():
		return nil
	}
}

// enqueueUnlessIdle returns true if the caller must send the request, and then see to the queue.
func (c *Client) enqueueUnlessIdle(r *Request) (wasIdle bool) {
	r.queuedAt = time.Now()
	r.done = make(chan struct{})
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sending {
		c.queue = append(c.queue, r)
		return false
	}
	c.sending = true
	return true
}

func (r *Request) isUnwanted() bool { return r.Unwanted == nil || r.Unwanted() }

func (r *Request) fail(err error) {
	r.err = err
	close(r.done)
}

// answer gives the request its part of the reply to a batch.
func (r *Request) answer(reply *storage.Reply, sent time.Time, timeline *storage.Timeline) {
	r.response = Response{
		Reply: storage.Reply{
			Token:  reply.Token,
			Held:   reply.Held[r.firstCommit:][:len(r.Commits)],
			Grants: reply.Grants[r.firstClaim:][:len(r.Claims)],
			Values: reply.Values[r.firstRead:][:len(r.Reads)],
		},
		Sent:     sent,
		Timeline: timeline,
	}
	close(r.done)
}

// size counts the locks and rows that a request names, and the bytes that it carries.
func (r *Request) size() (items, bytes int) {
	items = 1 + len(r.Reads)
	for i := range r.Claims {
		items += len(r.Claims[i].Locks)
		bytes += len(r.Claims[i].Intent)
	}
	for i := range r.Commits {
		commit := &r.Commits[i]
		items += len(commit.Locks) + len(commit.Writes)
		bytes += BytesOf(commit.Writes)
	}
	return items, bytes
}

// BytesOf adds up the lengths of the rows' values.
func BytesOf(writes []storage.Write) (bytes int) {
	for i := range writes {
		bytes += len(writes[i].Value)
	}
	return bytes
}
