package ledger

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"strconv"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/wire"
)

// mostAnnouncedMessages keeps an announcement within any broker's payload limit.
const mostAnnouncedMessages = 10

// announce puts a case's announcement in the outbox, to commit with the case.
func (s *Sheet) announce(c *Case) {
	l := s.ledger
	body := bus.Announcement{Case: c.ID, Handler: l.Name, Kind: string(c.Kind), Key: c.Key, Revision: c.Revision, OpenedAt: c.OpenedAt}
	for _, contender := range c.Contenders[:min(len(c.Contenders), mostAnnouncedMessages)] {
		body.Messages = append(body.Messages, bus.AnnouncedMessage{ID: contender.ID, Source: contender.Source, Time: c.Time})
	}
	data, err := json.Marshal(body)
	s.check(err)

	id := wire.DigestOf(l.epoch, c.ID, strconv.Itoa(c.Revision))
	m := bus.Message{ID: wire.UUID(id), Key: c.ID, Source: l.Name, Time: c.UpdatedAt, Seq: bus.SeqOf(int64(c.Revision)), Data: data}
	envelope := m.Envelope(bus.AnomaliesSubject + "." + l.Name + "." + string(c.Kind))
	envelope.Header[wire.HeaderBrokerID] = []string{m.ID}

	e := newEncoder(256 + len(data))
	e.string(envelope.Subject)
	e.header(envelope.Header)
	e.bytes(envelope.Body)
	key := append(binary.BigEndian.AppendUint64(nil, uint64(c.UpdatedAt.UnixNano())), id[:]...)
	s.put(storage.Ref{Table: outboxTable, Key: string(key)}, e.out)
}

// FillsOutbox reports whether writes leave something to publish.
func FillsOutbox(writes []storage.Write) bool {
	for i := range writes {
		if writes[i].Table == outboxTable && writes[i].Value != nil {
			return true
		}
	}
	return false
}

// Outgoing is a message in the outbox.
type Outgoing struct {
	Envelope bus.Envelope
	ref      storage.Ref
}

// Outbox returns the oldest messages that have yet to be published.
func (l *Ledger) Outbox(ctx context.Context, limit int) ([]Outgoing, error) {
	rows, err := l.Driver.Scan(ctx, l.Name, storage.Span{Table: outboxTable, Limit: limit})
	if err != nil {
		return nil, err
	}
	outgoing := make([]Outgoing, len(rows))
	for i, row := range rows {
		d := newDecoder("a message in the outbox", row.Value)
		outgoing[i] = Outgoing{bus.Envelope{Subject: d.string(), Header: d.header(), Body: d.bytes()}, row.Ref}
		if err := d.finish(); err != nil {
			return nil, err
		}
	}
	return outgoing, nil
}

// Published takes a message out of the outbox.
func (s *Sheet) Published(o Outgoing) { s.put(o.ref, nil) }
