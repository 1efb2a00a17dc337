package format

import (
	"time"

	"github.com/lastword/lastword/internal/storage"
)

// SizesRef names the row of a namespace's latest SizeSamples, oldest first.
var SizesRef = storage.Ref{Table: metaTable, Key: "sizes"}

// SizeSample is what storage.Driver.Size returned at some time.
type SizeSample struct {
	At    time.Time
	Bytes int64
}

// EncodeSizes returns the value of the row at SizesRef.
func EncodeSizes(samples []SizeSample) []byte {
	e := newEncoder(16 * len(samples))
	e.count(len(samples))
	for _, sample := range samples {
		e.instant(sample.At)
		e.int(sample.Bytes)
	}
	return e.out
}

// DecodeSizes reads the row at SizesRef, which may be absent.
func DecodeSizes(value []byte) ([]SizeSample, error) {
	if value == nil {
		return nil, nil
	}
	var samples []SizeSample
	d := newDecoder("the list of sizes", value)
	for range d.count() {
		samples = append(samples, SizeSample{At: d.instant(), Bytes: d.int()})
	}
	return samples, d.finish()
}
