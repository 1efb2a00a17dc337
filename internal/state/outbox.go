package state

import (
	"context"
	"maps"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/wire"
)

// Emitted is a message that a run has asked to be published.
type Emitted struct {
	Subject string
	Message bus.Message

	// OfEventAlone is set if it comes from a call that had an event of mode Every, and
	// not the status. Such messages come before the run's others.
	OfEventAlone bool

	removed   string // the value of bus.HeaderRemoved, if any
	revisable bool   // see wire.HeaderRevisable
}

// header returns the message's headers other than its stamps.
func (e *Emitted) header(trace format.Trace) map[string][]string {
	header := map[string][]string{}
	maps.Copy(header, trace)
	if e.removed != "" {
		header[bus.HeaderRemoved] = []string{e.removed}
	}
	if e.revisable {
		header[wire.HeaderRevisable] = []string{"true"}
	}
	return header
}

// Emit puts a run's messages in the outbox, to commit with the entry's mark. FillStamps must have completed them.
func (s *MessageState) Emit(messages []Emitted) {
	for i := range messages {
		emitted := &messages[i]
		header := emitted.header(s.writeSet.Trace)
		s.writeSet.emit(s.entry.Lock, s.entry.Key, emitted.Subject, &emitted.Message, header)
	}
}

// emit puts a message in the outbox, after all that have been emitted under the same lock.
// emitterKey is the key whose data the message may hold.
func (s *WriteSet) emit(lock, emitterKey, subject string, m *bus.Message, header map[string][]string) {
	ref := format.EmittedRef(format.Series(lock), s.token(), s.emitted)
	s.emitted++

	u := format.Unsent{Subject: subject, Key: m.Key, At: format.PositionOf(m), Header: header}
	if emitterKey != m.Key {
		u.EmitterKey = emitterKey
	}
	u.Contender = format.ContenderOf(m, rule.Digest{})
	s.putData(&u.Contender, format.EmittedLock+ref.Key, u.At)
	s.put(ref, u.Encode())
}

// ToPublish reports whether some writes put announcements, and emitted messages, in the outbox.
func ToPublish(writes []storage.Write) (announced, emitted bool) {
	for i := range writes {
		if w := &writes[i]; w.Value != nil {
			announced = announced || w.Table == format.AnnouncementsTable
			emitted = emitted || w.Table == format.EmittedTable
		}
	}
	return announced, emitted
}

// Unsent returns emitted messages from the series after a given one, or with ""
// from the first. Those of a series are together and in order, from its oldest.
func (ns *Namespace) Unsent(ctx context.Context, afterSeries string, limit int) ([]format.Unsent, error) {
	span := storage.Span{Table: format.EmittedTable, Limit: limit}
	if afterSeries != "" {
		span.From = afterSeries + "\xff" // no token starts so high
	}
	return ScanMending(ctx, ns, span, format.DecodeUnsent, ns.SetAsideIfDamaged)
}

// Envelope loads an unsent message's data. It returns false if another replica
// has published it meanwhile, or its data is damaged and it has been set aside.
func (ns *Namespace) Envelope(ctx context.Context, u *format.Unsent) (_ bus.Envelope, stillUnsent bool, _ error) {
	var contender *rule.Contender
	err := ns.loadData(ctx, u.Row, func(value []byte) ([]*rule.Contender, error) {
		if value == nil {
			contender = nil
			return nil, nil
		}
		contender = new(u.Contender)
		return []*rule.Contender{contender}, nil
	})
	if err != nil || contender == nil {
		return bus.Envelope{}, false, ns.SetAsideIfDamaged(ctx, u.Row, err)
	}
	envelope := format.MessageOf(contender, u.Key, u.At).Envelope(u.Subject)
	maps.Copy(envelope.Header, u.Header)
	return envelope, true, nil
}

// Sent takes a message out of the outbox.
func (s *WriteSet) Sent(u *format.Unsent) {
	s.put(u.Row.Ref, nil)
	if u.Contender.DataRow != "" {
		s.put(format.DataRef(u.Contender.DataRow), nil)
	}
}

// Undeliverable turns a message that the broker will never take into a case,
// which takes over its data row. It returns the case's ID.
func (s *WriteSet) Undeliverable(u *format.Unsent, reason string) string {
	c := &format.Case{
		ID:         format.CaseID(s.ns.Origin, format.KindUndeliverable, u.Row.Key),
		Kind:       format.KindUndeliverable,
		Reason:     reason,
		Key:        u.Key,
		Position:   u.At,
		Contenders: []rule.Contender{u.Contender},
		Subject:    u.Subject,
		EmitterKey: u.EmitterKey,
	}
	s.put(u.Row.Ref, nil)
	s.Trace = u.Header
	s.create(c)
	return c.ID
}
