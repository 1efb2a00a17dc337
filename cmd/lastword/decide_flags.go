package main

import (
	"cmp"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lastword/lastword/conflicts"
)

const userVariable = "LASTWORD_USER"

// decisionFlags are those of all the commands that decide.
type decisionFlags struct {
	conflicts.Decision
	dataFile, time string
	encoding       encodingFlag
	headers        []string
	json, dryRun   bool

	bulkFlags
}

func (f *decisionFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.By, "by", "", "your `NAME`, for the audit trail (default $"+userVariable+")")
	flags.StringVar(&f.Note, "note", "", "why, for the audit trail")
	flags.IntVar(&f.Revision, "revision", 0, "do nothing unless the case is still at revision `N`")
	flags.BoolVar(&f.json, "json", false, "print the result as a JSON object")
	flags.BoolVar(&f.dryRun, "dry-run", false, "show what would follow, and store nothing")
}

// registerEdits adds the flags that go with the edits of a retry or an apply.
func (f *decisionFlags) registerEdits(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.ConfirmFuture, "confirm-future", false,
		"accept a time that is still more than MaxSkew ahead; until then, the record's real updates lose")
	flags.BoolVar(&f.FromOriginal, "from-original", false, "do not keep the edits of an earlier try that failed")
}

// resolve checks the flags, and reads the data.
func (f *decisionFlags) resolve(cmd *cobra.Command, cases []string) (err error) {
	// An empty value may come from a variable that was never set, and would select more cases than were meant.
	for _, name := range []string{"bulk", "bulk-id", "kind", "search", "key-starts-with", "error"} {
		if flag := cmd.Flags().Lookup(name); flag != nil && flag.Changed && flag.Value.String() == "" {
			return usagef("--%s is empty; give it a value, or leave it out", name)
		}
	}
	edits := f.ID != "" || f.Key != "" || f.time != "" || !f.Version.IsZero() || f.dataFile != "" || len(f.headers) > 0
	f.By = cmp.Or(f.By, os.Getenv(userVariable))
	f.all = f.all || f.filter.bulk != "" && len(cases) == 0
	switch {
	case strings.TrimSpace(f.By) == "":
		return usagef("say who you are with --by NAME, or set $%s", userVariable)
	case f.all && len(cases) > 0:
		return usagef("give cases or --all, not both")
	case !f.all && len(cases) == 0:
		return usagef("name a case, or give --all")
	case !f.all && f.filter != (filterFlags{}):
		return usagef("--kind, --search, --key-starts-with, --error, --bulk and --all-handlers go with --all")
	case (len(cases) != 1 || f.isBulk(cases)) && (edits || f.FromOriginal || f.Revision != 0):
		return usagef("--revision and edits are for one case at a time")
	case cmd.Flags().Changed("revision") && f.Revision < 1:
		return usagef("--revision must be 1 or more")
	}
	if f.time != "" {
		if f.Time, err = time.Parse(time.RFC3339Nano, strings.Replace(f.time, " ", "T", 1)); err != nil {
			return usagef("--time must be like 2026-03-01T09:30:00Z, with a zone")
		}
	}
	f.Header = map[string][]string{}
	for _, header := range f.headers {
		name, value, ok := strings.Cut(header, ":")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		if !ok || name == "" {
			return usagef("--header must be like 'Source-Id: billing', or 'Sequence:' to remove one")
		}
		f.Header[name] = nil
		if value != "" {
			f.Header[name] = []string{value}
		}
	}
	if f.dataFile != "" {
		f.Data, err = f.encoding.readData(f.dataFile)
	}
	return err
}

