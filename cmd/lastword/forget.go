package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/casejson"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/state"
)

type forgetFlags struct {
	allHandlers, scrub, confirmed, json bool
	through                             bus.Version
}

func (a *app) forgetCommand() *cobra.Command {
	var f forgetFlags
	cmd := &cobra.Command{
		Use:   "forget KEY...",
		Short: "Erase a record's data for good, so that no replay brings it back",
		Long: `Erase a record's data from its head, cases, history, results, errors and outbox, and leave a
tombstone: what was submitted for it until now is never stored again. Later messages are
handled as usual. The handler is not called, and streams and backups keep their copies.
If the handler orders by version, the tombstone keeps out the versions up to the key's latest.
On a terminal it asks first. If it is interrupted, run it again.`,
		Example: "  lastword forget ada --handler contacts\n  lastword forget ada bob --all-handlers --scrub --yes",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, keys []string) error {
			ctx := cmd.Context()
			isFile := strings.HasPrefix(a.storeAddress(), "sqlite:")
			for _, key := range keys {
				if strings.TrimSpace(key) == "" || len(key) > bus.MaxStampBytes {
					return usagef("a key must have 1 to %d bytes, and not only spaces", bus.MaxStampBytes)
				}
			}
			switch {
			case f.allHandlers && a.handlerGiven:
				return usagef("give --handler or --all-handlers, not both")
			case !f.through.IsZero() && (len(keys) > 1 || f.allHandlers):
				return usagef("--through is for one key in one handler, since each has versions of its own")
			case f.scrub && !isFile:
				return usagef("--scrub is for SQLite; " +
					"the manual's page on operations says how a server rewrites its files")
			case !f.allHandlers:
				return a.withHandler(ctx, func(store *dedupstore.Store) error {
					return a.forget(ctx, store, []string{a.handler}, keys, f)
				})
			}
			return a.withExistingStore(ctx, func(store *dedupstore.Store) error {
				handlers, err := conflicts.New(store).Handlers(ctx)
				if err == nil && len(handlers) == 0 {
					err = errEmptyStore
				}
				if err != nil {
					return err
				}
				return a.forget(ctx, store, handlers, keys, f)
			})
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.allHandlers, "all-handlers", false, "in every handler of the store")
	flags.Var(versionFlag{&f.through}, "through",
		"if the handler orders by version, also keep out those up to `VERSION`, which it may not have had yet")
	flags.BoolVar(&f.scrub, "scrub", false,
		"then rewrite the SQLite file, whose free space would keep the bytes; writers wait meanwhile")
	flags.BoolVar(&f.confirmed, "yes", false, "do not ask")
	flags.BoolVar(&f.json, "json", false, "print a JSON object for each key and handler")
	return cmd
}

func (a *app) forget(ctx context.Context, store *dedupstore.Store, handlers, keys []string, f forgetFlags) error {
	if !f.confirmed && term.IsTerminal(int(os.Stdin.Fd())) {
		a.advise("This erases all that is stored of %s in %s, and cannot be undone. To go ahead, type yes:",
			strings.Join(casejson.Each(keys, redact.Quote), ", "), strings.Join(handlers, ", "))
		if err := confirm(ctx, "yes"); err != nil {
			return err
		}
	}
	for _, handler := range handlers {
		ns, err := state.FindAnyShard(ctx, access.Unwrap(store), handler)
		if err != nil {
			return err
		}
		for _, key := range keys {
			erased, err := admin.ForgetThrough(ctx, store, handler, key, f.through)
			if err != nil {
				return fmt.Errorf("forget %s in handler %s: %w\n"+
					"Some of it may remain. Running the same command again is safe, and finishes it",
					redact.Quote(key), handler, err)
			}
			if ns.Schema.ForRequests && !f.json {
				a.results.printf("%s in %s: erased %s. Its keys remain, so a retry gets 410 and does not run.",
					redact.Quote(key), handler, plural(erased.Results, "response"))
				continue
			}
			if err := a.printErased(handler, key, erased, f.json); err != nil {
				return err
			}
			if erased.StillWaiting > 0 {
				a.advise("Handler %s must still run %s of %s, and keeps the data until then. "+
					"Run this again when %s shows none waiting.", handler, plural(erased.StillWaiting, "waiting message"),
					redact.Quote(key), a.suggest("explain KEY --handler "+handler))
			}
			if erased.Undecided > 0 {
				if err := a.adviseOfUndecided(ctx, store, handler, key); err != nil {
					return err
				}
			}
			if ns.Schema.ByVersion && erased.Version.IsZero() {
				a.advise("Handler %s orders by version, and has had none of %s, so a row of a file with no time "+
					"would still be stored. To keep that out, run this again with --through VERSION.",
					handler, redact.Quote(key))
			}
		}
	}
	if err := a.results.flush(); err != nil {
		return err
	}
	if f.scrub {
		return admin.Scrub(ctx, store)
	}
	if strings.HasPrefix(a.storeAddress(), "sqlite:") {
		a.advise("The file's free space may still hold the bytes. To clear that too, run this again with --scrub.")
	}
	return nil
}

func (a *app) adviseOfUndecided(ctx context.Context, store *dedupstore.Store, handler, key string) error {
	ids, err := admin.UndecidedCases(ctx, store, handler, key)
	if err != nil || len(ids) == 0 {
		return err
	}
	a.advise("Data of %s may remain in %s of handler %s, which may also hold other keys' messages. "+
		"Retry or dismiss each, after reopening any that is dismissed, and run this again:",
		redact.Quote(key), plural(len(ids), "invalid case"), handler)
	for _, id := range ids {
		a.advise("  lastword anomalies show %s", id)
	}
	return nil
}

func (a *app) printErased(handler, key string, e admin.ForgetResult, asJSON bool) error {
	if asJSON {
		return printJSON(a.results, struct {
			Handler      string      `json:"handler"`
			Key          string      `json:"key"`
			Through      time.Time   `json:"through"`
			Version      bus.Version `json:"through_version,omitzero"`
			Record       bool        `json:"record"`
			Cases        int         `json:"cases"`
			Versions     int         `json:"versions"`
			Results      int         `json:"results"`
			Unpublished  int         `json:"unpublished"`
			Waiting      int         `json:"waiting"`
			StillWaiting int         `json:"still_waiting"`
			Undecided    int         `json:"undecided"`
		}{
			handler, key, e.Through, e.Version, e.Record, e.Cases, e.Versions, e.Results, e.Unpublished,
			e.Waiting, e.StillWaiting, e.Undecided,
		})
	}
	var parts []string
	if e.Record {
		parts = append(parts, "its record")
	}
	for _, c := range []count{
		{"version", e.Versions}, {"case", e.Cases}, {"result", e.Results}, {"unpublished message", e.Unpublished},
		{"waiting message", e.Waiting},
	} {
		if c.n > 0 {
			parts = append(parts, plural(c.n, c.name))
		}
	}
	what := "erased " + strings.Join(parts, ", ")
	if len(parts) == 0 {
		what = "nothing was stored"
	}
	if e.StillWaiting > 0 {
		what += ", apart from " + plural(e.StillWaiting, "waiting message") + " that must still run"
	}
	if e.Undecided > 0 {
		what += ", except perhaps in " + plural(e.Undecided, "undecided case")
	}
	keptOut := "what was submitted up to " + second(e.Through)
	if !e.Version.IsZero() {
		keptOut = "every version up to " + e.Version.String()
	}
	a.results.printf("%s in %s: %s. A tombstone keeps out %s.", redact.Quote(key), handler, what, keptOut)
	return nil
}
