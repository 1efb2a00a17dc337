package replay

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"strconv"
	"sync"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/task"
	"github.com/lastword/lastword/internal/wire"
)

// brokerSink publishes items. Each key always goes to the same one of its queues, whose
// goroutine waits for a message to be stored before it sends the next.
type brokerSink struct {
	*broker
	reader  *wire.Reader // of the items
	ctx     context.Context
	fail    context.CancelCauseFunc
	seed    maphash.Seed
	queues  [32]chan queuedItem
	senders sync.WaitGroup
}

type queuedItem struct {
	*item
	settled func(*task.Outcome)
}

func newBrokerSink(ctx context.Context, b *broker, reader *wire.Reader) *brokerSink {
	s := &brokerSink{broker: b, reader: reader, seed: maphash.MakeSeed()}
	s.ctx, s.fail = context.WithCancelCause(ctx)
	for i := range s.queues {
		s.queues[i] = make(chan queuedItem, 8)
		s.senders.Go(func() { s.drain(s.queues[i]) })
	}
	return s
}

// drain sends a queue's items until it is closed. After a failure it discards them.
func (s *brokerSink) drain(queue <-chan queuedItem) {
	for it := range queue {
		if s.ctx.Err() != nil {
			continue
		}
		if err := s.send(it.item); err != nil {
			s.fail(fmt.Errorf("%s: %w", it.place, err))
			continue
		}
		it.settled(&task.Outcome{Message: it.Message})
	}
}

func (s *brokerSink) send(it *item) error {
	var envelope bus.Envelope
	var isMapped bool                 // so its consumer must not map it again
	if it.verbatim || it.Err != nil { // whoever consumes an invalid one keeps it as a case
		raw, spec := it.Kept()
		envelope = wire.ForResending(raw)
		isMapped = spec != nil && spec.Map == wire.AfterMap
	} else {
		// Whole rows by time have always been published without this, and publishing one again must not change its content.
		if fields := &s.reader.Spec().Fields; fields.OrderBy != "" || fields.Rows != "" {
			it.Ignored = s.reader.IgnoredPaths(it.Message)
		}
		envelope = it.Envelope("")
		isMapped = it.FromLineForm || s.reader.MaySplit() // its data is then not what the consumer's own mapping reads
		if wire.HasAnyCase(it.Raw.Header) {
			envelope.Header[wire.HeaderAnyCase] = []string{"true"}
		}
		equalsAreOne := it.place.File != "" && it.Spec.Map == wire.NoMap // as rows of a file are, and messages need not be
		if !equalsAreOne && it.HasDerivedID() {
			envelope.Header[wire.HeaderDerivedID] = []string{"true"}
			if it.Siblings > 0 { // a consumer that refuses such an ID must not take equal siblings for one
				envelope = wire.WithPartOf(envelope, strconv.FormatUint(it.position, 10), it.index)
			}
		}
	}
	if isMapped {
		envelope.Header[wire.HeaderLineForm] = []string{"true"}
	}
	envelope.Subject = s.subjectOf(it)
	if envelope.Subject == "" {
		return errors.New("a row of a file has no subject of its own, and none is given")
	}
	return s.sender.Send(s.ctx, envelope)
}

func (s *brokerSink) add(it *item, settled func(*task.Outcome)) error {
	if it.Skipped {
		settled(&task.Outcome{Message: it.Message, Verdict: rule.Skipped})
		return context.Cause(s.ctx)
	}
	queue := s.queues[maphash.String(s.seed, orderedBy(it))%uint64(len(s.queues))]
	select {
	case queue <- queuedItem{it, settled}:
	case <-s.ctx.Done():
	}
	return context.Cause(s.ctx)
}

// orderedBy returns what an item shares with those that must be sent in order with it.
func orderedBy(it *item) string {
	switch recordKey := it.Raw.Header[wire.HeaderKafkaKey]; {
	case it.verbatim && len(recordKey) > 0: // compaction keeps the last of these
		return recordKey[0]
	case it.Key == "" && !it.verbatim: // a verbatim one may have a key that only its consumer can find
		return it.ID
	}
	return it.Key
}

func (s *brokerSink) context() context.Context { return s.ctx }

func (s *brokerSink) close() error {
	defer s.fail(nil)
	for _, queue := range s.queues {
		close(queue)
	}
	s.senders.Wait()
	return context.Cause(s.ctx)
}
