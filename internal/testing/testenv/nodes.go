package testenv

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/dedupstore/memstore"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// Nodes is a cluster in memory, with a node for each shard. The list of handlers is on node 1.
type Nodes struct {
	mu    sync.Mutex
	nodes [format.MaxShards]node
}

type node struct {
	data     storage.Driver
	isDown   bool
	hangsFor chan struct{} // closed when it is back; nil if calls fail at once
}

// NewNodes returns a cluster whose nodes are all up.
func NewNodes() *Nodes {
	n := new(Nodes)
	for shard := range n.nodes {
		n.Empty(shard)
	}
	return n
}

// Backend returns the cluster as a backend.
func (n *Nodes) Backend() Backend {
	driver := nodesDriver{Driver(memstore.New()), n}
	return Backend{Open: func() *dedupstore.Store { return access.Wrap[dedupstore.Store, storage.Driver](driver) }}
}

func (n *Nodes) change(shard int, edit func(*node)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	edit(&n.nodes[shard])
}

// Kill has every call to a shard's node fail, until restart is called.
func (n *Nodes) Kill(shard int) (restart func()) {
	n.change(shard, func(node *node) { node.isDown = true })
	return func() { n.change(shard, func(node *node) { node.isDown = false }) }
}

// Freeze has every call to a shard's node wait, until its context ends or thaw is called.
func (n *Nodes) Freeze(shard int) (thaw func()) {
	thawed := make(chan struct{})
	n.change(shard, func(node *node) { node.hangsFor = thawed })
	return sync.OnceFunc(func() {
		n.change(shard, func(node *node) { node.hangsFor = nil })
		close(thawed)
	})
}

// Empty has a shard's node lose all of its data.
func (n *Nodes) Empty(shard int) {
	n.change(shard, func(node *node) { node.data = Driver(memstore.New()) })
}

// Copy returns a function that takes a shard's node back to the data that it has now.
func (n *Nodes) Copy(shard int) (goBack func()) {
	var copied storage.Driver
	n.change(shard, func(node *node) { copied = node.data.(interface{ Clone() storage.Driver }).Clone() })
	return func() { n.change(shard, func(node *node) { node.data = copied }) }
}

// KeysOfShard returns some keys that belong in one of count shards. Each starts with prefix.
func KeysOfShard(prefix string, shard, count, keys int) (found []string) {
	for i := 0; len(found) < keys; i++ {
		if key := fmt.Sprint(prefix, i, "-"); format.ShardOf(key, "", count) == shard {
			found = append(found, key)
		}
	}
	return found
}

var errNodeIsDown = errors.New("the node is down")

// onNode makes a call to the node that has a namespace.
func onNode[T any](ctx context.Context, n *Nodes, namespace string, call func(storage.Driver) (T, error)) (none T, _ error) {
	_, shard, _ := storage.SplitShardNamespace(namespace)
	if namespace == format.Directory {
		shard = 1
	}
	for {
		var now node
		n.change(shard, func(node *node) { now = *node })
		switch {
		case now.isDown:
			return none, errNodeIsDown
		case now.hangsFor == nil:
			return call(now.data)
		}
		select {
		case <-now.hangsFor:
		case <-ctx.Done():
			return none, ctx.Err()
		}
	}
}

// nodesDriver sends each call that has a namespace to its node.
type nodesDriver struct {
	storage.Driver
	nodes *Nodes
}

func (n nodesDriver) Check(ctx context.Context, namespace string) error {
	_, err := onNode(ctx, n.nodes, namespace, func(d storage.Driver) (bool, error) { return true, d.Check(ctx, namespace) })
	return err
}

func (n nodesDriver) Exchange(ctx context.Context, b *storage.Batch) (*storage.Reply, error) {
	return onNode(ctx, n.nodes, b.Namespace, func(d storage.Driver) (*storage.Reply, error) { return d.Exchange(ctx, b) })
}

func (n nodesDriver) Get(ctx context.Context, namespace string, refs []storage.Ref) ([][]byte, error) {
	return onNode(ctx, n.nodes, namespace, func(d storage.Driver) ([][]byte, error) { return d.Get(ctx, namespace, refs) })
}

func (n nodesDriver) Scan(ctx context.Context, namespace string, span storage.Span) ([]storage.Row, error) {
	return onNode(ctx, n.nodes, namespace, func(d storage.Driver) ([]storage.Row, error) { return d.Scan(ctx, namespace, span) })
}

func (n nodesDriver) Count(ctx context.Context, namespace string, spans []storage.Span) ([]int, error) {
	return onNode(ctx, n.nodes, namespace, func(d storage.Driver) ([]int, error) { return d.Count(ctx, namespace, spans) })
}

func (n nodesDriver) Sweep(ctx context.Context, namespace string, table *storage.Table, before time.Time, limit int) (bool, error) {
	return onNode(ctx, n.nodes, namespace, func(d storage.Driver) (bool, error) { return d.Sweep(ctx, namespace, table, before, limit) })
}

func (n nodesDriver) Expired(ctx context.Context, namespace string, limit int) ([]string, error) {
	return onNode(ctx, n.nodes, namespace, func(d storage.Driver) ([]string, error) { return d.Expired(ctx, namespace, limit) })
}

func (n nodesDriver) Drop(ctx context.Context, namespace string, tables []*storage.Table, instead ...storage.Write) error {
	_, err := onNode(ctx, n.nodes, namespace, func(d storage.Driver) (bool, error) { return true, d.Drop(ctx, namespace, tables, instead...) })
	return err
}

func (n nodesDriver) Walk(ctx context.Context, namespace string, tables []*storage.Table, v storage.Visitor) (storage.Token, error) {
	return onNode(ctx, n.nodes, namespace, func(d storage.Driver) (storage.Token, error) { return d.Walk(ctx, namespace, tables, v) })
}

func (n nodesDriver) Size(ctx context.Context, namespace string, tables []*storage.Table) (int64, error) {
	return onNode(ctx, n.nodes, namespace, func(d storage.Driver) (int64, error) { return d.Size(ctx, namespace, tables) })
}
