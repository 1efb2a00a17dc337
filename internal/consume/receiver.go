// Package consume is the broker's side of the engine. A Receiver decides how much to fetch, and turns
// deliveries into tasks. An Acknowledger acknowledges them in groups, each after a checkpoint,
// and reads a range of the stream again if the store has lost data. Where the broker cannot delay
// a retry, the message waits in the store, and a Retrier runs it when it is due.
// A Router shares one subscription among the receivers of a handler's shards.
package consume

import (
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/dispatch"
	"github.com/lastword/lastword/internal/lock"
	"github.com/lastword/lastword/internal/lossguard"
	"github.com/lastword/lastword/internal/process"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storecall"
	"github.com/lastword/lastword/internal/task"
	"github.com/lastword/lastword/internal/workers"
)

// Handler is the parts of a handler that consuming works with.
type Handler struct {
	Namespace *state.Namespace
	Processor *process.Processor
	Queues    *dispatch.Queues
	Locks     *lock.Client
	LossGuard *lossguard.Guard
	Caller    *storecall.Caller
	Workers   *workers.Group
	WaitList  *WaitList

	Limits task.Limits

	// ParkLimits bound the deliveries that are parked: see backlogs. Zero parks none.
	ParkLimits task.Limits

	// Capacity is the most messages that the executor can run at once.
	Capacity int

	Transactional bool
	DrainTimeout  time.Duration
}

func (h *Handler) log() *slog.Logger { return h.Caller.Log() }
func (h *Handler) now() time.Time    { return h.Processor.Config().Clock() }

// TimeToReturn is how long runs get to return at shutdown, once their contexts have been cancelled.
const TimeToReturn = 2 * time.Second

// Receiver implements bus.Receiver. Nothing that it does on the subscription's goroutine can block:
// a goroutine of its own parses the deliveries, in their order, and others call the user's Map and decoder.
type Receiver struct {
	handler   *Handler
	submitter *task.Submitter
	acks      *Acknowledger
	backlogs  *backlogs
	onDone    func(*task.Task) // the method answer, bound once
	suspects  *suspectRecords  // nil unless it reads the stream again after a loss
	router    *Router          // nil unless it only parses, for the receivers of the handler's shards

	// These belong to the caller of Room.
	finishRate rateMeter
	lastProbe  time.Time // see limitByWaiting

	stopping chan struct{} // closed by Stop
	answered workers.Signal

	mu        sync.Mutex // guards inbox, overdue and isParsing
	inbox     []*received
	overdue   []*received // see mapPatience
	isParsing bool
	parser    sync.WaitGroup

	// These count the deliveries that have not become tasks yet. The bytes include those of the overdue ones.
	unparsed, overdueCount, unparsedBytes atomic.Int64

	messagesPerEnvelope atomic.Int64 // an estimate, or zero until there is one
	isAwaitingRoom      atomic.Bool  // the parser is
}

// NewReceiver returns a receiver that submits its tasks as s. The caller must Stop it.
func (h *Handler) NewReceiver(s *task.Submitter, acks *Acknowledger) *Receiver {
	r := &Receiver{handler: h, submitter: s, acks: acks, stopping: make(chan struct{}), answered: workers.NewSignal()}
	r.onDone = r.answer
	r.backlogs = newBacklogs(r)
	if !h.Processor.Config().Reader.MaySplit() {
		r.messagesPerEnvelope.Store(1)
	}
	return r
}

// makeTask makes the task of a delivery's message, which has yet to be queued.
func (r *Receiver) makeTask(d *received, in *process.Incoming) {
	h := r.handler
	d.task = h.Processor.NewUndecodedTask(h.Namespace, in, r.submitter)
	d.task.Delivery = d.delivery
	d.task.Done = r.onDone
}

// queue gives a task its place among those of its key, and reports whether it must be decoded before it can start.
func (r *Receiver) queue(d *received) (needsDecoding bool) {
	h := r.handler
	h.Processor.BeginSpan(d.task, &d.envelope)
	needsDecoding = d.task.Kind == task.Message && h.Processor.Config().Code != nil
	d.task.Decoding = needsDecoding
	h.Queues.Add(d.task)
	return needsDecoding
}

// start queues the tasks of some deliveries, or parks them, and has them decoded. It takes over the slice.
func (r *Receiver) start(ready []*received) {
	if r.router != nil {
		r.router.flush()
		return
	}
	r.decode(r.backlogs.queueOrPark(ready))
}

// decode calls the user's decoder on other goroutines. One that blocks holds up only its own key.
func (r *Receiver) decode(deliveries []*received) {
	h := r.handler
	workers.Each(h.Workers, deliveries, func(d *received) {
		decoded, err := h.Processor.Decode(d.task.Outcome.Message)
		if err == nil {
			h.Queues.Decoded(d.task, decoded)
			return
		}
		in := d.in
		if in == nil { // parsing again spares keeping every result for a rare failure
			in = &h.Processor.Parse(nil, d.envelope)[0]
		}
		in.Message = d.task.Outcome.Message
		h.Queues.Replace(d.task, h.Processor.NewInvalidTask(h.Namespace, in, r.submitter, err))
	})
}

// answer is called when a delivery's task has its result.
func (r *Receiver) answer(t *task.Task) {
	switch part, isPart := t.Delivery.(*part); {
	case isPart:
		part.whole.answer(t)
	case t.Err == nil:
		r.acks.hold(heldDelivery{Delivery: t.Delivery, from: r}, r.settled(t))
	default:
		r.answerFailure(t)
	}
	r.backlogs.taskDone(t.Lock)
	if r.isAwaitingRoom.Load() {
		r.answered.Notify()
	}
}

func (r *Receiver) answerFailure(t *task.Task) {
	if retry, canWait := r.handler.RetryOf(t); canWait && r.waitsInStore(t.Delivery) {
		r.storeRetries(t.Delivery, []state.Retry{retry}, nil)
		return
	}
	r.giveBack(t.Delivery, r.handler.retryDelay(t.Err))
}

// retry gives back a delivery, some of whose messages may be settled. The
// acknowledger must see those all the same, since the store may have lost the commit of a run.
func (r *Receiver) retry(d bus.Delivery, after time.Duration, settled []settledMessage) {
	if len(settled) == 0 {
		r.giveBack(d, after)
		return
	}
	r.acks.hold(heldDelivery{Delivery: d, from: r, mustRetry: true, retryAfter: after}, settled...)
}

func (h *Handler) retryDelay(err error) time.Duration {
	if retry, ok := errors.AsType[*task.RetryError](err); ok {
		return retry.After
	}
	if errors.Is(err, task.ErrStopping) {
		return 0
	}
	return h.Processor.Config().MinBackoff
}

// Stop is called after the last Deliver. It stops the submitter, and gives the
// broker back the deliveries that have not started, in the order of each key.
func (r *Receiver) Stop() {
	r.mu.Lock()
	close(r.stopping)
	r.mu.Unlock()
	r.parser.Wait()
	parked := r.backlogs.stop()
	r.handler.Queues.Stop(r.submitter)
	for _, d := range parked {
		d.Retry(0)
	}
	for _, d := range r.overdue { // which no longer changes
		d.delivery.Retry(0)
	}
}

func (r *Receiver) isStopping() bool {
	select {
	case <-r.stopping:
		return true
	default:
		return false
	}
}
