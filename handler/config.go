package handler

import (
	"context"
	"log/slog"
	"math"
	"time"

	"github.com/lastword/lastword/bus"
)

// Config holds a handler's settings. The zero Config is safe for production.
type Config struct {
	// # What the messages are
	//
	// These five are stored when a handler first starts. Changing one later is [ErrMismatch],
	// though admin.Migrate can convert the state to another Granularity, Groups or NullIsAbsent.
	// All other settings may change between deployments.

	// Mode says whether messages are states, commands or events. The default is Latest.
	Mode Mode

	// Order says which of a record's messages is the latest. The default is ByTime.
	// Fields.OrderBy implies ByVersion. Mode Once refuses that.
	Order Order

	// Granularity says whether the latest message replaces the whole record, or only the
	// fields it has. The default is WholeRecord. A router with several types has no default.
	Granularity Granularity

	// Groups names fields that only make sense together, such as those of an address.
	// A message that has any field of a group replaces all of that group.
	// A field with a group's own name belongs to it. Groups implies PerField.
	//
	// A field may be a path into nested objects, such as "address.city". Every other member
	// of those objects is then a field of its own, and setting one of them to null, or to
	// anything else that is no object, removes all that is in it. A path also matches a
	// column of that name. For a name that has a dot and is no path, write `address\.city`.
	Groups map[string][]string

	// NullIsAbsent makes a null field leave the record's value untouched, under PerField.
	// It does the same for an empty cell of a CSV file that is replayed.
	NullIsAbsent bool

	// # Starting a new handler

	// DistinctFrom names handlers of the store that this is no renaming of, although it
	// starts on a stream that they have consumed. It is the confirmation that [ErrConsumed] asks for.
	DistinctFrom []string

	// # Reading a message

	// Fields says where the ID, key, time and other stamps are in a JSON body.
	// By default they are read from headers.
	Fields bus.Fields

	// Map turns each envelope into none, one or several messages, for shapes that Fields cannot
	// describe: see [bus.Mapper]. It takes the place of Fields and of the headers, and serves Run,
	// ProcessEnvelope and replays. An envelope is acknowledged when all of its messages are settled.
	// In mode Latest, a message with no ID is given one that is derived from its stamps and content.
	Map bus.Mapper

	// Decode replaces encoding/json.
	Decode Decoder

	// Precision truncates times to a multiple of itself, for sources that keep
	// them with different precision. The default keeps nanoseconds. ByVersion refuses it.
	Precision time.Duration

	// # Order and ties
	//
	// Mode Once does not order messages, and refuses these.

	// MaxSkew is how far ahead of this machine's clock a message's time may be. A message
	// beyond that becomes a case, since it would block its record's updates until its time.
	// One within it is applied, and an update that loses only because the winner's clock was
	// fast becomes a case. The default is an hour. ByVersion refuses it.
	MaxSkew time.Duration

	// FinalDeletes makes a delete beat every update of its record, also one that is later, so that a partial
	// update cannot bring back half of it. It is for records whose keys are never used again.
	// Such an update is [Stale] and opens a case, which a reviewer can apply to bring the record back.
	//
	// If the update has arrived first, the handler is still given the delete, and must carry it out
	// although its time or version is below the row's. A snapshot's deletes are not final.
	FinalDeletes bool

	// Prefer settles ties by source: one listed earlier wins over those listed
	// later and those not listed.
	Prefer []string

	// SeqScope says whose sequence numbers can be compared. The default is SeqPerSource.
	SeqScope SeqScope

	// SettleTie settles ties by a rule of your business: see [NewTieRule]. By default each goes to a person.
	SettleTie *TieRule

	// Ties says which content a record has while a tie waits for a person. The default is Hold.
	Ties TiePolicy

	// AskSources sends a bus.DoubleCheck to each source in a new tie, asking it to confirm
	// its version. Without it, a reviewer can still ask.
	AskSources bool

	// AnnounceAfter delays the announcement of a tie, and its double-checks. They are dropped
	// if the tie closes meanwhile. The case enters the queue at once regardless.
	// The default is no delay.
	AnnounceAfter time.Duration

	// Current reads a record from the service's own database, so that a late message cannot
	// overwrite a row that was there before Lastword, or that something else has edited.
	// It returns the zero Existing if there is no such row.
	//
	// It is called under the record's lock, and its errors count as the handler's. For a
	// transactional handler, it should read in the transaction from dedupstore.TxStore.Tx.
	Current func(ctx context.Context, key string) (Existing, error)

	// # What is kept, and for how long

	// Retention is how long IDs are remembered. In mode Latest the default is 30 days;
	// after that an old message still cannot overwrite a newer one. In modes Once and Every
	// the default is Forever. With any other retention, they need a time on each message,
	// and do not run one that is older than the retention.
	Retention time.Duration

	// CaseRetention is how long closed cases are kept. The default is 90 days.
	// Open ones are kept for ever.
	CaseRetention time.Duration

	// RecordRetention is how long a record, deleted or not, is kept after its last change. Run or Maintain
	// then sweeps it, with its history, and its key starts afresh. The default is Forever. Mode Once refuses it.
	//
	// A message that a swept record might have beaten is [Stale], and opens a case that a reviewer can apply.
	// By time that is any message as old as a swept record, even for a new key. So set it well above
	// the longest that a message can take to arrive. Under PerField only deleted records are swept,
	// unless Current can read the others back.
	RecordRetention time.Duration

	// History keeps every version of each record for as long as the record, stale ones too, from
	// when it is turned on. See replay.History and replay.RecordsAt. Mode Once refuses it.
	History bool

	// DigestOnly keeps a digest in place of a record's data, for a service that has its own copy. Verdicts
	// stay the same, and records cannot be exported. To show the value that stands in a tie, or to reapply
	// a record, Lastword then needs that data from Current. Without it, the work becomes a case.
	// It is refused with PerField, History, mode Once, and by a handler with no code.
	DigestOnly bool

	// # Retries and time limits

	// MaxAttempts is how many failures make a message a failed case. The default is 10.
	MaxAttempts int

	// MinBackoff is the wait after a first failure, by default a second. It
	// doubles with each further one up to MaxBackoff, by default five minutes.
	MinBackoff time.Duration
	MaxBackoff time.Duration

	// StoreRetries has Process keep a message that must be retried in the store, and return the verdict
	// [Waiting] instead of an error. Maintain or Run then retries it, so its sender need not.
	// Run always does this if its broker cannot delay a retry. ProcessIn never does.
	StoreRetries bool

	// MaxWaiting is how many messages may wait in the store for a retry, over all replicas. At that number
	// Run takes no new messages, and Process stores no more. Those that are in flight by then may still be
	// added. As many again may be kept for a shard that is down: see Shards. The default is 100,000.
	MaxWaiting int

	// Timeout is how long a run may take before its context ends. The default is five minutes.
	Timeout time.Duration

	// Lease is how long a crashed replica's keys stay locked. It is renewed
	// while the handler runs, so it does not limit a run. The default is 30
	// seconds, and the minimum is 100 ms. Keep it well above the store's slowest answer:
	// a run is cancelled if its lease cannot be renewed, and Process waits no longer for the store.
	Lease time.Duration

	// DrainTimeout is how long runs may take to finish at shutdown before their
	// contexts end. The default is 25 seconds.
	DrainTimeout time.Duration

	// # Throughput and memory

	// Shards spreads the handler's state by key over that many parts, which a Redis Cluster keeps on different
	// nodes. A shard that is down holds up only its own keys. A repeated ID is then recognised among the messages
	// of its key's shard. The default is 1 and the maximum is 16. A transactional handler refuses it.
	//
	// It is stored when the handler first starts. To change it later, run "lastword migrate --shards".
	Shards int

	// Concurrency is the maximum number of runs at once. The default is 64. A transactional
	// handler is also limited by its pool, and on SQLite to one.
	Concurrency int

	// Batch lets up to that many runs of a transactional handler share one
	// transaction. One's failure fails no other, though it may have them run again.
	// It never waits to fill one. The default is 1 and the maximum is 1,000, of
	// which PostgreSQL uses up to 200 if its lock table has room, and otherwise 30.
	//
	// A run then sees the uncommitted writes of those before it, and what they have
	// SET LOCAL other than the role. Their row locks are held until the last has returned.
	//
	// For a bulk handler it is the most messages in a call, by default 500.
	Batch int

	// Coalesce has only the newest of a key's waiting messages run, so that [Handler.Run] catches up with
	// a backlog in one effect for each key. The others get their ordinary verdicts, most often [Stale].
	// So the handler, and whoever consumes what it emits, does not see every state that a record has had.
	// Under [PerField], a message still runs if it has the latest value of any field.
	// It is only for mode [Latest], and does not affect Process or a replay.
	Coalesce bool

	// MaxInFlight and MaxInFlightBytes bound the messages that Run or a replay holds in
	// memory. The defaults are 2,048, or twice Concurrency if that is more, and 16 MiB.
	//
	// Unless either is set lower, Run also holds the backlog of a busy key, so that other keys can go ahead.
	// That takes up to MaxInFlightBytes again, at about 256 bytes for a message from NATS.
	MaxInFlight      int
	MaxInFlightBytes int

	// # Monitoring

	// Observe is called with each outcome once it is stored, from many goroutines. The next
	// message for the key waits for it, so it should be quick, and must not itself wait for
	// that key. A crash can skip a call, so effects belong in the handler.
	Observe func(Outcome)

	// Telemetry receives metrics and a span for each message. By default there are none,
	// and they cost nothing.
	Telemetry *Telemetry

	// Logger defaults to slog.Default(). Messages' data is never logged.
	Logger *slog.Logger
}

