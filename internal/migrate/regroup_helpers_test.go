package migrate_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/replay"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

var (
	whole    = handler.Config{Granularity: handler.WholeRecord}
	perField = handler.Config{Granularity: handler.PerField}
)

// grouped takes groups as the command line does.
func grouped(groups ...string) handler.Config {
	config := handler.Config{Groups: map[string][]string{}}
	for _, group := range groups {
		name, fields, _ := strings.Cut(group, "=")
		config.Groups[name] = strings.Split(fields, ",")
	}
	return config
}

// atSecond is before the clock of testing/synctest starts.
func atSecond(second int) time.Time { return time.Date(1999, 3, 1, 9, 0, second, 0, time.UTC) }

// update returns a message for the key k, which is a delete if it has no data.
func update(id string, second int, data string) bus.Message {
	return bus.Message{ID: id, Key: "k", Source: "of " + id, Time: atSecond(second), Data: []byte(data), Deleted: data == ""}
}

// reporter is what testing.T and rapid.T share.
type reporter interface {
	Helper()
	Context() context.Context
	Fatalf(string, ...any)
}

// contacts is a handler of that name, whose settings can be migrated.
type contacts struct {
	reporter
	outer   *testing.T
	backend testenv.Backend
	store   *dedupstore.Store
	config  handler.Config
	replica *handler.Handler

	mu   sync.Mutex
	runs []string // each one's ID, changed groups and data
	fail error    // what each run returns
}

func newContacts(t *testing.T, backend testenv.Backend, config handler.Config) *contacts {
	config.Logger = testenv.Quiet
	c := &contacts{reporter: t, outer: t, backend: backend, store: backend.Open(), config: config}
	c.restart()
	return c
}

func (c *contacts) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatalf("%v", err)
	}
}

func (c *contacts) restart() {
	c.replica = testenv.NewHandler(c.outer, "contacts", c.backend, c.run, c.config)
}

func (c *contacts) run(_ context.Context, m *handler.Message[[]byte]) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.runs = append(c.runs, fmt.Sprint(m.ID, " ", m.Changed, " ", canonical(m.Data)))
	return c.fail
}

func (c *contacts) failWith(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fail = err
}

func (c *contacts) takeRuns() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	runs := c.runs
	c.runs = nil
	return runs
}

func (c *contacts) process(m bus.Message, want handler.Verdict) handler.Outcome {
	c.Helper()
	outcome, err := c.replica.Process(c.Context(), m)
	if outcome.Verdict != want || (err != nil) != (want == "") {
		c.Fatalf("message %s is %q, %s %v; want %q", m.ID, outcome.Verdict, outcome.Reason, err, want)
	}
	return outcome
}

func migrationTo(to handler.Config) admin.Migration {
	return admin.Migration{Granularity: to.Granularity, Groups: to.Groups, NullIsAbsent: to.NullIsAbsent}
}

func withGranularityOf(config, to handler.Config) handler.Config {
	config.Granularity = to.Granularity
	config.Groups = to.Groups
	config.NullIsAbsent = to.NullIsAbsent
	return config
}

// migrate also starts a replica with the new settings, unless it fails.
func (c *contacts) migrate(to handler.Config) (admin.MigrationSummary, error) {
	summary, err := admin.Migrate(c.Context(), c.store, "contacts", migrationTo(to))
	if err == nil {
		c.config = withGranularityOf(c.config, to)
		c.restart()
	}
	return summary, err
}

func (c *contacts) mustMigrate(to handler.Config) admin.MigrationSummary {
	c.Helper()
	summary, err := c.migrate(to)
	c.must(err)
	return summary
}

var errCut = errors.New("the connection is cut")

// migrateUntil stops at a given batch, which the store carries out if isStored is set.
func (c *contacts) migrateUntil(to handler.Config, batch int, isStored bool) error {
	cut := testenv.Intercept(c.store, func(ctx context.Context, b *storage.Batch, send testenv.Exchange) (*storage.Reply, error) {
		batch--
		if batch > 0 {
			return send(ctx, b)
		}
		if batch == 0 && isStored {
			_, _ = send(ctx, b)
		}
		return nil, errCut
	})
	_, err := admin.Migrate(c.Context(), cut, "contacts", migrationTo(to))
	return err
}

