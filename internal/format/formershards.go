package format

import (
	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/storage"
)

// FormerShardsRef names the row of shard 0 with the checkpoints from before a change in the number of shards.
var FormerShardsRef = storage.Ref{Table: metaTable, Key: "former shards"}

// EncodeFormerShards returns the value of the row at FormerShardsRef, which is nil for an empty list.
func EncodeFormerShards(list []checkpoint.Former) []byte {
	if len(list) == 0 {
		return nil
	}
	e := newEncoder(256 * len(list))
	e.count(len(list))
	for _, former := range list {
		e.string(former.Queue)
		e.uint(uint64(former.Shard))
		e.uint(uint64(former.Count))
		e.checkpoint(&former.Stored)
		e.checkpoint(&former.Confirmed)
	}
	return e.out
}

// DecodeFormerShards reads the row at FormerShardsRef, which may be absent. One that is damaged counts as absent.
func DecodeFormerShards(value []byte) ([]checkpoint.Former, error) {
	list, err := decodeFormerShards(value)
	if IsDamage(err) {
		return nil, nil
	}
	return list, err
}

func decodeFormerShards(value []byte) ([]checkpoint.Former, error) {
	if value == nil {
		return nil, nil
	}
	d := newDecoder("the checkpoints of former shards", value)
	list := make([]checkpoint.Former, d.count())
	for i := range list {
		list[i] = checkpoint.Former{
			Queue: d.string(), Shard: int(d.uint()), Count: int(d.uint()), Stored: d.checkpoint(), Confirmed: d.checkpoint(),
		}
	}
	return list, d.finish()
}
