package leaseexec

import (
	"iter"
	"slices"

	"github.com/lastword/lastword/internal/process"
	"github.com/lastword/lastword/internal/task"
	"github.com/lastword/lastword/internal/workers"
)

// judgeAndRun judges each attempt, and runs the user's code for those that need it. Whenever it
// is asked, it yields all that have finished since the last time, and waits only if none has.
func (x *Executor) judgeAndRun(attempts []*attempt) iter.Seq[[]*attempt] {
	count := len(attempts)
	done := make(chan *attempt, count)
	for _, a := range attempts {
		a.done = done
	}
	switch {
	case count == 1:
		x.judgeAndRunOne(attempts[0]) // there is no other to hold up
	case count > 1 && x.isBulk():
		x.cfg.Workers.Go(func() { x.judgeAndRunInBulk(attempts) })
	default:
		workers.Each(x.cfg.Workers, attempts, x.judgeAndRunOne)
	}

	return func(yield func([]*attempt) bool) {
		for left := count; left > 0; {
			first := <-done
			finished := append(make([]*attempt, 0, 1+len(done)), first)
			for len(done) > 0 {
				finished = append(finished, <-done)
			}
			left -= len(finished)
			if !yield(finished) {
				return
			}
		}
	}
}

func (x *Executor) judgeAndRunOne(a *attempt) {
	if a.judge() {
		x.run([]*attempt{a})
	}
}

// judgeAndRunInBulk puts together in calls the attempts that have the same limit on a call's size.
func (x *Executor) judgeAndRunInBulk(attempts []*attempt) {
	byLimit := map[int][]*attempt{}
	var limits []int
	for _, a := range attempts {
		if !a.judge() {
			continue
		}
		limit := a.maxCall()
		if byLimit[limit] == nil {
			limits = append(limits, limit)
		}
		byLimit[limit] = append(byLimit[limit], a)
	}
	for _, limit := range limits {
		for call := range slices.Chunk(byLimit[limit], limit) {
			x.cfg.Workers.Go(func() { x.run(call) })
		}
	}
}

// maxCall is the most messages that may share the attempt's call.
func (a *attempt) maxCall() int {
	if limit := a.work.job.MaxBatch(); limit > 0 {
		return min(limit, a.executor.cfg.MaxCall)
	}
	return a.executor.cfg.MaxCall
}

// judge returns true if the attempt needs the user's code. Otherwise it has gone back to its batch.
func (a *attempt) judge() (needsCode bool) {
	if a.role == awaitsGroup {
		a.group.Advance()
		a.role = hasGroup
	}
	if a.lease == nil || a.err != nil || a.role == lostGroup {
		a.done <- a
		return false
	}

	x := a.executor
	first := a.first
	a.work = workPool.Get().(*work)
	a.work.rows.Reset(x.cfg.Namespace, a.rowRefs, a.rowValues, a, x.cfg.Processor.Config().Clock)
	a.work.rows.Salt = a.finding.Salt
	a.rowValues = nil
	first.Err = nil
	first.InheritedDuring = nil
	if a.isInherited() {
		first.InheritedDuring = a.finding.Reread
	}

	switch {
	case a.isInherited() && x.cfg.RecoverOnly && first.Kind != task.Edit:
		a.end(a.recordCrash())
		return false
	case first.Kind == task.ClearLock, first.Kind == task.Recovered && !a.isInherited():
		// There was no intent, or someone else has seen to it. Releasing the locks is all that is left.
		first.Kind = task.ClearLock
		first.Outcome.Verdict = "" // of an earlier attempt, whose commit was refused
		a.settled = 1
		a.end(nil)
		return false
	}

	job := &a.work.job
	lease := process.Lease{Token: a.lease.Token(), Inherited: a.isInherited(), Repairing: a.finding.IsRepairing()}
	err := job.Start(x.cfg.Processor, first, &a.work.rows, lease)
	if err == nil && job.NeedsCode() {
		err = a.finding.Refuse(first)
		if err == nil {
			return true
		}
	}
	a.afterFirstTask(err)
	return false
}

// afterFirstTask settles the tasks behind the first, up to one that needs the user's code, and ends the attempt.
func (a *attempt) afterFirstTask(err error) {
	job := &a.work.job
	for err == nil && job.Next() == process.Done {
		job.Task.Mark.SetTimeline(a.lease.Timeline())
		a.settled++
		if a.settled == len(a.tasks) || job.Task.Err != nil {
			break
		}
		lease := process.Lease{Token: a.lease.Token(), Repairing: a.finding.IsRepairing()}
		err = job.Start(a.executor.cfg.Processor, a.tasks[a.settled], &a.work.rows, lease)
	}
	a.end(err)
}

// end gives the attempt back to its batch, with its writes or its error.
func (a *attempt) end(err error) {
	if err == nil {
		a.writes, err = a.work.rows.AppendWrites(a.usualWrites[:0])
	}
	if err != nil {
		a.writes = nil
	}
	a.err = err
	*a.work = work{}
	workPool.Put(a.work)
	a.work = nil
	a.done <- a
}

// recordCrash is all that a transactional handler does under a lease, for a message
// that a leased replica died with. The message then runs in a transaction.
func (a *attempt) recordCrash() error {
	first := a.first
	stored := &a.work.job.State
	if err := stored.Load(&a.work.rows, &first.Entry); err != nil {
		return err
	}
	if !stored.Known.Marked && stored.Damage() == nil {
		stored.CountUncertainRun()
		stored.Attempts.RunningUntil = a.executor.cfg.Processor.Config().Clock()
		stored.SaveAttempts()
	}
	if first.Kind == task.ClearLock {
		a.settled = 1
	}
	return nil
}
