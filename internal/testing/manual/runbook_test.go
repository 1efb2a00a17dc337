//go:build unix

package manual

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/natsbus"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/testing/testenv"
)

const runbook = "docs/runbook.md"

// incidents has, for each heading of the runbook, a test that causes the trouble, follows the commands and checks the result.
var incidents = map[string]func(*incident){
	"Runbook": func(i *incident) { wantIn(i, i.follow(), "contacts") },

	"A bad deploy": func(i *incident) {
		i.hasBug.Store(true)
		i.send("1", "ada", 1, "555-0101")
		i.send("2", "bob", 1, "+44 555")
		i.awaitPhone("ada", "wrong")
		i.hasBug.Store(false)
		i.follow()
		i.awaitPhone("bob", "+44 555")
		i.follow()
		i.awaitPhone("ada", "555-0101")
	},

	"A fast clock": func(i *incident) {
		arrive := func(id, key string, arrived, stamped time.Time, phone string) handler.Outcome {
			envelope := phoneUpdate(id, key, stamped, phone).Envelope(testenv.Subject)
			envelope.Arrived = arrived
			outcome, err := i.handler.ProcessEnvelope(i.Context(), envelope)
			testenv.Must(i, err)
			return outcome
		}
		arrive("1", "ada", minute(0), minute(20), "555-0101")
		arrive("2", "ada", minute(5), minute(5), "555-0102")
		i.awaitPhone("ada", "555-0101")
		i.follow()
		i.awaitPhone("ada", "555-0102")

		i.setCase(arrive("3", "bob", time.Now(), time.Now().AddDate(1, 0, 0), "555-0103").Case)
		i.follow()
		i.awaitPhone("bob", "555-0103")
	},

	"A lost Redis": func(i *incident) {
		i.send("1", "ada", 1, "555-0101")
		i.term.run("lastword backup contacts.backup --handler contacts")
		i.send("2", "ada", 2, "555-0102")
		for range 2 {
			testenv.Must(i, i.stop())
			testenv.Must(i, i.redis.Do("FLUSHALL").Err())
			if err := i.newHandler("contacts", 0).Run(i.Context(), i.source()); !errors.Is(err, dedupstore.ErrBehind) {
				i.Fatalf("on an empty store, Run returned %v", err)
			}
			i.follow()
			i.start("contacts", 0)
			testenv.Eventually(i, "the newer update is back", func() bool {
				return strings.Contains(i.term.run("lastword export --handler contacts"), "555-0102")
			})
		}
	},

	"A wrong decision": func(i *incident) {
		i.send("1", "ada", 1, "555-0101")
		i.send("2", "ada", 1, "555-0102")
		i.setCase(tieID)
		i.term.run(`lastword anomalies resolve "$CASE" --pick 1 --by ada`)
		testenv.Eventually(i, "the decision has run", func() bool {
			return strings.Contains(i.term.run(`lastword anomalies show "$CASE" --json`), `"state":"resolved"`)
		})
		i.follow()
		i.awaitPhone("ada", "555-0102")
	},

	"A poison message": func(i *incident) {
		outcome, err := i.handler.Process(i.Context(), phoneUpdate("1", "ada", minute(1), ""))
		testenv.Must(i, err)
		i.setCase(outcome.Case)
		wantIn(i, i.follow(), "cannot save that number")
		i.follow()
		i.awaitPhone("ada", "555-0104")
	},

	"A hot key": func(i *incident) {
		i.send("1", "ada", 1, "555-0101")
		wantIn(i, i.follow(), "source-of-1")
	},

	"Renaming a handler": func(i *incident) {
		i.send("1", "ada", 1, "555-0101")
		i.follow()
		testenv.Must(i, i.stop())
		i.wantToGoOnAs("people", 0)
	},

	"Outgrowing a shard": func(i *incident) {
		i.send("1", "ada", 1, "555-0101")
		testenv.Must(i, i.stop())
		i.follow()
		i.wantToGoOnAs("contacts", 3)
	},
}

