package sqlitestore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/lastword/lastword/internal/storage"
)

// writer is a store's one writing connection, with its prepared statements.
// Statements take no context: they never wait, and the driver would start a
// goroutine for each.
type writer struct {
	mutex      chan struct{} // held during a transaction; a channel, so that a context can end the wait
	db         *sql.DB
	conn       *sql.Conn // nil once closed
	statements map[string]*sql.Stmt
}

// limitLog has the write-ahead log cut back to 64 MiB whenever it starts afresh.
const limitLog = "journal_size_limit(67108864)"

// limitCache gives the cache 16 MiB. SQLite turns that into pages, so it must follow a change of their size.
const limitCache = "cache_size(-16384)"

// setUpFile has the settings that are stored in the file. The page size applies only to a new file. With SQLite's
// default of 4 KiB, the longest keys would not fit in a cell of the index, and each would take a page of its own.
const setUpFile = "PRAGMA page_size(8192); PRAGMA journal_mode(WAL); PRAGMA " + limitCache

func openWriter(ctx context.Context, path string, mode openMode) (*writer, error) {
	pragmas := []string{
		"foreign_keys(ON)", // for transactional handlers' tables
		limitCache,
		"temp_store(MEMORY)",
		"wal_autocheckpoint(4096)", // pages; batches rewrite many of the same ones
		limitLog,
	}
	db, err := sql.Open("sqlite", dataSource(path, mode, pragmas...))
	if err != nil {
		return nil, err
	}
	w := &writer{mutex: make(chan struct{}, 1), db: db, statements: map[string]*sql.Stmt{}}
	err = whileBusy(ctx, func() (err error) {
		w.conn, err = db.Conn(ctx)
		return err
	})
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	if mode == mayCreate {
		err = whileBusy(ctx, func() error {
			_, err := w.conn.ExecContext(ctx, setUpFile)
			return err
		})
	}
	if err != nil {
		return nil, errors.Join(err, w.conn.Close(), db.Close())
	}
	return w, nil
}

// lock takes the mutex, unless it fails.
func (w *writer) lock(ctx context.Context) error {
	select {
	case w.mutex <- struct{}{}:
	case <-ctx.Done():
		return fmt.Errorf("another transaction of this store has not ended: %w", ctx.Err())
	}
	if w.conn == nil {
		<-w.mutex
		return storage.ErrClosed
	}
	return nil
}

// pragma runs one between transactions.
func (w *writer) pragma(ctx context.Context, pragma string) error {
	if err := w.lock(ctx); err != nil {
		return err
	}
	defer func() { <-w.mutex }()
	_, err := w.conn.ExecContext(context.WithoutCancel(ctx), "PRAGMA "+pragma)
	return err
}

// begin starts a transaction. If it succeeds, the caller must call end.
func (w *writer) begin(ctx context.Context) error {
	if err := w.lock(ctx); err != nil {
		return err
	}
	// IMMEDIATE, because a reader that later wants to write cannot wait its turn.
	err := whileBusy(ctx, func() error {
		_, err := w.exec("BEGIN IMMEDIATE")
		return err
	})
	if err != nil {
		<-w.mutex
	}
	return err
}

func (w *writer) end(committed bool) {
	if !committed {
		_, _ = w.exec("ROLLBACK") // fails if SQLite has already rolled back
	}
	<-w.mutex
}

func (w *writer) transact(ctx context.Context, do func(*writer) error) error {
	if err := w.begin(ctx); err != nil {
		return err
	}
	err := do(w)
	if err == nil {
		_, err = w.exec("COMMIT")
	}
	w.end(err == nil)
	return err
}

func (w *writer) prepare(query string) (*sql.Stmt, error) {
	if statement := w.statements[query]; statement != nil {
		return statement, nil
	}
	statement, err := w.conn.PrepareContext(context.Background(), query)
	if err == nil {
		w.statements[query] = statement
	}
	return statement, err
}

func (w *writer) exec(query string, args ...any) (sql.Result, error) {
	statement, err := w.prepare(query)
	if err != nil {
		return nil, err
	}
	return statement.Exec(args...)
}

func (w *writer) query(query string, args ...any) (*sql.Rows, error) {
	statement, err := w.prepare(query)
	if err != nil {
		return nil, err
	}
	return statement.Query(args...)
}

func (w *writer) close() error {
	w.mutex <- struct{}{}
	defer func() { <-w.mutex }()
	var err error
	for _, statement := range w.statements {
		err = errors.Join(err, statement.Close())
	}
	err = errors.Join(err, w.conn.Close(), w.db.Close())
	w.conn = nil
	return err
}

// ExecContext implements txguard.Runner. It keeps a handler's statements prepared, since parsing
// takes longer than running. Those with no arguments may be pragmas, which act as they are parsed.
func (w *writer) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	const maxPrepared = 512
	if len(args) == 0 || (w.statements[query] == nil && len(w.statements) >= maxPrepared) {
		return w.conn.ExecContext(ctx, query, args...)
	}
	statement, err := w.prepare(query)
	if err != nil {
		return nil, err
	}
	return statement.ExecContext(ctx, args...)
}

// QueryContext implements txguard.Runner.
func (w *writer) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return w.conn.QueryContext(ctx, query, args...)
}
