package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/internal/casejson"
	"github.com/lastword/lastword/internal/redact"
)

// filterFlags select cases, to list or to decide in bulk.
type filterFlags struct {
	kind, search, prefix, group string
	bulk                        string
	allHandlers                 bool
}

func (f *filterFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.kind, "kind", "",
		"only one `KIND`: tie, overflow, uncertain, failed, invalid, reused, future, expired, undeliverable, "+
			"skew, deleted or swept")
	flags.StringVar(&f.search, "search", "", "only those with this `KEY` or transaction ID")
	flags.StringVar(&f.prefix, "key-starts-with", "", "only those whose key starts with this `TEXT`")
	flags.StringVar(&f.group, "error", "", "only one `GROUP` of errors, from 'anomalies list --by-error'")
	flags.StringVar(&f.bulk, "bulk", "", "only those of the bulk decision with this `ID`, in any handler and state")
	flags.BoolVar(&f.allHandlers, "all-handlers", false, "those of every handler in the store")
}

// withFilter checks the flags before it opens the store.
func (a *app) withFilter(
	ctx context.Context,
	f filterFlags,
	state conflicts.State,
	use func(*conflicts.Queue, conflicts.Filter) error,
) error {
	filter := conflicts.Filter{
		State: state, Kind: conflicts.Kind(f.kind), Search: f.search, KeyPrefix: f.prefix, ErrorGroup: f.group,
		Bulk: f.bulk,
	}
	if err := filter.Check(); err != nil {
		return usageError{err}
	}
	if f.allHandlers && a.handlerGiven {
		return usagef("give --handler or --all-handlers, not both")
	}
	return a.withQueue(ctx, func(queue *conflicts.Queue) (err error) {
		if filter.Handler, err = a.scope(ctx, queue, f.allHandlers || f.bulk != ""); err != nil {
			return err
		}
		return use(queue, filter)
	})
}

func (a *app) listCommand() *cobra.Command {
	var f filterFlags
	var state string
	var asJSON, byError, retrying bool
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List cases, ties first",
		Example: "  lastword anomalies list\n  lastword anomalies list --all-handlers --by-error\n" +
			"  lastword anomalies list --handler contacts --kind failed --state all --json",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			isNarrowed := state != "open" || f.search != "" || f.prefix != "" || f.group != "" || f.bulk != ""
			if byError && isNarrowed {
				return usagef("--by-error groups all the open cases; it takes only --kind and the choice of handlers")
			}
			if retrying && (byError || isNarrowed || f.kind != "") {
				return usagef("--retrying lists messages, not cases; it takes only the choice of handlers")
			}
			if state == "all" || f.bulk != "" && !cmd.Flags().Changed("state") {
				state = ""
			}
			list := func(ctx context.Context, queue *conflicts.Queue, filter conflicts.Filter) error {
				filter, err := a.interpretSearch(ctx, queue, filter, asJSON)
				switch {
				case err != nil:
					return err
				case retrying:
					return a.printRetrying(ctx, queue, filter.Handler, asJSON)
				case byError:
					return a.printErrorGroups(ctx, queue, filter, asJSON)
				case asJSON:
					return a.printCaseLines(ctx, queue, filter)
				}
				if err := a.printCaseTable(ctx, queue, filter); err != nil {
					return err
				}
				if err := a.mentionConsumers(ctx, queue, filter.Handler); err != nil {
					return err
				}
				if a.handlerGiven || filter.Handler == "" {
					return nil
				}
				return a.mentionOtherHandlers(ctx, queue)
			}
			return despiteGaps(cmd.Context(), func(ctx context.Context) error {
				return a.withFilter(ctx, f, conflicts.State(state), func(queue *conflicts.Queue, filter conflicts.Filter) error {
					return list(ctx, queue, filter)
				})
			})
		},
	}
	f.register(cmd.Flags())
	cmd.Flags().StringVar(&state, "state", "open",
		"the `STATE` to list: open, decided, resolved, dismissed, superseded or all")
	cmd.Flags().BoolVar(&byError, "by-error", false, "count the open failures by their error")
	cmd.Flags().BoolVar(&retrying, "retrying", false, "list the messages that are being retried, which are not cases yet")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object a line, with the messages' data")
	return cmd
}

