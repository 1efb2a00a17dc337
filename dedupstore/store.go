// Package dedupstore defines the store in which handlers keep their locks,
// marks, heads and cases. Get one from a package below it:
//
//   - sqlitestore: a file, shared by any number of processes on one host.
//   - redisstore: Redis, shared by replicas on any host.
//   - pgstore: PostgreSQL, likewise.
//   - memstore: memory, for tests.
//
// sqlitestore and pgstore also make a [TxStore], for transactional handlers.
//
// Any number of handlers may share a store. Each has state of its own, under
// its name.
package dedupstore

import (
	"github.com/lastword/lastword/internal/storage"
)

// Store is an opaque handle to a store. It is safe for concurrent use.
type Store storage.Handle

// Faults of a store that stop a handler. It waits out any other.
var (
	// ErrUnsafe means that the store is set to discard data, as Redis is with
	// an eviction policy.
	ErrUnsafe = storage.ErrUnsafe

	// ErrEmptied means that a running handler's state has vanished. Carrying on
	// would repeat old messages and let them overwrite newer ones.
	ErrEmptied = storage.ErrEmptied

	// ErrBehind means that the store has lost what was acknowledged, and that the
	// stream cannot safely make up for it. The error names the command that lets the handler go on.
	ErrBehind = storage.ErrBehind

	// ErrVersion means that a stored value is damaged, or was written by a
	// later version of Lastword.
	ErrVersion = storage.ErrVersion

	// ErrClosed means that Close has been called.
	ErrClosed = storage.ErrClosed
)

// Close releases what the store opened. It leaves alone a client that the
// caller supplied. Stop the store's handlers first.
func (s *Store) Close() error {
	return (*storage.Handle)(s).Driver().Close()
}
