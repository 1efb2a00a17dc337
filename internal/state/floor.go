package state

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
)

// A key with no record may be new, or its record may have been swept. So such a key starts from a rule.Floor.
// By time one floor serves all keys: format.RecordSweep.Through. A version says nothing about another
// key's, and a final delete beats updates of any time, so those are kept for each key, in its tombstone.
//
// Every replica must heed the floors, whatever its own settings. To spare a handler that never sweeps
// those reads, a replica that has found no format.RecordSweepRef trusts that for a while.
// The first sweep comes longer than that after the row is written.

const (
	noSweepTrustedFor = 30 * time.Second

	// FirstSweepDelay is how long format.RecordSweepRef must have existed before any record is swept.
	FirstSweepDelay = noSweepTrustedFor + 15*time.Second
)

// sweepNotice is what a process has seen of the row at format.RecordSweepRef.
type sweepNotice struct {
	exists   atomic.Bool
	absentAt atomic.Int64 // when a read began that did not find it, in Unix nanoseconds
}

func (n *sweepNotice) note(value []byte, readBegan time.Time) {
	if value != nil {
		n.exists.Store(true)
	} else {
		n.absentAt.Store(readBegan.UnixNano())
	}
}

// rulesOutSweep goes by the wall clock, since the monotonic one stops while a machine is suspended.
func (n *sweepNotice) rulesOutSweep(now time.Time) bool {
	return !n.exists.Load() && time.Duration(now.UnixNano()-n.absentAt.Load()).Abs() < noSweepTrustedFor
}

// addFloorRows adds the rows that loadFloor is known to need.
func (ns *Namespace) addFloorRows(set *LockSet, key string) {
	if ns.sweepNotice.exists.Load() {
		set.Rows = append(set.Rows, format.RecordSweepRef, format.TombstoneRef(key))
	}
}

// maySweepRecords reports whether any record may have been swept when the write set's locks were granted.
func (s *WriteSet) maySweepRecords() bool {
	notice := s.ns.sweepNotice
	now := time.Now()
	if notice.rulesOutSweep(now) {
		return false
	}
	isFreshRead := s.find(format.RecordSweepRef) == nil
	value := s.get(format.RecordSweepRef)
	if isFreshRead && s.err == nil {
		notice.note(value, now)
	}
	return value != nil
}

// recordSweep takes a row that is damaged to say that any record may have been swept, up to this moment.
func (s *WriteSet) recordSweep() format.RecordSweep {
	sweep, err := format.DecodeRecordSweep(s.get(format.RecordSweepRef))
	if !format.IsDamage(err) {
		s.check(err)
		return sweep
	}
	if s.ns.Schema.ByVersion {
		return format.RecordSweep{}
	}
	return format.RecordSweep{Through: s.clock().Add(-rule.SkewTolerance).UTC()}
}

// loadFloor is for a key that has no record. It puts in the empty one whatever a swept record has left.
func (s *MessageState) loadFloor() {
	if !s.writeSet.maySweepRecords() {
		return
	}
	var t format.Tombstone
	t, s.recordErr = s.writeSet.readTombstone(s.entry.Key)
	s.record.Forgotten = t.IsForgotten()
	s.record.Floor = t.Swept
	s.record.Floor.Time = format.Later(t.Swept.Time, s.writeSet.recordSweep().Through)
}

// overridesFloor reports whether a reviewer has decided to apply the entry, whatever a swept record had.
func (s *MessageState) overridesFloor() bool {
	if !s.entry.Revives {
		return false
	}
	c := s.writeSet.loadCase(s.entry.Decision.Case)
	return c != nil && c.Kind == format.KindSwept
}

// openSweptCase opens the case of an entry that the record's floor keeps out.
func (s *MessageState) openSweptCase() (caseID string) {
	floor := s.record.Floor
	c := s.writeSet.ns.entryCase(format.KindSwept, s.entry, format.PositionText(floor.Position), s.sweptReason(floor))
	c.HasID = false // its ID is settled, whatever a reviewer decides
	s.writeSet.OpenCase(c)
	return c.ID
}

func (s *MessageState) sweptReason(floor rule.Floor) string {
	const setting = " (see RecordRetention)"
	switch {
	case floor.Final && !s.entry.Deleted:
		return "its record was deleted before it was swept" + setting + ", and deletes are final"
	case floor.HasVersion():
		return fmt.Sprintf("its record was swept at version %s%s, and its own is not later", floor.Version, setting)
	}
	return fmt.Sprintf("records from as late as %s have been swept%s, so its key may have had a later update",
		floor.Time.Format(time.RFC3339), setting)
}
