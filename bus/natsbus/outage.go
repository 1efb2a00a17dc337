package natsbus

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// outage is a run of failed calls to the broker.
type outage struct {
	failures  int
	goneSince time.Time
}

// isGone reports whether the server has said "not found" for long enough to be believed.
// A node of a cluster says so of what it has yet to hear of, or to recover.
func (o *outage) isGone(saysSo bool) bool {
	const timeToBelieve = 10 * time.Second
	if !saysSo {
		o.goneSince = time.Time{}
	} else if o.goneSince.IsZero() {
		o.goneSince = time.Now()
	}
	return saysSo && time.Since(o.goneSince) > timeToBelieve
}

func isNotFound(err error) bool {
	return errors.Is(err, jetstream.ErrConsumerNotFound) || errors.Is(err, jetstream.ErrStreamNotFound)
}

// isOutage reports whether an error passes when the servers are back, and have their leaders.
func isOutage(err error) bool {
	const incomplete, noPeers, unavailable, notLeader, streamOffline, consumerOffline = 10004, 10005, 10008, 10009, 10118, 10119
	return hasCode(err, incomplete, noPeers, unavailable, notLeader, streamOffline, consumerOffline) ||
		errors.Is(err, context.DeadlineExceeded) || errors.Is(err, nats.ErrTimeout) || errors.Is(err, nats.ErrNoResponders) ||
		errors.Is(err, nats.ErrDisconnected) || errors.Is(err, nats.ErrConnectionReconnecting)
}

// hasCode reports whether err is the server's refusal with one of some error codes.
func hasCode(err error, codes ...jetstream.ErrorCode) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains(codes, refusal.ErrorCode)
}

// withoutDeadline returns a context that ends with ctx but shows no deadline. Given
// a deadline, however far off, the client waits that long for a reply that was lost.
func withoutDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	inner, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, cancel)
	return inner, func() {
		stop()
		cancel()
	}
}

func pause(ctx context.Context, failures int) {
	select {
	case <-time.After(min(time.Duration(failures)*50*time.Millisecond, time.Second)):
	case <-ctx.Done():
	}
}
