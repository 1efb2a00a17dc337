package rule

import (
	"cmp"
	"slices"
)

// OldestFirst returns a copy of groups in the order in which what stands in them was
// written: by time, and at one instant with what outranks or is greater last.
func (p *Policy) OldestFirst(groups []Group) []Group {
	return slices.SortedStableFunc(slices.Values(groups), func(first, second Group) int {
		a, b := first.Standing(), second.Standing()
		var bySharedSeq int
		if p.SeqAcrossSources {
			bySharedSeq = compareSeq(a.Seq, b.Seq)
		}
		return cmp.Or(first.Time.Compare(second.Time), p.rank(b.Source)-p.rank(a.Source), bySharedSeq, compare(*a, *b))
	})
}
