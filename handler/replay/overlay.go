package replay

import (
	"context"
	"sync"

	"github.com/lastword/lastword/dedupstore/memstore"
	"github.com/lastword/lastword/internal/storage"
)

// overlay is the store of a dry run. Locks and writes stay in memory, and reads
// of what it has not written go through to the real store. Scans see only that.
type overlay struct {
	storage.Driver // in memory
	under          storage.Driver

	mu      sync.Mutex
	written map[place][]byte // nil for a row that has been deleted
}

type place struct {
	namespace string
	storage.Ref
}

func newOverlay(under storage.Driver) *overlay {
	return &overlay{Driver: driverOf(memstore.New()), under: under, written: map[place][]byte{}}
}

// Exchange may be sent again after the real store has failed. Its locks are then as they were, and its writes the same.
func (o *overlay) Exchange(ctx context.Context, b *storage.Batch) (*storage.Reply, error) {
	locks := *b
	locks.Guard, locks.Reads, locks.Commits = storage.Row{}, nil, make([]storage.Commit, len(b.Commits))
	for i, commit := range b.Commits {
		commit.Writes = nil
		locks.Commits[i] = commit
	}
	o.mu.Lock()
	reply, err := o.Driver.Exchange(ctx, &locks)
	for i := 0; i < len(b.Commits) && err == nil; i++ {
		for _, w := range b.Commits[i].Writes {
			if reply.Held[i] {
				o.written[place{b.Namespace, w.Ref}] = w.Value
			}
		}
	}
	o.mu.Unlock()
	if err == nil {
		reply.Values, err = o.Get(ctx, b.Namespace, b.Reads)
	}
	return reply, err
}

func (o *overlay) Get(ctx context.Context, namespace string, refs []storage.Ref) ([][]byte, error) {
	values := make([][]byte, len(refs))
	var unwritten []storage.Ref
	var indexes []int
	o.mu.Lock()
	for i, ref := range refs {
		value, written := o.written[place{namespace, ref}]
		if values[i] = value; !written {
			unwritten, indexes = append(unwritten, ref), append(indexes, i)
		}
	}
	o.mu.Unlock()
	if len(unwritten) == 0 {
		return values, nil
	}
	stored, err := o.under.Get(ctx, namespace, unwritten)
	for i := 0; i < len(stored) && err == nil; i++ {
		values[indexes[i]] = stored[i]
	}
	return values, err
}

func (o *overlay) Scan(ctx context.Context, namespace string, span storage.Span) ([]storage.Row, error) {
	return o.under.Scan(ctx, namespace, span)
}
