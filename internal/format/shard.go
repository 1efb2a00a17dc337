package format

import (
	"encoding/binary"

	"github.com/lastword/lastword/internal/digest"
	"github.com/lastword/lastword/internal/rule"
)

// MaxShards is the most shards that a handler can have. Kafka must keep a checkpoint for each in a commit's metadata.
const MaxShards = 16

// ShardCount returns how many shards the handler has, which is at least one.
func (s *Schema) ShardCount() int { return max(s.Shards, 1) }

// ShardOf returns which of count shards has a key. For a message with no key, its ID decides.
func ShardOf(key, id string, count int) int {
	if count <= 1 {
		return 0
	}
	if key == "" {
		key = MarkKey(rule.CanonicalID(id))
	}
	return ShardOfDigest(digest.Of(key), count)
}

// ShardOfDigest is ShardOf, given the digest of a key, or of the MarkKey of a message with no key.
// It is Lamping and Veach's jump consistent hash, so a key leaves a shard only for one that a greater count adds.
func ShardOfDigest(hashed rule.Digest, count int) int {
	const multiplier = 2862933555777941757
	hash := binary.BigEndian.Uint64(hashed[:])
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
