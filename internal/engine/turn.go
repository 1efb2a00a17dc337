package engine

import (
	"errors"
	"time"

	"github.com/lastword/lastword/internal/ledger"
	"github.com/lastword/lastword/internal/storage"
)

// turn is a lane's attempt to finish the jobs at its front. With a handler
// that has code there is one, so a crash can repeat only one effect a key.
type turn struct {
	tenure
	run

	inherited bool // the last holder died with this message in hand
}

func (e *Engine) play(l *lane, jobs []*job) step {
	j := jobs[0]
	if err := j.interruption(); err != nil {
		return j.fail(err)
	}
	t := new(turn)
	t.start(e, j)
	grant, err := t.claim(e.needs(jobs))
	switch {
	case err != nil:
		return j.fail(err)
	case grant.Status == storage.Busy && j.task == clearLock:
		return step{finished: 1}
	case grant.Status == storage.Busy:
		l.timesBusy++
		return step{wait: backoff(l.timesBusy, time.Millisecond, min(e.cfg.Lease/4, 250*time.Millisecond)), busy: true}
	case grant.Status == storage.Abandoned:
		return e.adopt(j, grant)
	}
	defer t.end()
	defer t.stopRunning()
	l.timesBusy, t.inherited = 0, grant.Status == storage.Inherited

	err = t.perform(jobs)
	t.releaseWorker()
	if err == nil {
		err = t.commit()
	}
	if err != nil {
		return t.retreat(err)
	}
	if retry, ok := errors.AsType[*RetryError](j.err); ok && j.task == settleMessage && j.intake.origin == fromFeed {
		return step{wait: retry.After}
	}
	return step{finished: len(jobs)}
}

func (j *job) fail(err error) step {
	j.err = err
	return step{finished: 1}
}

func (e *Engine) needs(jobs []*job) (needs ledger.Needs, note []byte) {
	switch j := jobs[0]; j.task {
	case fileCase:
		return j.filing.Needs(), nil
	case clearLock:
		return ledger.Needs{Locks: []string{j.lock}}, nil
	}
	for _, j := range jobs {
		e.ledger.AddNeeds(&needs, &j.entry)
	}
	if e.cfg.Bind != nil {
		note = jobs[0].entry.Note()
	}
	return needs, note
}

// adopt has the message that a dead holder left settled before anything else
// on its key. It may have taken effect: if an older message ran now, the
// target could skip the retry of this one as a repeat, and keep the older value.
func (e *Engine) adopt(j *job, grant storage.Grant) step {
	entry, err := ledger.DecodeNote(grant.Note)
	if err != nil {
		return j.fail(e.haltIfLasting(err))
	}
	if entry.ID == j.entry.ID && entry.Fingerprint == j.entry.Fingerprint && entry.Time.Equal(j.entry.Time) {
		j.inherit = grant.Holder
		return step{}
	}
	orphan := newJob(settleOrphan, j.lock, j.intake)
	orphan.entry, orphan.inherit, orphan.size = entry, grant.Holder, len(entry.Data)
	orphan.outcome.Message = entry.BusMessage()
	orphan.effect = e.rebind(orphan.outcome.Message)
	return step{first: orphan}
}

// perform writes the jobs' results on the sheet.
func (t *turn) perform(jobs []*job) error {
	for _, j := range jobs {
		j.err = nil
		switch {
		case j.task == fileCase:
			t.sheet.Open(j.filing)
		case j.task == settleMessage, j.task == settleOrphan && t.inherited:
			if err := t.settle(j); err != nil {
				return err
			}
		default:
			j.task = clearLock // someone else has seen to the orphan
		}
	}
	return nil
}

// retreat decides what follows a turn that stored nothing.
func (t *turn) retreat(err error) step {
	j := t.job
	if errors.Is(err, errLeaseLost) {
		j.ranBefore = j.ranBefore || t.ran
		return step{first: t.doubt()}
	}
	// A message that may have taken effect has to stay with its lock.
	if !t.inherited && !t.ran && t.request.err == nil && !storage.Lasting(err) {
		t.release()
	}
	refused, ok := errors.AsType[*refusal](err)
	switch {
	case !ok:
		return j.fail(t.engine.haltIfLasting(err))
	case refused.resumed == nil && j.intake.origin == fromBus:
		return j.fail(&RetryError{err, refused.wait})
	}
	return step{wait: refused.wait, wake: refused.resumed}
}

// doubt returns a job to open an uncertain case, if the run whose commit was
// refused may have overlapped another. One that ended within a lease which
// then lapsed, as in an outage of the store, has not: its successor found the
// message with the lock, and ran it again first.
func (t *turn) doubt() *job {
	if !t.ran {
		return nil
	}
	reason := "the handler was still running when its lease ended, so its effect may have overwritten a newer one"
	if !t.afterRun.overran {
		if time.Now().After(t.engine.keeper.standing(&t.lease).expires) {
			return nil
		}
		reason = "the store lost the handler's lock before the lease ended, so its effect may have overwritten a newer one"
	}
	j := newJob(fileCase, t.job.lock, t.job.intake)
	j.filing, j.stopping = t.engine.ledger.UncertainCase(&t.job.entry, t.lease.token, reason), nil
	j.outcome = Outcome{Message: t.job.outcome.Message, Case: j.filing.ID, Reason: reason}
	return j
}
