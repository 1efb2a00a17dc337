package main

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/natsbus"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/finding"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// serveContacts runs a service's handler on a stream, under a durable name of its own.
func serveContacts(t *testing.T, backend testenv.Backend, stream *testenv.Stream, config handler.Config) (stop func() error) {
	config.Logger = testenv.Quiet
	h := testenv.NewHandler(t, "contacts", backend, func(context.Context, *handler.Message[map[string]string]) error { return nil }, config)
	// Connected first, so that the connection is closed only after Run has ended.
	source := natsbus.New(stream.Connect()).Source(natsbus.Consumer{Stream: "UPDATES", Durable: "crm", Start: natsbus.FromFirst()})
	stop = testenv.Background(t, func(ctx context.Context) error { return h.Run(ctx, source) })
	s := newShell(t, backend.Address)
	testenv.Eventually(t, "it has reported", func() bool {
		out, _ := s.command("status").Output() // there may be no store yet
		return strings.Contains(string(out), " on UPDATES.crm, last seen")
	})
	return stop
}

func TestPublishAndStatus(t *testing.T) {
	t.Parallel()
	testenv.EachDurableStore(t, func(t *testing.T, backend testenv.Backend) {
		stream, s := testenv.NewStream(t), newShell(t, backend.Address)
		s.nats = stream.URL()
		stop := serveContacts(t, backend, stream, handler.Config{})

		const stamps = " --key ada~é --time 2020-01-02~09:30 --zone +01:00"
		s.prints(`publish updates {"n":"1"} --id 1 --source crm --type t --seq 0`+stamps,
			`{"id":"1","key":"ada é","source":"crm","time":"2020-01-02T08:30:00Z","type":"t","seq":0,"data":{"n":"1"}}`)
		s.run(exitDone, `publish updates --data {"n":"1"} --id 1 --source crm --type t --seq 0`+stamps)
		s.stdin = "\ufeff" + `{"n":"2"}`
		s.run(exitDone, "publish updates --data -"+stamps)
		s.run(exitDone, "publish updates --key bob --deleted")
		if _, advice := s.run(exitDone, "publish updates {}"); !strings.Contains(advice, "no --key") {
			t.Errorf("without a key it advised %q", advice)
		}
		s.fails(exitFailed, "publish elsewhere {} --key a", "no stream takes")
		s.fails(exitUsage, "publish updates.* {}", "wildcard")
		s.fails(exitUsage, "publish updates --key a", "give the data")
		stream.AwaitAcknowledged("crm")
		testenv.Must(t, stop())

		s.write("rows.jsonl", ada, adaTied)
		s.run(exitDone, "replay rows.jsonl")
		got, _ := s.run(exitDone, "status")
		if !regexp.MustCompile(`^Handler contacts: a service's, in mode latest
  It needs attention: its last replica has been shut down.
  Records +2
  IDs remembered +3
  Size +about \S+ kB.*
  Today \(UTC\) +.*
  Last 24 hours +2 applied, 1 duplicate, 1 conflict, 1 invalid
  Open cases +1 tie, 1 invalid; the oldest opened \S+ ago
  Waiting +0 decisions to run, 0 announcements and 0 emitted messages to publish
  Replicas +\S*:\d+ on UPDATES.crm, last seen .*

Handler records: with no code, in mode latest
  Records +1
  IDs remembered +2
  Size +about \S+ k?B.*
  Today \(UTC\) +.*
  Last 24 hours +1 applied, 1 conflict
  Open cases +1 tie; the oldest opened \S+ ago
$`).MatchString(got) {
			t.Errorf("status printed\n%s", got)
		}
		got, _ = s.run(exitDone, "status --handler contacts --json")
		if lines := decodeLines[statusLine](t, got); len(lines) != 1 || lines[0].OpenCases != 2 || lines[0].Replicas[0].Consumer != "UPDATES.crm" {
			t.Errorf("status printed %s", got)
		}
		s.fails(exitFailed, "status --handler other", "contacts, records")
	})
}

