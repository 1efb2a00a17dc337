package state

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
)

// Withdrawal takes back deletes that other partitions' snapshots have implied for a record.
// It is needed when an earlier snapshot is loaded late, and shows that the record had moved.
type Withdrawal struct {
	// Floor is a delete of the record at the earlier snapshot's time, with that partition as its source.
	// It takes their place, so that older messages stay stale. The snapshot's own row outranks it.
	Floor Entry

	// Until is the time of the next snapshot that has the record, or zero if there is none.
	// Deletes from then on do not depend on the earlier snapshot.
	Until time.Time
}

// WithdrawDeletes carries out a withdrawal in one commit. Updates that had lost to the deletes stand again.
func (ns *Namespace) WithdrawDeletes(ctx context.Context, w *Withdrawal, policy *rule.Policy, edit Editor) error {
	key := w.Floor.Key
	locks := LockSet{Locks: []string{format.KeyLockPrefix + key}, Rows: []storage.Ref{format.RecordRef(key)}}
	return edit(ctx, locks, func(s *WriteSet) error {
		versions, err := ns.versionsSince(ctx, key, w.Floor.Time)
		if err != nil {
			return err
		}
		r, err := format.DecodeRecord(s.get(format.RecordRef(key)))
		if err != nil {
			return err
		}
		s.withdraw(w, policy, &r, versions)
		return s.err
	})
}

// storedVersion is a version with its row.
type storedVersion struct {
	format.HistoryEntry
	ref storage.Ref
}

// versionsSince returns a record's history from a time on, earliest first.
func (ns *Namespace) versionsSince(ctx context.Context, key string, since time.Time) ([]storedVersion, error) {
	span := storage.Prefix(format.HistoryTable, format.HistoryPrefix(key))
	span.From = string(format.AppendInstant([]byte(span.From), since))
	var versions []storedVersion
	for row, err := range ns.Rows.Each(ctx, span) {
		if err != nil {
			return nil, err
		}
		v, err := ns.LoadHistoryEntry(ctx, row.Value)
		if err != nil {
			return nil, err
		}
		versions = append(versions, storedVersion{v, row.Ref})
	}
	return versions, nil
}

// covers reports whether a contender at some time is one of the deletes to take back.
func (w *Withdrawal) covers(c *rule.Contender, at time.Time) bool {
	isBetween := at.After(w.Floor.Time) && (w.Until.IsZero() || at.Before(w.Until))
	return c.IsSnapshotDelete() && c.Source != w.Floor.Source && isBetween
}

func (s *WriteSet) withdraw(w *Withdrawal, policy *rule.Policy, r *format.Record, versions []storedVersion) {
	key := w.Floor.Key

	// The deletes lose their marks too, since yet another snapshot can make them right again.
	unmark := func(id string) { s.put(storage.Ref{Table: format.MarksTable, Key: format.MarkKey(id)}, nil) }
	var remaining []format.HistoryEntry
	for _, v := range versions {
		if w.covers(&v.Contender, v.Time) {
			s.put(v.ref, nil)
			unmark(v.ID)
		} else {
			remaining = append(remaining, v.HistoryEntry)
		}
	}
	w.addDeletedGroups(policy, r, slices.Concat(remaining, r.Hidden))
	var wronglyDeleted []*format.Slot
	for slot := range r.Slots() {
		if standing := slot.Head.Standing(); w.covers(standing, slot.Head.Time) {
			wronglyDeleted = append(wronglyDeleted, slot)
			unmark(standing.ID)
		}
	}
	if len(wronglyDeleted) == 0 && len(remaining) == len(versions) {
		return
	}

	floor := rule.Head{Position: w.Floor.Position, Contenders: []rule.Contender{w.Floor.Contender}}
	if t := s.tombstone(key); t.Covers(&w.Floor.Contender, floor.Position) {
		floor = rule.Head{Position: rule.Position{Time: t.HonestThrough}, Contenders: []rule.Contender{t.Delete(key)}}
	} else if r.InHistory {
		s.putHeadInHistory(key, "", &floor, r.Finality.Deletes)
	}
	if !r.RewoundFrom.IsZero() {
		remaining = RewoundHistory(policy, r, remaining)
	}
	remaining = new(FinalDeleteFilter).Filter(remaining)
	notFinal := *policy
	notFinal.FinalDeletes = false // a snapshot's delete stands, so every final one has been overruled
	rebuilt := rebuild(&notFinal, floor, slices.Concat(remaining, r.Hidden))
	change := format.Change{Cause: format.CauseWithdrawal}
	for _, slot := range wronglyDeleted {
		head := policy.HeadOf(&rebuilt, slot.Group)
		if r.InHistory && hasOtherValue(&slot.Head, &head) {
			s.addOther(&change, slot.Group, &head)
		}
		s.reinstate(key, r, slot, head)
	}
	if len(change.Others) > 0 {
		s.beginLog(r, true)
		s.logChange(key, r, &change)
	}
	r.Hidden = hiddenIn(new(r.Heads()), r.Hidden)
	s.put(format.RecordRef(key), r.Encode())
}

