package state

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
)

// Errors from opening a namespace.
var (
	ErrMismatch  = errors.New("settings differ from those stored")
	ErrNoHandler = errors.New("the store has no such handler")
	ErrRestoring = errors.New("it is being restored from a backup, or that was interrupted and must be run again")
)

// TieSettings say whom a tie is brought to, and when.
type TieSettings struct {
	AnnounceAfter time.Duration
	AskSources    bool
}

// Options are the settings that affect what is written. Unlike a schema, they may change from one start to the next.
type Options struct {
	Ties    TieSettings
	History bool

	// ListsEntries keeps a list of the history entries of each instant, which a tie rule needs.
	ListsEntries bool

	DigestOnly bool
}

// OptionsFor returns the options that a policy calls for.
func OptionsFor(policy *rule.Policy, ties TieSettings) Options {
	return Options{
		Ties: ties, History: policy.History, ListsEntries: policy.History && policy.HasTieRule, DigestOnly: policy.DigestOnly,
	}
}

// Namespace is the stored state of one handler. It is safe for concurrent use,
// and its fields must not be modified.
type Namespace struct {
	Name     string // the handler's, as people know it
	Origin   string // the name that the state was created under, from which IDs and idempotency keys are derived
	Location string // the store's namespace that has the rows
	Shard    int    // which of the handler's shards this is, from zero

	Schema  format.Schema
	Options Options

	Driver storage.Driver
	Rows   *storage.Client

	// Guard is the identity row as it was at opening. Every batch carries it, so
	// nothing is written to a state that was lost and then created again.
	Guard storage.Row

	// MigratingTo is as in format.Identity. Only FindToMigrate opens a state that has it.
	MigratingTo *format.Schema

	// Created is set if Open found no state.
	Created bool

	epoch     string
	restoring bool

	movedMarks *format.MovedMarks // nil unless other shards may have marks of this one's keys

	openedAt    time.Time
	format1Gone *atomic.Bool // set once no replica of that format can have left an intent
	sweepNotice *sweepNotice
}

func newNamespace(driver storage.Driver, name string, guard storage.Row) *Namespace {
	return &Namespace{
		Name:        name,
		Origin:      name,
		Location:    name,
		Driver:      driver,
		Rows:        storage.NewClient(driver, name, guard),
		Guard:       guard,
		openedAt:    time.Now(),
		format1Gone: new(atomic.Bool),
		sweepNotice: new(sweepNotice),
	}
}

// WithDriver returns a copy of the namespace that reaches the same store through another driver.
func (ns *Namespace) WithDriver(driver storage.Driver) *Namespace {
	other := *ns
	other.Driver = driver
	other.Rows = storage.NewClient(driver, ns.Location, ns.Guard)
	return &other
}

// WithOptions returns a copy of the namespace with other options. It is for
// one that Find has returned, whose options are zero.
func (ns *Namespace) WithOptions(options Options) *Namespace {
	other := *ns
	other.Options = options
	return &other
}

// Names go into NATS subjects and Redis keys.
var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)

// CheckName says what is wrong with a handler's name, if anything.
func CheckName(name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf(
			"handler name %q must be 1 to 64 ASCII letters, digits, '-' and '_', starting with a letter or digit", name)
	}
	return nil
}

// Find opens a handler's state if it exists, or shard 0 of it: see FindShards. It writes nothing.
func Find(ctx context.Context, driver storage.Driver, name string) (*Namespace, error) {
	ns, err := FindToMigrate(ctx, driver, name)
	if err == nil && ns.MigratingTo != nil {
		return nil, fmt.Errorf("handler %s cannot be opened: %w", name, ErrMigrating)
	}
	return ns, err
}

// find also opens a state that is being restored. If the identity
// exists but does not decode, it returns both a namespace and an error.
func find(ctx context.Context, driver storage.Driver, name string) (*Namespace, error) {
	origin, err := Locate(ctx, driver, name)
	if err != nil {
		return nil, err
	}
	return findAt(ctx, driver, name, origin)
}

