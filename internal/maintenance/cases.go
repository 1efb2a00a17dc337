package maintenance

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/dispatch"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/process"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/task"
	"github.com/lastword/lastword/internal/workers"
)

// casePoller turns the cases that are due on one schedule into tasks.
type casePoller struct {
	handler   *Handler
	schedule  format.Schedule
	submitter *task.Submitter
	idle      workers.Signal // notified when its tasks have all succeeded, so that more may be due

	// patience, unless it is zero, is how long other cases wait for the user's code to read a decision's message.
	patience time.Duration

	mu       sync.Mutex
	inFlight map[string]bool // by case
	err      error           // of a task, since the last poll
}

func (h *Handler) newCasePoller(schedule format.Schedule, s *task.Submitter) *casePoller {
	return &casePoller{handler: h, schedule: schedule, submitter: s, idle: workers.NewSignal(), inFlight: map[string]bool{}}
}

func (p *casePoller) service(name string, every time.Duration) Service {
	p.patience = 2 * time.Second
	return Service{Name: name, Every: every, Wake: p.idle, RunOnce: func(ctx context.Context) error {
		_, err := p.poll(ctx)
		return err
	}}
}

// poll starts a task for each case that is due and has none yet.
func (p *casePoller) poll(ctx context.Context) (started int, _ error) {
	const maxInFlight = 256
	h := p.handler
	dueBefore := h.now()
	if p.schedule == format.ClosedCases {
		dueBefore = dueBefore.Add(-h.CaseRetention)
	}
	ids, err := h.Namespace.Due(ctx, p.schedule, dueBefore, maxInFlight)
	p.mu.Lock()
	ids = slices.DeleteFunc(ids, func(id string) bool { return p.inFlight[id] })
	p.err = nil
	p.mu.Unlock()
	if err != nil || len(ids) == 0 {
		return 0, err
	}

	cases, err := h.Namespace.Cases(ctx, ids)
	if err != nil {
		return 0, err
	}
	for i := 0; i < len(cases) && p.hasRoom(); i++ {
		work, err := p.workFor(ctx, cases[i], dueBefore)
		if err != nil {
			return started, err
		}
		if work.Task != nil && p.start(ctx, ids[i], work) {
			started++
		}
	}
	return started, nil
}

// hasRoom always has some for a first task, so that a backlog of messages cannot starve decisions.
func (p *casePoller) hasRoom() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, bytes := p.submitter.Room(p.handler.Limits)
	return len(p.inFlight) == 0 || bytes > 0
}

// workFor returns no task if the case has moved on, or is for another program to deal with.
func (p *casePoller) workFor(ctx context.Context, c *format.Case, dueBefore time.Time) (process.CaseWork, error) {
	h := p.handler
	if c == nil {
		return process.CaseWork{}, nil
	}
	if p.schedule == format.DecisionsDue {
		full, err := h.Namespace.WithData(ctx, c)
		if err != nil || full.Case == nil || full.State != format.StateDecided {
			return process.CaseWork{}, err
		}
		return p.decisionWork(ctx, &full)
	}

	var deleteIfClosedBefore time.Time
	if p.schedule == format.ClosedCases {
		deleteIfClosedBefore = dueBefore
	}
	edit := task.NewEdit(state.LocksToChange(c), p.submitter, func(rows *state.WriteSet) error {
		rows.RunDue(c.ID, deleteIfClosedBefore)
		return nil
	})
	return process.CaseWork{Task: edit}, nil
}

