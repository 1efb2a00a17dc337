package migrate

import (
	"context"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/backoff"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
)

// A change in the number of shards moves rows from the old shards to the new ones, of which only shard 0 is both.
// format.Schema.Place says where each goes. A row is deleted as soon as its copy is on disk, so the store needs
// little spare room, and the rows that are still in the wrong place show what an interrupted run has left to do.

// The stages, each of which can be repeated.
const (
	stageCreate = iota // the new shards
	stageMove          // the rows
	stageDrop          // the old shards
)

// resharding is one run of that conversion.
type resharding struct {
	*job
	first   *state.Namespace
	sources []*source
	targets state.Shards // empty in a dry run

	// claims are the marks, by key, that other rows need beside them.
	claims map[string]claim

	summary   summary
	lastToken storage.Token // of any old shard
}

// checkResharding refuses a number of shards that could not be right, whatever the rows are.
func checkResharding(from, to *format.Schema) error {
	switch {
	case !state.SameGranularity(&from.Granularity, &to.Granularity):
		return refuse("change its granularity and its number of shards one after the other")
	case from.ForRequests:
		return refuse("it is the state of an idempotency middleware, whose requests cannot be divided anew")
	}
	return nil
}

// oldShards is first.ShardsToMigrate, without those that a resharding has emptied and may have dropped.
func oldShards(ctx context.Context, first *state.Namespace) (state.Shards, error) {
	if isOpen(first) || first.MigratingTo.ShardCount() == first.Schema.ShardCount() {
		return first.ShardsToMigrate(ctx)
	}
	progress, err := loadProgress(ctx, first)
	if err != nil || progress.Stage == stageDrop {
		return state.Shards{first}, err
	}
	return first.ShardsToMigrate(ctx)
}

// reshard is the conversion to another number of shards.
func reshard(ctx context.Context, j *job) error {
	r := &resharding{job: j, first: j.shards[0], claims: map[string]claim{}, summary: newSummary()}
	defer r.closeSpools()
	progress, err := loadProgress(ctx, r.first)
	switch {
	case err != nil:
		return err
	case j.dryRun && progress.Stage == stageDrop:
		return nil
	case j.dryRun:
		return r.check(ctx)
	}

	if progress.Stage == stageCreate {
		if err := r.createTargets(ctx); err != nil {
			return err
		}
	}
	if err := r.openTargets(ctx, progress.Stage); err != nil {
		return err
	}
	if progress.Stage < stageDrop {
		if err := r.move(ctx); err != nil {
			return err
		}
	}
	if err := r.first.DropOldShards(ctx); err != nil {
		return err
	}
	j.shards = slices.DeleteFunc(r.targets, isOpen)
	return nil
}

// check counts the rows that would move, and looks for a reason to refuse.
func (r *resharding) check(ctx context.Context) error {
	policy, err := r.first.Policy(ctx)
	if err != nil && !format.IsDamage(err) {
		return err
	}
	if policy.IsTransactional && r.to.ShardCount() > 1 {
		return refuse("it last ran as a transactional handler, which cannot have shards; " +
			"if it is to be made by handler.New from now on, first start it so without shards")
	}
	if err := r.survey(ctx); err != nil {
		return err
	}
	for _, s := range r.sources {
		if err := s.checkCaughtUp(ctx); err != nil {
			return err
		}
	}
	const maxWait = 5 * time.Second
	behind, err := r.clockBehind(ctx)
	if err == nil && behind > maxWait {
		return refuse("the clock of a new shard's server is %s behind, so fencing tokens would fall; "+
			"set it right, or wait that long", behind.Round(time.Second))
	}
	return err
}

// clockBehind says how long it will be until the tokens of all new shards, which
// follow their servers' clocks, are above those that the old shards have given out.
func (r *resharding) clockBehind(ctx context.Context) (behind time.Duration, _ error) {
	for shard := range r.to.ShardCount() {
		location := storage.ShardNamespace(r.first.Location, shard, r.to.ShardCount())
		if err := r.first.Driver.Check(ctx, location); err != nil {
			return 0, refuse("%v", state.InShard(shard, r.to.ShardCount(), err))
		}
		server, err := r.first.Driver.Inspect(ctx, location)
		if err != nil {
			return 0, err
		}
		behind = max(behind, time.UnixMicro(int64(r.lastToken)+1).Sub(server.Clock))
	}
	return behind, nil
}

func (r *resharding) createTargets(ctx context.Context) error {
	for shard := 1; shard < r.to.ShardCount(); shard++ {
		if err := r.first.CreateNewShard(ctx, shard); err != nil {
			return err
		}
	}
	return commit(ctx, r.first, saveProgress(format.MigrationProgress{Stage: stageMove}))
}

// openTargets also closes them to any earlier run that is still going.
func (r *resharding) openTargets(ctx context.Context, stage int) error {
	r.targets = state.Shards{r.first}
	for shard := 1; shard < r.to.ShardCount(); shard++ {
		target, err := r.first.FindNewShard(ctx, shard)
		switch {
		case err != nil:
		case !isOpen(target):
			target, err = target.BeginMigration(ctx, r.to)
		case stage != stageDrop:
			err = storage.ErrEmptied // a later run has finished
		}
		if err != nil {
			return err
		}
		r.targets = append(r.targets, target)
	}
	return nil
}

// move does all of stageMove.
func (r *resharding) move(ctx context.Context) error {
	if err := r.survey(ctx); err != nil {
		return err
	}
	behind, err := r.clockBehind(ctx)
	if err != nil {
		return err
	}
	backoff.Sleep(ctx, behind)

	if err := r.moveListed(ctx); err != nil {
		return err
	}
	for _, s := range r.sources {
		if err := r.moveIntents(ctx, s); err != nil {
			return err
		}
	}
	for _, s := range r.sources[1:] {
		if err := r.moveOrphans(ctx, s); err != nil {
			return err
		}
	}
	moved, err := r.writeFilters(ctx)
	if err != nil {
		return err
	}

	for _, target := range r.targets[1:] {
		if err := commit(ctx, target, append(r.summary.ofNewShard(r.lastToken), moved)...); err != nil {
			return err
		}
	}
	// This replaces rows that the summary is made from, so it must end the stage.
	done := saveProgress(format.MigrationProgress{Stage: stageDrop})
	return commit(ctx, r.first, append(r.summary.ofFirstShard(r.sources[0]), moved, done)...)
}

// commit returns when some writes, and all before them, are on the shard's disk.
func commit(ctx context.Context, ns *state.Namespace, writes ...storage.Write) error {
	_, err := ns.Rows.Exchange(ctx, &storage.Batch{Sync: true, Commits: []storage.Commit{{Writes: writes}}})
	return err
}
