package state

import (
	"context"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
)

// A message whose sender will not deliver it again waits for its retry in the store. Its rows change only
// under its Entry.Lock, and are deleted in the commit that stores its verdict. So the store always has one
// or the other, and of the replicas that find it due, only the first finds it still there under that lock.

// Waiting is such a message.
type Waiting struct {
	format.Waiting
	Entry Entry
}

// WaitingName is the name that the entry has if it waits.
func (e *Entry) WaitingName() string { return format.WaitingName(e.Lock, &e.Message) }

// DecodeWaiting reads the row at a format.WaitingRef.
func (ns *Namespace) DecodeWaiting(row storage.Row) (Waiting, error) {
	stored, err := format.DecodeWaiting(row)
	if err != nil {
		return Waiting{}, err
	}
	entry, err := ns.DecodeIntent(stored.Intent)
	entry.allDataIsContent = stored.AllDataIsContent
	return Waiting{stored, entry}, err
}

// CountWaiting returns how many messages wait. Unless enough is zero, it may stop counting there.
func (ns *Namespace) CountWaiting(ctx context.Context, enough int) (int, error) {
	span := format.WaitingDueSpan() // whose rows are small
	span.Limit = enough
	counts, err := ns.Rows.Count(ctx, span)
	if err != nil {
		return 0, err
	}
	return counts[0], nil
}

