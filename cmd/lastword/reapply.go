package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler/replay"
	"github.com/lastword/lastword/internal/casejson"
	"github.com/lastword/lastword/internal/redact"
)

type reapplyFlags struct {
	replay.ReapplyOptions
	keysFile, since, until, zone string
	encoding                     encodingFlag
	cancel, json                 bool
}

func (a *app) reapplyCommand() *cobra.Command {
	var f reapplyFlags
	cmd := &cobra.Command{
		Use:   "reapply [KEY...]",
		Short: "Have a service's handler run its records again, after a bug",
		Long: `Have a service's handler run what stands in some of its records again, with new
idempotency keys. The request is stored, and the service carries it out between live
messages. It goes on if this command is stopped; the same command takes up the wait.

If the bug also reached what the handler emits, add --emit, so that the next service ends right.`,
		Example: "  lastword reapply ada bob --handler contacts\n" +
			"  lastword reapply --handler contacts --since 2026-03-03 --until 2026-03-04 --rate 200\n" +
			"  lastword reapply --handler contacts --source crm --emit --dry-run\n" +
			"  lastword reapply --handler search-index --all",
		RunE: func(cmd *cobra.Command, keys []string) error {
			if err := f.resolve(keys); err != nil {
				return err
			}
			return a.withHandler(cmd.Context(), func(store *dedupstore.Store) error {
				if f.DryRun {
					return a.previewReapply(cmd.Context(), store, &f)
				}
				if !f.cancel {
					return a.reapply(cmd.Context(), store, &f)
				}
				cancelled, err := replay.CancelReapply(cmd.Context(), store, a.handler)
				if err == nil {
					a.printCounts([]count{{"cancelled", cancelled}}, f.json)
				}
				return err
			})
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.keysFile, "keys", "", "the records whose keys are the lines of `FILE`, or - for standard input")
	f.encoding.register(flags)
	flags.StringArrayVar(&f.Sources, "source", nil, "those in which a message from `SOURCE` stands; may be repeated")
	flags.StringVar(&f.since, "since", "", "those last applied at or after `TIME`")
	flags.StringVar(&f.until, "until", "", "those last applied before `TIME`")
	flags.StringVar(&f.zone, "zone", "", "the `ZONE` of those times, if they state none")
	flags.BoolVar(&f.All, "all", false, "every record, to rebuild a projection")
	flags.BoolVar(&f.Emit, "emit", false, "publish what the runs emit, as revisions of what they emitted before")
	flags.BoolVar(&f.DryRun, "dry-run", false, "only count the records")
	flags.Float64Var(&f.Rate, "rate", 0, "at most `N` records a second")
	flags.StringVar(&f.By, "by", "", "your `NAME`, for the service's log (default $"+userVariable+")")
	flags.BoolVar(&f.cancel, "cancel", false, "stop all of the handler's requests to reapply")
	flags.BoolVar(&f.json, "json", false, "print the counts as one JSON object")
	return cmd
}

func (f *reapplyFlags) resolve(keys []string) error {
	f.Keys = keys
	f.By = cmp.Or(f.By, os.Getenv(userVariable), "the command line")
	if f.keysFile != "" {
		text, err := f.encoding.readText(f.keysFile)
		if err != nil {
			return err
		}
		listed := strings.FieldsFunc(text, func(r rune) bool { return r == '\r' || r == '\n' })
		f.Keys = append(f.Keys, listed...)
		if len(listed) == 0 {
			return fmt.Errorf("%s has no keys", f.keysFile)
		}
	}
	switch chosen := len(f.Keys) > 0 || len(f.Sources) > 0 || f.since != "" || f.until != ""; {
	case f.cancel && (chosen || f.All):
		return usagef("--cancel stops every request, and chooses no records")
	case f.cancel && (f.DryRun || f.Emit):
		return usagef("--cancel takes neither --dry-run nor --emit")
	case !f.cancel && chosen == f.All:
		return usagef("choose the records by key, with --source, or with --since and --until, or else give --all")
	case f.Rate < 0:
		return usagef("--rate must be above zero")
	}
	return parseTimes(f.zone, timeFlag{"since", f.since, &f.AppliedSince}, timeFlag{"until", f.until, &f.AppliedUntil})
}

func (a *app) previewReapply(ctx context.Context, store *dedupstore.Store, f *reapplyFlags) error {
	bar := a.newProgressBar("records")
	f.Progress = func(p replay.Progress) {
		if p.Total > 0 {
			bar.show(p)
		}
	}
	result, err := replay.Reapply(ctx, store, a.handler, f.ReapplyOptions)
	bar.clear()
	if err != nil {
		return err
	}
	a.printCounts([]count{{"chosen", result.Done}, {"emitters", result.Emitters}, {"unknown", len(result.Unknown)}}, f.json)
	if len(result.Sample) > 0 {
		a.advise("The first keys are %s.", firstKeys(result.Sample))
	}
	if result.Emitters > 0 && !f.Emit {
		a.advise("If the bug also reached the messages that these records have emitted, add --emit.")
	}
	a.advise("This was a dry run, so nothing was stored.")
	return unknownKeysError(result.Unknown)
}

func firstKeys(keys []string) string {
	const maxListed = 10
	return strings.Join(casejson.Each(keys[:min(len(keys), maxListed)], redact.Quote), ", ")
}

func unknownKeysError(unknown []string) error {
	if len(unknown) == 0 {
		return nil
	}
	return fmt.Errorf("%d of the keys have no record: %s", len(unknown), firstKeys(unknown))
}

var errNoConsumer = errors.New("no consumer is running")

func (a *app) reapply(ctx context.Context, store *dedupstore.Store, f *reapplyFlags) error {
	queue := conflicts.New(store)
	bar := a.newProgressBar("records")
	waiting, stopWaiting := context.WithCancelCause(ctx)
	defer stopWaiting(nil)
	var consumer conflicts.Consumer
	var stored bool
	f.Progress = func(p replay.Progress) {
		stored = true
		if p.Total > 0 {
			bar.show(p)
		}
		if consumers, err := queue.Consumers(ctx, a.handler); err == nil && !consumers[0].Running() {
			consumer = consumers[0]
			stopWaiting(errNoConsumer)
		}
	}
	result, err := replay.Reapply(waiting, store, a.handler, f.ReapplyOptions)
	bar.clear()
	switch {
	case errors.Is(err, errNoConsumer):
		a.advise("The request is stored, and waits for handler %s, %s.", a.handler, lastSeen(consumer))
	case err != nil && stored && ctx.Err() != nil:
		return fmt.Errorf("interrupted after %d records\n"+
			"The service goes on with the rest. Run the same command to follow it, or stop it with %s",
			result.Done, a.suggest("reapply --cancel --handler "+a.handler))
	case err != nil:
		return err
	case result.Resumed:
		a.advise("The same request was already under way, and has been carried on.")
	}

	finished := err == nil
	if f.json {
		a.results.printf(`{"reapplied":%d,"failed":%d,"unknown":%d,"finished":%t}`, result.Done, result.Failed,
			len(result.Unknown), finished)
	} else {
		a.printCounts([]count{{"reapplied", result.Done}, {"failed", result.Failed}}, false)
	}
	if result.Emitters > 0 && !f.Emit {
		a.advise("What %s had emitted has not been corrected. If the bug reached that too, run this again with --emit, "+
			"and without --until, since reapplying counts as a run.", plural(result.Emitters, "record"))
	}
	err = unknownKeysError(result.Unknown)
	if result.Failed > 0 {
		err = errors.Join(err, fmt.Errorf("the handler failed on %d of the records, and goes on retrying them: see %s",
			result.Failed, a.suggest("anomalies list --kind uncertain --state all --handler "+a.handler)))
	}
	return err
}
