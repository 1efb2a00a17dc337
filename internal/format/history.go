package format

import (
	"strings"

	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/version"
)

// HistoryEntry is a row of history: one message that a record has been sent.
//
// History is written without being read. Each entry has a row of its own, named after its
// content, so it costs no round trip, and neither order nor repeats leave a trace.
// Whoever reads history works out what counts at each instant.
type HistoryEntry struct {
	rule.Position

	// Contender has a DataRow, and nothing else, if the entry is large. That row holds the whole encoded entry.
	rule.Contender

	// Parts are the groups that the entry is about, and hold its data. With none, it is about the whole record.
	Parts []rule.Part

	// Chosen is set if the entry records a choice in a tie.
	Chosen bool

	// FinalDeletes counts the record's final deletes when the entry was written, itself included if IsFinal is set.
	// A final delete undoes the updates from its position on that have a lower count, and so were there before it.
	FinalDeletes uint64
	IsFinal      bool

	// Settles is set if that choice is a tie rule's. It is the DigestOfTie of the contenders that the rule was given.
	Settles rule.Digest
}

// IsTieRulesChoice reports whether the entry records a choice that no reviewer has made.
func (h *HistoryEntry) IsTieRulesChoice() bool { return h.Settles != rule.Digest{} }

// HistoryPrefix starts the keys of a record's entries. It is escaped and terminated
// so that no record's prefix starts with another's, and records keep their order.
func HistoryPrefix(key string) string {
	return strings.ReplaceAll(key, "\x00", "\x00\xff") + "\x00\x00"
}

// HistoryKey sorts after a record's entries from before a position, and before the others.
func HistoryKey(key string, at rule.Position) string {
	return string(appendPosition([]byte(HistoryPrefix(key)), at))
}

// KeyOfHistory returns the key of the record that a row of history belongs to.
func KeyOfHistory(entry storage.Ref) string {
	escaped, _, _ := strings.Cut(entry.Key, "\x00\x00")
	return strings.ReplaceAll(escaped, "\x00\xff", "\x00")
}

// IsSameInstant reports whether two rows of history have one record and position.
func IsSameInstant(a, b storage.Ref) bool {
	return len(a.Key) == len(b.Key) && strings.HasPrefix(b.Key, a.Key[:max(len(a.Key)-len(rule.Digest{}), 0)])
}

// VersionInHistoryKey returns the position in the key of a record's entry, for a handler that orders by version.
// Unlike the entry's value, that cannot be damaged.
func VersionInHistoryKey(key, rowKey string) rule.Position {
	v, _, _ := version.Cut([]byte(strings.TrimPrefix(rowKey, HistoryPrefix(key))))
	return rule.Position{Version: v}
}

// HistoryRef names the row of an entry. The name tells it from the record's others at that position.
func HistoryRef(key string, at rule.Position, name rule.Digest) storage.Ref {
	return storage.Ref{Table: HistoryTable, Key: HistoryKey(key, at) + string(name[:])}
}

// Encode returns the value of the entry's row.
func (h *HistoryEntry) Encode() []byte {
	size := 16 + contenderSize(&h.Contender)
	for i := range h.Parts {
		size += 24 + len(h.Parts[i].Group) + len(h.Parts[i].Data)
	}
	e := newEncoder(size)
	e.byte(digestAlgorithm)
	e.flags(h.Chosen, h.IsTieRulesChoice(), h.IsFinal, h.FinalDeletes > 0)
	if h.IsTieRulesChoice() {
		e.digest(h.Settles)
	}
	if h.FinalDeletes > 0 {
		e.uint(h.FinalDeletes)
	}
	e.position(h.Position)
	e.contender(&h.Contender)
	e.count(len(h.Parts))
	for i := range h.Parts {
		e.string(h.Parts[i].Group)
		e.digest(h.Parts[i].Content)
		e.bytes(h.Parts[i].Data)
	}
	return e.out
}

// DecodeHistoryEntry is the inverse of Encode.
func DecodeHistoryEntry(value []byte) (HistoryEntry, error) {
	var h HistoryEntry
	d := newDecoder("a version of a record", value)
	d.algorithm()
	var isTieRulesChoice bool
	var hasFinalDeletes bool
	d.flags(&h.Chosen, &isTieRulesChoice, &h.IsFinal, &hasFinalDeletes)
	if isTieRulesChoice {
		h.Settles = d.digest()
	}
	if hasFinalDeletes {
		h.FinalDeletes = d.uint()
	}
	h.Position = d.position()
	h.Contender = d.contender()
	for range d.count() {
		h.Parts = append(h.Parts, rule.Part{Group: d.string(), Content: d.digest(), Data: d.bytes()})
	}
	return h, d.finish()
}
