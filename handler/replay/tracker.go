package replay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/task"
)

// tracker follows the rows that have been handed to a sink, which settles them in any order.
// It reports them in the order of the input, and keeps the cursor behind the first that is not finished.
//
// The reading goroutine calls start, commit and stop, and the sink's goroutines call a row's settled.
// Between newTracker and stop, only whoever holds flushing uses the cursor and calls Report and Progress.
type tracker struct {
	run     *run
	cursor  *cursor
	sink    sink
	limiter *rate.Limiter // nil for no limit

	slots       chan struct{} // holds a value for each pending row
	halfFull    chan struct{} // asks for a flush before the next tick
	stopped     chan struct{}
	flusher     sync.WaitGroup
	flushing    sync.Mutex
	cursorMoved bool // since it was last saved

	mu        sync.Mutex // also guards the summary's counts
	pending   []*pendingRow
	started   int // rows, with those of the replay that this one resumes
	reportErr error
}

// pendingRow is a row that has yet to be reported.
type pendingRow struct {
	tracker   *tracker
	result    RowResult
	position  uint64
	endsRow   bool // see item.endsRow
	unsettled int  // messages: the row's own, and any deletes that go with it
}

// maxPendingRows bounds the rows that finish behind a slow one.
const maxPendingRows = 1 << 15

func newTracker(ctx context.Context, r *run, c *cursor, sink sink) *tracker {
	t := &tracker{
		run:      r,
		cursor:   c,
		sink:     sink,
		slots:    make(chan struct{}, maxPendingRows),
		halfFull: make(chan struct{}, 1),
		stopped:  make(chan struct{}),
		started:  c.Rows,
	}
	if r.Rate > 0 {
		burst := 1 + int(min(r.Rate/50, 1024)) // timers are too coarse for a row at a time
		t.limiter = rate.NewLimiter(rate.Limit(r.Rate), burst)
	}
	t.flusher.Go(func() { t.flushUntilStopped(ctx) })
	return t
}

func (t *tracker) flushUntilStopped(ctx context.Context) {
	ticker := time.NewTicker(progressEvery)
	defer ticker.Stop()
	for {
		t.flushing.Lock()
		t.flush()
		if t.cursorMoved {
			t.cursorMoved = t.cursor.save(ctx) != nil // after a failure, the next tick tries again
		}
		t.flushing.Unlock()
		select {
		case <-ticker.C:
		case <-t.halfFull:
		case <-t.stopped:
			return
		}
	}
}

// start waits until the rate and the number of pending rows allow another, and adds it.
func (t *tracker) start(ctx context.Context, it *item) (*pendingRow, error) {
	if it.index == 0 {
		if err := t.commitIfDue(ctx); err != nil {
			return nil, err
		}
	}
	if t.limiter != nil {
		if err := wait(ctx, t.limiter.Reserve().Delay()); err != nil {
			return nil, err
		}
	}
	if len(t.slots) == maxPendingRows/2 {
		select {
		case t.halfFull <- struct{}{}:
		default:
		}
	}
	select {
	case t.slots <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.started++
	row := &pendingRow{
		tracker:   t,
		result:    RowResult{Place: it.place, Number: t.started},
		position:  it.position,
		endsRow:   it.endsRow(),
		unsettled: 1,
	}
	t.pending = append(t.pending, row)
	return row, t.reportErr
}

// settled takes the outcome of the row's own message.
func (p *pendingRow) settled(o *task.Outcome) {
	const maxTiedKeys = 200
	verdict := handler.Verdict(o.Verdict)
	t := p.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	p.unsettled--
	p.result.ID = o.Message.ID
	p.result.Key = o.Message.Key
	p.result.Verdict = verdict
	p.result.Case = o.Case
	p.result.Reason = o.Reason

	t.run.summary.Read++
	if verdict != "" {
		t.run.summary.Verdicts[verdict]++
	}
	if o.SeqDisagrees {
		t.run.summary.LostDespiteSeq++
	}
	if verdict == handler.Conflict && len(t.run.tiedKeys) < maxTiedKeys {
		t.run.tiedKeys[o.Message.Key] = true
	}
}

// alsoWait keeps the row unfinished until done is called. It must be called before the row is added to the sink.
func (p *pendingRow) alsoWait() (done func()) {
	add := func(n int) {
		p.tracker.mu.Lock()
		defer p.tracker.mu.Unlock()
		p.unsettled += n
	}
	add(+1)
	return func() { add(-1) }
}

// err returns the failure of Options.Report, if there has been one.
func (t *tracker) err() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.reportErr
}

