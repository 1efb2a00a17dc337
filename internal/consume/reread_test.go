package consume_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/task"
	"github.com/lastword/lastword/internal/testing/statetest"
)

// sparseQueue is a stream that has kept only one position in each million.
type sparseQueue struct {
	*fixture
	reads int
}

const gap = 1_000_000

func (*sparseQueue) Name() string { return "sparse" }

func (*sparseQueue) Progress(context.Context) (checkpoint.Progress, error) {
	return checkpoint.Progress{}, nil
}

func (*sparseQueue) Holds(context.Context, checkpoint.Range) (bool, error) { return true, nil }

func (q *sparseQueue) Reread(_ context.Context, r checkpoint.Range, use func(uint64, bus.Envelope) error) error {
	q.reads++
	for position := (r.After/gap + 1) * gap; position <= r.Through; position += gap {
		id := fmt.Sprint(r.Partition.Number, "-", position)
		if err := use(position, statetest.Message(id, id, 1, "1").Envelope("in")); err != nil {
			return err
		}
	}
	return nil
}

func TestRereadSavesItsProgressByMessagesAndNotByPositions(t *testing.T) {
	test(t, func(t *testing.T, f *fixture) {
		const messages = 5002 // a little more than a chunk
		lost := checkpoint.Checkpoint{Partitions: []checkpoint.Partition{
			{ID: checkpoint.PartitionID{Topic: "t", Number: 0}, Floor: gap, Through: 3 * gap},
			{ID: checkpoint.PartitionID{Topic: "t", Number: 1}, Through: (messages - 2) * gap},
		}}.Append(1, new(checkpoint.Loss))
		sums := checkpoint.ProgressOf(lost.Partitions)
		lost.Floor = sums.Floor
		lost.Reread = checkpoint.Reread{Through: sums.Delivered, Token: 1, Blocking: true}
		row := storage.Set(format.CheckpointRef("sparse"), format.EncodeCheckpoint(&lost))
		statetest.Must(t, f.Namespace.Rows.Write(t.Context(), row))

		queue := &sparseQueue{fixture: f}
		acks := f.handler.NewAcknowledger(queue, nil, "", func() {})
		statetest.Must(t, acks.Check(t.Context()))
		stopAcks := acks.Start(task.NewSubmitter(t.Context(), task.FromBroker), func() {})
		f.stop = func() { statetest.Must(t, stopAcks()) }
		statetest.Must(t, acks.Reread(t.Context()))

		statetest.Equal(t, "messages that have run", len(slices.Compact(slices.Sorted(slices.Values(f.runs.Take())))), messages)
		statetest.Equal(t, "reads", queue.reads, 3)
		statetest.Equal(t, "is still repairing", acks.IsRepairing(), false)
	})
}
