package rule

import (
	"cmp"
	"slices"
)

// SortContenders puts contenders in the order that a head has them.
func SortContenders(contenders []Contender) { slices.SortStableFunc(contenders, compare) }

// AsImpliedRemoval returns an update of a whole record as it counts, after a migration to fields, in the fields
// that it lacks. It keeps out older messages, and any other at its own instant outranks it.
func (c Contender) AsImpliedRemoval() Contender {
	c.Whole = cmp.Or(c.Whole, c.Content)
	c.Origin = Implied
	return c.AsRemoval()
}

// IsImpliedRemoval reports whether AsImpliedRemoval has made the contender.
func (c *Contender) IsImpliedRemoval() bool {
	return c.Origin == Implied && c.Whole != Digest{} && c.Whole != DeletedContent
}
