package format

import "github.com/lastword/lastword/internal/rule"

// MaxShards is the most shards that a handler can have. Kafka must keep a checkpoint for each in a commit's metadata.
const MaxShards = 16

// ShardCount returns how many shards the handler has, which is at least one.
func (s *Schema) ShardCount() int { return max(s.Shards, 1) }

// ShardOf returns which of count shards has a key. For a message with no key, its ID decides.
//
// It is Lamping and Veach's jump consistent hash of FNV-1a, so a key leaves a shard
// only for one that a greater count adds. It is part of the stored format.
func ShardOf(key, id string, count int) int {
	if count <= 1 {
		return 0
	}
	if key == "" {
		key = rule.CanonicalID(id)
	}
	const fnvOffset, fnvPrime, multiplier = 14695981039346656037, 1099511628211, 2862933555777941757
	hash := uint64(fnvOffset)
	for i := range len(key) {
		hash = (hash ^ uint64(key[i])) * fnvPrime
	}

	var shard uint64
	for next := shard; next < uint64(count); {
		shard = next
		hash = hash*multiplier + 1
		next = ((shard + 1) << 31) / (hash>>33 + 1)
	}
	return int(shard)
}

// ShardOfCase returns which of count shards has a case.
func ShardOfCase(c *Case, count int) int {
	if c.Key == "" && c.Kind == KindInvalid && !c.HasID {
		return ShardOf(c.ID, "", count)
	}
	return ShardOf(c.Key, c.Contenders[0].ID, count)
}
