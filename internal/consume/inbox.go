package consume

import (
	"slices"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/process"
	"github.com/lastword/lastword/internal/task"
)

// received is a delivery on its way to becoming a task.
type received struct {
	delivery bus.Delivery
	envelope bus.Envelope
	task     *task.Task

	// These are nil for the usual delivery, which has one message and can be parsed again without the user's code.
	in   *process.Incoming
	call *mapCall
}

// Deliver implements bus.Receiver.
func (r *Receiver) Deliver(d bus.Delivery) {
	envelope := d.Envelope()
	r.unparsedBytes.Add(int64(len(envelope.Body)))

	r.mu.Lock()
	defer r.mu.Unlock()
	r.addToInbox(&received{delivery: d, envelope: envelope})
}

// addToInbox is called under the mutex.
func (r *Receiver) addToInbox(d *received) {
	r.unparsed.Add(1)
	r.inbox = append(r.inbox, d)
	if !r.isParsing {
		r.isParsing = true
		r.parser.Go(r.parseInbox)
	}
}

func (r *Receiver) takeInbox() []*received {
	r.mu.Lock()
	defer r.mu.Unlock()
	deliveries := r.inbox
	r.inbox = nil
	r.isParsing = len(deliveries) > 0
	return deliveries
}

// parseInbox takes as many deliveries at a time as are likely to hold the limit of messages in flight.
func (r *Receiver) parseInbox() {
	h := r.handler
	for deliveries := r.takeInbox(); len(deliveries) > 0; deliveries = r.takeInbox() {
		for len(deliveries) > 0 {
			count := len(deliveries)
			if r.messagesPerEnvelope.Load() != 1 {
				r.awaitRoom()
				count = min(count, r.envelopesFor(h.Limits.Tasks))
			}
			switch {
			case h.Processor.Config().Reader.HasMapper():
				r.mapAndQueue(deliveries[:count])
			case h.Namespace.Schema.ShardCount() > 1:
				r.parseForShards(deliveries[:count])
			default:
				r.parseAndQueue(deliveries[:count:count])
			}
			deliveries = deliveries[count:]
		}
	}
}

// parseAndQueue takes over the slice.
func (r *Receiver) parseAndQueue(deliveries []*received) {
	var bytes int
	ready := deliveries[:0]
	for _, d := range deliveries {
		bytes += len(d.envelope.Body)
		var usual [1]process.Incoming
		messages := r.handler.Processor.Parse(usual[:0], d.envelope)
		if len(messages) > 1 {
			ready = append(slices.Clip(ready), r.split(d, messages)...) // which leaves the deliveries' array
			continue
		}
		r.makeTask(d, &messages[0])
		ready = append(ready, d)
	}
	r.noteFanOut(len(deliveries), len(ready))
	r.start(ready)
	r.noteParsed(len(deliveries), bytes)
}

// parseForShards is parseAndQueue for a handler with shards, at the cost of keeping each result.
func (r *Receiver) parseForShards(deliveries []*received) {
	var count, bytes int
	var ready []*received
	for i, d := range deliveries {
		deliveries[i] = nil
		messages := r.handler.Processor.Parse(nil, d.envelope)
		count += len(messages)
		bytes += len(d.envelope.Body)
		ready = append(ready, r.receiveParsed(d, messages)...)
	}
	r.noteFanOut(len(deliveries), count)
	r.start(ready)
	r.noteParsed(len(deliveries), bytes)
}

// receiveParsed is receiveMapped for messages that may belong in any shard. It returns what is to be given to start.
func (r *Receiver) receiveParsed(d *received, messages []process.Incoming) []*received {
	switch {
	case r.router != nil:
		r.router.route(d, messages)
		return nil
	case r.handler.Namespace.Schema.ShardCount() > 1:
		return r.receiveOwn(d, messages)
	}
	return r.receiveMapped(d, messages)
}

// noteParsed is called only once the submitter's counts have risen, so that Room never sees too few.
func (r *Receiver) noteParsed(deliveries, bytes int) {
	r.unparsed.Add(-int64(deliveries))
	r.unparsedBytes.Add(-int64(bytes))
	r.submitter.Changed.Notify()
}

// noteFanOut updates the estimate of messages for each envelope, which rises at once and falls by halves.
func (r *Receiver) noteFanOut(envelopes, messages int) {
	if envelopes > 0 {
		observed := int64((messages + envelopes/2) / envelopes)
		r.messagesPerEnvelope.Store(max(observed, r.messagesPerEnvelope.Load()/2))
	}
}

// envelopesFor returns how many envelopes are likely to hold a number of messages, which is positive.
func (r *Receiver) envelopesFor(messages int) int {
	each := int(r.messagesPerEnvelope.Load())
	if each == 0 {
		return 1
	}
	return (messages + each - 1) / each
}

// awaitRoom keeps envelopes that hold more messages than expected from passing the limit many times over.
func (r *Receiver) awaitRoom() {
	const lookEvery = 100 * time.Millisecond // parking makes room too
	defer r.isAwaitingRoom.Store(false)
	for r.isOverLimits() {
		if !r.isAwaitingRoom.Swap(true) {
			r.submitter.Changed.Notify() // so that Room looks for keys to park
		}
		select {
		case <-r.answered:
		case <-time.After(lookEvery):
		case <-r.stopping:
			return
		}
	}
}
