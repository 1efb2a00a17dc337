package state

import (
	"encoding/binary"
	"strconv"

	"github.com/lastword/lastword/internal/digest"
	"github.com/lastword/lastword/internal/format"
)

// IdempotencyKey names the entry's effect, which is to give the handler the contender with a given ID.
//
// It stays the same from one attempt to the next, unless another message, or this one with other edits,
// has run on the record in between. That run may have overwritten an attempt that took effect although it
// failed, and a target that skipped the retry as a repeat would then keep the older value.
//
// For the same reason it differs between two messages that share an ID, except in
// mode Once, where only one of them is to take effect. For the events of mode Every, see EventKey.
func (s *MessageState) IdempotencyKey(contenderID string) string {
	ns := s.writeSet.ns
	var fingerprint string
	if s.mode().KeepsRecords() {
		fingerprint = string(s.entry.Fingerprint[:])
	}
	var buffer [20]byte // holds any number, which is all there is for an ordinary message
	generation := strconv.AppendUint(buffer[:0], s.generation(), 10)
	if edit := s.entry.Decision.EditName(); edit != "" {
		generation = append(generation, " "+edit...)
	}
	if salt := s.writeSet.Salt; salt != 0 && s.mode().KeepsRecords() {
		generation = append(generation, " after loss "+strconv.FormatUint(uint64(salt), 10)...)
	}
	return digest.UUID(digest.Of(ns.Origin, s.StoredID(s.entry.ID), fingerprint, contenderID, string(generation)))
}

// generation depends on the runs that came before, as well as on this entry's attempts.
// If the store loses some runs and their messages come again in another order, they
// then get new keys, and the target does not skip the one that must be last.
func (s *MessageState) generation() uint64 {
	switch {
	case s.RanLast():
		return s.Attempts.Generation
	case s.Attempts.MaybeApplied:
		return s.Attempts.Generation + 1 + uint64(s.record.Lineage)
	}
	return s.Attempts.Generation + uint64(s.record.Lineage)
}

// countRun adds a run of the entry to its record, whether or not the run succeeded.
//
// A run that failed is dated, since it may or may not have taken effect. If the store loses it and it
// fails again, the runs that follow must get other keys than they had the first time.
func (s *MessageState) countRun(succeeded bool) {
	var earlier [4]byte
	binary.BigEndian.PutUint32(earlier[:], s.record.Lineage)
	hashed := digest.Of(string(earlier[:]), s.StoredID(s.entry.ID), string(s.entry.Fingerprint[:]))
	if !succeeded {
		hashed = digest.Of(string(hashed[:]), format.InstantText(s.writeSet.clock()))
	}
	s.record.Lineage = binary.BigEndian.Uint32(hashed[:]) | 1 // zero is for a record of format 1
	s.record.Runs++
}