// Forever is the Config.Retention, CaseRetention or RecordRetention that never forgets.
const Forever time.Duration = math.MaxInt64

// Mode says what a handler's messages are.
type Mode int

const (
	// Latest is for messages that state what a record is. The one submitted last wins.
	Latest Mode = iota

	// Once is for commands, such as "add 5". Each ID runs once, however late.
	// A message needs only an ID; a key keeps its messages from running together.
	Once

	// Every is for events that must each be recorded, and of which the latest also gives its record's
	// status. Each ID runs once, however late, with [Message.IsNew] set. The status is kept as in
	// mode Latest, ties and decisions included, and is given with [Message.IsLatest] set.
	Every
)

// Order says which of a record's messages is the latest.
type Order int

const (
	// ByTime goes by each message's Time. By default a message that also has a Version is invalid,
	// since its producer expects another order. State ByTime to ignore versions instead.
	ByTime Order = iota + 1

	// ByVersion goes by each message's Version, such as a row's version or a position in a log.
	// Every message needs one. Its Time is optional, and does not affect the order.
	// Messages with equal versions and different content tie.
	ByVersion
)

// TiePolicy says which content a record has while a tie waits for a person.
type TiePolicy int

const (
	// Hold keeps the record's current content until someone decides.
	Hold TiePolicy = iota

	// Converge picks a provisional winner that does not depend on the order of arrival, so that
	// every consumer has the same content: the message that sorts last by source, then
	// sequence number, then ID.
	Converge
)

// SeqScope says whose sequence numbers can be compared.
type SeqScope int

const (
	// SeqPerSource is for sources that each count for themselves.
	SeqPerSource SeqScope = iota

	// SeqPerRecord is for a count that all sources share, such as a row's version.
	SeqPerRecord
)

// Existing is a record as the service's own database has it.
type Existing struct {
	// Time is when the row's content was submitted. A handler stores
	// Message.Time for this, not the time of its own write.
	Time   time.Time
	Source string
	Seq    bus.Seq

	// Version is the Message.Version that the handler stored with the row.
	// ByVersion needs it, and Time is then optional. ByTime refuses it.
	Version bus.Version

	// Deleted is for a row that is kept as a tombstone.
	Deleted bool

	// Type and Data are the row as a message would carry it. PerField needs them. Otherwise
	// they are optional, but without them Lastword cannot compare contents, so a message
	// with exactly the row's time or version is always a conflict.
	Type string
	Data []byte
}
