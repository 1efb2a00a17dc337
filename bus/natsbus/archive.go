package natsbus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/lastword/lastword/bus"
)

// Range chooses messages of a stream. What is zero in it sets no bound.
type Range struct {
	// Stream may be left out if there is a Subject, which may have wildcards.
	Stream, Subject string

	// FirstSeq and LastSeq are the stream's own numbers. Both are included.
	FirstSeq, LastSeq uint64

	// Since is included, and Until is not. They are compared with when the stream
	// stored a message, which may be long after it was submitted.
	Since, Until time.Time
}

// Archive returns a range of a stream, to be replayed. It is read through a
// consumer of its own, which is deleted afterwards, and disturbs no other.
func (b *Broker) Archive(r Range) bus.Archive { return &archive{b, r} }

type archive struct {
	broker *Broker
	Range
}

func (a *archive) stream(ctx context.Context) (stream jetstream.Stream, err error) {
	switch {
	case a.Stream == "" && a.Subject == "":
		return nil, errors.New("a range needs a stream or a subject")
	case a.LastSeq > 0 && a.LastSeq < a.FirstSeq, !a.Until.IsZero() && !a.Until.After(a.Since):
		return nil, errors.New("the range ends before it starts")
	case a.Stream == "":
		stream, err = a.broker.streamFor(ctx, a.Subject)
	default:
		stream, err = a.broker.js.Stream(ctx, a.Stream)
	}
	if err != nil {
		return nil, fmt.Errorf("find the stream %q: %w", cmp.Or(a.Stream, a.Subject), err)
	}
	if config := stream.CachedInfo().Config; config.Retention == jetstream.WorkQueuePolicy {
		return nil, fmt.Errorf("stream %s is a work queue, which keeps no message once it is acknowledged; a replay needs limits retention", config.Name)
	}
	return stream, nil
}

func (a *archive) Extent(ctx context.Context) (bus.Extent, error) {
	stream, err := a.stream(ctx)
	if err != nil {
		return bus.Extent{}, err
	}
	info, stamp := stream.CachedInfo(), func(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }
	state := info.State
	extent := bus.Extent{
		Name:    fmt.Sprint(info.Config.Name, " ", a.Subject, " ", a.FirstSeq, a.LastSeq, " ", stamp(a.Since), " ", stamp(a.Until)),
		Created: info.Created, First: state.FirstSeq, Last: min(state.LastSeq, cmp.Or(a.LastSeq, state.LastSeq)),
	}
	removed := state.FirstSeq > max(info.Config.FirstSeq, a.FirstSeq, 1)
	switch {
	case !removed:
	case state.Msgs == 0 && (a.Since.IsZero() || !a.Since.After(state.LastTime) || state.LastTime.Unix() <= 0):
		extent.Missing = fmt.Sprintf("stream %s no longer holds any of its %d messages", info.Config.Name, state.LastSeq)
	case state.Msgs > 0 && a.Since.Before(state.FirstTime):
		extent.Missing = fmt.Sprintf("stream %s no longer holds the start that was asked for: its oldest message is number %d, stored at %s",
			info.Config.Name, state.FirstSeq, stamp(state.FirstTime))
	}
	return extent, nil
}

func (a *archive) Read(ctx context.Context, after, through uint64, use func(uint64, bus.Envelope) error) error {
	const mostFailures, pause = 5, 500 * time.Millisecond
	stream, err := a.stream(ctx)
	if err != nil {
		return err
	}
	r := reading{archive: a, stream: stream, last: max(after+1, a.FirstSeq) - 1, through: through, use: use}
	for failures := 0; r.last < r.through && r.useErr == nil; {
		before := r.last
		if err = r.consume(ctx); r.last > before {
			failures = 0
		}
		_, refused := errors.AsType[*jetstream.APIError](err)
		if failures++; err != nil && (refused && !isOutage(err) && !isNotFound(err) || failures == mostFailures || ctx.Err() != nil) {
			return fmt.Errorf("read stream %s: %w", stream.CachedInfo().Config.Name, err)
		}
		if err != nil {
			time.Sleep(pause)
		}
	}
	return r.useErr
}

