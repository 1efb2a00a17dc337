package backup

import (
	"context"

	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
)

// Walk shows a visitor each shard as it was at one moment, and returns the greatest of their last tokens.
func Walk(ctx context.Context, shards state.Shards, visitor Visitor) (greatest storage.Token, err error) {
	// A message that was moved to a shard which had been walked, from one which had not, would be shown in neither.
	checksUnmoved := make([]func() error, len(shards))
	for i, ns := range shards {
		checksUnmoved[i], err = ns.WatchDiverted(ctx)
		if err != nil {
			return 0, state.InShard(i, len(shards), err)
		}
	}

	for i, ns := range shards {
		if i > 0 {
			if err := visitor.NextShard(); err != nil {
				return 0, err
			}
		}
		last, err := ns.Walk(ctx, visitor)
		if err == nil {
			err = checksUnmoved[i]()
		}
		if err != nil {
			return 0, state.InShard(i, len(shards), err)
		}
		greatest = max(greatest, last)
	}
	return greatest, nil
}
