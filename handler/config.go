package handler

import (
	"context"
	"log/slog"
	"math"
	"time"

	"github.com/lastword/lastword/bus"
)

// Config holds a handler's settings. The zero Config is safe for production.
// All but Mode, Granularity, Groups and NullIsAbsent may change between deployments.
type Config struct {
	// Mode says whether messages are states or commands. The default is Latest.
	Mode Mode

	// Granularity says what the last writer wins. The default is WholeRecord,
	// except that a router with several types must state it.
	Granularity Granularity

	// Groups names top-level fields that only make sense together, such as those of
	// an address. A message that has any field of a group replaces all of that
	// group. A field with a group's own name belongs to it. Groups implies PerField.
	Groups map[string][]string

	// NullIsAbsent has a field that is null leave its record untouched, under PerField.
	// So does an empty cell of a CSV file that is replayed.
	NullIsAbsent bool

	// History keeps every version of each record, stale ones too, for ever, from
	// when it is turned on. See replay.History and replay.RecordsAt.
	History bool

	// Ties says what stands while a tie is open. The default is Hold.
	Ties TiePolicy

	// Prefer settles ties by source: one listed earlier outranks those listed
	// later and those not listed.
	Prefer []string

	// SeqScope says whose sequence numbers can be compared. The default is SeqPerSource.
	SeqScope SeqScope

	// AskSources sends each source in a tie a bus.DoubleCheck, as a reviewer can.
	AskSources bool

	// AnnounceAfter holds back a tie's announcement and double-checks, and drops
	// them if the tie closes meanwhile. It is in the queue regardless. The default is none.
	AnnounceAfter time.Duration

	// CaseRetention is how long closed cases are kept. The default is 90 days.
	// Open ones are kept for ever.
	CaseRetention time.Duration

	// Precision cuts times down to a multiple of itself, for sources that keep
	// them with different precision. The default keeps nanoseconds.
	Precision time.Duration

	// MaxSkew is how far ahead of this machine's clock a message's time may be.
	// A later one, which would block its record until then, becomes a case.
	// The default is an hour. Within it, an update that loses to a fast clock becomes a case.
	MaxSkew time.Duration

	// Retention is how long IDs are remembered. The default is 30 days in mode
	// Latest, where a record's head stops older messages regardless, and
	// Forever in mode Once. With any other retention, mode Once needs a time on
	// each message, and does not run those that are older.
	Retention time.Duration

	// Current reads a record from the service's own database, so that a late
	// message cannot overwrite a row that was there before Lastword, or was
	// edited beside it. It returns the zero Existing if there is no such row.
	// It is called under the record's lock, and its errors count as the handler's.
	// That of a transactional handler should read through dedupstore.TxStore.Tx.
	Current func(ctx context.Context, key string) (Existing, error)

	// Fields finds stamps in a JSON body. By default they are read from headers.
	Fields bus.Fields

	// Decode replaces encoding/json.
	Decode Decoder

	// MaxAttempts is how many failures make a message a failed case. The default is 10.
	MaxAttempts int

	// MinBackoff is the wait after a first failure, by default a second. It
	// doubles with each further one up to MaxBackoff, by default five minutes.
	MinBackoff time.Duration
	MaxBackoff time.Duration

	// Timeout ends the context of a run. The default is five minutes.
	Timeout time.Duration

	// Lease is how long a crashed replica's keys stay locked. It is renewed
	// while the handler runs, so it does not limit a run. The default is 30
	// seconds, and the least is 100 ms.
	Lease time.Duration

	// DrainTimeout is how long runs may take to finish at shutdown before their
	// contexts end. The default is 25 seconds.
	DrainTimeout time.Duration

	// Concurrency is the most runs at once. The default is 64. A transactional
	// handler is also limited by its pool, and on SQLite to one.
	Concurrency int

	// Batch lets up to that many runs of a transactional handler share one
	// transaction, each under a savepoint, so that one's failure undoes no
	// other's. It never waits to fill one. The default is 1 and the most is
	// 1,000, of which PostgreSQL uses up to 30.
	//
	// A run then sees the uncommitted writes of those before it, and what they have
	// SET LOCAL other than the role. Their row locks are held until the last has returned.
	Batch int

	// MaxInFlight and MaxInFlightBytes bound the messages that Run or a replay
	// holds. The defaults are 2,048, or twice Concurrency if that is more, and 16 MiB.
	MaxInFlight      int
	MaxInFlightBytes int

	// Observe is called with each outcome once it is stored, from many
	// goroutines. It holds up the message's key, so it should be quick, and must
	// not wait for that key. A crash can skip a call: effects belong in the handler.
	Observe func(Outcome)

	// Telemetry gets a span for each message, and metrics. By default there are none, and they cost nothing.
	Telemetry *Telemetry

	// Logger defaults to slog.Default(). Messages' data is never logged.
	Logger *slog.Logger
}

// Forever is the Config.Retention or Config.CaseRetention that never forgets.
const Forever time.Duration = math.MaxInt64

// Mode says what a handler's messages are.
type Mode int

const (
	// Latest is for messages that state what a record is. The one submitted last wins.
	Latest Mode = iota

	// Once is for commands, such as "add 5". Each ID runs once, however late.
	// A message needs only an ID; a key keeps its messages from running together.
	Once
)

// TiePolicy says what a record holds while a tie waits for a person.
type TiePolicy int

const (
	// Hold keeps the content that was there first.
	Hold TiePolicy = iota

	// Converge lets the greatest contender stand, by source, sequence number
	// and ID, so that every consumer has the same content whatever the order.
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

	// Deleted is for a row that is kept as a tombstone.
	Deleted bool

	// Type and Data are the row as a message would carry it. They may be left
	// out, except under PerField; a message from the very same instant is then
	// always a conflict.
	Type string
	Data []byte
}
