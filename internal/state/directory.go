package state

import (
	"context"
	"errors"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// Directory returns the namespace that belongs to no handler. It lists the handlers.
func Directory(driver storage.Driver) *Namespace {
	return newNamespace(driver, format.Directory, storage.Row{})
}

type onlyHandlerKey struct{}

// ForHandler returns a context for work that is about only one handler. If the list
// of handlers is on a node that is down, Names gives that one, and the work can go on.
func ForHandler(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, onlyHandlerKey{}, name)
}

// Names lists a store's handlers, in byte order. While one is being renamed it may have both its names,
// of which Find refuses one with ErrRenamed.
func Names(ctx context.Context, driver storage.Driver) ([]string, error) {
	var names []string
	for row, err := range Directory(driver).Rows.Each(ctx, storage.Span{Table: format.HandlersTable}) {
		if only, isGiven := ctx.Value(onlyHandlerKey{}).(string); isGiven && isOutage(ctx, err) {
			return []string{only}, nil
		}
		if err != nil {
			return nil, err
		}
		names = append(names, row.Key)
	}
	return names, nil
}

// isUnopened reports whether an error of Find is about a handler that is listed, and has no state to show for now.
func isUnopened(err error) bool {
	return errors.Is(err, ErrNoHandler) || errors.Is(err, ErrRestoring) || errors.Is(err, ErrMigrating) ||
		errors.Is(err, ErrRenamed)
}

// keepListed puts a handler back in the directory, which a store can lose apart from the handler's
// own state. Its cases could not be found by their IDs otherwise.
func keepListed(ctx context.Context, driver storage.Driver, name string) error {
	row, err := Directory(driver).Rows.Get(ctx, storage.Ref{Table: format.HandlersTable, Key: name})
	if err != nil || row.Value != nil {
		return err
	}
	return setListed(ctx, driver, name, true)
}

// setListed adds a handler to the directory, or takes it out.
func setListed(ctx context.Context, driver storage.Driver, name string, listed bool) error {
	var value []byte
	if listed {
		value = format.EmptyValue()
	}
	return Directory(driver).Rows.Write(ctx, storage.Set(storage.Ref{Table: format.HandlersTable, Key: name}, value))
}
