package state

import (
	"context"
	"slices"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
)

// Marks is like Mark for many IDs. It takes a row that is damaged to be absent.
func (ns *Namespace) Marks(ctx context.Context, ids []string) ([]format.IDRow, error) {
	var refs []storage.Ref
	for _, id := range ids {
		for _, spelling := range ns.spellings(id, id) {
			refs = append(refs, format.MarkRef(spelling))
		}
	}
	values := map[storage.Ref][]byte{}
	for page := range slices.Chunk(refs, storage.PageSize) {
		found, err := ns.Get(ctx, page)
		if err != nil {
			return nil, err
		}
		for i, ref := range page {
			values[ref] = found[i]
		}
	}
	marks := make([]format.IDRow, len(ids))
	for i, id := range ids {
		row, _, err := findIDRow(ns.spellings(id, id), rule.Digest{}, func(ref storage.Ref) []byte { return values[ref] })
		if err == nil {
			marks[i] = row
		} else if !format.IsDamage(err) {
			return nil, err
		}
	}
	return marks, nil
}
