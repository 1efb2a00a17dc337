package pgstore

import (
	"context"
	"time"

	"github.com/lastword/lastword/internal/storage"
)

// lookUp selects a column of the row that w names. As a subquery it is a probe
// of the index, where a join might scan a table that has outgrown its statistics.
func lookUp(column string) string {
	return `(SELECT ` + column + ` FROM lastword.rows WHERE handler = $1 AND tbl = w.tbl AND key = w.key)`
}

// wantedRows hides the arrays' lengths in subqueries. A plan for three rows would look cheaper
// than one for any number, and the server would make it anew for each run of a prepared statement.
const wantedRows = `unnest((SELECT $2::bigint[]), (SELECT $3::bytea[])) WITH ORDINALITY AS w (tbl, key, n)`

func refParams(namespace param, refs []storage.Ref) []param {
	tables, keys := make([]int64, len(refs)), make([][]byte, len(refs))
	for i, ref := range refs {
		tables[i], keys[i] = int64(ref.Table.ID), keyBytes(ref.Key)
	}
	return append(make([]param, 0, 4), namespace, bigints(tables), byteas(keys))
}

// queueRows returns values that are filled in when p is sent.
func queueRows(p *pipeline, namespace param, refs []storage.Ref) [][]byte {
	values := make([][]byte, len(refs))
	if len(refs) > 0 {
		p.query(func(c [][]byte) { values[readBigint(c[0])-1] = c[1] }, `SELECT n, `+lookUp("value")+` FROM `+wantedRows, refParams(namespace, refs)...)
	}
	return values
}

func queueWrites(p *pipeline, namespace param, writes []storage.Write) {
	const replacing = ` ON CONFLICT (handler, tbl, key) DO UPDATE SET since = excluded.since, value = excluded.value`
	if len(writes) == 2 && writes[0].Value != nil && writes[1].Value != nil { // a mark and a record, which is usual, and much cheaper without arrays
		params := append(make([]param, 0, 9), namespace)
		for i := range writes {
			w := &writes[i]
			params = append(params, bigint(int64(w.Table.ID)), key(w.Key), bigint(w.Since), bytea(w.Value))
		}
		p.exec(`INSERT INTO lastword.rows VALUES ($1::text, $2::bigint, $3::bytea, nullif($4::bigint, 0), $5::bytea),
			($1, $6::bigint, $7::bytea, nullif($8::bigint, 0), $9::bytea)`+replacing, params...)
		return
	}

	var puts, deletes struct {
		tables, since []int64
		keys, values  [][]byte
	}
	for _, w := range writes {
		list := &puts
		if w.Value == nil {
			list = &deletes
		}
		list.tables, list.since = append(list.tables, int64(w.Table.ID)), append(list.since, w.Since)
		list.keys, list.values = append(list.keys, keyBytes(w.Key)), append(list.values, w.Value)
	}
	if len(puts.keys) > 0 {
		p.exec(`
			INSERT INTO lastword.rows SELECT $1::text, tbl, key, nullif(since, 0), value
			FROM unnest($2::bigint[], $3::bytea[], $4::bigint[], $5::bytea[]) AS w (tbl, key, since, value)`+replacing,
			namespace, bigints(puts.tables), byteas(puts.keys), bigints(puts.since), byteas(puts.values))
	}
	if len(deletes.keys) > 0 {
		p.exec(`DELETE FROM lastword.rows WHERE ctid = ANY(ARRAY(SELECT `+lookUp("ctid")+` FROM unnest($2::bigint[], $3::bytea[]) AS w (tbl, key)))`,
			namespace, bigints(deletes.tables), byteas(deletes.keys))
	}
}

// once runs what queue adds, in a transaction. With no tables it finds nothing, and makes none.
func (d *driver) once(ctx context.Context, queue func(*pipeline)) error {
	return d.withConn(ctx, func(p *pipeline) error {
		p.begin()
		if !d.hasTables.Load() {
			if found, err := d.findTables(ctx, p); !found {
				return err
			}
		}
		queue(p)
		p.exec("COMMIT")
		return p.send(ctx)
	})
}

