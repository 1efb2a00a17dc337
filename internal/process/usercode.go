package process

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/digest"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/task"
	"github.com/lastword/lastword/internal/wire"
)

// RunContext returns the context for the user's code, which ends after Config.Timeout.
//
// That of one job derives from its task's. A bulk call belongs to no one task, so it gets
// none of their values, and ends early only when all of their contexts have.
func (p *Processor) RunContext(jobs []*Job) (context.Context, context.CancelFunc) {
	if len(jobs) == 1 {
		return context.WithTimeout(jobs[0].Task.Ctx, p.cfg.Timeout)
	}

	parents := map[<-chan struct{}]context.Context{} // the tasks of one Run share their end
	for _, j := range jobs {
		parents[j.Task.Ctx.Done()] = j.Task.Ctx
	}
	ctx, cancel := context.WithTimeout(context.Background(), p.cfg.Timeout)
	var ended atomic.Int64
	var stops []func() bool
	for _, parent := range parents {
		stops = append(stops, context.AfterFunc(parent, func() {
			if int(ended.Add(1)) == len(parents) {
				cancel()
			}
		}))
	}
	return ctx, func() {
		cancel()
		for _, stop := range stops {
			stop()
		}
	}
}

// Consult calls Config.Current or the tie rule, whichever the job needs.
func (j *Job) Consult(ctx context.Context) error {
	if j.next == NeedsTieRule {
		return j.processor.protect(ctx, j.Task, func() error { return j.callTieRule(ctx) })
	}
	return j.callCurrent(ctx)
}

// callCurrent calls Config.Current. If the service's own row is later than the stored
// record, the message is judged against that row.
func (j *Job) callCurrent(ctx context.Context) error {
	p := j.processor
	return p.protect(ctx, j.Task, func() error {
		row, err := p.cfg.Current(ctx, j.Task.Entry.Key)
		if err == nil && isRow(&row, &p.cfg.Policy) {
			row.Meta = format.MetaOf(&j.Task.Entry.Contender) // in case a reviewer has the row given to the handler
			err = p.adoptRow(&j.State.Known.Record, row)
		}
		if err != nil {
			return fmt.Errorf("Config.Current: %w", err)
		}
		return nil
	})
}

func (p *Processor) adoptRow(record *rule.Record, row bus.Message) error {
	if err := checkRowOrder(&row, &p.cfg.Policy); err != nil {
		return &task.PermanentError{Err: err}
	}
	row.ID = rule.ExistingID
	parsed, err := p.cfg.Reader.Stamped(row)
	if err := cmp.Or(err, row.CheckLimits()); err != nil {
		return &task.PermanentError{Err: errors.New(redact.Text(err))}
	}
	existing := state.NewEntry(&parsed).Message
	if err := checkKind(record, existing.Position); err != nil {
		return &task.PermanentError{Err: err}
	}
	existing.Origin = rule.Existing
	existing.SetArrival(p.cfg.Clock())
	if row.Data == nil && !row.Deleted {
		existing.Origin = rule.ExistingUnread
		existing.Content = rule.Digest{}
	}
	record.Head.RestoreData(&existing.Contender)
	*record = p.cfg.Policy.Adopt(*record, &existing, wire.DeletedContent)
	return nil
}

// CallHandler runs the handler for jobs that need it. There can be several only if it is
// a bulk handler. The error is that of the whole call: ask each job's FailureOf what it means.
func (p *Processor) CallHandler(ctx context.Context, jobs []*Job) error {
	if err := ctx.Err(); err != nil { // Config.Current may have used up the time or the lease
		return err
	}
	for _, j := range jobs {
		j.beginCalls()
	}

	started := time.Now()
	err := p.protect(ctx, jobs[0].Task, func() error { return p.runCode(ctx, jobs) })
	took := time.Since(started)
	if err == nil {
		p.runs.noteSuccess(took)
	}
	for _, j := range jobs {
		if span := j.Task.Span; span != nil {
			span.Ran(j.calls[0].Attempt, took, cmp.Or(j.ownError(), err))
		}
	}
	return err
}

// beginCalls fills in what Gate may have changed since the calls were prepared.
func (j *Job) beginCalls() {
	key := j.State.IdempotencyKey(j.handed)
	byType := j.processor.cfg.Code.Routed && len(j.ruling.Groups) > 0
	for _, call := range j.calls {
		call.IdempotencyKey = key
		switch {
		case call.IsNew && j.event == runEvent:
			call.IdempotencyKey = j.State.EventKey()
		case byType: // and not by position, since a repeat may have more calls before this one
			call.IdempotencyKey = digest.UUID(digest.Of(key, call.Message.Type))
		}
		call.Token = j.lease.Token
		call.Attempt = j.State.Attempts.Spent + 1
	}
	j.called = j.lease.Token != 0
	j.Task.Ran = j.called
	j.Task.Decoded = nil // the run may change it
}

