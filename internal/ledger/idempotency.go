package ledger

import (
	"strconv"

	"github.com/lastword/lastword/internal/wire"
)

// IdempotencyKey names the entry's effect, which is to hand over a contender.
// It stays the same from one attempt to the next, unless another message has
// run on the record in between. That may have overwritten an attempt that took
// effect although it failed, and a target that skipped the retry as a repeat
// would then keep the older value.
//
// For the same reason it differs between two messages that share an ID, except in
// mode Once, where only one of them is to take effect.
func (s *Slate) IdempotencyKey(handedID string) string {
	var fingerprint string
	if !s.sheet.ledger.Shape.Once {
		fingerprint = string(s.entry.Fingerprint[:])
	}
	generation := strconv.FormatUint(s.generation(), 10)
	if order := s.entry.Order; order != nil && order.edited {
		generation += " " + order.Case + " " + strconv.Itoa(order.Revision)
	}
	return wire.UUID(wire.DigestOf(s.sheet.ledger.Name, s.entry.ID, fingerprint, handedID, generation))
}

func (s *Slate) generation() uint64 {
	if s.Attempts.ran && !s.RanLast() {
		return s.Attempts.generation + 1
	}
	return s.Attempts.generation
}
