package state

import (
	"context"
	"errors"
	"fmt"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// A migration converts a state to another schema. It first changes the identity, which guards every batch. From then
// on nobody else can open the state, and whoever has it open can no longer write: a replica, or an earlier migration.

// ErrMigrating refuses to open a state whose rows may be of two schemas.
var ErrMigrating = errors.New("it is being migrated, or that was interrupted and 'lastword migrate' must be run again")

// FindToMigrate is Find that also opens a state which is being migrated.
func FindToMigrate(ctx context.Context, driver storage.Driver, name string) (*Namespace, error) {
	ns, err := find(ctx, driver, name)
	if err == nil && ns.restoring {
		return nil, fmt.Errorf("handler %s cannot be opened: %w", name, ErrRestoring)
	}
	return ns, err
}

// ShardsToMigrate is Shards that also opens those which are being migrated.
func (ns *Namespace) ShardsToMigrate(ctx context.Context) (Shards, error) {
	shards := make(Shards, ns.Schema.ShardCount())
	for i := range shards {
		var err error
		shards[i], err = ns.findShardToMigrate(ctx, i)
		if err != nil {
			return nil, err
		}
	}
	return shards, nil
}

// BeginMigration closes the state to everyone else, and returns it as the migration is to use it.
func (ns *Namespace) BeginMigration(ctx context.Context, to format.Schema) (*Namespace, error) {
	closed, err := ns.ChangeIdentity(ctx, func(id *format.Identity) { id.MigratingTo = &to })
	if driver, ok := ns.Driver.(storage.ConcurrentTransactor); ok && err == nil {
		err = driver.AwaitTransactions(ctx, ns.Location)
	}
	return closed, err
}

// EndMigration opens the state again, with a given schema: the new one, or the old one if no row has been converted.
func (ns *Namespace) EndMigration(ctx context.Context, schema format.Schema) error {
	_, err := ns.ChangeIdentity(ctx, func(id *format.Identity) {
		id.Schema = schema
		id.MigratingTo = nil
	}, storage.Set(format.MigrationRef, nil))
	return err
}

// ChangeIdentity stores the identity's next revision, in one commit with any other writes, and returns the namespace
// that has it. It returns storage.ErrEmptied if the identity is no longer the one that ns was opened with.
func (ns *Namespace) ChangeIdentity(
	ctx context.Context, change func(*format.Identity), writes ...storage.Write,
) (*Namespace, error) {
	identity, err := format.DecodeIdentity(ns.Guard.Value)
	if err != nil {
		return nil, err
	}
	change(&identity)
	identity.Revision++

	changed := *ns
	changed.Schema = identity.Schema
	changed.MigratingTo = identity.MigratingTo
	changed.Guard.Value = identity.Encode()
	changed.Rows = storage.NewClient(ns.Driver, ns.Location, changed.Guard)
	writes = append(writes, storage.Write{Row: changed.Guard}, storage.Set(format.IdentityCopyRef, changed.Guard.Value))
	_, err = ns.Rows.Exchange(ctx, &storage.Batch{Sync: true, Commits: []storage.Commit{{Writes: writes}}})
	if err != nil {
		return nil, err
	}
	return &changed, nil
}

// WhyChanged is for whoever has been refused with storage.ErrEmptied. If nothing has been lost, and an
// operator has changed the identity, it returns an error that says so. Otherwise it returns nil.
func (ns *Namespace) WhyChanged(ctx context.Context) error {
	row, err := ns.Rows.Get(ctx, format.IdentityRef)
	opened, openedErr := format.DecodeIdentity(ns.Guard.Value)
	stored, storedErr := format.DecodeIdentity(row.Value)
	isRevised := errors.Join(err, openedErr, storedErr) == nil && stored.Epoch == opened.Epoch &&
		stored.Revision > opened.Revision
	switch {
	case !isRevised:
		return nil
	case stored.MigratingTo != nil:
		return fmt.Errorf("%w: %w; nothing is lost", storage.ErrEmptied, ErrMigrating)
	}
	if mismatch := checkSchema(stored.Schema, ns.Schema); mismatch != nil {
		return fmt.Errorf("%w: it has been migrated, and its %w", storage.ErrEmptied, mismatch)
	}
	return fmt.Errorf("%w: an operator has changed it; nothing is lost, so start the service again", storage.ErrEmptied)
}
