package main

import (
	"bufio"
	"context"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler/replay"
)

func (a *app) resetCommand() *cobra.Command {
	var confirmed bool
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Delete all of a handler's state",
		Long: "Delete all of a handler's state, for good: its marks, records, history, cases and decisions.\n" +
			"Every message is then new to it. It asks you to type the handler's name, unless --yes is given.",
		Example: "  lastword reset\n  lastword reset --handler search-index --yes",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			return a.readHandler(ctx, func(store *dedupstore.Store) (err error) {
				if !confirmed {
					err = a.confirmReset(ctx, conflicts.New(store))
				}
				if err == nil {
					err = replay.Reset(ctx, store, a.handler)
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

func (a *app) confirmReset(ctx context.Context, queue *conflicts.Queue) error {
	consumers, err := queue.Consumers(ctx, a.handler)
	if err != nil {
		return err
	}
	open, err := queue.Count(ctx, conflicts.Filter{Handler: a.handler, State: conflicts.Open})
	if err != nil {
		return err
	}
	a.advise("This deletes the marks, records, history and cases (%d open) of handler %s, and cannot be undone.", open.Total(), a.handler)
	if c := consumers[0]; c.Running() {
		a.advise("Its service is running, and will stop with an error. Any message that it gets afterwards will run as new.")
	} else if !c.NoCode {
		a.advise("It belongs to a service. Any message that it gets afterwards will run as new.")
	}
	a.advise("To go ahead, type the handler's name:")

	// Reading a terminal cannot be interrupted, so it is left behind instead.
	typed := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n') // at the end of input it may have a last line
		typed <- strings.TrimSpace(line)
	}()
	select {
	case name := <-typed:
		if name == a.handler {
			return nil
		}
	case <-ctx.Done():
	}
	return errors.New("that was not confirmed, and nothing was deleted; in a script, give --yes")
}
