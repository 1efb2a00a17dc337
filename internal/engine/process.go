package engine

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/process"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/task"
	"github.com/lastword/lastword/internal/wire"
)

// MaxKeptBytes is the largest invalid message that a case can keep. It is as much as NATS will carry.
const MaxKeptBytes = 64 << 20

// Process settles one message. nested is the caller's own transaction, or nil.
func (e *Engine) Process(ctx context.Context, nested storage.Nested, m bus.Message) (task.Outcome, error) {
	if err := e.checkKeepable(m.Data); err != nil {
		return task.Outcome{}, err
	}
	m.Data = bytes.Clone(m.Data) // the task may outlive the call
	m.Meta = maps.Clone(m.Meta)
	var usual [1]process.Incoming
	return e.process(ctx, nested, e.processor.ParseMessage(usual[:0], m))
}

// ProcessEnvelope settles all the messages of an envelope, and combines their outcomes.
func (e *Engine) ProcessEnvelope(ctx context.Context, nested storage.Nested, raw bus.Envelope) (task.Outcome, error) {
	if err := e.checkKeepable(raw.Body); err != nil {
		return task.Outcome{}, err
	}
	raw = wire.CloneEnvelope(raw)
	if e.cfg.Reader.MaySplit() { // a webhook's signature does not cover the header that would bypass the mapping
		wire.DeleteLineFormHeader(raw.Header)
	}
	var usual [1]process.Incoming
	return e.process(ctx, nested, e.processor.Parse(usual[:0], raw))
}

func (e *Engine) checkKeepable(data []byte) error {
	if len(data) <= MaxKeptBytes {
		return nil
	}
	const text = "data is %d bytes, over the limit of %d MiB, and too large even to keep in a case (%d MiB)"
	return e.named(fmt.Errorf(text, len(data), bus.MaxDataBytes>>20, MaxKeptBytes>>20))
}

