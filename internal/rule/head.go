package rule

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// MaxContenders is the most that a head holds, besides merged data.
const MaxContenders = 100

// Origin says where a contender came from. The numbers are stored.
type Origin uint8

// The origins.
const (
	Sent           Origin = 0 // a message
	Existing       Origin = 1 // a row of the service's database, with its data
	ExistingUnread Origin = 2 // such a row, whose data is not known
	Merged         Origin = 3 // data that a reviewer or a tie rule submitted
	Implied        Origin = 4 // a delete, for a record that a snapshot lacks; see also AsImpliedRemoval
)

// ExistingID stands in for the ID of a row that did not come as a message.
const ExistingID = "(existing)"

// Seq is an optional sequence number.
type Seq struct {
	N     int64
	Valid bool
}

// Contender is a message at a head's position.
type Contender struct {
	ID      string
	Source  string
	Seq     Seq
	Content Digest
	Origin  Origin
	Whole   Digest // the content of its message, if it is only a part of that

	// EarlyArrival is when it arrived, if that was more than SkewTolerance before its own time.
	EarlyArrival time.Time

	// Revisable is set if its ID may come again with another Seq, as a revision rather than a repeat.
	Revisable bool

	// The rule carries the remaining fields without reading them.
	Type    string
	Deleted bool
	Data    []byte
	DataRow string // where the data is, if not in Data
	Meta    string // as package metatext writes it

	// DataDropped is set if it had data, of which only Content is left: see dropped.go.
	DataDropped bool

	// Submitted is the time of a message whose Position is a version. It may be zero, and orders nothing.
	Submitted time.Time

	// Removed names the groups that a message removes under PerField, which its data cannot say.
	Removed []string

	// AnyCase is set for a row of CSV, whose columns are the record's fields in any letter case.
	AnyCase bool

	// Ignored has the paths in its data that are not content, so that they are none in a merge either.
	Ignored []string

	// WholeRow is set for an event of a change log, which removes under PerField each group that
	// it neither sets nor lists in Unchanged. The rule does read these two: see wholerow.go.
	WholeRow  bool
	Unchanged []string
}

