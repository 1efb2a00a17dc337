package state

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// Rename gives a handler another name. One write makes the change, and calling it again finishes whatever
// was interrupted before or after that. It leaves the identity alone, so replicas that are running go on.
func Rename(ctx context.Context, driver storage.Driver, from, to string) error {
	if err := CheckName(to); err != nil {
		return err
	}
	if from == to {
		return fmt.Errorf("the old name and the new are both %s", to)
	}
	ns, err := Find(ctx, driver, from)
	if renamed, ok := errors.AsType[*renamedError](err); ok && renamed.current == to {
		ns, err = Find(ctx, driver, to)
	}
	if err != nil {
		return err
	}
	if err := checkNameIsFree(ctx, driver, to, ns.Origin); err != nil {
		return err
	}
	// Without this row, the new name would be accepted as soon as it has an alias.
	if err := setName(ctx, driver, ns.Origin, ns.Name, ns.Name); err != nil {
		return err
	}
	return giveName(ctx, driver, ns.Origin, ns.Schema.ShardCount(), from, to)
}

func giveName(ctx context.Context, driver storage.Driver, origin string, shards int, from, to string) error {
	if to != origin {
		if err := makeAliases(ctx, driver, to, origin, shards); err != nil {
			return err
		}
	}
	if err := setListed(ctx, driver, to, true); err != nil {
		return err
	}
	if err := setName(ctx, driver, origin, from, to); err != nil {
		return err
	}
	return setListed(ctx, driver, from, false)
}

// checkNameIsFree returns ErrExists unless the handler at an origin can be given a name.
// It may replace a handler that has never run, as when its service was deployed first and was refused.
func checkNameIsFree(ctx context.Context, driver storage.Driver, name, origin string) error {
	owner, err := Locate(ctx, driver, name)
	if renamed, ok := errors.AsType[*renamedError](err); ok {
		if renamed.origin == origin {
			return nil
		}
		return fmt.Errorf("%w %s, as a former name of %s; choose another", ErrExists, name, renamed.current)
	}
	switch {
	case err != nil || owner == origin:
		return err
	case owner != name:
		return fmt.Errorf("%w %s; choose another name", ErrExists, name)
	}

	others, err := otherShardLocations(ctx, driver, name)
	if err != nil {
		return err
	}
	for _, location := range append(others, name) {
		used, err := hasBeenUsed(ctx, driver, location)
		if err != nil {
			return err
		}
		if used {
			return fmt.Errorf(`%w %s, which has run; choose another name, or if its state is not wanted, stop it and run `+
				`"lastword reset --handler %[2]s"`, ErrExists, name)
		}
	}
	return nil
}

// hasBeenUsed reports whether a location has more than opening a handler leaves there.
func hasBeenUsed(ctx context.Context, driver storage.Driver, location string) (bool, error) {
	values, err := driver.Get(ctx, location, []storage.Ref{format.ReplicasRef, format.StreamsRef})
	if err != nil {
		return false, err
	}
	var spans []storage.Span
	for _, table := range []*storage.Table{format.MarksTable, format.RecordsTable, format.CasesTable, format.WaitingTable} {
		spans = append(spans, storage.Span{Table: table, Limit: 1})
	}
	counts, err := driver.Count(ctx, location, spans)
	return err == nil && (values[0] != nil || values[1] != nil || slices.Max(counts) > 0), err
}

// makeAliases points a name to an origin. Each shard has an alias too, so that a replica can start while a node is down.
func makeAliases(ctx context.Context, driver storage.Driver, name, origin string, shards int) error {
	if err := driver.Check(ctx, name); err != nil {
		return err
	}
	alias := aliasOf(origin)
	for { // more than once only if a handler of that name starts meanwhile
		row, err := unguardedRows(driver, name).Get(ctx, format.IdentityRef)
		if err != nil {
			return err
		}
		if bytes.Equal(row.Value, alias) {
			break
		}
		if err := replaceWithAlias(ctx, driver, name, origin, row.Value); err != nil {
			return err
		}
	}
	for _, location := range shardLocationsAfter(name, shards) {
		if err := keepAlias(ctx, driver, location, origin); err != nil {
			return inShardAt(location, err)
		}
	}
	return keepRow(ctx, Directory(driver).Rows, format.AliasCopyRef(name), alias)
}

