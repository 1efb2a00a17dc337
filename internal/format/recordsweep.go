package format

import (
	"time"

	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
)

// RecordSweepRef names the row of a RecordSweep. It is written before any record is swept, and is never deleted.
var RecordSweepRef = storage.Ref{Table: metaTable, Key: "records swept"}

// RecordSweep says how far records have been swept. It changes under RecordSweepLock.
type RecordSweep struct {
	// Announced is when the row was first written.
	Announced time.Time

	// Through is the latest time that a swept record has had. It stays zero if the handler orders by version.
	Through time.Time

	// RoundBegan is when the latest round through the records began, or zero before the first.
	RoundBegan time.Time

	// From is the key at which that round goes on. It is empty between rounds.
	From string
}

// Encode returns the value of the row at RecordSweepRef.
func (r RecordSweep) Encode() []byte {
	e := newEncoder(30 + len(r.From))
	e.time(r.Announced)
	e.time(r.Through)
	e.time(r.RoundBegan)
	e.string(r.From)
	return e.out
}

// DecodeRecordSweep returns the zero RecordSweep for a row that is absent.
func DecodeRecordSweep(value []byte) (RecordSweep, error) {
	if value == nil {
		return RecordSweep{}, nil
	}
	d := newDecoder("the note of how far records have been swept", value)
	r := RecordSweep{Announced: d.time(), Through: d.time(), RoundBegan: d.time(), From: d.string()}
	return r, d.finish()
}

func (e *encoder) floor(f rule.Floor) {
	e.flags(f.Final)
	e.position(f.Position)
}

func (d *decoder) floor() (f rule.Floor) {
	d.flags(&f.Final)
	f.Position = d.position()
	return f
}
