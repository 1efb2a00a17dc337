package state

import (
	"cmp"
	"context"

	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// CheckpointState is what a store holds of one queue's checkpoints.
type CheckpointState struct {
	Latest checkpoint.Checkpoint
	Loss   checkpoint.Loss
}

func decodeCheckpointState(values [][]byte) (CheckpointState, error) {
	latest, checkpointErr := format.DecodeCheckpoint(values[0])
	loss, lossErr := format.DecodeLoss(values[1])
	return CheckpointState{latest, loss}, cmp.Or(checkpointErr, lossErr)
}

// CheckpointState reads a queue's state without a lock. It returns storage.ErrEmptied as MayRun does.
func (ns *Namespace) CheckpointState(ctx context.Context, queue string) (CheckpointState, error) {
	values, err := ns.getVerified(ctx, format.CheckpointRef(queue), format.LossRef)
	if err != nil {
		return CheckpointState{}, err
	}
	return decodeCheckpointState(values)
}

// CheckpointWriter writes one queue's checkpoints, one at a time.
type CheckpointWriter struct {
	rows  *storage.Client // not shared, so that its one session releases what a failed Write has left locked
	queue string
}

// CheckpointWriter returns a writer for a queue.
func (ns *Namespace) CheckpointWriter(queue string) *CheckpointWriter {
	return &CheckpointWriter{rows: storage.NewClient(ns.Driver, ns.Location, ns.Guard), queue: queue}
}

// Write stores the checkpoint that next returns. When Write returns nil, that
// and all that the store confirmed earlier are on its disk.
func (w *CheckpointWriter) Write(
	ctx context.Context, next func(CheckpointState, storage.Token) (checkpoint.Checkpoint, error),
) error {
	ref := format.CheckpointRef(w.queue)
	change := func(values [][]byte, now storage.Token) ([]storage.Write, error) {
		stored, err := decodeCheckpointState(values)
		if err != nil {
			return nil, err
		}
		c, err := next(stored, now)
		if err != nil {
			return nil, err
		}
		return []storage.Write{storage.Set(ref, format.EncodeCheckpoint(&c))}, nil
	}
	return w.rows.Update(ctx, format.CheckpointLockPrefix+w.queue, []storage.Ref{ref, format.LossRef}, change)
}
