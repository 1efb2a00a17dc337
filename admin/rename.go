package admin

import (
	"context"

	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/state"
)

// ErrRenamed means that a name is one that a handler had before [Rename]. The error has its present name.
// Packages handler, conflicts and replay return it too.
var ErrRenamed = state.ErrRenamed // "the handler has been renamed"

// Rename gives a handler a new name. It keeps its state, its idempotency keys, the IDs of its cases and of
// what it emits, and its consumer on the broker, so nothing runs again. No row is copied.
//
// Replicas that are running go on until they are replaced. One that starts under the
// old name gets [ErrRenamed], and no other handler of the store can ever have that name.
//
// It returns [ErrHandlerExists] if a handler of the new name has run. If it is interrupted, call it again.
func Rename(ctx context.Context, store *dedupstore.Store, oldName, newName string) error {
	driver, err := driverOf(store)
	if err != nil {
		return err
	}
	return state.Rename(ctx, driver, oldName, newName)
}
