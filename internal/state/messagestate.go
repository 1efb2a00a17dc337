package state

import (
	"cmp"
	"fmt"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
)

// MessageState is the decoded state that concerns one entry: its ID's row and its record.
// Its methods put what becomes of the entry in the write set that it was loaded from.
type MessageState struct {
	// Known is what the rule judges the entry against. The caller may replace
	// its Record with one that has adopted the service's own row.
	Known rule.Known

	// Attempts may be changed, and then saved with SaveAttempts.
	Attempts format.Attempts

	// Ties are set by FindTies. The caller fills in the tie rule's answers.
	Ties []Tie

	writeSet *WriteSet
	entry    *Entry
	mark     format.IDRow
	record   format.Record

	// parts are those of the entry as it is judged: see MessageToJudge.
	parts []rule.Part

	hadVoidMark bool // VoidMark has disregarded this very message's mark

	markErr, recordErr error // of decoding them: see Damage
}

// Load makes s the state of e. The write set must have the locks of AddLocks.
// The caller must then check Damage.
func (s *MessageState) Load(writeSet *WriteSet, e *Entry) error {
	*s = MessageState{writeSet: writeSet, entry: e, parts: e.Parts}
	s.loadMark()
	if s.mode().RunsEveryID() {
		s.Known.SweptBefore = format.Later(writeSet.sweptBefore(), writeSet.sweptElsewhere)
	}
	if s.mode().KeepsRecords() {
		s.loadRecord()
	}
	if s.record.Forgotten && s.mark.Verdict == "" {
		_, s.recordErr = writeSet.readTombstone(e.Key)
		s.allowNewKind()
	}
	s.Attempts = s.mark.Attempts
	s.Known.Marked = s.mark.Verdict != ""
	s.Known.Fingerprint = s.mark.Fingerprint
	s.Known.Record = s.record.Heads()
	if s.overridesFloor() {
		s.Known.Record.Floor = rule.Floor{}
	}
	if e.Origin == rule.Implied && s.Known.Record.Exists() { // no message has brought the delete any metadata
		_, deleted := s.Known.Record.Latest()
		e.Meta = deleted.Meta
	}
	return writeSet.err
}

func (s *MessageState) mode() rule.Mode { return s.writeSet.ns.Schema.Mode }

func (s *MessageState) loadRecord() {
	value := s.writeSet.get(format.RecordRef(s.entry.Key))
	if value == nil {
		s.loadFloor()
		return
	}
	s.record, s.recordErr = format.ReadRecord(s.entry.Key, value)
	s.writeSet.ignoreDamage(s.recordErr)
}

func (s *MessageState) loadMark() {
	e := s.entry
	s.writeSet.findID(e)
	e.revisionID = ""
	s.mark, s.markErr = format.ReadIDRow(s.writeSet.get(e.markRef()))
	e.revisionID = revisionID(&e.Contender, &s.mark)
	if e.revisionID != "" {
		s.mark, s.markErr = format.ReadIDRow(s.writeSet.get(e.markRef()))
	}
	s.writeSet.ignoreDamage(s.markErr)
	s.findReusedDismissal()
}

// Damage returns a *format.DamageError if the entry cannot be judged because a row that it needs is damaged.
func (s *MessageState) Damage() error {
	if s.markErr != nil {
		return s.markErr
	}
	if s.Known.Marked && !s.entry.Decision.OfRecord() {
		return nil // a repeat is judged by its mark alone
	}
	return s.recordErr
}

// VoidMark disregards the entry's mark, if that was made before a given time and not by a reviewer.
func (s *MessageState) VoidMark(before time.Time) {
	if s.Known.Marked && s.mark.Verdict != rule.Dismissed && s.mark.SettledAt.Before(before) {
		s.Known.Marked = false
		s.hadVoidMark = s.mark.Fingerprint == s.entry.Fingerprint
		s.mark = format.IDRow{}
	}
}

// Message returns a record of the entry's key as one message, with its data.
func (s *MessageState) Message(r *rule.Record) (bus.Message, error) {
	var damage error
	m := format.MessageOfRecord(s.entry.Key, r, &s.writeSet.ns.Schema.Granularity, func(c *rule.Contender) []byte {
		data, err := s.writeSet.recordData(s.entry.Key, c)
		damage = cmp.Or(damage, err)
		return data
	})
	return m, cmp.Or(s.writeSet.err, damage)
}

