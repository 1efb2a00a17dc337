// Package redisstore keeps handlers' state in Redis 7.0 or later, or Valkey:
// one server, Sentinel or Cluster.
//
// Redis must not evict (maxmemory-policy noeviction), and must have an append-only
// file (appendonly yes, best with appendfsync always) or a replica. Every write waits
// for the replicas that are connected. The keys of each of a handler's shards share a hash slot.
package redisstore

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/storage"
)

// Option changes how the store uses Redis.
type Option func(*driver)

// KeyPrefix sets what every key starts with, in place of "lastword:".
func KeyPrefix(prefix string) Option { return func(d *driver) { d.prefix = prefix } }

// New returns a store that uses client, which stays the caller's to close.
// It does no I/O: Redis is checked when a handler starts.
func New(client redis.UniversalClient, options ...Option) *dedupstore.Store {
	d := &driver{client: client, prefix: "lastword:", replicas: allConnected, pageSize: pageSize}
	d.spaces = map[string]*space{}
	for _, option := range options {
		option(d)
	}
	return access.Wrap[dedupstore.Store, storage.Driver](d)
}

type driver struct {
	client             redis.UniversalClient
	prefix             string
	allowEviction      bool
	allowNoPersistence bool
	allowRing          bool
	replicas           int // to wait for, or allConnected
	waitsForFile       bool
	pageSize           int // lower in tests
	closed             atomic.Bool

	mu     sync.Mutex
	spaces map[string]*space // by namespace
}

func (d *driver) Close() error {
	d.closed.Store(true)
	return nil
}

// do runs calls to Redis, unless the store is closed, and names their errors.
func (d *driver) do(calls func() error) error {
	if d.closed.Load() {
		return storage.ErrClosed
	}
	err := calls()
	if errors.Is(err, redis.ErrClosed) {
		return fmt.Errorf("%w: %w", storage.ErrClosed, err)
	}
	if redis.HasErrorPrefix(err, vanishedPrefix) {
		return vanishedError(err)
	}
	if err != nil {
		return fmt.Errorf("redis: %w", err)
	}
	return nil
}
