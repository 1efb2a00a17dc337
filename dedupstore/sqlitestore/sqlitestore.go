// Package sqlitestore keeps handlers' state in an SQLite file, with no server
// and no cgo. Several processes on one host may share the file. It must not be
// on a network file system.
//
// Its tables start with "lastword_", so the file may be a service's own
// database, which it puts in WAL mode. A commit is on disk before it is confirmed.
package sqlitestore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/lastword/lastword/internal/storage"
)

// driver implements storage.Driver.
type driver struct {
	path    string
	file    os.FileInfo // as it was when it was opened
	readers *sql.DB
	writer  *writer
	closed  atomic.Bool
}

// whileBusy polls for the file's write lock. SQLite's own busy handler sleeps
// ever longer, and so starves beside a process that writes without pause.
func whileBusy(ctx context.Context, try func() error) error {
	const timeout = 10 * time.Second
	for deadline := time.Now().Add(timeout); ; {
		err := try()
		if !hasCode(err, sqlite3.SQLITE_BUSY) || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(100*time.Microsecond + rand.N(time.Millisecond))
	}
}

func hasCode(err error, primary int) bool {
	failure, ok := errors.AsType[*sqlite.Error](err)
	return ok && failure.Code()&0xff == primary
}

// Check notices a file that was deleted or replaced. SQLite would go on
// writing to the old one, and confirm commits that nobody will ever read.
func (d *driver) Check(context.Context, string) error {
	if d.closed.Load() {
		return storage.ErrClosed
	}
	file, err := os.Stat(d.path)
	if errors.Is(err, os.ErrNotExist) || (err == nil && !os.SameFile(file, d.file)) {
		return fmt.Errorf("%w: %s was deleted or replaced", storage.ErrEmptied, d.path)
	}
	return err
}

// Exchange ignores Batch.Sync, since each commit syncs the write-ahead log, and with
// it whatever other connections have committed without waiting for the disk.
func (d *driver) Exchange(ctx context.Context, b *storage.Batch) (reply *storage.Reply, err error) {
	err = d.write(ctx, func(w *writer) error {
		now := time.Now()
		reply, err = storage.ExchangeSerially(serialFor(b, w, now), b, now)
		return err
	})
	return reply, err
}

func (d *driver) Sweep(
	ctx context.Context, namespace string, t *storage.Table, before time.Time, limit int,
) (more bool, err error) {
	err = d.write(ctx, func(w *writer) error {
		result, err := w.exec(`
			DELETE FROM lastword_rows WHERE handler = ?1 AND tbl = ?2 AND key IN (
				SELECT key FROM lastword_rows INDEXED BY lastword_rows_since
				WHERE handler = ?1 AND tbl = ?2 AND since < ?3 LIMIT ?4)`,
			namespace, t.ID, before.Unix(), limit)
		if err != nil {
			return err
		}
		deleted, err := result.RowsAffected()
		more = deleted == int64(limit)
		return err
	})
	return more, err
}

func (d *driver) Drop(ctx context.Context, namespace string, _ []*storage.Table, instead ...storage.Write) error {
	return d.write(ctx, func(w *writer) error {
		_, err := w.exec(`DELETE FROM lastword_rows WHERE handler = ?`, namespace)
		if err == nil {
			_, err = w.exec(`DELETE FROM lastword_locks WHERE handler = ?`, namespace)
		}
		if err == nil {
			err = (&serial{w: w, namespace: namespace}).Write(instead)
		}
		return err
	})
}

func (d *driver) write(ctx context.Context, do func(*writer) error) error {
	return d.do(ctx, func() error { return d.writer.transact(ctx, do) })
}

// do runs calls to SQLite, if the file is still there, and wraps their errors.
func (d *driver) do(ctx context.Context, calls func() error) error {
	if err := d.Check(ctx, ""); err != nil {
		return err
	}
	return wrap(calls())
}

func wrap(err error) error {
	if err != nil {
		return fmt.Errorf("sqlite: %w", err)
	}
	return nil
}

func (d *driver) Close() error {
	if d.closed.Swap(true) {
		return nil
	}
	return errors.Join(d.readers.Close(), d.writer.close())
}
