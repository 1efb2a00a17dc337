// Package subject matches NATS subjects, in which "*" stands for one token and
// a final ">" for one or more.
package subject

import (
	"slices"
	"strings"
)

// Overlaps reports whether some subject matches both s and one of the filters.
// No filters match everything.
func Overlaps(s string, filters []string) bool {
	return len(filters) == 0 || slices.ContainsFunc(filters, func(filter string) bool { return overlap(s, filter) })
}

func overlap(a, b string) bool {
	firstA, restA, moreA := strings.Cut(a, ".")
	firstB, restB, moreB := strings.Cut(b, ".")
	switch {
	case firstA == ">" || firstB == ">":
		return true
	case firstA != firstB && firstA != "*" && firstB != "*", moreA != moreB:
		return false
	}
	return !moreA || overlap(restA, restB)
}