// LoadWaiting returns the listed messages, with nil for any that has since been settled or postponed.
// It sets aside any that is damaged.
func (ns *Namespace) LoadWaiting(ctx context.Context, listed []format.WaitingDue) ([]*Waiting, error) {
	refs := make([]storage.Ref, 0, 2*len(listed))
	for i := range listed {
		refs = append(refs, format.WaitingRef(listed[i].Name), listed[i].Ref)
	}
	values, err := ns.Driver.Get(ctx, ns.Location, refs)
	if err != nil {
		return nil, err
	}

	found := make([]*Waiting, len(listed))
	for i := range listed {
		row, isListed := storage.Row{Ref: refs[2*i], Value: values[2*i]}, values[2*i+1] != nil
		w, readErr := ns.DecodeWaiting(row)
		switch {
		case !isListed:
		case row.Value != nil && readErr != nil:
			err = ns.SetAsideIfDamaged(ctx, row, readErr)
		case row.Value == nil || !w.Due.Equal(listed[i].Due):
			// The two rows change together, so this one is left from a damaged message.
			err = ns.Rows.Write(ctx, storage.Set(listed[i].Ref, nil))
		default:
			found[i] = &w
		}
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

func (s *WriteSet) salvageWaiting(row storage.Row) damageReport {
	readable, _ := s.ns.DecodeWaiting(row) // the fields before the damage
	return damageReport{
		what:        "a message that waited for a retry",
		consequence: "It will not run, unless it is sent again.",
		key:         readable.Entry.Key,
		id:          readable.Entry.ID,
		data:        row.Value,
	}
}

// Retry is a message, and when it is to run again.
type Retry struct {
	Entry *Entry
	Due   time.Time

	PredatesLoss bool   // see Diverted
	Owner        string // see format.Waiting
}

// LocksToWait returns what it takes to call AddWaiting.
func LocksToWait(retries []Retry) LockSet {
	first := retries[0].Entry
	set := LockSet{Locks: []string{first.Lock}, Rows: []storage.Ref{format.LossRef, format.TombstoneRef(first.Key)}}
	for _, r := range retries {
		set.Rows = append(set.Rows, format.WaitingRef(r.Entry.WaitingName()))
	}
	return set
}

// AddWaiting stores messages of one envelope that have the same Lock. They will run in the order given.
// One that waits already keeps its place in the envelope that brought it. So it may run before the earlier
// ones of this envelope, and the next one is put behind those as well as behind it.
func (s *WriteSet) AddWaiting(retries []Retry) {
	loss, err := format.DecodeLoss(s.get(format.LossRef))
	s.check(err)
	tombstone := s.tombstone(retries[0].Entry.Key)
	now := s.clock()
	since := now
	var behind []string
	isRepeat := map[string]bool{} // an envelope can have a message twice
	for i, r := range retries {
		entry := *r.Entry
		entry.UnderTieRule = false // which speaks of one claim
		w := format.Waiting{
			Name: entry.WaitingName(), Since: since, Place: i, Behind: behind, Salt: loss.Salt, RestoredAt: loss.RestoredAt,
			Intent: entry.AppendIntent(nil), AllDataIsContent: entry.allDataIsContent, Owner: r.Owner,
		}
		if r.PredatesLoss {
			w.Salt = ^loss.Salt // any other has that meaning
		}
		if isRepeat[w.Name] {
			continue
		}
		isRepeat[w.Name] = true
		if shared := s.waiting(w.Name); shared != nil {
			behind = append(behind, w.Name)
			since = format.Later(since, shared.Since.Add(time.Nanosecond))
			continue
		}
		due := r.Due
		if s.ns.Schema.Mode == rule.Latest && s.keepsOut(&tombstone, &entry.Contender, entry.Position) {
			due = now // its key has just been forgotten, and its next try will erase it
		}
		s.putWaiting(&w, due)
		behind = []string{w.Name}
	}
}

// waiting returns nil if the message does not wait, or its row is damaged.
func (s *WriteSet) waiting(name string) *format.Waiting {
	ref := format.WaitingRef(name)
	value := s.get(ref)
	if value == nil {
		return nil
	}
	w, err := format.DecodeWaiting(storage.Row{Ref: ref, Value: value})
	if err != nil {
		s.ignoreDamage(err)
		return nil
	}
	return &w
}

func (s *WriteSet) putWaiting(w *format.Waiting, due time.Time) {
	w.Due = due.Add(time.Millisecond - 1).Truncate(time.Millisecond) // it would be refused a moment too early
	listed := w.DueRow()
	s.put(format.WaitingRef(w.Name), w.Encode())
	s.put(listed.Ref, listed.Value)
}

func (s *WriteSet) moveWaiting(w *format.Waiting, due time.Time) {
	s.put(w.DueRow().Ref, nil)
	s.putWaiting(w, due)
}

// LocksToPostpone returns what it takes to call PostponeWaiting, given the message's Lock.
func LocksToPostpone(lock, name string) LockSet {
	return LockSet{Locks: []string{lock}, Rows: []storage.Ref{format.WaitingRef(name)}}
}

// PostponeWaiting gives a message that was due at one time another. It does
// nothing if another replica has done so meanwhile, or has settled the message.
func (s *WriteSet) PostponeWaiting(name string, from, to time.Time) {
	if w := s.waiting(name); w != nil && w.Due.Equal(from) {
		s.moveWaiting(w, to)
	}
}

// TakeTurn reports whether a message still waits, and is the first of its envelope and key that does.
// If it is not the first, it is postponed until one that it is behind is due.
func (s *WriteSet) TakeTurn(name string) bool {
	const minWait = time.Second // the one before it may just have failed, and have yet to be postponed
	w := s.waiting(name)
	if w == nil {
		return false
	}
	for _, earlier := range slices.Backward(w.Behind) { // the last is the likeliest to be there still
		// One that has been settled, and stored again by another envelope, could be waiting for this one.
		if before := s.waiting(earlier); before != nil && before.WasStoredBefore(w) {
			s.moveWaiting(w, format.Later(before.Due, s.clock().Add(minWait)))
			return false
		}
	}
	return true
}

// RemoveWaiting deletes a message that waits, if it does. It needs the message's Lock.
func (s *WriteSet) RemoveWaiting(name string) {
	if w := s.waiting(name); w != nil {
		s.put(w.DueRow().Ref, nil)
		s.put(format.WaitingRef(name), nil)
	}
}

// WaitingReceipt is the receipt of a message that has been given to AddWaiting.
// If it is not found, the message may have had its retry already: see IsSettled.
func WaitingReceipt(e *Entry) Receipt { return Receipt{Ref: format.WaitingRef(e.WaitingName())} }

// IsWaiting reports whether the receipt is a WaitingReceipt.
func (r Receipt) IsWaiting() bool { return r.Table == format.WaitingTable }

// IsSettled reports whether the store has a message's mark, or a case of its failure that is not closed.
func (ns *Namespace) IsSettled(ctx context.Context, e *Entry) (bool, error) {
	failed := ns.entryCase(format.KindFailed, e, "", "")
	cases, err := ns.Cases(ctx, []string{failed.ID})
	if err != nil {
		return false, err
	}
	if cases[0] != nil && !cases[0].State.Closed() {
		return true, nil
	}
	marks, err := ns.Marks(ctx, []string{e.ID})
	return err == nil && marks[0].Verdict != "" && marks[0].Fingerprint == e.Fingerprint, err
}
