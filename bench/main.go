// Command bench measures Lastword beside other ways to drop repeats, on servers that it
// starts on loopback. docs/performance.md has its method and its figures.
//
// The program has two roles. As the harness it starts the servers, runs trials and prints
// the report. For each trial it starts itself again, as the consumer that is measured.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"time"

	"github.com/lastword/lastword/internal/testing/testenv"
)

type options struct {
	sections    []string
	contestants []string // empty for all
	rounds      int
	divide      int
	profileDir  string
	chartFile   string
	startUntil  time.Duration
	json        bool
}

type section struct {
	name string
	run  func(*harness)
}

var sections = []section{
	{"redis", redisContest.run},
	{"unsplit", unsplitContest.run},
	{"unsplit-hot", unsplitHotKeyContest.run},
	{"unsplit-growing", unsplitGrowingContest.run},
	{"shards", (*harness).shards},
	{"kafka", kafkaContest.run},
	{"rabbitmq", rabbitContest.run},
	{"hot", hotKeyContest.run},
	{"postgres", postgresContest.run},
	{"sqlite", sqliteContest.run},
	{"redis-delay", delayedRedisContest.run},
	{"postgres-delay", delayedPostgresContest.run},
	{"latency", (*harness).latency},
	{"growth", (*harness).growth},
	{"failures", (*harness).failures},
	{"workloads", (*harness).otherWorkloads},
	{"space", (*harness).space},
	{"backlog", natsBacklog.run},
	{"kafka-backlog", kafkaBacklog.run},
	{"rabbitmq-backlog", rabbitBacklog.run},
}

func main() {
	var err error
	if settings := os.Getenv(trialVariable); settings != "" {
		err = runConsumer(settings)
	} else {
		err = runHarness()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseOptions() (options, error) {
	var sectionNames []string
	for _, s := range sections {
		sectionNames = append(sectionNames, s.name)
	}
	var o options
	flag.Func("only", "run only these `sections`: "+strings.Join(sectionNames, ","), listOf(&o.sections, sectionNames))
	flag.Func("contestants", "run only the contestants with these `names`; with no delay, unless -only says so: "+
		strings.Join(contestantNames(), ","), listOf(&o.contestants, contestantNames()))
	flag.IntVar(&o.rounds, "rounds", 5, "of each contest")
	flag.IntVar(&o.divide, "divide", 1, "make every workload `N` times smaller, to check the contestants quickly")
	flag.BoolVar(&o.json, "json", false, "print one JSON object")
	flag.StringVar(&o.profileDir, "profiles", "", "write each consumer's profiles in `DIR`")
	flag.StringVar(&o.chartFile, "chart", "", "draw the contests in an SVG `FILE`")
	flag.DurationVar(&o.startUntil, "start-until", 11*time.Minute+15*time.Second,
		"start no section after this long, which keeps a slow machine within twelve minutes")
	flag.Parse()
	if flag.NArg() > 0 || o.rounds < 1 || o.divide < 1 {
		return o, errors.New("there are no arguments but flags, and -rounds and -divide are at least 1")
	}
	switch {
	case len(o.sections) > 0:
	case len(o.contestants) > 0:
		o.sections = []string{"redis", "kafka", "rabbitmq", "hot", "postgres", "sqlite"}
	default:
		o.sections = sectionNames
	}
	return o, nil
}

// listOf parses a flag that is some known names, with commas between.
func listOf(list *[]string, known []string) func(string) error {
	return func(value string) error {
		*list = strings.Split(value, ",")
		for _, name := range *list {
			if !slices.Contains(known, name) {
				return fmt.Errorf("%q is unknown", name)
			}
		}
		return nil
	}
}

func runHarness() error {
	o, err := parseOptions()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "lastword-bench-")
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	results := &report{Ratios: map[string]float64{}}
	err = testenv.AsTest(ctx, dir, func(t *testenv.Host) { runSections(t, o, results) })
	err = errors.Join(err, os.RemoveAll(dir))
	if err != nil {
		return err
	}

	if o.chartFile != "" {
		err = os.WriteFile(o.chartFile, results.chart(), 0o644)
	}
	if o.json {
		return errors.Join(err, json.NewEncoder(os.Stdout).Encode(results))
	}
	return errors.Join(err, results.print(os.Stdout))
}

func runSections(t *testenv.Host, o options, results *report) {
	began := time.Now()
	h := newHarness(t, o, results)
	for _, s := range sections {
		elapsed := time.Since(began)
		switch {
		case !slices.Contains(o.sections, s.name):
		case elapsed > o.startUntil:
			fmt.Fprintf(os.Stderr, "out of time: measure %s with -only %[1]s\n", s.name)
		default:
			fmt.Fprintf(os.Stderr, "%s: measuring %s\n", elapsed.Round(time.Second), s.name)
			s.run(h)
		}
	}
}
