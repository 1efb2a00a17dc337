package replay

import (
	"context"
	"fmt"
	"iter"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/ledger"
	"github.com/lastword/lastword/internal/storage"
)

// ErrNoHandler means that no handler of that name has ever started on the store.
var ErrNoHandler = ledger.ErrNoHandler

// Records yields the message that stands for each of a handler's records, in
// byte order of key. A deleted record is its delete. It reads a page at a time,
// so for a running handler it is not a snapshot. An error ends it.
func Records(ctx context.Context, store *dedupstore.Store, handler string) iter.Seq2[bus.Message, error] {
	return func(yield func(bus.Message, error) bool) {
		l, err := ledger.Find(ctx, (*storage.Handle)(store).Driver(), handler)
		if err == nil && l.Shape.Once {
			err = fmt.Errorf("handler %s is in mode Once, which keeps no records", handler)
		}
		if err != nil {
			yield(bus.Message{}, err)
			return
		}
		l.Records(ctx)(yield)
	}
}
