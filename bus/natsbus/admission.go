package natsbus

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/lastword/lastword/bus"
)

// refusal is an error of a bus.Gate, which must not be taken for an outage of the broker.
type refusal struct{ err error }

func (r refusal) Error() string { return r.err.Error() }

// admit asks the subscriber's gate about a consumer, which need not exist yet. delivered is how many messages it has.
func (b *Broker) admit(
	ctx context.Context, s bus.Subscriber, stream *jetstream.StreamInfo, config *jetstream.ConsumerConfig, delivered uint64,
) error {
	if s.Gate == nil {
		return nil
	}
	renamedFrom, err := b.keepRenaming(ctx, s)
	if err != nil {
		return err
	}
	hasHandled := stream.State.Msgs > 0 && stream.Config.Retention != jetstream.WorkQueuePolicy
	err = s.Gate.Admit(ctx, bus.Admission{
		Streams:     []string{stream.Config.Name},
		Rereads:     hasHandled && delivered == 0 && config.DeliverPolicy != jetstream.DeliverNewPolicy,
		RenamedFrom: renamedFrom,
	})
	if err != nil {
		return refusal{err}
	}
	return nil
}

// keepRenaming stores a renamed handler's first name beside the checkpoints, under its
// present name. It returns what was there before, which outlasts a loss of the whole store.
func (b *Broker) keepRenaming(ctx context.Context, s bus.Subscriber) (renamedFrom string, _ error) {
	subject := checkpointsSubjectPrefix + "." + s.Name + ".renamed"
	stream, err := b.checkpointsStream(ctx)
	if err != nil {
		return "", err
	}
	stored, err := stream.GetLastMsgForSubject(ctx, subject)
	if err == nil {
		renamedFrom = string(stored.Data)
	} else if !errors.Is(err, jetstream.ErrMsgNotFound) {
		return "", fmt.Errorf("read %s from stream %s: %w", subject, CheckpointsStream, err)
	}
	if s.Name == s.Handler {
		return renamedFrom, nil
	}
	if renamedFrom == s.Handler {
		return "", nil
	}
	if err := b.checkMayPublish(ctx, subject); err != nil {
		return "", err
	}
	if _, err := b.js.Publish(ctx, subject, []byte(s.Handler)); err != nil {
		return "", fmt.Errorf("publish %s: %w", subject, err)
	}
	return "", nil
}
