package kafkabus

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/lastword/lastword/internal/checkpoint"
)

const commitInterval = 500 * time.Millisecond

// commitNote is the metadata of a commit, in JSON. Kafka takes up to 4,096 bytes.
type commitNote struct {
	// TopicID exposes a commit that was on its way while the topic was deleted and made again.
	// To go on from there would skip the new topic's first records.
	TopicID string `json:"lastword_topic_id,omitempty"`

	checkpoint.Note
}

// parseNote returns the zero note for what another program has written.
func parseNote(metadata *string) (note commitNote) {
	if metadata == nil || json.Unmarshal([]byte(*metadata), &note) != nil {
		return commitNote{}
	}
	return note
}

func (n commitNote) isOfAnotherTopic(id kadm.TopicID) bool {
	return n.TopicID != "" && id != noTopicID && n.TopicID != id.String()
}

func (s *subscription) metadataOf(topic string, own checkpoint.Note) *string {
	note := commitNote{Note: own}
	if id := s.topicIDs[topic]; id != noTopicID {
		note.TopicID = id.String()
	}
	text, _ := json.Marshal(note) // it has no field that can fail
	return new(string(text))
}

func (s *subscription) keepCommitting() {
	ticker := time.NewTicker(commitInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-s.ctx.Done():
			return
		}
		if err := s.commit(s.ctx); !isRebalance(err) && s.ctx.Err() == nil {
			s.troubles.set(&s.troubles.commit, asFault("offsets cannot be committed", err))
		}
	}
}

// commit stores the offsets that have moved. Any goroutine may call it.
func (s *subscription) commit(ctx context.Context) error { return s.commitWith(ctx, nil) }

// commitPatiently is commitWith, but waits out a rebalance.
func (s *subscription) commitPatiently(ctx context.Context, c *shardCheckpoint) error {
	err := s.commitWith(ctx, c)
	for failures := 0; isRebalance(err) && ctx.Err() == nil; failures++ {
		backOff(ctx, failures)
		err = s.commitWith(ctx, c)
	}
	return err
}

// partitionCommit is what a request commits for one partition.
type partitionCommit struct {
	offset kgo.EpochOffset
	note   checkpoint.Note
}

// commitWith is commit, with a checkpoint unless c is nil.
//
// It makes the request itself. The client's own commits wait for a rebalance to end,
// which after a member's crash takes until that one's session has expired.
func (s *subscription) commitWith(ctx context.Context, c *shardCheckpoint) error {
	s.committing.Lock()
	defer s.committing.Unlock()
	request, commits := s.commitRequest(c)
	if len(commits) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	response, err := request.RequestWith(ctx, s.client)
	if err == nil {
		err = firstCommitError(response)
	}
	if err != nil {
		return fmt.Errorf("commit the offsets of group %s: %w", s.group, err)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	for p, commit := range commits {
		p.committed = commit.offset
		p.note = commit.note
	}
	return nil
}

func (s *subscription) commitRequest(c *shardCheckpoint) (*kmsg.OffsetCommitRequest, map[*partition]partitionCommit) {
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group = s.group
	// The generation is read first, so that the broker refuses the request if a partition has moved since.
	request.MemberID, request.Generation = s.client.GroupMetadata()
	if instance := s.client.OptValues(kgo.InstanceID); instance[1] == true {
		request.InstanceID = new(instance[0].(string))
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	commits := map[*partition]partitionCommit{}
	byTopic := map[string][]kmsg.OffsetCommitRequestTopicPartition{}
	for id, p := range s.partitions {
		offset := p.finished()
		if offset == noOffset {
			continue
		}
		note := s.nextNote(p, c)
		hasMoved := offset != p.committed || note.Origin != p.note.Origin || note.Through != p.note.Through ||
			note.Name != p.note.Name
		if !hasMoved && (c == nil || len(commits) > 0) { // one copy of a checkpoint is enough
			continue
		}
		commits[p] = partitionCommit{offset, note}
		entry := kmsg.NewOffsetCommitRequestTopicPartition()
		entry.Partition = id.number
		entry.Offset = offset.Offset
		entry.LeaderEpoch = offset.Epoch
		entry.Metadata = s.metadataOf(id.topic, note)
		byTopic[id.topic] = append(byTopic[id.topic], entry)
	}
	for topic, entries := range byTopic {
		request.Topics = append(request.Topics,
			kmsg.OffsetCommitRequestTopic{Topic: topic, TopicID: s.topicIDs[topic], Partitions: entries})
	}
	return request, commits
}

func firstCommitError(response *kmsg.OffsetCommitResponse) (err error) {
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			err = cmp.Or(err, kerr.ErrorForCode(p.ErrorCode))
		}
	}
	return err
}

// isRebalance reports whether a request failed only because the group's members were changing.
func isRebalance(err error) bool {
	return isAnyOf(err, kerr.RebalanceInProgress, kerr.IllegalGeneration, kerr.UnknownMemberID, kerr.StaleMemberEpoch)
}
