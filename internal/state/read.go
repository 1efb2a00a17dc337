package state

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
)

// The reads in this file take no locks. Each record or case that they return is whole.
// They set aside a case that is damaged, and then treat it as absent.

// Mark reads an ID's row, under any of its spellings. An ID of digits may have been a JSON number.
func (ns *Namespace) Mark(ctx context.Context, id string) (format.IDRow, error) {
	spellings := ns.spellings(id, id)
	refs := make([]storage.Ref, len(spellings))
	for i, spelling := range spellings {
		refs[i] = format.MarkRef(spelling)
	}
	values, err := ns.Get(ctx, refs)
	if err != nil {
		return format.IDRow{}, err
	}
	get := func(ref storage.Ref) []byte { return values[slices.Index(refs, ref)] }
	row, _, err := findIDRow(spellings, rule.Digest{}, get)
	return row, err
}

// Due returns the IDs of the first cases on a schedule from before a time.
func (ns *Namespace) Due(ctx context.Context, schedule format.Schedule, before time.Time, limit int) ([]string, error) {
	span := schedule.Before(before)
	span.Limit = limit
	rows, err := ns.Rows.Scan(ctx, span)
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	ids := make([]string, len(rows))
	for i, row := range rows {
		ids[i] = format.UnpackCaseID(row.Key)
	}

	// A row that does not match its case would never leave the schedule, and enough of them would hide all others.
	cases, err := ns.Cases(ctx, ids)
	if err != nil {
		return nil, err
	}
	var due []string
	for i, c := range cases {
		if c != nil && slices.Contains(c.IndexRefs(), rows[i].Ref) {
			due = append(due, c.ID)
		} else if err := ns.MendIndexRow(ctx, rows[i].Ref); err != nil {
			return nil, err
		}
	}
	return due, nil
}

// Cases reads cases without their large data, and returns nil for those that are absent.
func (ns *Namespace) Cases(ctx context.Context, ids []string) ([]*format.Case, error) {
	rows, err := ns.Rows.GetAll(ctx, format.CasesTable, ids)
	if err != nil {
		return nil, err
	}
	cases := make([]*format.Case, len(ids))
	for i, row := range rows {
		c, err := format.DecodeCase(row.Key, row.Value)
		if err == nil {
			cases[i] = c
		} else if err := ns.SetAsideIfDamaged(ctx, row, err); err != nil {
			return nil, err
		}
	}
	return cases, nil
}

// FullCase is a case with all its data.
type FullCase struct {
	*format.Case
	Messages     []bus.Message // one for each contender
	DecisionData []byte
}

// newFullCase is given the case's StoredMessages, with their data loaded.
func newFullCase(c *format.Case, loaded []rule.Contender) FullCase {
	full := FullCase{Case: c, Messages: make([]bus.Message, len(c.Contenders))}
	for i := range full.Messages {
		full.Messages[i] = format.MessageOf(&loaded[i], c.Key, c.Position)
	}
	if c.Decision != nil {
		full.DecisionData = loaded[len(c.Contenders)].Data
	}
	return full
}

// Case reads one case. If there is none, the FullCase's Case is nil.
func (ns *Namespace) Case(ctx context.Context, id string) (FullCase, error) {
	row, err := ns.Rows.Get(ctx, format.CaseRef(id))
	if err != nil {
		return FullCase{}, err
	}
	var c *format.Case
	var messages []rule.Contender
	err = ns.loadData(ctx, row, func(value []byte) (wanted []*rule.Contender, err error) {
		row.Value = value
		c, err = format.DecodeCase(id, value)
		if err != nil || c == nil {
			return nil, err
		}
		messages = slices.Clone(c.StoredMessages())
		for i := range messages {
			wanted = append(wanted, &messages[i])
		}
		return wanted, nil
	})
	if err != nil || c == nil {
		return FullCase{}, ns.SetAsideIfDamaged(ctx, row, err)
	}
	return newFullCase(c, messages), nil
}

// WithData returns a case that Cases has read, with its data. That may take reading it again.
func (ns *Namespace) WithData(ctx context.Context, c *format.Case) (FullCase, error) {
	if c.Decision != nil || len(format.DataRows(nil, c.Contenders)) > 0 {
		return ns.Case(ctx, c.ID)
	}
	return newFullCase(c, c.Contenders), nil
}

// LoadRecord decodes a record's row, and loads the data of its standing contenders, or of all of them.
func (ns *Namespace) LoadRecord(ctx context.Context, row storage.Row, all bool) (format.Record, error) {
	var record format.Record
	err := ns.loadData(ctx, row, func(value []byte) (wanted []*rule.Contender, err error) {
		record, err = format.ReadRecord(row.Key, value)
		for slot := range record.Slots() {
			for i := range slot.Head.Contenders {
				if all || i == slot.Head.Stands {
					wanted = append(wanted, &slot.Head.Contenders[i])
				}
			}
		}
		return wanted, err
	})
	return record, err
}

// LoadHistoryEntry decodes a row of history, and loads the entry from its data row if it is large.
func (ns *Namespace) LoadHistoryEntry(ctx context.Context, value []byte) (format.HistoryEntry, error) {
	entry, err := format.DecodeHistoryEntry(value)
	if err != nil || entry.DataRow == "" {
		return entry, err
	}
	row, err := ns.Rows.Get(ctx, format.DataRef(entry.DataRow))
	if err != nil {
		return entry, err
	}
	whole, err := format.DecodeData(row.Value)
	if err != nil {
		return entry, err
	}
	return format.DecodeHistoryEntry(whole)
}

// loadData calls decode with a row's value, and sets the Data of the contenders that it returns.
// If a commit has meanwhile removed a data row, it starts again from what the row has become.
func (ns *Namespace) loadData(
	ctx context.Context, row storage.Row, decode func([]byte) ([]*rule.Contender, error),
) error {
	for {
		contenders, err := decode(row.Value)
		if err != nil {
			return err
		}
		missing, loadErr := ns.loadDataRows(ctx, contenders)
		if !missing {
			return loadErr
		}
		current, err := ns.Rows.Get(ctx, row.Ref)
		if err != nil {
			return err
		}
		if bytes.Equal(current.Value, row.Value) {
			return loadErr
		}
		row = current
	}
}

func (ns *Namespace) loadDataRows(ctx context.Context, contenders []*rule.Contender) (missing bool, _ error) {
	for _, c := range contenders {
		if c.DataRow == "" {
			continue
		}
		row, err := ns.Rows.Get(ctx, format.DataRef(c.DataRow))
		if err != nil {
			return false, err
		}
		if c.Data, err = format.DecodeData(row.Value); err != nil {
			return row.Value == nil, err
		}
	}
	return false, nil
}
