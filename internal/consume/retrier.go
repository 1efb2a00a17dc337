package consume

import (
	"context"
	"sync"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/dispatch"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/task"
	"github.com/lastword/lastword/internal/workers"
)

const (
	// PollEvery is how often Retrier.Poll must be called, besides whenever Retrier.Due says so.
	PollEvery = 500 * time.Millisecond

	// pollHorizon is how far ahead a poll looks, to set the alarm for a message that is due before the next.
	pollHorizon = 2 * PollEvery
)

// Retrier makes tasks of the messages that wait in the store, when they are due. Every replica
// that may run one does so, and a job checks under its key's lock that its message still waits. See also owners.go.
type Retrier struct {
	receiver *Receiver
	limits   task.Limits

	// These belong to the caller of Poll.
	resumeAt  string    // the key at which the last poll stopped, if that was short of the end of its pass
	passBegan time.Time // a pass ends at what was due then, so that what it has skipped gets another turn
	hasChosen bool      // any message in this pass
	wasFull   bool
	pause     *pauseWatch // nil until a retry has started
	owners    map[string]*ownerWatch

	mu       sync.Mutex      // guards the rest
	inFlight map[string]bool // by name
	byLock   map[string]int  // how many of those each key has
	bytes    int
	refillAt int // the number in flight at which another poll is asked for
}

// NewRetrier returns a retrier whose tasks are the receiver's. Those of all the shards take
// up to a quarter of the room for messages in flight, whatever new messages have taken.
func (r *Receiver) NewRetrier() *Retrier {
	all := r.handler.Limits
	parts := 4 * r.handler.Namespace.Schema.ShardCount()
	return &Retrier{
		receiver: r,
		limits:   task.Limits{Tasks: all.Tasks / parts, Bytes: all.Bytes / parts},
		owners:   map[string]*ownerWatch{},
		inFlight: map[string]bool{},
		byLock:   map[string]int{},
	}
}

// Due is notified when Poll may have work to do.
func (rt *Retrier) Due() workers.Signal { return rt.receiver.handler.WaitList.due }

// Poll starts the messages that are due, as far as there is room for them.
func (rt *Retrier) Poll(ctx context.Context) error {
	const maxPages = 8 // the next poll goes on from there, so one key's long backlog hides no other key
	r := rt.receiver
	list := r.handler.WaitList
	if err := list.Recount(ctx); err != nil {
		return err
	}
	rt.logIfFull()
	if rt.pause != nil {
		if err := rt.pause.look(ctx, r.handler); err != nil {
			return err
		}
	}
	if list.length() <= 0 || r.acks.isFull() || r.acks.IsRepairing() {
		return nil
	}

	if rt.hasChosen && rt.isIdle() { // otherwise it would never get past a long run of messages that others own
		rt.resumeAt = ""
	}
	for range maxPages {
		hasMore, err := rt.pollPage(ctx)
		if !hasMore || err != nil {
			return err
		}
	}
	return nil
}

func (rt *Retrier) logIfFull() {
	h := rt.receiver.handler
	isFull := h.WaitList.IsFull()
	switch {
	case isFull && !rt.wasFull:
		h.log().Warn(ErrTooManyWaiting.Error(), "limit", h.WaitList.limit)
	case rt.wasFull && !isFull:
		h.log().Info("fewer than MaxWaiting messages wait for a retry; new ones are taken again")
	}
	rt.wasFull = isFull
}

// pollPage reports whether more messages may be due, and there is room for them.
func (rt *Retrier) pollPage(ctx context.Context) (hasMore bool, _ error) {
	h := rt.receiver.handler
	now := h.now()
	if rt.resumeAt == "" {
		rt.passBegan = now
		rt.hasChosen = false
	}
	span := format.WaitingDueBefore(now.Add(pollHorizon))
	span.From = max(span.From, rt.resumeAt)
	span.Limit = storage.PageSize
	rows, err := h.Namespace.Rows.Scan(ctx, span)
	if err != nil {
		return false, err
	}

	var chosen []format.WaitingDue
	rt.resumeAt = ""
	for i, row := range rows {
		listed, err := format.DecodeWaitingDue(row)
		isDamaged := format.IsDamage(err) // the key is enough to find the message
		if err != nil && !isDamaged {
			rt.releaseAll(chosen)
			return false, err
		}
		if listed.Due.After(rt.passBegan) {
			h.WaitList.setAlarm(listed.Due)
			break
		}
		if !rt.hasRoom() {
			rt.resumeAt = row.Key
			break
		}
		if (isDamaged || rt.mayTake(ctx, listed.Owner)) && rt.reserve(&listed) {
			chosen = append(chosen, listed)
			rt.hasChosen = true
		}
		if i == storage.PageSize-1 {
			rt.resumeAt = row.Key + "\x00"
			hasMore = true
		}
	}
	return hasMore, rt.startAll(ctx, chosen)
}

// mayRun reports whether this replica may run an owner's messages.
func (rt *Retrier) mayRun(owner string) bool {
	return owner == rt.receiver.acks.retryOwner || !rt.receiver.handler.LossGuard.MayHaveRun(false)
}

// mayTake is also true if the owner has gone, and its messages are to become cases.
func (rt *Retrier) mayTake(ctx context.Context, owner string) bool {
	if rt.mayRun(owner) {
		return true
	}
	if rt.owners[owner] == nil {
		rt.owners[owner] = new(ownerWatch)
	}
	return rt.owners[owner].hasGone(ctx, rt.receiver.handler, owner)
}

