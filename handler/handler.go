// Package handler runs a function on messages that may arrive twice, late, out
// of order or across a crash, so that the result is right regardless.
//
// A message whose transaction ID has been seen before is dropped. Of the messages for one
// record, the one submitted last wins. What no rule can settle, such as two different
// updates at one instant, becomes a case in the anomalies queue, where a person decides:
// see package conflicts.
//
// Make a [Handler] with [New], then give it a broker with [Handler.Run], or single messages
// with [Handler.Process]. If the function writes to PostgreSQL or SQLite, [NewTx] makes
// those writes happen exactly once.
//
// # Terms
//
//   - A record is the thing that a message's key names, such as one customer.
//   - A run is one call of your function, and its effect is what that call does.
//   - A message's stamps are its ID, key, source, time and sequence number.
//   - A mark is the stored note that an ID has been handled.
//   - A head is what is stored of a record's latest instant. The message of that instant
//     whose content the record has is said to stand.
//   - A tie is two or more messages, the contenders, with different content for one record
//     at one instant.
package handler

import (
	"context"
	"errors"
	"fmt"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/engine"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/task"
)

// Handler runs a function once for each new message, skipping repeats and out-of-date
// updates. It is safe for concurrent use.
//
// Its state is kept in a store under its name. Handlers with the same name and
// store, in any process, are replicas: they never run at once for one key or
// one ID, and do not repeat each other's work.
type Handler struct{ engineField }

type engineField = access.Field[*engine.Engine]

// Func makes a message take effect. It returns nil once the effect is durable.
// After an error the message is retried: see [Permanent] and [RetryAfter].
//
// It must return when ctx ends. That happens after Config.Timeout, or just before the lease
// on the key expires if it cannot be renewed. If the process crashes between the effect and
// its commit, the function is called again with the same [Message.IdempotencyKey].
type Func[T any] func(ctx context.Context, m *Message[T]) error

// New returns a handler that decodes each message's data into a T and gives it
// to fn. A T of []byte gets the data as it is.
//
// The name is 1 to 64 ASCII letters, digits, '-' and '_'. New does no I/O: the
// store is first checked by Run, Process or Maintain.
func New[T any](name string, store *dedupstore.Store, fn Func[T], config Config) (*Handler, error) {
	if fn == nil {
		return nil, fmt.Errorf("handler %s: the function is nil", name)
	}
	return build(name, leasing(store), config, codeOf(fn))
}

// NewRecordKeeper returns a handler that has no function. It only stores the winning
// message of each record, for replay.Records to read. The command line's handlers are of
// this kind. A name that a record keeper has used cannot be given to [New], nor the reverse.
func NewRecordKeeper(name string, store *dedupstore.Store, config Config) (*Handler, error) {
	if config.Current != nil {
		return nil, fmt.Errorf("handler %s: Config.Current needs a handler with code", name)
	}
	if config.Mode == Once {
		return nil, fmt.Errorf("handler %s: Config.Mode Once keeps no records, so it needs a handler with code", name)
	}
	if config.Mode == Every {
		return nil, fmt.Errorf("handler %s: Config.Mode Every needs a handler with code to run the events; "+
			"to keep every version of a record, set Config.History", name)
	}
	return build(name, leasing(store), config, code{})
}

// backing is a handler's store, and how it holds locks there.
type backing struct {
	driver     storage.Driver
	transactor storage.Transactor // nil if it leases them
	limits     storage.TxLimits
}

// code is a handler's functions, if it has any.
type code struct {
	decode decodeFunc
	run    func(context.Context, []*task.Call) error
	routed bool
	bulk   bool

	// fields returns the jsonFields of what a type of message is decoded into.
	fields func(messageType string) []string

	ignores func(messageType string, deleted bool) bool // may be nil
}

func codeOf[T any](fn Func[T]) code {
	route := On("", fn)
	return code{decode: route.decode, run: runBound, fields: func(string) []string { return route.fields }}
}

func leasing(store *dedupstore.Store) backing {
	return backing{driver: access.Unwrap(store)}
}

