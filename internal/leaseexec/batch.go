package leaseexec

import (
	"context"
	"slices"

	"github.com/lastword/lastword/internal/lock"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/task"
)

// A batch is kept small enough not to hold up the store's other users.
const (
	maxBatchLocks = 2048
	maxBatchBytes = 2 << 20
)

// batch is the attempts that are claimed in one request. That request also carries the commits
// of earlier batches that are ready, so a busy handler makes one round trip where it would make two.
// All of its attempts have one submitter, and so the same patience with a store that is down.
type batch struct {
	submitter *task.Submitter
	claims    []*attempt
	commits   []*attempt

	locks, bytes int
	sealed       bool          // nothing more may be added
	answered     chan struct{} // closed when the commits have their results
}

// openBatch returns the batch to add to, and starts it if the submitter has no other. The caller holds the mutex.
func (x *Executor) openBatch(s *task.Submitter) *batch {
	batches := x.unanswered[s]
	if len(batches) > 0 {
		last := batches[len(batches)-1]
		if !last.sealed && last.locks < maxBatchLocks && last.bytes < maxBatchBytes {
			return last
		}
	}
	b := &batch{submitter: s, answered: make(chan struct{})}
	x.unanswered[s] = append(batches, b)
	if len(batches) == 0 {
		x.cfg.Workers.Go(func() { x.runBatch(b) })
	}
	return b
}

// startNextBatch is called when the first of a submitter's batches has been answered.
func (x *Executor) startNextBatch(s *task.Submitter) {
	x.mu.Lock()
	defer x.mu.Unlock()
	batches := slices.Delete(x.unanswered[s], 0, 1)
	if len(batches) == 0 {
		delete(x.unanswered, s)
		return
	}
	x.unanswered[s] = batches
	next := batches[0]
	x.cfg.Workers.Go(func() { x.runBatch(next) })
}

func (b *batch) addClaim(a *attempt) {
	b.claims = append(b.claims, a)
	b.locks += len(a.claim.Locks)
	b.bytes += len(a.claim.Intent)
}

func (b *batch) addCommit(a *attempt) {
	b.commits = append(b.commits, a)
	b.locks += len(a.claim.Locks)
	b.bytes += lock.BytesOf(a.writes)
	if a.successor != nil {
		b.addClaim(a.successor)
	}
}

// claim sends the batch's request, and returns its attempts, each with its lease or the reason why it has none.
func (x *Executor) claim(b *batch) []*attempt {
	x.mu.Lock()
	b.sealed = true
	x.mu.Unlock()

	request, claiming := b.newRequest()
	check := x.cfg.LossGuard.NewCheck()
	if len(claiming) > 0 {
		request.Reads = append(request.Reads, check.Rows...)
		request.BeforeSend = check.BeforeSend
	}
	response, err := x.cfg.Locks.Do(request)
	for i, a := range b.commits {
		a.setCommitResult(err == nil && response.Held[i], err)
	}
	attempts := b.claims
	b.claims, b.commits = nil, nil // so that one slow run does not keep the others in memory
	close(b.answered)
	x.startNextBatch(b.submitter) // only now, so that batches are answered in order

	if err != nil || len(claiming) == 0 {
		for _, a := range claiming {
			a.err = err
		}
		return attempts
	}

	leases := x.cfg.Locks.Hold(b.submitter.Ctx, request.Claims, &response)
	values := response.Values
	checkValues := values[len(values)-len(check.Rows):]
	check.HasRetries = slices.ContainsFunc(claiming, func(a *attempt) bool { return a.first.Waiting != nil })
	finding := check.Inspect(checkValues, response.Token, b.submitter.Origin == task.FromBroker)
	for i, a := range claiming {
		a.setGrant(response.Grants[i], &leases[i], values[:len(a.rowRefs)], &finding)
		values = values[len(a.rowRefs):]
	}
	if x.cfg.Namespace.MayHaveFormat1Crashes() {
		x.findFormat1Crashes(b.submitter, claiming)
	}
	return attempts
}

// findFormat1Crashes looks for a copy of each message, with its ID spelled another way (such as a UUID in upper case),
// that a replica of format 1 crashed with. The message must then run under that copy's idempotency key.
func (x *Executor) findFormat1Crashes(s *task.Submitter, attempts []*attempt) {
	attempts = slices.DeleteFunc(slices.Clone(attempts), func(a *attempt) bool {
		return a.lease == nil || a.role == lostGroup || a.first.Kind == task.Edit || a.first.Kind == task.ClearLock
	})
	entries := make([]*state.Entry, len(attempts))
	for i, a := range attempts {
		entries[i] = &a.first.Entry
	}
	unwanted := func() bool { return s.Ctx.Err() != nil }
	err := x.cfg.Caller.Call(unwanted, func(ctx context.Context) error {
		return x.cfg.Namespace.FindFormat1Crashes(ctx, entries)
	})
	for _, a := range attempts {
		a.err = err
	}
}

// newRequest also returns the attempts whose claims are in the request: all but those that have been interrupted.
func (b *batch) newRequest() (request *lock.Request, claiming []*attempt) {
	request = &lock.Request{
		Commits: make([]storage.Commit, 0, len(b.commits)),
		Claims:  make([]storage.Claim, 0, len(b.claims)),
		Reads:   make([]storage.Ref, 0, 2*len(b.claims)+4),
	}
	var patience patience
	for _, a := range b.commits {
		request.Commits = append(request.Commits, a.lease.Commit(a.writes))
		patience.add(a, false)
	}
	claiming = make([]*attempt, 0, len(b.claims))
	for _, a := range b.claims {
		a.err = a.first.Interrupted()
		if a.err != nil {
			continue
		}
		claiming = append(claiming, a)
		request.Claims = append(request.Claims, a.claim)
		request.Reads = append(request.Reads, a.rowRefs...)
		patience.add(a, true)
	}
	patience.applyTo(request, b.submitter)
	return request, claiming
}

// commit stores the results of attempts and releases their locks, and waits until the store has answered.
//
// Where a key has more messages waiting, the claim of the next goes in the same request. The store
// commits before it claims, so the next run still starts only after this one's result is stored.
func (x *Executor) commit(finished []*attempt) {
	committing := make([]*attempt, 0, len(finished))
	for _, a := range finished {
		if a.mustCommit() {
			a.reserveSuccessor()
			committing = append(committing, a)
		}
	}
	if len(committing) == 0 {
		return
	}

	var last *batch
	x.mu.Lock()
	for _, a := range committing {
		last = x.openBatch(a.submitter())
		last.addCommit(a)
	}
	x.mu.Unlock()
	<-last.answered // batches are answered in order
}
