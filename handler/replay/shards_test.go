package replay_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/dedupstore/memstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/replay"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// replayMixture loads seeded snapshots and updates out of order, each after a dry run, and returns all that it is told.
func replayMixture(t *testing.T, store *dedupstore.Store, seed uint64, config handler.Config) (said []string) {
	dice := rand.New(rand.NewPCG(seed, 0))
	run := func(from replay.Input, options replay.Options) {
		for _, options.DryRun = range []bool{true, false} {
			summary, err := replay.Run(t.Context(), from, into(t, store, config), options)
			testenv.Must(t, err)
			said = append(said, fmt.Sprint(summary.Verdicts, summary.Deleted, summary.Notes))
		}
	}
	snapshot := func(partition string, second int64, rows string) {
		options := mapped
		options.Snapshot = &replay.Snapshot{Partition: partition, At: time.Unix(second, 0)}
		run(file(t, rows), options)
	}
	snapshot("left", 1, numberedRows(6))
	snapshot("left", 3, numberedRows(1))
	snapshot("joined", 2, numberedRows(6)) // which withdraws the deletes of the one before

	for _, second := range dice.Perm(8) {
		rows := "sku,at,price\n"
		for _, key := range dice.Perm(12)[:1+dice.IntN(10)] {
			rows += fmt.Sprintf("k%d,%d,%d\n", key, 1000+second, dice.IntN(3))
		}
		options := mapped
		if partition := dice.IntN(3); partition > 0 {
			options.Snapshot = &replay.Snapshot{Partition: fmt.Sprint(partition), At: time.Unix(int64(1000+second), 0)}
		}
		run(file(t, rows), options)
	}
	for _, options := range []replay.ExportOptions{{Tombstones: true}, {History: true}, {AsOf: time.Unix(1004, 0), CSV: true}} {
		said = append(said, export(t, store, options))
	}
	run(file(t, export(t, store, replay.ExportOptions{History: true})), replay.Options{})
	return said
}

func TestShardsChangeNoReplayAndNoExport(t *testing.T) {
	t.Parallel()
	compare := func(t *testing.T, store *dedupstore.Store, seed uint64) {
		config := handler.Config{History: true, Granularity: []handler.Granularity{handler.WholeRecord, handler.PerField}[seed%2]}
		want := replayMixture(t, memstore.New(), seed, config)
		config.Shards = 3
		if got := replayMixture(t, store, seed, config); !slices.Equal(got, want) {
			t.Errorf("seed %d: got\n%s\nwant\n%s", seed, strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
	}
	for seed := range uint64(2) {
		compare(t, memstore.New(), seed)
	}
	testenv.EachDurableStore(t, func(t *testing.T, backend testenv.Backend) { compare(t, backend.Open(), 7) })
}

func numberedRows(count int) string {
	var rows strings.Builder
	rows.WriteString("sku,at\n")
	for n := range count {
		fmt.Fprintf(&rows, "k%04d,1000\n", n)
	}
	return rows.String()
}

func TestAReplayStartsAgainForAShardThatHasLostItsRows(t *testing.T) {
	synctest.Test(t, startsAgainAfterALoss)
}

func startsAgainAfterALoss(t *testing.T) {
	const rows = 30
	store, config, input := memstore.New(), handler.Config{Shards: 3}, file(t, numberedRows(rows))
	interrupt := func() {
		options, reports := mapped, 0
		options.Rate = 20 // so that the rows are reported in several goes
		options.Report = func([]replay.RowResult) error {
			if reports++; reports > 1 {
				return errors.ErrUnsupported
			}
			return nil
		}
		if _, err := replay.Run(t.Context(), input, into(t, store, config), options); !errors.Is(err, errors.ErrUnsupported) {
			t.Fatalf("it was not interrupted: %v", err)
		}
	}
	interrupt()
	summary, err := replay.Run(t.Context(), input, into(t, store, config), mapped)
	if err != nil || summary.Resumed == 0 {
		t.Fatalf("with nothing lost: %+v, %v", summary, err)
	}

	interrupt()
	testenv.Must(t, testenv.Driver(store).Drop(t.Context(), storage.ShardNamespace("records", 2, 3), format.Tables()))
	if _, err := replay.Run(t.Context(), input, into(t, store, config), mapped); !errors.Is(err, dedupstore.ErrBehind) {
		t.Fatalf("before the loss is accepted: %v", err)
	}
	_, err = admin.Recover(t.Context(), store, "records")
	testenv.Must(t, err)
	summary, err = replay.Run(t.Context(), input, into(t, store, config), mapped)
	if err != nil || summary.Resumed > 0 || len(records(t, store)) != rows {
		t.Errorf("after the loss: %+v, %v", summary, err)
	}
}

func TestRecordsStopAtAShardThatGoesDown(t *testing.T) {
	t.Parallel()
	store := memstore.New()
	const rows = 4 * storage.PageSize // so that each shard has a second page
	wantRun(t, file(t, numberedRows(rows)), into(t, store, handler.Config{Shards: 3}), mapped, verdicts{handler.Applied: rows})
	var isDown atomic.Bool
	failing := testenv.FailingWhen(store, func(namespace string) error {
		if isDown.Load() && strings.HasSuffix(namespace, "1of3") {
			return errors.New("connection refused")
		}
		return nil
	})
	read := 0
	for m, err := range replay.Records(t.Context(), failing, "records") {
		if err != nil && strings.Contains(err.Error(), "shard 1 of 3") {
			return
		}
		if m.Key != fmt.Sprintf("k%04d", read) {
			t.Fatalf("record %d is %q, %v", read, m.Key, err)
		}
		read++
		isDown.Store(true)
	}
	t.Errorf("it read %d records, and gave no error", read)
}
