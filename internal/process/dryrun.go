package process

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/task"
	"github.com/lastword/lastword/internal/wire"
)

// DryRun is what a decision has done to a scratch write set.
type DryRun struct {
	// Key names the record, and Before and After are nil where there is none.
	// An envelope that holds several messages has no one record.
	Key           string
	Before, After *bus.Message

	// Messages are those that were judged. A decision about a record has none.
	Messages []bus.Message

	// IsSplit is set if an invalid envelope has turned out to hold more than one message.
	IsSplit bool

	// Case is as the decision left it. It is still decided if only the handler's own program can read its message.
	Case *format.Case
}

// DryRunDecision carries out a case's decision, if it has one that waits, as a consumer would. It has the
// handler's stored policy and spec and none of its code, so it takes every call of that to succeed.
func DryRunDecision(
	ctx context.Context, policy *rule.Policy, spec *wire.Spec, rows *state.Scratch, caseID string,
) (DryRun, error) {
	ns := rows.Namespace()
	c := rows.Case(caseID)
	if c.Case == nil {
		return DryRun{}, cmp.Or(rows.Err(), state.ErrChanged)
	}
	run := DryRun{Key: c.Key, Case: c.Case}
	if c.State != format.StateDecided {
		run.Before = rows.Record(c.Key)
		run.After = run.Before
		return run, rows.Err()
	}

	reader, isOwn := readerForDryRun(ns, policy, spec)
	needsOwnReader := c.Kind == format.KindInvalid && (c.Spec == nil || c.Spec.Map == wire.CurrentMap)
	if needsOwnReader && !isOwn {
		return run, rows.Err()
	}
	c.Decision.Begun = true // or the work for an envelope of several messages would only be to store that
	p := New(Config{Name: ns.Name, Policy: *policy, Reader: reader, Log: slog.New(slog.DiscardHandler), Clock: rows.Now}, nil)
	work := p.NewDecisionWork(ns, &c, task.NewSubmitter(ctx, task.FromCaller))
	task.Join(work.Before)
	run.IsSplit = len(work.Before) > 0 && !work.IsMoved
	var withRecord *state.Scratch // nil unless the decision is about one record
	var err error
	switch {
	case work.IsMoved:
		run.Key = work.Before[0].Entry.Key
		withRecord, err = rows.InShard(work.Before[0].Shard)
	case work.Task != nil && work.Task.Kind == task.Decision:
		run.Key = work.Task.Entry.Key
		withRecord = rows
	}
	if err != nil {
		return DryRun{}, err
	}
	if withRecord != nil {
		run.Before = withRecord.Record(run.Key)
	}
	if err := run.doAll(p, work, rows); err != nil {
		return DryRun{}, err
	}
	if withRecord != nil {
		run.After = withRecord.Record(run.Key)
	}
	run.Case = cmp.Or(rows.Case(caseID).Case, run.Case)
	return run, rows.Err()
}

func (run *DryRun) doAll(p *Processor, work CaseWork, rows *state.Scratch) error {
	for _, t := range work.Before {
		own, err := rows.InShard(t.Shard)
		if err == nil {
			err = cmp.Or(run.do(p, t, &own.WriteSet), own.Err())
		}
		if err != nil {
			return err
		}
	}
	return run.do(p, work.Task, &rows.WriteSet)
}

// do takes a task, which may be nil, through all of its steps.
func (run *DryRun) do(p *Processor, t *task.Task, rows *state.WriteSet) error {
	if t == nil {
		return nil
	}
	var job Job
	err := job.Start(p, t, rows, Lease{})
	for err == nil && job.Next() != Done {
		err = job.Resume(nil)
	}
	if t.Kind != task.Edit && !t.Entry.Decision.OfRecord() {
		run.Messages = append(run.Messages, t.Outcome.Message)
	}
	return err
}

// readerForDryRun returns the reader that would run a handler's decisions. If that cannot be
// made from its spec, isOwn is false, and the reader is good only for messages that have their stamps.
func readerForDryRun(ns *state.Namespace, policy *rule.Policy, spec *wire.Spec) (_ *wire.Reader, isOwn bool) {
	if ns.Schema.NoCode {
		spec = new(wire.Spec)
	}
	required := RequiredStamps(policy)
	if spec != nil {
		if reader, err := spec.Reader(required); err == nil {
			return reader, true
		}
	}
	return wire.NewMapReader(nil, wire.Spec{Map: wire.AfterMap}, required), false
}
