// Package migrate converts a handler's state to another schema, without its code.
//
// Run has the steps that all kinds of migration share. It closes the state to everyone else, has the kind's
// conversion check that all of it can be converted, has it convert, and opens the state with the new schema.
package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/query"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
)

// ErrRefused means that a migration has changed nothing, since it could not be right.
var ErrRefused = errors.New("it cannot be migrated")

func refuse(text string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrRefused, fmt.Sprintf(text, args...))
}

// Request says what is to change. With no change, it asks to finish a migration that was interrupted.
type Request struct {
	Granularity *rule.Granularity // nil keeps it
	Shards      int               // zero keeps it

	DryRun   bool
	Progress func(done, total int) // total is zero while checking
}

func (r *Request) asksForChange() bool { return r.Granularity != nil || r.Shards != 0 }

// Result says what a migration has done, or would do.
type Result struct {
	From, To format.Schema
	Resumed  bool // an earlier run had converted some rows, which are not counted
	Counts
}

// Counts are those of one pass over the state.
type Counts struct {
	Records  int // that have been converted
	Ties     int // that are open in their new groups
	Versions int // in history
	Messages int // that have yet to be applied
	Moved    int // rows that have gone to another shard
}

// job is what a conversion is given.
type job struct {
	// shards are the handler's namespaces that have yet to be opened with the new schema.
	shards []*state.Namespace
	to     format.Schema

	// dryRun is set if the conversion must write nothing. It is then to count, and to find any reason to refuse.
	dryRun bool

	counts   Counts
	progress func(done, total int)
}

// conversion brings the rows to the new schema. It stores a format.MigrationProgress in each commit, and goes on from
// there if it is called again. When it returns, it is to have done all but change the identities of job.shards.
type conversion func(context.Context, *job) error

// conversionFor returns nil if the schemas are the same.
func conversionFor(from, to *format.Schema) (conversion, error) {
	if from.ShardCount() != to.ShardCount() {
		return reshard, checkResharding(from, to)
	}
	if state.SameGranularity(&from.Granularity, &to.Granularity) {
		return nil, nil
	}
	return regroup, checkRegrouping(from, to)
}

// Run carries out a request, or the rest of it if an earlier call was interrupted.
func Run(ctx context.Context, driver storage.Driver, name string, request *Request) (Result, error) {
	for {
		first, err := state.FindToMigrate(ctx, driver, name)
		if err != nil {
			return Result{}, err
		}
		result, err := run(ctx, first, request)
		switch {
		case err == nil:
			return result, nil
		case errors.Is(err, errOutdated):
			continue
		case errors.Is(err, storage.ErrEmptied):
			err = errors.New("another migration, or a reset, has overtaken this one")
		}
		return result, fmt.Errorf("handler %s: %w", name, err)
	}
}

// errOutdated says that an identity has changed since the plan was made, as by the last commit of a run that was killed.
var errOutdated = errors.New("the handler has changed meanwhile")

func run(ctx context.Context, first *state.Namespace, request *Request) (Result, error) {
	result, err := plan(ctx, first, request)
	if err != nil {
		return result, err
	}
	shards, err := oldShards(ctx, first)
	if err != nil {
		return result, err
	}
	convert, err := conversionFor(&result.From, &result.To)
	switch {
	case err != nil:
		return result, err
	case convert == nil && request.DryRun:
		return result, nil
	case convert == nil:
		return result, callOff(ctx, slices.DeleteFunc(shards, isOpen), result.From)
	case result.Resumed:
		shards = slices.DeleteFunc(shards, isOpen) // those have been finished
	}

	j := &job{shards: shards, to: result.To, progress: request.Progress}
	if request.DryRun {
		result.Counts, err = j.tryOut(ctx, convert)
		return result, err
	}
	if first.Schema.FromFormat1 && isOpen(first) { // its release could not open it again once it has been closed
		_, err = j.tryOut(ctx, convert)
	}
	if err == nil {
		err = j.begin(ctx)
	}
	if err == nil && !result.Resumed {
		err = j.check(ctx, convert, result.From)
	}
	if err == nil {
		err = convert(ctx, j)
	}
	if err == nil {
		err = end(ctx, j.shards, result.To)
	}
	result.Counts = j.counts
	return result, err
}

func isOpen(ns *state.Namespace) bool { return ns.MigratingTo == nil }

