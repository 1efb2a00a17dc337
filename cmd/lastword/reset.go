package main

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/state"
)

func (a *app) resetCommand() *cobra.Command {
	var confirmed bool
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Delete all of a handler's state",
		Long: "Delete all of a handler's state, for good: its marks, records, history, cases and decisions,\n" +
			"and the messages that wait in the store for a retry.\n" +
			"Every message is then new to it. It asks you to type the handler's name, unless --yes is given.\n" +
			"If it is interrupted, run it again.",
		Example: "  lastword reset\n  lastword reset --handler search-index --yes",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			return a.readHandler(ctx, func(store *dedupstore.Store) (err error) {
				if !confirmed {
					err = a.confirmReset(ctx, store)
				}
				if err == nil {
					err = admin.Reset(ctx, store, a.handler)
				}
				if err == nil {
					a.results.printf("Handler %s has been emptied.", a.handler)
				}
				return err
			})
		},
	}
	cmd.Flags().BoolVar(&confirmed, "yes", false, "do not ask")
	return cmd
}

func (a *app) confirmReset(ctx context.Context, store *dedupstore.Store) error {
	ctx, gaps := state.AllowGaps(ctx)
	statuses, err := admin.Status(ctx, store, a.handler)
	if err != nil && !errors.Is(err, admin.ErrNoHandler) { // it is listed, and may have lost only its first shard
		return err
	}
	var s admin.HandlerStatus
	open := "perhaps some"
	if len(statuses) > 0 {
		s = statuses[0]
	}
	if len(statuses) > 0 && gaps.Err("") == nil {
		open = strconv.Itoa(s.OpenCases.Total())
	}
	a.advise("This deletes the marks, records, history and cases (%s open) of handler %s, and cannot be undone.",
		open, a.handler)
	if s.Waiting > 0 {
		a.advise("It also deletes %s, which will never run: nobody will deliver those again.",
			plural(s.Waiting, "waiting message"))
	}
	if slices.ContainsFunc(s.Replicas, admin.Replica.Running) {
		a.advise("Its service is running, and will stop with an error. " +
			"Any message that it gets afterwards will run as new.")
	} else if !s.NoCode {
		a.advise("It belongs to a service. Any message that it gets afterwards will run as new.")
	}
	a.advise("To go ahead, type the handler's name:")
	return confirm(ctx, a.handler)
}
