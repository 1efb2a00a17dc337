//go:build unix

// Command faults runs Lastword's consumers against real servers on loopback, injects faults into
// both, and compares what the handlers have written with an oracle. Run it with scripts/faults.
//
// One process is the campaign. It starts the servers, and starts its own program again for each
// replica. A run has three phases:
//
//  1. It publishes the workload (publish.go) while it injects faults (schedule.go, faults.go, loss.go).
//  2. With every fault healed, it waits until the replicas have finished (campaign.go, operator.go).
//  3. It reads what they have left behind (evidence.go), and checks that (audit.go).
//
// What differs between brokers is behind the interfaces in broker.go.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/testing/testenv"
)

const (
	exitOK            = iota
	exitPromiseBroken // or a replica failed
	exitUnfinished    // wrong usage, or the campaign itself could not go on
)

// options are the command's flags. Faults go on until duration, messages and minFaults have all been reached.
type options struct {
	brokerName string
	seed       uint64
	duration   time.Duration
	messages   int
	minFaults  int
	noLosses   bool
	shards     int
}

func main() {
	if settings := os.Getenv(replicaVariable); settings != "" {
		os.Exit(runReplica(settings))
	}
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	os.Exit(run(ctx, parseFlags()))
}

func parseFlags() options {
	var o options
	flag.StringVar(&o.brokerName, "broker", "jetstream", "jetstream, kafka or rabbitmq")
	flag.Uint64Var(&o.seed, "seed", 1, "chooses the messages and the faults")
	flag.DurationVar(&o.duration, "for", 2*time.Minute, "how long messages and faults go on, at least")
	flag.IntVar(&o.messages, "messages", 0, "how many different messages to send (default 1,000 a second)")
	flag.IntVar(&o.minFaults, "faults", 0, "how many faults to inject, at least")
	flag.BoolVar(&o.noLosses, "no-losses", false, "take no store back in time, which is always so on rabbitmq")
	flag.IntVar(&o.shards, "shards", 1, "how many shards each leased handler has")
	flag.Parse()
	_, isKnown := brokerKinds[o.brokerName]
	shardsFit := o.shards >= 1 && o.shards <= format.MaxShards
	if !isKnown || !shardsFit || flag.NArg() > 0 || o.duration < time.Second || o.messages < 0 || o.minFaults < 0 {
		flag.Usage()
		os.Exit(exitUnfinished)
	}
	if o.messages == 0 {
		o.messages = int(o.duration.Milliseconds())
	}
	return o
}

// run carries out a campaign, prints its result, and returns the exit status.
func run(ctx context.Context, o options) int {
	dir, err := os.MkdirTemp("", "lastword-faults-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return exitUnfinished
	}
	var c *campaign
	err = testenv.AsTest(ctx, dir, func(t *testenv.Host) {
		c = startCampaign(t, o)
		c.run()
		c.audit()
	})
	if err != nil {
		fmt.Fprintf(os.Stderr, "The campaign could not be finished: %v\nThe logs are in %s\n", err, dir)
		return exitUnfinished
	}

	found := &c.findings
	status := exitOK
	if len(found.examples) > 0 {
		for _, example := range found.examples {
			fmt.Println("BROKEN:", example)
		}
		fmt.Println("The logs are in", dir)
		status = exitPromiseBroken
	} else if err := os.RemoveAll(dir); err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	fmt.Printf("%s, seed %d: %d messages, %d faults (%d took a store back), %d lost, %d wrong, "+
		"%d repeated transactional effects, %d repeated leased effects (%d beyond the promise)\n",
		o.brokerName, o.seed, o.messages, c.faultsInjected.Load(), len(c.losses), found.lost, found.wrong,
		found.repeatedInTx, found.repeatedLeased, found.beyondPromise)
	return status
}
