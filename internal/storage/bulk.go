package storage

import (
	"context"
	"errors"
	"iter"
)

// ErrContended refuses a bulk write to a namespace that somebody else has used.
var ErrContended = errors.New("another process is writing to the handler's state")

// BulkWriter is a Driver in which scattered rows cost far less to write many at a time and in order.
// It is optional: a caller finds it by a type assertion.
type BulkWriter interface {
	BeginBulk(ctx context.Context) (Bulk, error)
}

// Bulk writes rows that its caller has worked out from what it read, without locks, since BeginBulk.
// In place of locks, it checks that nobody else has come between.
type Bulk interface {
	// Write stores all the writes or none. guards has the Batch.Guard, which may be zero, of each namespace that
	// the writes depend on. The error is ErrContended if a guard fails, or if one of those namespaces has a lock that
	// is held or has an intent, or since BeginBulk has had another's Write or a batch with a write that is not Advisory.
	//
	// All other writers of the store wait meanwhile. shared says that it has some, so that writes should be kept short.
	// It then refuses one that isLong, with ErrContended.
	Write(ctx context.Context, guards map[string]Row, writes iter.Seq2[BulkWrite, error], isLong bool) (shared bool, err error)

	// Close gives back the room on the disk that the writes needed, as far as it can.
	Close(ctx context.Context)
}

// BulkWrite is a Write with its namespace.
type BulkWrite struct {
	Namespace string
	Write
}
