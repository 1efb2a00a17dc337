package migrate

import (
	"context"
	"math"
	"slices"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// neverSwept stands for a storage.Write.Since of zero where the latest of several is wanted.
const neverSwept = math.MaxInt64

// writeFilters gives each new shard the filters of the others' marks, in place of any
// earlier ones. It returns the write of the row at format.MovedMarksRef, for every shard.
func (r *resharding) writeFilters(ctx context.Context) (storage.Write, error) {
	moved := format.MovedMarks{At: r.lastToken}
	for _, target := range r.targets {
		everyRow := func(row storage.Row) ([]storage.Ref, error) { return []storage.Ref{row.Ref}, nil }
		if _, err := target.Rows.DeleteEach(ctx, format.FiltersSpan(), everyRow); err != nil {
			return storage.Write{}, err
		}
		marks, err := target.Rows.Count(ctx, storage.Span{Table: format.MarksTable})
		if err != nil {
			return storage.Write{}, err
		}
		moved.Blocks = max(moved.Blocks, marks[0]/format.MarksPerFilterBlock+1)
	}
	if len(r.targets) == 1 {
		return storage.Set(format.MovedMarksRef, nil), nil
	}

	latest := int64(1) // if there are no marks, since zero means that some are never swept
	for shard := range r.targets {
		since, err := r.writeFilter(ctx, shard, moved.Blocks)
		if err != nil {
			return storage.Write{}, err
		}
		latest = max(latest, since)
	}
	moved.Since = latest % neverSwept
	return storage.Set(format.MovedMarksRef, moved.Encode()), nil
}

// writeFilter gives the others the filter of one shard's marks, and returns when the last of those began to age.
func (r *resharding) writeFilter(ctx context.Context, shard, blocks int) (latest int64, _ error) {
	filter := make([]format.FilterBlock, blocks)
	since := make([]int64, blocks) // a block is swept with the last of its marks
	_, err := r.targets[shard].Walk(ctx, visitor{row: func(w storage.Write) error {
		if w.Table != format.MarksTable || format.ShardOfMark(w.Key, len(r.targets)) != shard {
			return nil
		}
		block := format.FilterBlockOf(w.Key, blocks)
		filter[block].Add(w.Key)
		since[block] = max(since[block], w.Since)
		if w.Since == 0 {
			since[block] = neverSwept
		}
		return nil
	}})
	if err != nil {
		return 0, err
	}

	for start := 0; start < blocks; start += maxPageRows {
		var writes []storage.Write
		for block := start; block < min(start+maxPageRows, blocks); block++ {
			if since[block] != 0 {
				w := storage.Set(format.FilterRef(shard, block), filter[block].Encode())
				w.Since = since[block] % neverSwept
				writes = append(writes, w)
			}
		}
		for _, other := range slices.Delete(slices.Clone(r.targets), shard, shard+1) {
			if err := other.Rows.Write(ctx, writes...); err != nil {
				return 0, err
			}
		}
	}
	return slices.Max(since), nil
}
