// Package conflicts is the anomalies queue: the cases that handlers open for what
// no rule can settle. It lists and explains them, and takes people's decisions.
// It needs only the store, not the handlers' code. Package web puts it on a page.
package conflicts

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/query"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
)

var (
	// ErrNotFound means that no handler in the store has the case.
	ErrNotFound = errors.New("no such case")

	// ErrNoHandler means that no handler of that name has ever started on the store.
	ErrNoHandler = state.ErrNoHandler // "the store has no such handler"

	// ErrRefused means that a filter, prefix or decision is at fault. The error says how.
	ErrRefused = errors.New("refused")
)

type refusal struct{ error }

func (refusal) Is(target error) bool { return target == ErrRefused }

func (r refusal) Unwrap() error { return r.error }

func refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// Queue is the cases of all the handlers in a store. It is safe for concurrent use.
//
// A handler with shards is one handler here. While a shard cannot be read, a method that needs it returns an error
// that names it, and never a part of the answer. [Queue.Consumers] reports that as a problem instead.
//
// A handler with no code needs no consumer. If a process was killed before it had run
// such a handler's decisions, the queue runs them when it is next used, even to read.
type Queue struct {
	driver   storage.Driver
	catalog  *state.Catalog
	stranded *strandedRunner
}

var errNilStore = errors.New("conflicts: the store is nil")

// New returns the queue of a store. If store is nil, the queue's methods return an error.
func New(store *dedupstore.Store) *Queue {
	driver := access.Unwrap(store)
	return &Queue{driver: driver, catalog: &state.Catalog{Driver: driver}, stranded: newStrandedRunner()}
}

// Handlers returns the names of the store's handlers, sorted.
func (q *Queue) Handlers(ctx context.Context) ([]string, error) {
	if q.driver == nil {
		return nil, errNilStore
	}
	return q.catalog.Names(ctx)
}

// minPrefixLength keeps a typing mistake from naming a case.
const minPrefixLength = 4

// Get returns a case, whichever handler has it, given its ID or the start of its
// ID: four characters or more, that no other case shares.
func (q *Queue) Get(ctx context.Context, id string) (Case, error) {
	ns, stored, err := q.find(ctx, id)
	if err != nil {
		return Case{}, err
	}
	return caseOf(ctx, ns, stored)
}

func (q *Queue) find(ctx context.Context, prefix string) (owner *state.Namespace, c state.FullCase, err error) {
	const maxListed = 3
	notFound := fmt.Errorf("%w: %s", ErrNotFound, redact.Quote(prefix))
	if prefix = strings.ToLower(strings.TrimSpace(prefix)); strings.Trim(prefix, "0123456789abcdef-") != "" {
		return nil, c, notFound
	}
	if len(prefix) < minPrefixLength {
		return nil, c, refuse("give at least %d characters of the case's ID", minPrefixLength)
	}
	ctx, gaps := state.AllowGaps(ctx)
	namespaces, err := q.namespaces(ctx, "")
	var found []string
	for i := 0; i < len(namespaces) && err == nil; i++ {
		var ids []string
		ids, err = query.New(namespaces[i]).CaseIDs(ctx, prefix, maxListed)
		if len(ids) > 0 {
			owner = namespaces[i]
			found = append(found, ids...)
		}
	}
	switch {
	case err != nil:
		return nil, c, err
	case len(found) > 1:
		return nil, c, refuse("several cases start with %q, such as %s; give more of the ID",
			prefix, strings.Join(found[:min(len(found), maxListed)], ", "))
	case gaps.Err("") != nil && (len(found) == 0 || found[0] != prefix): // a part of an ID may fit a case in a gap too
		return nil, c, gaps.Err("")
	case len(found) == 1:
		if c, err = owner.Case(ctx, found[0]); err != nil || c.Case != nil {
			return owner, c, err
		}
	}
	return nil, c, notFound
}

// namespaces opens the shards of the named handler, or of every handler if the name is empty.
func (q *Queue) namespaces(ctx context.Context, handler string) ([]*state.Namespace, error) {
	if q.driver == nil {
		return nil, errNilStore
	}
	namespaces, err := q.catalog.Find(ctx, handler)
	for _, ns := range namespaces {
		q.stranded.run(ctx, ns)
	}
	return namespaces, err
}

// handlerStates is like namespaces, with a list of shards for each handler.
func (q *Queue) handlerStates(ctx context.Context, handler string) (states [][]*state.Namespace, _ error) {
	namespaces, err := q.namespaces(ctx, handler)
	for i, ns := range namespaces {
		if i == 0 || ns.Name != namespaces[i-1].Name {
			states = append(states, nil)
		}
		states[len(states)-1] = append(states[len(states)-1], ns)
	}
	return states, err
}

// shardWithKey returns nil if the key's shard is not among those of a handler that can be read.
func shardWithKey(shards []*state.Namespace, key string) *state.Namespace {
	for _, ns := range shards {
		if ns.Shard == format.ShardOf(key, "", ns.Schema.ShardCount()) {
			return ns
		}
	}
	return nil
}
