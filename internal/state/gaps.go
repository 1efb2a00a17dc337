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

// Gap is a shard that cannot be read. The others are found through shard 0, so a gap there is the whole handler.
type Gap struct {
	Handler string
	Shard   int
	Err     error
}

func (g Gap) Error() string {
	if g.Shard == 0 {
		return fmt.Sprintf("handler %s cannot be read: %v", g.Handler, g.Err)
	}
	return fmt.Sprintf("part of handler %s cannot be read: %v", g.Handler, g.Err)
}

func (g Gap) Unwrap() error { return g.Err }

type gapsKey struct{}

// AllowGaps returns a context in which FindAll leaves out a shard that
// cannot be read, and do not try it again. If ctx is already such a context, its Gaps are shared.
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

// findReachable opens a handler's shards, in order. Under AllowGaps there may be none.
func findReachable(ctx context.Context, driver storage.Driver, name string) ([]*Namespace, error) {
	first, err := reach(ctx, name, 0, func(ctx context.Context) (*Namespace, error) { return Find(ctx, driver, name) })
	if first == nil {
		return nil, err
	}
	return first.reachableShards(ctx)
}

// reachableShards is called on shard 0, and returns the shards that can be read, in order.
func (ns *Namespace) reachableShards(ctx context.Context) ([]*Namespace, error) {
	shards := make([]*Namespace, ns.Schema.ShardCount())
	errs := make([]error, len(shards))
	shards[0] = ns
	var opening sync.WaitGroup // a node that is down may have several of them, and be slow to fail
	for i := 1; i < len(shards); i++ {
		opening.Go(func() {
			shards[i], errs[i] = reach(ctx, ns.Name, i, func(ctx context.Context) (*Namespace, error) {
				return ns.findCreatedShard(ctx, i)
			})
		})
	}
	opening.Wait()
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(shards, func(shard *Namespace) bool { return shard == nil }), nil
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

// reach calls open for a shard. It returns neither a namespace nor an error for a gap that ctx allows.
func reach(
	ctx context.Context, handler string, shard int, open func(context.Context) (*Namespace, error),
) (*Namespace, error) {
	gaps := GapsIn(ctx)
	if slices.ContainsFunc(gaps.List(handler), func(g Gap) bool { return g.Shard == shard }) {
		return nil, nil
	}
	opening := ctx
	if deadline, ok := ctx.Deadline(); ok && gaps != nil { // leave time for reading the other shards
		var cancel func()
		opening, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	ns, err := open(opening)
	switch gap := (Gap{handler, shard, err}); {
	case err == nil:
		return ns, nil
	case ctx.Err() != nil, storage.IsFatal(err), shard == 0 && isUnopened(err):
		return nil, err
	case gaps == nil:
		return nil, gap
	default:
		gaps.add(gap)
		return nil, nil
	}
}

// FindShardOf opens the shard that has a key, of the handler that ns is a shard of. For no key, the ID decides.
func (ns *Namespace) FindShardOf(ctx context.Context, key, id string) (*Namespace, error) {
	return ns.FindShard(ctx, format.ShardOf(key, id, ns.Schema.ShardCount()))
}

// NameShard says which shard some text is about, if the handler has several.
func (ns *Namespace) NameShard(text string) string {
	return InShard(ns.Shard, ns.Schema.ShardCount(), errors.New(text)).Error()
}
