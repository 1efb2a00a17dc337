package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// Reading across shards fails if one of them is down, so that nobody takes a part for the whole.
// A reader that tells its user what is missing can go on instead: see AllowGaps.

// Gaps are the shards that a reader has gone on without. It is safe for concurrent use.
type Gaps struct {
	mu   sync.Mutex
	list []Gap
}

// Gap is a shard that cannot be read, or with no Handler the list of handlers.
type Gap struct {
	Handler string
	Shard   int
	Err     error

	other *Namespace // another of the handler's shards, or nil if it has none that can be read
}

func (g Gap) Error() string {
	if g.Handler == "" {
		return fmt.Sprintf("the store's list of handlers cannot be read: %v", g.Err)
	}
	if g.other == nil {
		return fmt.Sprintf("handler %s cannot be read: %v", g.Handler, g.Err)
	}
	return fmt.Sprintf("part of handler %s cannot be read: %v", g.Handler, g.Err)
}

func (g Gap) Unwrap() error { return g.Err }

type gapsKey struct{}

// AllowGaps returns a context in which FindAll leaves out a shard that cannot be read, and a
// Catalog goes on without the list of handlers. Neither is tried again. If ctx is already such a context, its Gaps are shared.
func AllowGaps(ctx context.Context) (context.Context, *Gaps) {
	if gaps := GapsIn(ctx); gaps != nil {
		return ctx, gaps
	}
	gaps := new(Gaps)
	return context.WithValue(ctx, gapsKey{}, gaps), gaps
}

// GapsIn returns the Gaps of a context from AllowGaps. For any other it returns nil, which is an empty list.
func GapsIn(ctx context.Context) *Gaps {
	gaps, _ := ctx.Value(gapsKey{}).(*Gaps)
	return gaps
}

// List returns a handler's gaps, or with no name all of them, in order.
func (g *Gaps) List(handler string) []Gap {
	if g == nil {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(g.list), func(gap Gap) bool { return handler != "" && gap.Handler != handler })
}

// Err joins the gaps of List, and is nil if there are none.
func (g *Gaps) Err(handler string) error {
	var errs []error
	for _, gap := range g.List(handler) {
		errs = append(errs, gap)
	}
	return errors.Join(errs...)
}

// OfList returns the gap of the list of handlers, or nil.
func (g *Gaps) OfList() error {
	if gap, found := g.find("", 0); found {
		return gap
	}
	return nil
}

func (g *Gaps) add(gap Gap) {
	g.mu.Lock()
	defer g.mu.Unlock()
	i, found := slices.BinarySearchFunc(g.list, gap, func(a, b Gap) int {
		return cmp.Or(cmp.Compare(a.Handler, b.Handler), cmp.Compare(a.Shard, b.Shard))
	})
	if !found {
		g.list = slices.Insert(g.list, i, gap)
	}
}

func (g *Gaps) find(handler string, shard int) (Gap, bool) {
	for _, gap := range g.List(handler) {
		if gap.Handler == handler && gap.Shard == shard {
			return gap, true
		}
	}
	return Gap{}, false
}

// isOutage reports whether an error from opening a shard makes it a gap.
func isOutage(ctx context.Context, err error) bool {
	return err != nil && ctx.Err() == nil && !storage.IsFatal(err)
}

// leavingTime returns a context for opening a shard, after which there is still time to read the others.
func leavingTime(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, hasDeadline := ctx.Deadline()
	if !hasDeadline || GapsIn(ctx) == nil {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, time.Until(deadline)/2)
}

// FindAll opens a handler's shards, in order. Under AllowGaps there may be none.
func FindAll(ctx context.Context, driver storage.Driver, name string) ([]*Namespace, error) {
	find := FindAnyShard
	if GapsIn(ctx) == nil {
		find = Find
	}
	ns, err := find(ctx, driver, name)
	if _, isGap := errors.AsType[Gap](err); isGap {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return ns.reachableShards(ctx)
}

// reachableShards returns the shards that can be read, in order, of the handler that ns is a shard of.
func (ns *Namespace) reachableShards(ctx context.Context) ([]*Namespace, error) {
	shards := make([]*Namespace, ns.Schema.ShardCount())
	errs := make([]error, len(shards))
	var opening sync.WaitGroup // a node that is down may have several of them, and be slow to fail
	for i := range shards {
		opening.Go(func() { shards[i], errs[i] = ns.reachShard(ctx, i) })
	}
	opening.Wait()
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(shards, func(shard *Namespace) bool { return shard == nil }), nil
}

// reachShard returns neither a namespace nor an error for a gap that ctx allows.
func (ns *Namespace) reachShard(ctx context.Context, shard int) (*Namespace, error) {
	gaps := GapsIn(ctx)
	if _, isKnown := gaps.find(ns.Name, shard); isKnown {
		return nil, nil
	}
	opening, cancel := leavingTime(ctx)
	defer cancel()
	other, err := ns.findCreatedShard(opening, shard)
	if !isOutage(ctx, err) {
		return other, err
	}
	gap := Gap{Handler: ns.Name, Shard: shard, Err: err, other: ns}
	if gaps == nil {
		return nil, gap
	}
	gaps.add(gap)
	return nil, nil
}

// findCreatedShard returns nil for a shard that the handler's first start has yet to create: see createOtherShards.
func (ns *Namespace) findCreatedShard(ctx context.Context, shard int) (*Namespace, error) {
	other, err := ns.FindShard(ctx, shard)
	if !errors.Is(err, ErrNoShard) {
		return other, err
	}
	used, err := ns.Rows.Get(ctx, format.IdentityCopyRef)
	if err != nil || used.Value == nil {
		return nil, err
	}
	return ns.FindShard(ctx, shard)
}
