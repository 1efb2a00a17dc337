package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/replay"
	"github.com/lastword/lastword/internal/wire"
)

type replayFlags struct {
	replay.Options
	zone, ties, seqScope string
	prefer               []string
	json                 bool
}

func (a *app) replayCommand() *cobra.Command {
	var f replayFlags
	cmd := &cobra.Command{
		Use:   "replay FILE...",
		Short: "Settle the rows of CSV or JSON Lines files",
		Long: `Settle the rows of CSV or JSON Lines files, plain or gzipped; "-" is standard input.
Running it again changes nothing.

F is a column or a dotted JSON path; F|G takes the first that is present. With no
field named, each row is in line form, as export prints it. Otherwise --key and
--time are needed, and the row is the data.

The files are checked first. Invalid rows stop the replay with nothing written.`,
		Example: `  lastword replay updates.jsonl
  lastword replay tickets.csv.gz --key number --source updated_by --time updated_at \
      --time-format '2/1/2006 15:04' --zone UTC --seq version`,
		RunE: func(cmd *cobra.Command, paths []string) error { return a.replay(cmd.Context(), paths, f) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.Fields.ID, "id", "", "the transaction ID's field, or several, as `F[,F]` (default: derived from the row)")
	flags.StringVar(&f.Fields.Key, "key", "", "the record key's field, or several, as `F[,F]`")
	flags.StringVar(&f.Fields.Source, "source", "", "the field `F` that says who made the update")
	flags.StringVar(&f.Fields.Time, "time", "", "the field `F` that says when it was submitted")
	flags.StringVar(&f.Fields.Seq, "seq", "", "the field `F` whose number orders updates with one time")
	flags.StringVar(&f.seqScope, "seq-scope", "source", "whose numbers compare: `source|record`")
	flags.StringVar(&f.Fields.Data, "data", "", "the field `F` that holds the data (default: the whole row)")
	flags.StringVar(&f.Fields.Deleted, "deleted", "", "the field and value that mark a delete, as `F=VALUE`")
	flags.StringVar(&f.Fields.TimeFormat, "time-format", "", "a Go `LAYOUT`, or unix, unixmilli, unixmicro or unixnano (default: RFC 3339)")
	flags.StringVar(&f.zone, "zone", "", "the `ZONE` of times that state none, such as UTC, Europe/Paris or +02:00")
	flags.StringVar(&f.ties, "ties", "hold", "what stands during a tie: `hold|converge`")
	flags.StringSliceVar(&f.prefer, "prefer", nil, "sources that win ties, best first, as `S,S`")
	flags.BoolVar(&f.KeepGoing, "keep-going", false, "make cases of invalid rows instead of stopping")
	flags.BoolVar(&f.json, "json", false, "print the counts as one JSON object")
	return cmd
}

func (a *app) replay(ctx context.Context, paths []string, f replayFlags) error {
	if len(paths) == 0 {
		return usagef("name at least one file, or - for standard input")
	}
	config, err := f.resolve()
	if err != nil {
		return err
	}
	config.Logger = slog.New(slog.NewTextHandler(a.advice.direct, &slog.HandlerOptions{Level: slog.LevelError}))

	return a.withStore(ctx, func(store *dedupstore.Store) error {
		h, err := handler.NewRecords(a.handler, store, config)
		if err != nil {
			return err
		}
		summary, err := replay.Files(ctx, h, paths, f.Options)
		for _, note := range summary.Notes {
			a.advise("Note: %s.", note)
		}
		if err != nil {
			return explainReplay(ctx, err, summary)
		}
		a.printSummary(summary, f.json)
		if summary.Invalid != nil {
			return withAdvice(summary.Invalid, "They are kept as cases: see 'lastword anomalies list --kind invalid'.")
		}
		return nil
	})
}

// resolve checks the flags before any store is opened, or made.
func (f *replayFlags) resolve() (config handler.Config, err error) {
	// A short lease, so that a replay that was killed does not hold up the next for long.
	config = handler.Config{Lease: 10 * time.Second, MaxInFlight: 4096, MaxInFlightBytes: 16 << 20}
	for _, source := range f.prefer {
		if source = strings.TrimSpace(source); source == "" || slices.Contains(config.Prefer, source) {
			return config, usagef("--prefer has an empty or repeated source: %q", f.prefer)
		}
		config.Prefer = append(config.Prefer, source)
	}
	var ok bool
	if config.Ties, ok = map[string]handler.TiePolicy{"hold": handler.Hold, "converge": handler.Converge}[f.ties]; !ok {
		return config, usagef("--ties must be hold or converge, not %q", f.ties)
	}
	if config.SeqScope, ok = map[string]handler.SeqScope{"source": handler.SeqPerSource, "record": handler.SeqPerRecord}[f.seqScope]; !ok {
		return config, usagef("--seq-scope must be source or record, not %q", f.seqScope)
	}
	if f.Fields.Zone, err = parseZone(f.zone); err != nil {
		return config, err
	}
	_, err = wire.NewRowReader(f.Fields, wire.Needs{Key: true, Time: true})
	if bad, ok := errors.AsType[*wire.FieldError](err); ok {
		flag := strings.ToLower(strings.Replace(bad.Field, "Format", "-format", 1))
		return config, usagef("--%s: %s", flag, bad.Problem)
	}
	return config, err
}

func parseZone(name string) (*time.Location, error) {
	if name == "" {
		return nil, nil
	}
	if t, err := time.Parse("Z07:00", name); err == nil {
		_, offset := t.Zone()
		return time.FixedZone(name, offset), nil
	}
	if strings.EqualFold(name, "UTC") {
		return time.UTC, nil
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		return nil, usagef("--zone: %q is not a zone such as UTC, Europe/Paris or +02:00", name)
	}
	return zone, nil
}

func explainReplay(ctx context.Context, err error, summary replay.Summary) error {
	_, invalidRows := errors.AsType[*replay.InvalidRowsError](err)
	_, wrongColumn := errors.AsType[*wire.ColumnError](err)
	switch {
	case invalidRows:
		return withAdvice(err, "Nothing was written. To load the other rows and keep these as cases, add --keep-going.")
	case wrongColumn:
		return usageError{withAdvice(err)}
	case ctx.Err() != nil:
		err = errors.New("interrupted")
	case summary.Read == 0:
		return withAdvice(err)
	}
	return withAdvice(err, fmt.Sprintf("%d rows were settled. Running the same command again is safe, and finishes the rest.", summary.Read))
}

// withAdvice follows an error with the flags that would mend it, then with more.
func withAdvice(err error, more ...string) error {
	lines := []string{""}
	if date, ok := errors.AsType[*wire.AmbiguousDateError](err); ok {
		lines = append(lines, fmt.Sprintf("Give --time-format '%s' for day first, or --time-format '%s' for month first.", date.DayFirst, date.MonthFirst))
	}
	for _, cure := range []struct {
		fault  error
		advice string
	}{
		{wire.ErrNotLineForm, "Say which fields hold the record's key and the time, with --key and --time."},
		{wire.ErrTimeFormat, "Give the format with --time-format, as in --time-format '2/1/2006 15:04' for day first."},
		{wire.ErrNoZone, "Give the zone with --zone, as in --zone UTC."},
		{dedupstore.ErrUnsafe, "On the command line, the override is --allow-eviction."},
	} {
		if errors.Is(err, cure.fault) {
			lines = append(lines, cure.advice)
		}
	}
	return fmt.Errorf("%w%s", err, strings.Join(append(lines, more...), "\n"))
}

// verdicts are in the order of printing.
var verdicts = []handler.Verdict{
	handler.Applied, handler.Duplicate, handler.Stale, handler.Agreed, handler.Conflict,
	handler.Reused, handler.Future, handler.Expired, handler.Invalid, handler.Failed,
}

func (a *app) printSummary(summary replay.Summary, asJSON bool) {
	counts := summary.Verdicts
	if asJSON {
		object := fmt.Appendf(nil, `{"read":%d`, summary.Read)
		for _, verdict := range verdicts {
			object = fmt.Appendf(object, `,%q:%d`, verdict, counts[verdict])
		}
		a.results.line(append(object, '}'))
	} else {
		width := len(fmt.Sprint(summary.Read))
		a.results.line(fmt.Appendf(nil, "%-9s  %*d", "read", width, summary.Read))
		for _, verdict := range verdicts {
			if counts[verdict] > 0 {
				a.results.line(fmt.Appendf(nil, "%-9s  %*d", verdict, width, counts[verdict]))
			}
		}
	}
	_ = a.results.flush() // so that advice follows it; run reports a failure
	if counts[handler.Conflict]+counts[handler.Reused]+counts[handler.Future] > 0 {
		a.advise("Some rows opened cases. 'lastword anomalies list' shows those that later rows did not settle.")
	}
}
