package format

import (
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/wire"
)

// ReplayCursor is how far the latest replay of some input has come.
type ReplayCursor struct {
	// Input and Spec are what was read, and how.
	Input rule.Digest
	Spec  *wire.Spec

	// Everything up to Position has been settled, which is Rows rows. The input ends at End.
	Position, End uint64
	Rows          int

	// Ends has the last position in each partition, in place of End, if the input is a topic.
	Ends []uint64

	Finished bool
}

// CursorRef returns the row of a cursor, whose name is a digest of the replay's input and target.
func CursorRef(name rule.Digest) storage.Ref {
	return storage.Ref{Table: cursorsTable, Key: string(name[:])}
}

// IsCursor reports whether a row is at some CursorRef.
func IsCursor(ref storage.Ref) bool { return ref.Table == cursorsTable }

// Encode returns the value of the cursor's row.
func (c *ReplayCursor) Encode() []byte {
	e := newEncoder(128)
	e.flags(c.Finished, len(c.Ends) > 0)
	e.digest(c.Input)
	e.spec(c.Spec)
	e.uint(c.Position)
	e.uint(c.End)
	e.count(c.Rows)
	if len(c.Ends) > 0 {
		e.count(len(c.Ends))
		for _, end := range c.Ends {
			e.uint(end)
		}
	}
	return e.out
}

// DecodeReplayCursor is the inverse of Encode.
func DecodeReplayCursor(value []byte) (*ReplayCursor, error) {
	var c ReplayCursor
	d := newDecoder("a replay's cursor", value)
	var hasEnds bool
	d.flags(&c.Finished, &hasEnds)
	c.Input = d.digest()
	c.Spec = d.spec()
	c.Position = d.uint()
	c.End = d.uint()
	c.Rows = int(d.uint())
	if hasEnds {
		for range d.count() {
			c.Ends = append(c.Ends, d.uint())
		}
	}
	return &c, d.finish()
}
