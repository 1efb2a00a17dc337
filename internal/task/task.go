// Package task defines the unit of work that the rest of the engine passes around: a message
// to settle, a decision to run, or an edit to make under locks. It does no I/O.
//
// A task has one owner at a time, and needs no mutex. Whoever makes it hands it to package
// dispatch, which lends it to an executor, and gives it back by calling its Done.
package task

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/telemetry"
)

// Kind says what a task is to do.
type Kind uint8

const (
	// Message settles a message that has just arrived.
	Message Kind = iota

	// Recovered settles the message that a crashed replica left with its lock.
	Recovered

	// Decision carries out a reviewer's decision, or reapplies a record.
	Decision

	// Edit changes rows under locks and runs no handler: to open a case, for example.
	Edit

	// ClearLock claims and releases a lock whose lease has ended. A message that was
	// left with the lock is recovered on the way.
	ClearLock

	// Skip only reports that there was nothing to settle. It has no lock.
	Skip
)

// Task is one piece of work, and in the end its result.
type Task struct {
	Kind      Kind
	Lock      string // the first lock that it needs, which names its queue
	Submitter *Submitter
	Size      int // in bytes, for flow control
	Shard     int // where it belongs; set only by one who makes tasks for several shards

	// Ctx is the parent of the handler's context.
	Ctx context.Context

	// Stopping closes when the task is to be given back unless it has started. It is nil
	// for a task that must be done even at shutdown.
	Stopping <-chan struct{}

	Entry   state.Entry // unless it is an Edit or a ClearLock
	Decoded Decoded     // the entry's data, or nil if that has to be decoded again
	Edit    *RowEdit    // only for an Edit

	Delivery bus.Delivery   // nil unless it came from a broker
	Span     telemetry.Span // nil without telemetry

	// Waiting is nil unless its message has waited in the store for this retry.
	Waiting *Waiting

	// Siblings is nil unless its envelope has other messages.
	Siblings *Siblings

	// FromCase is the reviewer's retry that has found the message among several in an invalid envelope, or nil.
	FromCase *format.DecisionRef

	// CaseIsElsewhere is set if the case of FromCase is in another shard.
	CaseIsElsewhere bool

	// Done, if set, is called once the task has its result, from any goroutine.
	// It is not called for a task that has been withdrawn.
	Done func(*Task)

	// Queued and Decoding belong to package dispatch, whose mutex guards them.
	Queued   time.Time
	Decoding bool

	Progress

	// The result is Err, or else Outcome.
	Outcome Outcome
	Err     error
	Mark    state.Receipt // zero unless the message's ID has a mark
	Ran     bool          // a leased handler has been called for it
	Wrote   Extent
}

// Waiting describes the stored row of a message that waits for a retry.
type Waiting struct {
	Name string
	Due  time.Time

	// PredatesLoss is set if the store has lost data since the row was
	// written, and so perhaps a run of the message. MayHaveRun is then as in RereadTerms.
	PredatesLoss, MayHaveRun bool

	// SaltAtLoad is the store's salt when those two were set. It changes if a loss is noticed afterwards.
	SaltAtLoad uint32

	// OwnerHasGone is set if no replica is left that would notice the loss of a run. So is MayHaveRun.
	OwnerHasGone bool
}

// Extent is how much of its record a task's committed run has given to the handler, as a new value.
type Extent uint8

const (
	// WroteNothing means that the handler was not given the record.
	WroteNothing Extent = iota

	// WroteSome says no more than that it was. Only the tasks of a reread have a greater extent.
	WroteSome

	// WroteOwnGroups means that the message has won in every group of fields that it speaks of.
	WroteOwnGroups

	// WroteRecord means that the message has replaced the whole record.
	WroteRecord
)

// Progress is what a task carries from one attempt to the next, within this process.
type Progress struct {
	// Inherit is the token of a crashed replica that had this same message in hand.
	Inherit storage.Token

	// InheritedDuring is set if the task took over that replica's lock during a reread.
	InheritedDuring *RereadTerms

	// CommitRefused is set when an earlier run finished but had lost its lease, so its effect may exist.
	CommitRefused bool

	// MaxBatch, unless it is zero, is the most tasks that may share this one's bulk call or
	// transaction. It falls after a failure that cannot be put down to any one of them.
	MaxBatch int

	Probe ProbeSlot
	Tx    TxProgress
}

// ProbeSlot is the time that a new message has been given for its one try while consumption is paused.
type ProbeSlot struct {
	Pause <-chan struct{} // identifies the pause, and closes at its end
	At    time.Time
}

