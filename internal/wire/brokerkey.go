package wire

import (
	"fmt"
	"slices"

	"github.com/lastword/lastword/bus"
)

// HeaderKafkaKey holds the key of a Kafka record.
const HeaderKafkaKey = "Kafka-Record-Key"

// takeBrokerKey gives a command that has no key that of its Kafka record, whose producer expects it
// to be handled in order. It is only for mode Once, where a key does no more than that. Elsewhere a key
// names a record, and one that was chosen for partitioning, such as a tenant, would merge many.
func (m *reading) takeBrokerKey() {
	if m.parsed.Key != "" || m.required.Key || m.required.Forwards {
		return
	}
	if key := firstValue(m.envelope.Header, "", HeaderKafkaKey); len(key) <= bus.MaxStampBytes {
		m.parsed.Key = key
	}
}

// explainTombstone says what to do about a Kafka tombstone that lacks a stamp. Its record's key and time are not
// taken unasked: they need not match those in the values, and the wrong record could be deleted, or none.
func (m *reading) explainTombstone(err error) error {
	header := m.envelope.Header
	isTombstone := len(m.envelope.Body) == 0 && firstValue(header, "", bus.HeaderDeleted) == "true"
	if !isTombstone || firstValue(header, "", HeaderKafkaKey) == "" || !m.namesFieldInBody() {
		return err
	}
	return fmt.Errorf("this is a Kafka tombstone, which has no value to take stamps from; either give Fields alternatives, "+
		"as in id|$header.Kafka-Record-Key and at|$header.Kafka-Timestamp with Deleted $header.Deleted, "+
		"or skip tombstones with Where $header.Deleted!=true: %w", err)
}

func (r *Reader) namesFieldInBody() bool {
	return slices.ContainsFunc(r.namedFields(), func(f namedField) bool {
		return slices.ContainsFunc(f.paths, func(p path) bool { return p.isInJSON() })
	})
}
