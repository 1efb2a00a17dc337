package consume

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/workers"
)

// ErrTooManyWaiting is why new messages are not taken while a WaitList is full.
var ErrTooManyWaiting = errors.New("MaxWaiting messages wait in the store for a retry, so no more are taken")

// WaitList is what a replica knows of the messages that wait in the store: how many there are,
// and when the next is due. It sees its own commits at once, and other replicas' when it counts again.
// It is safe for concurrent use.
type WaitList struct {
	namespace *state.Namespace
	limit     int64
	clock     func() time.Time

	total *atomic.Int64  // the counts of all the handler's shards, which the limit is on; each fetch reads it
	due   workers.Signal // notified when there may be a message to run

	mu        sync.Mutex // guards the rest
	count     int64      // of this shard's messages
	isLeftOut bool       // of total
	countedAt time.Time
	alarmAt   time.Time // when due will next be notified, unless that has passed
}

// NewWaitList returns a list that is full when limit messages wait. It does no I/O.
// The lists of a handler's shards share one total.
func NewWaitList(ns *state.Namespace, total *atomic.Int64, limit int, clock func() time.Time) *WaitList {
	return &WaitList{namespace: ns, total: total, limit: int64(max(limit, 1)), clock: clock, due: workers.NewSignal()}
}

// IsFull reports whether no new message should be taken, since it might have to wait too.
func (l *WaitList) IsFull() bool { return l.total.Load() >= l.limit }

// length returns how many of the shard's own messages wait.
func (l *WaitList) length() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.count
}

func (l *WaitList) add(change int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.count += change
	if !l.isLeftOut {
		l.total.Add(change)
	}
}

// setShardDown leaves a shard that is down out of the total. Its messages cannot run, and would hold up the other shards.
func (l *WaitList) setShardDown(isDown bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case isDown && !l.isLeftOut:
		l.total.Add(-l.count)
	case !isDown && l.isLeftOut:
		l.total.Add(l.count)
	}
	l.isLeftOut = isDown
}

// Recount asks the store, unless that has been done within the last second.
func (l *WaitList) Recount(ctx context.Context) error {
	l.mu.Lock()
	before := l.count
	isFresh := time.Since(l.countedAt) < time.Second
	if !isFresh {
		l.countedAt = time.Now()
	}
	l.mu.Unlock()
	if isFresh {
		return nil
	}

	count, err := l.namespace.CountWaiting(ctx, 0)
	if err == nil {
		l.add(int64(count) - before) // which keeps what has been committed meanwhile
	}
	return err
}

// OnCommit is told of the rows of each commit. It does not block.
func (l *WaitList) OnCommit(writes []storage.Write) {
	var change int64
	for i := range writes {
		w := &writes[i]
		switch {
		case !format.IsWaitingDue(w.Ref):
		case w.Value == nil:
			change--
		default:
			change++
			listed, _ := format.DecodeWaitingDue(w.Row) // it has just been encoded
			l.setAlarm(listed.Due)
		}
	}
	if change != 0 {
		l.add(change)
	}
}

// setAlarm has a message run when it is due, if that is before the next poll.
func (l *WaitList) setAlarm(due time.Time) {
	const minWait = 10 * time.Millisecond // so that messages which are due together share a poll
	wait := max(due.Sub(l.clock()), minWait)
	if wait > pollHorizon {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if at := now.Add(wait); !l.alarmAt.After(now) || at.Before(l.alarmAt) {
		l.alarmAt = at
		time.AfterFunc(wait, l.due.Notify)
	}
}
