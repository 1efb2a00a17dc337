package pgstore

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// pipeline sends statements together, unnamed and in binary. A pgx.Batch would
// follow the pool's settings, and by default prepare them, which older
// PgBouncers break.
type pipeline struct {
	driver *driver
	conn   *pgx.Conn

	batch pgconn.Batch
	scans []func(columns [][]byte)
	err   error
}

// param is a statement's parameter with its type.
type param struct {
	oid   uint32
	value any
}

func text(s string) param      { return param{pgtype.TextOID, s} }
func bytea(b []byte) param     { return param{pgtype.ByteaOID, b} }
func bigint(n int64) param     { return param{pgtype.Int8OID, n} }
func byteas(b [][]byte) param  { return param{pgtype.ByteaArrayOID, b} }
func bigints(n []int64) param  { return param{pgtype.Int8ArrayOID, n} }
func keyBytes(s string) []byte { return append([]byte{}, s...) } // a nil slice would be NULL

func readBigint(column []byte) int64 { return int64(binary.BigEndian.Uint64(column)) }

func (p *pipeline) exec(sql string, params ...param) { p.query(nil, sql, params...) }

// query queues a statement. scan is called with each row, whose columns it may keep.
func (p *pipeline) query(scan func(columns [][]byte), sql string, params ...param) {
	p.add(scan, p.driver.qualify(sql), params)
}

func (p *pipeline) add(scan func(columns [][]byte), sql string, params []param) {
	values, oids := make([][]byte, len(params)), make([]uint32, len(params))
	for i, param := range params {
		value, err := p.conn.TypeMap().Encode(param.oid, pgtype.BinaryFormatCode, param.value, []byte{})
		values[i], oids[i], p.err = value, param.oid, errors.Join(p.err, err)
	}
	allBinary := []int16{pgtype.BinaryFormatCode}
	p.batch.ExecParams(sql, values, oids, allBinary, allBinary)
	p.scans = append(p.scans, scan)
}

// send runs the queued statements in one round trip.
func (p *pipeline) send(ctx context.Context) error {
	batch, scans := p.batch, p.scans
	p.batch, p.scans = pgconn.Batch{}, nil
	if p.err != nil {
		return p.err
	}
	results, err := p.conn.PgConn().ExecBatch(ctx, &batch).ReadAll()
	if err != nil {
		return err
	}
	for i, result := range results {
		for _, columns := range result.Rows {
			if scans[i] != nil {
				scans[i](columns)
			}
		}
	}
	return nil
}

// patience is how long one replica may keep the others waiting for nothing.
const patience = "5s"

// begin queues the start of a transaction in which each statement sees all that
// was committed before it, and whose commit is on disk before it is confirmed.
// If this process freezes within it, the server ends it for the other replicas' sake.
func (p *pipeline) begin() {
	p.exec(`BEGIN ISOLATION LEVEL READ COMMITTED`)
	p.exec(`SELECT set_config('idle_in_transaction_session_timeout', $1, true)`, text(patience))
	p.exec(`SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'`)
}

// rollBack ignores failure, after which the pool drops the connection.
func (p *pipeline) rollBack(ctx context.Context) {
	const idle = 'I'
	if conn := p.conn.PgConn(); !conn.IsClosed() && conn.TxStatus() != idle {
		_ = conn.Exec(ctx, "ROLLBACK").Close()
	}
}
