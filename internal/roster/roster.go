// Package roster is a set for things that every message enters and leaves, and
// that is rarely looked through. A map's hashing shows in that profile.
package roster

import "iter"

// Roster is a set of pointers. The zero Roster is empty. It is not safe for
// concurrent use.
type Roster[T any] struct {
	members []*T
	vacant  []Place
}

// Place is where a member is.
type Place int32

// Add returns the place to remove the member from.
func (r *Roster[T]) Add(member *T) Place {
	if len(r.vacant) == 0 {
		r.members = append(r.members, member)
		return Place(len(r.members) - 1)
	}
	place := r.vacant[len(r.vacant)-1]
	r.members[place], r.vacant = member, r.vacant[:len(r.vacant)-1]
	return place
}

// Remove does nothing if the member has been removed already.
func (r *Roster[T]) Remove(member *T, place Place) {
	if r.members[place] == member {
		r.members[place], r.vacant = nil, append(r.vacant, place)
	}
}

// Len returns the number of members.
func (r *Roster[T]) Len() int { return len(r.members) - len(r.vacant) }

// All yields the members.
func (r *Roster[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for _, member := range r.members {
			if member != nil && !yield(member) {
				return
			}
		}
	}
}