// findings returns each that is not OK, as its level, check and text.
func (s *shell) findings(status int, args string) (all, notOK []string) {
	s.t.Helper()
	out, _ := s.run(status, "doctor --json "+args)
	for _, f := range decodeLines[finding.Finding](s.t, out) {
		if all = append(all, f.Check); f.Level != finding.OK {
			notOK = append(notOK, string(f.Level)+" "+f.Check+": "+f.Text)
		}
		if (f.Level == finding.OK) != (f.Remedy == "") {
			s.t.Errorf("the remedy of %+v", f)
		}
	}
	return all, notOK
}

func (s *shell) finds(status int, args string, want ...string) {
	s.t.Helper()
	if _, got := s.findings(status, args); !slices.EqualFunc(got, want, strings.HasPrefix) {
		s.t.Errorf("doctor %s found\n%s\nwant\n%s", args, strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestDoctorFindsNothingWrongWithSoundServers(t *testing.T) {
	t.Parallel()
	testenv.EachDurableStore(t, func(t *testing.T, backend testenv.Backend) {
		stream, s := testenv.NewStream(t), newShell(t, backend.Address)
		serveContacts(t, backend, stream, handler.Config{Retention: handler.Forever})
		s.finds(exitDone, "", "skipped consumer")
		all, notOK := s.findings(exitDone, "--read-all --nats "+stream.URL())
		for _, check := range []string{"persistence", "clock", "replicas", "ack wait", "delivery limit", "retention", "anomalies stream", "state"} {
			if !slices.Contains(all, check) || len(notOK) > 0 {
				t.Fatalf("it checked %q, and found %q", all, notOK)
			}
		}
	})
}

func TestDoctorFindsEachFault(t *testing.T) {
	t.Parallel()
	ctx, redis, stream := t.Context(), testenv.StartRedis(t), testenv.NewStream(t)
	s := newShell(t, redis.URL())
	s.nats = stream.URL()
	testenv.Must(t, serveContacts(t, redis.Backend(), stream, handler.Config{Mode: handler.Once, Retention: 48 * time.Hour})())

	redis.Do("CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "appendonly", "no")
	_, err := stream.JS.UpdateConsumer(ctx, "UPDATES", jetstream.ConsumerConfig{
		Durable: "crm", AckPolicy: jetstream.AckExplicitPolicy, AckWait: time.Second, MaxDeliver: 5, MaxAckPending: 1000,
	})
	testenv.Must(t, err)
	testenv.Must(t, stream.JS.DeleteStream(ctx, natsbus.AnomaliesStream))
	stream.Publish(bus.Message{ID: "1", Source: "till\x1b", Time: time.Now().Add(time.Hour)})
	redis.Do("HDEL", "lastword:{contacts}:meta", "replicas")
	store := []string{"problem eviction: maxmemory-policy is allkeys-lru", "problem persistence: there is no append-only file", "warning replicas: none is running"}
	s.finds(exitFailed, "", append(store, "skipped consumer: no replica has said", "warning anomalies stream: no stream takes")...)

	_, err = stream.JS.CreateStream(ctx, jetstream.StreamConfig{Name: "OWN", Subjects: []string{"lastword.>"}, Retention: jetstream.InterestPolicy})
	testenv.Must(t, err)
	s.finds(exitFailed, "--consumer crm", append(store,
		"warning ack wait: AckWait is 1s", "problem delivery limit: MaxDeliver is 5", "warning consumer: MaxAckPending is 1000",
		"warning retention: marks are kept for 2 days, and stream UPDATES keeps messages for ever, so a replay would make an expired case",
		`warning clock: the clock of source "till\x1b" is `, "problem anomalies stream: stream OWN takes")...)
	if out, advice := s.run(exitFailed, "doctor"); !strings.Contains(out, "Remedy: CONFIG SET appendonly yes") || !strings.Contains(advice, "3 problems and 1 warning") {
		t.Errorf("it printed\n%s%s", out, advice)
	}

	redis.Do("CONFIG", "SET", "maxmemory-policy", "noeviction", "appendonly", "yes", "appendfsync", "no")
	redis.Do("HSET", "lastword:{contacts}:records", "ada", "\x02")
	stream.Stop()
	s.finds(exitFailed, "--read-all", "warning persistence: appendfsync is no", "problem broker: connect to NATS", "warning replicas", "skipped consumer", "problem state")
	redis.Kill()
	s.nats = ""
	s.finds(exitFailed, "", "problem store: redis")
}

func TestForget(t *testing.T) {
	t.Parallel()
	s := newShell(t, "sqlite:lastword.db")
	const private = "12345678901234567890"
	s.write("rows.jsonl", ada, adaTied, adaOld, `{"id":"4","key":"bob","time":"2020-01-01T00:00:00Z","data":{}}`)
	s.run(exitDone, "replay rows.jsonl")
	s.run(exitDone, "replay rows.jsonl --handler copy")
	s.fails(exitUsage, "forget ~", "a key must have")
	s.says(exitDone, "forget ada", `"ada" in records: erased its record, 3 versions, 1 case.`)
	s.replays(exitDone, "rows.jsonl", counts{"duplicate": 4})
	s.prints("export", `{"id":"4","key":"bob","time":"2020-01-01T00:00:00Z","data":{}}`)
	s.says(exitDone, "export --handler copy", private)

	s.says(exitDone, "forget ada --all-handlers --scrub --json", `{"handler":"copy","key":"ada"`, `"record":true,"cases":1`, `{"handler":"records"`, `"record":false,"cases":0`)
	if file := s.read("lastword.db") + s.read("lastword.db-wal"); strings.Contains(file, private) || !strings.Contains(file, "bob") {
		t.Error("the data is still in the file, or all has gone")
	}
}

func TestForgetNamesTheCasesThatItLeaves(t *testing.T) {
	t.Parallel()
	s := newShell(t, "sqlite:lastword.db")
	s.write("rows.jsonl", ada, `{"id":"2","kye":"ada","time":"2020-01-01T00:00:00Z","data":{}}`)
	s.run(exitFailed, "replay rows.jsonl --keep-going")
	s.says(exitDone, "forget ada", "except perhaps in 1 undecided case")
	s.says(exitDone, "forget ada --json", `"undecided":1`, "lastword anomalies show ")
}

func TestBackupAndRestore(t *testing.T) {
	t.Parallel()
	from := newShell(t, "sqlite:lastword.db")
	from.write("rows.jsonl", ada, adaTied, adaOld)
	from.run(exitDone, "replay rows.jsonl --handler crm")
	from.run(exitDone, "anomalies dismiss --all --by ann --note rang")
	from.fails(exitUsage, "backup lastword.db --handler crm", "would overwrite the store")
	from.fails(exitFailed, "backup none.backup", "no handler")
	from.run(exitDone, "backup crm.backup --handler crm")
	path := filepath.Join(from.dir, "crm.backup")
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 || from.read("none.backup") != "" {
		t.Errorf("the backup is %v, %v", info, err)
	}
	piped, _ := from.run(exitDone, "backup - --handler crm")

	empty := newShell(t, "sqlite:new.db")
	empty.stdin = piped[:len(piped)-1]
	empty.fails(exitFailed, "restore -", "cut short or damaged", "Nothing was written")
	empty.fails(exitUsage, "restore --handler other "+path, "cannot have another name")
	if empty.says(exitDone, "restore --dry-run "+path, "whole backup of handler crm"); empty.read("new.db") != "" {
		t.Error("a store was made")
	}

	testenv.EachDurableStore(t, func(t *testing.T, backend testenv.Backend) {
		to := newShell(t, backend.Address)
		to.stdin = piped
		to.says(exitDone, "restore -", "Restored handler crm")
		to.fails(exitFailed, "restore "+path, "already has the handler crm", "reset --handler crm")
		for _, args := range []string{"export --history --handler crm", "anomalies list --state all --json", "explain 3 --json"} {
			want, _ := from.run(exitDone, args)
			to.prints(args, strings.TrimSuffix(want, "\n"))
		}
		to.replays(exitDone, "--handler crm "+filepath.Join(from.dir, "rows.jsonl"), counts{"duplicate": 3})
	})
}

func TestVersionAndCompletion(t *testing.T) {
	t.Parallel()
	s := newShell(t, "sqlite:lastword.db")
	s.says(exitDone, "--version", "lastword ", "(stored format 2, go")
	for shell := range completionExamples {
		s.says(exitDone, "completion "+shell, "lastword")
	}
	s.fails(exitUsage, "completion csh", "bash")
	if s.prints("__complete status --handler=", ":4"); s.read("lastword.db") != "" {
		t.Error("completing made a store")
	}
	s.write("rows.jsonl", ada, adaTied)
	s.run(exitDone, "replay rows.jsonl --handler crm")
	fromStore := func(args string) (words string) { // there are none if the store is slow
		testenv.Eventually(t, "there are words for "+args, func() bool {
			words, _ = s.run(exitDone, "__complete "+args)
			return words != ":4\n"
		})
		return words
	}
	if words := fromStore("status --handler="); words != "crm\n:4\n" {
		t.Errorf("the handlers are %q", words)
	}
	s.prints("__complete replay --ties=", "hold", "converge", ":4")
	s.says(exitDone, "__complete anomalies list --kind=", "tie\noverflow\n")
	if words := fromStore("anomalies show 0"); !strings.Contains(words, "\ttie in crm\n") {
		t.Errorf("the cases are %q", words)
	}
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	newRoot := func() *cobra.Command { return (&app{results: newOutput(nil), advice: newOutput(nil)}).rootCommand() }
	word := regexp.MustCompile(`'[^']*'|\S+`)
	for commands := []*cobra.Command{newRoot()}; len(commands) > 0; commands = append(commands[1:], commands[0].Commands()...) {
		cmd := commands[0]
		examples := regexp.MustCompile(`lastword ([^|>)\n]*)`).FindAllStringSubmatch(strings.ReplaceAll(cmd.Example, "\\\n", ""), -1)
		if len(examples) == 0 {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		for _, example := range examples {
			found, args, err := newRoot().Find(word.FindAllString(example[1], -1))
			if err == nil {
				err = found.ParseFlags(args)
			}
			if err == nil {
				err = found.ValidateArgs(found.Flags().Args())
			}
			if err != nil || !strings.HasPrefix(found.CommandPath(), cmd.CommandPath()) || found.HasSubCommands() {
				t.Errorf("the example of %s, %q: %v", cmd.CommandPath(), example[0], err)
			}
		}
	}
}

func TestKeyPrefixAndJetStreamDomain(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	stream := testenv.NewStream(t, func(o *server.Options) { o.JetStreamDomain = "hub" })
	s := newShell(t, redis.URL())
	s.nats = stream.URL()
	s.run(exitDone, `publish updates {} --key ada --nats-domain hub`)
	s.replays(exitDone, "--stream UPDATES --nats-domain hub --key-prefix crm:", counts{"applied": 1})
	s.replays(exitDone, "--stream UPDATES --nats-api-prefix $JS.hub.API --key-prefix crm:", counts{"duplicate": 1})
	s.fails(exitFailed, "replay --stream UPDATES --nats-domain other --key-prefix crm:", "UPDATES")
	s.fails(exitUsage, "publish updates {} --nats-domain a --nats-api-prefix b", "not both")
	if keys := redis.Client().Keys(t.Context(), "*").Val(); !slices.Contains(keys, "crm:{records}:records") {
		t.Errorf("the keys are %q", keys)
	}
}

func TestOtherHandlersAreNeitherHiddenNorDismissedUnasked(t *testing.T) {
	t.Parallel()
	s := newShell(t, "")
	s.write("rows.jsonl", ada, adaTied)
	s.run(exitDone, "replay rows.jsonl --handler a")
	s.run(exitDone, "replay rows.jsonl --handler b")
	s.fails(exitUsage, "anomalies dismiss --all --by ann", "--all-handlers", "a, b")
	s.prints("anomalies dismiss --all --all-handlers --by ann", "Dismissed 2, skipped 0.")
	s.run(exitDone, "replay rows.jsonl")
	s.says(exitDone, "anomalies list", "That is of handler records")
}

// A command's own flag would hide the global one of that name, and the command could then open another store.
func TestNoFlagHidesAGlobalOne(t *testing.T) {
	t.Parallel()
	root := (&app{results: newOutput(nil), advice: newOutput(nil)}).rootCommand()
	for commands := slices.Clone(root.Commands()); len(commands) > 0; {
		cmd := commands[0]
		commands = append(commands[1:], cmd.Commands()...)
		cmd.Flags().VisitAll(func(own *pflag.Flag) {
			if global := root.PersistentFlags().Lookup(own.Name); global != nil && global != own {
				t.Errorf("%s has a --%s of its own", cmd.CommandPath(), own.Name)
			}
		})
	}
}
