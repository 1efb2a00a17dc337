package main

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/state"
)

func (a *app) renameCommand() *cobra.Command {
	var confirmed, asJSON bool
	cmd := &cobra.Command{
		Use:   "rename NEW",
		Short: "Give a handler a new name, and keep its state and its place in the stream",
		Long: `Give a handler a new name. It keeps its state, its idempotency keys and its consumer on the
broker, so nothing runs again. Run this first, and then deploy the service with the new name.
Replicas that are running go on meanwhile, and one that starts under the old name is refused.

On a terminal it asks first, unless --yes is given. If it is interrupted, run it again.`,
		Example:           "  lastword rename billing --handler payments",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if !a.handlerGiven {
				return usagef("give the handler's present name in --handler")
			}
			if err := state.CheckName(args[0]); err != nil {
				return usagef("%v", err)
			}
			ctx := cmd.Context()
			return a.withExistingStore(ctx, func(store *dedupstore.Store) error {
				return a.rename(ctx, store, args[0], confirmed, asJSON)
			})
		},
	}
	cmd.Flags().BoolVar(&confirmed, "yes", false, "do not ask")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the result as one JSON object")
	return cmd
}

func (a *app) rename(ctx context.Context, store *dedupstore.Store, newName string, confirmed, asJSON bool) error {
	if !confirmed && term.IsTerminal(int(os.Stdin.Fd())) {
		a.advise("This renames handler %s to %s. A replica that starts as %[1]s is then refused.\nTo go ahead, type yes:",
			a.handler, newName)
		if confirm(ctx, "yes") != nil {
			return errors.New("that was not confirmed, and nothing was changed")
		}
	}
	if err := admin.Rename(ctx, store, a.handler, newName); err != nil {
		return err
	}
	if asJSON {
		return printJSON(a.results, map[string]string{"handler": newName, "was": a.handler})
	}
	a.results.printf("Handler %s is now called %s. Deploy its service with that name.", a.handler, newName)
	return nil
}
