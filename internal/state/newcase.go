package state

import (
	"cmp"
	"strconv"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/wire"
)

func (ns *Namespace) tieID(key, group string, at rule.Position) string {
	return format.CaseID(ns.Origin, format.KindTie, key, group, format.PositionText(at))
}

// entryCase returns a case about an entry's message. The message gets another case for each occasion.
func (ns *Namespace) entryCase(kind format.Kind, e *Entry, occasion, reason string) *format.Case {
	contender := e.Contender
	contender.ID = cmp.Or(e.formerID, e.ID) // so that a decision finds the same row
	messageID := cmp.Or(e.revisionID, e.formerID, rule.CanonicalID(e.ID))
	var header map[string][]string
	if e.RemovedFields != "" {
		header = map[string][]string{bus.HeaderRemoved: {e.RemovedFields}}
	}
	return &format.Case{
		ID:           format.CaseID(ns.Origin, kind, messageID, string(e.Fingerprint[:]), occasion),
		Kind:         kind,
		Reason:       reason + noteOnDroppedData(contender),
		Key:          e.Key,
		Position:     e.Position,
		Contenders:   []rule.Contender{contender},
		PartContents: format.PartContents(e.Parts),
		Header:       header,
		HasID:        kind != format.KindUncertain,
		Fingerprint:  e.Fingerprint,
	}
}

// UncertainCase returns the case of a run under token whose commit was refused.
func (ns *Namespace) UncertainCase(e *Entry, token storage.Token, reason string) *format.Case {
	return ns.entryCase(format.KindUncertain, e, strconv.FormatUint(uint64(token), 10), reason)
}

// InvalidCase returns the case of a message that cannot be read. It keeps all
// of raw but its credentials, beside the stamps that could be parsed from it.
func (ns *Namespace) InvalidCase(raw bus.Envelope, parsed *wire.Parsed, spec *wire.Spec, reason string) *format.Case {
	// Credentials are no part of the case's ID either: they change from one send to
	// the next, and a weak password could be guessed from its hash.
	var formerID string
	if header, found := wire.WithoutCredentials(raw.Header); found {
		formerID = format.InvalidCaseID(ns.Origin, raw)
		raw.Header = header
	}

	var fingerprint rule.Digest
	if parsed.Content != (rule.Digest{}) {
		fingerprint = NewEntry(parsed).Fingerprint
	}
	m := withinLimits(parsed.Message)
	m.Data = raw.Body
	return &format.Case{
		ID:          format.InvalidCaseID(ns.Origin, raw),
		FormerID:    formerID,
		Kind:        format.KindInvalid,
		Reason:      reason,
		Key:         m.Key,
		Position:    format.PositionOf(&m),
		Contenders:  []rule.Contender{format.ContenderOf(&m, rule.Digest{})},
		Subject:     raw.Subject,
		Header:      raw.Header,
		Spec:        spec,
		HasID:       wire.ValidID(parsed.ID),
		Fingerprint: fingerprint,
	}
}

// withinLimits shortens stamps that are too long to store, and drops a time that is out of range.
func withinLimits(m bus.Message) bus.Message {
	for _, stamp := range []*string{&m.ID, &m.Key, &m.Source, &m.Type} {
		*stamp = format.Clip(*stamp, bus.MaxStampBytes)
	}
	if (bus.Message{Time: m.Time}).CheckLimits() != nil {
		m.Time = time.Time{}
	}
	return m
}
