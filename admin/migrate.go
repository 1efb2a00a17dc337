package admin

import (
	"context"

	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/migrate"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
)

var (
	// ErrMigrating means that a [Migrate] of the handler is under way, or was interrupted.
	// Packages handler, conflicts and replay return it too.
	ErrMigrating = state.ErrMigrating // "it is being migrated, or that was interrupted ..."

	// ErrCannotMigrate means that [Migrate] has changed nothing. The error says why, and what to do.
	ErrCannotMigrate = migrate.ErrRefused // "it cannot be migrated"
)

// Migration says which of a handler's stored settings to change. With none, it finishes one that was interrupted.
type Migration struct {
	// These are as in handler.Config. If any is set, the three together replace what is stored,
	// so Groups must also have the groups that stay.
	Granularity  handler.Granularity
	Groups       map[string][]string
	NullIsAbsent bool

	// Shards, unless it is zero, is the handler's new Config.Shards. It cannot change together with the granularity.
	Shards int

	// DryRun checks and counts, and writes nothing. The service may be running.
	DryRun bool

	// Progress, if set, is called now and then. While the state is being checked, total is zero.
	Progress func(done, total int)
}

// MigrationSummary says what [Migrate] has done, or in a dry run what it would do.
type MigrationSummary struct {
	// From and To describe the settings. They are equal if there was nothing to do.
	From, To string

	// Resumed says that an earlier call had done a part, which the counts leave out.
	Resumed bool

	// Records counts the records that were converted, and Ties the open cases that their new groups have.
	Records, Ties int

	// Versions counts the converted versions in history. Messages counts the converted
	// messages that are in cases, wait for a retry, or were in hand when a replica died. A dry run leaves out the last.
	Versions, Messages int

	// Moved counts the rows, of any kind, that went to another shard.
	Moved int
}

// Migrate converts a handler's state to other settings, so that it can start with them without handler.ErrMismatch.
// It runs no handler. It first checks all of the state, and returns [ErrCannotMigrate] if some cannot be converted,
// or if the handler's service is running.
//
// Until it has finished, the handler's Run and Maintain wait, and Process fails. If it is
// interrupted they go on doing so, until Migrate is called again.
func Migrate(ctx context.Context, store *dedupstore.Store, handler string, m Migration) (MigrationSummary, error) {
	driver, err := driverOf(store)
	if err != nil {
		return MigrationSummary{}, err
	}
	request := migrate.Request{Shards: m.Shards, DryRun: m.DryRun, Progress: m.Progress}
	if request.Granularity, err = m.granularity(store, handler); err != nil {
		return MigrationSummary{}, err
	}
	result, err := migrate.Run(ctx, driver, handler, &request)
	return MigrationSummary{
		From:     state.DescribeSettings(&result.From),
		To:       state.DescribeSettings(&result.To),
		Resumed:  result.Resumed,
		Records:  result.Records,
		Ties:     result.Ties,
		Versions: result.Versions,
		Messages: result.Messages,
		Moved:    result.Moved,
	}, err
}

// granularity checks the settings as a handler would. It returns nil if none is given.
func (m *Migration) granularity(store *dedupstore.Store, name string) (*rule.Granularity, error) {
	if m.Granularity == 0 && len(m.Groups) == 0 && !m.NullIsAbsent {
		return nil, nil
	}
	config := handler.Config{Granularity: m.Granularity, Groups: m.Groups, NullIsAbsent: m.NullIsAbsent}
	h, err := handler.NewRecordKeeper(name, store, config) // which does no I/O
	if err != nil {
		return nil, err
	}
	return &access.Unwrap(h).Config().Policy.Granularity, nil
}
