package checkpoint

import (
	"encoding/binary"
	"slices"

	"github.com/lastword/lastword/internal/storage"
)

// Note is what a broker keeps beside the committed position of one partition, as JSON.
// Every replica reads every partition's note before each checkpoint, so it is kept small.
type Note struct {
	// Handler is the one that wrote it. One that takes over another's group has a series of its own.
	Handler string `json:"lastword_handler,omitempty"`

	// Name is that handler's present name, if it has been renamed.
	Name string `json:"lastword_name,omitempty"`

	// These are as in Partition.
	Origin  uint64 `json:"origin,omitempty"`
	Through uint64 `json:"through,omitempty"`

	Checkpoint []byte `json:"checkpoint,omitempty"` // see Pack

	// Shards has the checkpoints of the handler's shards after the first, if it has any.
	Shards [][]byte `json:"shards,omitempty"`
}

// OfShard returns the checkpoint of one of count shards, or zero if the note has none.
func (n *Note) OfShard(shard, count int) Checkpoint {
	switch {
	case shard == 0:
		return Unpack(n.Checkpoint)
	case len(n.Shards) == count-1:
		return Unpack(n.Shards[shard-1])
	}
	return Checkpoint{}
}

// LatestIn returns the Latest of the notes' copies for one of count shards.
func LatestIn(notes []Note, shard, count int) Checkpoint {
	copies := make([]Checkpoint, len(notes))
	for i := range notes {
		copies[i] = notes[i].OfShard(shard, count)
	}
	return Latest(copies...)
}

// SetOfShard is the inverse of OfShard. It drops the checkpoints of another number of shards.
func (n *Note) SetOfShard(shard, count int, c *Checkpoint) {
	if shard == 0 {
		n.Checkpoint = c.Pack()
		return
	}
	shards := make([][]byte, count-1) // copies of the note share the old list
	if len(n.Shards) == len(shards) {
		copy(shards, n.Shards)
	}
	shards[shard-1] = c.Pack()
	n.Shards = shards
}

// packedHead is followed by the nonces.
type packedHead struct {
	Number, Unrepeatable, RepairBegan uint64
	Token                             storage.Token
	ReapplyDue                        bool
	Diverted                          storage.ShardSet
}

// Pack encodes c without its positions, for a broker that has none or keeps them by partition.
func (c *Checkpoint) Pack() []byte {
	head := packedHead{c.Number, c.Unrepeatable, c.RepairBegan, c.Token, c.ReapplyDue, c.Diverted}
	packed, _ := binary.Append(nil, binary.BigEndian, head) // which fails only for a type of no fixed size
	for _, nonce := range c.Nonces {
		packed = binary.BigEndian.AppendUint32(packed, nonce)
	}
	return packed
}

// Unpack is the inverse of Pack. It returns zero for anything else.
func Unpack(packed []byte) Checkpoint {
	const nonceSize = 4
	var head packedHead
	size, err := binary.Decode(packed, binary.BigEndian, &head)
	if err != nil || (len(packed)-size)%nonceSize != 0 {
		return Checkpoint{}
	}
	c := Checkpoint{
		Number: head.Number, Unrepeatable: head.Unrepeatable, RepairBegan: head.RepairBegan,
		Token: head.Token, ReapplyDue: head.ReapplyDue, Diverted: head.Diverted,
	}
	for nonce := range slices.Chunk(packed[size:], nonceSize) {
		c.Nonces = append(c.Nonces, binary.BigEndian.Uint32(nonce))
	}
	return c
}
