package migrate_test

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// A fixed seed and few cases, unless -rapid.seed and -rapid.checks give others.
func init() {
	_ = flag.Set("rapid.seed", "20261231")
	_ = flag.Set("rapid.checks", "30")
}

var granularities = []handler.Config{
	whole,
	perField,
	grouped("g=a,b"),
	grouped("g=a,b,c"),
	grouped("h=a,b"),
	grouped("g=b,c", "n=n.x"),
	grouped("g=n.x,c"),
	grouped("g=a,n"),
}

func drawConfigs(t *rapid.T) (from, to handler.Config) {
	pair := rapid.Permutation(granularities).Draw(t, "granularities")
	from = pair[0]
	from.History = rapid.IntRange(0, 3).Draw(t, "history") > 0
	from.FinalDeletes = rapid.IntRange(0, 3).Draw(t, "final deletes") == 3
	if rapid.Bool().Draw(t, "by version") {
		from.Order = handler.ByVersion
	}
	if rapid.Bool().Draw(t, "converge") {
		from.Ties = handler.Converge
	}
	return from, pair[1]
}

// drawUpdates gives each message an ID that starts with prefix.
func drawUpdates(t *rapid.T, prefix string, config handler.Config, drawData func(*rapid.T) map[string]any) []bus.Message {
	messages := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) bus.Message {
		second := rapid.IntRange(1, 4).Draw(t, "second")
		m := bus.Message{
			Key:     rapid.SampledFrom([]string{"k", "k", "k\x00"}).Draw(t, "key"),
			Source:  rapid.SampledFrom([]string{"A", "B"}).Draw(t, "source"),
			Seq:     rapid.SampledFrom([]bus.Seq{{}, {}, bus.SeqOf(1), bus.SeqOf(2)}).Draw(t, "seq"),
			Time:    atSecond(second),
			Deleted: rapid.IntRange(0, 7).Draw(t, "deletes") == 7,
		}
		if config.Order == handler.ByVersion {
			m.Version = bus.VersionOf(uint64(second))
		}
		if !m.Deleted {
			m.Data, _ = json.Marshal(drawData(t))
		}
		return m
	}), 3, 9).Draw(t, prefix)
	for i := range messages {
		m := &messages[i]
		m.ID = fmt.Sprint(prefix, i)
		t.Logf("message %s %q from %s at %d, %v: %s", m.ID, m.Key, m.Source, m.Time.Second(), m.Seq, canonical(m.Data))
	}
	return messages
}

// values returns a new generator each time, since one that parallel tests share has a data race.
func values() *rapid.Generator[any] {
	return rapid.Custom(func(t *rapid.T) any {
		return []any{1, 2, 1, 2, 3, nil, longText}[rapid.IntRange(0, 6).Draw(t, "value")]
	})
}

func drawAnyFields(t *rapid.T) map[string]any {
	data := map[string]any{}
	for _, field := range rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "n"}), 1, 4).Draw(t, "fields") {
		data[field] = values().Draw(t, field)
	}
	if _, has := data["n"]; has && rapid.IntRange(0, 3).Draw(t, "is object") < 3 {
		data["n"] = rapid.MapOfN(rapid.SampledFrom([]string{"x", "y"}), values(), 0, 2).Draw(t, "n")
	}
	return data
}

func (c *contacts) settle(messages []bus.Message) (verdicts []string) {
	for _, m := range messages {
		outcome, err := c.replica.Process(c.Context(), m)
		c.must(err)
		verdicts = append(verdicts, m.ID+" "+string(outcome.Verdict))
	}
	return verdicts
}

// removeSomeFields may send a message at another's instant that has the header Removed-Fields.
func (c *contacts) removeSomeFields(t *rapid.T, like bus.Message) {
	field := rapid.SampledFrom([]string{"", "", "a", "n", "n/x"}).Draw(t, "removed")
	if field == "" {
		return
	}
	like.ID, like.Deleted, like.Data = "remover", false, []byte(`{"c":4}`)
	envelope := like.Envelope("contacts")
	envelope.Header[bus.HeaderRemoved] = []string{field}
	_, err := c.replica.ProcessEnvelope(c.Context(), envelope)
	c.must(err)
}

