package state

import (
	"errors"
	"slices"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
)

// Under Options.DigestOnly a record drops the data that stands. It can get that back only from a message or a row
// of the service's database that has the same digest, so the handler is never given a guess.

// ErrDataDropped fails whatever needs such data.
var ErrDataDropped = errors.New("only a digest of the data is kept (see DigestOnly), and no row from Config.Current " +
	"matches it; have the source send that update again and then try again, or have it send a newer one")

// noteOnDroppedData ends the reason of a case, so that a reviewer does not take one of its messages to be empty.
func noteOnDroppedData(messages ...rule.Contender) string {
	if !slices.ContainsFunc(messages, func(c rule.Contender) bool { return c.DataDropped }) {
		return ""
	}
	return "; the message that stood is shown without its data, of which only a digest is kept (see DigestOnly)"
}

// WantData notes that the service's copy of the record cannot be put right until the data comes again.
func (s *MessageState) WantData() {
	s.record.InDoubt = true
	s.writeSet.put(format.RecordRef(s.entry.Key), s.record.Encode())
}

// KeepWantedData is for a duplicate. It gives the record back its data if a reviewer may be waiting for that.
func (s *MessageState) KeepWantedData() {
	head := &s.record.Head
	isWanted := s.recordErr == nil && (s.record.InDoubt || head.Tied())
	if !isWanted || !head.RestoreData(&s.entry.Contender) {
		return
	}
	for i := range head.Contenders {
		s.writeSet.putData(&head.Contenders[i], format.KeyLockPrefix+s.entry.Key, head.Position)
	}
	s.writeSet.put(format.RecordRef(s.entry.Key), s.record.Encode())
}
