package memstore

import (
	"context"

	"github.com/lastword/lastword/internal/storage"
)

func (d *driver) Size(_ context.Context, namespace string, tables []*storage.Table) (total int64, err error) {
	const mapEntryBytes = 64
	err = d.withSpace(namespace, func(s *space) error {
		for _, table := range tables {
			for key, row := range s.tables[table.ID] {
				total += int64(len(key) + len(row.value) + mapEntryBytes)
			}
		}
		return nil
	})
	return total, err
}
