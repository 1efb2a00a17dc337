package query

import (
	"context"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// Retrying is a message that waits for another attempt.
type Retrying struct {
	format.Retrying
	Attempts format.Attempts
	NextTry  time.Time
	Stored   bool // it waits in the store, and not with its broker or its sender
}

// retries leaves out those that have been due for over a day. Nothing
// tells the store when a sender gives up, or a stream drops a message.
func retries(limit int) storage.Span {
	span := format.RetriesSpan(time.Now().Add(-24 * time.Hour))
	span.Limit = limit
	return span
}

// Retrying returns up to limit messages that wait for another attempt, the one that is due first at the front.
func (q Reader) Retrying(ctx context.Context, limit int) ([]Retrying, error) {
	failed, err := q.firstFailed(ctx, limit)
	if err != nil {
		return nil, err
	}
	stored, err := q.firstStored(ctx, limit)
	if err != nil {
		return nil, err
	}
	isStored := make(map[string]bool, len(stored))
	for _, m := range stored {
		isStored[m.ID] = true
	}
	failed = slices.DeleteFunc(failed, func(m Retrying) bool { return isStored[m.ID] })
	diverted, err := q.diverted(ctx, limit, func(*Retrying) bool { return true })
	return soonest(slices.Concat(stored, failed, diverted), limit), err
}

func soonest(messages []Retrying, limit int) []Retrying {
	slices.SortStableFunc(messages, func(a, b Retrying) int { return a.NextTry.Compare(b.NextTry) })
	return messages[:min(len(messages), limit)]
}

// firstFailed returns those whose last run failed, or asked to be run later, wherever they wait.
func (q Reader) firstFailed(ctx context.Context, limit int) ([]Retrying, error) {
	listed, err := q.ns.Rows.Scan(ctx, retries(limit))
	if err != nil || len(listed) == 0 {
		return nil, err
	}
	markKeys := make([]string, len(listed))
	for i, row := range listed {
		markKeys[i], _ = format.MarkKeyOfRetry(row.Ref) // the span has no other rows
	}
	marks, err := q.ns.Rows.GetAll(ctx, format.MarksTable, markKeys)
	if err != nil {
		return nil, err
	}

	var found []Retrying
	for i, row := range listed {
		message, listErr := format.DecodeRetrying(row.Value)
		mark, markErr := format.ReadIDRow(marks[i].Value)
		for _, err := range []error{listErr, markErr} {
			if err != nil && !format.IsDamage(err) {
				return nil, err
			}
		}
		stillWaits := !mark.Attempts.NextTry().IsZero() // it may have settled between the two reads
		if listErr == nil && markErr == nil && stillWaits {
			found = append(found, Retrying{Retrying: message, Attempts: mark.Attempts, NextTry: mark.Attempts.NextTry()})
		}
	}
	return found, nil
}

// Waiting counts what only a running consumer will deal with.
type Waiting struct{ Decisions, Retries, Stored, Emitted int }

// Waiting takes one request. enough is as for Count.
func (q Reader) Waiting(ctx context.Context, enough int) (Waiting, error) {
	decided := Range{Index: format.AllCases, State: format.StateDecided}
	emitted := storage.Span{Table: format.EmittedTable, Limit: enough}
	counts, err := q.ns.Rows.Count(ctx,
		decided.span(enough), retries(enough), storedMessages(enough), divertedMessages(enough), emitted)
	if err != nil {
		return Waiting{}, err
	}
	return Waiting{Decisions: counts[0], Retries: counts[1], Stored: counts[2] + counts[3], Emitted: counts[4]}, nil
}
