package rule

// Floor is what is known of a record that may have been swept, under Policy.RecordRetention.
// A record that starts afterwards keeps it. The zero Floor keeps no message out.
type Floor struct {
	// Position is the latest that the swept record may have had.
	Position

	// Final is set if that record had a final delete, which beats later updates too.
	Final bool
}

// IsZero reports whether the floor says nothing.
func (f Floor) IsZero() bool { return !f.HasPosition() && !f.Final }

// Raise returns the later of a position and the floor's. A version of another kind than the floor's is left as it is.
func (f Floor) Raise(at Position) Position {
	if at.HasVersion() && !at.Version.SameKind(f.Version) {
		return at
	}
	return Later(at, f.Position)
}

// mayLoseToSwept reports whether a record that has been swept might have beaten a message, or tied with it.
func (p *Policy) mayLoseToSwept(record *Record, m *Message) bool {
	floor := &record.Floor
	switch {
	case floor.Final && p.FinalDeletes && !m.Deleted:
		return true
	case !floor.HasPosition():
		return false
	case m.HasVersion() && !m.Version.SameKind(floor.Version):
		return !record.Exists() // otherwise a reviewer has let that kind in
	}
	return !m.IsAfter(floor.Position)
}

// changesRecord reports whether the ruling has the handler run, or puts its message in a tie.
func (r *Ruling) changesRecord() bool { return r.Run || r.Verdict == Applied || r.Verdict == Conflict }

// IsFinallyDeleted reports whether the record's delete keeps out all updates.
func (p *Policy) IsFinallyDeleted(r *Record) bool { return p.FinalDeletes && r.isFinallyDeleted() }
