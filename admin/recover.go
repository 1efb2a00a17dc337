package admin

import (
	"context"

	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/state"
)

// Recover accepts that a handler's store has lost data, and so ends its refusal to run with
// dedupstore.ErrBehind. It returns what was lost, or "" if the handler was not refusing,
// in which case it changes nothing. It also mends a damaged identity, the row that has the handler's
// mode and granularity, from its copy. That loses nothing. It covers all of a handler's shards.
//
// When the handler next runs, it first reads again whatever its stream still holds of the lost
// messages. In mode Latest they run again. In modes Once and Every each opens an expired case, since it may
// already have run, unless the handler is transactional and its whole database has gone back.
func Recover(ctx context.Context, store *dedupstore.Store, handler string) (lost string, err error) {
	driver, err := driverOf(store)
	if err != nil {
		return "", err
	}
	return state.Recover(ctx, driver, handler)
}
