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
	finders, err := r.newExportFinders(ctx)
	if err != nil {
		return err
	}
	return eachBatch(ctx, r.source, after, func(rows []*item) error {
		verdicts := map[*item]rule.Verdict{}
		for _, finder := range finders {
			if err := finder.addVerdicts(ctx, rows, verdicts); err != nil {
				return err
			}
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

// exportFinder finds the rows of a handler's own exports, in one shard.
// It takes no locks, since such a row changes nothing.
type exportFinder struct {
	namespace *state.Namespace
	policy    *rule.Policy
	reader    *wire.Reader // the handler's

	// These are of the latest key, since the rows of one key are together in an export.
	key        string
	record     format.Record
	known      *state.KnownValues
	hasHistory bool
}

// newExportFinders returns one for each shard that has anything which could have been exported.
func (r *run) newExportFinders(ctx context.Context) (finders []*exportFinder, _ error) {
	if r.engine == nil {
		return nil, nil
	}
	shards, err := r.engine.Shards(ctx)
	if err != nil {
		return nil, err
	}
	config := r.engine.Config()
	for _, ns := range shards {
		records, err := ns.Rows.Scan(ctx, storage.Span{Table: format.RecordsTable, Limit: 1})
		if err != nil {
			return nil, err
		}
		if len(records) > 0 {
			finders = append(finders, &exportFinder{namespace: ns, policy: &config.Policy, reader: config.Reader})
		}
	}
	return finders, nil
}

// addVerdicts gives Duplicate or Stale to the rows that it recognises. The rule applies to the others.
func (f *exportFinder) addVerdicts(ctx context.Context, rows []*item, verdicts map[*item]rule.Verdict) error {
	ns := f.namespace
	var own []*item
	var keys, ids []string
	for _, it := range rows {
		if it.isMessage() && format.ShardOf(it.Key, it.ID, ns.Schema.ShardCount()) == ns.Shard {
			own = append(own, it)
			keys = append(keys, it.Key)
			ids = append(ids, it.ID)
		}
	}
	records, err := ns.Rows.GetAll(ctx, format.RecordsTable, keys)
	if err != nil {
		return err
	}
	marks, err := ns.Marks(ctx, ids)
	if err != nil {
		return err
	}

	f.known = nil // the last batch may have changed that record
	for i, it := range own {
		if verdicts[it], err = f.verdict(ctx, &it.Parsed, records[i], &marks[i]); err != nil {
			return err
		}
	}
	return nil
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
