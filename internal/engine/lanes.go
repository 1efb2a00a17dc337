package engine

import (
	"context"
	"slices"
	"sync"
	"time"
)

// lanes holds every job in the engine. Its mutex also guards the intakes' counts.
type lanes struct {
	mu     sync.Mutex
	byLock map[string]*lane
}

// lane is the queue of one lock. It plays one turn after another for as long as it has jobs.
type lane struct {
	lock  string
	queue []*job
	taken int // the jobs at the front that its turn has in hand

	usualQueue [2]*job

	// These belong to its turn.
	timesBusy int           // in a row
	ranFor    time.Duration // since it last gave way
	ranLast   bool          // its last transaction called the user's code
}

// step is what a turn leaves its lane to do.
type step struct {
	finished int  // jobs that have their result
	first    *job // to go before the others

	wait time.Duration
	wake <-chan struct{} // cuts the wait short
	busy bool            // the wait is for another holder, so other work may be fetched
}

// mostJobsPerTurn is for transactional handlers and those with no code, which
// need no commit between two messages.
const mostJobsPerTurn = 64

func (e *Engine) enqueue(j *job) { e.begin(e.addToLane(j)) }

// addToLane returns the jobs to begin with, if the lane is new.
func (e *Engine) addToLane(j *job) (*lane, []*job) {
	e.lanes.mu.Lock()
	defer e.lanes.mu.Unlock()
	l := e.lanes.byLock[j.lock]
	if l != nil && j.task == clearLock {
		return nil, nil // any other job on the lock does as much
	}
	j.intake.add(j)
	if l != nil {
		l.queue = append(l.queue, j)
		return nil, nil
	}
	l = &lane{lock: j.lock}
	l.queue = append(l.usualQueue[:0], j)
	e.lanes.byLock[j.lock] = l
	return l, e.take(l)
}

// take returns the jobs of the lane's next turn, or ends the lane.
func (e *Engine) take(l *lane) []*job {
	if len(l.queue) == 0 {
		delete(e.lanes.byLock, l.lock)
		return nil
	}
	l.taken = 1
	if (e.cfg.Bind == nil || e.desk != nil) && l.queue[0].task == settleMessage {
		for l.taken < min(len(l.queue), mostJobsPerTurn) && l.queue[l.taken].task == settleMessage {
			l.taken++
		}
	}
	l.queue[0].intake.active++
	return l.queue[:l.taken:l.taken]
}

// proceed takes a lane from the end of one turn to the start of the next.
func (e *Engine) proceed(l *lane, jobs []*job, next step) {
	for _, j := range jobs[:next.finished] {
		e.report(j)
	}
	if next.wait > 0 {
		e.wait(jobs[0], next)
	}
	jobs = e.advance(l, next)
	if len(jobs) > 0 && l.ranFor >= giveWayAfter {
		l.ranFor = 0
		e.wait(jobs[0], step{wait: 2 * callersPoll})
	}
	e.begin(l, jobs)
}

// Between two slow runs a key is free for only a moment, which a caller of
// Process on another replica would keep missing. So a lane gives way now and
// then, for longer than that caller waits between tries.
const (
	giveWayAfter = time.Second
	callersPoll  = 10 * time.Millisecond
)

func (e *Engine) wait(j *job, next step) {
	if next.busy {
		e.countActive(j.intake, -1)
		defer e.countActive(j.intake, +1)
	}
	select {
	case <-time.After(next.wait):
	case <-next.wake:
	case <-j.ctx.Done():
	case <-j.stopping:
	case <-e.halted.Done():
	}
}

func (e *Engine) countActive(in *intake, change int) {
	e.lanes.mu.Lock()
	defer e.lanes.mu.Unlock()
	in.active += change
	signal(in.changed)
}

func (e *Engine) advance(l *lane, next step) []*job {
	e.lanes.mu.Lock()
	defer e.lanes.mu.Unlock()
	l.queue[0].intake.active--
	signal(l.queue[0].intake.changed)
	for _, j := range l.queue[:next.finished] {
		j.intake.remove(j)
	}
	clear(l.queue[:next.finished])
	l.queue = l.queue[next.finished:]
	if next.first != nil {
		next.first.intake.add(next.first)
		l.queue = slices.Insert(l.queue, 0, next.first)
	}
	return e.take(l)
}

// withdraw takes out of a lane the chosen jobs that no turn has
// reached. The caller holds the mutex.
func (l *lane) withdraw(chosen func(*job) bool) (withdrawn []*job) {
	kept := slices.DeleteFunc(l.queue[l.taken:], func(j *job) bool {
		if !chosen(j) {
			return false
		}
		withdrawn = append(withdrawn, j)
		j.intake.remove(j)
		return true
	})
	l.queue = l.queue[:l.taken+len(kept)]
	return withdrawn
}

// withdrawJob forgets a job whose caller has gone, unless it has started.
func (e *Engine) withdrawJob(j *job) {
	e.lanes.mu.Lock()
	l := e.lanes.byLock[j.lock]
	withdrawn := l != nil && len(l.withdraw(func(other *job) bool { return other == j })) > 0
	e.lanes.mu.Unlock()
	if withdrawn {
		j.endSpan(context.Canceled)
	}
}

// giveBack fails the jobs of an intake that are still queued behind others.
func (e *Engine) giveBack(in *intake) {
	var withdrawn []*job
	e.lanes.mu.Lock()
	for _, l := range e.lanes.byLock {
		withdrawn = append(withdrawn, l.withdraw(func(j *job) bool { return j.intake == in })...)
	}
	e.lanes.mu.Unlock()
	for _, j := range withdrawn {
		j.err = errStopping
		e.report(j)
	}
}
