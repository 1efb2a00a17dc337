package migrate

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/backoff"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
)

// moveListed takes a page from each old shard in turn. So a server's
// use of memory goes steadily from what it was to what it is to be.
func (r *resharding) moveListed(ctx context.Context) error {
	var done, total int
	for _, s := range r.sources {
		total += s.listed.rows
	}
	for before := -1; done > before; {
		before = done
		for _, s := range r.sources {
			page, err := s.listed.next()
			if err == nil {
				err = r.movePage(ctx, s, page, r.place)
			}
			if err != nil {
				return err
			}
			done += len(page)
			r.report(done, total)
		}
	}
	return nil
}

// place is format.Schema.Place, with the claims on marks.
func (r *resharding) place(row storage.Row) (format.Placement, error) {
	placement, err := r.to.Place(row)
	c, isClaimed := r.claims[row.Key]
	if row.Table != format.MarksTable || !isClaimed {
		return placement, err
	}
	// Attempts and dismissals get replaced, and a copy elsewhere would then be out of date.
	// Any other mark may be that of another key's message, which must find it too.
	mark, damage := format.DecodeIDRow(row.Value)
	if c.isExclusive || (damage == nil && (mark.Verdict == "" || mark.Verdict == rule.Dismissed)) {
		placement.Shards = 0
	}
	placement.Shards |= c.shards
	return placement, err
}

// transfer collects the moves of some of an old shard's rows. Its maps keep a row from being written twice.
type transfer struct {
	from    *source
	writes  [format.MaxShards]map[storage.Ref]storage.Write // for each new shard
	deletes map[storage.Ref]storage.Write
	bytes   int // of the dependents among them

	unread map[storage.Ref]storage.ShardSet // dependents
}

func newTransfer(from *source) *transfer {
	return &transfer{from: from, deletes: map[storage.Ref]storage.Write{}, unread: map[storage.Ref]storage.ShardSet{}}
}

func (t *transfer) add(w storage.Write, to storage.ShardSet) {
	for shard := range t.writes {
		if !to.Has(shard) {
			continue
		}
		if t.writes[shard] == nil {
			t.writes[shard] = map[storage.Ref]storage.Write{}
		}
		t.writes[shard][w.Ref] = w
	}
	if t.from.Shard != 0 || !to.Has(0) {
		t.deletes[w.Ref] = storage.Set(w.Ref, nil)
	}
}

func (t *transfer) readDependents(ctx context.Context) error {
	var wanted []storage.Write
	for ref := range t.unread {
		wanted = append(wanted, storage.Set(ref, nil))
	}
	rows, err := withValues(ctx, t.from.Namespace, wanted)
	for _, w := range rows {
		t.add(w, t.unread[w.Ref])
		t.bytes += len(w.Value)
	}
	clear(t.unread)
	return err
}

// movePage moves the listed rows as they now are, with their dependents.
func (r *resharding) movePage(
	ctx context.Context, s *source, page []storage.Write, place func(storage.Row) (format.Placement, error),
) error {
	const dependentsAtOnce = 32 // each may be a large message
	rows, err := withValues(ctx, s.Namespace, page)
	if err != nil {
		return err
	}
	t := newTransfer(s)
	for _, w := range rows {
		placement, err := place(w.Row)
		if err != nil {
			return err
		}
		if w.Table == format.WaitingTable {
			w.Value = r.summary.redate(s, w.Row)
		} else if s.Shard == 0 && placement.Shards == storage.OnlyShard(0) {
			continue
		}
		t.add(w, placement.Shards)
		for _, ref := range placement.Dependents {
			t.unread[ref] |= placement.Shards
		}

		if len(t.unread) >= dependentsAtOnce {
			err = t.readDependents(ctx)
		}
		if err == nil && t.bytes >= maxPageBytes {
			err = r.carryOut(ctx, t)
			t = newTransfer(s)
		}
		if err != nil {
			return err
		}
	}
	return r.carryOut(ctx, t)
}

// withValues reads some rows, and leaves out those that are absent.
func withValues(ctx context.Context, ns *state.Namespace, rows []storage.Write) ([]storage.Write, error) {
	if len(rows) == 0 {
		return nil, nil
	}
	refs := make([]storage.Ref, len(rows))
	for i := range rows {
		refs[i] = rows[i].Ref
	}
	values, err := ns.Driver.Get(ctx, ns.Location, refs)
	if err != nil {
		return nil, err
	}
	var found []storage.Write
	for i, w := range rows {
		w.Value = values[i]
		if w.Value != nil {
			found = append(found, w)
		}
	}
	return found, nil
}

