package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/internal/casejson"
	"github.com/lastword/lastword/internal/state"
)

// dryRun prints what a decision would do.
func (a *app) dryRun(preview conflicts.Preview, asJSON bool) error {
	if asJSON {
		return printJSON(a.results, casejson.PreviewOf(preview))
	}
	printPreview(a.results, preview)
	err := a.results.flush()
	if preview.NeedsConfirmFuture {
		a.advise("That time needs --confirm-future.")
	}
	a.advise("This was a dry run, and nothing was stored.")
	return err
}

func printPreview(out *output, p conflicts.Preview) {
	for _, consequence := range p.Consequences {
		if consequence.Warning {
			consequence.Text = "Warning: " + consequence.Text
		}
		out.printf("%s", prose(consequence.Text))
	}

	var rows [][]string
	if p.After != nil {
		rows = [][]string{{"Record", cell(p.Key, bus.MaxStampBytes)}, {"Now", recordCell(p.Before)}}
		if p.Changes {
			rows = append(rows, []string{"Will be", recordCell(p.After)})
		}
	} else {
		for i := range p.Messages {
			rows = append(rows, []string{"Message", cell(p.Messages[i].ID, 80) + " " + recordCell(&p.Messages[i])})
		}
	}
	out.table("  ", rows)
}

// recordCell shows the start of a record's data. --json has it whole.
func recordCell(m *bus.Message) string {
	const width = 1000
	switch {
	case m == nil:
		return "(there is none)"
	case m.Deleted:
		return "(deleted)"
	}
	var compact bytes.Buffer
	if json.Compact(&compact, m.Data) == nil {
		return valueCell(compact.Bytes(), width)
	}
	return valueCell(m.Data, width)
}

// printStored reads the record that a decision was for, and prints its current value.
func (a *app) printStored(ctx context.Context, queue *conflicts.Queue, c conflicts.Case) error {
	key := c.Key
	if c.Decision != nil && c.Decision.Key != "" {
		key = c.Decision.Key
	}
	if key == "" || c.Kind == conflicts.Undeliverable {
		return nil
	}
	ctx, _ = state.AllowGaps(ctx) // only the key's shard is needed
	found, err := queue.Explain(ctx, c.Handler, key)
	if err != nil {
		return fmt.Errorf("the decision has run, but its record cannot be read: %w", err)
	}
	if i := slices.IndexFunc(found, func(e conflicts.Explanation) bool { return e.Record != nil }); i >= 0 {
		head := &found[i].Record.Head
		a.results.printf("The current value of %s is %s",
			cell(key, bus.MaxStampBytes), recordCell(&head.Contenders[head.Standing]))
	}
	return nil
}

// shortfalls say why a decision that has ended is no success.
var shortfalls = map[conflicts.Outcome]string{
	conflicts.OutcomeStale:     "the message was stale, so it was not applied",
	conflicts.OutcomeDuplicate: "the message's ID had been handled already, so nothing ran",
	conflicts.OutcomeTie:       "the message ties with another, and that tie needs a decision",
	conflicts.OutcomePartial:   "only a part of the decision has taken effect",
	conflicts.OutcomeFailed:    "the decision was not carried out, and the case is open again",
	conflicts.OutcomeCancelled: "the decision was not carried out, since a message got there first",
}
