package engine

import (
	"context"

	"github.com/lastword/lastword/internal/process"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/task"
	"github.com/lastword/lastword/internal/txexec"
)

// processNested stops at the first error, after which the caller's transaction may be of no more use.
func (sh *shard) processNested(
	ctx context.Context, nested storage.Nested, messages []process.Incoming,
) (task.Outcome, error) {
	if err := sh.awaitFirstCheck(ctx); err != nil {
		return task.Outcome{}, err
	}
	ns, err := sh.openBeside(ctx, nested)
	if err != nil {
		return task.Outcome{}, err
	}
	tasks := make([]*task.Task, 0, 1)
	for i := range messages {
		t := sh.engine.processor.NewTask(ns, &messages[i], sh.engine.callers)
		t.Ctx = ctx
		sh.engine.processor.BeginSpan(t, &messages[i].Raw)
		err := sh.runNested(ns, nested, t)
		t.EndSpan(err)
		if err != nil {
			return task.Outcome{}, err
		}
		sh.unrepeatable.Note(t, state.Receipt{}) // and not its mark, since the caller may yet roll back
		tasks = append(tasks, t)
	}
	return task.CombinedOutcome(tasks), nil
}

func (sh *shard) runNested(ns *state.Namespace, nested storage.Nested, t *task.Task) error {
	if t.Kind == task.Skip {
		return nil
	}
	return txexec.RunNested(sh.txConfig(ns, nested), t, func(lapsed string) {
		if p := sh.parts.Load(); p != nil {
			p.queues.Add(task.New(task.ClearLock, lapsed, sh.engine.callers))
		}
	})
}

// openBeside opens the handler's state without waiting for the caller's transaction.
func (sh *shard) openBeside(ctx context.Context, nested storage.Nested) (ns *state.Namespace, err error) {
	if p := sh.parts.Load(); p != nil {
		return p.namespace, sh.caller.HaltError()
	}
	isDurable, err := nested.WithSeparateConn(ctx, func(beside storage.Driver) (err error) {
		ns, err = sh.openNamespace(ctx, beside)
		return err
	})
	if isDurable && err == nil {
		sh.keep(ns)
	}
	return ns, err
}