func testRunbook(t *testing.T, bin string) {
	lines := strings.Split(read(t, inCheckout(runbook)), "\n")
	commands := map[string][]snippet{}
	for _, s := range only("sh", snippets(t, runbook)) {
		for _, line := range slices.Backward(lines[:s.line]) {
			if strings.HasPrefix(line, "#") {
				heading := strings.TrimLeft(line, "# ")
				commands[heading] = append(commands[heading], s)
				break
			}
		}
	}
	if len(commands) != len(incidents) {
		t.Errorf("the runbook has commands under %d headings, and %d are tested", len(commands), len(incidents))
	}
	for heading, test := range incidents {
		t.Run(heading, func(t *testing.T) {
			t.Parallel()
			i := newIncident(t, bin, commands[heading])
			test(i)
			if len(i.commands) > 0 {
				t.Errorf("%s has not been followed", i.commands[0])
			}
		})
	}
}

// incident is a running service that keeps phone numbers, and an operator's terminal.
type incident struct {
	*testing.T
	redis    *testenv.Redis
	stream   *testenv.Stream
	term     *terminal
	commands []snippet // that have yet to be followed

	handler *handler.Handler
	stop    func() error
	hasBug  atomic.Bool
	runs    atomic.Int64
	phones  sync.Map
}

func newIncident(t *testing.T, bin string, commands []snippet) *incident {
	i := &incident{T: t, redis: testenv.StartRedis(t), stream: testenv.NewStream(t), term: newTerminal(t, bin), commands: commands}
	i.term.env = append(i.term.env, "NATS_URL="+i.stream.URL(), "LASTWORD_STORE="+i.redis.URL())
	i.start("contacts", 0)
	return i
}

func (i *incident) save(_ context.Context, m *handler.Message[map[string]string]) error {
	i.runs.Add(1)
	switch phone := m.Value["phone"]; {
	case phone == "", i.hasBug.Load() && phone[0] == '+':
		return handler.Permanent(errors.New("cannot save that number"))
	case i.hasBug.Load():
		i.phones.Store(m.Key, "wrong")
	default:
		i.phones.Store(m.Key, phone)
	}
	return nil
}

func (i *incident) newHandler(name string, shards int) *handler.Handler {
	return testenv.NewHandler(i.T, name, i.redis.Backend(), i.save, handler.Config{Logger: testenv.Quiet, Shards: shards})
}

func (i *incident) source() bus.Source {
	return natsbus.New(i.stream.JS).Source(natsbus.Consumer{Stream: "UPDATES", Start: natsbus.FromFirst()})
}

func (i *incident) start(name string, shards int) {
	h := i.newHandler(name, shards)
	i.handler = h
	i.stop = testenv.Background(i, func(ctx context.Context) error { return h.Run(ctx, i.source()) })
	testenv.Eventually(i, "the service is consuming", func() bool {
		return i.stream.Consumer("contacts") != nil && h.Health(i.Context()) == nil
	})
}

// follow runs the heading's next block of commands, and returns what they print.
func (i *incident) follow() string {
	i.Helper()
	next := i.commands[0]
	i.commands = i.commands[1:]
	return i.term.paste(next)()
}

func (i *incident) setCase(id string) { i.term.run("export CASE=" + id) }

// minute 1 is the time of the manual's tie.
func minute(n int) time.Time { return time.Date(2026, 3, 1, 9, 29+n, 0, 0, time.UTC) }

func phoneUpdate(id, key string, at time.Time, phone string) bus.Message {
	return bus.Message{ID: id, Key: key, Source: "source-of-" + id, Time: at, Data: []byte(`{"phone":"` + phone + `"}`)}
}

func (i *incident) send(id, key string, at int, phone string) {
	i.stream.Publish(phoneUpdate(id, key, minute(at), phone))
	i.stream.AwaitAcknowledged("contacts")
}

func (i *incident) awaitPhone(key, want string) {
	i.Helper()
	testenv.Eventually(i, key+" has the number "+want, func() bool {
		phone, _ := i.phones.Load(key)
		return phone == want
	})
}

// wantToGoOnAs starts the service after message 1 has run, and checks that only a new message runs.
func (i *incident) wantToGoOnAs(name string, shards int) {
	i.start(name, shards)
	i.send("1", "ada", 1, "555-0101")
	i.send("0", "ada", 0, "555-0100")
	i.send("2", "ada", 2, "555-0102")
	i.awaitPhone("ada", "555-0102")
	if runs := i.runs.Load(); runs != 2 {
		i.Errorf("the handler ran %d times, want 2", runs)
	}
}
