package format

import (
	"crypto/rand"
	"strings"
	"time"

	"github.com/lastword/lastword/internal/storage"
)

const divertedPrefix = "s"

// Diverted is what one envelope had for one key, kept in another shard because the key's own was down.
// It is either messages, or the invalid case of one that could not be read.
type Diverted struct {
	Messages []DivertedMessage
	Case     *Case // has yet to be opened

	Owner string // as in a Waiting

	// These are as in a Waiting, and are those of the shard that keeps it.
	Salt       uint32
	RestoredAt storage.Token
}

// DivertedMessage has those fields of a Waiting that are the message itself.
type DivertedMessage struct {
	Intent           []byte
	AllDataIsContent bool
}

// NewDivertedRef names a new row of WaitingTable for a Diverted. The rows for one shard sort by time.
func NewDivertedRef(shard int, at time.Time) storage.Ref {
	const randomLetters = 8 // which keep replicas apart
	key := AppendInstant([]byte(divertedTo(shard)), at)
	return storage.Ref{Table: WaitingTable, Key: string(key) + rand.Text()[:randomLetters]}
}

func divertedTo(shard int) string { return divertedPrefix + string(rune('a'+shard)) }

// DivertedSpan covers every Diverted that belongs in a given shard.
func DivertedSpan(shard int) storage.Span { return storage.Prefix(WaitingTable, divertedTo(shard)) }

// AllDivertedSpan covers every Diverted.
func AllDivertedSpan() storage.Span { return storage.Prefix(WaitingTable, divertedPrefix) }

// IsDiverted reports whether a row is a Diverted.
func IsDiverted(ref storage.Ref) bool {
	return ref.Table == WaitingTable && strings.HasPrefix(ref.Key, divertedPrefix)
}

// DivertLock is held while storing the row of a Diverted. Nobody contends for it, but a commit needs a lock.
func DivertLock(ref storage.Ref) string { return divertedLockPrefix + ref.Key }

// ForwardLock is held while moving what has been diverted to the shard that it belongs in.
func ForwardLock(shard int) string { return divertedLockPrefix + divertedTo(shard) }

// LastForwardedRef names a row that changes whenever a Diverted is deleted, by which a backup notices that.
var LastForwardedRef = storage.Ref{Table: metaTable, Key: "last forwarded"}

// EncodeLastForwarded returns the value of the row at LastForwardedRef.
func EncodeLastForwarded(deleted storage.Ref) []byte {
	e := newEncoder(0)
	e.string(deleted.Key)
	return e.out
}

func checkLastForwarded(value []byte) error {
	d := newDecoder("the note of the last message that was moved to its shard", value)
	d.string()
	return d.finish()
}

// Encode returns the value of the row.
func (v *Diverted) Encode() []byte {
	e := newEncoder(0)
	e.flags(v.Case != nil)
	e.uint32(v.Salt)
	e.uint(uint64(v.RestoredAt))
	e.string(v.Owner)
	e.count(len(v.Messages))
	for _, m := range v.Messages {
		e.flags(m.AllDataIsContent)
		e.bytes(m.Intent)
	}
	if v.Case != nil {
		c := *v.Case
		c.State = StateOpen // the encoding needs one
		e.string(c.ID)
		e.bytes(c.Encode())
	}
	return e.out
}

// DecodeDiverted is the inverse of Encode.
func DecodeDiverted(value []byte) (Diverted, error) {
	d := newDecoder("a message that waits for its shard", value)
	var hasCase bool
	d.flags(&hasCase)
	v := Diverted{Salt: d.uint32(), RestoredAt: storage.Token(d.uint()), Owner: d.string()}
	v.Messages = make([]DivertedMessage, d.count())
	for i := range v.Messages {
		d.flags(&v.Messages[i].AllDataIsContent)
		v.Messages[i].Intent = d.bytes()
	}
	if !hasCase {
		return v, d.finish()
	}

	id, encoded := d.string(), d.bytes()
	err := d.finish()
	if err == nil {
		v.Case, err = DecodeCase(id, encoded)
	}
	if err == nil {
		v.Case.State = "" // as it was, or opening it would announce nothing
	}
	return v, err
}
