package migrate

import (
	"bytes"
	"context"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
)

// A change of granularity runs no handler, so it must not change any record's value, or the service's own copy would
// no longer match. It changes only how the next messages are judged. Marks need no converting: a fingerprint is
// of the whole message. For the few messages that are then read differently, see state/otherreading.go.

// checkRegrouping refuses a change of granularity that could not be right, whatever the rows are.
func checkRegrouping(from, _ *format.Schema) error {
	if !from.Mode.KeepsRecords() {
		return refuse("in mode Once it keeps no records, so it has no granularity")
	}
	return nil
}

// The stages of a change of granularity. The numbers are stored.
const (
	regroupRecords = iota
	regroupHistory
	regroupCases
	regroupWaiting
	regroupIntents
)

var regroupSpans = [...]storage.Span{
	regroupRecords: {Table: format.RecordsTable},
	regroupHistory: {Table: format.HistoryTable},
	regroupCases:   {Table: format.CasesTable},
	regroupWaiting: format.WaitingSpan(),
}

// commitSize is about how many bytes of rows go into one commit. Tests lower it.
var commitSize = 256 << 10

// regroup is the conversion to another granularity.
func regroup(ctx context.Context, j *job) error {
	tally := new(rowTally)
	passes := make([]*regroupPass, len(j.shards))
	for i, ns := range j.shards {
		passes[i] = &regroupPass{job: j, ns: ns, tally: tally}
		if err := passes[i].open(ctx); err != nil {
			return state.InShard(ns.Shard, ns.Schema.ShardCount(), err)
		}
	}
	for _, p := range passes {
		if err := p.run(ctx); err != nil {
			return state.InShard(p.ns.Shard, p.ns.Schema.ShardCount(), err)
		}
	}
	return nil
}

// rowTally counts the rows that a run has to read, in all shards.
type rowTally struct{ done, total int }

// regroupPass goes through one shard's rows, and converts each in its place.
type regroupPass struct {
	*regrouping
	job   *job
	ns    *state.Namespace
	tally *rowTally

	start format.MigrationProgress // where an earlier run stopped
	stage int

	// What has yet to be committed is in both of these.
	rows   *state.Scratch
	writes []storage.Write
	size   int

	history *historyConversion // of the record that the stage of history has reached
	instant []historyRow       // those that have been read of its next instant
}

type historyRow struct {
	storage.Row
	entry format.HistoryEntry
}

func (p *regroupPass) open(ctx context.Context) error {
	policy, spec, err := p.ns.PolicyAndSpec(ctx)
	if err != nil {
		return err
	}
	if err := p.checkSweptRecords(ctx, &policy); err != nil {
		return err
	}
	p.regrouping = newRegrouping(&policy, spec, &p.job.to.Granularity)
	p.rows = p.ns.NewScratch(ctx, time.Now())
	if p.start, err = loadProgress(ctx, p.ns); err != nil || p.job.dryRun || p.start.Stage >= regroupIntents {
		return err
	}
	var spans []storage.Span
	for stage := p.start.Stage; stage < regroupIntents; stage++ {
		spans = append(spans, p.spanOf(stage))
	}
	counts, err := p.ns.Rows.Count(ctx, spans...)
	for _, count := range counts {
		p.tally.total += count
	}
	return err
}

// checkSweptRecords refuses to go to fields if live records may have been swept, and cannot be read back.
// A handler with no code has no other copy of them for an update to overwrite.
func (p *regroupPass) checkSweptRecords(ctx context.Context, policy *rule.Policy) error {
	if policy.Granularity.PerField || policy.HasCurrent || p.ns.Schema.NoCode {
		return nil
	}
	sweep, _, err := p.ns.RecordSweep(ctx)
	mayHaveSwept := !sweep.Through.IsZero() || (policy.ByVersion && !sweep.RoundBegan.IsZero())
	if mayHaveSwept {
		return refuse("it may have swept whole records, and the next update of one would be handed over " +
			"without its other fields; first start the service with Config.Current, which can read those back")
	}
	return err
}

