package bus

import "context"

// Gate keeps a handler from running again what it has run under another name.
// A source whose broker keeps acknowledged messages asks it before making or joining a queue.
type Gate interface {
	// Admit may wait. If it returns an error, Subscribe returns that, and leaves the broker as it was.
	Admit(ctx context.Context, a Admission) error
}

// Admission describes the queue that a source is about to make or join.
type Admission struct {
	// Streams identify what it takes messages from, whoever consumes them. Each starts with the kind
	// of broker and a slash, as in "kafka/payments". A name without a slash is that of a JetStream stream.
	Streams []string

	// Rereads is set if the queue has delivered nothing yet, and starts with messages that others may have handled.
	Rereads bool

	// RenamedFrom is the Handler of an earlier Subscriber whose Name was this one's Handler, if the broker remembers one.
	RenamedFrom string
}
