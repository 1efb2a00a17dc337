package state

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// A handler's rows stay at the location of its first name, which is its origin. Each later name has an alias in
// place of an identity, which points to the origin. The row at format.NameRef there says which name is current.

// ErrRenamed refuses a name that a handler no longer has.
var ErrRenamed = errors.New("the handler has been renamed")

// renamedError is ErrRenamed, with the names. It is also an ErrMismatch, since a replica must stop at it.
type renamedError struct{ name, current, origin string }

func (e *renamedError) Unwrap() []error { return []error{ErrRenamed, ErrMismatch} }

func (e *renamedError) Error() string {
	return fmt.Sprintf(`%v, and is called %s in place of %s; use that name, or run "lastword rename %[3]s --handler %[2]s"`,
		ErrRenamed, e.current, e.name)
}

// unreadOriginError is the store's error at the origin that a name's alias points to.
type unreadOriginError struct {
	error
	origin string
}

func (e unreadOriginError) Unwrap() error { return e.error }

// Locate returns the origin of a name, which is the name itself unless a handler has been
// renamed to it. It returns ErrRenamed if the handler's current name is another. It writes nothing.
func Locate(ctx context.Context, driver storage.Driver, name string) (origin string, _ error) {
	if err := CheckName(name); err != nil {
		return "", fmt.Errorf("%w: %w", ErrNoHandler, err)
	}
	values, err := driver.Get(ctx, name, []storage.Ref{format.IdentityRef, format.NameRef})
	if err != nil {
		return "", err
	}
	origin, nameRow := originIn(values[0], name), values[1]
	if origin == "" { // the store may have lost the alias alone
		spare, err := Directory(driver).Rows.Get(ctx, format.AliasCopyRef(name))
		if err != nil {
			return "", err
		}
		origin = cmp.Or(originIn(spare.Value, name), name)
	}
	if origin != name {
		row, err := unguardedRows(driver, origin).Get(ctx, format.NameRef)
		if err != nil {
			return "", unreadOriginError{err, origin}
		}
		nameRow = row.Value
	}

	current, err := format.DecodeName(nameRow)
	switch {
	case err != nil && !format.IsDamage(err):
		return "", err
	case current != "" && current != name:
		return "", &renamedError{name: name, current: current, origin: origin}
	}
	return origin, nil
}

// originIn returns the origin that a name's identity row shows, or "" if that is absent or cannot be read.
func originIn(identityRow []byte, name string) string {
	identity, err := format.DecodeIdentity(identityRow)
	if err != nil {
		return ""
	}
	return cmp.Or(identity.AliasOf, name)
}

// locateForShard is Locate that needs only one of the name's shard locations to answer.
// It leaves refusing a former name to shard 0.
func locateForShard(ctx context.Context, driver storage.Driver, name string, shard, count int) (origin string, _ error) {
	for i := range count {
		location := storage.ShardNamespace(name, (shard+i)%count, count)
		row, err := unguardedRows(driver, location).Get(ctx, format.IdentityRef)
		origin := originIn(row.Value, name)
		if err != nil || origin == "" {
			continue
		}
		if origin != name && i > 0 { // the number of shards has changed since the handler was renamed
			_ = keepAlias(ctx, driver, storage.ShardNamespace(name, shard, count), origin) // it is only a spare
		}
		return origin, nil
	}
	return Locate(ctx, driver, name)
}

func aliasOf(origin string) []byte { return new(format.Identity{AliasOf: origin}).Encode() }

// keepAlias writes the alias at a location, unless it is there.
func keepAlias(ctx context.Context, driver storage.Driver, location, origin string) error {
	return keepRow(ctx, unguardedRows(driver, location), format.IdentityRef, aliasOf(origin))
}

// keepRow writes and syncs a row, unless it has the value.
func keepRow(ctx context.Context, rows *storage.Client, ref storage.Ref, value []byte) error {
	row, err := rows.Get(ctx, ref)
	if err != nil || bytes.Equal(row.Value, value) {
		return err
	}
	commit := storage.Commit{Writes: []storage.Write{storage.Set(ref, value)}}
	_, err = rows.Exchange(ctx, &storage.Batch{Sync: true, Commits: []storage.Commit{commit}})
	return err
}

// keepName puts back whichever of the rows that give a renamed handler its name the store has lost.
func keepName(ctx context.Context, driver storage.Driver, name, origin string) error {
	if name == origin {
		return nil
	}
	if err := keepAlias(ctx, driver, name, origin); err != nil {
		return err
	}
	if err := keepRow(ctx, Directory(driver).Rows, format.AliasCopyRef(name), aliasOf(origin)); err != nil {
		return err
	}
	return setName(ctx, driver, origin, name, name)
}

// setName changes the current name of the handler at an origin. It returns ErrRenamed unless that is from or to.
func setName(ctx context.Context, driver storage.Driver, origin, from, to string) error {
	rows := unguardedRows(driver, origin)
	row, err := rows.Get(ctx, format.NameRef)
	if err != nil || bytes.Equal(row.Value, format.EncodeName(to)) {
		return err
	}
	change := func(values [][]byte, _ storage.Token) ([]storage.Write, error) {
		current, _ := format.DecodeName(values[0]) // one that is damaged is replaced
		if current != "" && current != from && current != to {
			return nil, &renamedError{name: from, current: current, origin: origin}
		}
		return []storage.Write{storage.Set(format.NameRef, format.EncodeName(to))}, nil
	}
	return rows.Update(ctx, format.IdentityLock, []storage.Ref{format.NameRef}, change)
}

// dropKeepingName is Driver.Drop for all that a handler has at a location but its name.
func dropKeepingName(ctx context.Context, driver storage.Driver, location string, instead ...storage.Write) error {
	row, err := unguardedRows(driver, location).Get(ctx, format.NameRef)
	if err != nil {
		return err
	}
	if row.Value != nil {
		instead = append(instead, storage.Write{Row: row})
	}
	return driver.Drop(ctx, location, format.Tables(), instead...)
}
