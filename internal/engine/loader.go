package engine

import (
	"context"
	"errors"
	"sync"

	"github.com/lastword/lastword/internal/dispatch"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/process"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/task"
)

// Loader settles a series of messages side by side, with the result of settling them
// one after another. Replays use it. One goroutine calls its methods.
type Loader struct {
	// Eager may be set if each message soon follows the last. The latest key then starts only
	// when the next one comes, so that consecutive messages of a key share one claim.
	Eager bool

	engine         *Engine
	shards         []*parts
	submitter      *task.Submitter
	fail           context.CancelCauseFunc
	releaseWorkers func()

	unstarted     *dispatch.Group
	unstartedLock string
	unstartedSize int

	// inFlight is for the one order that the queues do not keep: of messages
	// that share an ID but not a key, the first must be the one that gets the ID.
	mu       sync.Mutex
	inFlight map[string]idInFlight
}

type idInFlight struct {
	lock  string
	tasks int
}

// NewLoader opens the handler's state. The caller must Close the loader.
func (e *Engine) NewLoader(ctx context.Context) (*Loader, error) {
	all, err := e.openAll(ctx)
	if err != nil {
		return nil, err
	}
	ctx, fail := context.WithCancelCause(ctx)
	return &Loader{
		engine:         e,
		shards:         all,
		submitter:      task.NewSubmitter(ctx, task.FromLoader),
		fail:           fail,
		releaseWorkers: e.workers.Use(),
		inFlight:       map[string]idInFlight{},
	}, nil
}

// Add waits for room and queues a message. Calls of settled do not overlap. An
// error is that of an earlier message, or of the loader's context, and ends the loader.
func (l *Loader) Add(in *process.Incoming, settled func(*task.Outcome)) error {
	e := l.engine
	s := l.submitter
	p := l.shards[e.processor.ShardOf(l.shards[0].namespace, in)]
	t := e.processor.NewTask(p.namespace, in, s)
	t.Done = func(t *task.Task) { l.finish(t, settled) }
	reserve := func() bool {
		tasks, bytes := s.Room(e.cfg.Limits)
		return tasks > 0 && bytes > 0 && l.reserveID(t)
	}
	if !reserve() {
		l.start()
		_ = s.Await(s.Ctx, reserve) // its cause is returned below
	}
	if err := context.Cause(s.Ctx); err != nil {
		return err
	}

	e.processor.BeginSpan(t, &in.Raw)
	lock := t.Lock
	if !l.Eager {
		p.queues.Add(t)
		return nil
	}
	group := p.queues.Append(t)
	l.unstartedSize++
	if lock != l.unstartedLock || l.unstartedSize == dispatch.MaxGroup {
		l.start()
	}
	if group != nil {
		l.unstarted = group
		l.unstartedLock = lock
		l.unstartedSize = 1
	}
	return nil
}

func (l *Loader) start() {
	if l.unstarted != nil {
		l.unstarted.Start()
		l.unstarted = nil
	}
}

func (l *Loader) reserveID(t *task.Task) bool {
	if t.Kind != task.Message {
		return true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	id := rule.CanonicalID(t.Entry.ID)
	other := l.inFlight[id]
	if other.tasks > 0 && other.lock != t.Lock {
		return false
	}
	l.inFlight[id] = idInFlight{lock: t.Lock, tasks: other.tasks + 1}
	return true
}

func (l *Loader) finish(t *task.Task, settled func(*task.Outcome)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	id := rule.CanonicalID(t.Entry.ID)
	if same := l.inFlight[id]; same.tasks > 1 {
		l.inFlight[id] = idInFlight{lock: same.lock, tasks: same.tasks - 1}
	} else {
		delete(l.inFlight, id)
	}
	if t.Err != nil {
		l.fail(t.Err)
	} else {
		settled(&t.Outcome)
	}
}

// Context ends, with its cause, when the loader has failed.
func (l *Loader) Context() context.Context { return l.submitter.Ctx }

// Close waits for the queued messages, and returns the first error.
func (l *Loader) Close() error {
	defer l.releaseWorkers()
	defer l.fail(nil)
	l.start()
	s := l.submitter
	s.Exhausted.Store(true)
	_ = s.AwaitEmpty(context.Background()) // which cannot fail
	if err := context.Cause(s.Ctx); err != nil {
		return err
	}

	var err error
	for _, p := range l.shards {
		m := p.maintenance
		m.FlushCounts()
		if l.engine.cfg.Code == nil {
			err = errors.Join(err, m.CatchUp(s.Ctx, format.DecisionsDue), m.CatchUp(s.Ctx, format.ClosedCases))
		}
	}
	return err
}
