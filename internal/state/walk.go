package state

import (
	"context"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// Walk shows a visitor all of the handler's state as it was at one moment, and returns the
// last token of that moment. It returns storage.ErrEmptied if that is not the state that was opened.
func (ns *Namespace) Walk(ctx context.Context, visitor storage.Visitor) (storage.Token, error) {
	watcher := &identityWatcher{Visitor: visitor, guard: ns.Guard}
	last, err := ns.Driver.Walk(ctx, ns.Location, format.Tables(), watcher)
	if err == nil && !watcher.found {
		err = storage.ErrEmptied
	}
	return last, err
}

type identityWatcher struct {
	storage.Visitor
	guard storage.Row
	found bool
}

func (v *identityWatcher) Row(w storage.Write) error {
	if w.Ref == v.guard.Ref && v.guard.Accepts(w.Value) {
		v.found = true
		w.Value = v.guard.Value // without any fence
	}
	return v.Visitor.Row(w)
}
