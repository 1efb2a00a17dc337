package engine

import (
	"slices"
	"sync"
)

// registry is a list that members join and leave. It is safe for concurrent use.
type registry[T comparable] struct {
	mu      sync.Mutex
	members []T // replaced, never modified, so that all need not copy it
}

func (r *registry[T]) add(member T) (remove func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.members = append(slices.Clip(r.members), member)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.members = slices.DeleteFunc(slices.Clone(r.members), func(other T) bool { return other == member })
	}
}

// all returns the present members, in a slice that must not be modified.
func (r *registry[T]) all() []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.members
}
