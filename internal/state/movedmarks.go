package state

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// After a change in the number of shards, the mark of an earlier message may be in another shard than its key:
// see format.MovedMarks. Such a mark is only read. Whatever is then written for its ID goes in the key's shard.

// movedMarksOf is given the rows at format.MovedMarksRef and format.LossRef. It returns nil if no moved mark is left.
func movedMarksOf(value, lossValue []byte) *format.MovedMarks {
	if value == nil {
		return nil
	}
	moved, _ := format.DecodeMovedMarks(value) // the zero value is safe, and only slower
	loss, _ := format.DecodeLoss(lossValue)    // whoever needs the rest of it reports the error
	if moved.Since != 0 && moved.Since < loss.SweptBefore {
		return nil
	}
	return &moved
}

// otherShardOf returns the shard to which a row may have been moved, or false if it can only be in this one.
func (ns *Namespace) otherShardOf(ref storage.Ref) (shard int, _ bool) {
	if ns.movedMarks == nil || ref.Table != format.MarksTable {
		return 0, false
	}
	shard = format.ShardOfMark(ref.Key, ns.Schema.ShardCount())
	return shard, shard != ns.Shard
}

// filterOf names the row that says whether another shard may have a mark, or returns false if there is none to read.
func (ns *Namespace) filterOf(ref storage.Ref) (storage.Ref, bool) {
	shard, mayHaveMoved := ns.otherShardOf(ref)
	if !mayHaveMoved || ns.movedMarks.Blocks == 0 {
		return storage.Ref{}, false
	}
	return format.FilterRef(shard, format.FilterBlockOf(ref.Key, ns.movedMarks.Blocks)), true
}

// withFilters appends the filters of the marks among refs[from:], so that they are read in the same request.
func (ns *Namespace) withFilters(refs []storage.Ref, from int) []storage.Ref {
	if ns.movedMarks == nil {
		return refs
	}
	for _, ref := range refs[from:] {
		if filter, hasFilter := ns.filterOf(ref); hasFilter {
			refs = append(refs, filter)
		}
	}
	return refs
}

// movedMark is what another shard says of a mark.
type movedMark struct {
	value       []byte    // nil if it has none
	sweptBefore time.Time // how far it has swept its marks
	mayBeLost   bool      // it has lost the marks that it was given
}

// findMovedMark looks for a row that this shard lacks. get reads this shard's rows.
func (ns *Namespace) findMovedMark(ctx context.Context, ref storage.Ref, get func(storage.Ref) []byte) (movedMark, error) {
	shard, mayHaveMoved := ns.otherShardOf(ref)
	filter, hasFilter := ns.filterOf(ref)
	if !mayHaveMoved || (hasFilter && !format.FilterMayHave(get(filter), ref.Key)) {
		return movedMark{}, nil
	}
	found, err := ns.askShard(ctx, shard, ref)
	if err != nil {
		// The cause is not wrapped, since another shard's fatal error must not stop this one.
		return movedMark{}, fmt.Errorf("the ID may have been seen before the number of shards was changed, "+
			"and the shard that would know cannot be asked: %s", InShard(shard, ns.Schema.ShardCount(), err).Error())
	}
	return found, nil
}

func (ns *Namespace) askShard(ctx context.Context, shard int, ref storage.Ref) (movedMark, error) {
	const timeout = 10 * time.Second
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	refs := []storage.Ref{ref, format.IdentityRef, format.LossRef, format.MovedMarksRef}
	values, err := ns.Driver.Get(ctx, ns.ShardLocation(shard), refs)
	if err != nil {
		return movedMark{}, err
	}
	mark, identityValue, lossValue, note := values[0], values[1], values[2], values[3]
	if mark != nil {
		return movedMark{value: mark}, nil
	}

	// That there is no mark means something only if the shard is sound.
	if identityValue == nil {
		return movedMark{}, ErrNoShard
	}
	identity, identityErr := format.DecodeIdentity(identityValue)
	loss, lossErr := format.DecodeLoss(lossValue)
	if err := errors.Join(identityErr, lossErr, loss.Err()); err != nil {
		return movedMark{}, err
	}
	if identity.Restoring {
		return movedMark{}, ErrRestoring
	}
	return movedMark{
		sweptBefore: sweptBeforeOf(&loss),
		mayBeLost:   note == nil || (ns.movedMarks.At != 0 && loss.TablesLostAt > ns.movedMarks.At),
	}, nil
}

func sweptBeforeOf(loss *checkpoint.Loss) time.Time {
	if loss.SweptBefore == 0 {
		return time.Time{}
	}
	return time.Unix(loss.SweptBefore, 0).UTC()
}

// getMoved is for a row that the store lacks, and that the write set has not changed. It looks only once.
func (s *WriteSet) getMoved(ref storage.Ref) []byte {
	if _, mayHaveMoved := s.ns.otherShardOf(ref); !mayHaveMoved || s.find(ref).soughtElsewhere || s.err != nil {
		return nil
	}
	found, err := s.ns.findMovedMark(context.Background(), ref, s.get)
	s.check(err)
	s.sweptElsewhere = format.Later(s.sweptElsewhere, found.sweptBefore)
	if found.mayBeLost && s.ns.Schema.Mode.RunsEveryID() && !s.ns.Schema.NoCode {
		found.value = (&format.IDRow{Attempts: format.Attempts{MayHaveRun: true}}).Encode()
	}
	row := s.find(ref)
	row.Value = found.value
	row.soughtElsewhere = true
	return row.Value
}

// Get is Driver.Get that also finds the marks which a change in the number of shards has put in another.
func (ns *Namespace) Get(ctx context.Context, refs []storage.Ref) ([][]byte, error) {
	all := ns.withFilters(refs[:len(refs):len(refs)], 0)
	values, err := ns.Driver.Get(ctx, ns.Location, all)
	if err != nil || ns.movedMarks == nil {
		return values, err
	}
	filters := map[storage.Ref][]byte{}
	for i := len(refs); i < len(all); i++ {
		filters[all[i]] = values[i]
	}
	for i, ref := range refs {
		if values[i] != nil {
			continue
		}
		found, err := ns.findMovedMark(ctx, ref, func(filter storage.Ref) []byte { return filters[filter] })
		if err != nil {
			return nil, err
		}
		values[i] = found.value
	}
	return values[:len(refs)], nil
}
