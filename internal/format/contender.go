package format

import (
	"github.com/google/uuid"

	"github.com/lastword/lastword/internal/rule"
)

func contendersSize(contenders []rule.Contender) (size int) {
	for i := range contenders {
		size += contenderSize(&contenders[i])
	}
	return size
}

// contenderSize estimates the encoded size, to allocate a value once.
func contenderSize(c *rule.Contender) int {
	return 56 + len(c.ID) + len(c.Source) + len(c.Type) + len(c.Data) + len(c.DataRow) + len(c.Meta)
}

func (e *encoder) contenders(contenders []rule.Contender, stands int) {
	e.count(len(contenders))
	e.count(stands)
	for i := range contenders {
		e.contender(&contenders[i])
	}
}

func (d *decoder) contenders() (contenders []rule.Contender, stands int) {
	count := d.count()
	stands = d.count()
	if count > rule.MaxContenders+1 || stands >= max(count, 1) {
		d.fail(damaged)
		return nil, 0
	}
	contenders = make([]rule.Contender, count)
	for i := range contenders {
		contenders[i] = d.contender()
	}
	return contenders, stands
}

// origins are stored by position.
var origins = []rule.Origin{rule.Sent, rule.Existing, rule.ExistingUnread, rule.Merged, rule.Implied}

func (e *encoder) contender(c *rule.Contender) {
	packed, isUUID := packUUID(c.ID)
	isPart := c.Whole != rule.Digest{}
	isEarly := !c.EarlyArrival.IsZero()
	hasSubmitted := !c.Submitted.IsZero()
	hasMeta := c.Meta != ""
	hasIgnored := len(c.Ignored) > 0
	// These share the last flag.
	hasExtras := isEarly || hasSubmitted || hasMeta || len(c.Removed) > 0 || c.Revisable || c.AnyCase ||
		hasIgnored || c.WholeRow || c.DataDropped
	e.flags(c.Seq.Valid, c.Deleted, c.DataRow != "", isPart, isUUID, c.Origin != rule.Sent, c.Type != "", hasExtras)
	if hasExtras {
		e.flags(isEarly, c.Revisable, hasSubmitted, hasMeta, c.AnyCase, hasIgnored, c.WholeRow, c.DataDropped)
		if isEarly {
			e.instant(c.EarlyArrival)
		}
		if hasSubmitted {
			e.instant(c.Submitted)
		}
		if hasMeta {
			e.string(c.Meta)
		}
		e.strings(c.Removed)
		if hasIgnored {
			e.strings(c.Ignored)
		}
		if c.WholeRow {
			e.strings(c.Unchanged)
		}
	}
	if c.Origin != rule.Sent {
		e.byte(byte(c.Origin))
	}
	e.bareID(c.ID, packed, isUUID)
	if c.Seq.Valid {
		e.int(c.Seq.N)
	}
	e.string(c.Source)
	if c.Type != "" {
		e.string(c.Type)
	}
	e.digest(c.Content)
	if isPart {
		e.digest(c.Whole)
	}
	if c.DataRow != "" {
		e.string(c.DataRow)
	} else {
		e.bytes(c.Data)
	}
}

func (d *decoder) contender() (c rule.Contender) {
	var hasDataRow, isPart, isUUID, hasOrigin, hasType, hasExtras bool
	d.flags(&c.Seq.Valid, &c.Deleted, &hasDataRow, &isPart, &isUUID, &hasOrigin, &hasType, &hasExtras)
	if hasExtras {
		var isEarly, hasSubmitted, hasMeta, hasIgnored bool
		d.flags(&isEarly, &c.Revisable, &hasSubmitted, &hasMeta, &c.AnyCase, &hasIgnored, &c.WholeRow, &c.DataDropped)
		if isEarly {
			c.EarlyArrival = d.instant()
		}
		if hasSubmitted {
			c.Submitted = d.instant()
		}
		if hasMeta {
			c.Meta = d.string()
		}
		c.Removed = d.strings()
		if hasIgnored {
			c.Ignored = d.strings()
		}
		if c.WholeRow {
			c.Unchanged = d.strings()
		}
	}
	if hasOrigin {
		c.Origin = decodeCode(d, origins)
	}
	c.ID = d.bareID(isUUID)
	if c.Seq.Valid {
		c.Seq.N = d.int()
	}
	c.Source = d.string()
	if hasType {
		c.Type = d.string()
	}
	c.Content = d.digest()
	if isPart {
		c.Whole = d.digest()
	}
	if hasDataRow {
		c.DataRow = d.string()
	} else {
		c.Data = d.bytes()
	}
	return c
}

// id writes a transaction ID or a case's ID, in 16 bytes if it is a UUID.
func (e *encoder) id(id string) {
	packed, isUUID := packUUID(id)
	e.flags(isUUID)
	e.bareID(id, packed, isUUID)
}

// bareID is id for a caller that stores isUUID among its own flags.
func (e *encoder) bareID(id string, packed uuid.UUID, isUUID bool) {
	if isUUID {
		e.digest(rule.Digest(packed))
	} else {
		e.string(id)
	}
}

func (d *decoder) id() string {
	var isUUID bool
	d.flags(&isUUID)
	return d.bareID(isUUID)
}

func (d *decoder) bareID(isUUID bool) string {
	if isUUID {
		return uuid.UUID(d.digest()).String()
	}
	return d.string()
}
