package state

import (
	"context"
	"slices"

	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
)

// Receipt names the row that shows that a message's verdict is stored: its mark, or its case.
// The zero Receipt is for a verdict that rests on neither, and always holds.
type Receipt struct {
	storage.Ref
	since   int64 // the mark's storage.Write.Since
	settled int64 // the mark's format.SettledMilli, if it was written with this receipt

	timeline *storage.Timeline // of the lease under which it was written, if any
}

// SetTimeline does nothing for a mark that was only read, since a read is not always part of its batch.
func (r *Receipt) SetTimeline(t *storage.Timeline) {
	if r.settled != 0 {
		r.timeline = t
	}
}

// HasTimeline reports whether CheckReceipts may be able to do without reading the row.
func (r Receipt) HasTimeline() bool { return r.timeline != nil }

// CaseReceipt is the receipt of a message that has a case and no mark. id may be empty.
func CaseReceipt(id string) Receipt {
	if id == "" {
		return Receipt{}
	}
	return Receipt{Ref: format.CaseRef(id)}
}

// MarkReceipt is the receipt of the entry's mark, if the write set now has one. It is called before AppendWrites.
func (s *MessageState) MarkReceipt() Receipt {
	row := s.writeSet.find(s.entry.markRef())
	// A later snapshot can delete the mark of an implied delete, and a reviewer that of a dismissal.
	mayBeTakenBack := s.entry.Origin == rule.Implied || s.mark.Verdict == rule.Dismissed
	if row == nil || !format.HasVerdict(row.Value) || mayBeTakenBack {
		return Receipt{}
	}
	if !row.dirty && !row.Replaces { // it is another shard's
		return Receipt{}
	}
	if !row.dirty {
		const longAgo = 1 // an earlier mark's age is not known here
		return Receipt{Ref: row.Ref, since: longAgo}
	}
	return Receipt{Ref: row.Ref, since: row.Since, settled: format.SettledMilli(row.Value)}
}

// IsMark reports whether the receipt's row is one that only a sweep deletes.
func (r Receipt) IsMark() bool { return r.Table == format.MarksTable }

// IsLost reports whether a mark's row, read together with loss, has lost its verdict other than to a sweep.
func (r Receipt) IsLost(value []byte, loss *checkpoint.Loss) bool {
	return !format.HasVerdict(value) && !r.mayBeSwept(loss)
}

func (r Receipt) mayBeSwept(loss *checkpoint.Loss) bool {
	return r.since != 0 && r.since < loss.SweptBefore
}

// HasLost reads a mark's row, and reports whether it IsLost.
func (ns *Namespace) HasLost(ctx context.Context, r Receipt) (bool, error) {
	values, err := ns.getVerified(ctx, r.Ref, format.LossRef)
	if err != nil {
		return false, err
	}
	loss, err := format.DecodeLoss(values[1])
	return err == nil && r.IsLost(values[0], &loss), err
}

// ReceiptStatus is what the store has of a receipt's verdict.
type ReceiptStatus uint8

const (
	// VerdictStored means that the store has the verdict.
	VerdictStored ReceiptStatus = iota

	// VerdictLost means that the store has no verdict of the message.
	VerdictLost

	// VerdictReplaced means that the store has lost the commit, and has the mark of another attempt instead.
	VerdictReplaced
)

func (r Receipt) statusFor(value []byte, loss *checkpoint.Loss) ReceiptStatus {
	switch {
	case value == nil || r.IsMark() && !format.HasVerdict(value):
		return VerdictLost
	case r.settled != 0 && r.settled != format.SettledMilli(value) && !r.mayBeSwept(loss):
		return VerdictReplaced
	}
	return VerdictStored
}

// CheckReceipts returns the status of each receipt. current is nil, or the timeline
// of a batch that was sent after their commits. The rows that were written on it are not read.
func (ns *Namespace) CheckReceipts(
	ctx context.Context, receipts []Receipt, current *storage.Timeline,
) ([]ReceiptStatus, error) {
	const maxAtOnce = 2048
	var unsure []int
	for i := range receipts {
		if r := &receipts[i]; r.Table != nil && (current == nil || r.timeline != current) {
			unsure = append(unsure, i)
		}
	}

	statuses := make([]ReceiptStatus, len(receipts)) // all VerdictStored
	for chunk := range slices.Chunk(unsure, maxAtOnce) {
		refs := make([]storage.Ref, 0, len(chunk)+1)
		for _, i := range chunk {
			refs = append(refs, receipts[i].Ref)
		}
		values, err := ns.getVerified(ctx, append(refs, format.LossRef)...)
		if err != nil {
			return nil, err
		}
		loss, err := format.DecodeLoss(values[len(refs)])
		if err != nil {
			return nil, err
		}
		for n, i := range chunk {
			statuses[i] = receipts[i].statusFor(values[n], &loss)
		}
	}
	return statuses, nil
}
