package state

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
)

// Records are swept in rounds through their table, a page at a time. That needs no index, so it costs a message
// nothing, and finds the records from before the retention was set. floor.go says what makes it safe.

// A replica of format 1 knows no floors, and the identity is the only row that it reads before it takes a swept key
// for a new one. So that is fenced before any record is swept. A replica that has the state open would take
// the fence for a loss, so it is first given Format1Notice to stop at some other row, such as the list of replicas.

// Format1Notice is how long after its announcement a first sweep waits, if the namespace has IdentityInFormat1.
const Format1Notice = time.Hour

// IdentityInFormat1 reports whether the release of that format can open the state, unless it has been fenced out.
func (ns *Namespace) IdentityInFormat1() bool {
	return ns.Guard.Value[0] == 1 // a value starts with its version
}

// OldRecord is a record that has outlived the retention, as it was when it was listed.
type OldRecord struct {
	row    storage.Row
	record format.Record

	// InSnapshots is set if a snapshot has had the record. It must then be swept under format.SnapshotLock.
	InSnapshots bool

	hasPast bool // it has rows of history or changes
}

// Locks returns what SweepRecord needs.
func (r *OldRecord) Locks() LockSet {
	key := r.row.Key
	return LockSet{Locks: []string{format.KeyLockPrefix + key}, Rows: []storage.Ref{r.row.Ref, format.TombstoneRef(key)}}
}

// RecordSweep reads how far records have been swept, and reports false if that has never been announced.
// It takes a row that is damaged to say that a first round is due.
func (ns *Namespace) RecordSweep(ctx context.Context) (_ format.RecordSweep, isAnnounced bool, _ error) {
	began := time.Now()
	row, err := ns.Rows.Get(ctx, format.RecordSweepRef)
	if err != nil {
		return format.RecordSweep{}, false, err
	}
	ns.sweepNotice.note(row.Value, began)
	sweep, err := format.DecodeRecordSweep(row.Value)
	if format.IsDamage(err) {
		return format.RecordSweep{}, true, nil
	}
	return sweep, row.Value != nil, err
}

// AnnounceRecordSweep tells all replicas that records will be swept. It needs format.RecordSweepLock.
func (s *WriteSet) AnnounceRecordSweep() {
	sweep := s.recordSweep()
	sweep.Announced = s.clock().UTC()
	s.put(format.RecordSweepRef, sweep.Encode())
}

// Expiry says which records are old.
type Expiry struct {
	Before      time.Time // they have not changed since
	OnlyDeleted bool
}

func (e Expiry) covers(r *format.Record) bool {
	// After a run that has failed, only the record knows that the service's copy must be put right.
	isInDoubt := r.InDoubt || r.UncertainAt.HasPosition() || len(r.UncertainGroups) > 0
	return !isInDoubt && lastChange(r).Before(e.Before) && (!e.OnlyDeleted || !isLive(r))
}

// NextOldRecords moves the round on by a page, or begins one, and returns the page's records that can be swept.
// It needs format.RecordSweepLock, and must be committed before they are.
func (s *WriteSet) NextOldRecords(ctx context.Context, expiry Expiry) (old []OldRecord, more bool, _ error) {
	sweep := s.recordSweep()
	if sweep.From == "" {
		sweep.RoundBegan = s.clock().UTC()
	}
	rows, err := s.ns.Rows.Scan(ctx, storage.Span{Table: format.RecordsTable, From: sweep.From, Limit: storage.PageSize})
	if err != nil {
		return nil, false, err
	}
	for _, row := range rows {
		record, err := format.ReadRecord(row.Key, row.Value)
		if err != nil && !format.IsDamage(err) {
			return nil, false, err
		}
		if err == nil && expiry.covers(&record) {
			old = append(old, OldRecord{row: row, record: record})
		}
	}
	if old, err = s.ns.withoutRecordsInUse(ctx, old); err != nil {
		return nil, false, err
	}

	if len(old) > 0 && s.ns.IdentityInFormat1() {
		s.put(format.IdentityRef, append([]byte(storage.Fence), s.ns.Guard.Value...))
	}
	for i := range old {
		sweep.Through = format.Later(sweep.Through, s.ns.reachOf(&old[i].record).Time)
	}
	sweep.From = ""
	more = len(rows) == storage.PageSize
	if more {
		sweep.From = rows[len(rows)-1].Key + "\x00"
	}
	s.put(format.RecordSweepRef, sweep.Encode())
	return old, more, s.err
}

// lastChange is when the handler last ran on a record, unless the record has had a later time than that.
func lastChange(r *format.Record) time.Time {
	last := latestTime(r)
	for slot := range r.Slots() {
		last = format.Later(last, slot.RanAt)
	}
	return last
}

func latestTime(r *format.Record) time.Time {
	latest := format.Later(r.LastEmitted.Time, format.Later(r.RewoundFrom, r.Finality.Reached.Time))
	for slot := range r.Slots() {
		latest = format.Later(latest, slot.Head.Time)
	}
	return latest
}

// reachOf returns the latest position that a record has had, or has emitted.
func (ns *Namespace) reachOf(r *format.Record) rule.Position {
	if !ns.Schema.ByVersion {
		return rule.Position{Time: latestTime(r)}
	}
	if r.IsErased() { // its tombstone covers its versions, and lets another kind start it again
		return rule.Position{}
	}
	reach := r.Finality.Reached
	for slot := range r.Slots() {
		reach = rule.Later(reach, slot.Head.Position)
	}
	return r.Floor.Raise(reach)
}

