package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/doctor"
	"github.com/lastword/lastword/internal/finding"
	"github.com/lastword/lastword/internal/state"
)

const managementVariable = "LASTWORD_RABBITMQ_MANAGEMENT"

type doctorFlags struct {
	doctor.Doctor
	broker brokerFlags
	json   bool
}

func (a *app) doctorCommand() *cobra.Command {
	var f doctorFlags
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the store, the broker and the clocks, and say what to mend",
		Long: `Check that the store keeps what it confirms, that each handler's consumer and streams
cannot lose a message, and that clocks agree. It mends nothing. The broker is checked
only if one is named. The exit status is 1 if there is a problem, and 0 for warnings.`,
		Example: "  lastword doctor --store redis://127.0.0.1:6379 --nats nats://127.0.0.1:4222\n" +
			"  lastword doctor --store redis://127.0.0.1:6379 --kafka kafka://127.0.0.1:9092\n" +
			"  lastword doctor --handler contacts --read-all --json",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withExistingStore(cmd.Context(), func(store *dedupstore.Store) error {
				f.Store = access.Unwrap(store)
				return a.examine(cmd.Context(), &f)
			})
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.Stream, "stream", "",
		"the `NAME` of the stream or topic that the handler consumes (default: what its replicas have said)")
	flags.StringVar(&f.Consumer, "consumer", "",
		"the `NAME` of its consumer, Kafka group or RabbitMQ queue (default: likewise, or the handler's)")
	flags.BoolVar(&f.ReadAll, "read-all", false, "also read every stored row, to see that this version can")
	flags.BoolVar(&f.json, "json", false, "print a JSON object for each finding")
	f.broker.register(flags)
	flags.Lookup("nats").Usage = "the `URL` of NATS, or several with commas between (default $" + natsVariable + ")"
	flags.StringVar(&f.Management, "rabbitmq-management", "",
		"the `URL` of RabbitMQ's HTTP API, with a user and password, which shows a queue's settings "+
			"(default $"+managementVariable+")")
	return cmd
}

func (a *app) examine(ctx context.Context, f *doctorFlags) error {
	names, namesErr := state.Names(ctx, f.Store)
	switch {
	case a.handlerGiven && namesErr == nil && len(names) > 0 && !slices.Contains(names, a.handler):
		return a.noSuchHandler(names)
	case a.handlerGiven && len(names) > 0:
		names = []string{a.handler}
	case len(names) > 1 && f.Stream+f.Consumer != "":
		return usagef("--stream and --consumer are about one handler; name it with --handler")
	}

	// On a cluster, the server to check is the one that holds a handler's state.
	anyHandler := a.handler
	if len(names) > 0 {
		anyHandler = names[0]
	}
	findings, reached := f.Servers(ctx, anyHandler)
	if reached && namesErr != nil {
		findings = append(findings, finding.Check("state").Found(finding.Problem, namesErr.Error(),
			"check the user's rights, and that this is the Lastword that wrote the store or a later one"))
	}
	for _, kind := range f.broker.named() {
		disconnect, err := f.connect(ctx, kind)
		if _, isUsage := errors.AsType[usageError](err); isUsage {
			return err
		}
		if err != nil {
			findings = append(findings, doctor.BrokerFault(kind, err))
			continue
		}
		defer disconnect()
	}

	levels := map[finding.Level]int{}
	err := a.printFindings("", findings, f.json, levels)
	for i := 0; i < len(names) && err == nil; i++ { // a cluster's other nodes may be up, if that server is not
		err = a.printFindings(names[i], f.Handler(ctx, names[i]), f.json, levels)
	}
	if err = cmp.Or(err, a.results.flush(), ctx.Err()); err != nil {
		return err
	}
	if len(names) == 0 && namesErr == nil {
		a.advise("The store has no handler yet, so there is no consumer to check.")
	}
	summary := fmt.Sprintf("%s and %s", plural(levels[finding.Problem], "problem"),
		plural(levels[finding.Warning], "warning"))
	if levels[finding.Problem] > 0 {
		return errors.New("found " + summary)
	}
	a.advise("Found %s.", summary)
	return nil
}

// connect gives the doctor a broker's client, unless the broker's flag is empty.
func (f *doctorFlags) connect(ctx context.Context, kind doctor.BrokerKind) (disconnect func(), err error) {
	switch address := f.broker.address(kind); {
	case address == "":
		return func() {}, nil
	case kind == doctor.Kafka:
		client, err := connectKafka(ctx, address)
		if err != nil {
			return nil, err
		}
		f.Kafka = kadm.NewClient(client)
		return client.Close, nil
	case kind == doctor.RabbitMQ:
		f.Management = cmp.Or(f.Management, os.Getenv(managementVariable))
		if spillsPassword(f.Management) {
			return nil, malformedURL("--rabbitmq-management")
		}
		f.RabbitMQ, err = connectRabbitMQ(address)
		return func() { _ = f.RabbitMQ.Close() }, err // it has only been asked things
	default:
		f.JetStream, err = f.broker.nats.connect(address)
		return func() { f.JetStream.Conn().Close() }, err
	}
}

func (a *app) printFindings(
	handler string,
	findings []finding.Finding,
	asJSON bool,
	levels map[finding.Level]int,
) (err error) {
	type line struct {
		Handler string `json:"handler,omitempty"`
		finding.Finding
	}
	switch {
	case asJSON, len(findings) == 0:
	case handler == "":
		a.results.printf("Servers")
	default:
		a.results.printf("\nHandler %s", handler)
	}
	for _, f := range findings {
		levels[f.Level]++
		f.Text = withoutSecrets(f.Text)
		if asJSON {
			err = cmp.Or(err, printJSON(a.results, line{handler, f}))
			continue
		}
		a.results.printf("  %-8s %s: %s", f.Level, f.Check, prose(f.Text))
		if f.Remedy != "" {
			a.results.printf("  %-8s Remedy: %s", "", f.Remedy)
		}
	}
	return err
}
