package kafkabus

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/lastword/lastword/bus"
)

// subscription is one member of a consumer group. It joins when Receive is called, and leaves at Close.
type subscription struct {
	broker    *Broker
	client    *kgo.Client
	handler   string
	newName   string // empty unless the handler has been renamed
	group     string
	topics    []string
	topicIDs  map[string]kadm.TopicID // as they were at Subscribe
	topicKeys map[string]string       // see checkpointID
	log       *slog.Logger
	troubles  troubles

	// recordBytes is the size of the largest value lately. It belongs to the caller of Receive.
	recordBytes int

	ctx        context.Context // of the client and the background work
	cancel     context.CancelFunc
	background sync.WaitGroup

	// committing is held for the whole of a commit, so that an older offset cannot land on a newer one.
	committing sync.Mutex

	mu            sync.Mutex // taken after committing
	partitions    map[partitionID]*partition
	ready         []*delivery // fetched or given back, and waiting for room
	interruptPoll context.CancelFunc
}

var _ bus.Monitored = (*subscription)(nil)

func newSubscription(
	b *Broker, group string, ids map[string]kadm.TopicID, subscriber bus.Subscriber,
) (bus.Subscription, error) {
	s := &subscription{
		broker:        b,
		handler:       subscriber.Handler,
		group:         group,
		topics:        slices.Sorted(maps.Keys(ids)),
		topicIDs:      ids,
		topicKeys:     topicKeys(ids),
		log:           subscriber.Log,
		troubles:      troubles{log: subscriber.Log},
		partitions:    map[partitionID]*partition{},
		interruptPoll: func() {},
		recordBytes:   bus.MaxDataBytes,
	}
	if subscriber.Name != subscriber.Handler {
		s.newName = subscriber.Name
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	var err error
	s.client, err = b.newClient(
		kgo.WithContext(s.ctx),
		kgo.ConsumerGroup(group),
		kgo.Balancers(balancersOf(b.client, subscriber.Handler)...),
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(), // only until the records are noted, never while they are handled
		kgo.OnOffsetsFetched(s.onOffsetsFetched),
		kgo.AdjustFetchOffsetsFn(s.startOffsets),
		kgo.OnPartitionsRevoked(s.onRevoked),
		kgo.OnPartitionsLost(s.onLost))
	if err != nil {
		s.cancel()
		return nil, fmt.Errorf("kafkabus: make a consumer with the client's options: %w", err)
	}
	s.background.Go(s.keepCommitting)
	return s, nil
}

func (s *subscription) Name() string { return "kafka/" + s.group }

// Close commits what has been acknowledged, and leaves the group, so that others take over at once.
// If the cluster cannot be reached, the only consequence is that some records are read again.
func (s *subscription) Close() error {
	timer := time.AfterFunc(requestTimeout, s.cancel)
	defer timer.Stop()
	s.warnOfRereading(s.commitPatiently(s.ctx, nil))
	s.mu.Lock()
	clear(s.partitions)
	s.mu.Unlock()

	_ = s.client.LeaveGroupContext(s.ctx) // or else the session expires
	s.cancel()
	s.client.Close()
	s.background.Wait()
	return nil
}

// onOffsetsFetched begins the assignment of some partitions.
func (s *subscription) onOffsetsFetched(_ context.Context, _ *kgo.Client, response *kmsg.OffsetFetchResponse) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			id := partitionID{t.Topic, p.Partition}
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				// This has the client join again. By itself it would keep the partition, and never read it.
				return fmt.Errorf("read the offset of %s: %w", id, err)
			}
			switch note := parseNote(p.Metadata); {
			case p.Offset < 0:
				s.partitions[id] = newPartition(id, noOffset)
			case note.isOfAnotherTopic(s.topicIDs[t.Topic]):
				s.log.Warn("the group's offset is of another topic that had this name; reading from the first record",
					"partition", id.String(), "offset", p.Offset)
				s.partitions[id] = newPartition(id, noOffset)
			default:
				s.partitions[id] = newPartition(id, kgo.EpochOffset{Epoch: p.LeaderEpoch, Offset: p.Offset})
				s.partitions[id].note = s.ownNote(note, p.Offset)
			}
		}
	}
	return nil
}

// startOffsets has the client read a partition from its start, unless onOffsetsFetched has accepted a commit.
func (s *subscription) startOffsets(
	_ context.Context, offsets map[string]map[int32]kgo.Offset,
) (map[string]map[int32]kgo.Offset, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, p := range s.partitions {
		if _, isNew := offsets[id.topic][id.number]; isNew && p.next == noOffset {
			offsets[id.topic][id.number] = kgo.NewOffset().AtStart()
		}
	}
	return offsets, nil
}

// onRevoked does not wait for the records in hand, so that no handler can hold up the group. The
// next owner reads them again, and the store's locks and marks keep them from running twice.
func (s *subscription) onRevoked(ctx context.Context, client *kgo.Client, revoked map[string][]int32) {
	if len(revoked) > 0 {
		s.warnOfRereading(s.commit(s.ctx))
		s.onLost(ctx, client, revoked)
	}
}

func (s *subscription) onLost(_ context.Context, _ *kgo.Client, lost map[string][]int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for topic, numbers := range lost {
		for _, number := range numbers {
			delete(s.partitions, partitionID{topic, number})
		}
	}
}

func (s *subscription) warnOfRereading(commitErr error) {
	if commitErr != nil {
		s.log.Warn("the last offsets were not committed, so some records will be read again", "error", commitErr)
	}
}
