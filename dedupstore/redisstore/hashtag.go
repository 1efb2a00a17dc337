package redisstore

import (
	"strconv"

	"github.com/lastword/lastword/internal/storage"
)

// slotCount is how many hash slots a Redis Cluster has.
const slotCount = 16384

// hashTag returns what goes between the braces of a namespace's keys. That is its name, and for
// a shard other than the first, the lowest suffix that puts it in the slot that it should have.
func hashTag(namespace string) string {
	first, shard, count := storage.SplitShardNamespace(namespace)
	if shard == 0 {
		return namespace
	}
	want := slotOfShard(int(crc16(0, first))%slotCount, shard, count)
	start := crc16(0, namespace+".")
	for suffix := 0; ; suffix++ {
		if text := strconv.Itoa(suffix); int(crc16(start, text))%slotCount == want {
			return namespace + "." + text
		}
	}
}

// slotOfShard cuts the slots into count ranges, as redis-cli does for that many nodes. The shards take
// the ranges in turn, starting from the first shard's, and each has about the same place in its own.
func slotOfShard(firstSlot, shard, count int) int {
	startOf := func(part int) int { return (part*slotCount + count/2) / count }
	part := 0
	for startOf(part+1) <= firstSlot {
		part++
	}
	const margin = 2 // since other tools round the ranges differently
	offset := max(min(firstSlot-startOf(part), slotCount/count-1-margin), margin)
	return (startOf((part+shard)%count) + offset) % slotCount
}

// crc16 continues the checksum, CRC-16/XMODEM, from which Redis Cluster takes a key's slot.
func crc16(sum uint16, text string) uint16 {
	const polynomial = 0x1021
	for i := range len(text) {
		sum ^= uint16(text[i]) << 8
		for range 8 {
			sum = sum<<1 ^ polynomial*(sum>>15)
		}
	}
	return sum
}
