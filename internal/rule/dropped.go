package rule

import "slices"

// Under Policy.DigestOnly a head keeps its contenders' data only while they are tied. The rule itself needs none.

// WithoutData returns a copy of the head whose contenders have only the digests of their data.
func (h Head) WithoutData() Head {
	h.Contenders = slices.Clone(h.Contenders)
	for i := range h.Contenders {
		if c := &h.Contenders[i]; len(c.Data) > 0 || c.DataRow != "" {
			c.Data = nil
			c.DataRow = ""
			c.DataDropped = true
		}
	}
	return h
}

// RestoreData gives another contender's data to those that have its content, and have had their own dropped.
// It reports whether there were any. Copies of the head stay as they were.
func (h *Head) RestoreData(from *Contender) (restored bool) {
	canRestore := func(c Contender) bool { return c.DataDropped && c.Content == from.Content }
	if len(from.Data) == 0 || !slices.ContainsFunc(h.Contenders, canRestore) {
		return false
	}
	h.Contenders = slices.Clone(h.Contenders)
	for i := range h.Contenders {
		if c := &h.Contenders[i]; canRestore(*c) {
			c.Data = from.Data
			c.DataDropped = false
		}
	}
	return true
}

// LacksData reports whether the data of what stands in the head has been dropped.
func (h *Head) LacksData() bool { return h.Exists() && h.Standing().DataDropped }
