// Package rule decides what becomes of a message. It does no I/O and reads no
// clock. Row numbers refer to the table in docs/rule.md; row 1, validity, is
// checked before a message gets here.
package rule

import "time"

// Verdict is what became of a message.
type Verdict string

// The verdicts.
const (
	Applied   Verdict = "applied"
	Duplicate Verdict = "duplicate"
	Stale     Verdict = "stale"
	Agreed    Verdict = "agreed"
	Conflict  Verdict = "conflict"
	Reused    Verdict = "reused"
	Future    Verdict = "future"
	Expired   Verdict = "expired"
	Invalid   Verdict = "invalid"
	Failed    Verdict = "failed"

	// Dismissed is only ever in a mark: a person has settled the ID by hand.
	Dismissed Verdict = "dismissed"
)

// Verdicts lists those of messages. They are stored by position.
var Verdicts = []Verdict{Applied, Duplicate, Stale, Agreed, Conflict, Reused, Future, Expired, Invalid, Failed}

// Digest identifies content, or a message's key, source and content.
type Digest [16]byte

// Policy holds the settings that the rule depends on.
type Policy struct {
	Once             bool
	Converge         bool
	Prefer           []string
	SeqAcrossSources bool
	Precision        time.Duration
	MaxSkew          time.Duration
	Retention        time.Duration // zero keeps marks for ever
}

// Message is an arriving message, its time already cut.
type Message struct {
	Contender
	Time        time.Time
	Fingerprint Digest

	// RanBefore says that an earlier run may have taken effect without being
	// committed, so a row in the service's database may be its own trace.
	RanBefore bool

	// AnyTime says that a reviewer has had it applied, however early or late it is.
	AnyTime bool
}

// Known is what the store holds about a message's ID and key.
type Known struct {
	Marked      bool
	Fingerprint Digest // of the mark
	Head        Head

	// SweptBefore is how far marks have been swept. It keeps mode Once safe
	// after Retention is raised, and on a replica whose clock is behind.
	SweptBefore time.Time
}

// Ruling is the result of rows 5 to 9.
type Ruling struct {
	Verdict Verdict
	Head    Head // after the message

	// Rival is the contender that the message lost to, agreed with or tied with, if any.
	Rival *Contender

	// Run says that the handler must be given Head's standing contender,
	// which need not be the arriving message.
	Run bool

	// Overflow says that the message would have joined a full head.
	Overflow bool
}

// Cut truncates t to the policy's precision.
func (p *Policy) Cut(t time.Time) time.Time {
	return t.Truncate(p.Precision).UTC()
}

// Screen applies rows 2 to 4, and the age check of mode Once. If the message
// passes, it returns false.
func (p *Policy) Screen(m *Message, known *Known, now time.Time) (Verdict, bool) {
	if known.Marked {
		return repeat(known.Fingerprint == m.Fingerprint), true
	}
	for i := range known.Head.Contenders {
		if c := &known.Head.Contenders[i]; c.Origin == Sent && c.ID == m.ID {
			return repeat(c.Source == m.Source && c.Content == m.Content), true
		}
	}
	if m.AnyTime {
		return "", false
	}
	if p.Once {
		if p.markMayBeGone(m.Time, known.SweptBefore, now) {
			return Expired, true
		}
	} else if m.Time.After(now.Add(p.MaxSkew)) {
		return Future, true
	}
	return "", false
}

func repeat(sameFingerprint bool) Verdict {
	if sameFingerprint {
		return Duplicate
	}
	return Reused
}

func (p *Policy) markMayBeGone(submitted, sweptBefore, now time.Time) bool {
	if submitted.IsZero() {
		return false
	}
	return submitted.Before(sweptBefore) || p.Retention > 0 && submitted.Before(now.Add(-p.Retention))
}

// Adopt returns the head to contest, given the record as the service's own
// database has it.
func (p *Policy) Adopt(head Head, at time.Time, existing Contender) Head {
	at = p.Cut(at)
	if head.Exists() && !at.After(p.Cut(head.Time)) {
		return head
	}
	// A value that Lastword cannot read could not be put back once overwritten.
	return Head{Time: at, Contenders: []Contender{existing}, Held: existing.Origin == ExistingUnread}
}

// Contest applies rows 5 to 9 to one head, which it does not modify.
func (p *Policy) Contest(head Head, m *Message) Ruling {
	// The head is cut too, because it may date from a finer Precision.
	order := m.Time.Compare(p.Cut(head.Time))
	if !head.Exists() || order > 0 {
		return Ruling{Verdict: Applied, Run: true, Head: Head{Time: m.Time, Contenders: []Contender{m.Contender}}}
	}
	standing := head.Standing()
	if order < 0 {
		return Ruling{Verdict: Stale, Head: head, Rival: standing}
	}
	if outranker := p.outranker(&m.Contender, head.Contenders); outranker != nil {
		return Ruling{Verdict: Stale, Head: head, Rival: outranker}
	}

	verdict, content, rival := Conflict, standing.Content, standing
	switch {
	case p.displaces(m, standing):
		verdict, content, rival = Applied, m.Content, nil
	case m.Content == standing.Content:
		verdict = Agreed
	}

	joined := p.join(head, m)
	if joined.overflows() {
		return Ruling{Verdict: verdict, Head: head, Rival: rival, Overflow: true}
	}
	if p.Converge && !joined.Held {
		content = joined.Contenders[len(joined.Contenders)-1].Content
	}
	joined.standGreatestWith(content)
	return Ruling{Verdict: verdict, Head: joined, Rival: rival, Run: verdict == Applied || content != standing.Content}
}
