package consume

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/backoff"
	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/lossguard"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/task"
	"github.com/lastword/lastword/internal/workers"
)

// Acknowledger holds the deliveries of settled messages, and acknowledges them in groups, each after a
// checkpoint. Their keys are free meanwhile. With none to acknowledge, it checks the store every second.
type Acknowledger struct {
	handler      *Handler
	checkpointer *lossguard.Checkpointer
	retryOwner   string // of the waiting messages whose runs its checkpoints cover: see owners.go
	onChecked    func()

	lastErr    atomic.Pointer[error]             // of the last checkpoint, if it failed
	heldBytes  atomic.Int64                      // of all the deliveries that are held
	submitters workers.Registry[*task.Submitter] // to be told when there may be room again

	mu       sync.Mutex // guards the rest
	incoming ackGroup   // for which no checkpoint has been begun yet
	closed   bool
}

// ackGroup is the deliveries that wait for one checkpoint.
type ackGroup struct {
	deliveries []heldDelivery
	messages   []settledMessage // of one delivery after another
	bytes      int64
	diverted   storage.ShardSet // the other shards whose messages are among them
}

type heldDelivery struct {
	bus.Delivery
	from    *Receiver
	settled int // how many of the group's messages are its own

	diverted storage.ShardSet // the shard that its messages belong in, if that is another

	// mustRetry is set if it has another message, which is not settled.
	mustRetry  bool
	retryAfter time.Duration
}

// settledMessage is what is kept of a task whose verdict has been committed, or whose message now waits in the store.
type settledMessage struct {
	receipt state.Receipt
	size    int

	// writtenKey is that of the record which the handler was given, or empty if it was given none.
	writtenKey string

	// ran is set if a leased handler has run for it, in a mode that keeps records.
	// entry is then its entry, unless that can be had by parsing the delivery again. One that waits has it too.
	ran   bool
	entry *state.Entry
}

// minHeldSize is the least that a message counts for, so that empty ones are bounded too.
const minHeldSize = 128

func (r *Receiver) settled(t *task.Task) settledMessage {
	h := r.handler
	m := settledMessage{receipt: t.Receipt(), size: max(t.Size, minHeldSize), ran: t.Ran && h.Namespace.Schema.Mode.KeepsRecords()}
	if m.ran && h.Processor.Config().Reader.MaySplit() {
		m.entry = new(t.Entry)
	}
	if t.Wrote != task.WroteNothing {
		m.writtenKey = t.Entry.Key
	}
	if r.suspects != nil {
		r.suspects.note(t)
	}
	return m
}

// NewAcknowledger takes the arguments of lossguard.Guard.NewCheckpointer. It calls
// onChecked each time that it has found the store to have all that was acknowledged.
func (h *Handler) NewAcknowledger(
	queue checkpoint.QueueWitness, witness checkpoint.Witness, retryOwner string, onChecked func(),
) *Acknowledger {
	checkpointer := h.LossGuard.NewCheckpointer(queue, witness)
	return &Acknowledger{handler: h, checkpointer: checkpointer, retryOwner: retryOwner, onChecked: onChecked}
}

// Err returns why the last checkpoint failed, or nil.
func (a *Acknowledger) Err() error {
	if err := a.lastErr.Load(); err != nil {
		return *err
	}
	return nil
}

// IsRepairing reports whether new messages must wait for a reread.
func (a *Acknowledger) IsRepairing() bool { return a.checkpointer.IsRepairing() }

// Check compares the store with the broker's checkpoint, once.
func (a *Acknowledger) Check(ctx context.Context) error {
	err := a.checkpointer.Check(ctx)
	if err == nil {
		a.onChecked()
	}
	return err
}

// CheckPatiently is Check, but waits out an outage. It returns ctx's error if that ends first.
func (a *Acknowledger) CheckPatiently(ctx context.Context) error {
	outageLog := a.newOutageLog()
	for {
		err := a.Check(ctx)
		switch {
		case err == nil:
			outageLog.Succeeded()
			return nil
		case storage.IsFatal(err):
			return err
		case queueHasEnded(err):
			return a.handler.Caller.Named(err)
		case ctx.Err() != nil || !backoff.Sleep(ctx, outageLog.Failed(err)):
			return ctx.Err()
		}
	}
}

func queueHasEnded(err error) bool {
	_, ended := errors.AsType[*checkpoint.QueueEnded](err)
	return ended
}

func (a *Acknowledger) newOutageLog() backoff.OutageLog {
	return backoff.OutageLog{
		Log:       a.handler.log(),
		Failing:   "cannot write a checkpoint to the store and the broker; no message is acknowledged until that works",
		Recovered: "checkpoints work again",
	}
}

// Start acknowledges a submitter's messages on a goroutine, and calls onQueueEnded if the broker's queue ends.
// stop acknowledges what is left, if that can be done soon, and returns why the queue ended.
func (a *Acknowledger) Start(s *task.Submitter, onQueueEnded func()) (stop func() error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(s.Ctx))
	unregister := a.checkpointer.Register()
	forgetSubmitter := a.submitters.Add(s)
	finish := make(chan struct{})
	result := make(chan error, 1)
	go func() {
		err := a.run(ctx, finish)
		if err != nil {
			onQueueEnded()
		}
		result <- err
	}()

	return func() error {
		defer cancel()
		defer unregister()
		defer forgetSubmitter()
		patience := 5 * time.Second // Redis may sync only once a second, and there may be three checkpoints to come
		if a.heldBytes.Load() == 0 {
			patience = time.Second
		}
		defer time.AfterFunc(patience, cancel).Stop()
		close(finish)
		return <-result
	}
}

