package state

import (
	"cmp"
	"errors"
	"strconv"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/digest"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/wire"
)

// setDecision makes the entry carry out a decision.
func (e *Entry) setDecision(ref *format.DecisionRef) {
	e.Decision = ref
	e.AnyTime = ref.AnyTime
	e.Rewinds = ref.Rewinds
	e.Revives = ref.Revives
	if ref.Rewinds || ref.EventOnly {
		e.idLock = format.IDLock(e.runID())
	}
}

// runID is the ID under which the entry is attempted and marked. That is its own, unless the message
// has been settled before: it is judged again for a skew, deleted or swept case, or its event has been held.
func (e *Entry) runID() string {
	if e.Rewinds || e.Decision.ReleasesEvent() {
		return digest.UUID(digest.Of("rewind", e.Decision.Case))
	}
	return e.ID
}

// DecidedEntry returns the entry that carries out the decision of a case of any
// kind but invalid. The reader digests data that the reviewer has supplied.
func (ns *Namespace) DecidedEntry(c *FullCase, reader *wire.Reader) (Entry, error) {
	ref := c.DecisionRef()
	p, err := decidedMessage(c, reader)
	if ref.OfRecord() {
		return recordDecisionEntry(c.Case, ref, &p), err
	}

	d := c.Decision
	original := &c.Contenders[0]
	if original.DataDropped && !d.HasData {
		return Entry{Decision: ref}, errors.New("only a digest of the message's data is kept (see DigestOnly); " +
			"have its source send the record anew, and dismiss the case")
	}
	e := NewEntry(&p)
	e.Fingerprint = c.Fingerprint // the producer still has the message as it was
	e.setDecision(ref)
	e.EarlyArrival = original.EarlyArrival
	e.Revisable = original.Revisable
	switch {
	case !d.Time.IsZero():
		e.SetArrival(c.UpdatedAt) // the time is the reviewer's, and came with the decision
	case c.Kind == format.KindFuture && e.EarlyArrival.IsZero():
		e.SetArrival(c.OpenedAt) // format 1 kept none, and without one real updates would lose with no case
	}
	if !d.HasData {
		e.Origin = original.Origin
		e.Removed = original.Removed
		e.RemovedFields = wire.RemovedIn(c.Header)
		e.AnyCase = original.AnyCase
		e.WholeRow = original.WholeRow
		e.Unchanged = original.Unchanged
		err = format.RestoreParts(&e.Message, &ns.Schema.Granularity, c.PartContents)
	}
	return e, err
}

// decidedMessage returns the case's standing message, with the decision's changes.
func decidedMessage(c *FullCase, reader *wire.Reader) (wire.Parsed, error) {
	d := c.Decision
	p := wire.Parsed{Message: c.Messages[c.Stands], Content: c.Contenders[c.Stands].Content}
	p.Ignored = rule.IgnoredIn(c.Contenders)
	p.ID = cmp.Or(d.Message.ID, p.ID)
	p.Key = cmp.Or(d.Key, p.Key)
	p.Version = cmp.Or(d.Version, p.Version)
	if !d.Time.IsZero() {
		p.Time = d.Time
	}
	switch d.Action {
	case format.Pick:
		for i := range c.Contenders {
			if c.Contenders[i].ID == p.ID {
				p.Content = c.Contenders[i].Content
			}
		}
	case format.Merge:
		p.Source = d.By
		p.Seq = bus.Seq{}
		p.Type = d.Message.Type
	}
	if d.Message.Deleted {
		p.Data = nil
		p.Deleted = true
		p.Content = wire.DeletedContent
	}
	if !d.HasData {
		return p, nil
	}
	p.Data = c.DecisionData
	p.Deleted = false
	return reader.Stamped(p.Message)
}

// recordDecisionEntry returns the entry of a pick, a merge or a reapply.
func recordDecisionEntry(c *format.Case, ref *format.DecisionRef, p *wire.Parsed) Entry {
	contender := format.ContenderOf(&p.Message, p.Content)
	contender.ID = digest.UUID(digest.Of(c.ID, strconv.Itoa(c.Revision), format.InstantText(c.UpdatedAt)))
	if len(p.Parts) == 1 { // merged data is of the tie's group alone
		contender.Content = p.Parts[0].Content
		contender.Data = p.Parts[0].Data
	}
	if ref.Action == format.Merge {
		contender.Origin = rule.Merged
		for i := range c.Contenders { // which of them stands may depend on the order of arrival
			contender.Submitted = format.Later(contender.Submitted, c.Contenders[i].Submitted)
		}
	} else {
		contender.Data = nil // the record has it
	}
	e := newEntry(p.Key, c.Position, contender)
	e.setDecision(ref)
	return e
}

// RereadEntry returns the entry that carries out the decision of an invalid case, whose message now reads as p.
func RereadEntry(c *format.Case, p *wire.Parsed) Entry {
	e := NewEntry(p)
	if c.Decision.Time.IsZero() {
		e.SetArrival(c.OpenedAt)
	} else {
		e.SetArrival(c.UpdatedAt) // the time is the reviewer's, and came with the decision
	}
	e.setDecision(c.DecisionRef())
	if c.Fingerprint != (rule.Digest{}) && p.HasID(c.Contenders[0].ID) {
		e.Fingerprint = c.Fingerprint // the producer still has the message as it was
	}
	return e
}

// WithoutDecision returns a decision's message as if its producer had sent it that way.
func (e *Entry) WithoutDecision() Entry {
	sent := *e
	sent.Decision = nil
	sent.Fingerprint = newEntry(e.Key, e.Position, e.Contender).Fingerprint
	return sent
}
