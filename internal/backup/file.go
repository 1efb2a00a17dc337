package backup

import (
	"errors"
	"fmt"
	"time"

	"github.com/lastword/lastword/internal/storage"
)

// A file is a line of text with its version, a DEFLATE stream of entries, and the SHA-256 of both.
const (
	magic   = "lastword backup "
	version = 1
)

// Each entry is a kind, a number and two strings.
const (
	headEntry   = 0xf0 // the time, the handler, the stored format of the writer unless that is 1
	intentEntry = 0xf1 // the lock, its intent
	endEntry    = 0xf2 // the last token
	shardEntry  = 0xf3 // what follows is of the next shard
	// Any other kind is a table, and the entry its row's Since, key and value.
)

// Summary is what a file says besides its rows.
type Summary struct {
	Handler   string // its origin: see state.Namespace
	Taken     time.Time
	Shards    int
	Rows      int
	LastToken storage.Token

	// ByFormat1 is set if that release wrote the file, and so left out any tables that it does not know.
	ByFormat1 bool
}

// Visitor is a storage.Visitor that is shown a handler's shards, one after another.
type Visitor interface {
	storage.Visitor

	// NextShard is called before each shard but the first.
	NextShard() error
}

// ErrBad is the cause of every refusal of a file.
var ErrBad = errors.New("the backup cannot be restored")

// Bad returns ErrBad with a reason.
func Bad(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrBad, fmt.Errorf(format, args...))
}