// plan works out the new schema from a request and a handler's first shard.
func plan(ctx context.Context, first *state.Namespace, request *Request) (Result, error) {
	progress, err := first.Rows.Get(ctx, format.MigrationRef)
	result := Result{From: first.Schema, To: first.Schema, Resumed: progress.Value != nil && !isOpen(first)}
	if err != nil {
		return result, err
	}
	if request.Granularity != nil {
		result.To.Granularity = *request.Granularity
		result.To.Regrouped = first.Schema.Regrouped || !state.SameGranularity(&first.Schema.Granularity, request.Granularity)
	}
	if request.Shards < 0 || request.Shards > format.MaxShards {
		return result, refuse("the number of shards must be from 1 to %d", format.MaxShards)
	}
	result.To.Shards = cmp.Or(request.Shards, result.To.Shards)
	if isOpen(first) {
		return result, nil
	}
	if !request.asksForChange() {
		result.To = *first.MigratingTo
	}
	if result.Resumed && !state.SameSchema(&result.To, first.MigratingTo) {
		return result, refuse(`an earlier migration to other settings has converted some of it; `+
			`first finish that with "lastword migrate --handler %s"`, first.Name)
	}
	return result, nil
}

// begin closes the shards to everyone else.
func (j *job) begin(ctx context.Context) error {
	for _, ns := range j.shards {
		if err := checkIdle(ctx, ns); err != nil {
			return err
		}
	}
	for i, ns := range j.shards {
		closed, err := ns.BeginMigration(ctx, j.to)
		if errors.Is(err, storage.ErrEmptied) {
			return errOutdated
		}
		if err != nil {
			return err
		}
		j.shards[i] = closed
	}
	return nil
}

// checkIdle refuses a state that has lost data, or that is in use. A replica
// would stop and lose nothing, but the runs that it has under way would be repeated.
func checkIdle(ctx context.Context, ns *state.Namespace) error {
	if err := ns.Driver.Check(ctx, ns.Location); err != nil || !isOpen(ns) {
		return err
	}
	if err := ns.MayRun(ctx); err != nil {
		return err
	}
	replicas, err := query.New(ns).Replicas(ctx)
	var running []string
	for _, r := range replicas {
		byStoresClock := r.LastSeen.Add(-r.Ahead) // its own may be slow
		if query.IsRunning(r) || (!r.Stopped && time.Since(byStoresClock).Abs() < query.SilenceLimit) {
			running = append(running, r.Name)
		}
	}
	if len(running) > 0 {
		return refuse("its service is running, as %s; stop every replica first. "+
			"One that was killed, or is of stored format 1, counts as running for half a minute", strings.Join(running, ", "))
	}
	return err
}

// check does a dry run now that nothing can change. If that refuses, it opens the state again as it was.
func (j *job) check(ctx context.Context, convert conversion, from format.Schema) error {
	_, err := j.tryOut(ctx, convert)
	if errors.Is(err, ErrRefused) {
		return errors.Join(err, end(ctx, j.shards, from))
	}
	if err != nil {
		return err
	}
	// The identity changes too, so that another run cannot go by a plan from when nothing had been converted.
	j.shards[0], err = j.shards[0].ChangeIdentity(ctx, func(*format.Identity) {}, saveProgress(format.MigrationProgress{}))
	return err
}

// tryOut does a dry run.
func (j *job) tryOut(ctx context.Context, convert conversion) (Counts, error) {
	err := state.Shards(j.shards).CheckNoneDiverted(ctx)
	if errors.Is(err, state.ErrDiverted) {
		return Counts{}, refuse("%v", state.ErrDiverted)
	}
	dry := *j
	dry.dryRun = true
	if err == nil {
		err = convert(ctx, &dry)
	}
	return dry.counts, err
}

// callOff opens the shards that a migration has closed, if it has converted nothing.
// It first takes them from that migration, which may still be going.
func callOff(ctx context.Context, closed []*state.Namespace, schema format.Schema) error {
	j := &job{shards: closed, to: schema}
	if err := j.begin(ctx); err != nil {
		return err
	}
	return end(ctx, j.shards, schema)
}

// end opens the shards with a schema. The first is last, since it says whether a migration is unfinished.
func end(ctx context.Context, shards []*state.Namespace, schema format.Schema) error {
	for _, ns := range slices.Backward(shards) {
		if err := ns.EndMigration(ctx, schema); err != nil {
			return err
		}
	}
	return nil
}

func loadProgress(ctx context.Context, ns *state.Namespace) (format.MigrationProgress, error) {
	row, err := ns.Rows.Get(ctx, format.MigrationRef)
	if err != nil {
		return format.MigrationProgress{}, err
	}
	return format.DecodeMigrationProgress(row.Value)
}

func saveProgress(p format.MigrationProgress) storage.Write {
	return storage.Set(format.MigrationRef, p.Encode())
}

// report tells the caller how far the pass has got.
func (j *job) report(done, total int) {
	if j.dryRun {
		total = 0
	}
	if j.progress != nil {
		j.progress(done, total)
	}
}
