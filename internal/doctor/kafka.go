package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/english"
	"github.com/lastword/lastword/internal/finding"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
)

// kafka checks the group that the user named, or else those that replicas have reported, or else the handler's own.
func (d *Doctor) kafka(
	ctx context.Context, ns *state.Namespace, policy *rule.Policy, groups []string,
) (findings []finding.Finding, _ error) {
	isGuess := len(groups) == 0 && d.Stream+d.Consumer == ""
	if len(groups) == 0 || d.Consumer != "" {
		groups = []string{cmp.Or(d.Consumer, ns.Origin)}
	}
	for _, name := range groups {
		group, err := d.findGroup(ctx, name)
		switch {
		case err != nil:
			return findings, fmt.Errorf("group %s: %w", name, err)
		case !group.exists() && isGuess:
			return []finding.Finding{consumers.Found(finding.Skipped,
				"no replica has said what it consumes, and Kafka has no group named "+name,
				"name it with --consumer, unless the service only calls Process")}, nil
		case !group.exists():
			findings = append(findings, consumers.Found(finding.Problem, "group "+name+" has no members and no offsets",
				"check that --kafka is the service's cluster; Kafka forgets a group that has been stopped for long, "+
					"and a service that starts makes it anew, at its Start"))
		}
		for _, topic := range group.topics {
			more, err := d.topic(ctx, group, topic, policy)
			if err != nil {
				return findings, fmt.Errorf("topic %s: %w", topic, err)
			}
			findings = append(findings, more...)
		}
		if group.exists() {
			compared, err := groupCheckpoints(ctx, ns, group)
			if err != nil {
				return findings, err
			}
			findings = append(findings, compared)
		}
	}
	announcements, err := d.anomaliesTopic(ctx)
	if err != nil {
		return findings, fmt.Errorf("topic %s: %w", bus.AnomaliesSubjectPrefix, err)
	}
	return append(findings, announcements), nil
}

// kafkaGroup is a consumer group as the cluster describes it.
type kafkaGroup struct {
	name      string
	members   int
	committed kadm.OffsetResponses
	topics    []string // to be checked
}

func (g *kafkaGroup) exists() bool { return g.members > 0 || len(g.committed) > 0 }

func (d *Doctor) findGroup(ctx context.Context, name string) (*kafkaGroup, error) {
	described, err := d.Kafka.DescribeGroups(ctx, name)
	if err := cmp.Or(err, described.Error()); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, err
	}
	committed, err := d.Kafka.FetchOffsets(ctx, name)
	if err := cmp.Or(err, committed.Error()); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, err
	}
	group := &kafkaGroup{name: name, members: len(described[name].Members), committed: committed}
	// A group keeps the offsets of a topic that it no longer consumes, so its members know better.
	switch assigned := described.AssignedPartitions().Topics(); {
	case d.Stream != "":
		group.topics = []string{d.Stream}
	case len(assigned) > 0:
		group.topics = assigned
	default:
		group.topics = committed.Partitions().Topics()
	}
	slices.Sort(group.topics)
	return group, nil
}

func (d *Doctor) topic(
	ctx context.Context, group *kafkaGroup, name string, policy *rule.Policy,
) ([]finding.Finding, error) {
	metadata, err := d.Kafka.Metadata(ctx, name)
	err = cmp.Or(err, metadata.Topics.Error())
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return []finding.Finding{topics.Found(finding.Problem, "there is no topic "+name,
			"check its name, and that --kafka is the service's cluster")}, nil
	}
	if err != nil {
		return nil, err
	}
	oldest, err := d.Kafka.ListStartOffsets(ctx, name)
	if err := cmp.Or(err, oldest.Error()); err != nil {
		return nil, err
	}
	ends, err := d.Kafka.ListEndOffsets(ctx, name)
	if err := cmp.Or(err, ends.Error()); err != nil {
		return nil, err
	}
	return slices.Concat(
		group.progress(name, oldest, ends),
		d.topicSettings(ctx, metadata.Topics[name], len(metadata.Brokers), policy),
		d.latestTimestamp(ctx, name),
	), nil
}

// progress counts offsets and not records, of which compaction and transactions leave fewer.
func (g *kafkaGroup) progress(topic string, oldest, ends kadm.ListedOffsets) []finding.Finding {
	if !g.exists() {
		return nil
	}
	var lag, overtaken int64
	for partition, end := range ends[topic] {
		next := oldest[topic][partition].Offset
		if committed, found := g.committed.Lookup(topic, partition); found && committed.At >= 0 {
			overtaken += max(next-committed.At, 0)
			next = max(next, committed.At)
		}
		lag += max(end.Offset-next, 0)
	}
	findings := []finding.Finding{
		consumers.Passed("group %s has %s, and is %s behind in topic %s",
			g.name, english.Plural(g.members, "member"), english.Plural(int(lag), "offset"), topic),
	}
	if overtaken > 0 {
		findings = append(findings, consumers.Found(finding.Problem,
			fmt.Sprintf("topic %s has dropped %s that group %s had not finished",
				topic, english.Plural(int(overtaken), "offset"), g.name),
			"have their producers send them again, and raise the topic's retention"))
	}
	return findings
}

// latestTimestamp finds a producer whose clock is ahead. One that is behind cannot be told from a late record.
func (d *Doctor) latestTimestamp(ctx context.Context, topic string) []finding.Finding {
	listed, err := d.Kafka.ListMaxTimestampOffsets(ctx, topic)
	if err := cmp.Or(err, listed.Error()); err != nil {
		return []finding.Finding{clocks.Found(finding.Skipped,
			"the timestamps in topic "+topic+" have not been checked: "+err.Error(), "use Kafka 3.0 or later")}
	}
	var latest int64
	listed.Each(func(o kadm.ListedOffset) { latest = max(latest, o.Timestamp) })
	if lead := time.Until(time.UnixMilli(latest)); lead > tolerableSkew {
		return []finding.Finding{skew("a producer of topic "+topic, "this machine", lead)}
	}
	return nil
}

func (d *Doctor) anomaliesTopic(ctx context.Context) (finding.Finding, error) {
	const (
		check = finding.Check("anomalies topic")
		name  = bus.AnomaliesSubjectPrefix
	)
	listed, err := d.Kafka.ListTopics(ctx, name)
	err = cmp.Or(err, listed.Error())
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return check.Found(finding.Warning, "there is no topic "+name+", so no case has been announced there",
			"create it, or let the service's Kafka user do so, which it does when it has a case to announce"), nil
	}
	return check.Passed("topic %s takes the announcements", name), err
}
