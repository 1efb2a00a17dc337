//go:build linux

package main

import (
	"encoding/csv"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/lastword/lastword/internal/testing/testenv"
)

// BenchmarkTenTimesTheLog replays the incident log into an empty SQLite store, and
// then ten copies of it with keys of their own. The short run is made before and
// after the long one, since a shared machine's speed drifts.
func BenchmarkTenTimesTheLog(b *testing.B) {
	dir, log := b.TempDir(), incidentLog(b)
	once, tenTimes := copiesOf(b, log, dir, 1), copiesOf(b, log, dir, 10)
	for b.Loop() {
		replayAfresh := func(path string) (took time.Duration, megabytes float64, store string) {
			store = "sqlite:" + filepath.Join(b.TempDir(), "lastword.db")
			used := measure(b, "replay "+path+" --store "+store+incidentMapping)
			return used.took, used.memoryMB, store
		}
		before, small, _ := replayAfresh(once)
		long, large, store := replayAfresh(tenTimes)
		after, _, _ := replayAfresh(once)
		exporting := measure(b, "export --history --store "+store).memoryMB
		b.ReportMetric((before+after).Seconds()/2, "s/once")
		b.ReportMetric(2*float64(long)/float64(before+after), "times-as-long")
		b.ReportMetric(small, "MB/once")
		b.ReportMetric(large, "MB/ten-times")
		b.ReportMetric(exporting, "MB/export")
	}
}

func copiesOf(b *testing.B, log [][]string, dir string, copies int) string {
	file, err := os.Create(filepath.Join(dir, strconv.Itoa(copies)+".csv"))
	testenv.Must(b, err)
	out, key := csv.NewWriter(file), slices.Index(log[0], "number")
	testenv.Must(b, out.Write(log[0]))
	for n := range copies {
		for _, row := range log[1:] {
			row = slices.Clone(row)
			row[key] = strconv.Itoa(n) + row[key]
			testenv.Must(b, out.Write(row))
		}
	}
	out.Flush()
	testenv.Must(b, errors.Join(out.Error(), file.Close()))
	return file.Name()
}

// usage is what one run of the command line has cost.
type usage struct {
	took, cpu           time.Duration
	memoryMB, writtenMB float64
}

// blockBytes is the unit of syscall.Rusage.Oublock.
const blockBytes = 512

func measure(b *testing.B, args string) (used usage) {
	cmd, began, done := exec.Command(binary, splitArgs(args)...), time.Now(), make(chan error, 1)
	testenv.Must(b, cmd.Start())
	go func() { done <- cmd.Wait() }()
	for {
		select {
		case err := <-done:
			testenv.Must(b, err)
			used.took = time.Since(began)
			used.cpu = cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
			used.writtenMB = float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Oublock) * blockBytes / 1e6
			return used
		case <-time.After(20 * time.Millisecond):
			used.memoryMB = max(used.memoryMB, float64(testenv.PeakMemory(cmd.Process.Pid))/1e6)
		}
	}
}
