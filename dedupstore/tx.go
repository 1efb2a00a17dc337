package dedupstore

import (
	"context"
	"errors"

	"github.com/lastword/lastword/internal/storage"
)

// TxStore is a store in a service's own database, for handlers whose writes
// commit with their marks: see handler.NewTx. Tx is the type of its
// transactions. Get one from pgstore or sqlitestore. It is safe for concurrent use.
type TxStore[Tx any] storage.TxHandle[Tx]

// Store returns the same store for other uses, such as the anomalies queue.
func (s *TxStore[Tx]) Store() *Store {
	return (*Store)(storage.NewHandle((*storage.TxHandle[Tx])(s).Database()))
}

// Tx returns the transaction of a run, given the context of its route or of its
// Config.Current.
func (s *TxStore[Tx]) Tx(ctx context.Context) (Tx, error) {
	tx, ok := (*storage.TxHandle[Tx])(s).Lent(ctx)
	if !ok {
		return tx, errors.New("dedupstore: the context is not that of a transactional handler on this store")
	}
	return tx, nil
}

// Close is [Store.Close].
func (s *TxStore[Tx]) Close() error { return s.Store().Close() }
