package format

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
)

// Schema holds the settings that give stored rows their meaning, and so cannot
// change once a handler has state.
type Schema struct {
	Mode rule.Mode

	// ByVersion is set if messages are ordered by their versions, and not by their times.
	ByVersion bool

	// NoCode is set if the handler has no function: applying a message only updates its stored record.
	NoCode bool

	// ForRequests is set if the state is that of package idempotency, whose marks are of HTTP requests.
	ForRequests bool

	Granularity rule.Granularity

	// Shards is how many namespaces the handler's keys are spread over. Zero and one are the same: see ShardCount.
	Shards int

	// FromFormat1 is set if the state was created in format 1, which stored each ID and
	// key as it was written. It is no setting, and is kept through a backup and restore.
	FromFormat1 bool

	// Regrouped is set once a migration has changed the Granularity. It too is no setting, and is kept.
	Regrouped bool
}

func (e *encoder) schema(s *Schema) {
	hasParents := len(s.Granularity.Parents) > 0
	e.flags(s.Mode == rule.Once, s.NoCode, s.Granularity.PerField, s.Granularity.NullIsAbsent, !s.FromFormat1, s.ByVersion,
		s.Mode == rule.Every, hasParents)
	e.header(fieldsByGroup(&s.Granularity))
	if hasParents {
		e.strings(slices.Sorted(maps.Keys(s.Granularity.Parents)))
	}
}

func (d *decoder) schema() (s Schema) {
	var isOnce, isEvery, hasParents, neverInFormat1 bool
	d.flags(&isOnce, &s.NoCode, &s.Granularity.PerField, &s.Granularity.NullIsAbsent, &neverInFormat1, &s.ByVersion,
		&isEvery, &hasParents)
	switch {
	case isOnce:
		s.Mode = rule.Once
	case isEvery:
		s.Mode = rule.Every
	}
	s.FromFormat1 = !neverInFormat1
	s.Granularity.GroupOf = map[string]string{}
	for group, fields := range d.header() {
		for _, field := range fields {
			s.Granularity.GroupOf[field] = group
		}
	}
	if hasParents { // format 1 has none, so each of its dots is part of a name
		s.Granularity.Parents = map[string]bool{}
		for _, parent := range d.strings() {
			s.Granularity.Parents[parent] = true
		}
	}
	return s
}

// FieldGroups returns the paths of each named group, as Config.Groups has them.
func FieldGroups(g *rule.Granularity) map[string][]string {
	groups := fieldsByGroup(g)
	for _, fields := range groups {
		for i := range fields {
			fields[i] = g.PathOf(fields[i])
		}
	}
	return groups
}

// fieldsByGroup returns the fields of each named group, sorted.
func fieldsByGroup(g *rule.Granularity) map[string][]string {
	groups := map[string][]string{}
	for _, field := range slices.Sorted(maps.Keys(g.GroupOf)) {
		groups[g.GroupOf[field]] = append(groups[g.GroupOf[field]], field)
	}
	return groups
}

// Identity is the row that says that a handler's state exists.
type Identity struct {
	Schema Schema

	// Epoch is random. It tells this state from any that is created after it has been lost.
	Epoch string

	// Restoring is set until a restore has stored all the other rows.
	Restoring bool

	// Revision rises each time that an operator changes the identity of a state that goes on.
	Revision uint64

	// MigratingTo is set while the rows are being converted from Schema.
	MigratingTo *Schema

	// AliasOf is set if this is no state, and only a later name of the handler whose rows are under another.
	AliasOf string
}

// Encode returns the value of the row at IdentityRef.
func (id *Identity) Encode() []byte {
	e := newEncoder(40)
	hasShards := id.Schema.Shards > 1
	// The schema's own byte of flags is full.
	e.flags(id.Restoring, id.Schema.ForRequests, hasShards, id.Revision > 0, id.MigratingTo != nil, id.AliasOf != "",
		id.Schema.Regrouped)
	if id.AliasOf != "" {
		e.string(id.AliasOf)
	}
	e.schema(&id.Schema)
	e.string(id.Epoch)
	if hasShards {
		e.byte(byte(id.Schema.Shards))
	}
	if id.Revision > 0 {
		e.uint(id.Revision)
	}
	if id.MigratingTo != nil {
		e.bytes(new(Identity{Schema: *id.MigratingTo}).Encode())
	}
	return e.out
}

// IdentityCopyRef names a copy of the row at IdentityRef, from which that is mended if it is damaged.
var IdentityCopyRef = storage.Ref{Table: metaTable, Key: "identity copy"}

// ErrDamagedIdentity takes the place of a *DamageError for that row.
var ErrDamagedIdentity = errors.New("the handler's identity " + damaged)

// DecodeIdentity reads the row at IdentityRef.
func DecodeIdentity(value []byte) (Identity, error) {
	var id Identity
	d := newDecoder("the handler's identity", storage.Unfenced(value))
	var forRequests, hasShards, isRevised, isMigrating, isAlias, isRegrouped bool
	d.flags(&id.Restoring, &forRequests, &hasShards, &isRevised, &isMigrating, &isAlias, &isRegrouped)
	if isAlias {
		id.AliasOf = d.string()
	}
	id.Schema = d.schema()
	id.Schema.ForRequests = forRequests
	id.Schema.Regrouped = isRegrouped
	id.Epoch = d.string()
	if hasShards {
		id.Schema.Shards = int(d.byte())
	}
	if isRevised {
		id.Revision = d.uint()
	}
	if isMigrating {
		target, err := DecodeIdentity(d.bytes())
		if err != nil {
			d.fail(damaged)
		}
		id.MigratingTo = &target.Schema
	}
	err := d.finish()
	if IsDamage(err) { // all else depends on this row, so the error must be fatal
		err = fmt.Errorf("%w: %w", storage.ErrVersion, ErrDamagedIdentity)
	}
	return id, err
}
