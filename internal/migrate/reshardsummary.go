package migrate

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// summary combines the rows that describe a whole shard. A new shard
// has keys of any old one, so it must allow for what any of them says.
type summary struct {
	policy      []byte
	sweptBefore time.Time
	recordSweep []byte // nil if no shard has one
	activity    map[storage.Ref]format.Counts
	snapshots   map[storage.Ref][]byte
	cursors     map[storage.Ref][][]byte // the old shards' copies of each
	loss        checkpoint.Loss
	checkpoints map[string]checkpoint.Checkpoint // by queue
	former      []checkpoint.Former
	outdated    []storage.Ref // in shard 0
}

func newSummary() summary {
	return summary{
		activity:    map[storage.Ref]format.Counts{},
		snapshots:   map[storage.Ref][]byte{},
		cursors:     map[storage.Ref][][]byte{},
		checkpoints: map[string]checkpoint.Checkpoint{},
	}
}

// add leaves out a damaged row that its usual readers can do without.
func (m *summary) add(s *source, w storage.Write) error {
	var err error
	switch {
	case w.Ref == format.PolicyRef && s.Shard == 0:
		m.policy = w.Value
	case w.Ref == format.FormerShardsRef:
		m.former, err = format.DecodeFormerShards(w.Value)
	case format.SpeaksOfShardsKeys(w.Ref) && s.Shard == 0:
		m.outdated = append(m.outdated, w.Ref)
	case w.Ref == format.SweptRef:
		var before time.Time
		if before, err = format.DecodeSweptBefore(w.Value); err == nil {
			m.sweptBefore = format.Later(m.sweptBefore, before)
		}
	case w.Ref == format.RecordSweepRef:
		m.addRecordSweep(w.Value)
	case format.IsCursor(w.Ref):
		m.cursors[w.Ref] = append(m.cursors[w.Ref], w.Value)
	case w.Table == format.SnapshotsTable:
		snapshot, damage := format.DecodeSnapshot(w.Value)
		if m.snapshots[w.Ref] == nil || (damage == nil && !snapshot.Complete) { // it is complete only if it is in all
			m.snapshots[w.Ref] = w.Value
		}
	case w.Table == format.ActivityTable:
		var counts format.Counts
		if counts, err = format.DecodeCounts(w.Value); err == nil {
			m.addActivity(w.Ref, counts)
		}
	}
	if format.IsDamage(err) {
		return nil
	}
	return err
}

// addRecordSweep keeps the latest floor, and has the round start again. A
// damaged row is kept as it is, since its readers then assume the worst.
func (m *summary) addRecordSweep(value []byte) {
	earlier, earlierDamage := format.DecodeRecordSweep(m.recordSweep)
	sweep, damage := format.DecodeRecordSweep(value)
	switch {
	case damage != nil:
		m.recordSweep = value
	case earlierDamage == nil:
		m.recordSweep = format.RecordSweep{Through: format.Later(earlier.Through, sweep.Through)}.Encode()
	}
}

func (m *summary) addActivity(period storage.Ref, counts format.Counts) {
	for i, earlier := range m.activity[period] {
		counts[i] += earlier
	}
	m.activity[period] = counts
}

// addSources takes the losses and the checkpoints. Those of shard 0 go on as they are, since the broker has their copies.
func (m *summary) addSources(sources []*source) {
	m.loss = sources[0].loss
	m.loss.Resharded = true
	var saltsDiffer bool
	var saltOfAll uint32
	for _, s := range slices.Backward(sources) {
		m.loss.SweptBefore = max(m.loss.SweptBefore, s.loss.SweptBefore)
		saltsDiffer = saltsDiffer || s.loss.Salt != m.loss.Salt
		saltOfAll = 31*saltOfAll + s.loss.Salt
		for queue, c := range s.checkpoints {
			m.checkpoints[queue] = c
		}
	}
	m.addFormer(sources)
	// A replay takes a cursor that some shard lacks to be at the start, so such a row stays in shard 0 alone.
	maps.DeleteFunc(m.cursors, func(_ storage.Ref, copies [][]byte) bool { return len(copies) < len(sources) })
	if saltsDiffer { // no key may get back a salt that it had before a loss
		m.loss.Salt = 31*saltOfAll | 1
	}
	if m.loss.SweptBefore != 0 { // which also stands in for a damaged row
		m.sweptBefore = format.Later(m.sweptBefore, time.Unix(m.loss.SweptBefore, 0))
	}
}