// Save marks the entry, with its run's result if there is one, and outside mode
// Once stores the ruling's heads. It returns the case that the entry is part of, if any.
func (s *MessageState) Save(ruling *rule.Ruling, result []byte, marksExpire bool) (caseID string) {
	now := s.writeSet.clock()
	caseID = s.saveRuling(ruling, now)
	// A mark would never be needed, and each snapshot would add one for every record that has ever gone.
	if s.repeatsSnapshotDelete(ruling) && s.writeSet.get(s.entry.markRef()) == nil {
		return caseID
	}
	s.putMark(ruling, caseID, now, result, marksExpire)
	return caseID
}

// saveRuling is Save without the mark.
func (s *MessageState) saveRuling(ruling *rule.Ruling, now time.Time) (caseID string) {
	if ruling.Swept {
		return s.openSweptCase()
	}
	if s.mode().KeepsRecords() {
		caseID = s.storeRecord(ruling, now)
	}
	if ruling.Overflow {
		caseID = s.openCase(format.KindOverflow, fmt.Sprintf(
			"the record already has the limit of %d contenders with this %s, so this message did not join them",
			rule.MaxContenders, nameOf(s.entry.Position)))
	}
	return caseID
}

// putMark marks the entry's ID as settled, and closes the cases that were waiting for that.
func (s *MessageState) putMark(ruling *rule.Ruling, caseID string, now time.Time, result []byte, marksExpire bool) {
	e := s.entry
	for _, id := range s.Attempts.OpenCases {
		if e.Decision == nil || id != e.Decision.Case {
			s.writeSet.supersedeWaiting(s.writeSet.loadCase(id), "its ID has since been settled as "+string(ruling.Verdict))
		}
	}

	mark := format.IDRow{
		Verdict:          ruling.Verdict,
		SettledAt:        now,
		Fingerprint:      e.Fingerprint,
		HasResult:        len(result) > 0,
		ByTieRule:        ruling.ByTieRule,
		ExportsUnchanged: e.allDataIsContent && !s.writeSet.ns.Schema.Granularity.PerField,
		Revision:         revisionOf(&e.Contender),
		CaseID:           caseID,
	}
	mark.FollowsFinalDelete = ruling.Finality == rule.FollowsFinal
	if winner := ruling.Rival; winner != nil {
		mark.LostTo = &format.LostTo{
			Key: e.Key, At: e.Position, Submitted: e.Submitted,
			WinnerID: winner.ID, WinnerSource: winner.Source, WinnerAt: ruling.RivalAt,
		}
	} else if s.writeSet.ns.Options.History {
		mark.Key = e.Key
	}
	var since int64
	if marksExpire {
		// A mark must outlast its message's own time, which may be ahead of the clock.
		since = max(now.Unix(), e.Time.Unix())
		if s.mode().RunsEveryID() { // whose check of age goes by that time, also by version
			since = max(since, e.Submitted.Unix())
		}
	}
	if mark.HasResult {
		s.writeSet.putExpiring(s.resultRef(), format.EncodeData(result), since)
	}
	s.putIDRow(&mark, since)
	s.markMerges(now, since)
}

// SetAside opens a case for an entry that is not settled, and returns its ID.
func (s *MessageState) SetAside(kind format.Kind, reason string) string {
	id := s.openCase(kind, reason)
	if kind.ClosesWithID() {
		s.Attempts.OpenCases = withCase(s.Attempts.OpenCases, id)
		s.SaveAttempts()
	}
	if s.Attempts.Failure != "" { // its broker will not deliver it again
		s.writeSet.unlistRetry(s.entry.markRef())
	}
	return id
}

// FirstUse says, for the case of a reused ID, what the ID was first used for.
func (s *MessageState) FirstUse() string {
	other := "the ID belongs to a message with another key, source or content, "
	if s.entry.HasVersion() {
		other = "the ID belongs to a message with another key, source, version or content, "
	}
	when := s.mark.SettledAt.Format(time.RFC3339)
	switch s.mark.Verdict {
	case "":
		return other + "which is among the record's latest updates"
	case rule.Dismissed:
		text := "a reviewer dismissed a message with this ID at " + when +
			", and this one differs from it, or that one could not be read"
		if s.entry.Decision != nil && s.mark.CaseID != "" && s.mark.DismissedAs != rule.Reused {
			text += "; to free the ID, reopen case " + s.mark.CaseID
		}
		return text
	default:
		return fmt.Sprintf("%ssettled as %s at %s", other, s.mark.Verdict, when)
	}
}

func (s *MessageState) openCase(kind format.Kind, reason string) string {
	c := s.writeSet.ns.entryCase(kind, s.entry, "", reason)
	s.writeSet.OpenCase(c)
	return c.ID
}
