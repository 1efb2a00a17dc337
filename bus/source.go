package bus

import (
	"context"
	"errors"
	"log/slog"
	"time"
)

// Sender puts envelopes on a broker. It is safe for concurrent use.
type Sender interface {
	// Send returns nil only when the broker has stored the envelope. If the
	// broker never will, the error wraps ErrUndeliverable.
	Send(ctx context.Context, envelope Envelope) error
}

// ErrUndeliverable marks a refusal that sending the same envelope again will not cure.
var ErrUndeliverable = errors.New("the broker will not take the message")

// Source is where a handler gets its messages and announces its cases.
// Services use one from a package below this one, such as natsbus. The methods concern
// only those who connect another broker, and package bustest checks their work.
type Source interface {
	Sender

	// Subscribe joins the durable queue that all of a handler's replicas share.
	// It waits for a broker that is down. ctx bounds only the call.
	Subscribe(ctx context.Context, s Subscriber) (Subscription, error)
}

// Subscriber describes the handler that subscribes.
type Subscriber struct {
	// Handler is the name that it was created under. Name its queue by this, so that it keeps its place if it is renamed.
	Handler string

	Log *slog.Logger // not nil

	// Name is the one that it has now. It and Gate are set whenever a handler subscribes.
	Name string
	Gate Gate
}

// Subscription is one replica's share of a queue.
type Subscription interface {
	// Receive feeds r until ctx ends, and then returns nil. It rides out broker
	// outages, and returns an error only for a fault that will not pass. It is
	// called once, and delivers nothing after it returns.
	Receive(ctx context.Context, r Receiver) error

	// Close flushes acknowledgements. Until then, a delivery that has not been
	// settled is kept from going to anyone else; afterwards it is delivered again.
	Close() error
}

// Receiver takes deliveries at its own pace.
type Receiver interface {
	// Room waits until the receiver wants more, and says how much. A source
	// may exceed bytes in order to deliver one large message. The error is ctx's.
	Room(ctx context.Context) (messages, bytes int, err error)

	// Deliver hands over a message, without waiting for it to be handled.
	// Calls do not overlap.
	Deliver(Delivery)
}

// Delivery is one delivery of an envelope. Either Ack or Retry settles it,
// once, from any goroutine. Neither may block, even while the broker is down.
// Neither reports failure, whose only consequence is another delivery.
type Delivery interface {
	// Envelope returns the message, which nobody may modify.
	Envelope() Envelope

	// Redelivered reports whether the broker may have delivered this copy before.
	// A source that cannot tell says true.
	Redelivered() bool

	// Ack removes the message from the queue.
	Ack()

	// Retry has the message delivered again, to any replica, after a delay.
	Retry(after time.Duration)
}

// Undelayed is a [Delivery] from a broker that cannot deliver again after a delay, so that
// Retry gives the message back at once. When such a message must wait, the handler keeps it
// in its store and calls Ack. It calls Retry only for what it has not finished when it stops,
// or if its store has lost or refused the message.
type Undelayed interface {
	Delivery

	// RetriesAtOnce only marks the type, and is never called.
	RetriesAtOnce()
}

// Awaited is a [Delivery] from a broker that sends few messages, or no other, until this one is settled.
// A handler then acknowledges as soon as it safely can, at the cost of more writes to its store.
// Otherwise it gathers acknowledgements for up to 50 ms.
type Awaited interface {
	Delivery

	// HoldsUpOthers only marks the type, and is never called.
	HoldsUpOthers()
}

// Reloadable is a [Delivery] whose envelope can be dropped from memory and
// fetched from the broker again. It is optional. With it, a handler can read
// past a long backlog of one key to reach the messages of other keys.
//
// For one delivery, calls of Envelope, Unload and Reload must not overlap. Ack,
// Retry and Redelivered may be called at any time, also while it is unloaded.
type Reloadable interface {
	Delivery

	// Unload drops the envelope, so that Envelope must not be called until Reload
	// has found it. The delivery stays unsettled, and is still kept from going to
	// anyone else. Unload does not block. It returns false, and keeps the
	// envelope, if the source could not load it again.
	Unload() bool

	// Reload restores the envelope exactly as it was delivered. It may be called
	// for many deliveries at once, and does nothing for one that is loaded.
	//
	// If the broker no longer has this very message, found is false, and the
	// caller settles the delivery without handling it. An error means that the
	// broker could not be asked: the delivery stays unloaded, and the caller may
	// try again.
	Reload(ctx context.Context) (found bool, err error)
}

// Partitioned is a [Delivery] from a queue whose parts can be paused one by one. It is optional.
// With it, a backlog of one key that is too long to read past holds up only that key's partition.
type Partitioned interface {
	Delivery

	// Partition returns equal values for the deliveries of one partition.
	Partition() Partition
}

// Partition is a part of a queue. Its type must be comparable. Its methods
// may be called from any goroutine, also during Receive, and must not block.
type Partition interface {
	// Pause stops the fetching of its messages until Resume. A few may still be delivered.
	Pause()
	Resume()
}
