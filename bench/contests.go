package main

import (
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/testing/testenv"
)

// contest compares some contestants on one workload.
type contest struct {
	title       string
	workload    workload
	storeDelay  time.Duration
	contestants []string
	ratios      []ratio
}

// ratio is one contestant's rate divided by another's.
type ratio struct{ name, ours, theirs string }

var (
	redisContest = contest{
		title:       "Redis",
		workload:    usual,
		contestants: []string{"raw", "watermill", "scripts_batched", "lastword"},
		ratios: []ratio{
			{"redis_vs_watermill", "lastword", "watermill"},
			{"redis_vs_raw", "lastword", "raw"},
		},
	}
	unsplitContest = contest{
		title:       "Redis, against one key for each table",
		workload:    usual,
		contestants: []string{"unsplit", "lastword"},
		ratios:      []ratio{{"redis_vs_unsplit", "lastword", "unsplit"}},
	}
	unsplitHotKeyContest = contest{
		title:       "One hot key, against one key for each table",
		workload:    hotKeyContest.workload,
		contestants: unsplitContest.contestants,
		ratios:      []ratio{{"hot_key_vs_unsplit", "lastword", "unsplit"}},
	}
	unsplitGrowingContest = contest{
		title:       "Tables that are being split, against one key for each",
		workload:    workload{Messages: 400_000, Keys: 40_000, Bytes: usual.Bytes, RepeatPercent: usual.RepeatPercent},
		contestants: unsplitContest.contestants,
		ratios:      []ratio{{"growing_vs_unsplit", "lastword", "unsplit"}},
	}
	kafkaContest = contest{
		title:       "Kafka (kfake) and Redis",
		workload:    usual,
		contestants: []string{"kafka_watermill", "kafka_lastword"},
		ratios:      []ratio{{"kafka_vs_watermill", "kafka_lastword", "kafka_watermill"}},
	}
	rabbitContest = contest{
		title:       "RabbitMQ and Redis",
		workload:    halfUsual,
		contestants: []string{"rabbitmq_watermill", "rabbitmq_lastword"},
		ratios:      []ratio{{"rabbitmq_vs_watermill", "rabbitmq_lastword", "rabbitmq_watermill"}},
	}
	hotKeyContest = contest{
		title:       "One hot key, on Redis",
		workload:    workload{Messages: 15_000, Keys: 1, Bytes: usual.Bytes},
		contestants: []string{"hot_released", "hot", "hot_coalesce"},
		ratios: []ratio{
			{"hot_key_vs_released", "hot", "hot_released"},
			{"hot_key_coalesce_vs_released", "hot_coalesce", "hot_released"},
		},
	}
	postgresContest = contest{
		title:    "PostgreSQL",
		workload: usualSQL,
		contestants: []string{
			"postgres", "postgres_pipelined", "lastword_postgres", "lastword_postgres_batch", "lastword_postgres_bulk",
		},
		ratios: []ratio{
			{"postgres_vs_handwritten", "lastword_postgres", "postgres"},
			{"postgres_batch_vs_handwritten", "lastword_postgres_batch", "postgres"},
			{"postgres_bulk_vs_handwritten", "lastword_postgres_bulk", "postgres"},
		},
	}
	sqliteContest = contest{
		title:       "SQLite",
		workload:    usualSQL,
		contestants: []string{"sqlite", "sqlite_batched", "lastword_sqlite_batch"},
		ratios:      []ratio{{"sqlite_batch_vs_handwritten", "lastword_sqlite_batch", "sqlite"}},
	}
	delayedRedisContest = contest{
		title:       "Redis, 1 ms away",
		workload:    halfUsual,
		storeDelay:  time.Millisecond,
		contestants: []string{"raw", "watermill", "scripts_batched", "lastword"},
		ratios: []ratio{
			{"redis_1ms_vs_watermill", "lastword", "watermill"},
			{"redis_1ms_vs_raw", "lastword", "raw"},
		},
	}
	delayedPostgresContest = contest{
		title:       "PostgreSQL, 1 ms away",
		workload:    workload{Messages: 6000, Keys: 2000, Bytes: usual.Bytes, RepeatPercent: usual.RepeatPercent},
		storeDelay:  time.Millisecond,
		contestants: []string{"postgres", "lastword_postgres", "lastword_postgres_batch"},
		ratios: []ratio{
			{"postgres_1ms_vs_handwritten", "lastword_postgres", "postgres"},
			{"postgres_batch_1ms_vs_handwritten", "lastword_postgres_batch", "postgres"},
		},
	}
)

// run gives each contestant a trial in every round, starting with another each time.
func (c contest) run(h *harness) {
	names := slices.DeleteFunc(slices.Clone(c.contestants), h.leavesOut)
	if len(names) == 0 {
		return
	}
	results := map[string][]*result{}
	for round := range h.rounds {
		for i := range names {
			name := names[(round+i)%len(names)]
			r := h.runChecked(trial{Contestant: name, Workload: c.workload, storeDelay: c.storeDelay})
			results[name] = append(results[name], r)
		}
	}

	t := h.report.newTable(c.title, "Messages a second", "Consumer, µs", "Store, µs", "Broker, µs", "Allocations")
	t.isContest = true
	for _, name := range names {
		perMessage := func(total func(*result) int64) spread {
			values := figuresOf(results[name], func(r *result) float64 { return float64(total(r)) / float64(r.acknowledged) })
			return single(spreadOf(values).Median)
		}
		t.add(contestants[name].title,
			spreadOf(figuresOf(results[name], (*result).rate)),
			perMessage(func(r *result) int64 { return r.consumerCPU.Microseconds() }),
			perMessage(func(r *result) int64 { return r.storeCPU.Microseconds() }),
			perMessage(func(r *result) int64 { return r.brokerCPU.Microseconds() }),
			perMessage(func(r *result) int64 { return int64(r.Allocations) }))
	}
	for _, r := range c.ratios {
		h.report.addRatio(r.name, figuresOf(results[r.ours], (*result).rate), figuresOf(results[r.theirs], (*result).rate))
	}
}

func (h *harness) leavesOut(name string) bool {
	commit := contestants[name].commit
	switch {
	case len(h.contestants) > 0:
		return !slices.Contains(h.contestants, name)
	case commit == "":
		return false
	case h.divide > 1:
		return true // a check of today's contestants need not wait for another build
	case !testenv.HasCommit(commit):
		fmt.Fprintf(os.Stderr, "leaving out %s: this checkout lacks commit %.7s\n", name, commit)
		return true
	}
	return false
}

func figuresOf(results []*result, figure func(*result) float64) []float64 {
	figures := make([]float64, len(results))
	for i, r := range results {
		figures[i] = figure(r)
	}
	return figures
}
