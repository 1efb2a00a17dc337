package state

import (
	"context"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/digest"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
)

// RequestReapply stores a request, unless it has finished for the same Occasion.
// If it is under way for that one, r takes its place and carries on from its progress.
func (ns *Namespace) RequestReapply(ctx context.Context, r *format.ReapplyRequest) error {
	progress, _, err := ns.ReapplyProgress(ctx, r)
	if err != nil || progress.Finished {
		return err
	}
	return ns.Rows.Write(ctx, storage.Set(r.Ref(), r.Encode()))
}

// RequestRepair asks for records to be reapplied and emitted again after a loss: those
// with some keys, or all if there are none. A repeat for one occasion runs no record twice.
func (ns *Namespace) RequestRepair(ctx context.Context, occasion string, keys []string) error {
	sorted := slices.Compact(slices.Sorted(slices.Values(keys)))
	r := &format.ReapplyRequest{Keys: sorted, By: format.ByRecovery, Occasion: occasion}
	return ns.Rows.Write(ctx, storage.Set(r.Ref(), r.Encode()))
}

// StoredReapply returns the stored request for the same records as r, or nil.
func (ns *Namespace) StoredReapply(ctx context.Context, r *format.ReapplyRequest) (*format.ReapplyRequest, error) {
	row, err := ns.Rows.Get(ctx, r.Ref())
	if err != nil {
		return nil, err
	}
	stored, err := format.DecodeReapplyRequest(row.Value)
	if err != nil {
		return nil, ns.SetAsideIfDamaged(ctx, row, err)
	}
	return stored, nil
}

// CancelReapply deletes a request.
func (ns *Namespace) CancelReapply(ctx context.Context, r *format.ReapplyRequest) error {
	return ns.Rows.Write(ctx, storage.Set(r.Ref(), nil))
}

// ReapplyRequests returns those that are neither finished nor cancelled.
func (ns *Namespace) ReapplyRequests(ctx context.Context) ([]*format.ReapplyRequest, error) {
	var requests []*format.ReapplyRequest
	for row, err := range ns.Rows.Each(ctx, format.ReapplyRequestsSpan()) {
		if err != nil {
			return nil, err
		}
		r, err := format.DecodeReapplyRequest(row.Value)
		if err == nil {
			requests = append(requests, r)
		} else if err := ns.SetAsideIfDamaged(ctx, row, err); err != nil {
			return nil, err
		}
	}
	return requests, nil
}

// ReapplyProgress returns how far a request has come, and whether it is still requested.
func (ns *Namespace) ReapplyProgress(
	ctx context.Context, r *format.ReapplyRequest,
) (progress format.ReapplyProgress, requested bool, err error) {
	// The request is read first. It is deleted when the progress is finished, so in the
	// other order a request that finished in between would seem to have been cancelled.
	stored, err := ns.StoredReapply(ctx, r)
	if err != nil {
		return progress, false, err
	}
	row, err := ns.Rows.Get(ctx, r.ProgressRef())
	if err != nil {
		return progress, false, err
	}
	progress, err = format.DecodeReapplyProgress(row.Value)
	if err != nil && !format.IsDamage(err) {
		return progress, false, err
	}
	if err != nil || progress.Occasion != r.Occasion { // it starts over, and marks spare the records that are done
		progress = format.ReapplyProgress{Occasion: r.Occasion}
	}
	return progress, stored != nil && stored.Occasion == r.Occasion, nil
}

// SaveProgress stores a request's progress, and deletes the request if it is finished. It needs format.ReapplyLock.
func (s *WriteSet) SaveProgress(r *format.ReapplyRequest, progress *format.ReapplyProgress) {
	s.put(r.ProgressRef(), progress.Encode())
	if !progress.Finished {
		return
	}
	s.put(r.Ref(), nil)
	if r.By == format.ByRecovery { // nobody waits to read it
		s.put(r.ProgressRef(), nil)
	}
}

// CountCandidates returns how many records a request has to look at.
func (ns *Namespace) CountCandidates(ctx context.Context, r *format.ReapplyRequest) (int, error) {
	if len(r.Keys) > 0 {
		return len(r.Keys), nil
	}
	counts, err := ns.Rows.Count(ctx, storage.Span{Table: format.RecordsTable})
	if err != nil {
		return 0, err
	}
	return counts[0], nil
}

