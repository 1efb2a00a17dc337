//go:build linux

package main

import (
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/membus"
	"github.com/lastword/lastword/dedupstore/sqlitestore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/replay"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// BenchmarkTenTimesRandomKeys replays rows whose IDs are random UUIDs into an empty SQLite store,
// and then ten times as many, for each kind of key and each way of replaying. TMPDIR must be on a disk.
func BenchmarkTenTimesRandomKeys(b *testing.B) {
	for _, keys := range []struct {
		name string
		rows int
		next func() string
	}{
		{"uuid", 100_000, uuid.NewString},
		{"hot", 100_000, func() string { return strconv.Itoa(rand.N(10)) }},
		{"long", 50_000, func() string { return randomText(216) }},
		{"prefix", 50_000, func() string { return strings.Repeat("p", 180) + uuid.NewString() }},
		{"longest", 10_000, func() string { return randomText(1024) }}, // a million would fill 19 GB
	} {
		b.Run(keys.name, func(b *testing.B) {
			once, tenTimes := randomRows(b, keys.rows, keys.next), randomRows(b, 10*keys.rows, keys.next)
			b.Run("real", func(b *testing.B) { compareReplays(b, once, tenTimes, replayAlone) })
			b.Run("dry", func(b *testing.B) { compareReplays(b, once, tenTimes, replayDry) })
			b.Run("idle", func(b *testing.B) { compareReplays(b, once, tenTimes, replayBesideIdleConsumer) })
			b.Run("code", func(b *testing.B) { compareReplays(b, once, tenTimes, replayThroughCode) })
		})
	}
}

func compareReplays(b *testing.B, once, tenTimes string, run func(b *testing.B, input, store string) usage) {
	afresh := func(input string) usage { return run(b, input, filepath.Join(b.TempDir(), "lastword.db")) }
	for b.Loop() {
		before, long, after := afresh(once), afresh(tenTimes), afresh(once)
		b.ReportMetric((before.took+after.took).Seconds()/2, "s/once")
		b.ReportMetric(2*float64(long.took)/float64(before.took+after.took), "times-as-long")
		b.ReportMetric(2*float64(long.cpu)/float64(before.cpu+after.cpu), "times-the-CPU")
		b.ReportMetric(before.writtenMB, "MB-written/once")
		b.ReportMetric(long.writtenMB, "MB-written/ten-times")
		if long.memoryMB > 0 {
			b.ReportMetric(before.memoryMB, "MB/once")
			b.ReportMetric(long.memoryMB, "MB/ten-times")
		}
	}
}

const replayRandomRows = "replay --id id --key key --time at "

func replayAlone(b *testing.B, input, store string) usage {
	return measure(b, replayRandomRows+input+" --store sqlite:"+store)
}

func replayDry(b *testing.B, input, store string) usage {
	return measure(b, replayRandomRows+input+" --dry-run --store sqlite:"+store)
}

func replayBesideIdleConsumer(b *testing.B, input, path string) usage {
	store, err := sqlitestore.Open(b.Context(), path)
	testenv.Must(b, err)
	defer func() { testenv.Must(b, store.Close()) }()
	h, err := handler.NewRecordKeeper("records", store, handler.Config{History: true, Logger: testenv.Quiet})
	testenv.Must(b, err)
	stop := testenv.Background(b, func(ctx context.Context) error { return h.Run(ctx, membus.New().Source("in")) })
	defer func() { testenv.Must(b, stop()) }()
	testenv.Eventually(b, "the consumer runs", func() bool { return h.Health(b.Context()) == nil })
	return replayAlone(b, input, path)
}

// replayThroughCode runs in this process, and so cannot tell its memory.
func replayThroughCode(b *testing.B, input, path string) usage {
	store, err := sqlitestore.Open(b.Context(), path)
	testenv.Must(b, err)
	defer func() { testenv.Must(b, store.Close()) }()
	doNothing := func(context.Context, *handler.Message[json.RawMessage]) error { return nil }
	h, err := handler.New("records", store, doNothing, handler.Config{Logger: testenv.Quiet})
	testenv.Must(b, err)

	var before, after syscall.Rusage
	testenv.Must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &before))
	began := time.Now()
	options := replay.Options{Fields: bus.Fields{ID: "id", Key: "key", Time: "at"}}
	_, err = replay.Run(b.Context(), replay.Files(input), replay.Into(h), options)
	testenv.Must(b, errors.Join(err, syscall.Getrusage(syscall.RUSAGE_SELF, &after)))
	return usage{
		took:      time.Since(began),
		cpu:       time.Duration(after.Utime.Nano() + after.Stime.Nano() - before.Utime.Nano() - before.Stime.Nano()),
		writtenMB: float64(after.Oublock-before.Oublock) * blockBytes / 1e6,
	}
}

func randomText(length int) string {
	text := make([]byte, length)
	for i := range text {
		text[i] = 'a' + rand.N[byte](26)
	}
	return string(text)
}

func randomRows(b *testing.B, count int, nextKey func() string) string {
	file, err := os.Create(filepath.Join(b.TempDir(), "rows.csv"))
	testenv.Must(b, err)
	out := csv.NewWriter(file)
	testenv.Must(b, out.Write([]string{"id", "key", "at", "name"}))
	for i := range count {
		row := []string{uuid.NewString(), nextKey(), strconv.Itoa(1600000000 + i), "name " + strconv.Itoa(i)}
		testenv.Must(b, out.Write(row))
	}
	out.Flush()
	testenv.Must(b, errors.Join(out.Error(), file.Close()))
	return file.Name()
}
