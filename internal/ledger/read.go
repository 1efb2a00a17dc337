package ledger

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
)

// The readers here take no locks. Each record or case is whole, but a listing
// of a running handler is not a snapshot.

func pages(ctx context.Context, driver storage.Driver, namespace string, span storage.Span) iter.Seq2[[]storage.Row, error] {
	span.Limit = 256
	return func(yield func([]storage.Row, error) bool) {
		for {
			rows, err := driver.Scan(ctx, namespace, span)
			if !yield(rows, err) || err != nil || len(rows) < span.Limit {
				return
			}
			span.From = rows[len(rows)-1].Key + "\x00"
		}
	}
}

// Records yields the standing message of each record, deletes included, in
// byte order of key.
func (l *Ledger) Records(ctx context.Context) iter.Seq2[bus.Message, error] {
	return func(yield func(bus.Message, error) bool) {
		for rows, err := range pages(ctx, l.Driver, l.Name, storage.Span{Table: recordsTable}) {
			if err != nil {
				yield(bus.Message{}, err)
				return
			}
			for _, row := range rows {
				standing, err := l.withData(ctx, row, func(value []byte) ([]rule.Contender, string, time.Time, error) {
					r, err := decodeRecord(value)
					if err != nil || !r.head.Exists() {
						return nil, "", time.Time{}, err
					}
					return []rule.Contender{*r.head.Standing()}, row.Key, r.head.Time, nil
				})
				if err != nil {
					yield(bus.Message{}, err)
					return
				}
				if len(standing) > 0 && !yield(standing[0], nil) {
					return
				}
			}
		}
	}
}

// FullCase is a case with its contenders' data.
type FullCase struct {
	*Case
	Messages []bus.Message
}

// Case reads one case. If there is none, the FullCase's Case is nil.
func (l *Ledger) Case(ctx context.Context, id string) (FullCase, error) {
	values, err := l.Driver.Get(ctx, l.Name, []storage.Ref{caseRef(id)})
	if err != nil {
		return FullCase{}, err
	}
	return l.fullCase(ctx, storage.Row{Ref: caseRef(id), Value: values[0]})
}

// Cases yields the cases of one state and kind, oldest first.
func (l *Ledger) Cases(ctx context.Context, state State, kind Kind) iter.Seq2[FullCase, error] {
	prefix := string(indexPrefix(state, kind))
	span := storage.Span{Table: caseIndexTable, From: prefix, To: prefix + "\xff"}
	return func(yield func(FullCase, error) bool) {
		for index, err := range pages(ctx, l.Driver, l.Name, span) {
			refs := make([]storage.Ref, len(index))
			for i, row := range index {
				refs[i] = caseRef(row.Key[min(indexKeyBeforeID, len(row.Key)):])
			}
			var values [][]byte
			if err == nil {
				values, err = l.Driver.Get(ctx, l.Name, refs)
			}
			if err != nil {
				yield(FullCase{}, err)
				return
			}
			for i, ref := range refs {
				c, err := l.fullCase(ctx, storage.Row{Ref: ref, Value: values[i]})
				movedOn := err == nil && (c.Case == nil || c.State != state)
				if !movedOn && (!yield(c, err) || err != nil) {
					return
				}
			}
		}
	}
}

func (l *Ledger) fullCase(ctx context.Context, row storage.Row) (c FullCase, err error) {
	c.Messages, err = l.withData(ctx, row, func(value []byte) (_ []rule.Contender, _ string, _ time.Time, err error) {
		if c.Case, err = decodeCase(row.Key, value); err != nil || c.Case == nil {
			return nil, "", time.Time{}, err
		}
		return c.Contenders, c.Key, c.Time, nil
	})
	return c, err
}

// contendersDecoder returns the contenders in a row, with their key and time.
type contendersDecoder func(value []byte) ([]rule.Contender, string, time.Time, error)

// withData loads the messages in a row. If a commit has meanwhile removed a
// data row, it starts again from what the row has become.
func (l *Ledger) withData(ctx context.Context, row storage.Row, decode contendersDecoder) ([]bus.Message, error) {
	for {
		contenders, key, at, err := decode(row.Value)
		if err != nil {
			return nil, err
		}
		messages, missing, err := l.loadData(ctx, contenders, key, at)
		if !missing {
			return messages, err
		}
		values, getErr := l.Driver.Get(ctx, l.Name, []storage.Ref{row.Ref})
		if getErr != nil {
			return nil, getErr
		}
		if slices.Equal(values[0], row.Value) {
			return nil, err
		}
		row.Value = values[0]
	}
}

func (l *Ledger) loadData(ctx context.Context, contenders []rule.Contender, key string, at time.Time) (_ []bus.Message, missing bool, _ error) {
	messages := make([]bus.Message, len(contenders))
	for i := range contenders {
		messages[i] = messageOf(&contenders[i], key, at)
		if contenders[i].DataRow == "" {
			continue
		}
		values, err := l.Driver.Get(ctx, l.Name, []storage.Ref{dataRef(contenders[i].DataRow)})
		if err != nil {
			return nil, false, err
		}
		if messages[i].Data, err = decodeData(values[0]); err != nil {
			return nil, values[0] == nil, err
		}
	}
	return messages, false, nil
}