// UnknownKeys returns the keys that no record has.
func (ns *Namespace) UnknownKeys(ctx context.Context, keys []string) ([]string, error) {
	var unknown []string
	for page := range slices.Chunk(keys, storage.PageSize) {
		rows, err := ns.Rows.GetAll(ctx, format.RecordsTable, page)
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			if row.Value == nil {
				unknown = append(unknown, row.Key)
			}
		}
	}
	return unknown, nil
}

// NextToReapply returns entries for up to limit records, and moves progress past them.
func (ns *Namespace) NextToReapply(
	ctx context.Context, r *format.ReapplyRequest, progress *format.ReapplyProgress, limit int,
) ([]Entry, error) {
	rows, err := ns.candidates(ctx, r, progress.After)
	if err != nil {
		return nil, err
	}
	var entries []Entry
	for _, row := range rows {
		if len(entries) == limit {
			return entries, nil
		}
		record, err := format.ReadRecord(row.Key, row.Value)
		isDamaged := format.IsDamage(err)
		if err != nil && !isDamaged {
			return nil, err
		}
		if isDamaged || isChosen(r, &record) { // the run of a damaged one fails, and so becomes a case
			id := digest.UUID(digest.Of("reapply", r.Occasion, row.Key))
			e := newEntry(row.Key, rule.Position{}, rule.Contender{ID: id})
			e.setDecision(&format.DecisionRef{Action: format.Reapply, Reemits: r.By == format.ByRecovery, Corrects: r.Emit})
			entries = append(entries, e)
			if !record.LastEmitted.Time.IsZero() {
				progress.Emitters++
			}
		}
		progress.Seen++
		progress.After = row.Key
	}
	progress.Finished = len(rows) < storage.PageSize
	return entries, nil
}

// candidates returns the next page of records for a request to look at.
func (ns *Namespace) candidates(ctx context.Context, r *format.ReapplyRequest, after string) ([]storage.Row, error) {
	from := after + "\x00"
	if len(r.Keys) == 0 {
		return ns.Rows.Scan(ctx, storage.Span{Table: format.RecordsTable, From: from, Limit: storage.PageSize})
	}
	first, _ := slices.BinarySearch(r.Keys, from)
	rest := r.Keys[first:]
	return ns.Rows.GetAll(ctx, format.RecordsTable, rest[:min(len(rest), storage.PageSize)])
}

// isChosen reports whether a record has a head to reapply. One that was read from the service's own row is none.
func isChosen(r *format.ReapplyRequest, record *format.Record) bool {
	for slot := range record.Slots() {
		standing := slot.Head.Standing()
		isFromSource := len(r.Sources) == 0 || slices.Contains(r.Sources, standing.Source)
		if isFromSource && ranInRange(r, slot.RanAt) && !standing.IsExisting() {
			return true
		}
	}
	return false
}

func ranInRange(r *format.ReapplyRequest, ranAt time.Time) bool {
	if r.From.IsZero() && r.To.IsZero() {
		return true
	}
	if ranAt.IsZero() || ranAt.Before(r.From.Truncate(time.Millisecond)) {
		return false
	}
	return r.To.IsZero() || ranAt.Before(r.To)
}

const reapplyFailed = "reapplying the record failed"

// ReapplyCase returns the case of a record whose run for a request has failed, for OpenReapplyCase.
func (ns *Namespace) ReapplyCase(e *Entry, failure string) *format.Case {
	c := ns.entryCase(format.KindUncertain, e, "", reapplyFailed+": "+failure)
	c.Corrects = e.Decision.Corrects
	return c
}

// OpenReapplyCase opens a ReapplyCase and decides it at once, so that the record is retried as any decision is.
func (s *WriteSet) OpenReapplyCase(c *format.Case, by string) {
	// The key may have been forgotten since the run, whose error must then not come back.
	// If the decision fails too, the case gets the error of that.
	if s.get(format.TombstoneRef(c.Key)) != nil {
		c.Reason = reapplyFailed
	}
	s.OpenCase(c)
	event := format.Event{Action: format.Reapply, By: by, Detail: "had the record applied again"}
	// The only possible error is ErrChanged, if this has been done before.
	_ = s.Review(c.ID, 1, event, format.Decision{Action: format.Reapply, By: by})
}
