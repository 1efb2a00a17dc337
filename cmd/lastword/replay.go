package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/dedupstore/memstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/replay"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/state"
)

func (a *app) replayCommand() *cobra.Command {
	var f replayFlags
	cmd := &cobra.Command{
		Use:   "replay [FILE...]",
		Short: "Settle, preview or publish the rows of files, or the messages of a stream",
		Long: `Settle the rows of CSV or JSON files, plain or gzipped ("-" is standard input), or
the messages of a JetStream stream or a Kafka topic. Running it again changes nothing,
and if it was interrupted, does the rest.

F is a column or a dotted JSON path; F|G takes the first that is present. With no
field named, each row is a CloudEvent or in line form, as export prints it.
Otherwise --key is needed, with --time or --order-by, and the row is the data.
A handler orders by time or by version for good, as its first replay did.

The input is checked first. Invalid rows stop the replay with nothing written.
A handler keeps its settings, --ties to --shards, until they are given again.`,
		Example: `  lastword replay updates.jsonl
  lastword replay tickets.csv.gz --key number --source updated_by --time updated_at \
      --time-format '2/1/2006 15:04' --zone UTC --seq version
  lastword replay changes.jsonl --preset debezium --key id
  lastword replay changes.jsonl --key id --order-by file:name,pos
  lastword replay stock.csv --key sku --snapshot leeds --at 2026-03-01
  lastword replay --stream CONTACTS --since 2026-03-01 --handler contacts --dry-run
  lastword replay --stream CONTACTS --since 2026-03-01 --to contacts.updated --rate 500
  lastword replay --kafka kafka://127.0.0.1:9092 --stream contacts --partition 2 --first-offset 1500`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			if err := cmp.Or(f.resolve(paths), a.checkOutput("--report", f.report, paths...)); err != nil {
				return err
			}
			if err := f.checkFirstRow(cmd.Context(), paths); err != nil {
				return err
			}
			return f.broker.withBroker(cmd.Context(), f.readsStream() || f.publishes(), func(broker *broker) error {
				return a.replay(cmd.Context(), paths, broker, &f)
			})
		},
	}
	f.register(cmd.Flags())
	return cmd
}

func (a *app) replay(ctx context.Context, paths []string, broker *broker, f *replayFlags) error {
	from := replay.Files(paths...)
	if f.readsStream() {
		from = broker.input(&f.stream)
	}
	use := func(store *dedupstore.Store) error {
		to, err := a.targetOf(ctx, store, broker, f)
		if err != nil {
			return err
		}
		return a.runReplay(ctx, from, to, f)
	}
	if !f.DryRun {
		return a.withStore(ctx, use)
	}
	err := a.withExistingStore(ctx, use)
	if errors.Is(err, errNoStore) {
		return use(memstore.New())
	}
	return err
}

func (a *app) targetOf(
	ctx context.Context,
	store *dedupstore.Store,
	broker *broker,
	f *replayFlags,
) (to replay.Target, _ error) {
	if f.to == ownSubjects {
		f.to = ""
	}
	if f.publishes() {
		return replay.Onto(broker.sender, f.to, store), nil
	}
	stored, err := state.Find(ctx, access.Unwrap(store), a.handler)
	switch {
	case errors.Is(err, state.ErrNoHandler):
	case err != nil:
		return to, err
	case !stored.Schema.NoCode && f.DryRun && f.settings.given() != "":
		return to, usagef("handler %s belongs to a service, whose own settings count, so --%s has no effect",
			a.handler, f.settings.given())
	case !stored.Schema.NoCode && f.DryRun:
		return replay.Against(store, a.handler), a.adviseOfTieRule(ctx, stored)
	}
	config, err := f.settings.config(ctx, stored)
	if err != nil {
		return to, err
	}
	if config.Order, err = a.orderFor(stored, f); err != nil {
		return to, err
	}
	if err := f.preset.apply(&config, stored); err != nil {
		return to, err
	}
	if stored != nil && config.SettleTie == nil {
		if err := a.adviseOfTieRule(ctx, stored); err != nil {
			return to, err
		}
	}
	config.Logger = slog.New(slog.NewTextHandler(a.advice.direct, &slog.HandlerOptions{Level: slog.LevelError}))
	h, err := handler.NewRecordKeeper(a.handler, store, config)
	return replay.Into(h), err
}

// orderFor returns the order of a handler with no code. stored is nil for a new one.
func (a *app) orderFor(stored *state.Namespace, f *replayFlags) (order handler.Order, _ error) {
	switch {
	case stored != nil && stored.Schema.ByVersion, stored == nil && f.Fields.OrderBy != "":
		return handler.ByVersion, nil
	case f.Fields.OrderBy != "" && stored.Schema.NoCode:
		return order, usagef("handler %s orders by time, which cannot be changed; "+
			"use --order-by with another --handler, or after 'lastword reset'", a.handler)
	}
	return order, nil // not ByTime, which would ignore the rows' versions
}

// adviseOfTieRule is for a replay that has no tie rule, into a handler that may have one.
func (a *app) adviseOfTieRule(ctx context.Context, stored *state.Namespace) error {
	policy, err := stored.Policy(ctx)
	if err == nil && policy.HasTieRule {
		a.advise("Handler %s last ran with a tie rule, which this replay lacks. "+
			"Here every row that ties is a conflict for a person, though the rule might settle it.", a.handler)
	}
	return err
}

func (a *app) runReplay(ctx context.Context, from replay.Input, to replay.Target, f *replayFlags) (err error) {
	var report *report
	if f.report != "" {
		if report, err = openReport(f.report, f.DryRun, f.readsTopic); err != nil {
			return err
		}
		f.Report = report.write
	}
	bar := a.newProgressBar("rows")
	f.Progress = bar.show
	summary, err := replay.Run(ctx, from, to, f.Options)
	bar.clear()
	if report != nil {
		err = cmp.Or(err, report.close(err == nil && summary.Resumed == 0))
	}

	for _, note := range summary.Notes {
		a.advise("Note: %s.", note)
	}
	if summary.Resumed > 0 {
		a.advise("Resumed after row %d, where an earlier run was interrupted.", summary.Resumed)
	}
	if err != nil {
		return explainReplay(ctx, err, summary, f)
	}
	a.printSummary(summary, f)
	switch {
	case summary.Invalid == nil:
		return nil
	case f.DryRun:
		return withAdvice(summary.Invalid)
	case f.publishes():
		return withAdvice(summary.Invalid, "They were published as they are, for their consumer to keep as cases.")
	}
	return withAdvice(summary.Invalid, "They are kept as cases: see 'lastword anomalies list --kind invalid'.")
}
