package state

import (
	"bytes"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/lastword/lastword/internal/digest"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/wire"
)

// A bug may have emitted a field that the fixed handler leaves out, and a next handler that merges by field
// would keep it. So a record remembers which fields its last run emitted, and a repair names those that have gone.

// emittedFields lists the top-level fields that a run's messages have for the record's own key.
func (s *MessageState) emittedFields(messages []Emitted, recordData []byte) (all []format.EmittedFields) {
	for i := range messages {
		m := &messages[i].Message
		if m.Key != s.entry.Key || m.Deleted || m.Source != "" {
			continue
		}
		fields := format.EmittedFields{Subject: hashSubject(messages[i].Subject)}
		fields.OfRecord = bytes.Equal(m.Data, recordData)
		if !fields.OfRecord {
			fields.Names = slices.Sorted(maps.Keys(wire.FieldNames(m.Data)))
		}
		if len(fields.Names) <= rule.MaxGroups { // no handler merges a message with more
			all = append(all, fields)
		}
	}
	return all
}

func hashSubject(subject string) uint32 {
	hashed := digest.Of(subject)
	return binary.BigEndian.Uint32(hashed[:])
}

// withdrawnFields returns the fields that one run has emitted to a subject, and a later run has not.
func withdrawnFields(earlier, later []format.EmittedFields, subject string, recordData []byte) []wire.FieldPath {
	kept := fieldsSentTo(subject, later, recordData)
	var withdrawn []wire.FieldPath
	for name := range fieldsSentTo(subject, earlier, recordData) {
		if !kept[name] {
			withdrawn = append(withdrawn, wire.FieldPath{name})
		}
	}
	return withdrawn
}

func fieldsSentTo(subject string, emitted []format.EmittedFields, recordData []byte) map[string]bool {
	hashed := hashSubject(subject)
	names := map[string]bool{}
	for _, fields := range emitted {
		if fields.Subject != hashed {
			continue
		}
		if fields.OfRecord {
			maps.Copy(names, wire.FieldNames(recordData))
		}
		for _, name := range fields.Names {
			names[name] = true
		}
	}
	return names
}
