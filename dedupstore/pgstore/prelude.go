package pgstore

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// A run's savepoint would cost a round trip, as much as a simple handler does. So it stays
// in the queue, as a prelude, until the handler first uses its transaction. If that is to
// Exec a statement that the connection has seen before, both are sent together.

// sendPrelude fails the whole transaction if it fails, since there is then no savepoint to go back to.
func (t *tx) sendPrelude(ctx context.Context) error {
	if len(t.p.queued) == 0 || t.broken != nil {
		return t.broken
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	t.broken = t.send(ctx)
	return t.broken
}

// execAfterPrelude is Exec on the connection's actual transaction.
func (t *tx) execAfterPrelude(ctx context.Context, actual pgx.Tx, sql string, args []any) (tag pgconn.CommandTag, err error) {
	conn := actual.Conn()
	known, suits := preparedOn(conn.PgConn()), t.joinsExec && len(t.p.queued) > 0 && isPlain(sql, args)
	var built pgx.ExtendedQueryBuilder
	if description := known[sql].StatementDescription; suits && description != nil && ctx.Err() == nil && built.Build(conn.TypeMap(), description, args) == nil {
		t.p.queued = append(t.p.queued, statement{handlers: &handlersStatement{description, &built, &tag}})
		if err = t.p.send(ctx); err != nil {
			known[sql] = preparation{} // its table may have changed
		}
		if t.p.unfinished > 1 {
			t.broken = err
		}
		return tag, err
	}

	if err := t.sendPrelude(ctx); err != nil {
		return tag, err
	}
	const mostKnown = 128
	if _, isKnown := known[sql]; suits && (isKnown || len(known) < mostKnown) {
		if _, err := known.describe(ctx, conn.PgConn(), &statement{sql: sql}); err != nil {
			return tag, err
		}
	}
	return actual.Exec(ctx, sql, args...)
}

// handlersStatement is one whose arguments pgx has encoded.
type handlersStatement struct {
	description *pgconn.StatementDescription
	args        *pgx.ExtendedQueryBuilder
	tag         *pgconn.CommandTag
}

// isPlain is false for the name of a statement, and for arguments that are options.
func isPlain(sql string, args []any) bool {
	if len(args) == 0 {
		return false
	}
	switch args[0].(type) {
	case pgx.QueryExecMode, pgx.QueryRewriter:
		return false
	}
	return strings.Contains(sql, "$1")
}
