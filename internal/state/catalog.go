package state

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/lastword/lastword/internal/storage"
)

// Catalog finds a store's handlers for a reader that lasts, such as the review page. It remembers their names, so that
// under AllowGaps it can go on while the list of them is on a node that is down. It is safe for concurrent use.
type Catalog struct {
	Driver storage.Driver

	mu    sync.Mutex
	known []string // in order: those that were last listed, and any that have been found by name since
}

// Names is the function of that name. Under AllowGaps it falls back on the names that it knows, if there are any.
func (c *Catalog) Names(ctx context.Context) ([]string, error) {
	gaps := GapsIn(ctx)
	if gaps.OfList() == nil {
		names, err := c.readList(ctx)
		if !isOutage(ctx, err) {
			return names, err
		}
		if gaps == nil {
			return nil, Gap{Err: err}
		}
		gaps.add(Gap{Err: err})
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.known) == 0 {
		return nil, gaps.OfList()
	}
	return slices.Clone(c.known), nil
}

func (c *Catalog) readList(ctx context.Context) ([]string, error) {
	ctx, cancel := leavingTime(ctx)
	defer cancel()
	names, err := Names(ctx, c.Driver)
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.known = slices.Clone(names)
	}
	return names, err
}

// Find opens the shards of the named handler, or with no name those of every handler that can be opened.
// A handler's shards are together, and in order.
func (c *Catalog) Find(ctx context.Context, handler string) ([]*Namespace, error) {
	if handler == "" {
		return c.findEvery(ctx)
	}
	shards, err := FindAll(ctx, c.Driver, handler)
	c.mu.Lock()
	defer c.mu.Unlock()
	if i, isKnown := slices.BinarySearch(c.known, handler); !isKnown && len(shards) > 0 {
		c.known = slices.Insert(c.known, i, handler)
	}
	return shards, err
}

func (c *Catalog) findEvery(ctx context.Context) ([]*Namespace, error) {
	names, err := c.Names(ctx)
	if err != nil {
		return nil, err
	}
	shards := make([][]*Namespace, len(names))
	errs := make([]error, len(names))
	var opening sync.WaitGroup // a node that is down may have several of them, and be slow to fail
	for i, name := range names {
		opening.Go(func() {
			var err error
			shards[i], err = FindAll(ctx, c.Driver, name)
			if _, isGap := errors.AsType[Gap](err); isGap || !isUnopened(err) {
				errs[i] = err
			}
		})
	}
	opening.Wait()
	if err := cmp.Or(errs...); err != nil {
		return nil, err
	}
	found := slices.Concat(shards...)
	if len(found) == 0 { // without the list, it is likely the whole store that is down
		return nil, GapsIn(ctx).OfList()
	}
	return found, nil
}
