package format

import (
	"encoding/binary"

	"github.com/lastword/lastword/internal/digest"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
)

// Most marks do not hold their message's key, so a change in the number of shards cannot put them in that key's
// shard. It puts them in the shard of their ID instead. Every shard gets a Bloom filter of the marks that each of the
// others was given, and so has to ask another only about a message that is very likely a repeat.

// MovedMarksRef names the row of MovedMarks, which every shard has once the number of shards has been changed.
var MovedMarksRef = storage.Ref{Table: metaTable, Key: "moved marks"}

// MovedMarks describes the filters.
type MovedMarks struct {
	// Blocks is the number of rows in each shard's filter. With zero there is no filter, and any mark may have moved.
	Blocks int

	// Since is the latest storage.Write.Since of the marks, or zero if some are never swept.
	Since int64

	// At dates the move.
	At storage.Token
}

// Encode returns the value of the row at MovedMarksRef.
func (m *MovedMarks) Encode() []byte {
	e := newEncoder(24)
	e.count(m.Blocks)
	e.int(m.Since)
	e.uint(uint64(m.At))
	return e.out
}

// DecodeMovedMarks is the inverse of Encode. With an error it returns the zero MovedMarks.
func DecodeMovedMarks(value []byte) (MovedMarks, error) {
	d := newDecoder("the note that marks have moved between shards", value)
	m := MovedMarks{Blocks: int(d.uint()), Since: d.int(), At: storage.Token(d.uint())}
	if err := d.finish(); err != nil {
		return MovedMarks{}, err
	}
	return m, nil
}

// ShardOfMark returns which of count shards is given a mark that holds no key.
func ShardOfMark(markKey string, count int) int { return ShardOfDigest(digest.Of(markKey), count) }

// A filter has 16 bits for each mark, and takes about one in 1,500 other IDs for a mark.
const (
	MarksPerFilterBlock = 128
	filterBlockBytes    = 256
)

// The filters are in the table of results, which is swept after the marks. Their keys have zeros for a key's digest.
var filterPrefix = string(make([]byte, len(rule.Digest{}))) + "&"

// FiltersSpan covers the rows of all filters.
func FiltersSpan() storage.Span { return storage.Prefix(ResultsTable, filterPrefix) }

// FilterRef names the row with one block of the filter of a shard's marks.
func FilterRef(shard, block int) storage.Ref {
	key := binary.BigEndian.AppendUint32(append([]byte(filterPrefix), byte(shard)), uint32(block))
	return storage.Ref{Table: ResultsTable, Key: string(key)}
}

// FilterBlockOf returns which of a filter's blocks a mark belongs to.
func FilterBlockOf(markKey string, blocks int) int {
	hashed := digest.Of(markKey)
	return int(binary.BigEndian.Uint64(hashed[8:]) % uint64(blocks)) // the first half chooses the shard
}

// FilterBlock is a Bloom filter of some marks.
type FilterBlock [filterBlockBytes]byte

func filterBits(markKey string) (bits [8]uint16) {
	hashed := digest.Of("filter", markKey)
	for i := range bits {
		bits[i] = binary.BigEndian.Uint16(hashed[2*i:]) % (8 * filterBlockBytes)
	}
	return bits
}

// Add puts a mark in the block.
func (b *FilterBlock) Add(markKey string) {
	for _, bit := range filterBits(markKey) {
		b[bit/8] |= 1 << (bit % 8)
	}
}

// Encode returns the value of the block's row.
func (b *FilterBlock) Encode() []byte { return EncodeData(b[:]) }

// FilterMayHave reports whether a mark may have been added to the block whose row has a given value.
// A row that is absent has no marks, and one that cannot be read may have any.
func FilterMayHave(value []byte, markKey string) bool {
	if value == nil {
		return false
	}
	block, err := DecodeData(value)
	if err != nil || len(block) != filterBlockBytes {
		return true
	}
	for _, bit := range filterBits(markKey) {
		if block[bit/8]&(1<<(bit%8)) == 0 {
			return false
		}
	}
	return true
}
