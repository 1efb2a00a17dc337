package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/casejson"
	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/finding"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
)

func (a *app) statusCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Print each handler's counts, size, open cases and replicas",
		Long: "Print each handler's counts, size, open cases and replicas. " +
			"It covers every handler unless --handler is given.",
		Example: "  lastword status\n  lastword status --handler contacts --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			return a.withExistingStore(ctx, func(store *dedupstore.Store) error {
				queue := conflicts.New(store)
				handler, err := a.scope(ctx, queue, true)
				if err != nil {
					return err
				}
				return despiteGaps(ctx, func(ctx context.Context) error {
					statuses, err := admin.Status(ctx, store, handler)
					if err != nil {
						return err
					}
					return a.printStatuses(ctx, queue, statuses, asJSON)
				})
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object for each handler")
	return cmd
}

// handlerStatus is all that is printed of a handler.
type handlerStatus struct {
	admin.HandlerStatus
	consumer conflicts.Consumer
	today    map[string]int
	gaps     int // shards that the counts leave out
}

func (a *app) printStatuses(
	ctx context.Context, queue *conflicts.Queue, statuses []admin.HandlerStatus, asJSON bool,
) error {
	if len(statuses) == 0 && state.GapsIn(ctx).Err("") == nil {
		a.advise("The store is empty.")
	}
	for i, status := range statuses {
		s, err := withConsumer(ctx, queue, status)
		if err != nil {
			return err
		}
		if asJSON {
			if err := printJSON(a.results, statusLineOf(s)); err != nil {
				return err
			}
			continue
		}
		if i > 0 {
			a.results.line(nil)
		}
		a.printStatus(s)
	}
	return nil
}

func withConsumer(ctx context.Context, queue *conflicts.Queue, status admin.HandlerStatus) (*handlerStatus, error) {
	if status.Restoring || status.Migrating {
		return &handlerStatus{HandlerStatus: status}, nil
	}
	consumers, err := queue.Consumers(ctx, status.Name)
	if err != nil {
		return nil, err
	}
	today, err := queue.Today(ctx, status.Name)
	gaps := state.GapsIn(ctx).List(status.Name)
	return &handlerStatus{status, consumers[0], today.Verdicts, len(gaps)}, err
}

func modeOf(s *handlerStatus) string {
	return strings.ToLower(rule.Mode(s.Mode).String())
}

func orderOf(s *handlerStatus) string {
	switch {
	case s.Mode == handler.Once:
		return ""
	case s.Order == handler.ByVersion:
		return "version"
	}
	return "time"
}

func (a *app) printStatus(s *handlerStatus) {
	if s.Restoring {
		a.results.printf("Handler %s is being restored, or that was interrupted and must be run again.", s.Name)
		return
	}
	if s.Migrating {
		a.results.printf("Handler %s is being migrated, or that was interrupted and must be run again.", s.Name)
		return
	}
	a.results.printf("Handler %s: %s", s.Name, kindOf(s))
	if s.Refusal != "" {
		a.results.printf("  It refuses to run: %s.\n  Remedy: %s", prose(s.Refusal), checkpoint.Remedy(s.Name))
	} else if s.consumer.Problem != "" {
		a.results.printf("  It needs attention: %s.", prose(s.consumer.Problem))
	}
	if s.gaps > 0 {
		a.results.printf("  These figures are of only %d of its %d shards.", s.Shards-s.gaps, s.Shards)
	}
	a.results.table("  ", statusRows(s))
}

func kindOf(s *handlerStatus) string {
	shards := ""
	if s.Shards > 1 {
		shards = ", on " + plural(s.Shards, "shard")
	}
	if s.Middleware {
		return "an idempotency middleware" + shards
	}
	kind := "a service's"
	if s.NoCode {
		kind = "with no code"
	}
	kind += ", in mode " + modeOf(s)
	if s.Order == handler.ByVersion {
		kind += ", ordered by version"
	}
	return kind + shards
}

func statusRows(s *handlerStatus) [][]string {
	today := []string{"Today (UTC)", listCounts(s.today, rule.Verdicts)}
	lastDay := []string{"Last 24 hours", listCounts(s.Verdicts, rule.Verdicts)}
	size := []string{"Size", describeSize(&s.HandlerStatus)}
	if s.Middleware {
		rows := [][]string{{"Keys remembered", strconv.Itoa(s.IDs)}, size, today, lastDay}
		return append(rows, replicaRows(s.Replicas)...)
	}
	oldest := ""
	if !s.OldestOpenCase.IsZero() {
		oldest = "; the oldest opened " + ago(s.OldestOpenCase)
	}
	rows := [][]string{
		{"Records", strconv.Itoa(s.Records)},
		{"IDs remembered", strconv.Itoa(s.IDs)},
		size,
		today,
		lastDay,
		{"Open cases", listCounts(s.OpenCases, format.Kinds) + oldest},
	}
	if s.Mode == handler.Once {
		rows = rows[1:]
	}
	if c := s.consumer; c.Retrying > 0 {
		count := plural(c.Retrying, "message")
		if c.AtLeast {
			count = "at least " + count
		}
		rows = append(rows, []string{"Being retried", count + ", which 'anomalies list --retrying' lists"})
	}
	if s.Waiting > 0 {
		rows = append(rows, []string{"In the store", fmt.Sprintf("%s to retry; the next try is %s",
			plural(s.Waiting, "message"), nextTry(s.FirstDue))})
	}
	// The command line has no broker, so what it would announce waits for ever, and is no backlog.
	if !s.NoCode || len(s.Replicas) > 0 {
		rows = append(rows, []string{"Waiting", fmt.Sprintf("%s to run, %s and %s to publish",
			plural(s.Decisions, "decision"), plural(s.Announcements, "announcement"),
			plural(s.Emitted, "emitted message"))})
		rows = append(rows, replicaRows(s.Replicas)...)
	}
	return rows
}

