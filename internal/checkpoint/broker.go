package checkpoint

import (
	"context"
	"errors"

	"github.com/lastword/lastword/bus"
)

var (
	// ErrOvertaken means that another replica has saved a checkpoint meanwhile.
	ErrOvertaken = errors.New("another replica has saved a checkpoint")

	// ErrReplaced means that the consumer was deleted and made again. An acknowledgement
	// of one of the old consumer's messages could remove a different message from the new.
	ErrReplaced = errors.New("the consumer has been deleted and made again")
)

// QueueEnded is an error of a queue that no retry will cure.
type QueueEnded struct{ Err error }

func (e *QueueEnded) Error() string { return e.Err.Error() }
func (e *QueueEnded) Unwrap() error { return e.Err }

// Witness keeps a copy of the latest checkpoint of one series, outside the store.
// Two calls of one method do not overlap, but LoadCheckpoint may be called during any other.
type Witness interface {
	// LoadCheckpoint returns zeros if there is none.
	LoadCheckpoint(ctx context.Context) (c Checkpoint, revision uint64, err error)

	// SaveCheckpoint replaces the copy that had the given revision, or returns ErrOvertaken.
	// A witness that cannot compare revisions keeps several copies, and loads their Latest.
	SaveCheckpoint(ctx context.Context, c Checkpoint, revision uint64) error
}

// Keeper is embedded in a bus.Sender that can keep the checkpoints of a handler with no queue.
// It has no exported method, so a public type can embed it, through an unexported alias, unseen.
type Keeper struct {
	newWitness *func(series string) Witness // a pointer, so that the embedding type stays comparable
}

// NewKeeper returns a Keeper for which WitnessOf calls newWitness.
func NewKeeper(newWitness func(series string) Witness) Keeper { return Keeper{&newWitness} }

func (k Keeper) witnessOf(series string) Witness { return (*k.newWitness)(series) }

// WitnessOf returns the witness of a series of checkpoints, or nil if sender embeds no Keeper.
// A series is named after its handler, followed by a dot and the Name of its Queue if it has one.
// storage.ShardNamespace gives that of a shard.
func WitnessOf(sender bus.Sender, series string) Witness {
	if keeper, ok := sender.(interface{ witnessOf(string) Witness }); ok {
		return keeper.witnessOf(series)
	}
	return nil
}

// QueueWitness is a bus.Subscription that keeps its queue's checkpoints.
// Unless it is also a Queue, a loss is noticed, and cannot be repaired.
type QueueWitness interface {
	Witness

	// Name is the same for all the replicas that share the queue, and is not empty.
	Name() string
}

// ShardKeeper is a QueueWitness that also keeps a series for each further shard of its handler. Its own is shard 0's.
type ShardKeeper interface {
	// WitnessOfShard is called once for each. The calls of different shards' witnesses may overlap.
	WitnessOfShard(shard, count int) Witness
}

// Queue is a bus.Subscription on a stream that numbers and keeps its messages.
// Holds and Reread may be called at any time. Calls of Progress do not overlap.
type Queue interface {
	QueueWitness

	// Progress asks the broker. Its error is a *QueueEnded if the consumer is gone, or has been replaced.
	Progress(ctx context.Context) (Progress, error)

	// Holds reports whether the stream still has every message of a range.
	Holds(ctx context.Context, r Range) (bool, error)

	// Reread calls use, in order, with the messages of a range that the stream has and that are for this queue.
	Reread(ctx context.Context, r Range, use func(position uint64, e bus.Envelope) error) error
}

// Progress is how far the broker says that a queue has come.
type Progress struct {
	Position

	// Delivered is the last position that any replica has been given.
	Delivered uint64

	// BeforeFirst is the position before the first that the stream ever gave out.
	BeforeFirst uint64

	// NeverSkips is set if a new consumer gets every unacknowledged message, as in a work queue.
	NeverSkips bool

	// Partitions is empty if the stream has none. See ProgressOf.
	Partitions []Partition

	// Notes are those that were committed with the partitions' floors.
	Notes []Note
}

// HasBegun is false if there is no stream, or the broker has no place in it yet.
func (p *Progress) HasBegun() bool { return p.Position != (Position{}) || p.Delivered > 0 }
