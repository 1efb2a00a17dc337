package rule

import (
	"cmp"
	"slices"
)

// precedence ranks the verdicts of a message's groups. The message gets the last of these that any group has.
var precedence = []Verdict{"", Stale, Agreed, Conflict, Applied}

// Judge applies rows 5 to 9 to a record, which it does not modify.
func (p *Policy) Judge(record Record, m *Message) Ruling {
	ruling := p.judgeHeads(record, m)
	if ruling.changesRecord() && p.mayLoseToSwept(&record, m) {
		ruling = record.Unchanged(Stale)
		ruling.Swept = true
	}
	return ruling
}

func (p *Policy) judgeHeads(record Record, m *Message) Ruling {
	if p.FinalDeletes {
		if ruling, isFinal := p.judgeFinal(record, m); isFinal {
			return ruling
		}
	}
	ruling := p.contestAll(record, m)
	ruling.Losses = p.losses(&record, m, &ruling)
	if m.Rewinds && m.EarlyArrival.IsZero() && len(ruling.Losses) > 0 {
		return p.contestAll(p.rewind(record), m)
	}
	return ruling
}

// contestAll contests each head that the message bears on.
func (p *Policy) contestAll(record Record, m *Message) Ruling {
	if !p.Granularity.PerField {
		return p.contest(record.Head, m)
	}
	if m.WholeRow {
		record = p.withDroppedGroups(record, m)
	}
	ruling := p.withGroupsOf(record, m.Parts).Unchanged("")
	if share, bears := m.shareIn("", &p.Granularity); bears {
		deletes := p.contest(record.Head, &share)
		if len(ruling.Groups) == 0 {
			return deletes
		}
		ruling.Head = deletes.Head
	}
	for i := range ruling.Groups {
		g := &ruling.Groups[i]
		if share, bears := m.shareIn(g.Name, &p.Granularity); bears {
			dropsAgain := m.WholeRow && !m.Deleted && share.Deleted && g.Head.Exists() && g.Head.Standing().Deleted
			g.Ruling = p.contest(g.Head, &share)
			g.Run = g.Run && !dropsAgain // the handler has heard of it
		}
	}
	ruling.sumUpGroups()
	return ruling
}

// sumUpGroups works out the ruling on a record from those on its groups.
func (r *Ruling) sumUpGroups() {
	r.Verdict = ""
	r.Run = false
	for i := range r.Groups {
		g := &r.Groups[i]
		if slices.Index(precedence, g.Verdict) > slices.Index(precedence, r.Verdict) {
			r.Verdict = g.Verdict
			r.Rival = g.Rival
			r.RivalAt = g.RivalAt
			r.ByTieRule = g.ByTieRule
		}
		r.Run = r.Run || g.Run
		r.Overflow = r.Overflow || g.Overflow
	}
	r.Verdict = cmp.Or(r.Verdict, Agreed) // it names no field, so nothing differs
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
func (r Record) Decide(group string, at Position, chosen Contender) Ruling {
	head := r.Find(group)
	if !head.Exists() || !head.IsAt(at) { // the service's own database has a later row
		return r.Unchanged(Stale)
	}
	decided := Ruling{Verdict: Applied, Head: head.Decided(chosen), Run: chosen.Content != head.Standing().Content}
	i, isGroup := r.search(group)
	if !isGroup {
		return decided
	}
	ruling := r.Unchanged(Applied)
	ruling.Groups[i].Ruling = decided
	ruling.Run = decided.Run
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
