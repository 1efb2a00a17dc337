package main

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/state"
)

func (a *app) restoreCommand() *cobra.Command {
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Put a backup into a store of any kind",
		Long: `Put a backup, or with "-" standard input, into a store of any kind, under the name that its
handler had. A file that is cut or damaged is refused before anything is written, and so is
a store that has that handler. If it is interrupted, run it again.`,
		Example: "  lastword restore contacts.backup --store redis://127.0.0.1:6379\n" +
			"  lastword restore contacts.backup --dry-run",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withSeekable(args[0], func(file io.ReadSeeker) error {
				return a.restore(cmd.Context(), file, dryRun)
			})
		},
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only check the file")
	return cmd
}

func (a *app) restore(ctx context.Context, file io.ReadSeeker, dryRun bool) error {
	info, err := admin.CheckBackup(file) // before an SQLite file is made
	switch {
	case err != nil:
		return withAdvice(err, "Nothing was written.")
	case a.handlerGiven && a.handler != info.Handler:
		return usagef("the backup is of handler %s, and cannot have another name: "+
			"restore it under that one, and then run \"lastword rename\"", info.Handler)
	case dryRun:
		a.results.printf("The file is a whole backup of %s.", describeBackup(info))
		return nil
	}
	var isMiddleware bool
	err = a.withStore(ctx, func(store *dedupstore.Store) error {
		restored, err := admin.Restore(ctx, store, file)
		if err != nil {
			return err
		}
		info = restored
		ns, err := state.Find(ctx, access.Unwrap(store), info.Handler)
		isMiddleware = err == nil && ns.Schema.ForRequests
		return err
	})
	switch {
	case errors.Is(err, admin.ErrHandlerExists):
		reset := a.suggest("reset --handler " + info.Handler)
		return withAdvice(err, "Nothing was written. To replace it, stop its service, and first run "+reset)
	case err != nil:
		return withAdvice(err)
	}
	a.results.printf("Restored %s.", describeBackup(info))
	if isMiddleware {
		a.advise("A request that was answered after the backup is unknown here, and runs again if its client retries.")
	}
	return nil
}

// withSeekable opens a file, or standard input for "-". It first copies a pipe to a temporary file.
func withSeekable(path string, use func(io.ReadSeeker) error) (err error) {
	file := os.Stdin
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return err
		}
		defer func() { _ = file.Close() }() // it was only read
	}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		return use(file)
	}
	spool, err := os.CreateTemp("", "lastword-restore-")
	if err != nil {
		return err
	}
	defer func() {
		_ = spool.Close()
		_ = os.Remove(spool.Name())
	}()
	if _, err := io.Copy(spool, file); err != nil {
		return err
	}
	return use(spool)
}