// interpretSearch returns the filter that a --search means, if that is pasted text or the start of a key, and says so.
// For a script, which may go on to decide what is listed, it only says so.
func (a *app) interpretSearch(
	ctx context.Context, queue *conflicts.Queue, given conflicts.Filter, isForScript bool,
) (conflicts.Filter, error) {
	if given.Search == "" {
		return given, nil
	}
	meant, err := queue.Search(ctx, given.Handler, given.Search)
	filter, flag := given, "--search"
	switch {
	case err == nil && meant.Whole && meant.Text != given.Search:
		filter.Search = meant.Text
	case err == nil && !meant.Whole && len(meant.Keys) > 0:
		filter.Search, filter.KeyPrefix, flag = "", meant.Text, "--key-starts-with"
	default:
		return given, err
	}
	if isForScript {
		a.advise("That is no whole key or transaction ID. Try %s %s.", flag, redact.Quote(meant.Text))
		return given, nil
	}
	a.advise("That is no whole key or transaction ID, so this is the list for %s %s.", flag, redact.Quote(meant.Text))
	return filter, nil
}

// mentionOtherHandlers keeps the default handler from hiding the services' cases.
func (a *app) mentionOtherHandlers(ctx context.Context, queue *conflicts.Queue) error {
	names, err := queue.Handlers(ctx)
	_ = a.results.flush() // run reports a failure
	if len(names) > 1 {
		a.advise("That is of handler %s. For the store's other handlers too, add --all-handlers.", a.handler)
	}
	return err
}

func (a *app) printCaseLines(ctx context.Context, queue *conflicts.Queue, filter conflicts.Filter) error {
	for c, err := range queue.List(ctx, filter) {
		if err == nil {
			err = printJSON(a.results, casejson.CaseOf(c))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *app) printCaseTable(ctx context.Context, queue *conflicts.Queue, filter conflicts.Filter) (err error) {
	const pageSize = 1000
	var page conflicts.Page
	rows := [][]string{caseColumns}
	for more := true; more; more = page.Next != "" {
		if page, err = queue.Page(ctx, filter, page.Next, pageSize); err != nil {
			return err
		}
		rows = append(rows, casejson.Each(page.Cases, caseRow)...)
	}
	if len(rows) == 1 {
		a.advise("No cases%s.", ifIncomplete(ctx, " in the part that can be read"))
		return nil
	}
	if filter.Handler != "" { // the column HANDLER would say nothing
		for i := range rows {
			rows[i] = slices.Concat(rows[i][:1], rows[i][2:])
		}
	}
	a.results.table("", rows)
	return nil
}

var caseColumns = []string{"CASE", "HANDLER", "KIND", "STATE", "KEY", "OPENED", "ABOUT"}

func caseRow(c conflicts.Summary) []string {
	about := c.Reason
	if c.State.Closed() {
		about = c.ClosedBecause
	} else if c.Kind == conflicts.Tie {
		sources := casejson.Each(c.Sources, func(s string) string { return cell(s, 32) })
		about = fmt.Sprintf("%d updates from %s", len(sources), strings.Join(sources, ", "))
		if c.FieldGroup != "" {
			about = cell(c.FieldGroup, 32) + ": " + about
		}
	}
	return []string{
		c.ID, c.Handler, string(c.Kind), string(c.State), cell(c.Key, 32), minute(c.OpenedAt), cell(prose(about), 160),
	}
}

func (a *app) printErrorGroups(
	ctx context.Context,
	queue *conflicts.Queue,
	filter conflicts.Filter,
	asJSON bool,
) error {
	groups, more, err := queue.ErrorGroups(ctx, filter.Handler, 0)
	groups = slices.DeleteFunc(groups, func(g conflicts.ErrorGroup) bool {
		return filter.Kind != "" && g.Kind != filter.Kind
	})
	rows := [][]string{{"GROUP", "HANDLER", "KIND", "CASES", "ERROR"}}
	for i := 0; i < len(groups) && err == nil; i++ {
		g := groups[i]
		if asJSON {
			err = printJSON(a.results, casejson.ErrorGroup(g))
		} else {
			rows = append(rows, []string{
				g.ID, g.Handler, string(g.Kind), strconv.Itoa(g.Count), cell(prose(g.Pattern), 160),
			})
		}
	}
	switch {
	case err != nil:
		return err
	case len(groups) == 0:
		a.advise("No failures.")
	case !asJSON:
		a.results.table("", rows)
	}
	if more {
		a.advise("There are further groups.")
	}
	return nil
}
