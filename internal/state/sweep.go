package state

import (
	"context"
	"time"

	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// sweepBatch is about how many rows one sweep deletes, so that it holds up no other work.
const sweepBatch = 500

func (s *WriteSet) sweptBefore() time.Time {
	before, err := format.DecodeSweptBefore(s.get(format.SweptRef))
	if !format.IsDamage(err) {
		s.check(err)
		return before
	}
	// announceSweep keeps the same time in another row.
	loss, err := format.DecodeLoss(s.get(format.LossRef))
	s.check(err)
	return sweptBeforeOf(&loss)
}

// rewriteSweptRow is for modes Once and Every. It replaces the row at format.SweptRef if that is damaged.
//
// It also keeps replicas that read only format 1 from running a command whose mark they would not
// find. They load that row with every message, so rewriting it in the present format stops them
// with ErrVersion. In mode Latest, each record that has run does that.
func (ns *Namespace) rewriteSweptRow(ctx context.Context) error {
	if !ns.Schema.Mode.RunsEveryID() {
		return nil
	}
	row, err := ns.Rows.Get(ctx, format.SweptRef)
	if err != nil {
		return err
	}
	_, err = format.DecodeSweptBefore(row.Value)
	format1CanRun := ns.Schema.FromFormat1 && (row.Value == nil || row.Value[0] == 1) // a value starts with its version
	if !format.IsDamage(err) && !format1CanRun {
		return err
	}

	refs := []storage.Ref{format.SweptRef, format.LossRef}
	return ns.Rows.Update(ctx, format.SweepLock, refs, func(values [][]byte, _ storage.Token) ([]storage.Write, error) {
		var rows WriteSet
		rows.Reset(ns, refs, values, nil, nil)
		before := rows.sweptBefore()
		return []storage.Write{storage.Set(format.SweptRef, format.EncodeSweptBefore(before))}, rows.err
	})
}

// ExpectSweep records that marks from before a time may be gone. In modes Once and Every
// it must be committed, under format.SweepLock, before SweepMarks is called.
func (s *WriteSet) ExpectSweep(before time.Time) {
	if before.After(s.sweptBefore()) {
		s.put(format.SweptRef, format.EncodeSweptBefore(before))
	}
}

// SweepMarks deletes a batch of the marks from before a time, or once they are gone, of their results.
func (ns *Namespace) SweepMarks(ctx context.Context, before time.Time) (more bool, err error) {
	if err := ns.announceSweep(ctx, before); err != nil {
		return false, err
	}
	if more, err := ns.Driver.Sweep(ctx, ns.Location, format.MarksTable, before, sweepBatch); more || err != nil {
		return more, err
	}
	return ns.Driver.Sweep(ctx, ns.Location, format.ResultsTable, before, sweepBatch)
}

// announceSweep must come before marks are swept, or a replica could take a missing mark for lost data.
func (ns *Namespace) announceSweep(ctx context.Context, before time.Time) error {
	row, err := ns.Rows.Get(ctx, format.LossRef)
	if err != nil {
		return err
	}
	if loss, err := format.DecodeLoss(row.Value); err != nil || loss.SweptBefore >= before.Unix() {
		return err
	}
	return changeLoss(ctx, ns.Rows, func(loss *checkpoint.Loss, _ storage.Token) bool {
		loss.SweptBefore = max(loss.SweptBefore, before.Unix())
		return true
	})
}