func (a *app) resolveCommand() *cobra.Command {
	var f decisionFlags
	var pick, merge string
	var apply, reapply bool
	cmd := &cobra.Command{
		Use:   "resolve CASE...",
		Short: "Settle a tie, or apply a message that was set aside",
		Example: "  lastword anomalies resolve dd93924b --pick 0195a1c2 --by ada\n" +
			"  lastword anomalies resolve dd93924b --merge contact.json --by ada --note 'rang the customer'\n" +
			"  lastword anomalies resolve dd93924b --delete --by ada --dry-run\n" +
			"  lastword anomalies resolve 7c01 --apply --time 2026-03-01T09:30:00Z --by ada\n" +
			"  lastword anomalies resolve --all --kind skew --apply --by ada\n" +
			"  lastword anomalies resolve --all --pick-source billing --by ada --dry-run",
		Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			chosen := 0
			for action, isChosen := range map[conflicts.Action]bool{
				conflicts.Pick: pick != "" || f.source != "", conflicts.Merge: merge != "" || f.Delete, conflicts.Apply: apply,
				conflicts.Reapply: reapply,
			} {
				if isChosen {
					f.Action = action
					chosen++
				}
			}
			if chosen != 1 || (merge != "" && f.Delete) || (pick != "" && f.source != "") {
				return usagef("give one of --pick, --pick-source, --merge, --delete, --apply and --reapply; "+
					"%s says which apply",
					a.suggest("anomalies show CASE"))
			}
			if !apply && (f.ID != "" || f.time != "" || !f.Version.IsZero()) {
				return usagef("--id, --time and --version go with --apply")
			}
			if !apply && f.dataFile != "" {
				return usagef("--data goes with --apply; for a tie, give --merge FILE")
			}
			if (f.all || f.filter.bulk != "" || len(args) > 1) && !apply && f.source == "" {
				return usagef("--all goes with --apply or --pick-source, and so do several cases")
			}
			f.dataFile = cmp.Or(merge, f.dataFile)
			f.ID = cmp.Or(pick, f.ID)
			return a.decide(cmd, args, &f)
		},
	}
	f.register(cmd)
	f.registerBulk(cmd)
	flags := cmd.Flags()
	flags.StringVar(&pick, "pick", "",
		"make the content of the tie's contender with this `ID` stand; its first 8 characters may do")
	flags.StringVar(&f.source, "pick-source", "", "settle ties in favour of the source with this `NAME`")
	flags.StringVar(&merge, "merge", "", "make the data in `FILE`, or - for standard input, stand in the tie")
	flags.BoolVar(&f.Delete, "delete", false, "settle the tie by deleting the record, or the fields that it is about")
	f.encoding.register(flags)
	f.registerEdits(cmd)
	flags.BoolVar(&apply, "apply", false,
		"run a future, expired, skew, deleted or swept message anyway, or a reused one under a new ID")
	flags.StringVar(&f.dataFile, "data", "",
		"bring a deleted case's record back with the data in `FILE`, in place of its message's")
	flags.StringVar(&f.time, "time", "", "the corrected `TIME` of a future or reused message")
	flags.Var(versionFlag{&f.Version}, "version", "the corrected `VERSION` of a reused message")
	flags.StringVar(&f.ID, "id", "", "the new `ID` of a reused message; by default one is made up")
	flags.BoolVar(&reapply, "reapply", false, "give the handler an uncertain record again")
	return cmd
}

func (a *app) decisionCommand(f *decisionFlags, action conflicts.Action, short, example string) *cobra.Command {
	f.Action = action
	cmd := &cobra.Command{
		Use: string(action) + " CASE...", Short: short, Example: example, Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error { return a.decide(cmd, args, f) },
	}
	f.register(cmd)
	return cmd
}

func (a *app) retryCommand() *cobra.Command {
	f := new(decisionFlags)
	cmd := a.decisionCommand(f, conflicts.Retry, "Run failed or invalid messages again, as they are or edited",
		"  lastword anomalies retry 7c01 --by ada\n  lastword anomalies retry 7c01 --data mended.json --by ada\n"+
			"  lastword anomalies retry --all --handler contacts --kind failed --by ada")
	f.registerBulk(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.dataFile, "data", "",
		"use the data in `FILE`, or - for standard input; for an invalid message, its whole body or row")
	f.encoding.register(flags)
	f.registerEdits(cmd)
	flags.StringVar(&f.Key, "key", "", "use this `KEY`")
	flags.StringVar(&f.time, "time", "", "use this submission `TIME`")
	flags.Var(versionFlag{&f.Version}, "version", "use this `VERSION`, if the handler orders by version")
	flags.StringVar(&f.ID, "id", "", "the `ID` of an invalid message that has none")
	flags.StringArrayVar(&f.headers, "header", nil, "set a header of an invalid message, as `'NAME: VALUE'`")
	return cmd
}

func (a *app) dismissCommand() *cobra.Command {
	f := new(decisionFlags)
	cmd := a.decisionCommand(f, conflicts.Dismiss,
		"Close cases and run nothing; nothing will then run under their messages' IDs",
		"  lastword anomalies dismiss 7c01 --by ada --note 'refunded by hand'\n"+
			"  lastword anomalies dismiss --all --kind invalid --by ada")
	f.registerBulk(cmd)
	return cmd
}

func (a *app) askCommand() *cobra.Command {
	cmd := a.decisionCommand(new(decisionFlags), conflicts.Ask, "Ask the sources in a tie to double-check their values",
		"  lastword anomalies ask dd93924b --by ada --note 'which number is current?'")
	cmd.Args = cobra.MinimumNArgs(1)
	return cmd
}

func (a *app) noteCommand() *cobra.Command {
	var by string
	cmd := &cobra.Command{
		Use: "note CASE TEXT", Short: "Add a note to a case's audit trail", Args: cobra.ExactArgs(2),
		Example: "  lastword anomalies note dd93924b 'waiting for billing' --by ada",
		RunE: func(cmd *cobra.Command, args []string) error {
			if by = cmp.Or(by, os.Getenv(userVariable)); by == "" {
				return usagef("say who you are with --by NAME, or set $%s", userVariable)
			}
			return a.withQueue(cmd.Context(), func(queue *conflicts.Queue) error {
				c, err := a.getCase(cmd.Context(), queue, args[0])
				if err == nil {
					_, err = queue.AddNote(cmd.Context(), c.ID, by, args[1])
				}
				return err
			})
		},
	}
	cmd.Flags().StringVar(&by, "by", "", "your `NAME` (default $"+userVariable+")")
	return cmd
}
