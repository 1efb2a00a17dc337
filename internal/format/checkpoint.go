package format

import (
	"cmp"

	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/storage"
)

const checkpointKeyPrefix = "checkpoint "

// CheckpointRef names the row with a queue's latest checkpoint. Work that has no queue is under "".
func CheckpointRef(queue string) storage.Ref {
	return storage.Ref{Table: metaTable, Key: checkpointKeyPrefix + queue}
}

// EncodeCheckpoint returns the value of the row at a CheckpointRef.
func EncodeCheckpoint(c *checkpoint.Checkpoint) []byte {
	e := newEncoder(64 + 4*len(c.Nonces))
	e.checkpoint(c)
	return e.out
}

func (e *encoder) checkpoint(c *checkpoint.Checkpoint) {
	e.flags(c.Reread.AfterLoss, c.Reread.StateOnly, c.Reread.Blocking, c.ReapplyDue, len(c.Partitions) > 0, c.Inherited,
		c.Reread.OfDiverted, c.Diverted != 0)
	e.uint(c.Number)
	e.uint(uint64(c.Token))
	e.uint(c.Unrepeatable)
	e.uint(c.RepairBegan)
	e.uint(c.Origin)
	e.uint(c.Floor)
	e.uint(c.Reread.Through)
	e.uint(uint64(c.Reread.Token))
	e.int(c.StreamCreated)
	e.int(c.ConsumerCreated)
	e.count(len(c.Nonces))
	for _, nonce := range c.Nonces {
		e.uint32(nonce)
	}
	if len(c.Partitions) > 0 {
		e.partitions(c.Partitions)
	}
	if c.Diverted != 0 {
		e.uint(uint64(c.Diverted))
		e.uint(uint64(c.LostDiverted))
	}
}

// partitions leaves out a topic that is the same as the one before.
func (e *encoder) partitions(list []checkpoint.Partition) {
	e.count(len(list))
	for i, p := range list {
		if i > 0 && p.ID.Topic == list[i-1].ID.Topic {
			e.string("")
		} else {
			e.string(p.ID.Topic)
		}
		e.int(int64(p.ID.Number))
		e.uint(p.Origin)
		e.uint(p.Floor)
		e.uint(p.Through)
	}
}

func (d *decoder) partitions() []checkpoint.Partition {
	list := make([]checkpoint.Partition, d.count())
	var topic string
	for i := range list {
		topic = cmp.Or(d.string(), topic)
		id := checkpoint.PartitionID{Topic: topic, Number: int32(d.int())}
		list[i] = checkpoint.Partition{ID: id, Origin: d.uint(), Floor: d.uint(), Through: d.uint()}
	}
	return list
}

// DecodeCheckpoint reads the row at a CheckpointRef, which may be absent.
// One that is damaged counts as absent, and so as a loss of data that an operator can accept.
func DecodeCheckpoint(value []byte) (checkpoint.Checkpoint, error) {
	c, err := decodeCheckpoint(value)
	if IsDamage(err) {
		return checkpoint.Checkpoint{}, nil
	}
	return c, err
}

func decodeCheckpoint(value []byte) (checkpoint.Checkpoint, error) {
	if value == nil {
		return checkpoint.Checkpoint{}, nil
	}
	d := newDecoder("a checkpoint", value)
	c := d.checkpoint()
	return c, d.finish()
}

func (d *decoder) checkpoint() (c checkpoint.Checkpoint) {
	var hasPartitions, hasDiverted bool
	d.flags(&c.Reread.AfterLoss, &c.Reread.StateOnly, &c.Reread.Blocking, &c.ReapplyDue, &hasPartitions, &c.Inherited,
		&c.Reread.OfDiverted, &hasDiverted)
	c.Number = d.uint()
	c.Token = storage.Token(d.uint())
	c.Unrepeatable = d.uint()
	c.RepairBegan = d.uint()
	c.Origin = d.uint()
	c.Floor = d.uint()
	c.Reread.Through = d.uint()
	c.Reread.Token = storage.Token(d.uint())
	c.StreamCreated = d.int()
	c.ConsumerCreated = d.int()
	c.Nonces = make([]uint32, d.count())
	for i := range c.Nonces {
		c.Nonces[i] = d.uint32()
	}
	if hasPartitions {
		c.Partitions = d.partitions()
	}
	if hasDiverted {
		c.Diverted = storage.ShardSet(d.uint())
		c.LostDiverted = storage.ShardSet(d.uint())
	}
	return c
}

// EncodeLoss returns the value of the row at LossRef.
func EncodeLoss(loss *checkpoint.Loss) []byte {
	e := newEncoder(40 + len(loss.Refusal))
	e.flags(loss.Reset, loss.RecordsLost, loss.TablesLost, loss.Resharded)
	e.uint(uint64(loss.Salt))
	e.string(loss.Refusal)
	for _, token := range tokensOf(loss) {
		e.uint(uint64(*token))
	}
	e.int(loss.SweptBefore)
	return e.out
}

// DecodeLoss reads the row at LossRef, which may be absent.
// One that is damaged may have held a refusal, and counts as one.
func DecodeLoss(value []byte) (checkpoint.Loss, error) {
	loss, err := decodeLoss(value)
	if IsDamage(err) {
		return checkpoint.Loss{Refusal: err.Error()}, nil
	}
	return loss, err
}

func decodeLoss(value []byte) (checkpoint.Loss, error) {
	var loss checkpoint.Loss
	if value == nil {
		return loss, nil
	}
	d := newDecoder("the record of lost data", value)
	d.flags(&loss.Reset, &loss.RecordsLost, &loss.TablesLost, &loss.Resharded)
	loss.Salt = uint32(d.uint())
	loss.Refusal = d.string()
	for _, token := range tokensOf(&loss) {
		*token = storage.Token(d.uint())
	}
	loss.SweptBefore = d.int()
	return loss, d.finish()
}

// tokensOf lists a loss's tokens in their stored order.
func tokensOf(loss *checkpoint.Loss) []*storage.Token {
	return []*storage.Token{&loss.RefusedAt, &loss.AcceptedBefore, &loss.RestoredAt, &loss.TablesLostAt}
}
