package pgstore

import (
	"context"

	"github.com/lastword/lastword/internal/storage"
)

// rowBytes counts a row with its index entries. The numbers are what PostgreSQL adds to each.
const rowBytes = `pg_column_size(value) + 2 * (length(handler) + length(key)) + 70 +
	CASE WHEN since IS NULL THEN 0 ELSE 10 END`

// sampleOfPages estimates the bytes of each of a namespace's tables from 4,096 to 8,192 of the pages that
// all namespaces share. With one seed and a power of two for the step, it reads the same pages each time.
const sampleOfPages = `
	WITH sample AS (
		SELECT 2 ^ floor(log(2, greatest(pg_relation_size($2::regclass) / 8192 / 4096, 1)))::float8 AS step)
	SELECT tbl::bigint, (sum(` + rowBytes + `) * (SELECT step FROM sample))::bigint
	FROM lastword.rows TABLESAMPLE SYSTEM (100 / (SELECT step FROM sample)) REPEATABLE (0)
	WHERE handler = $1 GROUP BY tbl`

// Size measures small tables whole, and large ones from a sample. It leaves out rows that wait for a vacuum.
func (d *driver) Size(ctx context.Context, namespace string, tables []*storage.Table) (total int64, _ error) {
	const smallTable = 4096 // rows
	sizes := map[uint8]int64{}
	isLarge := map[uint8]bool{}
	err := d.transact(ctx, func(p *pipeline) {
		p.exec(forbidSorting)
		p.exec(`SET LOCAL jit = off`)
		for _, table := range tables {
			scan := func(c [][]byte) {
				sizes[table.ID] = readBigint(c[0])
				isLarge[table.ID] = readBigint(c[1]) == smallTable
			}
			p.query(scan, `SELECT coalesce(sum(`+rowBytes+`), 0)::bigint, count(*) FROM (
				SELECT * FROM lastword.rows WHERE handler = $1 AND tbl = $2 ORDER BY key LIMIT $3) AS first`,
				text(namespace), tableID(table), bigint(smallTable))
		}
		scan := func(c [][]byte) {
			if id := uint8(readBigint(c[0])); isLarge[id] {
				sizes[id] = max(sizes[id], readBigint(c[1]))
			}
		}
		p.query(scan, sampleOfPages, text(namespace), text(d.schema+".rows"))
	})
	for _, size := range sizes {
		total += size
	}
	return total, err
}
