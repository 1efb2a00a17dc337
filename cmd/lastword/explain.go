package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/internal/casejson"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/state"
)

func (a *app) explainCommand() *cobra.Command {
	var asJSON bool
	var entries int
	cmd := &cobra.Command{
		Use:   "explain ID|KEY",
		Short: "Say what became of a message, or why a record is as it is",
		Long: "For a transaction ID, say whether it is current now, and what became of it on arrival. For a key, print the\n" +
			"record's current value and timeline. For either, list its cases. It looks in every handler unless --handler is given.",
		Example: "  lastword explain 0195a1c2-7b1e-7c3a-9d55-0f6e2a41b7c9\n  lastword explain ada --handler contacts",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if entries < 0 {
				return usagef("--timeline is %d, and must not be negative", entries)
			}
			return a.withQueue(cmd.Context(), func(queue *conflicts.Queue) error {
				return despiteGaps(cmd.Context(), func(ctx context.Context) error {
					return a.explain(ctx, queue, args[0], entries, asJSON)
				})
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object for each handler")
	cmd.Flags().IntVar(&entries, "timeline", 20, "print up to `N` entries of a record's timeline")
	return cmd
}

type explanationJSON struct {
	casejson.Explanation
	Timeline *casejson.Timeline `json:"timeline,omitempty"`
}

func (a *app) explain(ctx context.Context, queue *conflicts.Queue, text string, entries int, asJSON bool) error {
	handler, err := a.scope(ctx, queue, true)
	if err != nil {
		return err
	}
	meant, err := queue.Search(ctx, handler, text)
	if err != nil {
		return err
	}
	explanations, err := queue.Explain(ctx, handler, meant.Text)
	if err != nil {
		return err
	}
	if missing := state.GapsIn(ctx).Err(""); missing != nil && len(explanations) == 0 {
		return missing
	}
	if len(explanations) == 0 {
		return a.nothingIsKnown(meant)
	}
	for i, e := range explanations {
		var timeline conflicts.Timeline
		if e.Record != nil {
			if timeline, err = readTimeline(ctx, queue, e.Handler, meant.Text, entries); err != nil {
				return err
			}
		}
		if asJSON {
			out := explanationJSON{Explanation: casejson.ExplanationOf(e)}
			if len(timeline.Entries) > 0 {
				out.Timeline = new(casejson.TimelineOf(timeline))
			}
			if err := printJSON(a.results, out); err != nil {
				return err
			}
			continue
		}
		if i > 0 {
			a.results.line(nil)
		}
		a.printExplanation(meant.Text, e)
		a.printTimeline(timeline)
	}
	return nil
}

func (a *app) nothingIsKnown(meant conflicts.SearchResult) error {
	if len(meant.Keys) == 0 {
		return fmt.Errorf("nothing is known of %s, as a transaction ID or as a key\n"+
			"Its message may not have arrived yet, or its mark may have expired: then try its key. "+
			"One whose ID could not be read is in %s",
			redact.Quote(meant.Text), a.suggest("anomalies list --kind invalid"))
	}
	keys := slices.Compact(casejson.Each(meant.Keys, func(k conflicts.HandlerKey) string { return redact.Quote(k.Key) }))
	if meant.MoreKeys {
		keys = append(keys, "and more")
	}
	return fmt.Errorf("%s is no whole transaction ID or key\nThese keys start with it: %s",
		redact.Quote(meant.Text), strings.Join(keys, ", "))
}

func (a *app) printExplanation(text string, e conflicts.Explanation) {
	out := a.results
	out.printf("Handler %s", e.Handler)
	if f := e.Message; f != nil {
		switch {
		case f.Status != "":
			out.printf("\n  Message %s: %s\n  %s", cell(text, 80), f.Status, prose(f.Now))
			out.printf("  On arrival, at %s, its verdict was %s. %s", second(f.At), f.Verdict, prose(f.Why))
		case f.Verdict != "":
			out.printf("\n  Message %s: %s, at %s", cell(text, 80), f.Verdict, second(f.At))
			out.printf("  %s", prose(strings.TrimSpace(f.Why+" "+f.Now)))
		default:
			out.printf("\n  Message %s: not settled\n  %s", cell(text, 80), prose(f.Why))
		}
		if f.Failure != "" {
			out.printf("  Its last error: %s", prose(f.Failure))
		}
	}
	if r := e.Record; r != nil {
		out.printf("\n  Record %s", cell(text, 80))
		if r.ByTieRule {
			out.printf("  Its messages tied, and the handler's tie rule decided the current value.")
		}
		a.printContenders(r.Contenders, r.Standing, -1, "  ")
		a.printFieldGroups(r.Groups)
	}
	if len(e.Waiting) > 0 {
		out.printf("\n  Waiting in the store for a retry")
		out.table("  ", append([][]string{retryingColumns}, casejson.Each(e.Waiting, retryingRow)...))
	}
	if len(e.Cases) > 0 {
		out.line(nil)
		out.table("  ", append([][]string{caseColumns}, casejson.Each(e.Cases, caseRow)...))
	}
	if e.MoreCases {
		out.printf("  There are more: see %s.",
			a.suggest("anomalies list --state all --handler "+e.Handler+" --search ID|KEY"))
	}
}

// printFieldGroups says which message each field of a merged record comes from.
func (a *app) printFieldGroups(groups []conflicts.Head) {
	if len(groups) == 0 {
		return
	}
	standing := casejson.Each(groups, func(g conflicts.Head) bus.Message { return g.Contenders[g.Standing] })
	order := orderColumnsOf(standing)
	rows := [][]string{slices.Concat([]string{"FIELD", "SET BY", "SOURCE"}, order.names(), []string{""})}
	for i, m := range standing {
		var remarks []string
		if m.Deleted {
			remarks = append(remarks, "deleted")
		}
		if groups[i].ByTieRule {
			remarks = append(remarks, "the tie rule decided")
		}
		who := []string{cell(groups[i].FieldGroup, 40), cell(m.ID, 80), cell(m.Source, 40)}
		rows = append(rows, slices.Concat(who, order.cells(&m), []string{strings.Join(remarks, ", ")}))
	}
	a.results.line(nil)
	a.results.table("  ", rows)
}
