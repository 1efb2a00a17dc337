package overlay

import "hash/maphash"

// keyFilter is a Bloom filter of 8 MiB. It is wrong about three keys in a thousand
// at three million keys, and beyond that more often, which costs only lookups.
type keyFilter struct {
	seed  maphash.Seed
	words []uint64
}

func newKeyFilter() keyFilter {
	return keyFilter{seed: maphash.MakeSeed(), words: make([]uint64, 1<<20)}
}

// bitsOf returns a key's four bits, which share a word so that they cost one cache miss.
func (f keyFilter) bitsOf(key string) (word *uint64, mask uint64) {
	hash := maphash.String(f.seed, key)
	for range 4 {
		mask |= 1 << (hash % 64)
		hash /= 64
	}
	return &f.words[hash%uint64(len(f.words))], mask
}

func (f keyFilter) add(key string) {
	word, mask := f.bitsOf(key)
	*word |= mask
}

func (f keyFilter) mayHave(key string) bool {
	word, mask := f.bitsOf(key)
	return *word&mask == mask
}
