package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler/replay"
	"github.com/lastword/lastword/internal/format"
)

type migrateFlags struct {
	admin.Migration
	settings        settingFlags
	json, confirmed bool
}

func (a *app) migrateCommand() *cobra.Command {
	var f migrateFlags
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Convert a handler's state to other settings",
		Long: `Convert a handler's state to another granularity, other groups or another number of shards. It runs no handler.
Give all the groups that the handler is to have. Stop its service first, and start it with the new
settings afterwards. If it is interrupted, run it again; with no settings, it finishes what was begun.`,
		Example: "  lastword migrate --handler contacts --granularity field --dry-run\n" +
			"  lastword migrate --handler contacts --group address=street,city,postcode\n" +
			"  lastword migrate --handler contacts --shards 3",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("shards") && (f.Shards < 1 || f.Shards > format.MaxShards) {
				return usagef("--shards must be from 1 to %d", format.MaxShards)
			}
			if err := f.resolve(); err != nil {
				return err
			}
			ctx := cmd.Context()
			return a.withHandler(ctx, func(store *dedupstore.Store) error { return a.migrate(ctx, store, &f) })
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	f.settings.registerGranularity(flags)
	flags.IntVar(&f.Shards, "shards", 0, "spread the handler's keys over `N` shards, as Config.Shards does")
	flags.BoolVar(&f.DryRun, "dry-run", false, "check and count, and write nothing")
	flags.BoolVar(&f.confirmed, "yes", false, "do not ask")
	flags.BoolVar(&f.json, "json", false, "print the result as one JSON object")
	return cmd
}

func (f *migrateFlags) resolve() error {
	config, err := f.settings.checkedGranularity()
	f.Granularity = config.Granularity
	f.Groups = config.Groups
	f.NullIsAbsent = config.NullIsAbsent
	return err
}

func (a *app) migrate(ctx context.Context, store *dedupstore.Store, f *migrateFlags) error {
	if !f.DryRun && !f.confirmed {
		if err := a.confirmMigration(ctx, store, f.Migration); err != nil {
			return err
		}
	}
	summary, err := a.runMigration(ctx, store, f.Migration)
	switch {
	case errors.Is(err, admin.ErrCannotMigrate), err != nil && f.DryRun:
		return err
	case err != nil:
		return withAdvice(err, "Running the same command again is safe, and finishes the rest.")
	case f.json:
		return printJSON(a.results, migrationLineOf(a.handler, summary, f.DryRun))
	}
	a.describeMigration(a.results.printf, summary, f.DryRun)
	return nil
}

func (a *app) runMigration(ctx context.Context, store *dedupstore.Store, m admin.Migration) (admin.MigrationSummary, error) {
	bar := a.newProgressBar("rows")
	defer bar.clear()
	m.Progress = func(done, total int) { bar.show(replay.Progress{Done: done, Total: total}) }
	summary, err := admin.Migrate(ctx, store, a.handler, m)
	if err != nil && ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	return summary, err
}

// confirmMigration shows a dry run, and asks whether to go ahead.
func (a *app) confirmMigration(ctx context.Context, store *dedupstore.Store, m admin.Migration) error {
	m.DryRun = true
	summary, err := a.runMigration(ctx, store, m)
	if err != nil || summary.From == summary.To {
		return err
	}
	a.describeMigration(a.advise, summary, true)
	a.advise("To go ahead, type yes:")
	if confirm(ctx, "yes") != nil {
		return errors.New("that was not confirmed, and nothing was changed; in a script, give --yes")
	}
	return nil
}

func (a *app) describeMigration(say func(string, ...any), s admin.MigrationSummary, dryRun bool) {
	if s.From == s.To {
		say("Handler %s is stored as %s. There is nothing to convert.", a.handler, s.To)
		return
	}
	verb := "has been"
	if dryRun {
		verb = "would be"
	}
	say("Handler %s %s migrated.\n  from     %s\n  to       %s", a.handler, verb, s.From, s.To)
	if s.Moved > 0 {
		say("  moved    %d rows", s.Moved)
	} else {
		say("  records  %d", s.Records)
	}
	for _, c := range []count{{"ties", s.Ties}, {"versions", s.Versions}, {"messages", s.Messages}} {
		if c.n > 0 {
			say("  %-8s %d", c.name, c.n)
		}
	}
	if s.Resumed {
		say("An earlier run had done a part, which is not counted.")
	}
}

type migrationLine struct {
	Handler  string `json:"handler"`
	DryRun   bool   `json:"dry_run"`
	From     string `json:"from"`
	To       string `json:"to"`
	Resumed  bool   `json:"resumed"`
	Records  int    `json:"records"`
	Ties     int    `json:"ties"`
	Versions int    `json:"versions"`
	Messages int    `json:"messages"`
	Moved    int    `json:"moved"`
}

func migrationLineOf(handler string, s admin.MigrationSummary, dryRun bool) migrationLine {
	return migrationLine{
		Handler: handler, DryRun: dryRun, From: s.From, To: s.To, Resumed: s.Resumed,
		Records: s.Records, Ties: s.Ties, Versions: s.Versions, Messages: s.Messages, Moved: s.Moved,
	}
}
