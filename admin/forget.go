package admin

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/erase"
	"github.com/lastword/lastword/internal/lock"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
)

// ForgetResult is what [Forget] has erased.
type ForgetResult struct {
	// Through is the latest submission time that the tombstone covers: now, or the
	// record's own time if that is later. If a fast clock stamped that, updates that are
	// really made from now on are handled as usual.
	Through time.Time

	// Version is the latest version that the tombstone covers, for a handler that orders by version.
	// It is zero if the key has had none. Only then does Through count.
	Version bus.Version

	// Record reports whether a record was stored under the key.
	Record bool

	// These count what was erased: cases in any state, versions in the record's history, results
	// of Message.SetResult, and emitted messages and double-checks that were not yet published.
	Cases, Versions, Results, Unpublished int

	// Waiting counts the erased messages that waited in the store for a retry. In modes Once and Every those
	// must still run, and StillWaiting counts them instead. Each keeps its data until it has settled.
	Waiting, StillWaiting int

	// Undecided counts the invalid cases that remain although they may hold some of the key's data.
	// Retry or dismiss those that [UndecidedCases] lists, and forget the key again.
	// One that was dismissed before must first be reopened.
	Undecided int
}

// Forget erases a key's data from a handler's heads, cases, history, results, last errors, waiting messages
// and outbox. It leaves a tombstone, also for a key that it finds nothing under.
//
// Whatever was submitted for the key until then, or has been erased, is afterwards
// stale or a duplicate, and is not stored, so a replay cannot bring it back. Later
// messages are handled as usual. In mode Once, a command that is new, or waits for
// a retry, still runs. So does such an event in mode Every, without changing the record.
//
// A case that may hold the key's data among other keys' remains: check [ForgetResult.Undecided].
// The key itself remains, and so do its marks, which have IDs and digests. The handler
// is not called: what it has stored elsewhere is yours to delete. Forget waits for a
// run on the key that is under way. After an error, call it again to finish.
// That includes a shard being down, since any may have an invalid or emitted message with the key's data.
//
// For an idempotency.Middleware, the key is a caller's scope, and its responses are erased. Forget does
// not wait for a request that is running. That deletes its own response, which is never replayed.
//
// For a handler that orders by version, what stays out is every version up to the latest that
// the key has had, whatever its time, and whatever a broker had stored by then. If the key has
// had none, a message's time counts instead, if it has one. See also [ForgetThrough].
func Forget(ctx context.Context, store *dedupstore.Store, handler, key string) (ForgetResult, error) {
	return ForgetThrough(ctx, store, handler, key, bus.Version{})
}

// ForgetThrough is [Forget] for a handler that orders by version, and may not have seen the key's
// last. It also keeps out every version up to through, which is usually the one that the source has now.
func ForgetThrough(
	ctx context.Context, store *dedupstore.Store, handler, key string, through bus.Version,
) (ForgetResult, error) {
	if strings.TrimSpace(key) == "" {
		return ForgetResult{}, errors.New("the key to forget is empty")
	}
	if err := (bus.Message{Key: key}).CheckLimits(); err != nil {
		return ForgetResult{}, err
	}
	driver, err := driverOf(store)
	if err != nil {
		return ForgetResult{}, err
	}
	ns, err := state.FindAnyShard(ctx, driver, handler)
	if err != nil {
		return ForgetResult{}, err
	}
	if !through.IsZero() && !ns.Schema.ByVersion {
		return ForgetResult{}, fmt.Errorf("handler %s does not order by version, so it cannot forget through one", handler)
	}
	editorOf := func(shard *state.Namespace) state.Editor { return lock.ForOperator(shard).Edit }
	erased, err := erase.ForgetInShards(ctx, ns, key, through, editorOf)
	return ForgetResult(erased), err
}

// UndecidedCases is called after [Forget], and returns the IDs of the cases that [ForgetResult.Undecided] counts.
//
// Each keeps an envelope that spells the key, and whose own key could not be read or that was given to a Map.
// Forget leaves such a case while its message could still run, since that may be the only copy of another key's.
func UndecidedCases(ctx context.Context, store *dedupstore.Store, handler, key string) ([]string, error) {
	shards, err := findShards(ctx, store, handler)
	if err != nil {
		return nil, err
	}
	var all []string
	for _, ns := range shards {
		ids, err := erase.Undecided(ctx, ns, key)
		if err != nil {
			return nil, err
		}
		all = append(all, ids...)
	}
	return all, nil
}

// Scrub rewrites an SQLite store's file without its free space, in which the bytes of what has
// been deleted remain. All writes to the file wait meanwhile, and a service's own tables in it
// may get new rowids. For other stores, whose servers own their files, it returns an error that
// wraps [errors.ErrUnsupported].
func Scrub(ctx context.Context, store *dedupstore.Store) error {
	driver, err := driverOf(store)
	if err != nil {
		return err
	}
	scrubber, ok := driver.(storage.Scrubber)
	if !ok {
		return fmt.Errorf("only an SQLite store can be scrubbed: %w", errors.ErrUnsupported)
	}
	return scrubber.Scrub(ctx)
}
