// Package admin operates on handlers' stored state: it reports on it, erases one
// record or all, and backs it up into a file that any kind of store can restore.
// It needs only the store, not the handlers' code, and works beside running consumers.
package admin

import (
	"context"
	"errors"

	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
)

var (
	// ErrNoHandler means that no handler of that name has ever started on the store.
	ErrNoHandler = state.ErrNoHandler // "the store has no such handler"

	// ErrRestoring means that a [Restore] of the handler is under way, or was interrupted.
	// Packages handler, conflicts and replay return it too.
	ErrRestoring = state.ErrRestoring // "it is being restored from a backup, or that was interrupted ..."
)

func driverOf(store *dedupstore.Store) (storage.Driver, error) {
	if driver := access.Unwrap(store); driver != nil {
		return driver, nil
	}
	return nil, errors.New("admin: the store is nil")
}

func find(ctx context.Context, store *dedupstore.Store, handler string) (*state.Namespace, error) {
	driver, err := driverOf(store)
	if err != nil {
		return nil, err
	}
	return state.Find(ctx, driver, handler)
}

// findShards fails unless it can open them all.
func findShards(ctx context.Context, store *dedupstore.Store, handler string) (state.Shards, error) {
	first, err := find(ctx, store, handler)
	if err != nil {
		return nil, err
	}
	return first.Shards(ctx)
}

// Reset deletes all of a handler's state, at once and for good: its marks, records,
// history, cases and decisions, what it has yet to publish, and its settings. Every
// message is then new to it, and it may start with another mode or granularity.
// The messages that [HandlerStatus.Waiting] counts are deleted too, and never run.
//
// Stop its consumers first. One that is running stops with dedupstore.ErrEmptied.
//
// A handler's shards are deleted one by one, and none while any is down. If that
// is interrupted, the handler cannot be opened, with [ErrRestoring], until Reset is called again.
func Reset(ctx context.Context, store *dedupstore.Store, handler string) error {
	driver, err := driverOf(store)
	if err != nil {
		return err
	}
	return state.Reset(ctx, driver, handler)
}
