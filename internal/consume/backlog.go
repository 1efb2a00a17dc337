package consume

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/backoff"
	"github.com/lastword/lastword/internal/task"
	"github.com/lastword/lastword/internal/workers"
)

// backlogs keeps a hot key from starving the others.
//
// A key's messages run one after another. So a key with a long backlog would take all of the room
// for messages in flight, and nothing behind it in the stream would be fetched. Its waiting
// deliveries are therefore parked: they stay unacknowledged and in their order, but drop their
// envelopes if the source can load those again, and count against limits of their own.
// A goroutine for each such key brings them back, a few at a time, shortly before their turn.
type backlogs struct {
	receiver *Receiver
	limits   task.Limits
	ctx      context.Context // ends at stop
	cancel   context.CancelFunc
	feeders  sync.WaitGroup

	lastSearch time.Time // belongs to the caller of Room

	count, bytes atomic.Int64 // of the parked deliveries
	partitions   *partitionLoads

	// mu guards what follows, and the backlogs. It is held while deliveries are queued, so that none
	// overtakes a parked one of its key. It is taken before the mutex of package dispatch.
	mu          sync.Mutex
	byLock      map[string]*backlog
	byPartition map[bus.Partition]int // bytes, which count in partitions unless isShardDown
	isShardDown bool
}

// backlog is the parked deliveries of one key, oldest first.
type backlog struct {
	lock     string
	parked   []parked
	taskDone workers.Signal
}

type parked struct {
	delivery bus.Delivery
	size     int // of its body
	kept     int // bytes that it keeps in memory meanwhile
}

// queueLimits is how much of a parked key stays in its queue. It is little enough that
// as many such keys as there are workers still leave room for others.
var queueLimits = task.Limits{Tasks: 16, Bytes: 128 << 10}

func newBacklogs(r *Receiver) *backlogs {
	b := &backlogs{
		receiver: r, partitions: newPartitionLoads(), byLock: map[string]*backlog{}, byPartition: map[bus.Partition]int{},
	}
	if r.submitter.Reread == nil { // a reread must finish before anything else runs, so nobody is starved
		b.limits = r.handler.ParkLimits
	}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	return b
}

func (b *backlogs) isEmpty() bool { return b.count.Load() == 0 }

// parkedLoad is what some backlogs hold.
type parkedLoad struct {
	count, bytes int
	hasPaused    bool // some partition
}

func (b *backlogs) addLoad(sum *parkedLoad) {
	sum.count += int(b.count.Load())
	sum.bytes += int(b.bytes.Load())
	sum.hasPaused = sum.hasPaused || b.partitions.hasPaused()
}

func (l parkedLoad) fills(limits task.Limits) bool {
	if l.hasPaused {
		l.bytes -= limits.Bytes / 4 // or what one key had in flight before the pause could take all the room
	}
	return l.count > 0 && (l.count >= limits.Tasks || l.bytes >= limits.Bytes)
}

func (b *backlogs) isFull() bool {
	var own parkedLoad
	b.addLoad(&own)
	return own.fills(b.limits)
}

// setShardDown keeps the backlogs of a shard that is down from pausing partitions, which have other shards' messages too.
func (b *backlogs) setShardDown(isDown bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if isDown == b.isShardDown {
		return
	}
	b.isShardDown = isDown
	for p, bytes := range b.byPartition {
		if isDown {
			bytes = -bytes
		}
		b.partitions.add(p, bytes, b.limits.Bytes)
	}
}

// queueOrPark parks the deliveries whose keys have a backlog, and queues the others.
// It returns those that need decoding, in the same slice.
func (b *backlogs) queueOrPark(deliveries []*received) []*received {
	b.mu.Lock()
	defer b.mu.Unlock()
	toDecode := deliveries[:0]
	for _, d := range deliveries {
		if backlog := b.byLock[d.task.Lock]; backlog != nil {
			b.park(backlog, d.task)
		} else if b.receiver.queue(d) {
			toDecode = append(toDecode, d)
		}
	}
	return toDecode
}

// parkSlowKeys parks the deliveries of keys at which they have had a long wait. A key that gets
// through its queue quickly starves nobody for long, and loading its messages twice would slow it down.
// It looks a few times a second, and returns a channel that says when it would look again.
func (b *backlogs) parkSlowKeys() (lookAgain <-chan time.Time) {
	const minWait, searchEvery = 2 * time.Second, 250 * time.Millisecond
	if b.limits.Tasks == 0 || b.isFull() {
		return nil
	}
	if wait := searchEvery - time.Since(b.lastSearch); wait > 0 {
		return time.After(wait)
	}
	b.lastSearch = time.Now()

	b.mu.Lock()
	defer b.mu.Unlock()
	r := b.receiver
	hasNoBacklog := func(lock string) bool { return b.byLock[lock] == nil }
	for _, t := range r.handler.Queues.WithdrawBacklogs(r.submitter, hasNoBacklog, minWait, queueLimits) {
		if hasNoBacklog(t.Lock) {
			backlog := &backlog{lock: strings.Clone(t.Lock), taskDone: workers.NewSignal()}
			b.byLock[backlog.lock] = backlog
			b.feeders.Go(func() { b.feed(backlog) })
		}
		t.EndSpan(nil) // it gets another when it comes back
		b.park(b.byLock[t.Lock], t)
	}
	return time.After(searchEvery)
}