// addDeletedGroups gives a record the groups of some versions, where the deletes stand in for them.
// It lacks those only if it was migrated while it was deleted.
func (w *Withdrawal) addDeletedGroups(policy *rule.Policy, r *format.Record, versions []format.HistoryEntry) {
	byGroup := func(slot format.Slot, group string) int { return cmp.Compare(slot.Group, group) }
	heads := r.Heads()
	for _, v := range versions {
		for _, part := range v.Parts {
			i, isKnown := slices.BinarySearchFunc(r.Groups, part.Group, byGroup)
			if isKnown {
				continue
			}
			if head := policy.HeadOf(&heads, part.Group); head.Exists() && w.covers(head.Standing(), head.Time) {
				r.Groups = slices.Insert(r.Groups, i, format.Slot{Group: part.Group, Head: head})
			}
		}
	}
}

// rebuild applies the rule again to some versions of a record, starting from a delete.
func rebuild(policy *rule.Policy, floor rule.Head, versions []format.HistoryEntry) rule.Record {
	// A choice comes after the messages that it is between.
	slices.SortStableFunc(versions, func(a, b format.HistoryEntry) int {
		switch {
		case !a.Time.Equal(b.Time) || a.Chosen == b.Chosen:
			return a.Time.Compare(b.Time)
		case a.Chosen:
			return 1
		}
		return -1
	})
	record := rule.Record{Head: floor}
	for _, v := range versions {
		var ruling rule.Ruling
		switch {
		case v.ID == floor.Standing().ID:
			continue
		case v.IsTieRulesChoice():
			settleAgain(&record, &v)
			continue
		case !v.Chosen:
			v.Content = cmp.Or(v.Whole, v.Content) // a version made from a group's head has only that group's
			ruling = policy.Judge(record, &rule.Message{Contender: v.Contender, Position: v.Position, Parts: v.Parts})
		case len(v.Parts) == 0:
			ruling = record.Decide("", v.Position, v.Contender)
		default:
			v.Data = v.Parts[0].Data
			ruling = record.Decide(v.Parts[0].Group, v.Position, v.Contender)
		}
		record = ruling.Record()
	}
	return record
}

// reinstate puts a head in the place of a delete.
func (s *WriteSet) reinstate(key string, r *format.Record, slot *format.Slot, head rule.Head) {
	head.Contenders = slices.Clone(head.Contenders) // groups can share them
	for i := range head.Contenders {
		s.putData(&head.Contenders[i], format.KeyLockPrefix+key, head.Position)
	}
	slot.Head = head
	if !head.Standing().Deleted {
		// These two make RunReinstated run the handler on it.
		r.InDoubt = true
		slot.RanAt = time.Time{}
	}

	id := s.ns.tieID(key, slot.Group, head.Position)
	tie := s.loadCase(id)
	slot.HasTie = tie != nil || head.IsOpenTie()
	switch {
	case !head.IsOpenTie():
	case tie == nil:
		s.create(newTie(id, key, slot))
	case tie.State == format.StateSuperseded:
		tie.Contenders = head.Contenders
		tie.Stands = head.Stands
		const detail = "the snapshot's delete that took its place has been withdrawn"
		s.move(tie, format.StateOpen, format.Event{Action: format.Reopened, Detail: detail})
	}
}

// RunReinstated makes a ruling run the handler on heads that a withdrawal has put
// back since its last run. It was last given their delete, and so was whoever it emits to.
func (s *MessageState) RunReinstated(ruling *rule.Ruling) {
	if !s.record.InDoubt {
		return
	}
	for slot := range s.record.Slots() {
		standing := slot.Head.Standing()
		if !slot.RanAt.IsZero() || standing.Deleted || standing.IsExisting() {
			continue
		}
		ruling.Run = true
		for i := range ruling.Groups {
			if ruling.Groups[i].Name == slot.Group {
				ruling.Groups[i].Run = true
			}
		}
	}
}
