package format

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/digest"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
)

// Placement says where a row belongs when a handler's number of shards changes.
type Placement struct {
	// Shards are those that are to have the row. There are none if it is
	// among another row's Dependents, or if it describes the shard that it is in.
	Shards storage.ShardSet

	// Dependents are the rows that go wherever this one does, if they exist.
	Dependents []storage.Ref

	// Marks are the MarkKeys of the IDs whose rows must be in the same shard as this one,
	// since whoever changes this row may delete them. OwnsMarks says that no other key can have those IDs.
	Marks     []string
	OwnsMarks bool
}

// Place returns the placement of a row among the schema's shards. A row that is
// too damaged to show its key belongs in shard 0. Its error is for a table that it does not know.
func (s *Schema) Place(row storage.Row) (Placement, error) {
	switch row.Table {
	case MarksTable:
		return s.placeMark(row), nil
	case RecordsTable:
		return s.placeRecord(row), nil
	case HistoryTable:
		return s.placeHistoryEntry(row), nil
	case ChangesTable:
		return s.withKey(keyOfHistoryRow(row.Key)), nil
	case CasesTable:
		return s.placeCase(row), nil
	case AnnouncementsTable:
		return s.placeAnnouncement(row), nil
	case EmittedTable:
		return s.placeEmitted(row), nil
	case ResultsTable:
		return s.placeResult(row), nil
	case WaitingTable:
		return s.placeWaiting(row), nil
	case HoldersTable:
		return s.withKey(row.Key), nil
	case MembersTable:
		return s.withKey(row.Key[min(len(row.Key), len(new(Snapshot).Key())):]), nil
	case tombstonesTable:
		if key := KeyOfLock(row.Key); key != "" {
			return s.withKey(key), nil
		}
		return s.inEveryShard(), nil // that of a case does not say which shard the case was in
	case reapplyTable:
		if strings.HasPrefix(row.Key, requestPrefix) { // it starts over, and marks spare the records that are done
			return s.inEveryShard(), nil
		}
		return Placement{}, nil
	case dataTable, CaseIndexTable, ScheduleTable, metaTable, ActivityTable, SnapshotsTable, cursorsTable:
		return Placement{}, nil
	}
	return Placement{}, fmt.Errorf("%w: the table %s cannot be divided among shards", storage.ErrVersion, row.Table.Name)
}

// IsDependent reports whether a row is of a kind that other rows have among their Dependents.
func IsDependent(ref storage.Ref) bool {
	return ref.Table == dataTable || ref.Table == CaseIndexTable || ref.Table == ScheduleTable || IsWaitingDue(ref)
}

// SpeaksOfShardsKeys reports whether a row is true only as long as its shard has the keys that it has now.
func SpeaksOfShardsKeys(ref storage.Ref) bool {
	isProgress := ref.Table == reapplyTable && strings.HasPrefix(ref.Key, progressPrefix)
	return isProgress || ref == SizesRef || ref == OldErrorsErasedRef || (ref.Table == metaTable && isKeysListedRef(ref))
}

// QueueOfCheckpoint is the inverse of CheckpointRef. It returns false for any other row.
func QueueOfCheckpoint(ref storage.Ref) (string, bool) {
	queue, hasPrefix := strings.CutPrefix(ref.Key, checkpointKeyPrefix)
	return queue, hasPrefix && ref.Table == metaTable
}

// ShardOfIntent returns which of the schema's shards is to have an intent that is stored with a lock.
func (s *Schema) ShardOfIntent(lock string, intent []byte) int {
	in, _ := DecodeIntent(intent, &s.Granularity) // only a message with no key needs it, and any shard can set it aside
	return ShardOf(KeyOfLock(lock), in.Message.ID, s.ShardCount())
}

func inShard(shard int) Placement { return Placement{Shards: storage.OnlyShard(shard)} }

func (s *Schema) inEveryShard() Placement {
	return Placement{Shards: storage.AllShards(s.ShardCount())}
}

func (s *Schema) withKey(key string) Placement { return inShard(ShardOf(key, "", s.ShardCount())) }

func (p *Placement) addData(contenders ...rule.Contender) {
	for _, row := range DataRows(nil, contenders) {
		p.Dependents = append(p.Dependents, DataRef(row))
	}
}

// addSnapshotDelete keeps the mark of such a delete with its record, since a later snapshot can take it back.
func (p *Placement) addSnapshotDelete(c *rule.Contender) {
	if c.IsSnapshotDelete() {
		p.Marks = append(p.Marks, MarkKey(c.ID))
		p.OwnsMarks = true
	}
}

