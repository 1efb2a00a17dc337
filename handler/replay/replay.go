// Package replay feeds old messages to a handler, and reads back what results.
//
// [Run] takes [Files], a [Stream] or a [Topic], and settles them [Into] a handler or sends
// them [Onto] a broker. It is safe to repeat, and carries on where it was stopped.
// [Records], [History] and [Export] read a handler's state. [Reapply] is for after a
// handler's bug.
package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"golang.org/x/text/encoding"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/replay/internal/overlay"
	"github.com/lastword/lastword/internal/engine"
)

// Options are the settings of a replay.
type Options struct {
	// Fields maps a row's columns or JSON paths to stamps, in place of the
	// handler's Config.Fields. The row is then the data, unless Fields.Data is
	// set, and a row's ID is derived from its value, unless Fields.ID is.
	// If no field is named, rows are CloudEvents or in line form: see [bus.Message.Line].
	// Without a TimeFormat, any usual spelling of a time will do, unless it is ambiguous.
	//
	// A stream's messages are read as the handler reads them, unless a field is named.
	Fields bus.Fields

	// Map turns each row, or each message of a stream, into none, one or several messages, in
	// place of Fields and of the handler's Config.Map. A row is the body of an envelope with no
	// subject or header, and a CSV file's row is a JSON object of strings.
	//
	// If neither is set, files are read by the handler's Config.Map, unless they are in line form.
	Map bus.Mapper

	// LineForm keeps the handler's Config.Map from reading the files. It is needed only
	// for an export whose rows that would read too, as other messages.
	LineForm bool

	// Encoding is that of files with no byte order mark, such as charmap.Windows1250.
	// The default is UTF-8. It is never guessed: other bytes are [ErrEncoding].
	Encoding encoding.Encoding

	// KeepGoing makes cases of invalid rows. Otherwise they stop the replay
	// before anything is written.
	KeepGoing bool

	// DryRun gives the verdicts that a real run would, if the handler never failed.
	// It writes nothing, and calls only Map, Config.Decode and Config.Current. It keeps
	// what it would have stored in temporary files.
	DryRun bool

	// Rate is the most rows a second. The default is no limit.
	Rate float64

	// Restart reads from the first row, whatever an earlier replay of the input did.
	Restart bool

	// Snapshot, if set, takes the files as the whole of a partition.
	Snapshot *Snapshot

	// Report is given the rows that have been settled, in order, some at a time. Its
	// error stops the replay. After a crash, those of the last commit may be given again, as duplicates.
	Report func([]RowResult) error

	// Progress is called a few times a second. Neither it nor Report is called twice at once.
	Progress func(Progress)

	presetField
	bulkLimits bulkLimits // zero for the defaults
}

// Progress is how far some work has come.
type Progress struct {
	// Total is zero while a replay checks its input.
	Done, Total int
}

// Run replays an input. The rows of one key are taken in order, and a row whose
// handler fails is retried before the next.
//
// It reads everything once to check it before it writes anything. It keeps a
// cursor in the store, behind the rows that are finished, so that if it is stopped
// or killed the same call does the rest. One that has finished starts again from
// the first row, and finds duplicates.
//
// A large input for a record keeper in SQLite is committed in a few large steps, and
// rows are reported only when they are committed. If ctx ends, Run commits the step that it is in.
//
// Beside an error, the summary counts what was settled until then.
func Run(ctx context.Context, from Input, to Target, options Options) (Summary, error) {
	r := run{Options: options, target: to, tiedKeys: map[string]bool{}}
	r.summary.Verdicts = map[handler.Verdict]int{}
	err := r.run(ctx, from)
	return r.summary, err
}

// run is the state of one call of Run.
type run struct {
	Options
	target   Target
	engine   *engine.Engine // nil if the target is a broker
	source   source
	snapshot *snapshotRun // nil unless Options.Snapshot is set

	rows, valid     int             // as the check counted them
	subjectsToCheck map[string]bool // empty unless the target is a bus.ReplayChecker
	summary         Summary
	tiedKeys        map[string]bool // some of them

	bulk      *bulkLoad // nil unless the rows are being loaded in bulk
	committed committedProgress
}

