package replay

import (
	"context"

	"github.com/lastword/lastword/dedupstore"
)

// Reset deletes all of a handler's state, at once and for good: its marks, records,
// history, cases and decisions, what it has yet to publish, and its settings. Every
// message is then new to it, and it may start with another mode or granularity.
//
// Stop its consumers first. One that is running stops with dedupstore.ErrEmptied.
func Reset(ctx context.Context, store *dedupstore.Store, handler string) error {
	l, err := findHandler(ctx, store, handler)
	if err != nil {
		return err
	}
	return l.Drop(ctx)
}
