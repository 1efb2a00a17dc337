// Package pgstore keeps handlers' state in PostgreSQL, in a schema of its own.
//
// The first handler to start creates the tables. To run the migration yourself,
// use [SQL]; the service's role then needs only to read and write them.
//
// It works behind PgBouncer in transaction mode. Only transactional handlers use
// prepared statements, and only if the pool's default_query_exec_mode does.
package pgstore

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/puddle/v2"
	"golang.org/x/sync/semaphore"

	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/storage"
)

// Option changes how the store uses PostgreSQL.
type Option func(*driver)

const defaultSchema = "lastword"

// Schema sets the schema, in place of "lastword".
func Schema(name string) Option { return func(d *driver) { d.schemaName = name } }

// Isolation sets the isolation level of transactional handlers' transactions, in place
// of the connections' default. Unlike a parameter in the pool's URL, it works behind PgBouncer.
func Isolation(level pgx.TxIsoLevel) Option { return func(d *driver) { d.isolation = level } }

// AllowNoFsync accepts a server that has fsync off, which is otherwise refused with
// [dedupstore.ErrUnsafe]: a power cut can lose or corrupt what it has committed. It is for
// throwaway servers, and for hosted ones whose storage makes commits durable in another way.
func AllowNoFsync() Option { return func(d *driver) { d.allowNoFsync = true } }

// New returns a store that uses pool, which stays the caller's to close. It does
// no I/O.
//
// Each handler takes one connection at a time for its leases and commits. If the
// pool has none to spare, the store opens one more, so that leases do not end.
func New(pool *pgxpool.Pool, options ...Option) *dedupstore.Store {
	return access.Wrap[dedupstore.Store, storage.Driver](newDriver(pool, options))
}

// options is what the Options set.
type options struct {
	schemaName   string
	isolation    pgx.TxIsoLevel
	allowNoFsync bool
}

// driver implements storage.Driver.
type driver struct {
	options
	pool   *pgxpool.Pool
	schema string // schemaName, quoted

	extraConn    *semaphore.Weighted // held while a connection is open outside the pool
	connsInCalls atomic.Int32        // the pool's connections that are in withConn or withConnInTime

	vacuumer vacuumer

	hasTables atomic.Bool // of the right version
	closed    atomic.Bool
}

func newDriver(pool *pgxpool.Pool, given []Option) *driver {
	d := &driver{options: options{schemaName: defaultSchema}, pool: pool, extraConn: semaphore.NewWeighted(1)}
	for _, option := range given {
		option(d)
	}
	d.schema = pgx.Identifier{d.schemaName}.Sanitize()
	return d
}

// qualify puts the schema in place of each "lastword." in sql.
func (d *driver) qualify(sql string) string {
	if d.schemaName == defaultSchema {
		return sql
	}
	return strings.ReplaceAll(sql, "lastword.", d.schema+".")
}

func (d *driver) Close() error {
	d.vacuumer.wait()
	d.closed.Store(true)
	return nil
}

// wrap says that an error is from PostgreSQL, and marks those that no retry will cure.
func (d *driver) wrap(err error) error {
	const undefinedTable, protocolViolation = "42P01", "08P01"
	switch {
	case err == nil:
		return nil
	case errors.Is(err, puddle.ErrClosedPool):
		return fmt.Errorf("%w: %w", storage.ErrClosed, err)
	case sqlState(err) == undefinedTable && d.hasTables.Load():
		return fmt.Errorf("%w: %w", storage.ErrEmptied, err)
	case sqlState(err) == protocolViolation && strings.Contains(err.Error(), "unsupported startup parameter"):
		return fmt.Errorf("postgres: %w; PgBouncer refuses that setting, so take it out of the URL, "+
			"and use pgstore.Isolation for the isolation level or ALTER ROLE ... SET for any other", err)
	}
	return fmt.Errorf("postgres: %w", err)
}