// IgnoredIn returns the paths that any of some contenders ignores.
func IgnoredIn(contenders []Contender) (paths []string) {
	for i := range contenders {
		paths = append(paths, contenders[i].Ignored...)
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// IsExisting reports whether the contender is a row of the service's database.
func (c *Contender) IsExisting() bool { return c.Origin == Existing || c.Origin == ExistingUnread }

// IsSnapshotDelete reports whether a snapshot has implied the contender. Its source is then the partition.
func (c *Contender) IsSnapshotDelete() bool {
	return c.Origin == Implied && c.ID != ExistingID && !c.IsImpliedRemoval()
}

// IsSameMessage reports whether two contenders have one ID, and are not two revisions of it.
func (c *Contender) IsSameMessage(other *Contender) bool {
	areRevisions := (c.Revisable || other.Revisable) && c.Seq != other.Seq
	return SameID(c.ID, other.ID) && !areRevisions
}

// Head is a record's latest position and the messages there that nothing
// outranks. The zero Head is a record never seen.
type Head struct {
	Position
	Contenders []Contender // least first
	Stands     int         // index into Contenders
	Held       bool        // this instant follows Hold whatever the policy
	Settled    bool        // a tie rule has chosen what stands among these contenders
}

func headOf(at Position, only Contender) Head {
	return Head{Position: at, Contenders: []Contender{only}}
}

// Exists reports whether the record has been seen.
func (h *Head) Exists() bool { return len(h.Contenders) > 0 }

// Standing returns the contender whose content the record has.
func (h *Head) Standing() *Contender { return &h.Contenders[h.Stands] }

// Tied reports whether the contenders hold two or more contents.
func (h *Head) Tied() bool {
	for i := range h.Contenders {
		if h.Contenders[i].Content != h.Contenders[0].Content {
			return true
		}
	}
	return false
}

// isDisputed reports whether the head is tied, or a reviewer has decided what stands in it.
func (h *Head) isDisputed() bool { return h.Held || h.Tied() }

func (h *Head) message(m *Contender) *Contender {
	for i := range h.Contenders {
		if c := &h.Contenders[i]; c.IsSameMessage(m) && (c.Origin == Sent || c.Origin == Implied) {
			return c
		}
	}
	return nil
}

func (h *Head) overflows() bool {
	limit := MaxContenders
	if slices.ContainsFunc(h.Contenders, isMerged) {
		limit++
	}
	return len(h.Contenders) > limit
}

func isMerged(c Contender) bool { return c.Origin == Merged }

// Decided returns the head after a reviewer has chosen the content of a
// contender, or merged data, which replaces any from before.
func (h Head) Decided(chosen Contender) Head {
	if chosen.Origin == Merged {
		chosen.EarlyArrival = h.EarlyArrival() // its time comes from the same clock
		kept := slices.DeleteFunc(slices.Clone(h.Contenders), isMerged)
		at, _ := slices.BinarySearchFunc(kept, chosen, compare)
		h.Contenders = slices.Insert(kept, at, chosen)
	}
	h.Held = true
	h.Settled = false
	h.standGreatestWith(chosen.Content)
	return h
}

func (h *Head) standGreatestWith(content Digest) {
	for i := range h.Contenders {
		if h.Contenders[i].Content == content {
			h.Stands = i
		}
	}
}

// Past returns what counts at an instant of a record's history, given every
// version there in any order: the content that a reviewer chose, if chosen is not
// nil and a contender still has it, or else the greatest contender.
func (p *Policy) Past(versions []Contender, chosen *Contender) Contender {
	if chosen != nil && chosen.Origin == Merged {
		return *chosen
	}
	slices.SortFunc(versions, func(a, b Contender) int { // greatest first
		return cmp.Or(compare(b, a), slices.Compare(b.Content[:], a.Content[:]))
	})
	for i := 0; chosen != nil && i < len(versions); i++ {
		if c := &versions[i]; c.Content == chosen.Content && p.outranker(c, versions) == nil {
			return *c
		}
	}
	return versions[slices.IndexFunc(versions, func(c Contender) bool { return p.outranker(&c, versions) == nil })]
}

// join returns head with m among its contenders, less those that m displaces.
func (p *Policy) join(head Head, m *Message) Head {
	kept := make([]Contender, 0, len(head.Contenders)+1)
	for i := range head.Contenders {
		if !p.displaces(m, &head.Contenders[i]) {
			kept = append(kept, head.Contenders[i])
		}
	}
	at, _ := slices.BinarySearchFunc(kept, m.Contender, compare)
	head.Contenders = slices.Insert(kept, at, m.Contender)
	return head
}

// displaces reports whether m takes a contender's place: because it outranks it, or because
// the contender is a row of the service's database that an earlier run of m may have written.
func (p *Policy) displaces(m *Message, c *Contender) bool {
	if m.Revives && c.isWholeDelete() {
		return true // a reviewer has decided so
	}
	mayBeSame := c.Origin == ExistingUnread || (c.Origin == Existing && c.Content == m.Content)
	writtenByM := m.RanBefore && mayBeSame && (c.Source == "" || c.Source == m.Source)
	return writtenByM || p.outranks(&m.Contender, c)
}

// outranker returns one of the others that outranks c, or nil.
func (p *Policy) outranker(c *Contender, others []Contender) *Contender {
	for i := range others {
		if p.outranks(&others[i], c) {
			return &others[i]
		}
	}
	return nil
}

// outranks is a strict partial order, which is why the contenders of an
// instant do not depend on the order of arrival.
func (p *Policy) outranks(a, b *Contender) bool {
	if a.Origin == Merged || b.Origin == Merged {
		return false
	}
	if (a.Origin == Implied) != (b.Origin == Implied) {
		return b.Origin == Implied
	}
	if rankA, rankB := p.rank(a.Source), p.rank(b.Source); rankA != rankB {
		return rankA < rankB
	}
	sameScope := p.SeqAcrossSources || a.Source == b.Source
	return sameScope && a.Seq.Valid && b.Seq.Valid && a.Seq.N > b.Seq.N
}

func (p *Policy) rank(source string) int {
	if i := slices.Index(p.Prefer, source); i >= 0 {
		return i
	}
	return len(p.Prefer)
}

// compare is the total order that "greatest" refers to.
func compare(a, b Contender) int {
	if order := cmp.Or(strings.Compare(a.Source, b.Source), compareSeq(a.Seq, b.Seq)); order != 0 {
		return order
	}
	return strings.Compare(CanonicalID(a.ID), CanonicalID(b.ID))
}

func compareSeq(a, b Seq) int {
	switch {
	case a.Valid && b.Valid:
		return cmp.Compare(a.N, b.N)
	case a.Valid:
		return 1
	case b.Valid:
		return -1
	}
	return 0
}
