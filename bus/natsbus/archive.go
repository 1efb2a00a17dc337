package natsbus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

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
	const mostFailures = 5
	ctx, cancel := withoutDeadline(ctx)
	defer cancel()
	stream, err := a.stream(ctx)
	if err != nil {
		return err
	}
	r := reading{archive: a, stream: stream, last: max(after+1, a.FirstSeq) - 1, through: through, use: use}
	for failures := 0; !r.done(); {
		before, denied := r.last, watchDenials(a.broker.js.Conn())
		err := r.consume(ctx)
		if err == nil || r.last > before {
			failures = 0 // the consumer may only have expired while use was slow
			continue
		}
		failures++
		denial := denied.of(apiPrefix(a.broker.js.Options()) + "CONSUMER.")
		_, refused := errors.AsType[*jetstream.APIError](err)
		lasting := denial != nil || refused && !isOutage(err) && !isNotFound(err)
		if lasting || failures == mostFailures || ctx.Err() != nil {
			return fmt.Errorf("read stream %s: %w", stream.CachedInfo().Config.Name, cmp.Or(denial, err))
		}
		time.Sleep(500 * time.Millisecond)
	}
	return r.useErr
}