// park keeps a task's delivery, and drops the task. The caller holds the mutex.
func (b *backlogs) park(backlog *backlog, t *task.Task) {
	const unloadedBytes, envelopeOverhead = 256, 768
	p := parked{delivery: t.Delivery, size: t.Size, kept: t.Size + envelopeOverhead}
	if reloadable, ok := t.Delivery.(bus.Reloadable); ok && reloadable.Unload() {
		p.kept = unloadedBytes
	}
	backlog.parked = append(backlog.parked, p)
	b.count.Add(1)
	b.addBytes(p.delivery, p.kept)
}

// addBytes counts the memory of a delivery that is parked or brought back. The caller holds the mutex.
func (b *backlogs) addBytes(d bus.Delivery, bytes int) {
	b.bytes.Add(int64(bytes))
	p := partitionOf(d)
	b.byPartition[p] += bytes
	if b.byPartition[p] == 0 {
		delete(b.byPartition, p)
	}
	if !b.isShardDown {
		b.partitions.add(p, bytes, b.limits.Bytes)
	}
}

// taskDone tells the key's goroutine, if it has one, that its queue is shorter.
func (b *backlogs) taskDone(lock string) {
	if b.isEmpty() {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if backlog := b.byLock[lock]; backlog != nil {
		backlog.taskDone.Notify()
	}
}

// feed tops up the key's queue from its backlog, until that is empty.
func (b *backlogs) feed(backlog *backlog) {
	h := b.receiver.handler
	outageLog := backoff.OutageLog{
		Log:       h.log(),
		Failing:   "cannot load the waiting messages of a busy key from the broker; that key waits until it can",
		Recovered: "the waiting messages of a busy key can be loaded again",
	}
	for b.ctx.Err() == nil {
		next := b.peek(backlog)
		if len(next) == 0 {
			select {
			case <-backlog.taskDone:
			case <-time.After(time.Second): // a task that turns out to be invalid leaves under another lock
			case <-b.ctx.Done():
			}
			continue
		}

		deliveries, err := b.reload(next)
		if err != nil {
			if b.ctx.Err() == nil {
				backoff.Sleep(b.ctx, outageLog.Failed(err))
			}
			continue
		}
		outageLog.Succeeded()
		if b.unpark(backlog, deliveries) {
			return
		}
	}
}

// peek returns the deliveries to bring back now. There are none while the key's queue is more than half full.
func (b *backlogs) peek(backlog *backlog) []parked {
	r := b.receiver
	count, bytes := r.handler.Queues.Waiting(r.submitter, backlog.lock)
	if count > queueLimits.Tasks/2 || bytes > queueLimits.Bytes/2 {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	n := 0
	for n < len(backlog.parked) && count+n < queueLimits.Tasks && bytes < queueLimits.Bytes {
		bytes += backlog.parked[n].size
		n++
	}
	return backlog.parked[:n]
}

// reload loads and parses deliveries side by side. The result is nil for one that the broker no longer has.
func (b *backlogs) reload(next []parked) ([][]*received, error) {
	deliveries := make([][]*received, len(next))
	var group errgroup.Group
	for i, p := range next {
		if part, isPart := p.delivery.(*part); isPart {
			deliveries[i] = []*received{part.receive()}
			continue
		}
		if share, isShare := p.delivery.(*share); isShare {
			deliveries[i] = share.receive(b.receiver)
			continue
		}
		group.Go(func() (err error) {
			if reloadable, ok := p.delivery.(bus.Reloadable); ok {
				if found, err := reloadable.Reload(b.ctx); !found {
					return err
				}
			}
			deliveries[i], err = b.receiver.receiveAgain(b.ctx, &received{delivery: p.delivery, envelope: p.delivery.Envelope()})
			return err
		})
	}
	err := group.Wait()
	return deliveries, err
}

// unpark queues the first deliveries of a backlog, and reports whether that is now empty and gone.
func (b *backlogs) unpark(backlog *backlog, deliveries [][]*received) (isEmpty bool) {
	r := b.receiver
	b.mu.Lock()
	defer b.mu.Unlock()
	var toDecode []*received
	for i, messages := range deliveries {
		p := backlog.parked[i]
		b.count.Add(-1)
		b.addBytes(p.delivery, -p.kept)
		if messages == nil {
			r.handler.log().Error("the broker has dropped a message that was waiting for a busy key; raise the stream's limits")
			p.delivery.Retry(0) // and not Ack, in case the broker is mistaken
		}
		for _, d := range messages {
			if r.queue(d) {
				toDecode = append(toDecode, d)
			}
		}
	}
	r.decode(toDecode)
	r.submitter.Changed.Notify()

	clear(backlog.parked[:len(deliveries)])
	backlog.parked = backlog.parked[len(deliveries):]
	if len(backlog.parked) > 0 {
		return false
	}
	delete(b.byLock, backlog.lock)
	return true
}

// stop ends the keys' goroutines, and returns the deliveries that are still parked.
func (b *backlogs) stop() (deliveries []bus.Delivery) {
	b.cancel()
	b.feeders.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, backlog := range b.byLock {
		for _, p := range backlog.parked {
			deliveries = append(deliveries, p.delivery)
		}
	}
	clear(b.byLock)
	return deliveries
}
