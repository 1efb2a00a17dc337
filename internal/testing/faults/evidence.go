//go:build unix

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// audit adds to c.findings what the evidence shows of each service.
func (c *campaign) audit() {
	for _, l := range c.losses {
		c.updates = append(c.updates, l.probes...)
	}
	c.broker.audit()
	shared := c.readSharedEvidence()
	for i := range services {
		s := &services[i]
		e := shared
		e.losses = slices.DeleteFunc(slices.Clone(c.losses), func(l loss) bool { return l.store != s.store })
		e.recoveries = c.recoveries[s.name]
		e.verdicts = c.readVerdicts(s)
		e.cases = c.readCases(s)
		if s.transactional {
			e.table, e.effects = c.readDatabase(s)
		} else {
			e.table, e.effects = c.readTarget(s)
		}
		c.findings.check(s, c.updates, &e)
		c.logf("%s: %d marks, %d effects, %d records, %d cases",
			s.name, len(e.verdicts), len(e.effects), len(e.table), len(e.cases))
	}
}

// readSharedEvidence reads the part that is the same for every service.
func (c *campaign) readSharedEvidence() evidence {
	e := evidence{killed: map[int]bool{}, announced: map[string]bool{}, receipts: map[int]bool{}}
	for _, slot := range c.slots {
		for _, number := range slot.killed {
			e.killed[number] = true
		}
	}
	var err error
	dir := journalDir(c.dir)
	e.uncommitted, err = readUncommitted(dir.uncommitted())
	testenv.Must(c.t, err)
	e.committed, err = readCommits(dir.commits())
	testenv.Must(c.t, err)
	e.repairs, err = readRepairs(dir.repairs())
	testenv.Must(c.t, err)

	c.broker.readAnnouncements(func(body []byte) error {
		var a bus.Announcement
		err := json.Unmarshal(body, &a)
		e.announced[a.Case] = true
		return err
	})
	c.broker.readReceipts(func(body []byte) error {
		number, err := strconv.Atoi(string(body))
		e.receipts[number] = true
		return err
	})
	return e
}

// storedCheckpoints returns that of each shard, or one that is zero if the store does not answer.
func (c *campaign) storedCheckpoints(s *service) (checkpoints []checkpoint.Checkpoint) {
	shards, err := state.FindShards(c.t.Context(), testenv.Driver(c.stores[s.store]), s.name)
	if err != nil {
		return []checkpoint.Checkpoint{{}}
	}
	for _, ns := range shards {
		stored, _ := ns.CheckpointState(c.t.Context(), c.rereader.checkpointName(s))
		checkpoints = append(checkpoints, stored.Latest)
	}
	return checkpoints
}

// storedWork counts the messages that wait for a retry, and one for each outbox that is not empty.
// It is not zero if the store does not answer, or a shard keeps messages for another.
func (c *campaign) storedWork(s *service) (work int) {
	ctx := c.t.Context()
	shards, err := state.FindShards(ctx, testenv.Driver(c.stores[s.store]), s.name)
	if err != nil {
		return 1
	}
	if shards.CheckNoneDiverted(ctx) != nil {
		work++
	}
	for _, ns := range shards {
		waiting, waitingErr := ns.CountWaiting(ctx, len(c.updates))
		unsent, unsentErr := ns.Unsent(ctx, "", 1)
		announcements, announcementsErr := ns.Announcements(ctx, 1)
		if errors.Join(waitingErr, unsentErr, announcementsErr) != nil {
			return 1
		}
		work += waiting + len(unsent) + len(announcements)
	}
	return work
}

// readVerdicts reads each message's mark from the shard of its key.
func (c *campaign) readVerdicts(s *service) map[int]rule.Verdict {
	shards, err := state.FindShards(c.t.Context(), testenv.Driver(c.stores[s.store]), s.name)
	testenv.Must(c.t, err)
	numbersIn := map[*state.Namespace][]int{}
	for _, u := range c.updates {
		if u.service == s {
			ns := shards.Of(keyOf(u.key), "")
			numbersIn[ns] = append(numbersIn[ns], u.number)
		}
	}

	verdicts := map[int]rule.Verdict{}
	for ns, numbers := range numbersIn {
		var ids []string
		for _, number := range numbers {
			ids = append(ids, idOf(number))
		}
		marks, err := ns.Marks(c.t.Context(), ids)
		testenv.Must(c.t, err)
		for i, mark := range marks {
			if mark.Verdict != "" {
				verdicts[numbers[i]] = mark.Verdict
			}
		}
	}
	return verdicts
}

func (c *campaign) readCases(s *service) (cases []conflicts.Summary) {
	queue := conflicts.New(c.stores[s.store])
	for _, caseState := range conflicts.States() {
		for found, err := range queue.List(c.t.Context(), conflicts.Filter{Handler: s.name, State: caseState}) {
			testenv.Must(c.t, err)
			cases = append(cases, found.Summary)
		}
	}
	return cases
}

func (c *campaign) readTarget(s *service) (table map[string]int, effects []effect) {
	client := c.target.Client()
	values, err := client.HGetAll(c.t.Context(), s.tableKey()).Result()
	testenv.Must(c.t, err)
	table = map[string]int{}
	for key, value := range values {
		table[key], err = strconv.Atoi(value)
		testenv.Must(c.t, err)
	}
	lines, err := client.LRange(c.t.Context(), s.logKey(), 0, -1).Result()
	testenv.Must(c.t, err)
	for _, line := range lines {
		var e effect
		_, err := fmt.Sscanf(line, effectFormat, &e.number, &e.key, &e.token, &e.replica)
		testenv.Must(c.t, err)
		effects = append(effects, e)
	}
	return table, effects
}

func (c *campaign) readDatabase(s *service) (table map[string]int, effects []effect) {
	pool := c.database.Pool()
	table = map[string]int{}
	var key string
	var number int

	// ForEachRow reports the errors of Query too.
	rows, _ := pool.Query(c.t.Context(), "SELECT key, value FROM records WHERE service = $1", s.name)
	_, err := pgx.ForEachRow(rows, []any{&key, &number}, func() error {
		table[key] = number
		return nil
	})
	testenv.Must(c.t, err)

	rows, _ = pool.Query(c.t.Context(), "SELECT number FROM log WHERE service = $1", s.name)
	_, err = pgx.ForEachRow(rows, []any{&number}, func() error {
		effects = append(effects, effect{number: number})
		return nil
	})
	testenv.Must(c.t, err)
	return table, effects
}