func build(name string, store backing, config Config, code code) (*Handler, error) {
	if err := state.CheckName(name); err != nil {
		return nil, err
	}
	cfg, err := config.resolve(code)
	cfg.Driver = store.driver
	cfg.Transactor = store.transactor
	cfg.TxLimits = store.limits
	switch {
	case err != nil:
	case store.driver == nil:
		err = errors.New("the store is nil")
	case store.transactor != nil && config.Shards > 1:
		err = badSetting("Shards", "is not for transactional handlers, whose state is in the database of their effects")
	case store.transactor == nil && !code.bulk && config.Batch != 0:
		err = badSetting("Batch",
			"is only for transactional handlers and bulk ones; others batch their calls to the store by themselves")
	}
	if err != nil {
		return nil, fmt.Errorf("handler %s: %w", name, err)
	}
	cfg.Name = name
	cfg.Log = cfg.Log.With("handler", name)
	if config.Decode == nil { // another decoder may match names in another way
		cfg.Policy.Granularity.StructFields = code.fields
	}
	return access.Wrap[Handler](engine.New(cfg)), nil
}

func (h *Handler) engine() *engine.Engine { return access.Unwrap(h) }

// Name returns the name that the handler's state is kept under.
func (h *Handler) Name() string { return h.engine().Config().Name }

// Health returns nil if a message that arrived now would be handled, which means that:
//
//   - Run or Maintain is running;
//   - the store answers, and its last write succeeded;
//   - the source, if it is from natsbus, is connected;
//   - not every worker is stuck in a call that hangs;
//   - consumption has not been paused because every run fails, nor stopped at Config.MaxWaiting.
//
// With Config.Shards the error names those that have the fault.
//
// It reads one row from each shard of the store. Package health serves it over HTTP.
func (h *Handler) Health(ctx context.Context) error { return h.engine().Health(ctx) }

// Run consumes source until ctx ends, and does the work of [Handler.Maintain].
// A message is acknowledged only after its verdict is stored.
//
// When ctx ends, runs that have started get Config.DrainTimeout to finish, the
// other messages go back to the broker, and Run returns nil.
//
// Run waits for outages of the store and the broker to end. It returns an error only when
// waiting cannot help, as with [ErrMismatch] or the errors of package dedupstore. It leaves
// no goroutine behind, unless its error says that a call of your code has not returned,
// or a call of Config.SettleTie hangs.
func (h *Handler) Run(ctx context.Context, source bus.Source) error {
	if source == nil {
		return errors.New("handler: Run was given a nil source")
	}
	return h.engine().Run(ctx, source)
}

// Process handles one message, for a consumer, webhook or endpoint of your own.
// A service that does not call Run must also call [Handler.Maintain].
//
// If the error is nil, the outcome is stored: acknowledge the message, whatever its
// verdict. Use Outcome.First to choose your answer to its sender.
//
// After an error, have the message sent again, after [RetryDelay] if that returns true.
// If the message was stored in spite of the error, it is then a duplicate. If it comes back
// before the delay is over, the function is not called, no attempt is spent, and the error
// carries the rest of the delay. With Config.StoreRetries, such a message is stored instead: see [Waiting].
//
// The message is taken as mapped already, so Config.Map is not called.
//
// The function's context derives from ctx. Process waits for a busy key until ctx ends, and
// for a store that is down for about Config.Lease. If the function of a handler that is not
// transactional has run by then, its commit is retried in the background.
func (h *Handler) Process(ctx context.Context, m bus.Message) (Outcome, error) {
	outcome, err := h.engine().Process(ctx, nil, m)
	return outcomeOf(outcome), err
}

// ProcessEnvelope is [Handler.Process] for a message whose stamps are still in
// its headers or body. An [net/http.Header] or a nats.Header will do as its Header.
//
// If the envelope is mapped to several messages, the error is nil only when all are settled, and the
// [Outcome] speaks for all. After an error, those that were settled are duplicates when it comes again.
func (h *Handler) ProcessEnvelope(ctx context.Context, envelope bus.Envelope) (Outcome, error) {
	outcome, err := h.engine().ProcessEnvelope(ctx, nil, envelope)
	return outcomeOf(outcome), err
}

// Maintain does a handler's background work until ctx ends. It:
//
//   - carries out reviewers' decisions, and requests to reapply records;
//   - retries the messages that wait in the store (in modes Once and Every, a handler
//     that is not transactional leaves to Run those that a replica in Run has stored);
//   - publishes emitted messages and announcements of cases through sender;
//   - deletes expired marks and cases;
//   - finishes the messages that a replica was working on when it crashed.
//
// With a nil sender, messages to be published wait in the store. Any number of replicas
// may call Maintain. It returns as [Handler.Run] does.
func (h *Handler) Maintain(ctx context.Context, sender bus.Sender) error {
	return h.engine().Maintain(ctx, sender)
}
