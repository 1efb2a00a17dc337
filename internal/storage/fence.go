package storage

import "bytes"

// Fence can be put before a stored value of format 1. The release of that format then takes the
// value for one of a later format. To this release it is the same value, so nobody who has it as a guard stops.
const Fence = "\x02\xffpaged\xff"

// Unfenced returns a stored value without any Fence.
func Unfenced(stored []byte) []byte { return bytes.TrimPrefix(stored, []byte(Fence)) }

// Accepts reports whether a guard is satisfied by the value that is stored for it.
func (r Row) Accepts(stored []byte) bool { return bytes.Equal(Unfenced(stored), r.Value) }
