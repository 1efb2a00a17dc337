package rule

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// MaxGroups is the most groups of fields that a message or a record has.
const MaxGroups = 1000

// Granularity says what the last writer wins. The zero value is the whole record.
type Granularity struct {
	// PerField makes each field of the data a group, unless GroupOf puts it in a named one.
	PerField     bool
	GroupOf      map[string]string
	NullIsAbsent bool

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
}

// GroupRuling is a ruling on one group. It has no verdict if the message leaves the group alone.
type GroupRuling struct {
	Name string
	Ruling
}

// Exists reports whether the record has been seen.
func (r *Record) Exists() bool { return r.Head.Exists() || len(r.Groups) > 0 }

// Find returns the head of a group, or with no name Head.
func (r *Record) Find(group string) Head {
	if i, found := r.search(group); found {
		return r.Groups[i].Head
	}
	return r.Head
}

// Set makes one contender the head of a group, or with no name Head.
func (r *Record) Set(group string, at time.Time, c Contender) {
	head := Head{Time: at, Contenders: []Contender{c}}
	switch i, found := r.search(group); {
	case group == "":
		r.Head = head
	case found:
		r.Groups[i].Head = head
	default:
		r.Groups = slices.Insert(r.Groups, i, Group{group, head})
	}
}

func (r *Record) search(group string) (int, bool) {
	return slices.BinarySearchFunc(r.Groups, group, func(g Group, name string) int { return strings.Compare(g.Name, name) })
}

// Latest returns the record's latest instant, and the contender whose stamps the
// record as a whole goes by. That is a delete only if no group stands with data.
func (r *Record) Latest() (at time.Time, standing *Contender) {
	at, best := r.Head.Time, &r.Head
	for i := range r.Groups {
		head := &r.Groups[i].Head
		if head.Time.After(at) {
			at = head.Time
		}
		if i == 0 || compareStanding(head, best) > 0 {
			best = head
		}
	}
	return at, best.Standing()
}

func compareStanding(a, b *Head) int {
	hasData := func(h *Head) int {
		if h.Standing().Deleted {
			return 0
		}
		return 1
	}
	return cmp.Or(hasData(a)-hasData(b), a.Time.Compare(b.Time), compare(*a.Standing(), *b.Standing()))
}

// withGroupsOf returns a copy of r that has a group for each part.
func (r Record) withGroupsOf(parts []Part) Record {
	r.Groups = slices.Clone(r.Groups)
	for _, part := range parts {
		if i, found := r.search(part.Group); !found {
			r.Groups = slices.Insert(r.Groups, i, Group{part.Group, r.Head})
		}
	}
	return r
}

// Share returns m as it bears on one group, or false if it does not. With no
// name, that is the head of a record's deletes.
func (m *Message) Share(group string) (_ Message, bears bool) {
	share := *m
	share.Parts, share.Whole, share.Data, share.Removed = nil, m.Content, nil, nil
	i, found := slices.BinarySearchFunc(m.Parts, group, func(p Part, name string) int { return strings.Compare(p.Group, name) })
	if found {
		share.Content, share.Data = m.Parts[i].Content, m.Parts[i].Data
		share.Deleted = len(share.Data) == 0
	}
	return share, found || m.Deleted
}

// precedence is the order in which groups' verdicts become the message's.
var precedence = []Verdict{"", Stale, Agreed, Conflict, Applied}

// Judge applies rows 5 to 9 to a record, which it does not modify.
func (p *Policy) Judge(record Record, m *Message) Ruling {
	ruling := p.contestAll(record, m)
	ruling.Losses = p.losses(&record, m, &ruling)
	if m.Rewinds && len(ruling.Losses) > 0 {
		return p.contestAll(p.rewind(record), m)
	}
	return ruling
}

// contestAll contests each head that the message bears on.
func (p *Policy) contestAll(record Record, m *Message) Ruling {
	if !p.Granularity.PerField {
		return p.Contest(record.Head, m)
	}
	ruling := record.withGroupsOf(m.Parts).Unchanged("")
	if share, bears := m.Share(""); bears {
		deletes := p.Contest(record.Head, &share)
		if len(ruling.Groups) == 0 {
			return deletes
		}
		ruling.Head = deletes.Head
	}
	for i := range ruling.Groups {
		g := &ruling.Groups[i]
		share, bears := m.Share(g.Name)
		if !bears {
			continue
		}
		g.Ruling = p.Contest(g.Head, &share)
		if slices.Index(precedence, g.Verdict) > slices.Index(precedence, ruling.Verdict) {
			ruling.Verdict, ruling.Rival, ruling.RivalTime = g.Verdict, g.Rival, g.RivalTime
		}
		ruling.Run, ruling.Overflow = ruling.Run || g.Run, ruling.Overflow || g.Overflow
	}
	ruling.Verdict = cmp.Or(ruling.Verdict, Agreed) // it names no field, so nothing differs
	return ruling
}

// Unchanged returns a ruling that leaves every head as it is.
func (r Record) Unchanged(verdict Verdict) Ruling {
	ruling := Ruling{Verdict: verdict, Head: r.Head}
	for _, g := range r.Groups {
		ruling.Groups = append(ruling.Groups, GroupRuling{g.Name, Ruling{Head: g.Head}})
	}
	return ruling
}

// Decide is the rule for a reviewer's choice in the tie of a group, or of the whole record.
func (r Record) Decide(group string, at time.Time, chosen Contender) Ruling {
	head := r.Find(group)
	if !head.Exists() || !head.Time.Equal(at) { // the service's own database has a later row
		return r.Unchanged(Stale)
	}
	decided := Ruling{Verdict: Applied, Head: head.Decided(chosen), Run: chosen.Content != head.Standing().Content}
	i, isGroup := r.search(group)
	if !isGroup {
		return decided
	}
	ruling := r.Unchanged(Applied)
	ruling.Groups[i].Ruling, ruling.Run = decided, decided.Run
	return ruling
}

// Record returns the record after the ruling.
func (r *Ruling) Record() Record {
	record := Record{Head: r.Head}
	for i := range r.Groups {
		record.Groups = append(record.Groups, Group{r.Groups[i].Name, r.Groups[i].Head})
	}
	return record
}

// Adopt returns the record to contest, given the row that the service's own
// database has. deleted is the content of every delete.
func (p *Policy) Adopt(record Record, row *Message, deleted Digest) Record {
	at := p.Cut(row.Time)
	if record.Exists() {
		if latest, _ := record.Latest(); !at.After(p.Cut(latest)) {
			return record
		}
	}
	if !p.Granularity.PerField {
		// A value that Lastword cannot read could not be put back once overwritten.
		return Record{Head: Head{Time: at, Contenders: []Contender{row.Contender}, Held: row.Origin == ExistingUnread}}
	}

	// A row has one time for all its fields. So only those that differ from the
	// record are taken to date from then, and what it lacks was removed then.
	absent := row.Contender
	absent.Deleted, absent.Content, absent.Data = true, deleted, nil
	adopted := record.withGroupsOf(row.Parts)
	if !record.Exists() || row.Deleted {
		adopted.Head = Head{Time: at, Contenders: []Contender{absent}}
	}
	for i := range adopted.Groups {
		g, existing := &adopted.Groups[i], absent
		if share, bears := row.Share(g.Name); bears {
			existing = share.Contender
		}
		if row.Deleted || !g.Exists() || g.Standing().Content != existing.Content {
			g.Head = Head{Time: at, Contenders: []Contender{existing}}
		}
	}
	return adopted
}
