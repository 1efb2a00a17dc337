// Command lastword replays files and streams of messages, exports the records that
// result, works the anomalies queue, and looks after a store. Run "lastword help" for more.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	_ "time/tzdata" // so that --zone works on machines without a zone database

	"github.com/spf13/cobra"

	"github.com/lastword/lastword/internal/state"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills at once
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2
)

// app holds the flags and streams that all commands share.
type app struct {
	storeFlag string
	handler   string
	schema    string
	redis     redisFlags

	allowNoPersistence bool

	results      *output // standard output
	advice       *output // standard error
	started      bool    // the command line has been parsed
	handlerGiven bool
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	a := &app{results: newOutput(stdout), advice: newOutput(stderr)}
	root := a.rootCommand()
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	flushErr := a.results.flush()
	if err == nil {
		err = flushErr
	}
	if err == nil {
		return exitDone
	}

	a.advise("lastword: %s", withoutSecrets(err.Error()))
	if _, isUsage := errors.AsType[usageError](err); isUsage || !a.started {
		a.advise("Run '%s --help' for usage.", cmd.CommandPath())
		return exitUsage
	}
	return exitFailed
}

func (a *app) rootCommand() *cobra.Command {
	root := group("lastword", "Replay messages so that the last writer wins, and review what no rule can settle")
	root.Example = "  lastword replay updates.csv --key contact --source source --time updated_at\n" +
		"  lastword anomalies list\n  lastword serve"
	root.SilenceErrors = true
	root.SilenceUsage = true
	root.Version = version()
	root.SetVersionTemplate("lastword {{.Version}}\n")
	root.SetOut(a.results.direct)
	root.SetErr(a.advice.direct)
	root.PersistentPreRun = func(cmd *cobra.Command, _ []string) {
		a.started = true
		a.handlerGiven = cmd.Flags().Changed("handler")
		if a.handlerGiven && cmd.Name() != "serve" { // whose page shows the other handlers too
			cmd.SetContext(state.ForHandler(cmd.Context(), a.handler))
		}
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.storeFlag, "store", "",
		"sqlite:PATH, or the `URL` of PostgreSQL, Redis or Valkey (default $"+storeVariable+", or "+defaultStore+")")
	flags.StringVar(&a.handler, "handler", "records", "the `name` that the state is kept under")
	flags.StringVar(&a.schema, "schema", "lastword", "the `name` of the store's schema in PostgreSQL")
	flags.BoolVar(&a.allowNoPersistence, "allow-no-persistence", false,
		"write to a Redis with no append-only file and no replica, or a PostgreSQL with fsync off, which can forget")
	a.redis.register(flags)

	anomalies := group("anomalies", "Work with the cases that need a person")
	anomalies.AddCommand(a.listCommand(), a.showCommand(), a.resolveCommand(), a.retryCommand(), a.dismissCommand(),
		a.reopenCommand(), a.withdrawCommand(), a.askCommand(), a.noteCommand(), a.bulkCommand())
	anomalies.Example = "  lastword anomalies list\n  lastword anomalies show dd93924b\n" +
		"  lastword anomalies resolve dd93924b --pick 0195a1c2 --by ada"
	addUnder(root, "Messages and records:",
		a.replayCommand(), a.publishCommand(), a.exportCommand(), a.reapplyCommand())
	addUnder(root, "Review:", anomalies, a.explainCommand(), a.serveCommand())
	addUnder(root, "Operations:", a.statusCommand(), a.doctorCommand(), a.forgetCommand(), a.backupCommand(),
		a.restoreCommand(), a.recoverCommand(), a.renameCommand(), a.migrateCommand(), a.resetCommand(), a.schemaCommand())
	a.addCompletion(root)
	refuseRepeatedFlags(root)
	return root
}

func addUnder(root *cobra.Command, heading string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: heading, Title: heading})
	for _, cmd := range commands {
		cmd.GroupID = heading
	}
	root.AddCommand(commands...)
}

// group returns a command that only has subcommands. Cobra would print help
// and exit 0 for one that is misspelt.
func group(name, short string) *cobra.Command {
	return &cobra.Command{Use: name, Short: short, Args: cobra.ArbitraryArgs, RunE: needSubcommand}
}

func needSubcommand(cmd *cobra.Command, args []string) error {
	var names []string
	for _, sub := range cmd.Commands() {
		names = append(names, sub.Name())
	}
	if len(args) == 0 {
		return usagef("name a command: %s", strings.Join(names, ", "))
	}
	return usagef("unknown command %q; the commands are %s", args[0], strings.Join(names, ", "))
}

// usageError is a mistake on the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// advise writes a line to standard error, where there is nowhere to report a failure.
func (a *app) advise(format string, args ...any) {
	a.advice.line(fmt.Appendf(nil, format, args...))
	_ = a.advice.flush()
}