// carryOut waits until the copies are on the new shards' disks, and then deletes the rows in one commit.
func (r *resharding) carryOut(ctx context.Context, t *transfer) error {
	if err := t.readDependents(ctx); err != nil {
		return err
	}
	for shard, target := range r.targets {
		writes := t.writes[shard]
		if len(writes) == 0 {
			continue
		}
		var err error
		if len(r.sources) > 1 {
			err = keepBetterMarks(ctx, target, writes)
		}
		if err == nil {
			err = commit(ctx, target, slices.Collect(maps.Values(writes))...)
		}
		if err != nil {
			return state.InShard(shard, len(r.targets), err)
		}
	}
	if len(t.deletes) == 0 {
		return nil
	}
	return t.from.Rows.Write(ctx, slices.Collect(maps.Values(t.deletes))...)
}

// keepBetterMarks takes out of some writes the IDs for which the target has a better row. Several old shards can have
// one ID. Whichever mark is kept, a repeat of the other message then counts as reusing the ID, and does not run.
func keepBetterMarks(ctx context.Context, target *state.Namespace, writes map[storage.Ref]storage.Write) error {
	var marks []storage.Write
	for _, w := range writes {
		if w.Table == format.MarksTable {
			marks = append(marks, w)
		}
	}
	stored, err := withValues(ctx, target, marks)
	for _, there := range stored {
		if !isBetterMark(writes[there.Ref], there.Value) {
			delete(writes, there.Ref)
		}
	}
	return err
}

// isBetterMark prefers a mark to attempts, and the later of two of a kind. Of two copies it prefers one that is never swept.
func isBetterMark(w storage.Write, than []byte) bool {
	ours, ourDamage := format.DecodeIDRow(w.Value)
	theirs, theirDamage := format.DecodeIDRow(than)
	isSettled := ours.Verdict != "" || ourDamage != nil
	switch {
	case isSettled != (theirs.Verdict != "" || theirDamage != nil):
		return isSettled
	case !isSettled:
		return ours.Attempts.FailedAt.After(theirs.Attempts.FailedAt)
	case ours.SettledAt.Equal(theirs.SettledAt):
		return w.Since == 0
	}
	return ours.SettledAt.After(theirs.SettledAt)
}

// moveOrphans moves to shard 0 the dependents that are left in an old shard, since the rows that name them are damaged.
func (r *resharding) moveOrphans(ctx context.Context, s *source) error {
	orphans, err := newSpool()
	if err != nil {
		return err
	}
	defer orphans.close()
	_, err = s.Walk(ctx, visitor{row: func(w storage.Write) error {
		if format.IsDependent(w.Ref) {
			return orphans.add(w)
		}
		return nil
	}})
	inFirst := func(storage.Row) (format.Placement, error) {
		return format.Placement{Shards: storage.OnlyShard(0)}, nil
	}
	for err == nil {
		var page []storage.Write
		if page, err = orphans.next(); len(page) == 0 {
			break
		}
		err = r.movePage(ctx, s, page, inFirst)
	}
	return err
}

// moveIntents gives each message that a replica had in hand to its new shard, as if that replica had crashed there.
func (r *resharding) moveIntents(ctx context.Context, s *source) error {
	for lock, intent := range s.intents {
		shard := r.to.ShardOfIntent(lock, intent)
		if s.Shard == 0 && shard == 0 {
			continue
		}
		err := replaceIntent(ctx, r.targets[shard], lock, intent)
		if err == nil {
			err = replaceIntent(ctx, s.Namespace, lock, nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// replaceIntent waits for any lease of a lock to end, and leaves the lock with an intent, or none, and a lease that has ended.
func replaceIntent(ctx context.Context, ns *state.Namespace, lock string, intent []byte) error {
	claim := storage.Claim{Locks: []string{lock}, Intent: intent}
	for ctx.Err() == nil {
		reply, err := ns.Rows.Exchange(ctx, &storage.Batch{Sync: true, Lease: time.Microsecond, Claims: []storage.Claim{claim}})
		if err != nil {
			return err
		}
		switch grant := reply.Grants[0]; grant.Status {
		case storage.Granted, storage.Inherited:
			return nil
		case storage.Abandoned:
			claim.Inherit = grant.Holder
		case storage.Busy:
			backoff.Sleep(ctx, 100*time.Millisecond)
		}
	}
	return ctx.Err()
}
