// Package storage is the contract between Lastword and a store: leased locks
// and opaque rows, in batches. A store holds no policy, and only package format
// knows what the rows mean.
//
// A store implements [Driver]. One that can run a transaction by itself gets its
// Exchange from [ExchangeSerially]. [Client] is for callers that need only a few rows.
package storage

import (
	"context"
	"errors"
	"time"

	"github.com/lastword/lastword/internal/finding"
)

// Errors that no retry will cure. Any other error from a Driver is an outage.
var (
	ErrEmptied = errors.New("the store no longer holds the state that this handler started with")
	ErrBehind  = errors.New("the store has lost messages that were acknowledged")
	ErrUnsafe  = errors.New("the store is set to discard data")
	ErrVersion = errors.New("the store holds data in an unknown format")
	ErrClosed  = errors.New("the store is closed")
)

// ErrDamaged accompanies ErrVersion when one row cannot be read, and no later format explains that.
// Such an error concerns only the work that needs the row.
var ErrDamaged = errors.New("a stored row is damaged")

// IsFatal reports whether err must stop the handler for good.
func IsFatal(err error) bool {
	if errors.Is(err, ErrDamaged) {
		return false
	}
	return errors.Is(err, ErrEmptied) || errors.Is(err, ErrBehind) || errors.Is(err, ErrUnsafe) ||
		errors.Is(err, ErrVersion) || errors.Is(err, ErrClosed)
}

// Driver is a store. Its methods are safe for concurrent use, and do not keep
// or modify their arguments. Namespaces, made of letters, digits, '-' and '_',
// share nothing. Keys, lock names and values may hold any bytes.
type Driver interface {
	// Check reports whether the namespace can be written to safely.
	Check(ctx context.Context, namespace string) error

	// Exchange carries out a batch atomically. After an error the batch may or
	// may not have happened, and may be sent again: see Batch.Number.
	Exchange(ctx context.Context, batch *Batch) (*Reply, error)

	// Get returns the rows' values, nil for those that are absent.
	Get(ctx context.Context, namespace string, refs []Ref) ([][]byte, error)

	// Scan returns the first rows, in byte order, of an ordered table's keys
	// from span.From up to but not including span.To. Fewer than span.Limit
	// means that there are no more.
	Scan(ctx context.Context, namespace string, span Span) ([]Row, error)

	// Count returns how many rows each span has. A store for which that is slow
	// may stop at a span's Limit, unless that is zero. A table that is not ordered
	// can only be counted whole.
	Count(ctx context.Context, namespace string, spans []Span) ([]int, error)

	// Size estimates the bytes that a namespace's rows, which are all in the given tables,
	// take up with their indexes. It reads no more than a sample of a large table's values.
	Size(ctx context.Context, namespace string, tables []*Table) (int64, error)

	// Sweep deletes about limit rows of an expiring table whose Since is before
	// the given time. It may spare those within SweepGrain of it.
	Sweep(ctx context.Context, namespace string, table *Table, before time.Time, limit int) (more bool, err error)

	// Expired returns the names of up to about limit locks whose lease has ended.
	Expired(ctx context.Context, namespace string, limit int) ([]string, error)

	// Drop atomically deletes a namespace's locks, and its rows, which are all in
	// the given tables, and writes some in their place. Those are of a table that is
	// neither ordered nor expiring. Tokens go on rising.
	Drop(ctx context.Context, namespace string, tables []*Table, instead ...Write) error

	// Walk shows a visitor a namespace's rows, which are all in the given tables, and its
	// intents, as they were at one moment. It returns the last token of that moment. It holds
	// up no batch, but Sweep may do nothing meanwhile, and an earlier walk may fail.
	Walk(ctx context.Context, namespace string, tables []*Table, visitor Visitor) (Token, error)

	// Inspect checks the settings of the server that has a namespace.
	Inspect(ctx context.Context, namespace string) (Inspection, error)

	// Close releases what the driver itself opened.
	Close() error
}

// Inspection is what a store says of itself.
type Inspection struct {
	Clock    time.Time // that leases and tokens follow
	Findings []finding.Finding
}

