//go:build unix

package manual

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/natsbus"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/kafkaenv"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// tieID is that of the manual's tie, which is made from its handler, key and time.
const tieID = "dd93924b-7265-569d-9087-52656a9378a8"

// The commands are run by a program that has been taken out of a release archive.
func TestCommands(t *testing.T) {
	t.Parallel()
	bin := unpackRelease(t)
	for _, page := range pages(t) {
		commands := slices.DeleteFunc(only("sh", snippets(t, page)), isForACheckout)
		if len(commands) == 0 || page == gettingStarted || page == runbook {
			continue
		}
		t.Run(page, func(t *testing.T) {
			t.Parallel()
			var term *terminal
			if page == "README.md" { // which assumes nothing
				term = newTerminal(t, bin)
			} else {
				term = besideAService(t, bin, page == "docs/changing.md")
			}
			for _, s := range commands {
				if out := term.paste(s)(); strings.Contains(out, `"error"`) {
					t.Errorf("%s printed:\n%s", s, out)
				}
			}
		})
	}
	t.Run("the runbook", func(t *testing.T) { testRunbook(t, bin) })
	t.Run("what the recipes leave", func(t *testing.T) { testRecipes(t, bin) })
	t.Run("the operator's NATS permissions", func(t *testing.T) { testOperatorsNATSPermissions(t, bin) })
	t.Run("docker-compose.yml", func(t *testing.T) { testReviewService(t, bin) })
}

func unpackRelease(t *testing.T) (bin string) {
	term := newTerminal(t, t.TempDir())
	name := "lastword_v1.2.3_" + runtime.GOOS + "_" + runtime.GOARCH
	term.env = append(term.env, "DIST=.", "RELEASE="+inCheckout("scripts/release"))
	term.run(`"$RELEASE" v1.2.3 ` + runtime.GOOS + "/" + runtime.GOARCH + " && tar -xzf " + name + ".tar.gz")
	wantIn(t, term.run("cd "+name+" && ./lastword --version && go version -m lastword && cat ../SHA256SUMS THIRD-PARTY-NOTICES"),
		"lastword v1.2.3 ", "CGO_ENABLED=0", name+".tar.gz", "==== Go: LICENSE", "==== modernc.org/sqlite: LICENSE")
	return filepath.Join(term.dir, name)
}

func withFiles(term *terminal) *terminal {
	testenv.Must(term, os.CopyFS(term.dir, os.DirFS("testdata/files")))
	term.run("gzip tickets.csv")
	return term
}

// besideAService has all that the pages speak of: files, running handlers with records and cases, and the review page.
// If isStopped is set, the handlers have run and then been stopped.
func besideAService(t *testing.T, bin string, isStopped bool) *terminal {
	redis := testenv.StartRedis(t)
	nats := testenv.StartNATS(t)
	page := freeAddress(t)
	stream := nats.Stream(jetstream.StreamConfig{Name: "CONTACTS", Subjects: []string{"contacts.>"}}, "contacts.updated")
	at := time.Date(2026, 3, 1, 9, 30, 0, 0, time.UTC)
	stream.Publish(
		bus.Message{ID: "1", Key: "ada", Source: "crm", Time: at, Data: []byte(`{"phone":"555-0101"}`)},
		bus.Message{ID: "2", Key: "ada", Source: "web", Time: at, Data: []byte(`{"phone":"555-0102"}`)},
		bus.Message{ID: "3", Key: "bob", Source: "crm", Time: at, Data: []byte(`{"phone":"555-0103"}`)},
		bus.Message{ID: "4", Key: "dee", Source: "crm", Time: at, Data: []byte(`{}`)})
	for _, name := range []string{"contacts", "search-index"} {
		h := testenv.NewHandler(t, name, redis.Backend(), func(_ context.Context, m *handler.Message[map[string]string]) error {
			if !m.Deleted && m.Value["phone"] == "" {
				return handler.Permanent(errors.New("there is no phone"))
			}
			return nil
		}, handler.Config{Logger: testenv.Quiet})
		source := natsbus.New(nats.Connect()).Source(natsbus.Consumer{Stream: "CONTACTS", Start: natsbus.FromFirst()})
		stop := testenv.Background(t, func(ctx context.Context) error { return h.Run(ctx, source) })
		stream.AwaitAcknowledged(name)
		if isStopped {
			testenv.Must(t, stop())
			// On a slow machine it may not have had the time to report that it has stopped.
			rows := storage.NewClient(testenv.Driver(redis.Backend().Open()), name, storage.Row{})
			testenv.Must(t, rows.Write(t.Context(), storage.Set(format.ReplicasRef, nil)))
		}
	}

	const token = "a-token-for-the-manual"
	kafka := kafkaenv.NewFake(t, kfake.NumBrokers(1), kfake.SeedTopics(1, "contacts"))
	term := newTerminal(t, bin, "nats://127.0.0.1:4222", nats.URL(), "127.0.0.1:6379", redis.Addr(), "127.0.0.1:8484", page,
		"127.0.0.1:9092", kafka.Brokers[0])
	term.env = append(term.env, "NATS_URL="+nats.URL(), "LASTWORD_STORE="+redis.URL(), "LASTWORD_TOKEN="+token, "TOKEN="+token)
	term.start("lastword serve --listen "+page, "Press Ctrl-C")
	return withFiles(term)
}

func testRecipes(t *testing.T, bin string) {
	for name, want := range map[string]string{
		"debezium": `"data":{"city":"York","id":1}`,
		"stripe":   `"data":{"id":"cus_1","name":"New"}`,
		"github":   `"data":{"number":7,"state":"closed"`,
	} {
		term := withFiles(newTerminal(t, bin))
		recipe := regexp.MustCompile(`(?m)^lastword replay ` + name + `\.jsonl(.*\\\n)*.*`)
		term.run(recipe.FindString(read(t, inCheckout("docs/command-line.md"))))
		records := term.run("lastword export --handler " + name)
		if !strings.Contains(records, want) || strings.Count(records, "\n") != 1 {
			t.Errorf("the recipe for %s leaves:\n%s", name, records)
		}
		if cases := term.run("lastword anomalies list --json --handler " + name); strings.Contains(cases, `"kind"`) {
			t.Errorf("the recipe for %s opens cases:\n%s", name, cases)
		}
	}
}

// testReviewService runs the service's own command and health check, with no container.
func testReviewService(t *testing.T, bin string) {
	_, service, _ := strings.Cut(read(t, inCheckout("docker-compose.yml")), "\n  review:\n")
	setting := func(pattern string) string { return regexp.MustCompile(pattern).FindStringSubmatch(service)[1] }
	address := freeAddress(t)
	term := newTerminal(t, bin, "0.0.0.0:8484", address, "127.0.0.1:8484", address, `", "`, `" "`, `\"`, `"`, "$$", "$")
	term.env = append(term.env, "LASTWORD_STORE="+testenv.StartRedis(t).URL(), "LASTWORD_TOKEN="+setting(`LASTWORD_TOKEN:-(.*)}`))
	term.start("lastword "+setting(`command: \[(.*)\]`), "Press Ctrl-C")
	wantIn(t, term.run("curl -sSf "+setting(`(--header .*)"\]`)), `"openapi"`)
}
