package state

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
)

// A message with no key leaves its intent with a lock that is named after its ID, as that was written.
// So a copy in another spelling does not come upon the intent. That matters if a replica of format 1
// crashed with the message, because its run had an idempotency key made from its own spelling.

// format1RunsEndWithin is how long after Open a replica of format 1, which then stops, may still crash in a run.
const format1RunsEndWithin = time.Hour

// MayHaveFormat1Crashes reports whether FindFormat1Crashes has anything to do. It does no I/O.
func (ns *Namespace) MayHaveFormat1Crashes() bool {
	return ns.Schema.FromFormat1 && ns.Schema.Mode == rule.Once && !ns.format1Gone.Load()
}

// FindFormat1Crashes has entries go by the spelling of any copy that a replica of format 1 crashed with.
// The caller holds the locks of AddLocks, so the lease of such a replica has ended.
func (ns *Namespace) FindFormat1Crashes(ctx context.Context, entries []*Entry) error {
	entries = slices.DeleteFunc(slices.Clone(entries), func(e *Entry) bool { return e.Key != "" })
	if len(entries) == 0 {
		return nil
	}
	const maxLocks = 1 << 16
	expired, err := ns.Driver.Expired(ctx, ns.Location, maxLocks)
	if err != nil {
		return err
	}
	if len(expired) == 0 && time.Since(ns.openedAt) > format1RunsEndWithin {
		ns.format1Gone.Store(true)
	}

	slices.Sort(expired)
	for _, e := range entries {
		for _, spelling := range ns.spellings(e.runID(), e.idWithNumbers)[1:] {
			lock := format.FirstLock("", spelling)
			if _, isExpired := slices.BinarySearch(expired, lock); !isExpired {
				continue
			}
			if err := ns.adoptCrashedSpelling(ctx, e, lock); err != nil {
				return err
			}
		}
	}
	return nil
}

// adoptCrashedSpelling claims an expired lock only to be shown its intent, which stays where it is.
func (ns *Namespace) adoptCrashedSpelling(ctx context.Context, e *Entry, lock string) error {
	claims := []storage.Claim{{Locks: []string{lock}}}
	reply, err := ns.Rows.Exchange(ctx, &storage.Batch{Lease: time.Millisecond, Claims: claims})
	if err != nil {
		return err
	}
	switch reply.Grants[0].Status {
	case storage.Busy:
		return errors.New("another spelling of the message's ID is locked")
	case storage.Abandoned:
		crashed, err := ns.DecodeIntent(reply.Grants[0].Intent)
		if format.IsDamage(err) {
			return nil // it is reported when its lock is cleared
		}
		// A replica of format 2 runs every spelling under the canonical one.
		if crashed.crashedInFormat1 || (crashed.idWithNumbers == "" && crashed.ID == rule.CanonicalID(crashed.ID)) {
			e.crashedAs = crashed.ID
		}
		return err
	}
	return nil
}