// SweepGrain lets a store index expiry by the batch instead of by the row.
const SweepGrain = time.Minute

// Table describes a set of rows. Its fields are part of the stored format.
type Table struct {
	ID       uint8
	Name     string
	Ordered  bool // can be scanned
	Expiring bool // can be swept
}

// Ref names a row.
type Ref struct {
	Table *Table
	Key   string
}

// Row is a row with its value, which is never empty.
type Row struct {
	Ref
	Value []byte
}

// Span is a range of keys. An empty To has no end.
type Span struct {
	Table    *Table
	From, To string
	Limit    int

	// Backward has Driver.Scan start at the end, and return rows in descending order. Nothing else heeds it.
	Backward bool
}

// Write sets a row, or deletes it if Value is nil.
type Write struct {
	Row

	// Since, in Unix seconds, is what Sweep compares. Zero is never swept.
	Since int64

	// Replaces promises that the row exists, which spares a store from indexing it.
	Replaces bool

	// Advisory promises that no message's verdict or writes depend on the row, which spares a Bulk from being refused.
	Advisory bool

	// OldSize is the length of the value that it replaces, if that is known, and otherwise zero.
	// It spares a store that counts its bytes from looking.
	OldSize int32
}

// Token identifies a grant of locks. Within a namespace, a later batch has a
// greater token. Tokens are positive and below 2^53.
type Token uint64

// Batch is carried out in three steps: commits, claims, reads.
type Batch struct {
	Namespace string

	// A session sends one batch at a time, with rising numbers. A batch that
	// repeats the session's last number, within SessionLife, changes nothing
	// and gets the same reply, except that its reads are fresh and Abandoned
	// becomes Busy. A lower number changes nothing and is an error.
	Session string
	Number  uint64

	// Guard, if it has a table, must be a row of that value, with or without a Fence. Otherwise nothing
	// happens and the error is ErrEmptied.
	Guard Row

	// Sync has Exchange return only when this batch, and all that the store confirmed
	// before it, would survive a power cut. Other batches go on meanwhile. A store that
	// syncs every batch ignores it, and so does one whose server cannot say.
	Sync bool

	// PurgeIntents first erases the intents of locks that were released or never granted.
	// A store that keeps no such intents ignores it.
	PurgeIntents bool

	Lease   time.Duration // for claims and renewals, by the store's clock
	Commits []Commit
	Claims  []Claim
	Reads   []Ref
}

// SessionLife is how long a store remembers a session's last batch.
const SessionLife = time.Hour

// Commit writes rows and releases locks, provided that before this batch all
// of the locks were still Token's. A lease that has ended counts as held until
// someone else claims it. No two writes of a batch are to one row.
type Commit struct {
	Locks  []string
	Token  Token
	Writes []Write

	// Renew starts the lease again instead of releasing the locks. If another
	// commit of the batch releases them, that one wins.
	Renew bool
}

// Claim takes all of its locks or none, and never waits. Claims are tried in
// order. There are at most 255 locks, all different.
type Claim struct {
	Locks []string

	// Intent says what the holder is about to do, for whoever takes over if it crashes. It is kept
	// with the first lock until that is released. A lock that is ever given an intent must come
	// first in every claim of it.
	Intent []byte

	// Inherit allows the claim to replace the intent that this token abandoned,
	// with its own.
	Inherit Token
}

// Status is the result of a claim. The numbers are stored.
type Status uint8

// The statuses.
const (
	Granted   Status = 1
	Inherited Status = 2 // granted, in place of the Inherit token
	Busy      Status = 3
	Abandoned Status = 4 // refused: the first lock's lease ended with an intent on it
)

// Grant answers a claim.
type Grant struct {
	Status Status
	Holder Token  // if Abandoned
	Intent []byte // if Abandoned
}

// Reply answers a batch, item for item.
type Reply struct {
	Token  Token // of all the claims that were granted
	Held   []bool
	Grants []Grant
	Values [][]byte

	// Previous is the Token of the session's last batch before this one, as far as the
	// store has any. It is zero if this one is a repeat.
	Previous Token
}
