package engine

import (
	"errors"

	"github.com/lastword/lastword/internal/ledger"
	"github.com/lastword/lastword/internal/storage"
)

var errLeaseLost = errors.New("the lease was lost")

// tenure is one holding of a set of locks, from claim to commit.
type tenure struct {
	engine *Engine
	job    *job // on whose behalf
	lease  lease
	sheet  ledger.Sheet

	request  request
	answered chan struct{}
	wake     func()
}

func (t *tenure) start(e *Engine, j *job) {
	t.engine, t.job, t.answered = e, j, make(chan struct{}, 1)
	t.wake = func() { t.answered <- struct{}{} }
}

// ask sends a request and waits for it. The answer is valid until the next.
func (t *tenure) ask(r request) (*request, error) {
	r.ctx, r.impatient, r.answered = t.job.ctx, t.job.intake.origin != fromBus, t.wake
	t.request = r
	t.engine.pipe.submit(&t.request)
	<-t.answered
	return &t.request, t.request.err
}

// claim asks for locks. If they are granted, the caller must call end.
func (t *tenure) claim(needs ledger.Needs, note []byte) (storage.Grant, error) {
	e := t.engine
	claim := &storage.Claim{Locks: needs.Locks, Note: note, Inherit: t.job.inherit}
	r, err := t.ask(request{claim: claim, reads: needs.Rows, stopping: t.job.stopping})
	if status := r.grant.Status; err == nil && (status == storage.Granted || status == storage.Inherited) {
		t.lease = lease{locks: needs.Locks, token: r.token, expires: r.queued.Add(e.cfg.Lease)}
		t.sheet = e.ledger.NewSheet(needs.Rows, r.values, t, e.cfg.Clock)
		e.keeper.hold(&t.lease)
	}
	return r.grant, err
}

// end stops renewing the lease. Locks that were not released then lapse.
func (t *tenure) end() { t.engine.keeper.drop(&t.lease) }

// Fetch implements ledger.Fetcher. It renews as well, to learn whether the row
// was read under the locks.
func (t *tenure) Fetch(ref storage.Ref) ([]byte, error) {
	r, err := t.write(nil, true, ref)
	if err != nil {
		return nil, err
	}
	return r.values[0], nil
}

// commit stores the sheet's changes and releases the locks.
func (t *tenure) commit() error { return t.flush(false) }

// checkpoint stores the sheet's changes and renews the lease.
func (t *tenure) checkpoint() error { return t.flush(true) }

// release gives up the locks, storing nothing. If that fails, they lapse.
func (t *tenure) release() { _, _ = t.write(nil, false) }

func (t *tenure) flush(renew bool) error {
	writes, err := t.sheet.Writes()
	if err == nil {
		_, err = t.write(writes, renew)
	}
	if err == nil && ledger.FillsOutbox(writes) {
		signal(t.engine.outboxFilled)
	}
	return err
}

func (t *tenure) write(writes []storage.Write, renew bool, reads ...storage.Ref) (*request, error) {
	commit := &storage.Commit{Locks: t.lease.locks, Token: t.lease.token, Writes: writes, Renew: renew}
	r, err := t.ask(request{commit: commit, reads: reads})
	if renew {
		t.engine.keeper.renewed(&t.lease, r)
	}
	if err == nil && !r.held {
		err = errLeaseLost
	}
	return r, err
}