func replicaRows(replicas []admin.Replica) (rows [][]string) {
	if len(replicas) == 0 {
		return [][]string{{"Replicas", "none has been seen to call Run or Maintain"}}
	}
	for _, r := range replicas {
		text := cell(r.Name, 80)
		if r.Consumer != "" {
			text += " on " + cell(r.Consumer, 80)
		}
		text += ", last seen " + ago(r.LastSeen)
		if !r.Running() {
			text += ": not running"
		} else if r.Problem != "" {
			text += ": " + prose(r.Problem)
		}
		rows = append(rows, []string{"", text})
	}
	rows[0][0] = "Replicas"
	return rows
}

func listCounts[Key, Name ~string](counts map[Key]int, order []Name) string {
	var parts []string
	for _, name := range order {
		if n := counts[Key(name)]; n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, name))
		}
	}
	if len(parts) == 0 {
		return "none"
	}
	return strings.Join(parts, ", ")
}

func ago(t time.Time) string { return finding.Span(max(time.Since(t), 0)) + " ago" }

type statusLine struct {
	Handler        string                  `json:"handler"`
	Restoring      bool                    `json:"restoring"`
	Migrating      bool                    `json:"migrating,omitempty"`
	Shards         int                     `json:"shards"`
	ShardsMissing  int                     `json:"shards_missing,omitempty"`
	Refusal        string                  `json:"refusal,omitempty"`
	Problem        string                  `json:"problem,omitempty"`
	Mode           string                  `json:"mode"`
	Order          string                  `json:"order,omitempty"`
	NoCode         bool                    `json:"no_code"`
	Middleware     bool                    `json:"middleware,omitempty"`
	Records        int                     `json:"records"`
	IDs            int                     `json:"ids"`
	Bytes          int64                   `json:"bytes,omitempty"`
	BytesPerDay    *int64                  `json:"bytes_per_day,omitempty"`
	Verdicts       map[handler.Verdict]int `json:"verdicts"`
	Today          map[string]int          `json:"today"`
	OpenCases      int                     `json:"open_cases"`
	OpenByKind     conflicts.Counts        `json:"open_by_kind"`
	OldestOpenCase time.Time               `json:"oldest_open_case,omitzero"`
	Decisions      int                     `json:"decisions"`
	Retrying       int                     `json:"retrying"`
	Waiting        int                     `json:"waiting"`
	FirstDue       time.Time               `json:"first_due,omitzero"`
	Announcements  int                     `json:"announcements"`
	Emitted        int                     `json:"emitted"`
	Replicas       []replicaLine           `json:"replicas"`
}

type replicaLine struct {
	Name     string    `json:"name"`
	Consumer string    `json:"consumer,omitempty"`
	LastSeen time.Time `json:"last_seen"`
	Running  bool      `json:"running"`
	Problem  string    `json:"problem,omitempty"`
}

func statusLineOf(s *handlerStatus) statusLine {
	var bytesPerDay *int64
	if s.GrowthPeriod > 0 {
		bytesPerDay = &s.BytesPerDay
	}
	return statusLine{
		Handler:        s.Name,
		Restoring:      s.Restoring,
		Migrating:      s.Migrating,
		Shards:         s.Shards,
		ShardsMissing:  s.gaps,
		Refusal:        s.Refusal,
		Problem:        s.consumer.Problem,
		Mode:           modeOf(s),
		Order:          orderOf(s),
		NoCode:         s.NoCode,
		Middleware:     s.Middleware,
		Records:        s.Records,
		IDs:            s.IDs,
		Bytes:          s.Bytes,
		BytesPerDay:    bytesPerDay,
		Verdicts:       s.Verdicts,
		Today:          s.today,
		OpenCases:      s.OpenCases.Total(),
		OpenByKind:     s.OpenCases,
		OldestOpenCase: s.OldestOpenCase,
		Decisions:      s.Decisions,
		Retrying:       s.consumer.Retrying,
		Waiting:        s.Waiting,
		FirstDue:       s.FirstDue,
		Announcements:  s.Announcements,
		Emitted:        s.Emitted,
		Replicas: casejson.Each(s.Replicas, func(r admin.Replica) replicaLine {
			return replicaLine{Name: r.Name, Consumer: r.Consumer, LastSeen: r.LastSeen, Running: r.Running(), Problem: r.Problem}
		}),
	}
}