// flush delivers the finished rows at the front of the pending ones, or holds them until they are committed.
func (t *tracker) flush() {
	finished, done := t.takeFinished()
	switch {
	case len(finished) == 0:
	case t.run.bulk != nil:
		t.run.bulk.hold(t.settledRows(finished), len(finished))
	default:
		t.deliver(t.settledRows(finished))
	}
	for range finished {
		<-t.slots
	}
	if t.run.Progress != nil && t.run.rows > 0 {
		t.run.Progress(Progress{Done: min(done, t.run.rows), Total: t.run.rows})
	}
}

// settledRows are some rows that follow one another. Their fields are exported for package gob.
type settledRows struct {
	Results []RowResult // nil if there is no Report

	// These are where the cursor may go, unless Rows is zero. It stops short of
	// a row that has more messages to come, so that a resumed replay reads all of that.
	Position uint64
	Rows     int
}

func (t *tracker) settledRows(finished []*pendingRow) (rows settledRows) {
	if t.run.Report != nil {
		rows.Results = make([]RowResult, 0, len(finished))
	}
	for _, row := range finished {
		if t.run.Report != nil {
			rows.Results = append(rows.Results, row.result)
		}
		if row.endsRow {
			rows.Position = row.position
			rows.Rows = row.result.Number
		}
	}
	return rows
}

var errReport = errors.New("write the report")

// deliver reports rows that are stored, and moves the cursor past them.
func (t *tracker) deliver(rows settledRows) {
	if t.err() != nil {
		return
	}
	if t.run.Report != nil {
		if err := t.run.Report(rows.Results); err != nil {
			t.mu.Lock()
			defer t.mu.Unlock()
			t.reportErr = fmt.Errorf("%w: %w", errReport, err)
			return
		}
	}
	if rows.Rows > 0 {
		t.cursor.Position = rows.Position
		t.cursor.Rows = rows.Rows
		t.cursorMoved = true
	}
}

// takeFinished also returns how many rows are settled in all, in order or not.
func (t *tracker) takeFinished() (finished []*pendingRow, done int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	count := slices.IndexFunc(t.pending, func(p *pendingRow) bool { return p.unsettled > 0 })
	if count < 0 {
		count = len(t.pending)
	}
	finished = slices.Clone(t.pending[:count])
	t.pending = slices.Delete(t.pending, 0, count)
	return finished, t.run.summary.Resumed + t.run.summary.Read
}

// stop is called after the sink is closed. It reports the last rows, and saves the cursor even if ctx has ended.
func (t *tracker) stop(ctx context.Context, finished bool) error {
	const saveTimeout = 5 * time.Second
	close(t.stopped)
	t.flusher.Wait()
	if t.run.bulk == nil {
		t.flush()
	} else if err := t.commit(ctx); err != nil {
		return err
	}
	if err := t.err(); err != nil && finished { // otherwise the caller already has an error to return
		return err
	}

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), saveTimeout)
	defer cancel()
	t.cursor.Finished = finished
	switch {
	case !finished:
		_ = t.cursor.save(ctx) // an older cursor only means more overlap, and the replay has its own error to report
		return nil
	case t.run.snapshot != nil:
		return t.cursor.remove(ctx) // or there would be one for every snapshot
	default:
		return t.cursor.save(ctx)
	}
}
