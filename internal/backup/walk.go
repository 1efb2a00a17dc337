package backup

import (
	"context"

	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
)

// Walk shows a visitor each shard as it was at one moment, and returns the greatest of their last tokens.
func Walk(ctx context.Context, shards state.Shards, visitor Visitor) (greatest storage.Token, err error) {
	// A message that is diverted or moved meanwhile could be shown in neither its own shard nor the one that
	// kept it. A restore would not read it again either, if its own shard's checkpoint had gone past it.
	checkUnchanged, err := shards.WatchDiverted(ctx)
	if err != nil {
		return 0, err
	}

	for i, ns := range shards {
		if i > 0 {
			if err := visitor.NextShard(); err != nil {
				return 0, err
			}
		}
		last, err := ns.Walk(ctx, visitor)
		if err != nil {
			return 0, state.InShard(i, len(shards), err)
		}
		greatest = max(greatest, last)
	}
	return greatest, checkUnchanged()
}
