// Package rule decides what becomes of a message. It does no I/O and reads no
// clock. Row numbers refer to the table in docs/rule.md; row 1, validity, is
// checked before a message gets here.
package rule

import (
	"cmp"
	"time"
)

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
	Skipped   Verdict = "skipped" // it is only counted, and leaves no mark

	// Waiting is told to a caller whose message has been stored for a retry. It is neither counted nor in a mark.
	Waiting Verdict = "waiting"

	// Dismissed is only ever in a mark: a person has settled the ID by hand.
	Dismissed Verdict = "dismissed"
)

// Verdicts lists those of messages. They are stored by position.
var Verdicts = []Verdict{Applied, Duplicate, Stale, Agreed, Conflict, Reused, Future, Expired, Invalid, Failed, Skipped}

// Digest identifies content, or a message's key, source, content and version.
type Digest [16]byte

// Policy holds the settings that the rule depends on.
type Policy struct {
	Mode             Mode
	ByVersion        bool // messages must have a version, which is their Position
	IgnoresVersions  bool // by time, a message that has a version is not invalid
	Granularity      Granularity
	FinalDeletes     bool
	Converge         bool
	HasTieRule       bool // the handler has one, though the process that reads this may not
	HasCurrent       bool // likewise for Config.Current; it is set only in the stored policy
	IsTransactional  bool // this too is set only there
	Prefer           []string
	SeqAcrossSources bool
	Precision        time.Duration
	MaxSkew          time.Duration
	Retention        time.Duration // zero keeps marks for ever
	History          bool          // every version is kept
	RecordRetention  time.Duration // zero keeps records for ever
	DigestOnly       bool          // a head that is not tied keeps no data
}

// Message is an arriving message, its time already cut.
type Message struct {
	Contender
	Position
	Fingerprint Digest
	Parts       []Part // under PerField, in order of group

	// RemovedFields is its header of that name, which the rule does not read.
	// It is kept until the message is applied, so that a migration can read it by other groups.
	RemovedFields string

	// RanBefore is set if an earlier run may have taken effect without being
	// committed, so a row in the service's database may be one that it wrote.
	RanBefore bool

	// AnyTime is set if a reviewer has decided to apply it, however early or late it is.
	AnyTime bool

	// Rewinds is set if the message has lost to a fast clock, and a reviewer has decided
	// to judge it again, as if the winner had been stamped when it arrived.
	Rewinds bool

	// Revives is set, beside Rewinds, if a final delete has kept the message out, and a reviewer has decided to apply it.
	Revives bool
}

// Known is what the store holds about a message's ID and key.
type Known struct {
	Marked      bool
	Fingerprint Digest // of the mark
	Record      Record

	// SweptBefore is how far marks have been swept. It keeps modes Once and Every safe
	// after Retention is raised, and on a replica whose clock is behind.
	SweptBefore time.Time
}

// Ruling is the result of rows 5 to 9.
type Ruling struct {
	Verdict Verdict

	// These are the record after the message.
	Head   Head
	Groups []GroupRuling

	// Rival is the contender that the message lost to, agreed with or tied with, if any.
	Rival   *Contender
	RivalAt Position

	// Run is set if the handler must be given what now stands, which need not be
	// the arriving message.
	Run bool

	// ByTieRule is set if the verdict follows from a tie rule's choice. The message has then joined, even if it is Stale.
	ByTieRule bool

	// Swept is set if the message is Stale only because a record that has been swept might have beaten it.
	Swept bool

	// Overflow is set if the message would have joined a full head.
	Overflow bool

	// Losses are the messages that have lost to a fast clock. Only the ruling on a record has them.
	Losses []Loss

	// These are as Losses, for Policy.FinalDeletes.
	Finality Finality
	KeptOut  []KeptOut
}

// Cut truncates t to the policy's precision.
func (p *Policy) Cut(t time.Time) time.Time {
	return t.Truncate(p.Precision).UTC()
}

// Screen applies rows 2 to 4, and the age check of modes Once and Every. If the
// message passes, it returns false.
func (p *Policy) Screen(m *Message, known *Known, now time.Time) (Verdict, bool) {
	if m.Rewinds { // it passed when it first came
		return "", false
	}
	if known.Marked {
		return repeat(known.Fingerprint == m.Fingerprint), true
	}
	if sent, at := known.Record.message(&m.Contender); sent != nil {
		sameContent := cmp.Or(sent.Whole, sent.Content) == m.Content
		return repeat(sameContent && sent.Source == m.Source && at.Version == m.Version), true
	}
	if m.AnyTime {
		return "", false
	}
	if p.Mode.RunsEveryID() && m.Origin == Sent && p.markMayBeGone(m.TimeAt(m.Position), known.SweptBefore, now) {
		return Expired, true
	}
	if p.IsFuture(m.Time, now) {
		return Future, true
	}
	return "", false
}

// IsFuture is row 4: it reports whether a message's time is too far ahead to let into a record.
func (p *Policy) IsFuture(submitted, now time.Time) bool {
	return p.Mode.KeepsRecords() && !p.ByVersion && submitted.After(now.Add(p.MaxSkew))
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
	return submitted.Before(sweptBefore) || (p.Retention > 0 && submitted.Before(now.Add(-p.Retention)))
}

// contest applies rows 5 to 9 to one head, which it does not modify.
func (p *Policy) contest(head Head, m *Message) Ruling {
	// The head is cut too, because it may date from a finer Precision.
	order := m.Compare(p.CutPosition(head.Position))
	if !head.Exists() || order > 0 {
		// Every snapshot deletes again what it lacks, which the handler needs to hear only once.
		isNews := m.Origin != Implied || !head.Exists() || !head.Standing().Deleted
		return Ruling{Verdict: Applied, Run: isNews, Head: headOf(m.Position, m.Contender)}
	}
	standing := head.Standing()
	if order < 0 || head.message(&m.Contender) != nil { // a message that is judged again may have won some groups before
		return Ruling{Verdict: Stale, Head: head, Rival: standing, RivalAt: head.Position}
	}
	if outranker := p.outranker(&m.Contender, head.Contenders); outranker != nil {
		return Ruling{Verdict: Stale, Head: head, Rival: outranker, RivalAt: head.Position}
	}
	return p.contestSameInstant(head, m)
}

// contestSameInstant is for a message at the head's own position that none of its contenders outranks.
func (p *Policy) contestSameInstant(head Head, m *Message) Ruling {
	standing := head.Standing()
	ruling := Ruling{Verdict: Conflict, Head: head, Rival: standing, RivalAt: head.Position}
	content := standing.Content // that is to stand
	switch {
	case p.displaces(m, standing):
		ruling.Verdict = Applied
		ruling.Rival = nil
		content = m.Content
	case m.Content == standing.Content:
		ruling.Verdict = Agreed
	}

	joined := p.join(head, m)
	if joined.overflows() {
		ruling.Overflow = true
		return ruling
	}
	if left := p.unsettle(&joined, content); left != content { // it has outranked all that differed from it
		ruling.Verdict = Applied
		ruling.Rival = nil
		content = left
	}
	if p.Converge && !joined.Held {
		content = joined.Contenders[len(joined.Contenders)-1].Content
	}
	joined.standGreatestWith(content)
	ruling.Head = joined
	ruling.Run = ruling.Verdict == Applied || content != standing.Content
	return ruling
}
