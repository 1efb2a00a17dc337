package query

import (
	"context"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// Backlog is what waits for a person, a consumer or the broker.
type Backlog struct {
	Open       []int     // cases, for each of format.Kinds
	OldestOpen time.Time // zero if there is none
	Decided    int

	Announcements, Emitted int

	Stored   int       // messages that wait in the store for a retry, or for their shard
	FirstDue time.Time // of those, or zero
}

// Backlog counts what is waiting. enough is as for Count.
func (q Reader) Backlog(ctx context.Context, enough int) (Backlog, error) {
	spans := []storage.Span{
		Range{Index: format.AllCases, State: format.StateDecided}.span(enough),
		{Table: format.AnnouncementsTable, Limit: enough},
		{Table: format.EmittedTable, Limit: enough},
		storedMessages(enough),
		divertedMessages(enough),
	}
	for _, kind := range format.Kinds {
		spans = append(spans, openCases(kind).span(enough))
	}
	counts, err := q.ns.Rows.Count(ctx, spans...)
	if err != nil {
		return Backlog{}, err
	}
	waiting, diverted := counts[3], counts[4]
	backlog := Backlog{
		Decided: counts[0], Announcements: counts[1], Emitted: counts[2], Stored: waiting + diverted, Open: counts[5:],
	}
	if diverted > 0 {
		backlog.FirstDue = time.Now()
	}
	if waiting > 0 {
		if backlog.FirstDue, err = q.firstDue(ctx); err != nil {
			return Backlog{}, err
		}
	}

	for i, kind := range format.Kinds {
		if backlog.Open[i] == 0 {
			continue
		}
		oldest, err := q.Positions(ctx, openCases(kind), "", 1)
		if err != nil {
			return Backlog{}, err
		}
		if len(oldest) == 0 { // it has been closed meanwhile
			continue
		}
		if at := oldest[0].OpenedAt(); backlog.OldestOpen.IsZero() || at.Before(backlog.OldestOpen) {
			backlog.OldestOpen = at
		}
	}
	return backlog, nil
}

func openCases(kind format.Kind) Range {
	return Range{Index: format.AllCases, State: format.StateOpen, Kind: kind}
}

// Size counts the records, deleted ones too, and the IDs that are remembered.
func (q Reader) Size(ctx context.Context) (records, ids int, _ error) {
	counts, err := q.ns.Rows.Count(ctx, storage.Span{Table: format.RecordsTable}, storage.Span{Table: format.MarksTable})
	if err != nil {
		return 0, 0, err
	}
	return counts[0], counts[1], nil
}

// Period is the verdicts of ten minutes.
type Period struct {
	Start  time.Time
	Counts format.Counts
}

// Activity returns the periods since a time that had any messages, in order.
func (q Reader) Activity(ctx context.Context, since time.Time) ([]Period, error) {
	var periods []Period
	span := storage.Span{Table: format.ActivityTable, From: format.ActivityRef(since).Key}
	for row, err := range q.ns.Rows.Each(ctx, span) {
		if err != nil {
			return nil, err
		}
		counts, err := format.DecodeCounts(row.Value)
		if format.IsDamage(err) {
			continue
		}
		if err != nil {
			return nil, err
		}
		periods = append(periods, Period{Start: format.ActivityStart(row.Ref), Counts: counts})
	}
	return periods, nil
}

// Replicas returns the replica that has reported last, and then the others of the day before that.
func (q Reader) Replicas(ctx context.Context) ([]format.Replica, error) {
	row, err := q.ns.Rows.Get(ctx, format.ReplicasRef)
	if err != nil {
		return nil, err
	}
	replicas, err := format.DecodeReplicas(row.Value)
	if format.IsDamage(err) {
		return nil, nil // the next to report rewrites the row
	}
	return replicas, err
}

// IsRunning reports whether a replica has reported lately, and has not stopped since.
func IsRunning(r format.Replica) bool { return !r.Stopped && IsRecent(r.LastSeen) }

// SilenceLimit is how long after its last report a replica counts as running.
const SilenceLimit = 30 * time.Second

// IsRecent reports whether a replica that was last seen at a given time counts as running.
func IsRecent(lastSeen time.Time) bool { return time.Since(lastSeen) < SilenceLimit }