func (d *driver) Get(ctx context.Context, namespace string, refs []storage.Ref) ([][]byte, error) {
	values := make([][]byte, len(refs))
	if len(refs) == 0 {
		return values, nil
	}
	err := d.once(ctx, func(p *pipeline) { values = queueRows(p, text(namespace), refs) })
	return values, err
}

const fromSpan = `FROM lastword.rows WHERE handler = $1 AND tbl = $2 AND key >= $3 AND ($4 = '' OR key < $4)`

func spanParams(namespace string, span storage.Span) []param {
	return []param{text(namespace), bigint(int64(span.Table.ID)), key(span.From), key(span.To)}
}

// Count has to visit each row that has yet to be vacuumed, so it does stop.
func (d *driver) Count(ctx context.Context, namespace string, spans []storage.Span) ([]int, error) {
	counts := make([]int, len(spans))
	return counts, d.once(ctx, func(p *pipeline) {
		// Only a scan of the index stops at the limit, and the statistics mix all tables.
		p.exec(`SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true), set_config('jit', 'off', true)`)
		for i, span := range spans {
			p.query(func(c [][]byte) { counts[i] = int(readBigint(c[0])) }, `SELECT count(*) FROM (SELECT `+fromSpan+` LIMIT nullif($5, 0)) AS counted`,
				append(spanParams(namespace, span), bigint(int64(span.Limit)))...)
		}
	})
}

func (d *driver) Scan(ctx context.Context, namespace string, span storage.Span) (rows []storage.Row, err error) {
	err = d.once(ctx, func(p *pipeline) {
		// Sorting is forbidden because, on statistics from before a load, the
		// planner would sort the whole table again for every page.
		p.exec(`SET LOCAL enable_sort = off`)
		p.query(func(c [][]byte) {
			rows = append(rows, storage.Row{Ref: storage.Ref{Table: span.Table, Key: string(c[0])}, Value: c[1]})
		}, `SELECT key, value `+fromSpan+` ORDER BY key LIMIT $5`, append(spanParams(namespace, span), bigint(int64(span.Limit)))...)
	})
	return rows, err
}

// Sweep skips rows that are being written, so it never waits, and cannot deadlock with an exchange.
func (d *driver) Sweep(ctx context.Context, namespace string, t *storage.Table, before time.Time, limit int) (more bool, err error) {
	deleted := 0
	err = d.once(ctx, func(p *pipeline) {
		p.exec(`SET LOCAL enable_sort = off`)
		p.query(func([][]byte) { deleted++ }, `
			DELETE FROM lastword.rows WHERE ctid = ANY(ARRAY(
				SELECT ctid FROM lastword.rows WHERE handler = $1 AND tbl = $2 AND since < $3 ORDER BY since LIMIT $4 FOR UPDATE SKIP LOCKED))
			RETURNING true`,
			text(namespace), bigint(int64(t.ID)), bigint(before.Unix()), bigint(int64(limit)))
	})
	return deleted == limit, err
}

func (d *driver) Expired(ctx context.Context, namespace string, limit int) (names []string, err error) {
	err = d.once(ctx, func(p *pipeline) {
		p.query(func(c [][]byte) { names = append(names, string(c[0])) },
			`SELECT name FROM lastword.locks WHERE handler = $1 AND expires <= `+microsNow+` LIMIT $2`, text(namespace), bigint(int64(limit)))
	})
	return names, err
}

// Drop waits for open transactions, whose writes would outlive it, and then holds the row that every exchange locks first.
func (d *driver) Drop(ctx context.Context, namespace string, _ []*storage.Table, instead ...storage.Write) error {
	return d.once(ctx, func(p *pipeline) {
		lockNamespace(p, namespace)
		p.exec(`UPDATE lastword.handlers SET token = token + 1 WHERE handler = $1`, text(namespace))
		p.exec(`DELETE FROM lastword.rows WHERE handler = $1`, text(namespace))
		p.exec(`DELETE FROM lastword.locks WHERE handler = $1`, text(namespace))
		queueWrites(p, text(namespace), instead)
	})
}
