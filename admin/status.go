package admin

import (
	"context"
	"errors"
	"time"

	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/query"
	"github.com/lastword/lastword/internal/state"
)

// HandlerStatus sums up a handler's state. Its counts are not all of one moment.
type HandlerStatus struct {
	Name string

	// Restoring and Migrating say that a [Restore] or a [Migrate] is under way or was interrupted.
	// The rest is then zero.
	Restoring, Migrating bool

	// Refusal says why the handler refuses to run until [Recover] is called, if it does.
	Refusal string

	Mode  handler.Mode
	Order handler.Order

	// Shards is how many the handler has, which is at least one. The counts are their sums.
	Shards int

	// NoCode says that it was made by handler.NewRecordKeeper, as the command line's are.
	NoCode bool

	// Middleware says that it is an idempotency.Middleware. Its IDs are then its callers' keys.
	Middleware bool

	// Records counts the records, deleted ones too. IDs counts the transaction IDs remembered.
	Records, IDs int

	// Bytes estimates the space that its state takes up, with indexes. It is zero if the store does not say.
	Bytes int64

	// BytesPerDay is how fast that has changed during the last GrowthPeriod, which is about a day once the
	// handler has run for that long. Both are zero for the first ten minutes of its Run or Maintain.
	BytesPerDay  int64
	GrowthPeriod time.Duration

	// Verdicts counts those of the last 24 hours. A replica stores its counts
	// every few seconds, so a crash loses some.
	Verdicts map[handler.Verdict]int

	// OpenCases counts them by kind. OldestOpenCase is when that one was opened, or zero.
	OpenCases      conflicts.Counts
	OldestOpenCase time.Time

	// These wait for a replica: decisions to run, and announcements and emitted messages to publish.
	Decisions, Announcements, Emitted int

	// Waiting counts the messages that wait in the store for a retry, and that nobody else will deliver again.
	// FirstDue is when the first of them is due, or zero.
	Waiting  int
	FirstDue time.Time

	// Replicas has the replica that reported last, and any that reported in the day before it,
	// latest first.
	Replicas []Replica
}

// Replica is a process that has called a handler's Run or Maintain.
type Replica struct {
	// Name is its host and process ID, as in "web-1:7".
	Name string

	// Consumer is the queue that it reads, if any, as in "kafka/contacts", or on JetStream "CONTACTS.contacts".
	Consumer string

	// LastSeen is when it last reported, as each does every few seconds.
	LastSeen time.Time

	// Stopped says that it then returned from Run or Maintain.
	Stopped bool

	// Problem is what its health check had found then, or why it stopped, if anything was wrong.
	Problem string
}

// Running reports whether the replica has been seen in the last half minute, and has not stopped since.
func (r Replica) Running() bool { return !r.Stopped && query.IsRecent(r.LastSeen) }

// Status returns the named handler's status, or every handler's, sorted by name, if the name is empty.
// While a shard cannot be read it returns an error that names it.
func Status(ctx context.Context, store *dedupstore.Store, handler string) (statuses []HandlerStatus, _ error) {
	driver, err := driverOf(store)
	if err != nil {
		return nil, err
	}
	names := []string{handler}
	if handler == "" {
		if names, err = state.Names(ctx, driver); err != nil {
			return nil, err
		}
	}
	for _, name := range names {
		status := HandlerStatus{Name: name}
		shards, err := state.FindAll(ctx, driver, name)
		switch {
		case errors.Is(err, state.ErrNoHandler) && handler == "":
			continue // a handler is listed just before it is created
		case errors.Is(err, state.ErrRenamed) && handler == "":
			continue // it is listed under its other name too
		case errors.Is(err, state.ErrRestoring):
			status.Restoring = true
		case errors.Is(err, state.ErrMigrating):
			status.Migrating = true
		case err != nil:
			return nil, err
		case len(shards) == 0:
			continue // the caller has allowed gaps, and reports this one
		default:
			if err := status.read(ctx, shards); err != nil {
				return nil, err
			}
		}
		statuses = append(statuses, status)
	}
	return statuses, nil
}

func (s *HandlerStatus) read(ctx context.Context, shards []*state.Namespace) error {
	schema := &shards[0].Schema
	s.NoCode = schema.NoCode
	s.Middleware = schema.ForRequests
	s.Shards = schema.ShardCount()
	s.Verdicts = map[handler.Verdict]int{}
	s.OpenCases = conflicts.Counts{}
	s.Mode = handler.Mode(schema.Mode)
	s.Order = handler.ByTime
	if schema.ByVersion {
		s.Order = handler.ByVersion
	}
	for _, ns := range shards {
		if err := s.addShard(ctx, ns); err != nil {
			return state.InShard(ns.Shard, s.Shards, err)
		}
	}
	usage, err := state.UsageOf(ctx, shards, time.Now())
	if err != nil {
		return err
	}
	s.Bytes = usage.Bytes
	s.BytesPerDay = usage.BytesPerDay
	s.GrowthPeriod = usage.Period

	replicas, err := query.ReplicasOf(ctx, shards)
	for _, r := range replicas {
		s.Replicas = append(s.Replicas, Replica{r.Name, r.Queue, r.LastSeen, r.Stopped, r.Problem})
	}
	return err
}

func (s *HandlerStatus) addShard(ctx context.Context, ns *state.Namespace) error {
	refusal, err := ns.Refusal(ctx)
	if err != nil {
		return err
	}
	if s.Refusal == "" && refusal != "" {
		s.Refusal = ns.NameShard(refusal)
	}
	records, ids, err := query.New(ns).Size(ctx)
	if err != nil {
		return err
	}
	s.Records += records
	s.IDs += ids

	backlog, err := query.New(ns).Backlog(ctx, 0)
	if err != nil {
		return err
	}
	s.OldestOpenCase = earliest(s.OldestOpenCase, backlog.OldestOpen)
	s.Decisions += backlog.Decided
	s.Announcements += backlog.Announcements
	s.Emitted += backlog.Emitted
	s.Waiting += backlog.Stored
	s.FirstDue = earliest(s.FirstDue, backlog.FirstDue)
	for i, count := range backlog.Open {
		if count > 0 {
			s.OpenCases[conflicts.Kind(format.Kinds[i])] += count
		}
	}

	periods, err := query.New(ns).Activity(ctx, time.Now().Add(-24*time.Hour))
	for _, period := range periods {
		format.AddCounts(s.Verdicts, period.Counts)
	}
	return err
}

// earliest takes a zero time for none.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
