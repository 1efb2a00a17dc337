package engine

import (
	"context"
	"sync"
	"time"

	"github.com/lastword/lastword/internal/roster"
	"github.com/lastword/lastword/internal/storage"
)

// A lease is renewed once a third of it has gone. With a sixth left, the
// context of whatever runs under it is ended. The keeper looks twice as often
// as that, so the context always ends first.
const (
	renewAfterPart = 3
	cutWithinPart  = 6
	lookEveryPart  = 12
)

// lease is a grant of locks.
type lease struct {
	locks []string
	token storage.Token

	// The rest is guarded by the keeper's mutex.
	place      roster.Place
	expires    time.Time // by this process's monotonic clock, and no later than by the store's
	renewing   bool
	wasRenewed bool // by the keeper, whose request may still be with the pipe
	lost       bool // the store says so

	run      ender     // what runs under it
	cut      bool      // the keeper has ended that
	deadline time.Time // of that run, until it has been reported as overdue
}

// ender ends a context.
type ender interface{ end() }

type cancelFunc context.CancelFunc

func (cancel cancelFunc) end() { cancel() }

// keeper renews leases. It has a timer only while there are any.
type keeper struct {
	engine *Engine

	mu     sync.Mutex
	leases roster.Roster[lease]
	timer  *time.Timer
}

func (k *keeper) hold(l *lease) {
	k.mu.Lock()
	defer k.mu.Unlock()
	l.place = k.leases.Add(l)
	if k.timer == nil {
		k.timer = time.AfterFunc(k.engine.cfg.Lease/lookEveryPart, k.look)
	}
}

func (k *keeper) drop(l *lease) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.leases.Remove(l, l.place)
}

// guard has a run ended before the lease ends. It refuses if too little of
// the lease is left to start a run.
func (k *keeper) guard(l *lease, run ender, deadline time.Time) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if l.lost || time.Until(l.expires) < k.engine.cfg.Lease/renewAfterPart {
		return false
	}
	l.run, l.deadline = run, deadline
	return true
}

// leaseState says how a run has fared under its lease.
type leaseState struct {
	cut     bool // the keeper ended its context
	overran bool // the lease ended first, so someone else may have run beside it
	expires time.Time
}

func (k *keeper) state(l *lease) leaseState {
	k.mu.Lock()
	defer k.mu.Unlock()
	return leaseState{cut: l.cut, overran: l.lost || time.Until(l.expires) < 0, expires: l.expires}
}

func (k *keeper) look() {
	length := k.engine.cfg.Lease
	k.mu.Lock()
	defer k.mu.Unlock()
	now := time.Now()
	for l := range k.leases.All() {
		left := l.expires.Sub(now)
		if left < length/cutWithinPart {
			l.cutRun()
		}
		if left < length-length/renewAfterPart && !l.renewing && !l.lost {
			k.renew(l)
		}
		if !l.deadline.IsZero() && now.Sub(l.deadline) > length {
			l.deadline = time.Time{}
			k.engine.cfg.Log.Error("a run has ignored its timeout, and blocks its key until it returns", "key", l.locks[0][1:])
		}
	}
	if k.leases.Len() == 0 {
		k.timer = nil
	} else {
		k.timer.Reset(length / lookEveryPart)
	}
}

func (l *lease) cutRun() {
	if l.run != nil {
		l.cut = true
		l.run.end()
	}
}

func (k *keeper) renew(l *lease) {
	l.renewing, l.wasRenewed = true, true
	r := &renewal{keeper: k, lease: l}
	r.request = request{commit: &storage.Commit{Locks: l.locks, Token: l.token, Renew: true}, ctx: expired, listener: r}
	k.engine.pipe.submit(&r.request)
}

type renewal struct {
	keeper  *keeper
	lease   *lease
	request request
}

func (r *renewal) answered() { r.keeper.renewed(r.lease, &r.request) }

// expired makes a request give up at the store's first failure. For a renewal,
// the next look asks again, if the lease is still wanted.
var expired = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// renewed records the answer to a renewal, the keeper's or the holder's own.
func (k *keeper) renewed(l *lease, renewal *request) {
	k.mu.Lock()
	defer k.mu.Unlock()
	l.renewing = false
	switch expires := renewal.sent.Add(k.engine.cfg.Lease); {
	case renewal.err != nil:
	case !renewal.held:
		l.lost = true
		l.cutRun()
	case expires.After(l.expires):
		l.expires = expires
	}
}