// decisionWork reads a decision's message on a worker, since the user's Map or decoder may block.
// If that outlasts the poller's patience, it returns no task, and the work starts when it is ready.
func (p *casePoller) decisionWork(ctx context.Context, c *state.FullCase) (process.CaseWork, error) {
	h := p.handler
	ready := make(chan process.CaseWork, 1)
	h.Workers.Go(func() { ready <- h.Processor.NewDecisionWork(h.Namespace, c, p.submitter) })
	var overdue <-chan time.Time
	if p.patience > 0 {
		overdue = time.After(p.patience)
	}
	select {
	case work := <-ready:
		return p.withSpans(work, c), nil
	case <-ctx.Done():
		return process.CaseWork{}, ctx.Err()
	case <-overdue:
	}

	h.log().Warn("Config.Map or the decoder is slow to read a decision's message; other decisions go ahead", "case", c.ID)
	p.mu.Lock()
	p.inFlight[c.ID] = true
	p.mu.Unlock()
	h.Workers.Go(func() {
		select {
		case work := <-ready:
			if work.Task != nil && p.isStillDecided(ctx, c.Case) {
				p.start(ctx, c.ID, p.withSpans(work, c))
				return
			}
		case <-ctx.Done():
		}
		p.finish(c.ID, nil)
	})
	return process.CaseWork{}, nil
}

// isStillDecided is false if the store fails, since the next poll then finds the case again.
func (p *casePoller) isStillDecided(ctx context.Context, c *format.Case) bool {
	now, err := p.handler.Namespace.Cases(ctx, []string{c.ID})
	return err == nil && now[0] != nil && now[0].State == format.StateDecided && now[0].Revision == c.Revision
}

func (p *casePoller) withSpans(work process.CaseWork, c *state.FullCase) process.CaseWork {
	processor := p.handler.Processor
	trace := &bus.Envelope{Header: c.Trace}
	for _, t := range work.Before {
		processor.BeginSpan(t, trace)
	}
	if work.Task != nil && work.Task.Kind == task.Decision {
		processor.BeginSpan(work.Task, trace)
	}
	return work
}

// start reports false if the work needs a shard that is down. The next poll then finds the case again.
func (p *casePoller) start(ctx context.Context, id string, work process.CaseWork) bool {
	own := p.handler.Queues
	queues, err := p.queuesFor(ctx, work.Before)
	if err != nil {
		for _, t := range work.Before {
			t.EndSpan(err)
		}
		p.finish(id, err)
		return false
	}
	p.mu.Lock()
	p.inFlight[id] = true
	p.mu.Unlock()
	work.Task.Done = func(t *task.Task) { p.finish(id, t.Err) }
	if len(work.Before) == 0 {
		own.Add(work.Task)
		return true
	}

	siblings := task.Join(work.Before)
	for i, t := range work.Before {
		t.Done = func(t *task.Task) {
			if siblings.Finish(t.Lock, t.Err) {
				own.Add(work.Task)
			}
		}
		queues[i].Add(t)
	}
	return true
}

// queuesFor returns the queues of each task's shard.
func (p *casePoller) queuesFor(ctx context.Context, tasks []*task.Task) (queues []*dispatch.Queues, err error) {
	if p.patience > 0 && len(tasks) > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, p.patience)
		defer cancel()
	}
	for _, t := range tasks {
		ofShard := p.handler.Queues
		if t.CaseIsElsewhere {
			ofShard, err = p.handler.QueuesOf(ctx, t.Shard)
		}
		if err != nil {
			return nil, err
		}
		queues = append(queues, ofShard)
	}
	return queues, nil
}

func (p *casePoller) finish(id string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.inFlight, id)
	if p.err == nil {
		p.err = err
	}
	if len(p.inFlight) == 0 && p.err == nil {
		p.idle.Notify()
	}
}

// CatchUp does all that is due on a schedule, and waits for it.
// It is for a handler with no code, which nothing else may ever maintain.
func (h *Handler) CatchUp(ctx context.Context, schedule format.Schedule) error {
	if schedule == format.ClosedCases && h.CaseRetention == 0 {
		return nil
	}
	submitter := task.NewSubmitter(ctx, task.FromCaller)
	poller := h.newCasePoller(schedule, submitter)
	for {
		started, err := poller.poll(ctx)
		err = errors.Join(err, submitter.AwaitEmpty(ctx))
		if err != nil {
			return err
		}
		if poller.err != nil || started == 0 { // no task is left to write it
			return poller.err
		}
	}
}
