package pgstore

import (
	"context"
	"database/sql"
	"encoding/binary"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/stdlib"
)

// link carries statements to the server. Results are in binary form.
type link interface {
	run(ctx context.Context, statements []statement) (finished int, err error)
	state(ctx context.Context) txState
}

// txState is what a link's transaction is fit for.
type txState uint8

const (
	working txState = iota
	aborted
	ended
	reading // a result has not been read to its end
	disconnected
)

// connLink sends statements in one round trip, unnamed. A pgx.Batch would follow
// the pool's settings, and by default prepare them, which older PgBouncers break.
type connLink struct{ conn *pgx.Conn }

func (l connLink) run(ctx context.Context, statements []statement) (finished int, err error) {
	var batch pgconn.Batch
	allBinary := []int16{pgtype.BinaryFormatCode}
	for _, s := range statements {
		values, oids := make([][]byte, len(s.params)), make([]uint32, len(s.params))
		for i, param := range s.params {
			oids[i] = param.oid
			if values[i], err = l.conn.TypeMap().Encode(param.oid, pgtype.BinaryFormatCode, param.value, []byte{}); err != nil {
				return 0, err
			}
		}
		batch.ExecParams(s.sql, values, oids, allBinary, allBinary)
	}
	results, err := l.conn.PgConn().ExecBatch(ctx, &batch).ReadAll()
	for ; finished < len(results) && results[finished].Err == nil; finished++ {
		if scan := statements[finished].scan; scan != nil {
			for _, columns := range results[finished].Rows {
				scan(columns)
			}
		}
	}
	return finished, err
}

func (l connLink) state(context.Context) txState {
	switch conn := l.conn.PgConn(); {
	case conn.IsClosed():
		return disconnected
	case conn.IsBusy():
		return reading
	case conn.TxStatus() == 'E':
		return aborted
	case conn.TxStatus() == 'I':
		return ended
	}
	return working
}

// rawLink is a connLink that database/sql has on loan from the pool.
type rawLink struct{ conn *sql.Conn }

func (l rawLink) with(use func(connLink)) error {
	return l.conn.Raw(func(conn any) error {
		use(connLink{conn.(*stdlib.Conn).Conn()})
		return nil
	})
}

func (l rawLink) run(ctx context.Context, statements []statement) (finished int, err error) {
	closed := l.with(func(l connLink) { finished, err = l.run(ctx, statements) })
	return finished, errors.Join(closed, err)
}

func (l rawLink) state(ctx context.Context) txState {
	state := disconnected
	_ = l.with(func(l connLink) { state = l.state(ctx) }) // it fails only if disconnected
	return state
}

// sqlLink is a caller's transaction, of any driver. So statements go one at a
// time, and must name the types of their parameters, which are sent as text.
type sqlLink struct {
	tx    *sql.Tx
	types *pgtype.Map
}

func (l sqlLink) run(ctx context.Context, statements []statement) (finished int, err error) {
	for i := range statements {
		if err := l.runOne(ctx, &statements[i]); err != nil {
			return i, err
		}
	}
	return len(statements), nil
}

func (l sqlLink) runOne(ctx context.Context, s *statement) error {
	args := make([]any, len(s.params))
	for i, param := range s.params {
		encoded, err := l.types.Encode(param.oid, pgtype.TextFormatCode, param.value, nil)
		if args[i] = string(encoded); err != nil {
			return err
		}
	}
	if s.scan == nil {
		_, err := l.tx.ExecContext(ctx, s.sql, args...)
		return err
	}

	rows, err := l.tx.QueryContext(ctx, s.sql, args...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }() // Err reports what matters
	names, err := rows.Columns()
	for err == nil && rows.Next() {
		columns, into := make([][]byte, len(names)), make([]any, len(names))
		for i := range columns {
			into[i] = (*binaryColumn)(&columns[i])
		}
		if err = rows.Scan(into...); err == nil {
			s.scan(columns)
		}
	}
	return errors.Join(err, rows.Err())
}

// binaryColumn turns a bigint, bytea or text back into its binary form.
type binaryColumn []byte

func (c *binaryColumn) Scan(value any) error {
	switch value := value.(type) {
	case int64:
		*c = binary.BigEndian.AppendUint64(nil, uint64(value))
	case []byte:
		*c = append([]byte{}, value...)
	case string:
		*c = []byte(value)
	}
	return nil
}

func (l sqlLink) state(ctx context.Context) txState {
	if _, err := l.tx.ExecContext(ctx, "SELECT"); err != nil {
		return aborted
	}
	return working
}
