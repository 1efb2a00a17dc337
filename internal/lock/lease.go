package lock

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// ErrLeaseLost means that a commit was refused, because someone else has taken one of its locks.
var ErrLeaseLost = errors.New("the lease was lost")

// A lease is renewed once a third of it has gone. With a sixth left, whatever runs under
// it is cancelled. It is checked every twelfth, so that always happens before it ends.
const (
	renewAfterPart   = 3
	cancelWithinPart = 6
	checkEveryPart   = 12
)

// Lease is the locks of one granted claim. It is renewed until End is called.
type Lease struct {
	renewer *renewer
	locks   []string

	// The renewer's mutex guards the rest.
	active   bool
	expires  time.Time // by this process's monotonic clock, and no later than by the store's
	lost     bool      // the store has refused to renew it
	renewing bool

	cancelRun   context.CancelFunc
	cancelled   bool
	runDeadline time.Time // until the run has been logged as overdue
}

// renewer renews the leases that one request was granted, with one timer and in one request.
// The store still checks each lease by itself, so losing one does not harm the others.
type renewer struct {
	client   *Client
	ctx      context.Context
	token    storage.Token
	timeline *storage.Timeline

	mu     sync.Mutex
	leases []Lease
	active int
	timer  *time.Timer
}

// IsGranted reports whether a claim got its locks.
func IsGranted(grant *storage.Grant) bool {
	return grant.Status == storage.Granted || grant.Status == storage.Inherited
}

// Hold returns a lease for each claim of a request. Those of granted claims are renewed, and
// the caller must End them. The others must not be used. Once ctx has ended, renewals
// no longer wait for a store that hangs.
func (c *Client) Hold(ctx context.Context, claims []storage.Claim, response *Response) []Lease {
	r := &renewer{client: c, ctx: ctx, token: response.Token, timeline: response.Timeline}
	r.leases = make([]Lease, len(claims))
	r.mu.Lock()
	defer r.mu.Unlock()
	expires := response.Sent.Add(c.cfg.Lease)
	for i := range claims {
		if IsGranted(&response.Grants[i]) {
			r.leases[i] = Lease{renewer: r, locks: claims[i].Locks, active: true, expires: expires}
			r.active++
		}
	}
	if r.active > 0 {
		r.timer = time.AfterFunc(c.cfg.Lease/checkEveryPart, r.check)
	}
	return r.leases
}

// Token is the lease's fencing token.
func (l *Lease) Token() storage.Token { return l.renewer.token }

// Timeline is that of the lease's claim. If it also has a batch from after the commit, it has all of the lease's writes.
func (l *Lease) Timeline() *storage.Timeline { return l.renewer.timeline }

// Commit returns the commit that stores writes and releases the locks.
func (l *Lease) Commit(writes []storage.Write) storage.Commit {
	return storage.Commit{Locks: l.locks, Token: l.Token(), Writes: writes}
}

// Renew stores writes, starts the lease again, and returns the values of the request's reads,
// which were then read under the locks. The request supplies only those and its patience.
func (l *Lease) Renew(writes []storage.Write, request *Request) ([][]byte, error) {
	commit := l.Commit(writes)
	commit.Renew = true
	request.Commits = []storage.Commit{commit}
	response, err := l.renewer.client.Do(request)
	if err != nil {
		return nil, err
	}

	l.renewer.mu.Lock()
	defer l.renewer.mu.Unlock()
	l.noteRenewal(response.Held[0], response.Sent)
	if l.lost { // for good, even if the store has gone back to a state in which it holds
		return nil, ErrLeaseLost
	}
	return response.Values, nil
}

// End stops renewing the lease. If its locks have not been released, they lapse.
func (l *Lease) End() {
	r := l.renewer
	r.mu.Lock()
	defer r.mu.Unlock()
	if !l.active {
		return
	}
	l.active = false
	l.cancelRun = nil
	r.active--
	if r.active == 0 {
		r.timer.Stop()
	}
}

// Guard has cancel called shortly before the lease ends, should it not be renewed. It returns
// false if too little of the lease is left to start a run. A run that is still going long
// after a deadline, which may be zero, is logged.
func (l *Lease) Guard(cancel context.CancelFunc, deadline time.Time) bool {
	r := l.renewer
	r.mu.Lock()
	defer r.mu.Unlock()
	if l.lost || time.Until(l.expires) < r.client.cfg.Lease/renewAfterPart {
		return false
	}
	l.cancelRun = cancel
	l.cancelled = false
	l.runDeadline = deadline
	return true
}

// Unguard says that the run has returned, so that a long wait for its commit is not logged as a run that hangs.
func (l *Lease) Unguard() {
	l.renewer.mu.Lock()
	defer l.renewer.mu.Unlock()
	l.cancelRun = nil
	l.runDeadline = time.Time{}
}

// Status says how a lease stands at one moment.
type Status struct {
	Cancelled bool // the run that it guards has been cancelled
	Lost      bool // the store has refused to renew it
	Expired   bool // its time is up
}

// Ended reports whether another replica may have taken the locks.
func (s Status) Ended() bool { return s.Lost || s.Expired }

// Status can also be called after End.
func (l *Lease) Status() Status {
	l.renewer.mu.Lock()
	defer l.renewer.mu.Unlock()
	return Status{Cancelled: l.cancelled, Lost: l.lost, Expired: time.Until(l.expires) < 0}
}

// check runs on the timer's goroutine.
func (r *renewer) check() {
	cfg := &r.client.cfg
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	var due []*Lease
	for i := range r.leases {
		l := &r.leases[i]
		if !l.active {
			continue
		}
		left := l.expires.Sub(now)
		if left < cfg.Lease/cancelWithinPart {
			l.cancel()
		}
		if left < cfg.Lease-cfg.Lease/renewAfterPart && !l.renewing && !l.lost {
			l.renewing = true
			due = append(due, l)
		}
		if !l.runDeadline.IsZero() && now.Sub(l.runDeadline) > cfg.Lease {
			l.runDeadline = time.Time{}
			cfg.Log.Error("a run has ignored its timeout, and blocks its key until it returns",
				"key", format.KeyOfLock(l.locks[0]))
		}
	}
	if len(due) > 0 {
		cfg.Workers.Go(func() { r.renew(due) })
	}
	if r.active > 0 {
		r.timer.Reset(cfg.Lease / checkEveryPart)
	}
}

func (r *renewer) renew(due []*Lease) {
	request := &Request{Unwanted: r.isUnwanted, NoRetry: true} // the next check asks again
	for _, l := range due {
		request.Commits = append(request.Commits, storage.Commit{Locks: l.locks, Token: r.token, Renew: true})
	}
	response, err := r.client.Do(request)

	r.mu.Lock()
	defer r.mu.Unlock()
	for i, l := range due {
		l.renewing = false
		if err == nil {
			l.noteRenewal(response.Held[i], response.Sent)
		}
	}
}

func (r *renewer) isUnwanted() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.active == 0 || r.ctx.Err() != nil
}

func (l *Lease) noteRenewal(held bool, sent time.Time) {
	expires := sent.Add(l.renewer.client.cfg.Lease)
	switch {
	case !held:
		l.lost = true
		l.cancel()
	case expires.After(l.expires):
		l.expires = expires
	}
}

func (l *Lease) cancel() {
	if l.cancelRun != nil {
		l.cancelled = true
		l.cancelRun()
	}
}
