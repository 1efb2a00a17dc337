package process

import (
	"errors"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/task"
)

// CaseWork is what is to be done about a case.
type CaseWork struct {
	// Before settle the messages of an invalid envelope that turns out to hold several, or one that belongs in another
	// shard. Their caller joins them as siblings, queues each in its Shard, and starts Task when they have all finished.
	Before []*task.Task

	// IsMoved says that Before has only the case's own message, which belongs in another shard.
	IsMoved bool

	// Task is nil if there is nothing that this program can do.
	Task *task.Task
}

// NewDecisionWork returns the work that carries out a case's decision. If the
// decision's message cannot be read, that work opens the case again.
func (p *Processor) NewDecisionWork(ns *state.Namespace, c *state.FullCase, s *task.Submitter) CaseWork {
	if c.Kind == format.KindInvalid {
		return p.retryInvalid(ns, c, s)
	}
	entry, err := ns.DecidedEntry(c, p.cfg.Reader)
	return p.runDecided(ns, c, &entry, err, s)
}

// runDecided returns the work for a decision's entry, unless that could not be read or does not decode.
func (p *Processor) runDecided(
	ns *state.Namespace, c *state.FullCase, entry *state.Entry, unreadable error, s *task.Submitter,
) CaseWork {
	if !entry.Decision.OfRecord() {
		entry.Time = p.cfg.Policy.Cut(entry.Time)
	}
	if unreadable == nil && (c.Kind == format.KindInvalid || c.Decision.HasData) {
		_, unreadable = p.Decode(entry.BusMessage())
	}
	if unreadable != nil {
		return reopen(c, unreadable, s)
	}
	shard := format.ShardOf(entry.Key, entry.ID, ns.Schema.ShardCount())
	if shard != ns.Shard && c.Decision.Action == format.Retry { // no other action can change the key
		return p.runInOtherShard(c, entry, shard, s)
	}
	return CaseWork{Task: task.ForEntry(task.Decision, entry, s)}
}

func reopen(c *state.FullCase, why error, s *task.Submitter) CaseWork {
	return editCase(c, s, func(rows *state.WriteSet) error {
		rows.Reopen(c.DecisionRef(), why.Error())
		return nil
	})
}

func editCase(c *state.FullCase, s *task.Submitter, apply func(*state.WriteSet) error) CaseWork {
	return CaseWork{Task: task.NewEdit(state.LocksToChange(c.Case), s, apply)}
}

// beginDecision keeps a decision that is about to run under a lease from being withdrawn. Its locks
// would not do: a run can take effect and then fail, or its process can die and the locks lapse.
func (j *Job) beginDecision() {
	if decision := j.Task.Entry.Decision; decision.HasCase() && j.lease.Token != 0 {
		j.storeFirst = j.rows.SetBegun(decision, true)
	}
}

// advanceCase moves on the case whose decision the job has carried out, or failed to. There may be none.
func (j *Job) advanceCase() {
	t := j.Task
	decision := t.Entry.Decision
	if !decision.HasCase() {
		return
	}
	retry, isRetry := errors.AsType[*task.RetryError](t.Err)
	if decision.FollowsLateRun() && !isRetry && t.Outcome.Reason == "" && j.standsAsServicesRow() {
		t.Outcome.Reason = "the record's current value is the service's own row, which Lastword cannot write back"
	}

	switch {
	case isRetry:
		if j.storeFirst && !j.called && !j.lease.Inherited { // this job began it, and failed before the handler
			j.rows.SetBegun(decision, false)
		}
		j.rows.Postpone(decision, retry.After, retry.Error())
	case t.Outcome.Reason != "": // it has failed, or been set aside
		t.Outcome.Case = decision.Case
		j.rows.Reopen(decision, t.Outcome.Reason)
	case decision.FollowsLateRun(): // nobody has seen the case, so it needs no record
		j.rows.DeleteCase(decision)
	default:
		j.rows.Resolve(decision, t.Entry.Key, j.outcome(), j.describeOutcome())
	}
}

func (j *Job) standsAsServicesRow() bool {
	head := &j.State.Known.Record.Head
	return len(j.ruling.Groups) == 0 && head.Exists() && head.Standing().IsExisting()
}