// run opens the input, checks all of it, and then loads it.
func (r *run) run(ctx context.Context, from Input) (err error) {
	if from.open == nil || r.target == (Target{}) {
		return errors.New("a replay needs an input and a target")
	}
	if err := cmp.Or(checkRate(r.Rate), r.checkOneMapping()); err != nil {
		return err
	}
	if r.engine, err = r.target.engineFor(ctx, r.DryRun); err != nil {
		return err
	}
	if r.DryRun {
		var fail context.CancelCauseFunc
		ctx, fail = context.WithCancelCause(ctx)
		defer fail(nil)
		scratch := overlay.New(overlay.Config{Actual: r.engine.Config().Driver, Fail: fail, Memory: r.limits().memory})
		defer scratch.Discard()
		r.engine = r.engine.DryRun(scratch)
	}
	if err := r.usePreset(ctx); err != nil {
		return err
	}
	r.summary.ByVersion = r.engine != nil && r.engine.Config().Policy.ByVersion
	if r.Snapshot != nil {
		if r.snapshot, err = newSnapshotRun(r, from); err != nil {
			return err
		}
	}
	if r.source, err = from.open(ctx, r); err != nil {
		return err
	}
	defer r.source.close()

	if err := r.check(ctx); err != nil {
		return err
	}
	if err := r.loadInBulkIfPossible(ctx); err != nil {
		return err
	}
	r.sampleSize(ctx)
	return nil
}

func (r *run) loadWithSnapshot(ctx context.Context) error {
	if r.snapshot != nil {
		return r.snapshot.beginAndLoad(ctx, r.load)
	}
	return r.load(ctx)
}

// sampleSize lets status show the growth of a handler that has no consumer. The replay is done even if it fails.
func (r *run) sampleSize(ctx context.Context) {
	if r.engine == nil || r.DryRun {
		return
	}
	shards, _ := r.engine.Shards(ctx)
	for _, ns := range shards {
		_ = ns.SampleSize(ctx, time.Now())
	}
}

func checkRate(rate float64) error {
	const minRate = 0.001
	if rate != 0 && (rate < minRate || math.IsNaN(rate) || math.IsInf(rate, 0)) {
		return fmt.Errorf("the rate is %v, and must be at least %v a second, or zero for no limit", rate, minRate)
	}
	return nil
}

func (r *run) notef(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(r.summary.Notes, note) {
		r.summary.Notes = append(r.summary.Notes, note)
	}
}

// progressEvery is also how often the cursor moves.
const progressEvery = 250 * time.Millisecond

// load settles the rows that the cursor has yet to pass.
func (r *run) load(ctx context.Context) error {
	cursor, err := r.openCursor(ctx)
	if err != nil {
		return err
	}
	if err := r.checkSubjects(ctx); err != nil {
		return err
	}
	sink, err := r.openSink(ctx)
	if err != nil {
		return err
	}
	after := cursor.Position // the cursor is the tracker's from here on
	t := newTracker(ctx, r, cursor, sink)
	sendErr := r.send(sink, t, after)
	if sendErr == nil {
		sendErr = t.waitAndCommit(ctx) // closing the sink lists rows
	}
	sinkErr := sink.close()
	if err := cmp.Or(sinkErr, sendErr, t.err()); err != nil { // a sink that fails makes the sending fail too
		return errors.Join(err, t.stop(ctx, false))
	}
	if r.snapshot != nil {
		if err := r.snapshot.finish(ctx); err != nil {
			return errors.Join(err, t.stop(ctx, false))
		}
	}
	if err := t.stop(ctx, true); err != nil {
		return err
	}
	r.summary.SeqHint, err = r.findSeqHint(ctx, r.tiedKeys)
	return err
}

// send adds the rows after a position to the sink.
func (r *run) send(sink sink, t *tracker, after uint64) error {
	ctx := sink.context()
	switch {
	case r.snapshot != nil:
		return r.snapshot.send(ctx, sink, t, after)
	case r.source.info().reader.LineForm():
		return r.sendLineForm(ctx, sink, t, after)
	}
	return r.source.each(ctx, after, func(it *item) error {
		row, err := t.start(ctx, it)
		if err != nil {
			return err
		}
		return sink.add(it, row.settled)
	})
}

func wait(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return nil
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
