package checkpoint

import (
	"fmt"

	"github.com/lastword/lastword/internal/storage"
)

// Loss is what a handler's state says of the times that its store has lost data.
// All of the handler's queues share it.
type Loss struct {
	// Salt is part of every idempotency key, and changes with each loss. A target
	// would otherwise skip the repeat of a run that an older message has since overwritten.
	Salt uint32

	// Refusal is why the handler must not run, and RefusedAt dates the last work that was lost.
	Refusal   string
	RefusedAt storage.Token

	// AcceptedBefore is when an operator last accepted the loss of all earlier work, by recover, restore
	// or reset. Reset is set if that work is not to be repeated. RestoredAt dates the last restore.
	AcceptedBefore storage.Token
	Reset          bool
	RestoredAt     storage.Token

	// TablesLostAt dates the acceptance of tables that had vanished, after which each
	// queue rereads its whole stream. If RecordsLost, earlier marks do not stop that from applying them.
	TablesLostAt storage.Token
	RecordsLost  bool

	// TablesLost is set if the refusal is for vanished tables. Accept then sets TablesLostAt.
	TablesLost bool

	// SweptBefore, in Unix seconds, tells a mark that has expired from one that has been lost.
	SweptBefore int64

	// Resharded is set once the number of shards has been changed. A shard that has
	// no checkpoint of a queue may then have keys of a former shard that lost it: see Former.
	Resharded bool
}

// Refuse stops the handler, through restarts, until Accept is called.
func (l *Loss) Refuse(r *Refusal) {
	l.Refusal = r.Reason
	l.RefusedAt = max(l.RefusedAt, r.At)
}

// Accept lets the handler go on without what has been lost so far.
func (l *Loss) Accept(now storage.Token) {
	l.AcceptedBefore = max(now, l.RefusedAt+1) // this store's clock may be behind that of the store that was lost
	l.Refusal = ""
	l.Reset = false
	if l.TablesLost {
		l.TablesLost = false
		l.TablesLostAt = l.AcceptedBefore
	}
}

// RefuseForTables is Refuse for tables that have vanished, among which may be that of the records.
func (l *Loss) RefuseForTables(tables []string, includeRecords bool) {
	l.Refusal = fmt.Sprintf("the store has lost the tables %q", tables)
	l.RecordsLost = includeRecords || (l.TablesLost && l.RecordsLost)
	l.TablesLost = true
}

// Accepts reports whether an operator has accepted the loss of work done at a given time.
func (l *Loss) Accepts(at storage.Token) bool { return at < l.AcceptedBefore }

// Err returns a *Refusal, or nil if the handler may run.
func (l *Loss) Err() error {
	if l.Refusal == "" {
		return nil
	}
	return &Refusal{Reason: l.Refusal, At: l.RefusedAt}
}

// Refusal is a loss that cannot be repaired safely. It wraps storage.ErrBehind.
type Refusal struct {
	Reason string
	At     storage.Token // of the last work that was lost
}

func (r *Refusal) Error() string { return r.Reason }
func (r *Refusal) Unwrap() error { return storage.ErrBehind }

// Remedy says what an operator can do about storage.ErrBehind.
func Remedy(handler string) string {
	return fmt.Sprintf("bring back the store as it was, or accept the loss with `lastword recover --handler %s`", handler)
}
