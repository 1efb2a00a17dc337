package rule

import (
	"cmp"
	"slices"
	"strings"
)

// MaxGroups is the most groups of fields that a message or a record has.
const MaxGroups = 1000

// Granularity says what the last writer wins. The zero value is the whole record.
type Granularity struct {
	// PerField makes each field of the data a group, unless GroupOf puts it in a named one.
	PerField     bool
	GroupOf      map[string]string
	NullIsAbsent bool

	// Parents are the objects whose members are fields of their own, since a group has a path through them.
	Parents map[string]bool

	// StructFields names the fields of the struct that encoding/json decodes a type of message
	// into, which says whether two names are one field to the handler. It may be nil, and is not stored.
	StructFields func(messageType string) []string
}

// Part is what a message says of one group. Its data is a JSON object of that group's
// fields. A part with no data removes the group, as a delete would.
type Part struct {
	Group   string
	Content Digest
	Data    []byte
}

// Group is the head of some of a record's fields. Its name is never empty.
type Group struct {
	Name string
	Head
}

// Record is all the heads of a key.
//
// Under PerField, Head holds only deletes. A group that is first seen later
// starts from it, which is how a delete counts for those too.
type Record struct {
	Head   Head
	Groups []Group // in order of name

	// RevivedAt is the latest position at which a reviewer has overruled a final delete. No delete up to it is final.
	RevivedAt Position

	Floor Floor
}

// GroupRuling is a ruling on one group. It has no verdict if the message leaves the group alone.
type GroupRuling struct {
	Name string
	Ruling
}

// Exists reports whether the record has been seen.
func (r *Record) Exists() bool { return r.Head.Exists() || len(r.Groups) > 0 }

// HasData reports whether a group has been seen, and has not since been removed.
func (r *Record) HasData(group string) bool {
	i, found := r.search(group)
	return found && !r.Groups[i].Standing().Deleted
}

// Find returns the head of a group. For "", and for a group that has not been seen, that is Head.
func (r *Record) Find(group string) Head {
	if i, found := r.search(group); found {
		return r.Groups[i].Head
	}
	return r.Head
}

// message returns the contender that is the same message as m, or nil, and the position of its head.
func (r *Record) message(m *Contender) (*Contender, Position) {
	head := &r.Head
	sent := head.message(m)
	for i := 0; i < len(r.Groups) && sent == nil; i++ {
		head = &r.Groups[i].Head
		sent = head.message(m)
	}
	return sent, head.Position
}

// Set replaces the head of a group, or for "" Head, with one that has a single contender.
func (r *Record) Set(group string, at Position, c Contender) {
	head := headOf(at, c)
	i, found := r.search(group)
	switch {
	case group == "":
		r.Head = head
	case found:
		r.Groups[i].Head = head
	default:
		r.Groups = slices.Insert(r.Groups, i, Group{group, head})
	}
}

func (r *Record) search(group string) (int, bool) {
	return slices.BinarySearchFunc(r.Groups, group, func(g Group, name string) int {
		return strings.Compare(g.Name, name)
	})
}

// Latest returns the record's latest position, and the contender whose stamps the
// record as a whole goes by. That is a delete only if no group stands with data.
func (r *Record) Latest() (at Position, standing *Contender) {
	at = r.Head.Position
	best := &r.Head
	for i := range r.Groups {
		head := &r.Groups[i].Head
		at = Later(at, head.Position)
		if i == 0 || compareStanding(head, best) > 0 {
			best = head
		}
	}
	return at, best.Standing()
}

// compareStanding orders heads by what stands in them: data above deletes, then by position, then as contenders.
func compareStanding(a, b *Head) int {
	hasData := func(h *Head) int {
		if h.Standing().Deleted {
			return 0
		}
		return 1
	}
	return cmp.Or(hasData(a)-hasData(b), a.Compare(b.Position), compare(*a.Standing(), *b.Standing()))
}

// withGroupsOf returns a copy of r that has a group for each part.
func (p *Policy) withGroupsOf(r Record, parts []Part) Record {
	r.Groups = slices.Clone(r.Groups)
	for _, part := range parts {
		if i, found := r.search(part.Group); !found {
			r.Groups = slices.Insert(r.Groups, i, Group{part.Group, p.HeadOf(&r, part.Group)})
		}
	}
	return r
}

// shareIn returns m as it bears on one group, or false if it leaves the group alone.
// The group "" is the head of a record's deletes.
func (m *Message) shareIn(group string, g *Granularity) (_ Message, bears bool) {
	share := *m
	share.Whole = m.Content
	share.Parts = nil
	share.Data = nil
	share.Removed = nil
	share.AnyCase = false
	share.Ignored = g.pathsIn(group, m.Ignored)
	if i, found := FindPart(m.Parts, group); found {
		share.Content = m.Parts[i].Content
		share.Data = m.Parts[i].Data
		share.Deleted = len(share.Data) == 0
		return share, true
	}
	if m.Drops(group) || g.CoveredBy(m.Parts, group) {
		share.Contender = share.AsRemoval()
		return share, true
	}
	return share, m.Deleted
}
