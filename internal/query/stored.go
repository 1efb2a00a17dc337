package query

import (
	"context"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
)

// These read the messages that wait in the store for their retry. One that is damaged is left
// out, since the replica that finds it due opens a case for it.

// storedPageSize is small because each row has a whole message.
const storedPageSize = 32

func storedMessages(limit int) storage.Span {
	span := format.WaitingSpan()
	span.Limit = limit
	return span
}

func divertedMessages(limit int) storage.Span {
	span := format.AllDivertedSpan()
	span.Limit = limit
	return span
}

// diverted returns up to limit wanted messages, of the first that this shard keeps for others which were down.
// They are due as soon as their shard is back.
func (q Reader) diverted(ctx context.Context, limit int, isWanted func(*Retrying) bool) (found []Retrying, _ error) {
	const maxRows, maxBytes = 1000, 8 << 20 // for each other shard
	now := time.Now()
	for shard := range q.ns.Schema.ShardCount() {
		if shard == q.ns.Shard {
			continue
		}
		rows, err := q.ns.LoadDiverted(ctx, shard, maxRows, maxBytes)
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			for _, entry := range row.Entries {
				m := Retrying{Retrying: format.Retrying{ID: entry.ID, Key: entry.Key}, NextTry: now, Stored: true}
				if isWanted(&m) && len(found) < limit {
					found = append(found, m)
				}
			}
		}
	}
	return found, nil
}

// listStored returns the entries of the stored messages that are due first.
func (q Reader) listStored(ctx context.Context, limit int) (listed []format.WaitingDue, _ error) {
	span := format.WaitingDueSpan()
	span.Limit = limit
	rows, err := q.ns.Rows.Scan(ctx, span)
	for _, row := range rows {
		entry, err := format.DecodeWaitingDue(row)
		if err != nil && !format.IsDamage(err) {
			return nil, err
		}
		if entry.Name != "" {
			listed = append(listed, entry)
		}
	}
	return listed, err
}

// firstStored returns up to limit stored messages, the one that is due first at the front.
func (q Reader) firstStored(ctx context.Context, limit int) (found []Retrying, _ error) {
	listed, err := q.listStored(ctx, limit)
	if err != nil {
		return nil, err
	}
	for page := range slices.Chunk(listed, storedPageSize) {
		keys := make([]string, len(page))
		for i := range page {
			keys[i] = format.WaitingRef(page[i].Name).Key
		}
		rows, err := q.ns.Rows.GetAll(ctx, format.WaitingTable, keys)
		if err != nil {
			return nil, err
		}
		messages, err := q.decodeStored(rows)
		if err != nil {
			return nil, err
		}
		found = append(found, messages...)
	}
	return found, q.addAttempts(ctx, found)
}

// StoredWithKey returns up to limit stored messages that have a key, in the order that they are due.
func (q Reader) StoredWithKey(ctx context.Context, key string, limit int) ([]Retrying, error) {
	return q.searchStored(ctx, format.WaitingOfKeySpan(key), limit, func(m *Retrying) bool { return m.Key == key })
}

// StoredWithID returns the stored message that has an ID, if it finds one. Nothing lists them by ID, so it searches.
func (q Reader) StoredWithID(ctx context.Context, id string) ([]Retrying, error) {
	id = rule.CanonicalID(id)
	return q.searchStored(ctx, format.WaitingSpan(), 1, func(m *Retrying) bool { return rule.CanonicalID(m.ID) == id })
}

// searchStored gives up when it has read 32 MiB.
func (q Reader) searchStored(
	ctx context.Context, span storage.Span, limit int, isWanted func(*Retrying) bool,
) (found []Retrying, _ error) {
	const maxBytes = 32 << 20
	var bytes int
	for rows, err := range q.ns.Rows.Pages(ctx, span) {
		if err != nil {
			return nil, err
		}
		messages, err := q.decodeStored(rows)
		if err != nil {
			return nil, err
		}
		found = append(found, slices.DeleteFunc(messages, func(m Retrying) bool { return !isWanted(&m) })...)
		for _, row := range rows {
			bytes += len(row.Value)
		}
		if len(found) >= limit || bytes > maxBytes {
			break
		}
	}
	found = soonest(found, limit)
	if err := q.addAttempts(ctx, found); err != nil {
		return nil, err
	}
	diverted, err := q.diverted(ctx, limit-len(found), isWanted)
	return append(found, diverted...), err
}

func (q Reader) decodeStored(rows []storage.Row) (messages []Retrying, _ error) {
	for _, row := range rows {
		if row.Value == nil { // it has settled since it was listed
			continue
		}
		w, err := q.ns.DecodeWaiting(row)
		if format.IsDamage(err) {
			continue
		}
		if err != nil {
			return nil, err
		}
		listed := format.Retrying{ID: w.Entry.ID, Key: w.Entry.Key}
		messages = append(messages, Retrying{Retrying: listed, NextTry: w.Due, Stored: true})
	}
	return messages, nil
}

func (q Reader) addAttempts(ctx context.Context, messages []Retrying) error {
	ids := make([]string, len(messages))
	for i := range messages {
		ids[i] = messages[i].ID
	}
	marks, err := q.ns.Marks(ctx, ids)
	for i := range marks {
		messages[i].Attempts = marks[i].Attempts
	}
	return err
}

// firstDue returns when the first stored message is due, or zero if there is none.
func (q Reader) firstDue(ctx context.Context) (time.Time, error) {
	listed, err := q.listStored(ctx, 1)
	if len(listed) == 0 {
		return time.Time{}, err
	}
	return listed[0].Due, nil
}
