package storage

import (
	"strconv"
	"strings"
)

// ShardSet has a bit for each shard that is in it.
type ShardSet uint16

// OnlyShard returns the set of one shard.
func OnlyShard(shard int) ShardSet { return 1 << shard }

// AllShards returns the set of all of count shards.
func AllShards(count int) ShardSet { return OnlyShard(count) - 1 }

// Has reports whether a shard is in the set.
func (s ShardSet) Has(shard int) bool { return s&OnlyShard(shard) != 0 }

// String gives the shards' numbers, as in "0 and 2".
func (s ShardSet) String() string {
	var numbers []string
	for shard := 0; s>>shard != 0; shard++ {
		if s.Has(shard) {
			numbers = append(numbers, strconv.Itoa(shard))
		}
	}
	return strings.Join(numbers, " and ")
}
