package snapshot

import (
	"context"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/wire"
)

// Delete is a message that a snapshot implies. It must be settled with the
// origin rule.Implied, so that any other message at its instant outranks it.
type Delete struct {
	wire.Parsed

	// HadData says that the record was not deleted already.
	HadData bool
}

// MissingRecords calls use with a delete for each of the partition's records that the snapshot lacks.
//
// That includes those that are deleted already. Their delete then gets this snapshot's
// time, so that an update from before it cannot bring them back when it arrives late.
func (l *Load) MissingRecords(ctx context.Context, use func(Delete) error) error {
	if l.snapshot.Complete || len(l.earlier) == 0 {
		return nil
	}
	everHeld := l.snapshot.EverHeld().Key()
	for rows, err := range l.target.Namespace.Rows.Pages(ctx, storage.Prefix(format.MembersTable, everHeld)) {
		if err != nil {
			return err
		}
		keys := make([]string, len(rows))
		for i := range rows {
			keys[i] = rows[i].Key[len(everHeld):]
		}
		deletes, err := l.deletesAmong(ctx, keys)
		if err != nil {
			return err
		}
		for _, d := range deletes {
			if err := use(d); err != nil {
				return err
			}
		}
	}
	return nil
}

// deletesAmong takes some keys that the partition has had at one time or another.
func (l *Load) deletesAmong(ctx context.Context, keys []string) ([]Delete, error) {
	keys, err := l.query.NonMembers(ctx, &l.snapshot, keys)
	if err != nil {
		return nil, err
	}
	holders, err := l.holders(ctx, keys)
	if err != nil {
		return nil, err
	}

	// If a later snapshot has a record, a delete at this time matters only to history.
	var listedLater []string
	for _, key := range keys {
		if l.target.Policy.History && holders[key].At.After(l.snapshot.At) {
			listedLater = append(listedLater, key)
		}
	}
	lastComplete := l.lastCompleteBefore()
	holdersThen, err := l.holdersSince(ctx, lastComplete, listedLater)
	if err != nil {
		return nil, err
	}

	var toDelete []string
	for _, key := range keys {
		holder, isListedLater := holdersThen[key]
		if !isListedLater {
			holder = holders[key]
		}
		wasOwn := holder.Partition == l.snapshot.Partition && holder.At.Before(l.snapshot.At)
		isFirstToLack := !holder.At.Before(lastComplete)
		if wasOwn && (isFirstToLack || len(l.later) == 0) {
			toDelete = append(toDelete, key)
		}
	}
	liveAt, err := l.liveRecords(ctx, toDelete)
	deletes := make([]Delete, 0, len(toDelete))
	retention := l.target.Policy.RecordRetention
	for _, key := range toDelete {
		_, isLive := liveAt[key]
		// A delete that every snapshot renews would never grow old enough to be swept.
		isLongGone := retention > 0 && holders[key].At.Before(lastComplete.Add(-retention))
		if isLive || !isLongGone {
			deletes = append(deletes, Delete{l.snapshot.Delete(key), isLive})
		}
	}
	return deletes, err
}

// lastCompleteBefore returns the time of the partition's last complete snapshot before this one, or zero.
func (l *Load) lastCompleteBefore() time.Time {
	var at time.Time
	for _, earlier := range l.earlier {
		if earlier.Complete {
			at = earlier.At
		}
	}
	return at
}

// liveRecords returns the latest instant of each of the keys' records that has data.
func (l *Load) liveRecords(ctx context.Context, keys []string) (map[string]time.Time, error) {
	rows, err := l.target.Namespace.Rows.GetAll(ctx, format.RecordsTable, keys)
	if err != nil {
		return nil, err
	}
	liveAt := map[string]time.Time{}
	for _, row := range rows {
		record, err := format.DecodeRecord(row.Value)
		if err != nil {
			return nil, err
		}
		heads := record.Heads()
		if !heads.Exists() {
			continue
		}
		if at, latest := heads.Latest(); !latest.Deleted {
			liveAt[row.Key] = at.Time
		}
	}
	return liveAt, nil
}
