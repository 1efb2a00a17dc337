package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/dedupstore"
)

func (a *app) listCommand() *cobra.Command {
	var state, kind string
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List cases, ties first",
		Example: "  lastword anomalies list\n  lastword anomalies list --handler contacts --kind failed --state all --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			filter := conflicts.Filter{Handler: a.handler, State: conflicts.State(state), Kind: conflicts.Kind(kind)}
			if state == "all" {
				filter.State = ""
			}
			if err := filter.Check(); err != nil {
				return usageError{err}
			}
			return a.readHandler(cmd.Context(), func(store *dedupstore.Store) error {
				cases := conflicts.New(store).List(cmd.Context(), filter)
				if asJSON {
					return a.printCaseLines(cases)
				}
				return a.printCaseTable(cases)
			})
		},
	}
	cmd.Flags().StringVar(&state, "state", "open", "the `STATE` to list: open, superseded or all")
	cmd.Flags().StringVar(&kind, "kind", "", "only one `KIND`: tie, overflow, uncertain, failed, invalid, reused, future, expired or undeliverable")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object a line, with the messages' data")
	return cmd
}

type caseLine struct {
	ID            string            `json:"id"`
	Handler       string            `json:"handler"`
	Kind          conflicts.Kind    `json:"kind"`
	State         conflicts.State   `json:"state"`
	Key           string            `json:"key"`
	Revision      int               `json:"revision"`
	OpenedAt      time.Time         `json:"opened_at"`
	UpdatedAt     time.Time         `json:"updated_at"`
	Reason        string            `json:"reason"`
	ClosedBecause string            `json:"closed_because,omitempty"`
	Standing      string            `json:"standing,omitempty"`
	Contenders    []json.RawMessage `json:"contenders"`

	Subject string              `json:"subject,omitempty"`
	Header  map[string][]string `json:"header,omitempty"`
}

func (a *app) printCaseLines(cases iter.Seq2[conflicts.Case, error]) error {
	for c, err := range cases {
		if err != nil {
			return err
		}
		line := caseLine{
			ID: c.ID, Handler: c.Handler, Kind: c.Kind, State: c.State, Key: c.Key, Revision: c.Revision,
			OpenedAt: c.OpenedAt, UpdatedAt: c.UpdatedAt, Reason: c.Reason, ClosedBecause: c.ClosedBecause,
		}
		for _, m := range c.Contenders {
			line.Contenders = append(line.Contenders, m.Line())
		}
		if c.Kind == conflicts.Tie {
			line.Standing = c.Contenders[c.Standing].ID
		}
		if c.Raw != nil {
			line.Subject, line.Header = c.Raw.Subject, c.Raw.Header
		}
		text, err := marshal(line)
		if err != nil || !a.results.line(text) {
			return err
		}
	}
	return nil
}

func (a *app) printCaseTable(cases iter.Seq2[conflicts.Case, error]) error {
	var text bytes.Buffer
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	rows := []string{"CASE\tKIND\tSTATE\tKEY\tOPENED\tABOUT"}
	for c, err := range cases {
		if err != nil {
			return err
		}
		rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%s\t%s\t%s",
			c.ID, c.Kind, c.State, cell(c.Key, 32), c.OpenedAt.Format("2006-01-02 15:04Z"), cell(about(c), 160)))
	}
	if len(rows) == 1 {
		a.advise("No cases.")
		return nil
	}
	_, err := table.Write([]byte(strings.Join(rows, "\n")))
	err = errors.Join(err, table.Flush())
	a.results.line(text.Bytes())
	return err
}

func about(c conflicts.Case) string {
	if c.Kind != conflicts.Tie {
		return c.Reason
	}
	sources := make([]string, len(c.Contenders))
	for i, m := range c.Contenders {
		sources[i] = cell(m.Source, 32)
	}
	return fmt.Sprintf("%d updates at %s from %s", len(sources), c.Contenders[0].Time.Format(time.RFC3339Nano), strings.Join(sources, ", "))
}