func (e *Engine) process(ctx context.Context, nested storage.Nested, messages []process.Incoming) (task.Outcome, error) {
	if nested != nil { // a transactional handler has one shard
		return e.shards[0].processNested(ctx, nested, messages)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	tasks, unopened := e.newTasks(ctx, make([]*task.Task, 0, 1), messages)
	if len(tasks) == 0 {
		return task.Outcome{}, unopened
	}

	err := e.submitAndWait(ctx, tasks...)
	if unopened != nil {
		return task.Outcome{}, unopened
	}
	if err != nil && e.cfg.StoreRetries {
		err = e.storeRetries(ctx, tasks, err)
	}
	if err != nil {
		return task.Outcome{}, err
	}
	return task.CombinedOutcome(tasks), nil
}

// newTasks appends the tasks of an envelope's messages. It leaves out those of any shard
// that cannot be opened, and returns why, so that the others need not wait for it.
func (e *Engine) newTasks(
	ctx context.Context, tasks []*task.Task, messages []process.Incoming,
) (_ []*task.Task, unopened error) {
	var errs [format.MaxShards]error // so that a shard is tried only once
	open := func(shard int) (p *parts) {
		if errs[shard] == nil {
			p, errs[shard] = e.shards[shard].openForCaller(ctx)
			unopened = cmp.Or(unopened, errs[shard])
		}
		return p
	}

	for i := range messages {
		in := &messages[i]
		p := e.anyParts() // a message's shard depends on the stored schema, which every shard has
		if p == nil {
			p = open(format.ShardOf(in.Key, in.ID, len(e.shards))) // nearly always its own, so no other need be up
		}
		if p != nil {
			p = open(e.processor.ShardOf(p.namespace, in))
		}
		if p == nil {
			continue
		}
		t := e.processor.NewTask(p.namespace, in, e.callers)
		t.Ctx = ctx
		t.Shard = p.namespace.Shard
		e.processor.BeginSpan(t, &in.Raw)
		tasks = append(tasks, t)
	}
	return tasks, unopened
}

// anyParts returns those of the first shard that is open, or nil.
func (e *Engine) anyParts() *parts {
	for _, sh := range e.shards {
		if p := sh.parts.Load(); p != nil {
			return p
		}
	}
	return nil
}

// openForCaller returns no parts with an error.
func (sh *shard) openForCaller(ctx context.Context) (*parts, error) {
	if err := sh.awaitFirstCheck(ctx); err != nil {
		return nil, err
	}
	p, err := sh.open(ctx)
	if err != nil {
		return nil, err
	}
	return p, nil
}

func (sh *shard) awaitFirstCheck(ctx context.Context) error {
	if err := sh.firstCheck.await(ctx); err != nil {
		return &task.RetryError{Err: sh.caller.Named(err), After: sh.engine.cfg.MinBackoff}
	}
	return nil
}

// submitAndWait is shard.submitAndWait for tasks of any shards, which are open. One that is down holds up no other.
func (e *Engine) submitAndWait(ctx context.Context, tasks ...*task.Task) error {
	if !slices.ContainsFunc(tasks, func(t *task.Task) bool { return t.Shard != tasks[0].Shard }) {
		return e.shards[tasks[0].Shard].submitAndWait(ctx, tasks...)
	}
	errs := make([]error, len(e.shards))
	var group sync.WaitGroup
	for _, sh := range e.shards {
		own := slices.DeleteFunc(slices.Clone(tasks), func(t *task.Task) bool { return t.Shard != sh.index })
		if len(own) > 0 {
			group.Go(func() { errs[sh.index] = sh.submitAndWait(ctx, own...) })
		}
	}
	group.Wait()
	combined := task.NewSiblings(len(errs))
	for _, err := range errs {
		combined.Finish("", err)
	}
	return combined.Err()
}

// submitAndWait returns early if ctx ends, or the store stays down. A task
// that has started by then goes on, so the caller must then cancel its context.
func (sh *shard) submitAndWait(ctx context.Context, tasks ...*task.Task) error {
	e := sh.engine
	p := sh.parts.Load()
	storeDown := p.locks.Down()
	if e.cfg.Transactor != nil { // transactions have their own patience, and in SQLite a long one holds up the lock client
		storeDown = context.Background()
	}
	if storeDown.Err() != nil {
		for _, t := range tasks {
			t.EndSpan(context.Cause(storeDown))
		}
		return context.Cause(storeDown)
	}

	done := make(chan struct{})
	releaseWorkers := e.workers.Use()
	siblings := task.Join(tasks)
	finish := func(t *task.Task) {
		if siblings.Finish(t.Lock, t.Err) {
			releaseWorkers()
			close(done)
		}
	}
	for _, t := range tasks {
		t.Done = finish
		p.queues.Add(t)
	}

	var err error
	select {
	case <-done:
		return task.ErrOf(tasks)
	case <-ctx.Done():
		err = sh.caller.Named(ctx.Err())
	case <-storeDown.Done():
		err = context.Cause(storeDown)
	}
	for _, t := range slices.Backward(tasks) { // so that none takes the place of an earlier one
		if p.queues.Withdraw(t) {
			t.EndSpan(context.Canceled)
			finish(t)
		}
	}
	return err
}

// Arrival is a message, or else an envelope, for ProcessTogether. That sets its Outcome or Err.
type Arrival struct {
	Message  bus.Message
	Envelope *bus.Envelope

	Outcome task.Outcome
	Err     error
}

// ProcessTogether settles messages as if they had all become ready at one moment, so that a bulk
// handler gets them in one call. It is for handlertest, and its calls must not overlap.
func (e *Engine) ProcessTogether(ctx context.Context, arrivals []Arrival) error {
	all, err := e.openAll(ctx)
	if err != nil {
		return err
	}
	submitter := task.NewSubmitter(ctx, task.FromCaller)
	tasks := make([][]*task.Task, len(arrivals))
	for i := range arrivals {
		for _, in := range e.parseArrival(&arrivals[i]) {
			t := e.processor.NewTask(all[0].namespace, &in, submitter)
			t.Shard = e.processor.ShardOf(all[0].namespace, &in)
			tasks[i] = append(tasks[i], t)
		}
		siblings := task.Join(tasks[i])
		for _, t := range tasks[i] {
			t.Done = func(t *task.Task) { siblings.Finish(t.Lock, t.Err) }
		}
	}
	e.workers.Delay(func() {
		for _, t := range slices.Concat(tasks...) {
			all[t.Shard].queues.Add(t)
		}
	})
	if err := submitter.AwaitEmpty(ctx); err != nil {
		return err
	}
	for i := range arrivals {
		arrivals[i].Err = task.ErrOf(tasks[i])
		if arrivals[i].Err == nil {
			arrivals[i].Outcome = task.CombinedOutcome(tasks[i])
		}
	}
	return nil
}

func (e *Engine) parseArrival(a *Arrival) []process.Incoming {
	if a.Envelope != nil {
		return e.processor.Parse(nil, *a.Envelope)
	}
	return e.processor.ParseMessage(nil, a.Message)
}

// InHand counts the messages that Process has queued and not yet finished. It is for tests.
func (e *Engine) InHand() int { return int(e.callers.Tasks.Load()) }

// EditorOf returns the editor of one shard.
func (e *Engine) EditorOf(shard int) state.Editor { return e.shards[shard].edit }

// edit calls edit under locks, and commits what it writes, as lock.Client.Edit does.
// A leased handler first settles any message that a crashed replica has left with those locks.
func (sh *shard) edit(ctx context.Context, locks state.LockSet, edit func(*state.WriteSet) error) error {
	e := sh.engine
	p, err := sh.open(ctx)
	if err != nil {
		return err
	}
	if e.cfg.Transactor != nil { // edit may read from the store, and a transaction could have the pool's only connection
		return p.locks.Edit(ctx, locks, edit)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	t := task.NewEdit(locks, e.callers, edit)
	t.Ctx = ctx
	return sh.submitAndWait(ctx, t)
}

// WithLock waits for a lock of shard 0, and calls use with a context that ends before its lease does.
func (e *Engine) WithLock(ctx context.Context, lock string, use func(context.Context) error) error {
	p, err := e.shards[0].open(ctx)
	if err != nil {
		return err
	}
	return p.locks.WithLock(ctx, lock, use)
}
