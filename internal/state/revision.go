package state

import (
	"strconv"

	"github.com/lastword/lastword/internal/digest"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
)

// A run that is repeated after a loss or a bug emits under its old ID, so that a next handler in mode Once
// does not act twice. But it has a higher Seq, and may have other data. To a next handler in mode
// Latest it is a revision: a message of its own, which the rule judges by its stamps.
//
// The first revision to be settled has the ID's own row. Each of the others has a row under
// a derived ID, which the lock of the message's own ID guards.

// revisionID returns the derived ID under which a message has its row, or "" if it has the ID's own.
func revisionID(m *rule.Contender, ownRow *format.IDRow) string {
	// The first may not have been revisable, if it had an ID of the handler's own or was emitted in format 1.
	followsAnother := ownRow.Revision.Valid || (ownRow.Verdict != "" && ownRow.Verdict != rule.Dismissed)
	if !m.Revisable || !followsAnother || ownRow.Revision == m.Seq {
		return ""
	}
	return digest.UUID(digest.Of("revision", rule.CanonicalID(m.ID), strconv.FormatInt(m.Seq.N, 10)))
}

// revisionOf returns what a message's mark has as its Revision.
func revisionOf(m *rule.Contender) rule.Seq {
	if !m.Revisable {
		return rule.Seq{}
	}
	return m.Seq
}