// replaceWithAlias does nothing to a name's identity unless that is still the given one, which may be nil.
func replaceWithAlias(ctx context.Context, driver storage.Driver, name, origin string, identity []byte) error {
	if err := checkNameIsFree(ctx, driver, name, origin); err != nil {
		return err
	}
	others, err := otherShardLocations(ctx, driver, name)
	if err != nil {
		return err
	}
	for _, location := range others {
		if err := driver.Drop(ctx, location, format.Tables()); err != nil {
			return inShardAt(location, err)
		}
	}
	replace := func(values [][]byte, _ storage.Token) ([]storage.Write, error) {
		if !bytes.Equal(values[0], identity) {
			return nil, nil
		}
		return []storage.Write{storage.Set(format.IdentityRef, aliasOf(origin)), storage.Set(format.IdentityCopyRef, nil)}, nil
	}
	return unguardedRows(driver, name).Update(ctx, format.IdentityLock, []storage.Ref{format.IdentityRef}, replace)
}

// NameForRestore returns the name that a backup is to be restored under, after making that lead to the backup's origin.
// It is the one that the handler had then, unless the store remembers a name for it.
func NameForRestore(ctx context.Context, driver storage.Driver, origin, name string, shards int) (string, error) {
	values, err := driver.Get(ctx, origin, []storage.Ref{format.IdentityRef, format.NameRef})
	if err != nil {
		return "", err
	}
	if owner := originIn(values[0], origin); owner != "" && owner != origin {
		return "", fmt.Errorf("%w %s, as a name of one that was first called %s", ErrExists, origin, owner)
	}
	remembered, _ := format.DecodeName(values[1]) // one that is damaged is replaced
	identity, err := format.DecodeIdentity(values[0])
	if err == nil && !identity.Restoring {
		return "", fmt.Errorf("%w %s", ErrExists, cmp.Or(remembered, origin))
	}
	name = cmp.Or(remembered, name)
	if name == origin {
		return name, nil
	}
	if err := checkNameIsFree(ctx, driver, name, origin); err != nil {
		return "", err
	}
	return name, giveName(ctx, driver, origin, shards, origin, name)
}

// RefuseAsRenamed is for a new handler whose broker remembers that its name was given to another, with some origin.
// If the store has lost that one, its name is put back, and it refuses to run as after any other loss.
// The error always stops the caller, whose own state must not be used.
func (ns *Namespace) RefuseAsRenamed(ctx context.Context, origin string) error {
	_, err := Find(ctx, ns.Driver, origin)
	current := origin
	renamed, isRenamed := errors.AsType[*renamedError](err)
	if isRenamed {
		current = renamed.current
	}
	switch {
	case errors.Is(err, ErrNoHandler), current == ns.Name: // the latter if another replica has just done this
	case err == nil, isRenamed:
		return fmt.Errorf(`%w, as its broker remembers, but the store calls it %s; run "lastword rename %s --handler %[2]s"`,
			ErrRenamed, current, ns.Name)
	default:
		return err
	}

	err = checkNameIsFree(ctx, ns.Driver, ns.Name, origin)
	if errors.Is(err, ErrExists) {
		return fmt.Errorf("%w from %s, as its broker remembers, and the store has lost that: %w", ErrRenamed, origin, err)
	}
	if err != nil {
		return err
	}
	shards := ns.Schema.ShardCount()
	refusal := &checkpoint.Refusal{Reason: checkpoint.Emptied}
	for shard := range shards {
		lost := newNamespace(ns.Driver, storage.ShardNamespace(origin, shard, shards), storage.Row{})
		if err := lost.Refuse(ctx, refusal); err != nil {
			return err
		}
	}
	return cmp.Or(giveName(ctx, ns.Driver, origin, shards, origin, ns.Name), error(refusal))
}