// spanOf returns the rows that a stage has yet to convert.
func (p *regroupPass) spanOf(stage int) storage.Span {
	span := regroupSpans[stage]
	if stage == p.start.Stage {
		span.From = max(span.From, p.start.Next)
	}
	return span
}

func (p *regroupPass) run(ctx context.Context) error {
	converters := [...]func(context.Context, storage.Row) error{
		regroupRecords: p.convertRecord,
		regroupHistory: p.addToInstant,
		regroupCases:   p.convertCase,
		regroupWaiting: p.convertWaiting,
	}
	for p.stage = p.start.Stage; p.stage < regroupIntents; p.stage++ {
		if err := p.runStage(ctx, converters[p.stage]); err != nil {
			return err
		}
	}
	if p.start.Stage < regroupIntents {
		return p.convertIntents(ctx, "")
	}
	return p.convertIntents(ctx, p.start.Next)
}

func (p *regroupPass) runStage(ctx context.Context, convert func(context.Context, storage.Row) error) error {
	const costOfRow = 512
	for row, err := range p.ns.Rows.Each(ctx, p.spanOf(p.stage)) {
		if err == nil && len(p.instant) > 0 && !format.IsSameInstant(p.instant[0].Ref, row.Ref) {
			err = p.convertInstant()
		}
		if err == nil && len(p.instant) == 0 && p.size+p.rows.Size() > commitSize {
			err = p.commit(ctx, format.MigrationProgress{Stage: p.stage, Next: row.Key, Carried: p.carriedTo(row)})
		}
		if err == nil {
			err = convert(ctx, row)
		}
		if err != nil {
			return err
		}
		p.size += costOfRow + len(row.Value)
		p.tally.done++
	}
	if err := p.convertInstant(); err != nil {
		return err
	}
	p.history = nil
	return p.commit(ctx, format.MigrationProgress{Stage: p.stage + 1})
}

func (p *regroupPass) commit(ctx context.Context, progress format.MigrationProgress) error {
	writes, err := p.rows.AppendWrites(append(p.writes, saveProgress(progress)))
	if err == nil && !p.job.dryRun {
		err = p.ns.Rows.Write(ctx, writes...)
	}
	p.rows = p.ns.NewScratch(ctx, time.Now())
	p.writes = nil
	p.size = 0
	p.job.report(p.tally.done, p.tally.total)
	return err
}

// carriedTo returns what it takes to go on from a row, if that is in the middle of a record's history.
func (p *regroupPass) carriedTo(row storage.Row) []byte {
	if p.history == nil || p.history.key != format.KeyOfHistory(row.Ref) {
		return nil
	}
	return p.history.encode()
}

// addToInstant reads a row of history.
func (p *regroupPass) addToInstant(ctx context.Context, row storage.Row) (err error) {
	switch key := format.KeyOfHistory(row.Ref); {
	case p.history == nil && p.start.Stage == regroupHistory:
		p.history, err = p.decodeHistoryConversion(key, p.start.Carried)
	case p.history == nil || p.history.key != key:
		p.history = p.newHistoryConversion(key)
	}
	if err != nil {
		return err
	}
	entry, err := p.ns.LoadHistoryEntry(ctx, row.Value)
	if err == nil {
		p.instant = append(p.instant, historyRow{row, entry})
	}
	return unlessDamage(err)
}

// convertInstant converts the rows that addToInstant has gathered, if any.
func (p *regroupPass) convertInstant() error {
	if len(p.instant) == 0 {
		return nil
	}
	key := p.history.key
	entries := make([]format.HistoryEntry, len(p.instant))
	for i := range entries {
		entries[i] = p.instant[i].entry
	}
	converted, choices, err := p.history.convertInstant(entries)
	if err != nil {
		return refuse("a version in the history of record %s: %v; only forgetting its key removes that", redact.Quote(key), err)
	}
	for i, entry := range converted {
		if entry == nil || !bytes.Equal(entry.Encode(), entries[i].Encode()) {
			p.job.counts.Versions++
			p.rows.ReplaceHistory(key, p.instant[i].Row, entry)
		}
	}
	for i := range choices {
		p.rows.AddChoice(key, &choices[i])
	}
	p.instant = nil
	return nil
}
