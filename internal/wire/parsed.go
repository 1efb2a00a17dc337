package wire

import (
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/rule"
)

// Parsed is a message with the digest of its content. Beside an error, it
// holds whatever stamps could be read.
type Parsed struct {
	bus.Message
	Content rule.Digest
	Parts   []rule.Part // only for a handler that merges by field

	// IDWithNumbers and KeyWithNumbers are those stamps as they were written, if they
	// were read from JSON numbers. The message has them in their shortest spelling.
	IDWithNumbers, KeyWithNumbers string

	// AllDataIsContent says that no field of the data can have been left out of Content as a stamp.
	// The message's line form then has the same Content.
	AllDataIsContent bool

	// FromLineForm says that the message came with HeaderLineForm, so it may be a row of an export.
	FromLineForm bool

	// Revisable says that the message came with HeaderRevisable and a Seq, to a handler in mode Latest.
	Revisable bool

	// RemovedFields is as in rule.Message.
	RemovedFields string

	// These are as in rule.Contender.
	WholeRow  bool
	Unchanged []string

	// Other is set for a row of CSV with empty cells, if its handler has been migrated to another granularity.
	Other *OtherReading

	isNamedAfterRow bool // its ID is derived from the body that it was read from
	lostDelete      bool // its headers announce a delete, and do not count: see refuseLostDeletes
}

// HasID reports whether id is a spelling of the message's ID.
func (p *Parsed) HasID(id string) bool {
	return rule.SameID(p.ID, id) || (p.IDWithNumbers != "" && p.IDWithNumbers == id)
}