// startAll loads messages for which room has been reserved, and queues them in order.
func (rt *Retrier) startAll(ctx context.Context, chosen []format.WaitingDue) error {
	if len(chosen) == 0 {
		return nil
	}
	if rt.pause == nil {
		rt.pause = new(pauseWatch)
	}
	ns := rt.receiver.handler.Namespace
	messages, err := ns.LoadWaiting(ctx, chosen)
	if err != nil {
		rt.releaseAll(chosen)
		return err
	}
	loss, err := ns.Loss(ctx)
	if err != nil {
		rt.releaseAll(chosen)
		return err
	}

	for i := range chosen {
		listed := &chosen[i]
		if messages[i] == nil || !rt.mayTake(ctx, messages[i].Owner) { // a damaged listing names no owner
			rt.release(listed)
			continue
		}
		t := rt.newTask(messages[i], &loss)
		t.Done = func(t *task.Task) { rt.finish(t, listed) }
		rt.receiver.handler.Queues.Add(t)
	}
	return nil
}

func (rt *Retrier) newTask(w *state.Waiting, loss *checkpoint.Loss) *task.Task {
	h := rt.receiver.handler
	w.Entry.Time = h.Processor.Config().Policy.Cut(w.Entry.Time) // whoever stored it may have had a finer Precision
	t := task.ForEntry(task.Message, &w.Entry, rt.receiver.submitter)
	t.Delivery = storedDelivery{}
	t.Waiting = &task.Waiting{Name: w.Name, Due: w.Due, SaltAtLoad: loss.Salt, OwnerHasGone: !rt.mayRun(w.Owner)}

	// A store that has gone back in time may have brought back a message that has run since.
	isRestored := w.RestoredAt != loss.RestoredAt
	t.Waiting.PredatesLoss = isRestored || w.Salt != loss.Salt
	t.Waiting.MayHaveRun = t.Waiting.OwnerHasGone || (t.Waiting.PredatesLoss && h.LossGuard.MayHaveRun(isRestored))

	h.Processor.BeginSpan(t, &bus.Envelope{Header: w.Entry.Trace})
	return t
}

// finish is called when a message's task has its result.
func (rt *Retrier) finish(t *task.Task, listed *format.WaitingDue) {
	r := rt.receiver
	if t.Err == nil {
		if t.Outcome.Verdict != "" { // as for any other message, a checkpoint follows, and a check that it is still stored
			settled := r.settled(t)
			settled.entry = &t.Entry
			r.acks.hold(heldDelivery{Delivery: t.Delivery, from: r}, settled)
		}
		rt.done(listed, nil)
		return
	}

	retry, canWait := r.handler.RetryOf(t)
	if !canWait || r.isStopping() { // it is still due
		rt.done(listed, t.Err)
		return
	}
	was := t.Waiting
	edit := task.NewEdit(state.LocksToPostpone(t.Lock, was.Name), r.submitter, func(rows *state.WriteSet) error {
		rows.PostponeWaiting(was.Name, was.Due, retry.Due)
		return nil
	})
	edit.Done = func(edit *task.Task) { rt.done(listed, edit.Err) }
	r.handler.Queues.Add(edit)
}

// done asks for another poll when few tasks are left, unless this one has failed to change anything.
func (rt *Retrier) done(listed *format.WaitingDue, err error) {
	rt.release(listed)
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if err == nil && len(rt.inFlight) <= rt.refillAt {
		rt.refillAt = 0
		rt.Due().Notify()
	}
}

func (rt *Retrier) isIdle() bool {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	return len(rt.inFlight) == 0
}

// hasRoom always has some for a first message. It allows few more keys than
// can run, since a new message would wait for a worker behind all of them.
func (rt *Retrier) hasRoom() bool {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	maxKeys := 2*rt.receiver.handler.Capacity + lookAhead
	count := len(rt.inFlight)
	if count == 0 || (count < rt.limits.Tasks && rt.bytes < rt.limits.Bytes && len(rt.byLock) < maxKeys) {
		return true
	}
	rt.refillAt = count / 2
	return false
}

// reserve takes room for a message, unless it is in flight already, or its key has its share.
func (rt *Retrier) reserve(listed *format.WaitingDue) bool {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	share := min(dispatch.MaxGroup, rt.limits.Tasks/8+1)
	if rt.inFlight[listed.Name] || rt.byLock[listed.LockDigest()] >= share {
		return false
	}
	rt.inFlight[listed.Name] = true
	rt.byLock[listed.LockDigest()]++
	rt.bytes += listed.Size
	return true
}

func (rt *Retrier) release(listed *format.WaitingDue) {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	lock := listed.LockDigest()
	delete(rt.inFlight, listed.Name)
	rt.bytes -= listed.Size
	rt.byLock[lock]--
	if rt.byLock[lock] == 0 {
		delete(rt.byLock, lock)
	}
}

func (rt *Retrier) releaseAll(listed []format.WaitingDue) {
	for i := range listed {
		rt.release(&listed[i])
	}
}

// storedDelivery implements bus.Delivery for a message that waits in the store. There is
// nobody to answer: its row is deleted with its verdict, and comes back if the store loses that.
type storedDelivery struct{}

func (storedDelivery) Envelope() bus.Envelope { return bus.Envelope{} }
func (storedDelivery) Redelivered() bool      { return true }
func (storedDelivery) Ack()                   {}
func (storedDelivery) Retry(time.Duration)    {}
