package consume

import (
	"context"
	"errors"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/task"
)

// A broker that cannot delay a retry is not given a failed message back. The message is stored with the time at
// which it is due, and is then acknowledged as if it had a verdict. From then on a Retrier plays the broker's part.
//
// What is stored is the message as it was read, not its envelope. So its retry needs neither headers, which
// may hold credentials, nor the envelope's other messages, which may belong to other keys.

// RetryOf returns when the message of a task that has ended with an error is to run
// again. It returns false for a task that cannot wait in the store, or was given back at shutdown.
func (h *Handler) RetryOf(t *task.Task) (state.Retry, bool) {
	if t.Kind != task.Message || errors.Is(t.Err, task.ErrStopping) {
		return state.Retry{}, false
	}
	retry := state.Retry{Entry: &t.Entry}
	if !errors.Is(t.Err, task.ErrHeldBack) { // otherwise it is due with the one that holds it back
		retry.Due = h.now().Add(h.retryDelay(t.Err))
	}
	return retry, true
}

// NewWaitEdits returns the tasks that store some messages of one envelope, one task for each key.
func NewWaitEdits(retries []state.Retry, s *task.Submitter) (edits []*task.Task) {
	var locks []string
	byLock := map[string][]state.Retry{}
	for _, retry := range retries {
		lock := retry.Entry.Lock
		if earlier := byLock[lock]; len(earlier) > 0 {
			retry.Due = format.Later(retry.Due, earlier[len(earlier)-1].Due)
		} else {
			locks = append(locks, lock)
		}
		byLock[lock] = append(byLock[lock], retry)
	}

	for _, lock := range locks {
		ofKey := byLock[lock]
		edit := task.NewEdit(state.LocksToWait(ofKey), s, func(rows *state.WriteSet) error {
			rows.AddWaiting(ofKey)
			return nil
		})
		for _, retry := range ofKey {
			edit.Size += len(retry.Entry.Data)
		}
		edits = append(edits, edit)
	}
	return edits
}

// waitsInStore reports whether a delivery's messages are to be stored if they must be tried again.
func (r *Receiver) waitsInStore(d bus.Delivery) bool {
	_, isUndelayed := fromBroker(d).(bus.Undelayed)
	return isUndelayed && !r.isStopping()
}

// storeRetries stores a delivery's messages that must wait, and then has it acknowledged. The others are settled.
func (r *Receiver) storeRetries(d bus.Delivery, retries []state.Retry, settled []settledMessage) {
	h := r.handler
	for i := range retries {
		retries[i].Owner = r.acks.retryOwner
	}
	edits := NewWaitEdits(retries, r.submitter)
	siblings := task.NewSiblings(len(edits))
	done := func(t *task.Task) {
		if !siblings.Finish(t.Lock, t.Err) {
			return
		}
		if err := siblings.Err(); err != nil {
			r.retry(d, h.retryDelay(err), settled)
			return
		}
		r.acks.hold(heldDelivery{Delivery: d, from: r}, appendWaiting(settled, retries)...)
	}
	for _, edit := range edits {
		edit.Done = done
		h.Queues.Add(edit)
	}
}

// appendWaiting appends what the acknowledger must check of messages that have been stored to wait.
func appendWaiting(settled []settledMessage, retries []state.Retry) []settledMessage {
	for _, retry := range retries {
		size := max(len(retry.Entry.Data), minHeldSize)
		settled = append(settled, settledMessage{receipt: state.WaitingReceipt(retry.Entry), size: size, entry: retry.Entry})
	}
	return settled
}

// giveBack has the broker deliver again after a wait. One that cannot delay gets here only at shutdown, or
// if the store will not take the message. The wait is then spent here, or the message would come back at once.
func (r *Receiver) giveBack(d bus.Delivery, after time.Duration) {
	if after == 0 || !r.waitsInStore(d) {
		d.Retry(after)
		return
	}
	r.handler.Workers.Go(func() {
		select {
		case <-time.After(after):
		case <-r.stopping:
		}
		d.Retry(0)
	})
}

// findSettledRetries corrects the statuses of messages that no longer wait because they have had their retry already.
func (h *Handler) findSettledRetries(ctx context.Context, messages []settledMessage, statuses []state.ReceiptStatus) error {
	for i, status := range statuses {
		if status != state.VerdictLost || !messages[i].receipt.IsWaiting() || messages[i].entry == nil { // a diverted one has none
			continue
		}
		isSettled, err := h.Namespace.IsSettled(ctx, messages[i].entry)
		if err != nil {
			return err
		}
		if isSettled {
			statuses[i] = state.VerdictStored
		}
	}
	return nil
}

// limitByWaiting returns how many of some messages may be fetched, given how many wait in the store.
//
// A pause spends no attempts, and ends only at a success. If every message that waits is at fault, only a
// new one can succeed. So one is let in now and then, for as long as that has not doubled the number.
func (r *Receiver) limitByWaiting(messages int) int {
	const probeEvery = 5 * time.Second
	list := r.handler.WaitList
	if messages <= 0 || !list.IsFull() || r.submitter.Reread != nil {
		return messages
	}
	if !r.handler.Processor.IsPaused() || list.total.Load()/2 >= list.limit || time.Since(r.lastProbe) < probeEvery {
		return 0
	}
	r.lastProbe = time.Now()
	return 1
}
