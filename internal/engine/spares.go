package engine

import "sync"

// Turns, jobs and settlers are most of what a message would allocate, so they are used
// again. A settler is needed only between claim and commit, and so is still in the cache.
var (
	spareTurns    = sync.Pool{New: func() any { return new(turn) }}
	spareJobs     = sync.Pool{New: func() any { return new(job) }}
	spareSettlers = sync.Pool{New: func() any { return new(settler) }}
)

// recycle is only for a turn that has committed. After a failure, the pipe may still have its request.
func (t *turn) recycle(finished bool) {
	if t.lease.wasRenewed { // the keeper has dropped the lease, so this no longer changes
		return
	}
	if finished && t.job.delivery != nil { // any other has a caller who reads its result
		*t.job = job{}
		spareJobs.Put(t.job)
	}
	*t = turn{note: t.note[:0]}
	spareTurns.Put(t)
}

func (s *settler) recycle() {
	*s = settler{}
	spareSettlers.Put(s)
}
