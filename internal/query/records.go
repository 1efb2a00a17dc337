package query

import (
	"context"
	"fmt"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/storage"
)

// eachRecord calls use with the records that have a head, in byte order of key, until it returns false.
func (q Reader) eachRecord(ctx context.Context, span storage.Span, use func(string, *format.Record) (bool, error)) error {
	for row, err := range q.ns.Rows.Each(ctx, span) {
		if err != nil {
			return err
		}
		record, err := q.ns.LoadRecord(ctx, row, false)
		if err != nil {
			return err
		}
		if !record.Head.Exists() && len(record.Groups) == 0 { // all its runs have failed
			continue
		}
		if record.Head.LacksData() {
			return fmt.Errorf("handler %s has only a digest of record %s (see Config.DigestOnly); "+
				"read its records from the service's own database", q.ns.Name, redact.Quote(row.Key))
		}
		if more, err := use(row.Key, &record); !more || err != nil {
			return err
		}
	}
	return nil
}

// standingMessage returns what stands in a record whose data has been loaded.
func (q Reader) standingMessage(key string, record *format.Record) bus.Message {
	heads := record.Heads()
	return format.MessageOfRecord(key, &heads, &q.ns.Schema.Granularity, format.InlineData)
}

// Records calls yield with what stands in each record, deletes included, in byte
// order of key, until it returns false.
func (q Reader) Records(ctx context.Context, yield func(bus.Message) bool) error {
	return q.eachRecord(ctx, storage.Span{Table: format.RecordsTable}, func(key string, r *format.Record) (bool, error) {
		return yield(q.standingMessage(key, r)), nil
	})
}

// Record reads a key's record, which may be absent, with the data of what stands in it, or with all data.
func (q Reader) Record(ctx context.Context, key string, all bool) (format.Record, error) {
	row, err := q.ns.Rows.Get(ctx, format.RecordRef(key))
	if err != nil {
		return format.Record{}, err
	}
	return q.ns.LoadRecord(ctx, row, all)
}

// Head is the contenders of a record, or of one of its groups, with their data.
type Head struct {
	Group    string
	Messages []bus.Message
	Stands   int  // indexes Messages
	Settled  bool // the tie rule has chosen what stands
}

// Heads reads a record, and returns nothing if its key has not been seen. If it has
// groups, the first head is their merged message, and theirs follow.
func (q Reader) Heads(ctx context.Context, key string) ([]Head, error) {
	record, err := q.Record(ctx, key, true)
	if err != nil {
		return nil, err
	}
	return q.HeadsOf(key, &record), nil
}

// HeadsOf is Heads for a record that has been read with all its data.
func (q Reader) HeadsOf(key string, record *format.Record) []Head {
	if len(record.Groups) == 0 {
		if !record.Head.Exists() {
			return nil
		}
		return []Head{headOf(key, &record.Slot)}
	}
	heads := []Head{{Messages: []bus.Message{q.standingMessage(key, record)}}}
	for i := range record.Groups {
		heads = append(heads, headOf(key, &record.Groups[i]))
	}
	return heads
}

func headOf(key string, slot *format.Slot) Head {
	head := Head{Group: slot.Group, Stands: slot.Head.Stands, Settled: slot.Head.Settled}
	for i := range slot.Head.Contenders {
		head.Messages = append(head.Messages, format.MessageOf(&slot.Head.Contenders[i], key, slot.Head.Position))
	}
	return head
}
