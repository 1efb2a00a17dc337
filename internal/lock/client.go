// Package lock is a client for the store's leased locks. It sends the requests of many
// goroutines in shared batches, repeats a batch until the store answers, and renews leases.
//
// Package leaseexec uses Do and Hold, for many locks at a time. Everyone else wants
// "take these locks, change some rows, commit", which is Edit.
package lock

import (
	"context"
	"crypto/rand"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastword/lastword/internal/backoff"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/storecall"
	"github.com/lastword/lastword/internal/workers"
)

// Config is what a Client needs.
type Config struct {
	Namespace *state.Namespace
	Lease     time.Duration
	Clock     func() time.Time // dates what is stored; leases do not depend on it
	Log       *slog.Logger
	Caller    *storecall.Caller
	Workers   *workers.Group

	// OnCommit, if set, is told of the rows of each commit that the store has accepted. It must not block.
	OnCommit func([]storage.Write)
}

// Client is one session with the store, for one handler's state. It is safe for concurrent
// use. It has goroutines only while it has requests or leases, and needs no closing.
type Client struct {
	cfg Config

	mu       sync.Mutex
	queue    []*Request
	watchers []*Request // are empty, and join the next batch but start none
	sending  bool       // some goroutine is sending batches, and will see to the queue
	down     context.Context
	markDown context.CancelCauseFunc

	failures   atomic.Uint64
	lastErr    atomic.Pointer[error]
	unanswered atomic.Uint64

	// These belong to the goroutine that is sending.
	session   string
	number    uint64
	timeline  *storage.Timeline // of the last batch that was answered
	outageLog backoff.OutageLog
}

// New returns a client. It does no I/O.
func New(cfg Config) *Client {
	c := &Client{cfg: cfg, session: rand.Text(), outageLog: cfg.Caller.NewOutageLog()}
	c.down, c.markDown = context.WithCancelCause(context.Background())
	return c
}

// ForOperator returns a client for a process that changes a handler's state without
// running the handler, such as a reviewer's.
func ForOperator(ns *state.Namespace) *Client {
	log := slog.New(slog.DiscardHandler)
	return New(Config{
		Namespace: ns,
		Lease:     OperatorLease,
		Clock:     time.Now,
		Log:       log,
		Caller:    storecall.New(storecall.Config{Handler: ns.Name, Log: log}),
		Workers:   new(workers.Group),
	})
}

// OperatorLease is how long a reviewer's process blocks a key if it dies.
const OperatorLease = 5 * time.Second

// Down returns a context that ends, with the store's error, once a batch has gone
// unanswered for the length of a lease. Later calls get a new one when that batch is over.
func (c *Client) Down() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.down
}

// Err returns the error of the last call to the store, or nil if that succeeded.
func (c *Client) Err() error {
	if err := c.lastErr.Load(); err != nil {
		return *err
	}
	return nil
}

// Failures counts the calls to the store that have failed.
func (c *Client) Failures() uint64 { return c.failures.Load() }

// Unanswered returns the number of the batch that is with the store, or zero if there is none.
func (c *Client) Unanswered() uint64 { return c.unanswered.Load() }