// migrateWithInterruptions gives each run one batch more than the last.
func (c *contacts) migrateWithInterruptions(to handler.Config) {
	c.Helper()
	batch := 1
	for errors.Is(c.migrateUntil(to, batch, true), errCut) {
		batch++
	}
	c.mustMigrate(to)
}

// canonical spells equal JSON values alike, and anything with no fields as a delete.
func canonical(data []byte) string {
	var fields map[string]any
	if json.Unmarshal(data, &fields) != nil || len(fields) == 0 {
		return "deleted"
	}
	text, _ := json.Marshal(fields)
	return strings.NewReplacer(longText, "LONG", "....", "").Replace(string(text))
}

// longText needs a data row of its own in a head.
var longText = strings.Repeat("long ", 420)

func (c *contacts) records() (lines []string) {
	for m, err := range replay.Records(c.Context(), c.store, "contacts") {
		c.must(err)
		lines = append(lines, fmt.Sprintf("%q %s", m.Key, canonical(m.Data)))
	}
	return lines
}

func (c *contacts) wantRecord(want string) {
	c.Helper()
	if got := c.records(); !slices.Equal(got, []string{`"k" ` + want}) {
		c.Fatalf("the records are %v, want %s", got, want)
	}
}

// history has a line for each change of a record's value.
func (c *contacts) history() (lines []string) {
	if !c.config.History {
		return nil
	}
	var last string
	for v, err := range replay.History(c.Context(), c.store, "contacts") {
		c.must(err)
		if value := fmt.Sprintf("%q %s", v.Key, canonical(v.Data)); value != last {
			lines = append(lines, fmt.Sprint(value, " from ", v.Time.Second(), " ", v.Version))
			last = value
		}
	}
	return lines
}

func (c *contacts) cases(kind conflicts.Kind, in conflicts.State) (cases []conflicts.Case) {
	for found, err := range conflicts.New(c.store).List(c.Context(), conflicts.Filter{Kind: kind, State: in}) {
		c.must(err)
		cases = append(cases, found)
	}
	return cases
}

// ties describes the open ones.
func (c *contacts) ties() (lines []string) {
	for _, tie := range c.cases(conflicts.Tie, conflicts.Open) {
		line := fmt.Sprintf("%q %s:", tie.Key, tie.FieldGroup)
		for _, m := range tie.Contenders {
			line += " " + m.ID + " " + canonical(m.Data)
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	return lines
}

func (c *contacts) decide(id string, d conflicts.Decision) {
	c.Helper()
	queue := conflicts.New(c.store)
	found, err := queue.Get(c.Context(), id)
	c.must(err)
	d.By, d.Revision = "ann", found.Revision
	_, err = queue.Decide(c.Context(), id, d)
	c.must(err)
}

// upkeep runs the decisions that wait.
func (c *contacts) upkeep() {
	c.Helper()
	c.must(access.Unwrap(c.replica).Upkeep(c.Context(), nowhere{}))
}

// nowhere is a bus.Sender that drops its messages.
type nowhere struct{}

func (nowhere) Send(context.Context, bus.Envelope) error { return nil }

// storedRows has each stored row and intent, by table and key.
type storedRows map[string]string

func (r storedRows) Row(w storage.Write) error {
	r[w.Table.Name+" "+w.Key] = string(w.Value)
	return format.Check(w.Row)
}

func (r storedRows) Intent(lock string, intent []byte) error {
	r["lock "+lock] = string(intent)
	return nil
}

func (c *contacts) rows() storedRows {
	rows := storedRows{}
	ns, err := state.FindToMigrate(c.Context(), testenv.Driver(c.store), "contacts")
	c.must(err)
	_, err = ns.Walk(c.Context(), rows)
	c.must(err)
	return rows
}

func (c *contacts) wantNoDataLeftAfterForgetting(keys ...string) {
	c.Helper()
	for _, key := range keys {
		_, err := admin.Forget(c.Context(), c.store, "contacts", key)
		c.must(err)
	}
	for name, value := range c.rows() {
		if strings.Contains(value, longText) {
			c.Fatalf("the row %q is left with data", name)
		}
	}
}

func wantSameLines(t reporter, what string, got, want []string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s:\n%s\nwant:\n%s", what, strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}