// findAt is find for the state at a given location.
func findAt(ctx context.Context, driver storage.Driver, name, location string) (*Namespace, error) {
	values, err := driver.Get(ctx, location, []storage.Ref{format.IdentityRef, format.MovedMarksRef, format.LossRef})
	if err != nil {
		return nil, err
	}
	row := storage.Row{Ref: format.IdentityRef, Value: storage.Unfenced(values[0])}
	if row.Value == nil {
		return nil, fmt.Errorf("%w: %q", ErrNoHandler, name)
	}

	ns := newNamespace(driver, location, row)
	ns.Name = name
	ns.Origin, ns.Shard, _ = storage.SplitShardNamespace(location)
	identity, err := format.DecodeIdentity(row.Value)
	if errors.Is(err, format.ErrDamagedIdentity) {
		err = fmt.Errorf(`%w; "lastword recover --handler %s" mends it from its copy, and loses nothing`, err, name)
	}
	if err != nil {
		return ns, fmt.Errorf("handler %s: %w", name, err)
	}
	if identity.AliasOf != "" { // it has become one since the caller looked
		return nil, fmt.Errorf("%w: %q", ErrNoHandler, name)
	}
	ns.Schema = identity.Schema
	ns.movedMarks = movedMarksOf(values[1], values[2])
	ns.epoch = identity.Epoch
	ns.restoring = identity.Restoring
	ns.MigratingTo = identity.MigratingTo
	return ns, nil
}

// unguardedRows writes to whatever state the store has under a name, even if that has no identity.
func unguardedRows(driver storage.Driver, name string) *storage.Client {
	return storage.NewClient(driver, name, storage.Row{})
}

// Open opens a handler's state for its consumer, and creates it if there is none.
// It returns ErrMismatch if the stored schema is another.
func Open(
	ctx context.Context, driver storage.Driver, name string, schema format.Schema, options Options,
) (*Namespace, error) {
	origin, err := Locate(ctx, driver, name)
	if err := cmp.Or(driver.Check(ctx, cmp.Or(origin, name)), err); err != nil { // Check says more of what is wrong
		return nil, err
	}
	created := false
	ns, err := Find(ctx, driver, name)
	for errors.Is(err, ErrNoHandler) { // more than once only if it is reset meanwhile
		created, err = create(ctx, driver, name, newIdentity(schema, false))
		if err != nil {
			return nil, err
		}
		ns, err = Find(ctx, driver, name)
	}
	if err != nil {
		return nil, err
	}
	if err := checkSchema(ns.Schema, schema); err != nil {
		return nil, err
	}
	ns.Created = created
	ns.Options = options

	if err := keepName(ctx, driver, name, ns.Origin); err != nil {
		return nil, err
	}
	if err := ns.keepListed(ctx); err != nil {
		return nil, err
	}
	if err := ns.prepare(ctx); err != nil {
		return nil, err
	}
	return ns, nil
}

// prepare writes what must be stored before a consumer uses the namespace.
func (ns *Namespace) prepare(ctx context.Context) error {
	if err := ns.createOtherShards(ctx); err != nil {
		return err
	}
	if err := ns.keepIdentityCopy(ctx); err != nil {
		return err
	}
	return ns.rewriteSweptRow(ctx)
}

// newIdentity returns an encoded identity with a new epoch.
func newIdentity(schema format.Schema, restoring bool) []byte {
	identity := format.Identity{Schema: schema, Epoch: rand.Text(), Restoring: restoring}
	return identity.Encode()
}

// create writes the identity and reports true, unless another process has written one.
func create(ctx context.Context, driver storage.Driver, name string, identity []byte) (bool, error) {
	origin, err := Locate(ctx, driver, name)
	if err != nil {
		return false, err
	}
	if err := setListed(ctx, driver, name, true); err != nil {
		return false, err
	}
	return createAt(ctx, driver, origin, identity)
}

// createAt is create for a location, which it does not list as a handler.
func createAt(ctx context.Context, driver storage.Driver, location string, identity []byte) (bool, error) {
	var absent bool
	writeIfAbsent := func(values [][]byte, _ storage.Token) ([]storage.Write, error) {
		absent = values[0] == nil
		if !absent {
			return nil, nil
		}
		return []storage.Write{storage.Set(format.IdentityRef, identity)}, nil
	}
	// The first checkpoint syncs the identity, before any message is acknowledged.
	refs := []storage.Ref{format.IdentityRef}
	err := unguardedRows(driver, location).UpdateUnsynced(ctx, format.IdentityLock, refs, writeIfAbsent)
	return absent && err == nil, err
}

// getVerified reads rows. It returns storage.ErrEmptied if the state that was opened is gone.
func (ns *Namespace) getVerified(ctx context.Context, refs ...storage.Ref) ([][]byte, error) {
	values, err := ns.Driver.Get(ctx, ns.Location, append([]storage.Ref{format.IdentityRef}, refs...))
	if err != nil {
		return nil, err
	}
	if !ns.Guard.Accepts(values[0]) {
		return nil, storage.ErrEmptied
	}
	return values[1:], nil
}
