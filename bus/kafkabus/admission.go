package kafkabus

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/lastword/lastword/bus"
)

// refusal is an error of a bus.Gate, which must not be taken for an outage of the broker.
type refusal struct{ err error }

func (r refusal) Error() string { return r.err.Error() }

// admit asks the subscriber's gate about a group, which need not exist yet.
func (s *source) admit(ctx context.Context, group string, subscriber bus.Subscriber) error {
	if subscriber.Gate == nil {
		return nil
	}
	a, err := s.admission(ctx, group, subscriber)
	if err != nil {
		return err
	}
	if err := subscriber.Gate.Admit(ctx, a); err != nil {
		return refusal{err}
	}
	return nil
}

// admission describes a group to a bus.Gate.
func (s *source) admission(ctx context.Context, group string, subscriber bus.Subscriber) (a bus.Admission, _ error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	committed, err := s.admin.FetchOffsets(ctx, group)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return a, fmt.Errorf("group %s: %w", group, err)
	}
	for _, topic := range s.consumer.Topics {
		a.Streams = append(a.Streams, "kafka/"+topic)
		a.Rereads = a.Rereads || len(committed[topic]) == 0
	}
	if subscriber.Name != subscriber.Handler {
		return a, nil
	}
	if len(committed) > 0 || s.consumer.Group != "" {
		a.RenamedFrom = s.firstNameIn(committed, subscriber.Name)
		return a, nil
	}
	a.RenamedFrom, err = s.firstNameInAnyGroup(ctx, subscriber.Name)
	return a, err
}

// firstNameInAnyGroup is for a handler with no group. If its store has lost that it was
// renamed, the group of its first name still says so. Groups that the user may not describe are left out.
func (s *source) firstNameInAnyGroup(ctx context.Context, name string) (string, error) {
	groups, err := s.admin.ListGroups(ctx)
	if err != nil && mayPass(err) {
		return "", fmt.Errorf("list the groups: %w", err)
	}
	for _, response := range s.admin.FetchManyOffsets(ctx, groups.Groups()...) {
		if first := s.firstNameIn(response.Fetched, name); first != "" {
			return first, nil
		}
		if response.Err != nil && mayPass(response.Err) {
			return "", fmt.Errorf("group %s: %w", response.Group, response.Err)
		}
	}
	return "", nil
}

// firstNameIn returns the first name of a handler that has made one of some commits under a later name, or "".
func (s *source) firstNameIn(commits kadm.OffsetResponses, name string) string {
	for _, commit := range commits.Sorted() {
		note := parseNote(&commit.Metadata)
		if note.Name == name && slices.Contains(s.consumer.Topics, commit.Topic) {
			return note.Handler
		}
	}
	return ""
}
