package sqlitestore

import (
	"context"

	"github.com/lastword/lastword/internal/storage"
)

// sumOfSample adds up the rows whose scrambled rowid is below ?3, out of ?4. The index has the rowids,
// so no other row is read. A row's key is also in that index, and the numbers are what SQLite adds to each.
const sumOfSample = `
	SELECT coalesce(sum(
		length(value) + 2 * (length(handler) + length(key)) + 30 + iif(since IS NULL, 0, length(handler) + 20)), 0)
	FROM lastword_rows WHERE handler = ?1 AND tbl = ?2 AND rowid % ?4 * 618034 % ?4 < ?3`

// Size measures a few thousand rows of each table. They are the same ones each time, so the estimate is steady.
func (d *driver) Size(ctx context.Context, namespace string, tables []*storage.Table) (total int64, _ error) {
	const sampleRows, prime = 4096, 1_000_003
	spans := make([]storage.Span, len(tables))
	for i, table := range tables {
		spans[i].Table = table
	}
	counts, err := d.Count(ctx, namespace, spans)
	if err != nil {
		return 0, err
	}
	for i, count := range counts {
		if count == 0 {
			continue
		}
		share := min(1+prime*sampleRows/int64(count), prime)
		var bytes int64
		err := d.do(ctx, func() error {
			return d.readers.QueryRowContext(ctx, sumOfSample, namespace, tables[i].ID, share, prime).Scan(&bytes)
		})
		if err != nil {
			return 0, err
		}
		total += int64(float64(bytes) * prime / float64(share))
	}
	return total, nil
}
