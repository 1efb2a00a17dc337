package txexec

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/task"
)

// errRolledBack ends a transaction in which a run has failed, and could not be undone by itself.
var errRolledBack = errors.New("a failed run took its transaction with it")

// batch is one transaction.
type batch struct {
	executor *Executor
	worker   *worker // nil if the transaction is nested
	attempts []*attempt
	size     size
	mayRun   bool // otherwise it settles only what needs no run

	// callerCtx is set if the transaction is nested in one of the caller's own.
	callerCtx context.Context

	tx      storage.Tx
	begun   *storage.BeginResult
	beganAt time.Time
	tasks   []*task.Task // that it has locked
	wrote   bool

	runs int // that have succeeded

	// hadSetback is set if a run has failed or set a savepoint of its own, or time has run out. See sizer.
	hadSetback bool

	// called is the attempts of the latest call of the user's code, if there has been one.
	called []*attempt

	// successor is for the same worker to execute next. Its transaction may have begun as this one ended.
	successor *batch
}

// execute locks, judges, runs and commits. After an error none of its results stands.
func (b *batch) execute() error {
	if err := b.begin(); err != nil {
		return err
	}
	defer b.rollBack()
	b.beganAt = time.Now()

	locked := b.loadRows()
	callSize := 1
	if b.executor.isBulk() {
		callSize = max(len(locked), 1)
	}
	for attempts := range slices.Chunk(locked, callSize) {
		if err := b.judgeAndRun(attempts); err != nil {
			return err
		}
	}

	writes := make([]storage.Write, 0, len(b.begun.Values))
	for _, a := range locked {
		var err error
		writes, err = a.work.rows.AppendWrites(writes)
		if err != nil {
			return err
		}
		a.work = nil
	}
	if err := b.commit(writes); err != nil {
		return err
	}
	b.wrote = len(writes) > 0
	b.executor.cfg.OnCommit(writes)
	return nil
}

func (b *batch) isNested() bool { return b.callerCtx != nil }

func (b *batch) begin() error {
	if b.tx != nil {
		return nil
	}
	cfg := &b.executor.cfg
	request := b.beginRequest()
	if err := cfg.Caller.HaltError(); err != nil {
		return err
	}
	var refusal error
	err := b.callStore(func(ctx context.Context) (err error) {
		b.tx, b.begun, err = cfg.Transactor.Begin(ctx, request)
		if errors.Is(err, storage.ErrNoLockRoom) {
			refusal = err
			return nil // telemetry must not count it as a failure of the store
		}
		return err
	})
	return cmp.Or(err, refusal)
}

// beginRequest chooses each attempt's tasks for this transaction, and asks for their locks and rows.
func (b *batch) beginRequest() *storage.BeginRequest {
	x := b.executor
	request := &storage.BeginRequest{
		Namespace:  x.cfg.Namespace.Location,
		Guard:      x.cfg.Namespace.Guard,
		Claims:     make([][]string, 0, len(b.attempts)),
		Reads:      make([]storage.Ref, 0, len(b.attempts)*locksPerTask),
		ForUser:    b.mayRun,
		WantsToken: b.mayRun && x.usesTokens.Load(),
		Idle:       x.cfg.Processor.Config().Timeout + x.cfg.Lease,
	}
	locked := make(map[string]bool, len(b.attempts)*locksPerTask)
	b.tasks = make([]*task.Task, 0, len(b.attempts))
	for _, a := range b.attempts {
		a.part = part{batch: b}
		for a.included < len(a.tasks) && b.include(a, locked) {
			a.included++
		}
		if a.included > 0 {
			request.Claims = append(request.Claims, slices.Clip(a.locks.Locks))
			request.Reads = append(request.Reads, a.locks.Rows...)
		}
	}
	request.ExtraLocks = len(b.tasks) > 1 && len(locked) > x.cfg.Limits.Locks
	return request
}