// TxProgress is what a transactional handler's task carries from one transaction to the next.
type TxProgress struct {
	// NeedsRun is set once the task has been found to need the user's code.
	NeedsRun bool

	// StartedMarker is the Attempts.RunningUntil that the task last wrote. It may not have been committed.
	StartedMarker time.Time

	// Failure is that of a run which has been rolled back. The next transaction stores it.
	Failure *Failure

	Contentions     int       // deadlocks and serialization failures in a row
	LostConnections int       // in a row, while the store was otherwise well
	OutagesThen     int       // the executor's count of outages at the last of those
	FailingSince    time.Time // when the store began to fail for this task
}

// RowEdit is the work of an Edit task.
type RowEdit struct {
	Locks state.LockSet

	// Apply is called again if its commit is refused. If it fails, it must have written nothing.
	Apply func(*state.WriteSet) error

	// Case is the one that Apply opens, if any.
	Case *format.Case

	// FollowUp may be set by Apply. It runs next on the key, once the edit is committed.
	FollowUp *Task
}

// Outcome is a stored verdict.
type Outcome struct {
	Message bus.Message
	Verdict rule.Verdict
	First   rule.Verdict // set only for a duplicate
	Case    string
	Reason  string
	Result  []byte
	Each    []Outcome // set only for an envelope with several

	// SeqDisagrees is set only in a replay: see rule.Policy.SeqDisagrees.
	SeqDisagrees bool
}

// New returns a task with its submitter's context.
func New(kind Kind, lock string, s *Submitter) *Task {
	return &Task{Kind: kind, Lock: lock, Submitter: s, Ctx: s.Ctx, Stopping: s.stopping}
}

// ForEntry returns a task for a stored message or a decision.
func ForEntry(kind Kind, entry *state.Entry, s *Submitter) *Task {
	t := New(kind, entry.Lock, s)
	t.Entry = *entry
	t.Size = len(entry.Data)
	t.Outcome.Message = entry.BusMessage()
	return t
}

// NewEdit returns a task that calls apply under locks.
func NewEdit(locks state.LockSet, s *Submitter, apply func(*state.WriteSet) error) *Task {
	t := New(Edit, locks.Locks[0], s)
	t.Edit = &RowEdit{Locks: locks, Apply: apply}
	return t
}

// OpenCase returns a task that opens a case about a message.
func OpenCase(c *format.Case, m bus.Message, s *Submitter) *Task {
	t := NewEdit(state.LocksToOpen(c), s, nil)
	t.Outcome = Outcome{Message: m, Reason: c.Reason}
	t.Edit.Case = c
	t.Edit.Apply = func(rows *state.WriteSet) error {
		rows.Trace = t.Entry.Trace
		t.Outcome.Case = ""
		if rows.OpenUnlessForgotten(c) {
			t.Outcome.Case = c.ID
		}
		return nil
	}
	return t
}

// ErrStopping is the result of a task that was given back at shutdown.
var ErrStopping = errors.New("the handler is shutting down")

// Interrupted returns why the task should not start, or nil.
func (t *Task) Interrupted() error {
	select {
	case <-t.Stopping:
		return ErrStopping
	default:
	}
	if t.Siblings != nil && t.Siblings.holdsBack(t.Lock) {
		return ErrHeldBack
	}
	return t.Ctx.Err()
}

// Acquire takes a place in a semaphore, unless the task is interrupted while it waits.
func (t *Task) Acquire(semaphore chan<- struct{}) error {
	select {
	case semaphore <- struct{}{}:
		return nil
	case <-t.Ctx.Done():
	case <-t.Stopping:
	}
	return t.Interrupted()
}

// FollowsLateRun reports whether the task is the edit that follows a run whose commit was refused.
func (t *Task) FollowsLateRun() bool {
	return t.Edit != nil && t.Edit.Case != nil && t.Edit.Case.Kind == format.KindUncertain
}

// Receipt names the row that shows that the task's outcome is stored.
func (t *Task) Receipt() state.Receipt {
	switch t.Outcome.Verdict {
	case rule.Reused, rule.Future, rule.Expired, rule.Invalid, rule.Failed:
		return state.CaseReceipt(t.Outcome.Case)
	}
	return t.Mark
}

// EndSpan ends the task's span, if it has one.
func (t *Task) EndSpan(err error) {
	if t.Span == nil {
		return
	}
	if err != nil || t.Entry.Decision.OfRecord() {
		t.Span.End("", "", err)
	} else {
		t.Span.End(t.Outcome.Verdict, t.Outcome.Case, nil)
	}
	t.Span = nil
}

// Log writes a line that names the task's message. A message's data is never logged.
func (t *Task) Log(log *slog.Logger, level slog.Level, text string, attrs ...slog.Attr) {
	const maxStampBytes = 200 // an invalid message's stamps can have any length
	m := &t.Outcome.Message
	names := []slog.Attr{
		slog.String("id", m.ID[:min(len(m.ID), maxStampBytes)]),
		slog.String("key", m.Key[:min(len(m.Key), maxStampBytes)]),
	}
	log.LogAttrs(t.Ctx, level, text, append(names, attrs...)...)
}
