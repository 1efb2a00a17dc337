package main

import (
	"context"
	"errors"

	"github.com/lastword/lastword/internal/state"
)

// despiteGaps lets a command print what it can read while some shards are down, and then fails with their names.
func despiteGaps(ctx context.Context, command func(context.Context) error) error {
	ctx, gaps := state.AllowGaps(ctx)
	err := command(ctx)
	missing := gaps.Err("")
	if missing == nil {
		return err
	}
	if _, isSame := errors.AsType[state.Gap](err); isSame {
		err = nil
	}
	return withAdvice(errors.Join(missing, err), "So the answer is incomplete.")
}

// ifIncomplete returns text only if a command has gone on without a shard.
func ifIncomplete(ctx context.Context, text string) string {
	if state.GapsIn(ctx).Err("") == nil {
		return ""
	}
	return text
}
