package replay

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/engine"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/query"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/state"
)

var (
	// ErrNoHandler means that no handler of that name has ever started on the store.
	ErrNoHandler = state.ErrNoHandler // "the store has no such handler"

	// ErrNoHistory means that the handler last started without Config.History.
	ErrNoHistory = query.ErrNoHistory // "the handler keeps no history"

	// ErrSnapshotIncomplete means that a [Snapshot] is being loaded, or was interrupted.
	ErrSnapshotIncomplete = errors.New("a snapshot is incomplete")
)

// Records yields what stands in each of a handler's records, in byte order of key.
// A deleted record is its delete. One with groups of fields is their merged data,
// under the stamps of the latest.
//
// It reads a page at a time, so a running handler's records are not all of one
// moment. An error ends it, such as that of a shard that is down.
func Records(ctx context.Context, store *dedupstore.Store, handler string) iter.Seq2[bus.Message, error] {
	return readRecords(ctx, store, handler, keyOfMessage, func(q query.Reader, yield func(bus.Message) bool) error {
		return q.Records(ctx, yield)
	})
}

// RecordsAt is [Records] as they were at a time, given every message that has
// arrived since. It needs handler.Config.History. It fails for a handler that orders by
// version, whose messages' times do not say when they took effect.
func RecordsAt(
	ctx context.Context, store *dedupstore.Store, handler string, at time.Time,
) iter.Seq2[bus.Message, error] {
	return readRecords(ctx, store, handler, keyOfMessage, func(q query.Reader, yield func(bus.Message) bool) error {
		if q.OrdersByVersion() {
			return fmt.Errorf("handler %s orders by version, so its records have no state as of a time; "+
				"read its history instead", handler)
		}
		var latest *bus.Message // of the current key's versions up to that time
		more := true
		err := q.Versions(ctx, "", func(v query.Version) bool {
			if latest != nil && latest.Key != v.Key {
				more = yield(*latest)
				latest = nil
			}
			if !v.Time.After(at) {
				latest = &v.Message
			}
			return more
		})
		if latest != nil && more && err == nil {
			yield(*latest)
		}
		return err
	})
}

// Version is a record for as long as its content stayed the same.
type Version struct {
	// Message is the first with that content. It is valid from its Time,
	// or from its Version if the handler orders by version.
	bus.Message

	// ValidTo is when the next version starts, or zero for the current one.
	// If the handler orders by version it is always zero, and ValidToVersion takes its place.
	ValidTo        time.Time
	ValidToVersion bus.Version
}

// IsCurrent reports whether the version is its record's last.
func (v Version) IsCurrent() bool { return v.ValidTo.IsZero() && v.ValidToVersion.IsZero() }

// History yields the versions of each record, deletes included, by key and then by
// time or version: a type 2 slowly changing dimension. It needs handler.Config.History.
//
// Of the messages at a past instant, the content that a reviewer or the tie rule chose counts,
// or else the greatest contender, so neither order nor repeats make a difference. At a
// record's latest instant, what stands counts.
func History(ctx context.Context, store *dedupstore.Store, handler string) iter.Seq2[Version, error] {
	return readRecords(ctx, store, handler, keyOfVersion, func(q query.Reader, yield func(Version) bool) error {
		var current *query.Version // whose end is not yet known
		more := true
		err := q.Versions(ctx, "", func(next query.Version) bool {
			switch {
			case current == nil:
			case current.Key != next.Key:
				more = yield(Version{Message: current.Message})
			case current.Content != next.Content:
				end := format.PositionOf(&next.Message)
				more = yield(Version{Message: current.Message, ValidTo: end.Time, ValidToVersion: next.Version})
			default:
				return true
			}
			current = &next
			return more
		})
		if current != nil && more && err == nil {
			yield(Version{Message: current.Message})
		}
		return err
	})
}

func keyOfMessage(m bus.Message) string { return m.Key }
func keyOfVersion(v Version) string     { return v.Key }

// readRecords makes an iterator of a function that reads a handler's records. It fails if a
// snapshot is incomplete before the reading, or after it, since one may have begun meanwhile.
func readRecords[T any](
	ctx context.Context, store *dedupstore.Store, handler string, keyOf func(T) string, each readFunc[T],
) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		stopped := false
		read := func() error {
			ns, err := findRecords(ctx, store, handler)
			if err != nil {
				return err
			}
			shards, err := ns.Shards(ctx)
			if err != nil {
				return err
			}
			for _, shard := range shards {
				engine.RunStranded(ctx, shard)
			}
			if err := checkSnapshotsComplete(ctx, shards); err != nil {
				return err
			}
			err = readMerged(shards, each, keyOf, func(value T) bool {
				stopped = !yield(value, nil)
				return !stopped
			})
			if err != nil || stopped {
				return err
			}
			return checkSnapshotsComplete(ctx, shards)
		}
		if err := read(); err != nil && !stopped {
			var none T
			yield(none, err)
		}
	}
}

// findRecords returns the state of a handler that keeps records.
func findRecords(ctx context.Context, store *dedupstore.Store, handler string) (*state.Namespace, error) {
	ns, err := findHandler(ctx, store, handler)
	if err == nil && !ns.Schema.Mode.KeepsRecords() {
		return nil, fmt.Errorf("handler %s is in mode Once, which keeps no records", handler)
	}
	return ns, err
}

func checkSnapshotsComplete(ctx context.Context, shards state.Shards) error {
	for _, ns := range shards {
		unfinished, err := query.New(ns).UnfinishedSnapshots(ctx)
		if err != nil {
			return err
		}
		if len(unfinished) > 0 {
			return fmt.Errorf(
				"%w: that of partition %s at %s is being loaded, or was interrupted; run it again, or a later one",
				ErrSnapshotIncomplete, redact.Quote(unfinished[0].Partition), unfinished[0].At.Format(time.RFC3339Nano))
		}
	}
	return nil
}
