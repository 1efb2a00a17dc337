package storage

import "context"

// The interfaces in this file are optional. A caller finds them by a type assertion on the Driver.

// Scrubber is a Driver that can clear its files of what has been deleted.
type Scrubber interface {
	Scrub(ctx context.Context) error
}

// ConcurrentTransactor is a Driver in which a transaction can still commit after its Guard row has been changed.
type ConcurrentTransactor interface {
	// AwaitTransactions returns when those that had begun in a namespace have ended.
	AwaitTransactions(ctx context.Context, namespace string) error
}

// Volatile is a Driver whose data ends with its process, so that starting empty is no loss.
type Volatile interface{ Volatile() }

// TableGuard is a Driver whose tables can vanish one at a time, as Redis's keys can.
// When one has, its Check and Exchange fail with ErrBehind until the loss is accepted.
type TableGuard interface {
	// AcceptLostTables lets a namespace be used again, and in the same atomic step writes the
	// row that note returns. It does nothing if no table has vanished.
	AcceptLostTables(ctx context.Context, namespace string, note LossNote) error
}

// LossNote is given the names of vanished tables, and returns a row that keeps the loss on record. The
// row's table must be neither ordered nor expiring. It may call Get, and no batch can run meanwhile.
type LossNote func(lost []string) (Row, error)
