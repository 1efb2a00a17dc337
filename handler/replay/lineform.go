package replay

import (
	"context"

	"github.com/lastword/lastword/internal/digest"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/task"
	"github.com/lastword/lastword/internal/wire"
)

// sendLineForm sends rows that may come from an export, and so would be found reused by the handler that
// wrote them: see state.KnownValues. For a handler, it looks for such rows here, where history can be
// read. For a broker, it marks every row, so that each consumer looks in its own records.
func (r *run) sendLineForm(ctx context.Context, sink sink, t *tracker, after uint64) error {
	finder, err := r.newExportFinder(ctx)
	if err != nil {
		return err
	}
	return eachBatch(ctx, r.source, after, func(rows []*item) error {
		verdicts, err := finder.verdicts(ctx, rows)
		if err != nil {
			return err
		}
		for _, it := range rows {
			row, err := t.start(ctx, it)
			if err != nil {
				return err
			}
			if verdict := verdicts[it]; verdict != "" {
				row.settled(&task.Outcome{Message: it.Message, Verdict: verdict})
				continue
			}
			if it.ID == rule.ExistingID { // which all rows of a service's own database share
				at := format.PositionText(format.PositionOf(&it.Message))
				it.ID = digest.UUID(digest.Of(it.ID, it.Key, it.Source, at, string(it.Content[:])))
			}
			it.FromLineForm = r.engine == nil
			if err := sink.add(it, row.settled); err != nil {
				return err
			}
		}
		return nil
	})
}

// exportFinder finds the rows of a handler's own exports. It takes no locks, since such a row changes nothing.
type exportFinder struct {
	namespace *state.Namespace // nil if there is nothing that could have been exported
	policy    *rule.Policy
	reader    *wire.Reader // the handler's

	// These are of the latest key, since the rows of one key are together in an export.
	key        string
	record     format.Record
	known      *state.KnownValues
	hasHistory bool
}

func (r *run) newExportFinder(ctx context.Context) (*exportFinder, error) {
	if r.engine == nil {
		return &exportFinder{}, nil
	}
	namespace, err := r.engine.Namespace(ctx)
	if err != nil {
		return nil, err
	}
	records, err := namespace.Rows.Scan(ctx, storage.Span{Table: format.RecordsTable, Limit: 1})
	if len(records) == 0 {
		return &exportFinder{}, err
	}
	config := r.engine.Config()
	return &exportFinder{namespace: namespace, policy: &config.Policy, reader: config.Reader}, err
}

// verdicts returns Duplicate or Stale for the rows that it recognises. The rule applies to the others.
func (f *exportFinder) verdicts(ctx context.Context, rows []*item) (map[*item]rule.Verdict, error) {
	if f.namespace == nil {
		return nil, nil
	}
	const refsPerRow = 3
	var valid []*item
	var refs []storage.Ref
	for _, it := range rows {
		if it.isMessage() {
			valid = append(valid, it)
			// Format 1 put a mark under the ID as it was written.
			refs = append(refs, format.RecordRef(it.Key), format.MarkRef(rule.CanonicalID(it.ID)), format.MarkRef(it.ID))
		}
	}
	values, err := f.namespace.Driver.Get(ctx, f.namespace.Location, refs)
	if err != nil {
		return nil, err
	}

	f.known = nil // the last batch may have changed that record
	verdicts := map[*item]rule.Verdict{}
	for i, it := range valid {
		stored := values[refsPerRow*i:]
		record := storage.Row{Ref: format.RecordRef(it.Key), Value: stored[0]}
		markValue := stored[1]
		if markValue == nil {
			markValue = stored[2]
		}
		mark, err := format.DecodeIDRow(markValue)
		if err != nil {
			return nil, err
		}
		if verdicts[it], err = f.verdict(ctx, &it.Parsed, record, &mark); err != nil {
			return nil, err
		}
	}
	return verdicts, nil
}

func (f *exportFinder) verdict(
	ctx context.Context, row *wire.Parsed, record storage.Row, mark *format.IDRow,
) (rule.Verdict, error) {
	isMarked := mark.Verdict != ""
	if record.Value == nil || (isMarked && state.NewEntry(row).Fingerprint == mark.Fingerprint) {
		return "", nil
	}
	if isMarked {
		asConsumed, err := f.reader.Stamped(row.Message)
		if err == nil && state.NewEntry(&asConsumed).Fingerprint == mark.Fingerprint {
			return rule.Duplicate, nil
		}
	}
	if f.known == nil || f.key != row.Key {
		if err := f.loadHeads(ctx, record); err != nil {
			return "", err
		}
	}

	// History is left unread for a row that is the record as it stands, and for a new message.
	verdict := f.known.Recognize(row.Message, mark)
	isCurrent := verdict == rule.Duplicate && !f.known.Latest().IsAfter(format.PositionOf(&row.Message))
	isNew := !isMarked && row.ID != rule.ExistingID && !f.known.HasID(row.ID)
	if isCurrent || isNew || f.hasHistory || !f.record.InHistory {
		return verdict, nil
	}
	if err := f.loadHistory(ctx); err != nil {
		return "", err
	}
	return f.known.Recognize(row.Message, mark), nil
}

func (f *exportFinder) loadHeads(ctx context.Context, row storage.Row) (err error) {
	if f.record, err = f.namespace.LoadRecord(ctx, row, true); err != nil {
		return err
	}
	f.key = row.Key
	f.hasHistory = false
	f.known = f.namespace.NewKnownValues(row.Key)
	f.known.AddHeads(&f.record, format.InlineData)
	return nil
}

func (f *exportFinder) loadHistory(ctx context.Context) error {
	f.hasHistory = true
	for row, err := range f.namespace.Rows.Each(ctx, storage.Prefix(format.HistoryTable, format.HistoryPrefix(f.key))) {
		if err != nil {
			return err
		}
		version, err := f.namespace.LoadHistoryEntry(ctx, row.Value)
		if err != nil {
			return err
		}
		f.known.Add(version)
		if !f.record.RewoundFrom.IsZero() && !version.EarlyArrival.IsZero() { // an export shows it at its arrival
			version.Time = f.policy.RewoundTime(version.EarlyArrival)
			f.known.Add(version)
		}
	}
	return nil
}