// addFormer keeps the old shards' checkpoints for the next start, with those of an earlier change that it has yet to use.
func (m *summary) addFormer(sources []*source) {
	m.former = slices.DeleteFunc(m.former, func(earlier checkpoint.Former) bool {
		return !slices.ContainsFunc(sources, func(s *source) bool { return s.checkpoints[earlier.Queue].Inherited })
	})
	for queue := range m.checkpoints {
		for _, s := range sources {
			former := checkpoint.Former{Queue: queue, Shard: s.Shard, Count: len(sources), Stored: s.checkpoints[queue]}
			m.former = append(m.former, former)
		}
	}
}

// redate returns a row of the waiting table as it is to be in a new shard. A message
// that waits shows by its copy of the loss whether data has been lost since it was stored.
func (m *summary) redate(from *source, row storage.Row) []byte {
	w, err := format.DecodeWaiting(row)
	if format.IsWaitingDue(row.Ref) || err != nil {
		return row.Value
	}
	follows := func(loss *checkpoint.Loss) bool { return w.Salt == loss.Salt && w.RestoredAt == loss.RestoredAt }
	salt := m.loss.Salt
	if !follows(&from.loss) && !follows(&m.loss) { // the second is true once it has been through here
		salt = ^salt
	}
	w.Salt = salt
	w.RestoredAt = m.loss.RestoredAt
	return w.Encode()
}

func (m *summary) ofEveryShard() []storage.Write {
	writes := []storage.Write{
		storage.Set(format.LossRef, format.EncodeLoss(&m.loss)),
		storage.Set(format.RecordSweepRef, m.recordSweep),
	}
	for ref, value := range m.snapshots {
		writes = append(writes, storage.Set(ref, value))
	}
	for ref, copies := range m.cursors {
		writes = append(writes, storage.Set(ref, slices.MinFunc(copies, compareCursors)))
	}
	if !m.sweptBefore.IsZero() {
		writes = append(writes, storage.Set(format.SweptRef, format.EncodeSweptBefore(m.sweptBefore)))
	}
	return writes
}

// compareCursors puts the one that is further behind first, and before it one that is damaged.
func compareCursors(a, b []byte) int {
	rowsOf := func(value []byte) int {
		cursor, err := format.DecodeReplayCursor(value)
		if err != nil {
			return -1
		}
		return cursor.Rows
	}
	return cmp.Compare(rowsOf(a), rowsOf(b))
}

// ofNewShard returns the rows for any shard but the first.
func (m *summary) ofNewShard(now storage.Token) []storage.Write {
	writes := append(m.ofEveryShard(), storage.Set(format.PolicyRef, m.policy))
	for queue, c := range m.checkpoints {
		// The broker may have a series from an earlier time with this many shards. This one's numbers are above it.
		first := checkpoint.Checkpoint{
			Number: uint64(now), Nonces: []uint32{rand.Uint32()}, Token: max(now, m.loss.AcceptedBefore),
			Position: c.Position, Partitions: c.Partitions, Inherited: true,
		}
		writes = append(writes, storage.Set(format.CheckpointRef(queue), format.EncodeCheckpoint(&first)))
	}
	return writes
}

// ofFirstShard returns the writes for shard 0.
func (m *summary) ofFirstShard(first *source) []storage.Write {
	writes := append(m.ofEveryShard(), storage.Set(format.FormerShardsRef, format.EncodeFormerShards(m.former)))
	for _, ref := range m.outdated {
		writes = append(writes, storage.Set(ref, nil))
	}
	for queue := range m.checkpoints {
		c := first.checkpoints[queue]
		c.Inherited = true
		if c.Token < m.loss.RestoredAt && c.Token >= m.loss.TablesLostAt { // checkCaughtUp has found that it lacks nothing
			c.Token = m.loss.RestoredAt
		}
		writes = append(writes, storage.Set(format.CheckpointRef(queue), format.EncodeCheckpoint(&c)))
	}
	for period, counts := range m.activity {
		w := storage.Set(period, counts.Encode())
		w.Since = format.ActivityStart(period).Unix()
		writes = append(writes, w)
	}
	return writes
}