func (c *contacts) keysInDispute() (keys []string) {
	for _, tie := range c.cases(conflicts.Tie, conflicts.Open) {
		keys = append(keys, tie.Key)
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// decideSomeTies picks, merges and dismisses.
func (c *contacts) decideSomeTies(t *rapid.T) {
	ties := c.cases(conflicts.Tie, conflicts.Open)
	slices.SortFunc(ties, func(a, b conflicts.Case) int { return strings.Compare(a.ID, b.ID) })
	for _, tie := range ties {
		switch rapid.IntRange(0, 3).Draw(t, "decision") {
		case 1:
			c.decide(tie.ID, conflicts.Decision{Action: conflicts.Pick, ID: tie.Contenders[0].ID})
		case 2:
			c.decide(tie.ID, conflicts.Decision{Action: conflicts.Dismiss})
		case 3:
			if tie.FieldGroup == "" || tie.FieldGroup == "a" {
				c.decide(tie.ID, conflicts.Decision{Action: conflicts.Merge, Data: []byte(`{"a":"merged"}`)})
			}
		}
	}
	c.upkeep()
}

// migrateInPieces is interrupted a few times, and dismisses the cases that it is told to.
func (c *contacts) migrateInPieces(t *rapid.T, to handler.Config) (hasDismissed bool) {
	t.Logf("migrating from %d %v to %d %v", c.config.Granularity, c.config.Groups, to.Granularity, to.Groups)
	for _, batch := range rapid.SliceOfN(rapid.IntRange(1, 8), 0, 4).Draw(t, "interruptions") {
		_ = c.migrateUntil(to, batch, batch%2 == 0)
	}
	for {
		_, err := c.migrate(to)
		if !errors.Is(err, admin.ErrCannotMigrate) {
			c.must(err)
			return hasDismissed
		}
		_, named, _ := strings.Cut(err.Error(), "case ")
		c.decide(named[:36], conflicts.Decision{Action: conflicts.Dismiss})
		hasDismissed = true
	}
}

func TestRegroupingChangesNoValue(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(r *rapid.T) {
		from, to := drawConfigs(r)
		switch rapid.IntRange(0, 5).Draw(r, "extra") {
		case 3:
			from.Mode = handler.Every
		case 4:
			from.Prefer = []string{"A"}
		case 5:
			from.SettleTie = handler.NewTieRule(func(tie *handler.Tie[[]byte]) error {
				tie.Pick(tie.Contenders[0])
				return nil
			})
		}
		c := newContacts(t, testenv.Memory(t), from)
		c.reporter = r
		messages := drawUpdates(r, "m", from, drawAnyFields)
		c.settle(messages)
		c.removeSomeFields(r, messages[0])
		c.decideSomeTies(r)
		records, history, disputed := c.records(), c.history(), c.keysInDispute()
		c.takeRuns()

		for _, next := range []handler.Config{to, rapid.SampledFrom(granularities).Draw(r, "and then")} {
			if c.migrateInPieces(r, next) {
				disputed = c.keysInDispute()
			}
			wantSameLines(r, "the records", c.records(), records)
			wantSameLines(r, "history", c.history(), history)
			wantSameLines(r, "the keys with open ties", c.keysInDispute(), disputed)
			for _, m := range messages {
				c.process(m, handler.Duplicate)
			}
			wantSameLines(r, "the runs", c.takeRuns(), nil)
		}

		// The state goes on working, and no data has been left where forgetting a key cannot find it.
		c.decideSomeTies(r)
		c.settle(drawUpdates(r, "later", from, drawAnyFields))
		c.decideSomeTies(r)
		c.records()
		c.history()
		_, err := conflicts.New(c.store).Timeline(r.Context(), "contacts", "k", "", 100)
		c.must(err)
		wantSameLines(r, "the invalid cases", linesOf(c.cases(conflicts.Invalid, conflicts.Open)), nil)
		wantSameLines(r, "the failed cases", linesOf(c.cases(conflicts.Failed, conflicts.Open)), nil)
		c.wantNoDataLeftAfterForgetting("k", "k\x00")
	})
}

func linesOf(cases []conflicts.Case) (lines []string) {
	for _, c := range cases {
		lines = append(lines, c.Reason)
	}
	return lines
}

// drawWholeGroups returns data that has all or none of the fields of each group, in both granularities.
func drawWholeGroups(configs ...handler.Config) func(*rapid.T) map[string]any {
	return func(t *rapid.T) map[string]any {
		all := []string{"a", "b", "c", "n"}
		fields := rapid.SliceOfN(rapid.SampledFrom(all), 1, 3).Draw(t, "fields")
		for range all {
			for _, config := range configs {
				if config.Granularity == handler.WholeRecord {
					fields = all
				}
				for _, group := range config.Groups {
					group = strings.Split(strings.ReplaceAll(strings.Join(group, ","), "n.x", "n"), ",")
					if slices.ContainsFunc(group, func(field string) bool { return slices.Contains(fields, field) }) {
						fields = slices.Concat(fields, group)
					}
				}
			}
		}
		data := map[string]any{}
		for _, field := range slices.Compact(slices.Sorted(slices.Values(fields))) {
			data[field] = values().Draw(t, field)
			if field == "n" {
				data[field] = map[string]any{"x": data[field], "y": values().Draw(t, "y")}
			}
		}
		return data
	}
}

func hasPaths(config handler.Config) bool { return strings.Contains(fmt.Sprint(config.Groups), ".") }

// If no message has stated only a part of a group, nothing tells a migrated handler
// from one that has had the new settings from the start, whatever comes next.
func TestRegroupedHandlerIsLikeOneThatStartedSo(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(r *rapid.T) {
		from, to := drawConfigs(r)
		from.Ties = handler.Converge // under Hold, what stands in an open tie depends on the order of arrival
		migrated := newContacts(t, testenv.Memory(t), from)
		fresh := newContacts(t, testenv.Memory(t), withGranularityOf(from, to))
		migrated.reporter, fresh.reporter = r, r
		wantSame := func() {
			r.Helper()
			wantSameLines(r, "the records", migrated.records(), fresh.records())
			wantSameLines(r, "the ties", migrated.ties(), fresh.ties())
			wantSameLines(r, "history", migrated.history(), fresh.history())
		}

		earlier := drawUpdates(r, "m", from, drawWholeGroups(from, to))
		migrated.settle(earlier)
		fresh.settle(earlier)
		if migrated.migrateInPieces(r, to) {
			r.Skip("the migration has been refused for a case")
		}
		wantSame()

		later := slices.Concat(drawUpdates(r, "later", from, drawWholeGroups(to)), earlier)
		for i, m := range later {
			got, want := migrated.settle(later[i:i+1]), fresh.settle(later[i:i+1])
			// An object that was replaced as a whole has removed its other members, and a delete can outrank that.
			if !m.Deleted || !hasPaths(to) || hasPaths(from) {
				wantSameLines(r, "the verdict", got, want)
			}
		}
		wantSame()
	})
}
