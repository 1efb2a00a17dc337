package format

import (
	"encoding/binary"
	"strings"
	"time"

	"github.com/lastword/lastword/internal/digest"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
)

// WaitingTable has two rows for each message that waits in the store. One has the message, under its
// name. The other lists it by when it is due. They are written together, under the message's FirstLock.
const (
	waitingPrefix    = "m"
	waitingDuePrefix = "d"

	lockDigestSize  = len(rule.Digest{})
	waitingNameSize = lockDigestSize + len(rule.Digest{})
)

// Waiting is a message that is kept in the store until its retry is due, since nobody will deliver it again.
type Waiting struct {
	Name string    // see WaitingName; it is the row's key, and not in its value
	Due  time.Time // to the millisecond

	// Since is when it was first stored, and Place its position among those that were stored with it.
	// Together they put it after all that it is Behind, whatever the replicas' clocks say.
	Since time.Time
	Place int

	// Behind names the messages that it must not run before. They, and those that they are
	// behind, include each earlier message of its envelope and key that has to wait too.
	Behind []string

	// Owner is the Replica.RetryOwner of those whose checkpoints will cover its run.
	Owner string

	// Salt and RestoredAt are those of the checkpoint.Loss at Since. They show whether data has been lost since.
	Salt       uint32
	RestoredAt storage.Token

	Intent           []byte // the message, as an encoded Intent
	AllDataIsContent bool   // see wire.Parsed
}

// WaitingName is the same for all the copies of one message. It starts with a digest of the message's FirstLock.
func WaitingName(lock string, m *rule.Message) string {
	ofLock := digest.Of(lock)
	seq := string(binary.AppendVarint(nil, m.Seq.N))
	ofMessage := digest.Of(m.ID, string(m.Fingerprint[:]), PositionText(m.Position), seq)
	return string(ofLock[:]) + string(ofMessage[:])
}

// WaitingRef names the row of a Waiting.
func WaitingRef(name string) storage.Ref {
	return storage.Ref{Table: WaitingTable, Key: waitingPrefix + name}
}

// WaitingSpan covers the row of every Waiting.
func WaitingSpan() storage.Span { return storage.Prefix(WaitingTable, waitingPrefix) }

// WaitingOfKeySpan covers the row of every Waiting that has a given key.
func WaitingOfKeySpan(key string) storage.Span {
	ofLock := digest.Of(KeyLockPrefix + key)
	return storage.Prefix(WaitingTable, waitingPrefix+string(ofLock[:]))
}

// WasStoredBefore orders the messages that wait. Those of one envelope keep their order.
func (w *Waiting) WasStoredBefore(other *Waiting) bool {
	return w.Since.Before(other.Since) || (w.Since.Equal(other.Since) && w.Place < other.Place)
}

// Encode returns the value of the row at WaitingRef.
func (w *Waiting) Encode() []byte {
	e := newEncoder(80 + len(w.Intent))
	e.int(w.Due.UnixMilli()) // a handler may ask for a wait that overflows Unix nanoseconds
	e.instant(w.Since)
	e.count(w.Place)
	e.strings(w.Behind)
	e.uint32(w.Salt)
	e.uint(uint64(w.RestoredAt))
	e.string(w.Owner)
	e.flags(w.AllDataIsContent)
	e.bytes(w.Intent)
	return e.out
}

// DecodeWaiting reads the row at a WaitingRef.
func DecodeWaiting(row storage.Row) (Waiting, error) {
	d := newDecoder("a message that waits for a retry", row.Value)
	w := Waiting{
		Name:       strings.TrimPrefix(row.Key, waitingPrefix),
		Due:        time.UnixMilli(d.int()).UTC(),
		Since:      d.instant(),
		Place:      int(d.uint()),
		Behind:     d.strings(),
		Salt:       d.uint32(),
		RestoredAt: storage.Token(d.uint()),
		Owner:      d.string(),
	}
	d.flags(&w.AllDataIsContent)
	w.Intent = d.bytes()
	return w, d.finish()
}

// WaitingDue is the row that lists a Waiting by when it is due.
type WaitingDue struct {
	storage.Ref
	Name  string
	Due   time.Time
	Size  int // of the message, in bytes
	Owner string
}

// DueRow returns the row that lists w. Those that are due at one time sort as by WasStoredBefore.
func (w *Waiting) DueRow() storage.Row {
	key := AppendInstant(waitingDueAt(w.Due), w.Since)
	key = binary.BigEndian.AppendUint32(key, uint32(w.Place))
	e := newEncoder(binary.MaxVarintLen32 + 1 + len(w.Owner))
	e.count(len(w.Intent))
	e.string(w.Owner)
	return storage.Row{Ref: storage.Ref{Table: WaitingTable, Key: string(key) + w.Name}, Value: e.out}
}

func waitingDueAt(due time.Time) []byte {
	return binary.BigEndian.AppendUint64([]byte(waitingDuePrefix), uint64(max(due.UnixMilli(), 0)))
}

// WaitingDueSpan covers every WaitingDue, soonest first.
func WaitingDueSpan() storage.Span { return storage.Prefix(WaitingTable, waitingDuePrefix) }

// WaitingDueBefore is WaitingDueSpan up to a time.
func WaitingDueBefore(t time.Time) storage.Span {
	span := WaitingDueSpan()
	span.To = string(waitingDueAt(t))
	return span
}

// DecodeWaitingDue is the inverse of DueRow. If only the value is damaged, it still returns the name and the time.
func DecodeWaitingDue(row storage.Row) (WaitingDue, error) {
	const nameAt = len(waitingDuePrefix) + 8 + 8 + 4
	d := newDecoder("an entry of the list of messages that wait", row.Value)
	listed := WaitingDue{Ref: row.Ref}
	size, owner := d.uint(), d.string()
	if len(row.Key) == nameAt+waitingNameSize {
		listed.Name = row.Key[nameAt:]
		listed.Due = time.UnixMilli(int64(binary.BigEndian.Uint64([]byte(row.Key[len(waitingDuePrefix):])))).UTC()
	} else {
		d.fail(damaged)
	}
	err := d.finish()
	if err == nil {
		listed.Size = int(size)
		listed.Owner = owner
	}
	return listed, err
}

// IsWaitingDue reports whether a row is a WaitingDue.
func IsWaitingDue(ref storage.Ref) bool {
	return ref.Table == WaitingTable && strings.HasPrefix(ref.Key, waitingDuePrefix)
}

// LockDigest is the same for the messages that share a FirstLock.
func (d *WaitingDue) LockDigest() string { return d.Name[:min(len(d.Name), lockDigestSize)] }

func checkWaiting(row storage.Row) (err error) {
	switch {
	case IsWaitingDue(row.Ref):
		_, err = DecodeWaitingDue(row)
	case IsDiverted(row.Ref):
		_, err = DecodeDiverted(row.Value)
	default:
		_, err = DecodeWaiting(row)
	}
	return err
}
