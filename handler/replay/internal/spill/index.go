package spill

import (
	"bufio"
	"encoding/binary"
	"hash/maphash"
	"io"
)

// A slot has the hash of a key, which is never zero, and the offset of its entry in the log.
// A bucket's slots are filled from the front.
const (
	slotBytes   = 16
	bucketBytes = 64 * slotBytes
)

// index is a hash table in a file. The first bits of a hash choose its bucket.
// When a bucket is full, all of them are split in two.
type index struct {
	file    *tempFile
	bits    int
	seed    maphash.Seed
	entryAt func(offset int64) (Entry, error)
	bucket  [bucketBytes]byte // the one that was read last
}

func newIndex(entryAt func(offset int64) (Entry, error)) (*index, error) {
	file, err := newTempFile()
	if err != nil {
		return nil, err
	}
	return &index{file: file, seed: maphash.MakeSeed(), entryAt: entryAt}, file.Truncate(bucketBytes)
}

func (x *index) hash(key string) uint64 { return maphash.String(x.seed, key) | 1 }

const bucketIsFull = -1

// find returns where in the file a key's slot is, with its entry. If it has none, it returns where a free one is.
func (x *index) find(key string) (position int64, entry Entry, found bool, err error) {
	hash := x.hash(key)
	start := int64(hash>>(64-x.bits)) * bucketBytes
	if _, err := x.file.ReadAt(x.bucket[:], start); err != nil {
		return 0, Entry{}, false, err
	}
	for at := 0; at < bucketBytes; at += slotBytes {
		position = start + int64(at)
		switch binary.LittleEndian.Uint64(x.bucket[at:]) {
		case 0:
			return position, Entry{}, false, nil
		case hash:
			entry, err = x.entryAt(int64(binary.LittleEndian.Uint64(x.bucket[at+8:])))
			if err != nil || entry.Key == key {
				return position, entry, err == nil, err
			}
		}
	}
	return bucketIsFull, Entry{}, false, nil
}

func (x *index) get(key string) (entry Entry, found bool, err error) {
	_, entry, found, err = x.find(key)
	return entry, found, err
}

func (x *index) set(key string, offset int64) error {
	for {
		position, _, _, err := x.find(key)
		if err != nil {
			return err
		}
		if position != bucketIsFull {
			slot := binary.LittleEndian.AppendUint64(x.bucket[:0], x.hash(key))
			_, err = x.file.WriteAt(binary.LittleEndian.AppendUint64(slot, uint64(offset)), position)
			return err
		}
		if err := x.split(); err != nil {
			return err
		}
	}
}

// split copies the table to a file with twice the buckets.
func (x *index) split() (err error) {
	old := x.file
	larger, err := newTempFile()
	if err != nil {
		return err
	}
	defer old.discard()
	x.file = larger

	// The system caches a file in pieces as large as the writes that made it, and later small writes pay for whole pieces.
	const pageBytes = 4 << 10
	out := bufio.NewWriterSize(larger, pageBytes)
	in := bufio.NewReaderSize(io.NewSectionReader(old, 0, bucketBytes<<x.bits), 64<<10)
	var halves [2 * bucketBytes]byte
	for range 1 << x.bits {
		if _, err := io.ReadFull(in, x.bucket[:]); err != nil {
			return err
		}
		clear(halves[:])
		next := [2]int{0, bucketBytes}
		for at := 0; at < bucketBytes; at += slotBytes {
			if hash := binary.LittleEndian.Uint64(x.bucket[at:]); hash != 0 {
				half := hash >> (63 - x.bits) & 1
				next[half] += copy(halves[next[half]:], x.bucket[at:at+slotBytes])
			}
		}
		_, _ = out.Write(halves[:]) // Flush reports any error
	}
	x.bits++
	return out.Flush()
}