func (p *Processor) runCode(ctx context.Context, jobs []*Job) error {
	if len(jobs) > 1 {
		return p.runInBulk(ctx, jobs)
	}

	calls := jobs[0].calls
	for i, call := range calls {
		if err := p.cfg.Code.Run(ctx, calls[i:i+1]); err != nil || call.Err != nil {
			return err
		}
		if call.HasNext && ctx.Err() != nil { // the lease may have ended
			return ctx.Err()
		}
	}
	return nil
}

// runInBulk gives a bulk handler each job's first call, and then the second of
// those that have one and have not failed. So no two messages of a key come together.
func (p *Processor) runInBulk(ctx context.Context, jobs []*Job) error {
	for round := 0; ; round++ {
		var calls []*task.Call
		for _, j := range jobs {
			if round < len(j.calls) && j.ownError() == nil {
				calls = append(slices.Grow(calls, len(jobs)-len(calls)), j.calls[round])
			}
		}
		if len(calls) == 0 {
			return nil
		}
		if round > 0 && ctx.Err() != nil { // a lease may have ended; the jobs that need no more calls have succeeded
			for _, call := range calls {
				call.Err = ctx.Err()
			}
			return nil
		}
		if err := p.cfg.Code.Run(ctx, calls); err != nil {
			return err
		}
	}
}

// protect counts a call of the user's code, and turns a panic into an error.
func (p *Processor) protect(ctx context.Context, t *task.Task, call func() error) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	p.runs.running.Add(1)
	defer func() {
		p.runs.running.Add(-1)
		p.runs.returned.Add(1)
		if panicked := recover(); panicked != nil {
			err = fmt.Errorf("panic: %v", panicked)
			t.Log(p.cfg.Log, slog.LevelError, "the handler panicked",
				slog.Any("error", err), slog.String("stack", string(debug.Stack())))
		}
	}()
	return call()
}

// ownError returns the error with which the handler has failed this message alone.
func (j *Job) ownError() error {
	for _, call := range j.calls {
		if call.Err != nil {
			return call.Err
		}
	}
	return nil
}

// CallResult is how a call of the user's code has ended.
type CallResult struct {
	Ctx        context.Context // that it was given
	Err        error
	Size       int  // the number of jobs that shared Ctx
	LeaseEnded bool // a lease that it ran under ended, or nearly did
}

// FailureOf returns what a call's result means for one of its jobs: nil if that has succeeded.
func (j *Job) FailureOf(call CallResult) *task.Failure {
	ownErr := j.ownError()
	if ownErr == nil && call.Err == nil {
		return nil
	}
	failure := &task.Failure{
		Err:         cmp.Or(ownErr, call.Err),
		Interrupted: call.LeaseEnded || j.Task.Ctx.Err() != nil,
	}
	timedOut := !failure.Interrupted && call.Ctx.Err() != nil
	if timedOut {
		failure.Err = fmt.Errorf("timed out after %s: %w", j.processor.cfg.Timeout, failure.Err)
	}

	// An error of Config.Current is about its own key, unless others have used up the time.
	mayBeAnothersFault := timedOut || (ownErr == nil && j.next == NeedsHandler)
	_, postponed := errors.AsType[*task.PostponedError](failure.Err)
	if call.Size > 1 && mayBeAnothersFault && !postponed && !failure.Interrupted {
		failure.SharedBy = call.Size
	}
	return failure
}

// RunStats counts calls of the user's code, so that a hang can be noticed.
type RunStats struct {
	running, returned atomic.Int64
	decoding          atomic.Int64
	longestSuccess    atomic.Int64 // a time.Duration
}

// Running counts the calls of the handler, of Config.Current and of the tie rule that have not returned.
func (s *RunStats) Running() int { return int(s.running.Load()) }

// Returned counts those that have.
func (s *RunStats) Returned() int64 { return s.returned.Load() }

// Decoding counts the calls of the decoder that have not returned.
func (s *RunStats) Decoding() int { return int(s.decoding.Load()) }

// LongestSuccess is the longest that the handler has taken to succeed.
func (s *RunStats) LongestSuccess() time.Duration { return time.Duration(s.longestSuccess.Load()) }

func (s *RunStats) noteSuccess(took time.Duration) {
	for {
		longest := s.longestSuccess.Load()
		if int64(took) <= longest || s.longestSuccess.CompareAndSwap(longest, int64(took)) {
			return
		}
	}
}
