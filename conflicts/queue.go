// Package conflicts reads the anomalies queue: the cases that handlers open for
// what no rule can settle. It needs only the store, not the handlers' code.
package conflicts

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/ledger"
	"github.com/lastword/lastword/internal/storage"
)

var (
	// ErrNotFound means that no handler in the store has the case.
	ErrNotFound = errors.New("no such case")

	// ErrNoHandler means that no handler of that name has ever started on the store.
	ErrNoHandler = ledger.ErrNoHandler
)

// Queue is the cases of all the handlers in a store. It is safe for concurrent use.
type Queue struct{ driver storage.Driver }

// New returns the queue of a store.
func New(store *dedupstore.Store) *Queue {
	return &Queue{(*storage.Handle)(store).Driver()}
}

// Filter selects cases. An empty field selects all.
type Filter struct {
	Handler string
	State   State
	Kind    Kind
}

// Check returns an error if the filter has a state or kind that does not exist.
func (f Filter) Check() error {
	_, _, err := f.expand()
	return err
}

func (f Filter) expand() ([]ledger.State, []ledger.Kind, error) {
	states, stateErr := choose("state", ledger.States, ledger.State(f.State))
	kinds, kindErr := choose("kind", ledger.Kinds, ledger.Kind(f.Kind))
	return states, kinds, errors.Join(stateErr, kindErr)
}

// Handlers returns the names of the store's handlers, sorted.
func (q *Queue) Handlers(ctx context.Context) ([]string, error) {
	return ledger.Names(ctx, q.driver)
}

// List yields cases by handler, then state with open first, then kind with ties
// first, then age with the oldest first. It reads a page at a time, so a case
// that changes state meanwhile may be missed or seen twice. An error ends it.
func (q *Queue) List(ctx context.Context, f Filter) iter.Seq2[Case, error] {
	return func(yield func(Case, error) bool) {
		if err := q.list(ctx, f, func(c Case) bool { return yield(c, nil) }); err != nil {
			yield(Case{}, err)
		}
	}
}

func (q *Queue) list(ctx context.Context, f Filter, yield func(Case) bool) error {
	states, kinds, err := f.expand()
	if err != nil {
		return err
	}
	ledgers, err := q.ledgers(ctx, f.Handler)
	for _, l := range ledgers {
		for _, state := range states {
			for _, kind := range kinds {
				for stored, err := range l.Cases(ctx, state, kind) {
					if err != nil || !yield(caseOf(l.Name, stored)) {
						return err
					}
				}
			}
		}
	}
	return err
}

func choose[T ~string](what string, all []T, wanted T) ([]T, error) {
	switch {
	case wanted == "":
		return all, nil
	case slices.Contains(all, wanted):
		return []T{wanted}, nil
	}
	return nil, fmt.Errorf("%s %q is not one of %s", what, wanted, all)
}

// Get returns the case with an ID, whichever handler has it.
func (q *Queue) Get(ctx context.Context, id string) (Case, error) {
	ledgers, err := q.ledgers(ctx, "")
	if err != nil {
		return Case{}, err
	}
	for _, l := range ledgers {
		stored, err := l.Case(ctx, id)
		if err != nil {
			return Case{}, err
		}
		if stored.Case != nil {
			return caseOf(l.Name, stored), nil
		}
	}
	return Case{}, fmt.Errorf("%w: %q", ErrNotFound, id)
}

// ledgers opens the named handler's ledger, or with no name those of all.
func (q *Queue) ledgers(ctx context.Context, handler string) (ledgers []*ledger.Ledger, err error) {
	names := []string{handler}
	if handler == "" {
		if names, err = q.Handlers(ctx); err != nil {
			return nil, err
		}
	}
	for _, name := range names {
		l, err := ledger.Find(ctx, q.driver, name)
		if handler == "" && errors.Is(err, ledger.ErrNoHandler) {
			continue // it is listed just before it is created
		}
		if err != nil {
			return nil, err
		}
		ledgers = append(ledgers, l)
	}
	return ledgers, nil
}