// reading pulls for itself. The client's own ordered consumer takes a message
// with no body and a Status header for the server's, and never gets past it.
type reading struct {
	*archive
	stream        jetstream.Stream
	last, through uint64 // positions
	use           func(uint64, bus.Envelope) error
	useErr        error

	delivered uint64 // by the present consumer
}

// consume reads on from the last message with a new consumer, until the end or a fault.
func (r *reading) consume(ctx context.Context) error {
	config := jetstream.ConsumerConfig{
		Description: "Lastword's replay", FilterSubject: r.Subject, AckPolicy: jetstream.AckNonePolicy,
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: r.last + 1,
		MemoryStorage: true, Replicas: 1, InactiveThreshold: 5 * time.Minute,
	}
	if r.last == 0 && !r.Since.IsZero() {
		config.DeliverPolicy, config.OptStartSeq, config.OptStartTime = jetstream.DeliverByStartTimePolicy, 0, &r.Since
	}
	consumer, err := r.stream.CreateConsumer(ctx, config)
	if err != nil {
		return err
	}
	info, conn := consumer.CachedInfo(), r.broker.js.Conn()
	defer func() { _ = r.stream.DeleteConsumer(context.WithoutCancel(ctx), info.Name) }() // or else it expires
	inbox, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return err
	}
	defer func() { _ = inbox.Unsubscribe() }() // it fails only if the connection has closed
	if err := inbox.SetPendingLimits(-1, -1); err != nil {
		return err
	}

	const batch, batchBytes = 1024, 8 << 20
	request := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"no_wait":true}`, batch, batchBytes+conn.MaxPayload())
	for r.delivered = 0; err == nil && r.last < r.through && r.useErr == nil; {
		if err = conn.PublishRequest(pullSubject(r.broker.js, info.Stream, info.Name), inbox.Subject, request); err == nil {
			err = r.receive(ctx, inbox, batch)
		}
	}
	if !errors.Is(err, errDrained) {
		return err
	}
	// Nothing follows the last messages to show whether they were lost.
	if info, err = consumer.Info(ctx); err == nil && info.NumPending == 0 && info.Delivered.Consumer == r.delivered {
		r.last = r.through
	} else if err == nil {
		err = errLost
	}
	return err
}

var errDrained, errLost = errors.New("there are no more messages"), errors.New("a message was lost on the way")

// receive takes the answer to one request.
func (r *reading) receive(ctx context.Context, inbox *nats.Subscription, batch int) error {
	const patience = 10 * time.Second
	for count := 0; count < batch && r.last < r.through && r.useErr == nil; count++ {
		waiting, cancel := context.WithTimeout(ctx, patience)
		m, err := inbox.NextMsgWithContext(waiting)
		if cancel(); err != nil {
			return err
		}
		if m.Reply == "" {
			return atStatus(m.Header, count)
		}
		stored, err := m.Metadata()
		if r.delivered++; err != nil || stored.Sequence.Consumer != r.delivered {
			return cmp.Or(err, errLost)
		}
		switch position := stored.Sequence.Stream; {
		case position > r.through, !r.Until.IsZero() && !stored.Timestamp.Before(r.Until):
			r.last = r.through
		case stored.Timestamp.Before(r.Since), isDeleteMarker(m):
			r.last = position
		default:
			r.last, r.useErr = position, r.use(position, envelopeOf(m))
		}
	}
	return nil
}

// atStatus follows the server's own end to an answer.
func atStatus(header nats.Header, received int) error {
	switch status := header.Get("Status"); {
	case received > 0:
		return nil
	case status != "404" && status != "408":
		return fmt.Errorf("the server answered %s %s", status, header.Get("Description"))
	}
	return errDrained
}
