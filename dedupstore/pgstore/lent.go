package pgstore

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/lastword/lastword/dedupstore/internal/loan"
)

// lentTx is a transaction as a handler has it. Embedding passes on whatever methods pgx adds.
type lentTx struct {
	pgx.Tx
	owner  *tx
	loan   *loan.Loan
	nested bool // it is the handler's own savepoint
}

// ready says whether a statement may be run, and sends what must come before it.
func (t lentTx) ready(ctx context.Context, sql string) error {
	if err := t.loan.Allow(sql); err != nil {
		return err
	}
	return t.owner.sendPrelude(ctx)
}

func (t lentTx) Conn() *pgx.Conn                { return t.unguarded().Conn() }
func (t lentTx) LargeObjects() pgx.LargeObjects { return t.unguarded().LargeObjects() }

// unguarded is for what gets past the loan, and so needs the savepoint even if the run has already failed.
func (t lentTx) unguarded() pgx.Tx {
	if !t.loan.IsOver() {
		_ = t.owner.sendPrelude(context.Background()) // its failure fails the transaction
	}
	return t.Tx
}

func (t lentTx) Begin(ctx context.Context) (pgx.Tx, error) {
	if err := t.ready(ctx, ""); err != nil {
		return nil, err
	}
	nested, err := t.Tx.Begin(ctx)
	if err != nil {
		return nil, err
	}
	return lentTx{nested, t.owner, t.loan, true}, nil
}

func (t lentTx) Commit(ctx context.Context) error   { return t.end(ctx, "Commit", t.Tx.Commit) }
func (t lentTx) Rollback(ctx context.Context) error { return t.end(ctx, "Rollback", t.Tx.Rollback) }

func (t lentTx) end(ctx context.Context, name string, end func(context.Context) error) error {
	if err := t.loan.Check(); err != nil {
		return err
	}
	if !t.nested {
		return t.loan.Refuse(name)
	}
	return end(ctx)
}

func (t lentTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource) (int64, error) {
	if err := t.ready(ctx, ""); err != nil {
		return 0, err
	}
	copied, err := t.Tx.CopyFrom(ctx, table, columns, rows)
	return copied, t.owner.watch(err)
}

func (t lentTx) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	for _, queued := range batch.QueuedQueries {
		if err := t.ready(ctx, queued.SQL); err != nil {
			return pgx.FailedBatchResults(batch, err)
		}
	}
	return watchedBatch{t.Tx.SendBatch(ctx, batch), t.owner}
}

func (t lentTx) Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error) {
	// Exec is later given the name, which says nothing of the statement.
	if err := t.ready(ctx, sql); err != nil {
		return nil, err
	}
	description, err := t.Tx.Prepare(ctx, name, sql)
	return description, t.owner.watch(err)
}

func (t lentTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	if err := t.loan.Allow(sql); err != nil {
		return pgconn.CommandTag{}, err
	}
	tag, err := t.owner.execAfterPrelude(ctx, t.Tx, sql, args)
	return tag, t.owner.watch(err)
}

func (t lentTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	if err := t.ready(ctx, sql); err != nil {
		return pgx.FailedBatchResults(new(pgx.Batch), err).Query() // callers may use the rows regardless
	}
	rows, err := t.Tx.Query(ctx, sql, args...)
	return watchedRows{rows, t.owner}, t.owner.watch(err)
}

func (t lentTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	if err := t.ready(ctx, sql); err != nil {
		return pgx.FailedBatchResults(new(pgx.Batch), err).QueryRow()
	}
	return watchedRow{t.Tx.QueryRow(ctx, sql, args...), t.owner}
}