// withoutRecordsInUse leaves out those with a case that is not closed, and those that a snapshot has yet to delete.
func (ns *Namespace) withoutRecordsInUse(ctx context.Context, old []OldRecord) ([]OldRecord, error) {
	if len(old) == 0 {
		return nil, nil
	}
	const spansEach = 4
	var keys []string
	var spans []storage.Span
	for i := range old {
		key := old[i].row.Key
		keys = append(keys, key)
		cases := format.Mentioning(key)
		spans = append(spans, cases.Span(format.StateOpen, ""), cases.Span(format.StateDecided, ""),
			historySpan(key), format.ChangesSpan(key))
	}
	for i := range spans {
		spans[i].Limit = 1
	}
	counts, err := ns.Rows.Count(ctx, spans...)
	if err != nil {
		return nil, err
	}
	holders, err := ns.Rows.GetAll(ctx, format.HoldersTable, keys)
	if err != nil {
		return nil, err
	}

	var unused []OldRecord
	for i, r := range old {
		own := counts[i*spansEach:]
		hasCase := own[0]+own[1] > 0
		r.hasPast = own[2]+own[3] > 0
		r.InSnapshots = holders[i].Value != nil
		if !hasCase && (!r.InSnapshots || !isLive(&r.record)) {
			unused = append(unused, r)
		}
	}
	return unused, nil
}

func historySpan(key string) storage.Span {
	return storage.Prefix(format.HistoryTable, format.HistoryPrefix(key))
}

func isLive(r *format.Record) bool {
	heads := r.Heads()
	if !heads.Exists() {
		return false
	}
	_, latest := heads.Latest()
	return !latest.Deleted
}

// Belongings are some of the rows that go with an old record.
type Belongings struct {
	refs []storage.Ref

	// More is set if there are others. The record must then be swept again.
	More bool
}

// BelongingsOf lists a record's changes and history, oldest first, and its places in some snapshots.
// It stops at as many as one commit should delete.
func (ns *Namespace) BelongingsOf(ctx context.Context, r *OldRecord, snapshots []format.Snapshot) (Belongings, error) {
	var b Belongings
	key := r.row.Key
	var spans []storage.Span
	if r.hasPast {
		spans = []storage.Span{format.ChangesSpan(key), historySpan(key)}
	}
	for _, span := range spans {
		span.Limit = storage.PageSize
		rows, err := ns.Rows.Scan(ctx, span)
		if err != nil {
			return b, err
		}
		for _, row := range rows {
			b.refs = appendRowsOfPast(b.refs, row)
		}
		if len(rows) == span.Limit {
			b.More = true
			return b, nil
		}
	}
	if r.InSnapshots {
		b.refs = append(b.refs, format.HolderRef(key))
		for i := range snapshots {
			for _, list := range []*format.Snapshot{&snapshots[i], snapshots[i].EverHeld()} {
				b.refs = append(b.refs, storage.Ref{Table: format.MembersTable, Key: list.Key() + key})
			}
		}
	}
	return b, nil
}

// appendRowsOfPast appends a row of changes, or one of history with the rows that only it leads to.
func appendRowsOfPast(refs []storage.Ref, row storage.Row) []storage.Ref {
	refs = append(refs, row.Ref)
	if row.Table != format.HistoryTable {
		return refs
	}
	if entry, _ := format.DecodeHistoryEntry(row.Value); entry.DataRow != "" { // a damaged one goes like any other
		refs = append(refs, format.DataRef(entry.DataRow))
	}
	return append(refs, format.EntryListRefOf(row.Ref))
}

// SweepRecord deletes a record's belongings, and unless there are more, the record itself. It does nothing and
// reports false if the record has been used since it was listed. It needs OldRecord.Locks.
func (s *WriteSet) SweepRecord(policy *rule.Policy, r *OldRecord, b *Belongings) bool {
	key := r.row.Key
	t, damage := s.readTombstone(key)
	if damage != nil || !bytes.Equal(s.get(r.row.Ref), r.row.Value) {
		return false
	}
	dataRows, hasOpenTie := s.ownDataRows(key, &r.record)
	if hasOpenTie {
		return false
	}
	for _, ref := range b.refs {
		s.put(ref, nil)
	}
	if b.More {
		return true
	}

	for _, row := range dataRows {
		s.put(format.DataRef(row), nil)
	}
	s.put(r.row.Ref, nil)
	t.Swept = rule.Floor{Final: r.record.Floor.Final || policy.IsFinallyDeleted(new(r.record.Heads()))}
	if s.ns.Schema.ByVersion {
		t.Swept.Position = s.ns.reachOf(&r.record)
	}
	if t.IsForgotten() || !t.Swept.IsZero() {
		s.put(format.TombstoneRef(key), t.Encode())
	} else {
		s.put(format.TombstoneRef(key), nil)
	}
	return true
}

// ownDataRows returns a record's data rows, less those that its ties share, which go when those cases do.
func (s *WriteSet) ownDataRows(key string, r *format.Record) (rows []string, hasOpenTie bool) {
	for slot := range r.Slots() {
		rows = format.DataRows(rows, slot.Head.Contenders)
		if !slot.HasTie {
			continue
		}
		if tie := s.loadCase(s.ns.tieID(key, slot.Group, slot.Head.Position)); tie != nil {
			shared := format.DataRows(nil, tie.Contenders)
			rows = slices.DeleteFunc(rows, func(row string) bool { return slices.Contains(shared, row) })
			hasOpenTie = hasOpenTie || !tie.State.Closed()
		}
	}
	return rows, hasOpenTie
}
