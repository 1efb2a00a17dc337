package storage

import (
	"strconv"
	"strings"
)

// ShardNamespace returns the namespace of one of a handler's shards, counting from zero. That of shard 0
// is first. The others have the count in their names, so that two numbers of shards can exist side by side.
func ShardNamespace(first string, shard, count int) string {
	if shard == 0 {
		return first
	}
	return first + "." + strconv.Itoa(shard) + "of" + strconv.Itoa(count)
}

// SplitShardNamespace undoes ShardNamespace, for a store that places shards apart.
// For shard 0, whose namespace does not show a count, both numbers are zero.
func SplitShardNamespace(namespace string) (first string, shard, count int) {
	first, suffix, _ := strings.Cut(namespace, ".")
	shardText, countText, _ := strings.Cut(suffix, "of")
	shard, _ = strconv.Atoi(shardText)
	count, _ = strconv.Atoi(countText)
	if shard < 1 || shard >= count {
		return namespace, 0, 0
	}
	return first, shard, count
}