func (s *Schema) placeMark(row storage.Row) Placement {
	mark, err := DecodeIDRow(row.Value)
	switch {
	case err == nil && mark.Key != "":
		return s.withKey(mark.Key)
	case err == nil && mark.LostTo != nil && mark.LostTo.Key != "":
		return s.withKey(mark.LostTo.Key)
	}
	return inShard(ShardOfMark(row.Key, s.ShardCount()))
}

func (s *Schema) placeRecord(row storage.Row) Placement {
	p := s.withKey(row.Key)
	record, err := DecodeRecord(row.Value)
	if err != nil {
		return p
	}
	for slot := range record.Slots() {
		p.addData(slot.Head.Contenders...)
		for i := range slot.Head.Contenders {
			p.addSnapshotDelete(&slot.Head.Contenders[i])
		}
	}
	return p
}

func (s *Schema) placeHistoryEntry(row storage.Row) Placement {
	p := s.withKey(keyOfHistoryRow(row.Key))
	p.Dependents = []storage.Ref{EntryListRefOf(row.Ref)}
	if entry, err := DecodeHistoryEntry(row.Value); err == nil {
		p.addData(entry.Contender)
		p.addSnapshotDelete(&entry.Contender)
	}
	return p
}

// keyOfHistoryRow undoes the HistoryPrefix that a row's key starts with.
func keyOfHistoryRow(rowKey string) string {
	escaped, _, _ := strings.Cut(rowKey, "\x00\x00")
	return strings.ReplaceAll(escaped, "\x00\xff", "\x00")
}

func (s *Schema) placeCase(row storage.Row) Placement {
	c, err := DecodeCase(row.Key, row.Value)
	if err != nil {
		return inShard(0)
	}
	p := inShard(ShardOfCase(c, s.ShardCount()))
	if c.EmitterKey != "" { // it was opened in the outbox of that key's shard
		p = s.withKey(c.EmitterKey)
	}
	p.Dependents = c.IndexRefs()
	p.addData(c.StoredMessages()...)
	if c.HasID {
		id := c.Contenders[0].ID
		p.Marks = []string{MarkKey(id), MarkKey(rule.CanonicalID(id))}
	}
	return p
}

func (s *Schema) placeAnnouncement(row storage.Row) Placement {
	var announced bus.Announcement
	envelope, err := DecodeAnnouncement(row.Value)
	if err != nil || json.Unmarshal(envelope.Body, &announced) != nil {
		return inShard(0)
	}
	return inShard(ShardOf(announced.Key, announced.Case, s.ShardCount()))
}

// placeEmitted keeps a series together, and with the key whose later runs add to it.
func (s *Schema) placeEmitted(row storage.Row) Placement {
	u, err := DecodeUnsent(row)
	if err != nil {
		return inShard(0)
	}
	var p Placement
	switch {
	case u.EmitterKey != "":
		p = s.withKey(u.EmitterKey)
	case u.Series == Series(KeyLockPrefix+u.Key):
		p = s.withKey(u.Key)
	default: // such as that of a run that had no key, whose messages may each have another
		p = inShard(ShardOfDigest(rule.Digest([]byte(u.Series)), s.ShardCount()))
	}
	p.addData(u.Contender)
	return p
}

func (s *Schema) placeResult(row storage.Row) Placement {
	const digestSize = len(rule.Digest{})
	if len(row.Key) < digestSize || strings.HasPrefix(row.Key, filterPrefix) {
		return Placement{}
	}
	if markKey, isRetry := MarkKeyOfRetry(row.Ref); isRetry {
		listed, _ := DecodeRetrying(row.Value) // one that is damaged is never shown, and expires
		p := inShard(ShardOf(listed.Key, listed.ID, s.ShardCount()))
		p.Marks = []string{markKey}
		return p
	}

	ofKey := rule.Digest([]byte(row.Key[:digestSize]))
	p := inShard(ShardOfDigest(ofKey, s.ShardCount()))
	markKey, isLastError := MarkKeyOfLastError(row.Ref)
	switch {
	case isLastError:
		p.Marks = []string{markKey}
	case ofKey != digest.Of(""):
	case row.Value[0] == 1: // format 1 stored it under the ID as it was written, which may not be the one that decides
		return s.inEveryShard()
	default:
		return inShard(ShardOfMark(row.Key[digestSize:], s.ShardCount()))
	}
	return p
}

func (s *Schema) placeWaiting(row storage.Row) Placement {
	if IsWaitingDue(row.Ref) {
		return Placement{}
	}
	w, err := DecodeWaiting(row)
	if err != nil {
		return inShard(0)
	}
	intent, _ := DecodeIntent(w.Intent, &s.Granularity) // any shard can set aside one that is damaged
	p := inShard(ShardOf(intent.Key, intent.Message.ID, s.ShardCount()))
	p.Dependents = []storage.Ref{w.DueRow().Ref}
	return p
}