// include adds an attempt's next task to the batch, and its locks to those that are locked, unless it does not fit.
// The first task of a batch always does.
func (b *batch) include(a *attempt, locked map[string]bool) bool {
	t := a.tasks[a.included]
	maxTasks := b.size.tasks
	if t.MaxBatch > 0 {
		maxTasks = min(maxTasks, t.MaxBatch)
	}
	if len(b.tasks) >= maxTasks {
		return false
	}

	locks := a.locks
	if t.Kind == task.Edit {
		locks = t.Edit.Locks
	} else {
		b.executor.cfg.Namespace.AddLocks(&locks, &t.Entry)
	}
	added := locks.Locks[len(a.locks.Locks):]
	if len(b.tasks) > 0 && len(locked)+len(added) > b.size.locks {
		return false
	}
	// A transaction's locks do not keep out itself, so two attempts that need one lock must not share it.
	if slices.ContainsFunc(added, func(lock string) bool { return locked[lock] }) {
		return false
	}

	for _, lock := range added {
		locked[lock] = true
	}
	a.locks = locks
	b.size.tasks = maxTasks
	b.tasks = append(b.tasks, t)
	return true
}

// loadRows returns the attempts that have got their locks, each with its rows.
func (b *batch) loadRows() (locked []*attempt) {
	cfg := &b.executor.cfg
	conflicts, values := b.begun.Conflicts, b.begun.Values
	for _, a := range b.attempts {
		if a.included == 0 {
			continue
		}
		a.conflict = conflicts[0]
		if a.conflict == (storage.LockConflict{}) {
			a.work = new(work)
			a.work.rows.Reset(cfg.Namespace, a.locks.Rows, values[:len(a.locks.Rows)], b, cfg.Processor.Config().Clock)
			locked = append(locked, a)
		}
		conflicts = conflicts[1:]
		values = values[len(a.locks.Rows):]
	}
	return locked
}

// commit is needed if there are writes, as there are after every run that succeeds.
// If other attempts are waiting, the same round trip begins their transaction.
func (b *batch) commit(writes []storage.Write) error {
	x := b.executor
	chainer, canChain := b.tx.(storage.Chainer)
	if canChain && !b.isNested() && x.cfg.Caller.HaltError() == nil && chainer.MayChain() {
		b.successor = b.worker.nextBatch(false)
	}
	if next := b.successor; next != nil {
		return b.callStore(func(ctx context.Context) (err error) {
			next.tx, next.begun, err = chainer.Chain(ctx, writes, next.beginRequest())
			return err
		})
	}
	if len(writes) > 0 {
		return b.callStore(func(ctx context.Context) error { return b.tx.Commit(ctx, writes) })
	}
	if confirmer, ok := b.tx.(storage.Confirmer); ok && confirmer.MustConfirm() {
		return b.callStore(confirmer.Confirm)
	}
	return nil
}

// rollBack does nothing after a commit.
func (b *batch) rollBack() {
	ctx := context.Background()
	if b.isNested() {
		ctx = context.WithoutCancel(b.callerCtx)
	}
	b.tx.Rollback(ctx)
}

func (b *batch) callStore(call func(context.Context) error) error {
	caller := b.executor.cfg.Caller
	if b.isNested() { // a timeout of ours would take the caller's transaction with it
		return caller.Measure(b.callerCtx, call)
	}
	tasks := b.tasks
	return caller.Call(func() bool {
		return !slices.ContainsFunc(tasks, func(t *task.Task) bool { return t.Ctx.Err() == nil })
	}, call)
}

var _ state.Fetcher = (*batch)(nil)

// Fetch implements state.Fetcher.
func (b *batch) Fetch(ref storage.Ref) (value []byte, err error) {
	err = b.callStore(func(ctx context.Context) error {
		values, err := b.tx.Get(ctx, []storage.Ref{ref})
		if err == nil {
			value = values[0]
		}
		return err
	})
	return value, err
}

// Token implements state.Fetcher.
func (b *batch) Token() (token storage.Token, err error) {
	b.executor.usesTokens.Store(true)
	err = b.callStore(func(ctx context.Context) (err error) {
		token, err = b.tx.Token(ctx)
		return err
	})
	return token, err
}
