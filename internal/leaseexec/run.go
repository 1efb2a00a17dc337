package leaseexec

import (
	"context"
	"errors"
	"slices"

	"github.com/lastword/lastword/internal/process"
	"github.com/lastword/lastword/internal/task"
)

// run calls the user's code for attempts that need it, and gives each back to its batch.
// There is one attempt, unless the handler is a bulk one.
func (x *Executor) run(attempts []*attempt) {
	attempts = x.awaitSlot(attempts)
	attempts = x.passGate(attempts)
	if len(attempts) == 0 {
		return
	}

	returned := false
	defer func() {
		if !returned {
			x.afterGoexit(attempts)
		}
	}()
	x.callUserCode(attempts)
	returned = true

	<-x.slots // another run can start while these are committed
	for _, a := range attempts {
		a.lease.Unguard()
		a.afterFirstTask(a.err)
	}
}

// awaitSlot waits until the user's code may be called once more, and returns the attempts for that call.
// If it returns any, the caller holds a slot. Otherwise they have joined another call, or been interrupted.
func (x *Executor) awaitSlot(attempts []*attempt) []*attempt {
	for len(attempts) > 0 {
		joiners := x.joinersFor(attempts[0].maxCall())
		select {
		case x.slots <- struct{}{}:
			return x.takeJoiners(attempts, joiners)
		default:
		}

		first := attempts[0].first
		select {
		case x.slots <- struct{}{}:
			return x.takeJoiners(attempts, joiners)
		case joiners <- attempts:
			return nil
		case <-first.Ctx.Done():
		case <-first.Stopping:
		}
		attempts[0].end(first.Interrupted())
		attempts = attempts[1:]
	}
	return nil
}

