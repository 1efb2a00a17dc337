package simulation

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/storage"
)

// database gives the store transactions, with the target in them. A transaction's
// locks are leases that never end, so each kind of holder keeps out the other.
type database struct{ link }

func (d database) txStore() *dedupstore.TxStore[*transaction] {
	return access.Wrap[dedupstore.TxStore[*transaction], storage.Database[*transaction]](d)
}

func (database) TxLimits() storage.TxLimits { return storage.TxLimits{AtOnce: 4, Locks: 60} }

// Nest is only for ProcessIn, which the simulation does not call.
func (database) Nest(*transaction) storage.Nested { return nil }

// transaction's fields are guarded by the world's mutex.
type transaction struct {
	database
	opening *storage.BeginRequest
	locks   []string
	token   storage.Token

	runs  []*run // whose effects it holds
	saved int    // of those, at the savepoint

	open      bool
	abandoned bool        // by its client, which does not know how its commit went
	idle      *time.Timer // ends it if its client falls silent
}

func (d database) Begin(ctx context.Context, opening *storage.BeginRequest) (storage.Tx, *storage.BeginResult, error) {
	tx := &transaction{database: d, opening: opening}
	opened, err := call(ctx, d.link, handlerName, atClaim, []fault{callDropped, replyLost}, tx.begin)
	if err != nil {
		tx.Rollback(ctx)
		return nil, nil, err
	}
	return tx, opened, nil
}

func (tx *transaction) exchange(batch storage.Batch) (*storage.Reply, error) {
	batch.Namespace, batch.Guard, batch.Session, batch.Number = tx.opening.Namespace, tx.opening.Guard, rand.Text(), 1
	return tx.world.store.Exchange(context.Background(), &batch)
}

func (tx *transaction) begin() (*storage.BeginResult, error) {
	w, claims := tx.world, tx.opening.Claims
	lapsed, err := w.store.Expired(context.Background(), tx.opening.Namespace, math.MaxInt)
	if err != nil {
		return nil, err
	}
	obstacles, batch := make([]storage.LockConflict, len(claims)), storage.Batch{Lease: 24 * time.Hour, Reads: tx.opening.Reads}
	var tried []int
	for i, locks := range claims {
		if at := slices.IndexFunc(locks, func(lock string) bool { return slices.Contains(lapsed, lock) }); at >= 0 {
			obstacles[i].Expired = locks[at]
		} else {
			tried, batch.Claims = append(tried, i), append(batch.Claims, storage.Claim{Locks: locks})
		}
	}
	reply, err := tx.exchange(batch)
	if err != nil {
		return nil, err
	}
	for at, i := range tried {
		if obstacles[i].Busy = reply.Grants[at].Status != storage.Granted; !obstacles[i].Busy {
			tx.locks = append(tx.locks, claims[i]...)
		}
	}
	tx.token, tx.open = reply.Token, true
	w.transactions[tx] = true
	tx.idle = time.AfterFunc(tx.opening.Idle, func() {
		w.locked(func() {
			if tx.open {
				w.seen[idleTransaction] = true
				w.log(tx.name, "has its transaction ended for being idle")
				tx.finish(nil)
			}
		})
	})
	return &storage.BeginResult{Conflicts: obstacles, Values: reply.Values}, nil
}

// finish stores writes, if there are any, and releases the locks.
func (tx *transaction) finish(writes []storage.Write) {
	if tx.open {
		tx.open = false
		tx.idle.Stop()
		delete(tx.world.transactions, tx)
		tx.release(writes)
	}
}

func (tx *transaction) release(writes []storage.Write) {
	_, err := tx.exchange(storage.Batch{Commits: []storage.Commit{{Locks: tx.locks, Token: tx.token, Writes: writes}}})
	tx.world.must(err)
}

// statement is a call within the transaction, whose connection a fault breaks.
func (tx *transaction) statement(ctx context.Context, at boundary, faults []fault, serve func() error) error {
	_, err := call(ctx, tx.link, handlerName, at, faults, func() (struct{}, error) {
		if !tx.open {
			return struct{}{}, storage.ErrLost
		}
		tx.idle.Reset(tx.opening.Idle)
		return struct{}{}, serve()
	})
	if !errors.Is(err, errNetwork) {
		return err
	}
	tx.world.locked(func() {
		if tx.abandoned = at == atCommit; !tx.abandoned { // a commit may yet arrive
			tx.finish(nil)
		}
	})
	return fmt.Errorf("%w: %w", storage.ErrLost, err)
}

func (tx *transaction) Token(context.Context) (storage.Token, error) { return tx.token, nil }

func (tx *transaction) Get(ctx context.Context, refs []storage.Ref) (values [][]byte, _ error) {
	err := tx.statement(ctx, atRead, readFaults, func() (err error) {
		values, err = tx.world.store.Get(ctx, tx.opening.Namespace, refs)
		return err
	})
	return values, err
}

func (tx *transaction) CallUser(ctx context.Context, use func(context.Context) error) error {
	err := use(storage.WithUserTx[*transaction](ctx, tx.database, tx))
	tx.world.locked(func() {
		if !tx.open {
			err = storage.ErrLost
		}
	})
	return err
}

func (tx *transaction) UserSetSavepoint() bool { return false }

func (tx *transaction) StartRun(ctx context.Context, savepoint bool) error {
	if !savepoint {
		return nil
	}
	return tx.statement(ctx, atRead, readFaults, func() error {
		tx.saved = len(tx.runs)
		return nil
	})
}

func (tx *transaction) UndoRun(ctx context.Context) error {
	return tx.statement(ctx, atRead, readFaults, func() error {
		if len(tx.runs) > tx.saved {
			tx.world.seen[undoneToSavepoint] = true
		}
		tx.runs = tx.runs[:tx.saved]
		return nil
	})
}

func (tx *transaction) Commit(ctx context.Context, writes []storage.Write) error {
	w := tx.world
	if tx.fate("at a commit", contention) != "" {
		return storage.ErrContention
	}
	return tx.statement(ctx, atCommit, []fault{callDropped, replyLost, callLate}, func() error {
		tx.finish(writes)
		if len(tx.runs) > 1 {
			w.seen[sharedTransaction] = true
		}
		for _, r := range tx.runs {
			r.landed = w.target.write(r)
		}
		for _, r := range tx.runs {
			w.noteCommit(r)
		}
		return nil
	})
}

// Rollback works for a dead process too, since the server sees its connection close.
func (tx *transaction) Rollback(context.Context) {
	tx.world.locked(func() {
		if !tx.abandoned {
			tx.finish(nil)
		}
	})
}
