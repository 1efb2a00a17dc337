package replay

import (
	"iter"

	"github.com/lastword/lastword/internal/query"
	"github.com/lastword/lastword/internal/state"
)

// readFunc calls yield with what it reads from one shard, in byte order of key, until that returns false.
type readFunc[T any] func(q query.Reader, yield func(T) bool) error

// readMerged is read for all shards together. It stops at the first error of any, so what it has yielded has no gap.
func readMerged[T any](shards state.Shards, read readFunc[T], keyOf func(T) string, yield func(T) bool) (err error) {
	if len(shards) == 1 {
		return read(query.New(shards[0]), yield)
	}
	type stream struct {
		next  func() (T, bool)
		value T
		valid bool
	}
	streams := make([]stream, len(shards))
	for i, ns := range shards {
		next, stop := iter.Pull(func(yield func(T) bool) {
			if readErr := read(query.New(ns), yield); readErr != nil {
				err = state.InShard(i, len(shards), readErr)
			}
		})
		defer stop()
		streams[i].next = next
		streams[i].value, streams[i].valid = next()
		if err != nil {
			return err
		}
	}
	for err == nil {
		var first *stream
		for i := range streams {
			if s := &streams[i]; s.valid && (first == nil || keyOf(s.value) < keyOf(first.value)) {
				first = s
			}
		}
		if first == nil || !yield(first.value) {
			return nil
		}
		first.value, first.valid = first.next()
	}
	return err
}