// joinersFor returns nil, on which a select never sends, for a call that cannot be shared.
func (x *Executor) joinersFor(limit int) chan []*attempt {
	if limit == 1 {
		return nil
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.joiners[limit] == nil {
		x.joiners[limit] = make(chan []*attempt)
	}
	return x.joiners[limit]
}

// takeJoiners fills a bulk call with attempts that are waiting for a slot. It waits for none.
func (x *Executor) takeJoiners(attempts []*attempt, joiners chan []*attempt) []*attempt {
	limit := attempts[0].maxCall()
	for len(attempts) < limit {
		select {
		case more := <-joiners:
			fit := min(len(more), limit-len(attempts))
			attempts = append(slices.Clip(attempts), more[:fit]...)
			if fit < len(more) {
				x.cfg.Workers.Go(func() { x.run(more[fit:]) })
			}
		default:
			return attempts
		}
	}
	return attempts
}

// passGate returns the attempts that may run, and ends the others. If none is left, it gives up their slot.
func (x *Executor) passGate(attempts []*attempt) []*attempt {
	if len(attempts) == 0 {
		return nil
	}
	passed := attempts[:0]
	for _, a := range attempts {
		err := a.gate()
		failure, isPoison := errors.AsType[*task.Failure](err)
		switch {
		case err == nil:
			passed = append(passed, a)
		case isPoison:
			a.afterFirstTask(a.work.job.Resume(failure))
		case errors.Is(err, process.ErrQuarantine):
			x.cfg.Workers.Go(a.runInQuarantine)
		default:
			a.end(err)
		}
	}
	if len(passed) == 0 {
		<-x.slots
	}
	return passed
}

func (a *attempt) gate() error {
	if err := a.first.Interrupted(); err != nil {
		return err
	}
	err := a.work.job.Gate(process.GateFacts{Crashed: a.isInherited(), InQuarantine: a.inQuarantine})
	switch {
	case err != nil:
		return err
	case a.first.Submitter.Origin == task.FromBroker && a.work.job.State.UndoesFailedRun():
		return a.coverFailedRun()
	case a.isInherited():
		return a.flush() // the crash must be on record before a run that may cause another
	case a.work.job.MustStoreFirst():
		return a.flush()
	}
	return nil
}

// coverFailedRun waits for a checkpoint. If the store lost the failed run unnoticed, that message would come again
// under its first idempotency key, the target would skip it, and the older value of this run would stay there.
func (a *attempt) coverFailedRun() error {
	x := a.executor
	if err := x.awaitStore(func() error { return x.cfg.LossGuard.Cover(a.first.Ctx) }); err != nil {
		return err
	}
	return a.flush() // which fails if the store lost the lease, and so perhaps that run, before the checkpoint
}

// runInQuarantine waits without a slot, so that messages which have seen a crash cannot take them all.
func (a *attempt) runInQuarantine() {
	if err := a.first.Acquire(a.executor.quarantine); err != nil {
		a.end(err)
		return
	}
	a.inQuarantine = true
	a.executor.run([]*attempt{a})
}

// flush stores what has been written so far, and renews the lease. The caller holds a slot.
func (a *attempt) flush() error {
	writes, err := a.work.rows.AppendWrites(nil)
	if err != nil {
		return err
	}
	return a.executor.awaitStore(func() error {
		_, err := a.renew(writes)
		return err
	})
}

// callUserCode calls Config.Current and the tie rule for each attempt, and then the handler once
// for all that still need it. It leaves each attempt with a job that needs no more, or with an error.
func (x *Executor) callUserCode(attempts []*attempt) {
	jobs := make([]*process.Job, len(attempts))
	for i, a := range attempts {
		jobs[i] = &a.work.job
	}
	ctx, cancel := x.newRunContext(attempts, jobs)
	defer cancel()

	jobs = jobs[:0]
	for i, a := range attempts {
		job := &a.work.job
		for a.err == nil && job.NeedsToConsult() {
			result := process.CallResult{Ctx: ctx, Err: job.Consult(ctx), Size: len(attempts)}
			result.LeaseEnded = noteLeases(attempts[i : i+1])
			a.resume(result)
		}
		if a.err == nil && job.Next() == process.NeedsHandler {
			jobs = append(jobs, job)
		}
	}
	if len(jobs) == 0 {
		return
	}

	result := process.CallResult{Ctx: ctx, Err: x.cfg.Processor.CallHandler(ctx, jobs), Size: len(jobs)}
	if ctx.Err() != nil {
		result.Size = len(attempts) // any of them may have used up the time, in Config.Current
	}
	result.LeaseEnded = noteLeases(attempts)
	for _, a := range attempts {
		if a.err == nil && a.work.job.Next() == process.NeedsHandler {
			a.resume(result)
		}
	}
}

// newRunContext returns a context that ends before any of the attempts' leases does. A lease
// that has little left is renewed first, and the wait for that does not count towards the timeout.
func (x *Executor) newRunContext(attempts []*attempt, jobs []*process.Job) (context.Context, context.CancelFunc) {
	for {
		ctx, cancel := x.cfg.Processor.RunContext(jobs)
		deadline, _ := ctx.Deadline()
		i := slices.IndexFunc(attempts, func(a *attempt) bool { return a.err == nil && !a.lease.Guard(cancel, deadline) })
		if i < 0 {
			return ctx, cancel
		}
		cancel()
		short := attempts[i]
		short.err = errors.Join(short.flush(), short.first.Interrupted())
	}
}

// noteLeases is called when the user's code has returned. It reports whether any lease had ended, or nearly.
func noteLeases(attempts []*attempt) (anyEnded bool) {
	for _, a := range attempts {
		a.afterCall = a.lease.Status()
		anyEnded = anyEnded || a.afterCall.Cancelled || a.afterCall.Ended()
	}
	return anyEnded
}

func (a *attempt) resume(result process.CallResult) {
	job := &a.work.job
	a.called = job.Called()
	a.err = job.Resume(job.FailureOf(result))
}

// afterGoexit follows a handler that has called runtime.Goexit. The leases lapse, as after a crash.
// The goroutine that is ending may be a batch's own, so the attempts are finished here.
func (x *Executor) afterGoexit(attempts []*attempt) {
	<-x.slots
	for _, a := range attempts {
		a.releaseAll()
		a.lease = nil
		a.role = lostGroup // so that its batch does nothing more with it
		a.group.Finish(a.group.Committed(0))
		a.done <- a
	}
}
