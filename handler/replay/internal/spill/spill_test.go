package spill_test

import (
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/lastword/lastword/handler/replay/internal/spill"
	"github.com/lastword/lastword/internal/testing/testenv"
)

func TestMapAgreesWithOneInMemory(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	random := rand.New(rand.NewPCG(1, 1))
	randomKey := func() string { return strings.TrimPrefix(strconv.Itoa(random.IntN(2000)), "0") } // or none
	m := spill.Map{Memory: 16 << 10}
	for _, steps := range []int{0, 20, 5000, 300} {
		want := map[string]string{}
		for step := range steps {
			key := randomKey()
			want[key] = strings.Repeat(strconv.Itoa(step), []int{0, 1, 3, 20, 1500}[random.IntN(5)])
			testenv.Must(t, m.Set(key, []byte(want[key])))

			key = randomKey()
			wantValue, wantFound := want[key]
			got, found, err := m.Get(key)
			if string(got) != wantValue || found != wantFound || err != nil {
				t.Fatalf("step %d: key %q has %.20q, %v, %v; want %.20q", step, key, got, found, err, wantValue)
			}
		}
		var keys []string
		for entry, err := range m.All() {
			testenv.Must(t, err)
			keys = append(keys, entry.Key)
			if string(entry.Value) != want[entry.Key] {
				t.Fatalf("key %q is listed with %.20q, want %.20q", entry.Key, entry.Value, want[entry.Key])
			}
		}
		if !slices.Equal(keys, slices.Sorted(maps.Keys(want))) {
			t.Fatalf("%d keys are listed, or out of order; want %d", len(keys), len(want))
		}
		m.Clear()
	}
	if left, err := os.ReadDir(dir); len(left) > 0 || err != nil {
		t.Errorf("it has left %v, %v", left, err)
	}
}

func TestAllHoldsOneValueAtATime(t *testing.T) {
	const entries, valueBytes = 64, 256 << 10
	t.Setenv("TMPDIR", t.TempDir())
	m := spill.Map{Memory: 1} // so that each entry is a run
	defer m.Clear()
	for i := range entries {
		testenv.Must(t, m.Set(strconv.Itoa(i), make([]byte, valueBytes)))
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for _, err := range m.All() {
		testenv.Must(t, err)
		break
	}
	runtime.ReadMemStats(&after)
	if took := after.TotalAlloc - before.TotalAlloc; took > entries*valueBytes/2 {
		t.Errorf("the first entry took %d bytes", took)
	}
}

func TestMapNeedsFilesOnlyWhenItIsLarge(t *testing.T) {
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "absent"))
	m := spill.Map{Memory: 1000}
	defer m.Clear()
	testenv.Must(t, m.Set("small", nil))
	if err := m.Set("large", make([]byte, 1000)); !errors.Is(err, spill.ErrTempFile) {
		t.Errorf("got %v", err)
	}
}
