package pgstore

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"slices"
	"sync"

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

// connLink sends statements in one round trip. A pgx.Batch would by default prepare
// them all, which older PgBouncers break.
type connLink struct {
	conn     *pgx.Conn
	prepares bool
}

const usualBytes = 32 << 10 // of a statement's parameters

var buffers = sync.Pool{New: func() any { return new([usualBytes]byte) }}

var allBinary = []int16{pgtype.BinaryFormatCode}

func (l connLink) run(ctx context.Context, statements []statement) (finished int, err error) {
	if l.prepares && indexOf(statements, begins) >= 0 {
		preparedOn(l.conn.PgConn()).forgetOld()
	}
	if next := 1 + indexOf(statements, restoresRole); next > 0 && slices.ContainsFunc(statements[next:], l.mustPrepare) {
		if finished, err = l.run(ctx, statements[:next]); err != nil {
			return finished, err
		}
		finished, err = l.run(ctx, statements[next:])
		return next + finished, err
	}

	conn, batch := l.conn.PgConn(), new(pgconn.Batch)
	if err := l.fill(ctx, batch, statements); err != nil {
		return 0, err
	}
	results := conn.ExecBatch(ctx, batch)
	for ; results.NextResult(); finished++ {
		rows := results.ResultReader()
		for scan := statements[finished].scan; scan != nil && rows.NextRow(); {
			columns := rows.Values()
			for i := range columns {
				columns[i] = bytes.Clone(columns[i])
			}
			scan(columns)
		}
		tag, err := rows.Close()
		if err != nil {
			break
		}
		if h := statements[finished].handlers; h != nil {
			*h.tag = tag
		}
	}
	if err = results.Close(); err != nil {
		preparedOn(conn).forgetIfDeallocated(err)
	}
	return finished, err
}

func indexOf(statements []statement, p purpose) int {
	return slices.IndexFunc(statements, func(s statement) bool { return s.purpose == p })
}

func (l connLink) wantsPrepared(s *statement) bool {
	return l.prepares && s.handlers == nil && s.purpose != ends
}

func (l connLink) mustPrepare(s statement) bool {
	return l.wantsPrepared(&s) && preparedOn(l.conn.PgConn())[s.sql].StatementDescription == nil
}

func (l connLink) fill(ctx context.Context, batch *pgconn.Batch, statements []statement) error {
	buffer := buffers.Get().(*[usualBytes]byte)
	defer buffers.Put(buffer)
	conn, encoded, values := l.conn.PgConn(), buffer[:], make([][]byte, 0, 9)
	for i := range statements {
		s := &statements[i]
		if h := s.handlers; h != nil {
			batch.ExecStatement(h.description, h.args.ParamValues, h.args.ParamFormats, h.args.ResultFormats)
			continue
		}
		encoded, values = encoded[:0], values[:0]
		for _, param := range s.params {
			more, err := param.appendBinary(encoded, l.conn.TypeMap())
			if err != nil {
				return err
			}
			if values = append(values, nil); more != nil { // or else it is NULL
				values[len(values)-1], encoded = more[len(encoded):], more
			}
		}
		if !l.wantsPrepared(s) {
			batch.ExecParams(s.sql, values, s.oids(), allBinary, allBinary)
			continue
		}
		description, err := preparedOn(conn).describe(ctx, conn, s)
		if err != nil {
			return err
		}
		batch.ExecStatement(description, values, allBinary, allBinary)
	}
	return nil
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
type rawLink struct {
	conn     *sql.Conn
	prepares bool
}

func (l rawLink) with(use func(connLink)) error {
	return l.conn.Raw(func(conn any) error {
		use(connLink{conn.(*stdlib.Conn).Conn(), l.prepares})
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
		encoded, err := l.types.Encode(param.oid, pgtype.TextFormatCode, param.value(), nil)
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
