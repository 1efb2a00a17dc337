package pgstore

import "context"

// AwaitTransactions implements storage.ConcurrentTransactor. Each transaction shares the namespace's lock.
func (d *driver) AwaitTransactions(ctx context.Context, namespace string) error {
	return d.transact(ctx, func(p *pipeline) { lockNamespace(p, namespace) })
}
