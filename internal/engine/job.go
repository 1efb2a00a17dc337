package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/ledger"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/wire"
)

type task uint8

const (
	settleMessage task = iota
	settleOrphan       // a message that a dead holder left with its lease
	runDecision
	editRows  // under locks, with no message: to file a case, for example
	clearLock // one whose lease has ended
)

// job is a piece of work for a lane.
type job struct {
	task task
	lock string // names the lane

	entry  ledger.Entry
	effect Effect // nil if the entry has yet to be decoded

	// These are for editRows. An edit that fails must write nothing.
	needs ledger.Needs
	edit  func(*ledger.Sheet) error
	filed ledger.Kind // of the case that it opens, if any

	intake   *intake
	ctx      context.Context // ends the handler's context too
	stopping <-chan struct{} // closes when work that has not started should be given back
	size     int
	delivery bus.Delivery // if it came from a broker
	done     func(*job)   // may be nil

	inherit   storage.Token // of the dead holder of this same message
	ranBefore bool          // and its commit was refused
	progress  txProgress

	// The result is an outcome or an error.
	outcome Outcome
	err     error
}

var errStopping = errors.New("the handler is shutting down")

func (j *job) interruption() error {
	select {
	case <-j.stopping:
		return errStopping
	default:
		return j.ctx.Err()
	}
}

func (j *job) filesDoubt() bool { return j.filed == ledger.KindUncertain }

func newJob(task task, lock string, in *intake) *job {
	j := spareJobs.Get().(*job)
	j.task, j.lock, j.intake, j.ctx, j.stopping = task, lock, in, in.ctx, in.stopping
	return j
}

func newEdit(needs ledger.Needs, in *intake, edit func(*ledger.Sheet) error) *job {
	j := newJob(editRows, needs.Locks[0], in)
	j.needs, j.edit = needs, edit
	return j
}

// newFiling returns a job that opens a case.
func newFiling(c *ledger.Case, m bus.Message, in *intake) *job {
	j := newEdit(c.OpeningNeeds(), in, func(sheet *ledger.Sheet) error {
		sheet.Open(c)
		return nil
	})
	j.filed, j.outcome = c.Kind, Outcome{Message: m, Case: c.ID, Reason: c.Reason}
	return j
}

// Arrival is a message as it was read. If it could not be, Err says why.
type Arrival struct {
	wire.Parsed
	Err error

	// Raw is what an invalid case keeps, and is named after.
	Raw bus.Envelope

	// Place, if set, is where the message was found, and Spec how it was read.
	Place fmt.Stringer
	Spec  *wire.Spec

	// Implied says that it is the delete of a record that a snapshot lacks.
	Implied bool
}

// Check applies row 1 of the rule without storing anything.
func (e *Engine) Check(a *Arrival) error {
	if a.Err != nil || e.cfg.Bind == nil {
		return a.Err
	}
	_, err := e.bind(a.Message)
	return err
}

// admit turns an arrival into a job: to settle it, or to file it as invalid.
func (e *Engine) admit(a *Arrival, in *intake, l *ledger.Ledger) *job {
	j := newJob(settleMessage, "", in)
	j.size = max(len(a.Raw.Body), len(a.Data))
	err := a.Err
	if err == nil {
		a.Time = e.cfg.Policy.Cut(a.Time)
	}
	if err == nil && e.cfg.Bind != nil {
		j.effect, err = e.bind(a.Message)
	}
	j.outcome.Message = a.Message
	if err == nil {
		j.entry = ledger.NewEntry(&a.Parsed)
		if j.lock = j.entry.Lock; a.Implied {
			j.entry.Origin = rule.Implied
		}
		return j
	}

	reason := err.Error()
	if a.Place != nil {
		reason = a.Place.String() + ": " + reason
	}
	if a.Spec == nil && e.cfg.Bind == nil { // whoever retries it will not have the handler's Config
		a.Spec = e.cfg.Reader.Spec()
	}
	filing := newFiling(l.InvalidCase(a.Raw, &a.Parsed, a.Spec, reason), a.Message, in)
	filing.size, filing.outcome.Verdict = j.size, rule.Invalid
	return filing
}

func (e *Engine) bind(m bus.Message) (effect Effect, err error) {
	defer func() {
		if panicked := recover(); panicked != nil {
			err = fmt.Errorf("data: the decoder panicked: %v", panicked)
		}
	}()
	return e.cfg.Bind(m)
}

// rebind is for a stored message, which a later deployment may no longer decode,
// or a reviewer's data. It is too late to call it invalid, so its run fails.
func (e *Engine) rebind(m bus.Message) Effect {
	effect, err := e.bind(m)
	if err != nil {
		return func(context.Context, Call) (Output, error) {
			return Output{}, &PermanentError{fmt.Errorf("the handler cannot decode the stored message: %w", err)}
		}
	}
	return effect
}

// PermanentError is a handler's error that no retry will cure.
type PermanentError struct{ Err error }

func (e *PermanentError) Error() string { return e.Err.Error() }
func (e *PermanentError) Unwrap() error { return e.Err }

// PostponedError is a handler's request to be run again later.
type PostponedError struct{ After time.Duration }

func (e *PostponedError) Error() string { return fmt.Sprintf("asked for a retry after %s", e.After) }

// RetryError is the result of a job that is to be tried again after a wait.
type RetryError struct {
	Err   error
	After time.Duration
}

func (e *RetryError) Error() string { return e.Err.Error() }
func (e *RetryError) Unwrap() error { return e.Err }
