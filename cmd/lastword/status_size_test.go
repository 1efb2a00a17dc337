package main

import (
	"fmt"
	"testing"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

func TestStatusShowsSizeAndGrowth(t *testing.T) {
	t.Parallel()
	testenv.EachDurableStore(t, func(t *testing.T, backend testenv.Backend) {
		s := newShell(t, backend.Address)
		lines := []string{"k,at"}
		for i := range 200 {
			lines = append(lines, fmt.Sprintf("k%d,1600000000", i))
		}
		s.write("rows.csv", lines...)
		s.run(exitDone, "replay rows.csv --key k --time at --shards 2")

		// The replay has stored each shard's size. Make it seem that they were empty two days ago.
		shards, err := state.FindShards(t.Context(), testenv.Driver(backend.Open()), "records")
		testenv.Must(t, err)
		for _, ns := range shards {
			row, err := ns.Rows.Get(t.Context(), format.SizesRef)
			if err != nil || row.Value == nil {
				t.Fatalf("shard %d has no sample of its size: %v", ns.Shard, err)
			}
			samples := format.EncodeSizes([]format.SizeSample{{At: time.Now().Add(-48 * time.Hour)}})
			testenv.Must(t, ns.Rows.Write(t.Context(), storage.Set(format.SizesRef, samples)))
		}

		s.says(exitDone, "status", " kB, growing by ", " kB a day over the last 2 days")
		out, _ := s.run(exitDone, "status --json")
		got := decodeLines[statusLine](t, out)[0]
		if got.Bytes < 20_000 || got.BytesPerDay == nil || *got.BytesPerDay > got.Bytes/2 || *got.BytesPerDay < got.Bytes/3 {
			t.Errorf("status printed %s", out)
		}
	})
}

func TestFormatBytes(t *testing.T) {
	for bytes, want := range map[int64]string{0: "0 B", 999: "999 B", 999_600: "1 MB", 1_234_567_890: "1.23 GB"} {
		if got := formatBytes(bytes); got != want {
			t.Errorf("%d bytes are %q, want %q", bytes, got, want)
		}
	}
}