// hold takes over a delivery, with those of its messages whose verdicts have been committed.
func (a *Acknowledger) hold(d heldDelivery, messages ...settledMessage) {
	d.settled = len(messages)
	var bytes int64
	for i := range messages {
		bytes += int64(messages[i].size)
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		d.Retry(d.retryAfter)
		return
	}
	a.incoming.deliveries = append(a.incoming.deliveries, d)
	a.incoming.messages = append(a.incoming.messages, messages...)
	a.incoming.bytes += bytes
	a.incoming.diverted |= d.diverted
	a.heldBytes.Add(bytes)
	a.checkpointer.Wanted.Notify()
}

func (a *Acknowledger) isFull() bool { return a.heldBytes.Load() >= int64(a.handler.Limits.Bytes) }

// run acknowledges until finish is closed, and then what is left. It returns an error only if the queue has ended.
func (a *Acknowledger) run(ctx context.Context, finish <-chan struct{}) error {
	const checkEvery = time.Second
	caller := a.handler.Caller
	var slow slowAcks
	var group ackGroup
	defer a.close(&group)
	outageLog := a.newOutageLog()
	for caller.HaltError() == nil {
		select {
		case <-a.checkpointer.Wanted:
		case <-time.After(backoff.Jitter(checkEvery)):
		case <-finish:
			a.flush(ctx, &group)
			return nil
		}
		a.takeIncoming(&group)

		rest, isAwaited, started := a.restAfter(&group), group.isAwaited(), time.Now()
		err := a.acknowledge(ctx, &group)
		if isAwaited && err == nil {
			slow.note(a.handler.log(), time.Since(started))
		}
		a.notifySubmitters()
		switch {
		case queueHasEnded(err):
			return err
		case err == nil:
			a.lastErr.Store(nil)
			outageLog.Succeeded()
		case caller.HaltError() == nil && ctx.Err() == nil:
			a.lastErr.Store(&err)
			rest = outageLog.Failed(err)
			a.checkpointer.Wanted.Notify()
		}
		select {
		case <-time.After(rest):
		case <-finish:
		}
	}
	return nil
}

// takeIncoming adds to a group what has been held since the last call.
func (a *Acknowledger) takeIncoming(g *ackGroup) {
	a.mu.Lock()
	defer a.mu.Unlock()
	g.deliveries = append(g.deliveries, a.incoming.deliveries...)
	g.messages = append(g.messages, a.incoming.messages...)
	g.bytes += a.incoming.bytes
	g.diverted |= a.incoming.diverted
	a.incoming.clear()
}

// clear keeps the slices, for the next group.
func (g *ackGroup) clear() {
	clear(g.deliveries)
	clear(g.messages)
	*g = ackGroup{deliveries: g.deliveries[:0], messages: g.messages[:0]}
}

// acknowledge empties the group, unless it fails. With an empty group it only checks the store.
func (a *Acknowledger) acknowledge(ctx context.Context, g *ackGroup) error {
	if len(g.deliveries) == 0 {
		return a.Check(ctx)
	}
	noteDiverted := func(next *checkpoint.Checkpoint) { next.Diverted |= g.diverted }
	if err := a.checkpointer.WriteEdited(ctx, noteDiverted); err != nil {
		return err
	}
	a.onChecked()

	statuses, err := a.checkReceipts(ctx, g)
	if err == nil {
		err = a.handler.findSettledRetries(ctx, g.messages, statuses)
	}
	if err == nil {
		err = a.handler.repairRecords(ctx, keysOfReplacedRuns(g.messages, statuses))
	}
	if err != nil {
		return a.handler.Caller.HaltIfFatal(err)
	}
	first := 0
	for _, d := range g.deliveries {
		end := first + d.settled
		d.answer(g.messages[first:end], statuses[first:end])
		first = end
	}
	a.heldBytes.Add(-g.bytes)
	g.clear()
	return nil
}

// answer acknowledges the delivery if all of its messages are settled and still stored.
func (d heldDelivery) answer(messages []settledMessage, statuses []state.ReceiptStatus) {
	switch {
	case slices.Contains(statuses, state.VerdictLost):
		d.from.retryLost(d.Delivery, messages, statuses)
	case d.mustRetry:
		d.from.giveBack(d.Delivery, d.retryAfter)
	default:
		d.Ack()
	}
}

// flush acknowledges the last group, and records how far that has brought the queue.
func (a *Acknowledger) flush(ctx context.Context, g *ackGroup) {
	a.takeIncoming(g)
	if len(g.deliveries) > 0 {
		if err := a.acknowledge(ctx, g); err != nil {
			a.handler.log().Warn("the last messages could not be acknowledged, and will come again as duplicates", "error", err)
			return
		}
	}
	if a.Err() == nil {
		_ = a.Check(ctx) // without it, a repair would only read a little more
	}
}

// close gives back the deliveries that have not been acknowledged, and any that come later.
func (a *Acknowledger) close(g *ackGroup) {
	a.mu.Lock()
	a.closed = true
	a.mu.Unlock()
	a.takeIncoming(g)
	for _, d := range g.deliveries {
		d.Retry(d.retryAfter)
	}
}

// notifySubmitters follows each checkpoint, which may have made room or ended a reread.
func (a *Acknowledger) notifySubmitters() {
	for _, s := range a.submitters.All() {
		s.Changed.Notify()
	}
}
