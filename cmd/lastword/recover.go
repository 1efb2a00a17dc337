package main

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/state"
)

const afterRecovery = `When its service next starts, it first reads again what the stream still holds of
the lost messages. In mode Latest they run again. In modes Once and Every each that may have taken effect
opens a case. Whatever the stream does not hold stays lost, so a repeat of it would run again.
RabbitMQ holds nothing that has been acknowledged. If a shard kept messages for another that was down,
those are among the lost. An idempotency middleware has no stream, so a lost request runs again if its client retries.`

func (a *app) recoverCommand() *cobra.Command {
	var confirmed bool
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Let a handler go on after its store has lost data",
		Long: "Accept that a handler's store has lost data, so that the handler stops refusing to run.\n" +
			"If the service is only pointed at the wrong store, or the store can be brought back, do that instead.\n" +
			"\n" + afterRecovery + "\n\n" +
			"It does nothing to a handler that is not refusing. On a terminal it asks first, unless --yes is given.",
		Example: "  lastword recover --handler contacts",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			return a.withExistingStore(ctx, func(store *dedupstore.Store) error {
				return a.recover(ctx, store, confirmed)
			})
		},
	}
	cmd.Flags().BoolVar(&confirmed, "yes", false, "do not ask")
	return cmd
}

func (a *app) recover(ctx context.Context, store *dedupstore.Store, confirmed bool) error {
	if !confirmed && term.IsTerminal(int(os.Stdin.Fd())) {
		a.advise("This accepts that the store has lost data of handler %s.\n%s\nTo go ahead, type yes:",
			a.handler, afterRecovery)
		if err := confirm(ctx, "yes"); err != nil {
			return err
		}
	}
	lost, err := admin.Recover(ctx, store, a.handler)
	if errors.Is(err, admin.ErrNoHandler) {
		names, namesErr := state.Names(ctx, access.Unwrap(store))
		if namesErr == nil && len(names) > 0 {
			return a.noSuchHandler(names)
		}
	}
	switch {
	case err != nil:
		return err
	case lost == "":
		a.results.printf("Handler %s is not refusing to run, so nothing was changed.", a.handler)
	default:
		a.results.printf("Accepted that %s.\nHandler %s may run again: restart its service.", prose(lost), a.handler)
	}
	return nil
}
