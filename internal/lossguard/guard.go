// Package lossguard keeps a handler from working on a store that has lost data. A Checkpointer
// writes checkpoints to the store and copies them to the broker. The Guard compares the store with
// them before any run. Package checkpoint has the reasoning, and docs/lost-data.md the user's view.
package lossguard

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/storecall"
	"github.com/lastword/lastword/internal/task"
	"github.com/lastword/lastword/internal/workers"
)

// Config is what a Guard needs.
type Config struct {
	Namespace     *state.Namespace
	Transactional bool
	Unrepeatable  *Unrepeatable
	Caller        *storecall.Caller
	Log           *slog.Logger
}

// Guard knows what one handler's store must still hold. It is safe for concurrent use.
type Guard struct {
	cfg           Config
	checkpointers workers.Registry[*Checkpointer]
}

// New returns a guard with no checkpointers.
func New(cfg Config) *Guard { return &Guard{cfg: cfg} }

// ErrRepairing holds back new messages until those that were lost have been tried again.
var ErrRepairing = errors.New("the store has lost data, and the handler is first reading its stream again")

// TermsOf returns how the messages of a pending reread are to be treated.
func (g *Guard) TermsOf(stored *state.CheckpointState) *task.RereadTerms {
	reread := stored.Latest.Reread
	terms := &task.RereadTerms{MayHaveRun: reread.AfterLoss && g.MayHaveRun(reread.StateOnly)}
	if stored.Loss.RecordsLost && reread.Token < stored.Loss.TablesLostAt {
		terms.MarksVoidBefore = time.UnixMicro(int64(stored.Loss.TablesLostAt))
	}
	return terms
}

// MayHaveRun reports whether a message whose verdict may have been lost must be left to a reviewer.
// stateOnly says that a transactional handler's own writes may have outlasted the loss.
func (g *Guard) MayHaveRun(stateOnly bool) bool {
	schema := &g.cfg.Namespace.Schema
	effectsMayRemain := !schema.NoCode && (!g.cfg.Transactional || stateOnly)
	return schema.Mode.RunsEveryID() && effectsMayRemain
}

// ChangeOnPurpose returns the error to halt with if an operator has changed the state, and otherwise nil.
func (g *Guard) ChangeOnPurpose(cause error) error {
	if !errors.Is(cause, storage.ErrEmptied) {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), storecall.Timeout)
	defer cancel()
	return g.cfg.Namespace.WhyChanged(ctx)
}

// StoreRefusal is called before the handler halts. If the cause is a loss
// of data, it stores that, so that a restart does not get past it.
func (g *Guard) StoreRefusal(cause error) {
	refusal, refuses := errors.AsType[*checkpoint.Refusal](cause)
	if errors.Is(cause, storage.ErrEmptied) {
		// Having no date, this gives way to a reset or restore that has been carried out.
		refusal = &checkpoint.Refusal{Reason: checkpoint.Emptied}
	} else if !refuses {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	if err := g.cfg.Namespace.Refuse(ctx, refusal); err != nil {
		g.cfg.Log.Error("cannot store that the handler refuses to run", "error", err)
	}
}

// WithRemedy adds what an operator can do to the error of a store that has lost data.
func WithRemedy(handler string, err error) error {
	if !errors.Is(err, storage.ErrBehind) && !errors.Is(err, storage.ErrEmptied) {
		return err
	}
	return fmt.Errorf("%w; it refuses to run, because old messages could run again or overwrite newer ones: %s",
		err, checkpoint.Remedy(handler))
}

// Unrepeatable tracks verdicts that no stream holds, such as those of Process and of reviewers'
// decisions. If the store loses one, reading the stream again cannot repair that. The zero value is ready for use.
type Unrepeatable struct {
	// last is a new pointer after each such verdict. It points to
	// the receipt of the latest of them that has a mark, or to zero.
	last atomic.Pointer[state.Receipt]
}

// Note records a task's verdict, if it is of that kind, with the receipt to look for.
func (u *Unrepeatable) Note(t *task.Task, receipt state.Receipt) {
	if !isUnrepeatable(t) {
		return
	}
	latest := new(state.Receipt)
	if receipt.IsMark() { // a case would not do, since it may be deleted at any time
		*latest = receipt
	} else if earlier := u.last.Load(); earlier != nil {
		*latest = *earlier
	}
	u.last.Store(latest)
}

// NoteMark is Note for a mark that no task has written.
func (u *Unrepeatable) NoteMark(receipt state.Receipt) { u.last.Store(&receipt) }

func isUnrepeatable(t *task.Task) bool {
	if t.Err != nil || t.Outcome.Verdict == "" || t.Outcome.Verdict == rule.Duplicate || t.Kind == task.Skip {
		return false
	}
	if decision := t.Entry.Decision; decision != nil {
		return decision.HasCase() && decision.Action != format.Reapply // which changes nothing in the record
	}
	return t.FromCase != nil || t.Submitter.Origin != task.FromBroker
}

func refuseUnrepeatable(at storage.Token) *checkpoint.Refusal {
	return &checkpoint.Refusal{Reason: checkpoint.LostUnrepeatable, At: at}
}
