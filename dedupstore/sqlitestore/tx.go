package sqlitestore

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	sqlite3 "modernc.org/sqlite/lib"

	"github.com/lastword/lastword/dedupstore/internal/txguard"
	"github.com/lastword/lastword/internal/storage"
)

const (
	nestedSavepoint = "lastword_message"
	runSavepoint    = "lastword_run"
)

// tx implements storage.Tx.
type tx struct {
	database *database
	serial   serial         // runs the store's statements
	runner   txguard.Runner // runs the handler's
	token    storage.Token

	isNested         bool // it is a savepoint in the caller's transaction
	hasSavepoint     bool // runSavepoint
	userSetSavepoint bool
	committed        bool
}

func (t *tx) begin(ctx context.Context, request *storage.BeginRequest) (storage.Tx, *storage.BeginResult, error) {
	if request.Bare {
		return t, nil, nil
	}
	result, err := t.claimAndRead(ctx, request)
	if err != nil {
		t.Rollback(ctx)
		return nil, nil, wrap(err)
	}
	return t, result, nil
}

// claimAndRead has only leases to look for, since the file's write lock keeps out all other transactions.
func (t *tx) claimAndRead(ctx context.Context, request *storage.BeginRequest) (*storage.BeginResult, error) {
	s := &t.serial
	names := slices.Concat(request.Claims...)
	if t.isNested {
		// This comes first, since it takes the write lock if the caller has not.
		if _, err := t.Token(ctx); err != nil {
			return nil, err
		}
		if err := s.breakLeases(names); err != nil {
			return nil, err
		}
	}
	leases, err := s.leasesOn(names)
	if err != nil {
		return nil, err
	}
	conflicts := make([]storage.LockConflict, len(request.Claims))
	for i, claim := range request.Claims {
		conflicts[i] = storage.LeaseConflict(claim, leases, s.now)
	}
	values, err := s.Rows(append(slices.Clip(request.Reads), request.Guard.Ref))
	if err != nil {
		return nil, err
	}
	if !request.Guard.Accepts(values[len(request.Reads)]) {
		return nil, storage.ErrEmptied
	}
	return &storage.BeginResult{Conflicts: conflicts, Values: values[:len(request.Reads)]}, nil
}

// leasesOn returns the leases on the names. For many names it first looks
// whether the handler has any at all, since a transactional one seldom does.
func (s *serial) leasesOn(names []string) (map[string]storage.Lock, error) {
	const many = 8
	if len(names) >= many {
		const query = `SELECT EXISTS (SELECT 1 FROM lastword_locks WHERE handler = ?)`
		var exist bool
		if err := queryRow(s.w, query, []any{s.namespace}, &exist); err != nil || !exist {
			return nil, err
		}
	}
	return s.Locks(names)
}

func (t *tx) Get(_ context.Context, refs []storage.Ref) ([][]byte, error) {
	values, err := t.serial.Rows(refs)
	return values, wrap(err)
}

func (t *tx) Token(context.Context) (_ storage.Token, err error) {
	if t.token == 0 {
		t.token, err = t.serial.NextToken(storage.Token(t.serial.now.UnixMicro()))
	}
	return t.token, wrap(err)
}

func (t *tx) CallUser(ctx context.Context, use func(context.Context) error) error {
	guard := new(txguard.Guard)
	var sawError atomic.Bool
	onError := func(error) error {
		sawError.Store(true)
		return t.checkOpen()
	}
	err := t.database.guarded.Call(guard, t.runner, onError, func(tx *sql.Tx) error {
		return use(storage.WithUserTx[*sql.Tx](ctx, t.database, tx))
	})
	t.userSetSavepoint = t.userSetSavepoint || guard.SetSavepoint()

	// SQLite rolls back only when a statement fails. That may be as rows are closed, after the guard
	// has ended. In a caller's transaction it may also be a statement that has not come through the guard.
	if sawError.Load() || t.isNested {
		return cmp.Or(err, t.checkOpen())
	}
	return err
}

// checkOpen notices that SQLite has rolled the transaction back, as it does for
// OR ROLLBACK, an interrupt or a full disk. Each further statement would commit by itself.
func (t *tx) checkOpen() error {
	// Any other error, such as an interrupt that is still in force, proves nothing.
	if err := t.run(txguard.Probe); err != nil && strings.Contains(err.Error(), "within a transaction") {
		return nil
	}
	if t.isNested {
		// What the caller goes on to write must not commit without what it wrote before.
		_ = t.runner.(*sql.Tx).Rollback() // it is reported below
	} else {
		_ = t.run("ROLLBACK") // Rollback tries again
	}
	return errors.New("one of the handler's statements made SQLite roll back the whole transaction")
}

func (t *tx) run(statement string) error { return t.serial.exec(statement, nil) }

func (t *tx) UserSetSavepoint() bool { return t.userSetSavepoint }

func (t *tx) StartRun(_ context.Context, savepoint bool) error {
	if t.hasSavepoint {
		if err := t.run("RELEASE " + runSavepoint); err != nil {
			return wrap(err)
		}
	}
	t.hasSavepoint = savepoint
	if !savepoint {
		return nil
	}
	return wrap(t.run("SAVEPOINT " + runSavepoint))
}

func (t *tx) UndoRun(context.Context) error { return wrap(t.run("ROLLBACK TO " + runSavepoint)) }

func (t *tx) Commit(_ context.Context, writes []storage.Write) error {
	if err := t.serial.Write(writes); err != nil {
		return wrap(err)
	}
	end := "COMMIT"
	if t.isNested {
		end = "RELEASE " + nestedSavepoint
	}
	err := t.run(end)
	t.committed = err == nil
	if hasCode(err, sqlite3.SQLITE_CONSTRAINT) {
		return fmt.Errorf("%w: %w", storage.ErrRejected, err)
	}
	return wrap(err)
}

func (t *tx) Rollback(context.Context) {
	if !t.isNested {
		t.database.writer.end(t.committed)
	} else if !t.committed && t.run("ROLLBACK TO "+nestedSavepoint) == nil {
		_ = t.run("RELEASE " + nestedSavepoint) // left in place, it does no harm
	}
}
