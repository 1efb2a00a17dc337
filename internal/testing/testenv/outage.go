package testenv

import (
	"context"

	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/storage"
)

// FailingWhen returns a store that asks fault before it reads, writes, walks or drops a namespace, and returns any error.
func FailingWhen(store *dedupstore.Store, fault func(namespace string) error) *dedupstore.Store {
	return access.Wrap[dedupstore.Store, storage.Driver](failing{Driver(store), fault})
}

type failing struct {
	storage.Driver
	fault func(namespace string) error
}

func (f failing) Exchange(ctx context.Context, b *storage.Batch) (*storage.Reply, error) {
	if err := f.fault(b.Namespace); err != nil {
		return nil, err
	}
	return f.Driver.Exchange(ctx, b)
}

func (f failing) Get(ctx context.Context, namespace string, refs []storage.Ref) ([][]byte, error) {
	if err := f.fault(namespace); err != nil {
		return nil, err
	}
	return f.Driver.Get(ctx, namespace, refs)
}

func (f failing) Scan(ctx context.Context, namespace string, span storage.Span) ([]storage.Row, error) {
	if err := f.fault(namespace); err != nil {
		return nil, err
	}
	return f.Driver.Scan(ctx, namespace, span)
}

func (f failing) Count(ctx context.Context, namespace string, spans []storage.Span) ([]int, error) {
	if err := f.fault(namespace); err != nil {
		return nil, err
	}
	return f.Driver.Count(ctx, namespace, spans)
}

func (f failing) Drop(ctx context.Context, namespace string, tables []*storage.Table, instead ...storage.Write) error {
	if err := f.fault(namespace); err != nil {
		return err
	}
	return f.Driver.Drop(ctx, namespace, tables, instead...)
}

func (f failing) Walk(
	ctx context.Context, namespace string, tables []*storage.Table, visitor storage.Visitor,
) (storage.Token, error) {
	if err := f.fault(namespace); err != nil {
		return 0, err
	}
	return f.Driver.Walk(ctx, namespace, tables, visitor)
}
