package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/finding"
	"github.com/lastword/lastword/internal/natscheck"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/wire"
)

func (d *Doctor) jetStream(
	ctx context.Context, ns *state.Namespace, policy *rule.Policy, reported []string,
) (findings []finding.Finding, _ error) {
	queues, err := d.queues(ctx, ns.Origin, reported)
	if err != nil {
		return nil, err
	}
	if len(queues) == 0 {
		findings = append(findings, consumers.Found(finding.Skipped,
			"no replica has said what it consumes, and no stream has a consumer named "+cmp.Or(d.Consumer, ns.Origin),
			"name it with --stream and --consumer, unless the service only calls Process"))
	}
	for _, q := range queues {
		more, err := d.queue(ctx, q, policy)
		if err != nil {
			return findings, err
		}
		findings = append(findings, more...)
		compared, err := d.checkpoints(ctx, ns, q)
		if err != nil {
			return findings, err
		}
		findings = append(findings, compared)
	}
	announcements, err := d.anomaliesStream(ctx, ns.Name)
	if err != nil {
		return findings, err
	}
	return append(findings, announcements), nil
}

type queue struct{ stream, consumer string }

// queues finds the consumers to check: the one that the user named, or else those that the
// replicas have reported, or else any that has the handler's name.
func (d *Doctor) queues(ctx context.Context, handler string, reported []string) (found []queue, _ error) {
	name := cmp.Or(d.Consumer, handler)
	if d.Stream != "" {
		return []queue{{d.Stream, name}}, nil
	}
	for _, both := range reported {
		if stream, consumer, known := strings.Cut(both, "."); known && d.Consumer == "" {
			found = append(found, queue{stream, consumer})
		}
	}
	if len(found) > 0 {
		return found, nil
	}
	streams := d.JetStream.StreamNames(ctx)
	for stream := range streams.Name() {
		if _, err := d.JetStream.Consumer(ctx, stream, name); err == nil {
			found = append(found, queue{stream, name})
		}
	}
	return found, streams.Err()
}

func (d *Doctor) queue(ctx context.Context, q queue, policy *rule.Policy) ([]finding.Finding, error) {
	asked := time.Now()
	stream, err := d.JetStream.Stream(ctx, q.stream)
	answered := time.Now()
	var consumer jetstream.Consumer
	if err == nil {
		consumer, err = stream.Consumer(ctx, q.consumer)
	}
	if errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, jetstream.ErrConsumerNotFound) ||
		errors.Is(err, jetstream.ErrNotPullConsumer) {
		return []finding.Finding{consumers.Found(finding.Problem,
			fmt.Sprintf("consumer %s of stream %s: %s", q.consumer, q.stream, err),
			"check that --nats is the service's broker and account; a service that starts makes its consumer anew, "+
				"at its Start")}, nil
	}
	if err != nil {
		return nil, err
	}

	c, s := consumer.CachedInfo(), stream.CachedInfo()
	backlog := consumers.Passed("%s of stream %s has %d messages to deliver, and %d in hand or waiting for a retry",
		q.consumer, q.stream, c.NumPending, c.NumAckPending)
	return slices.Concat(
		[]finding.Finding{backlog},
		natscheck.Paused(c),
		natscheck.Consumer(&c.Config),
		natscheck.SubjectLimit(&s.Config, &c.Config),
		natscheck.Input(&s.Config, policy),
		[]finding.Finding{skew("the broker", "this machine", ahead(s.TimeStamp, asked, answered))},
		producersClocks(ctx, stream),
	), nil
}

// producersClocks finds, among the latest messages, sources that stamp them later than the broker
// stores them. A clock that is behind cannot be told from a message that is late.
func producersClocks(ctx context.Context, stream jetstream.Stream) (findings []finding.Finding) {
	const sample = 50
	reader, _ := wire.NewReader(bus.Fields{}, wire.Required{}) // only fields can be at fault
	state := stream.CachedInfo().State
	furthest := map[string]time.Duration{}
	for seq := state.LastSeq; seq >= max(state.FirstSeq, 1) && state.LastSeq-seq < sample; seq-- {
		stored, err := stream.GetMsg(ctx, seq)
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			continue
		}
		if err != nil {
			return append(findings,
				clocks.Found(finding.Skipped, "producers' clocks have not been checked: "+err.Error(),
					"let this user read the stream's messages"))
		}
		m, _ := reader.Envelope(bus.Envelope{Header: stored.Header, Body: stored.Data}) // whatever stamps it has
		if lead := m.Time.Sub(stored.Time); lead > tolerableSkew {
			furthest[m.Source] = max(furthest[m.Source], lead)
		}
	}
	for _, source := range slices.Sorted(maps.Keys(furthest)) {
		findings = append(findings, skew("source "+redact.Quote(source), "the broker", furthest[source]))
	}
	return findings
}

func (d *Doctor) anomaliesStream(ctx context.Context, handler string) (finding.Finding, error) {
	subject := bus.AnomaliesSubjectPrefix + "." + handler + ".*"
	name, err := d.JetStream.StreamNameBySubject(ctx, subject)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return natscheck.OwnStream.Found(finding.Warning,
			"no stream takes "+subject+", so no case has been announced there",
			"create one on "+bus.AnomaliesSubjectPrefix+".>, or let the service's NATS user do so, "+
				"which it does when it starts or has a case to announce"), nil
	}
	var stream jetstream.Stream
	if err == nil {
		stream, err = d.JetStream.Stream(ctx, name)
	}
	if err != nil {
		return finding.Finding{}, err
	}
	return natscheck.Own(&stream.CachedInfo().Config, subject, "announcements"), nil
}
