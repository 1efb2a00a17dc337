package erase

import (
	"cmp"
	"context"
	"errors"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
)

// A key's own shard has nearly all of its data. Another may have a message that was emitted under the key,
// an invalid envelope that spells it, or a case whose message a reviewer has given the key.
// It may also keep messages that came while the key's shard was down. Those are erased only once they have been moved.

// ForgetInShards is Forget for all the shards of the handler that ns is a shard of.
// If the key's own shard is up, it erases all that it can before it returns the errors of the others.
func ForgetInShards(
	ctx context.Context, ns *state.Namespace, key string, through bus.Version,
	editorOf func(*state.Namespace) state.Editor,
) (Result, error) {
	home, err := ns.FindShardOf(ctx, key, "")
	if err != nil {
		return Result{}, err
	}
	divertedErr := checkNoneDiverted(ctx, home)
	own := newEraser(home, key, through, editorOf(home))
	result, err := own.forget(ctx)
	if err != nil {
		return result, err
	}

	var errs []error
	for i := range ns.Schema.ShardCount() {
		if i == home.Shard {
			continue
		}
		shard, err := ns.FindShard(ctx, i)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		other := newEraser(shard, key, through, editorOf(shard))
		other.tombstone = own.tombstone
		other.lastForgotten = own.lastForgotten
		errs = append(errs, state.InShard(i, ns.Schema.ShardCount(), other.eraseAwayFromHome(ctx)))
		result.Cases += other.result.Cases
		result.Unpublished += other.result.Unpublished
		result.Undecided += other.result.Undecided
	}
	return result, cmp.Or(errors.Join(errs...), divertedErr)
}

func checkNoneDiverted(ctx context.Context, ns *state.Namespace) error {
	shards, err := ns.Shards(ctx)
	if err != nil {
		return err
	}
	return shards.CheckNoneDiverted(ctx)
}

// eraseAwayFromHome is for a shard that does not have the key's record, and gets no tombstone.
func (e *eraser) eraseAwayFromHome(ctx context.Context) error {
	// Without the lock, whoever publishes could turn an erased message into an undeliverable case.
	err := e.edit(ctx, state.LockSet{Locks: []string{format.EmittedLock}}, func(s *state.WriteSet) error {
		cases, err := e.findCases(ctx)
		if err != nil {
			return err
		}
		e.chooseCases(cases)
		unsent, err := e.findUnsent(ctx)
		for i := range unsent {
			s.Sent(&unsent[i])
		}
		e.result.Unpublished = len(unsent)
		return err
	})
	if err != nil {
		return err
	}
	return inOrder(ctx, e.eraseCases, e.eraseEnvelopes, e.eraseAnnouncements, e.purgeIntents)
}
