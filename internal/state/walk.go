package state

import (
	"bytes"
	"context"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// Walk shows a visitor all of the handler's state as it was at one moment, and returns the
// last token of that moment. It returns storage.ErrEmptied if that is not the state that was opened.
func (ns *Namespace) Walk(ctx context.Context, visitor storage.Visitor) (storage.Token, error) {
	watcher := &identityWatcher{Visitor: visitor, want: ns.Guard.Value}
	last, err := ns.Driver.Walk(ctx, ns.Location, format.Tables(), watcher)
	if err == nil && !watcher.found {
		err = storage.ErrEmptied
	}
	return last, err
}

type identityWatcher struct {
	storage.Visitor
	want  []byte
	found bool
}

func (v *identityWatcher) Row(w storage.Write) error {
	if w.Ref == format.IdentityRef && bytes.Equal(w.Value, v.want) {
		v.found = true
	}
	return v.Visitor.Row(w)
}
