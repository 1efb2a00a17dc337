package handler_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

const sweeperVariable = "LASTWORD_TEST_SWEEPER"

func TestSweepingSurvivesBeingKilled(t *testing.T) {
	config := retaining(handler.Config{History: true})
	if arguments := os.Getenv(sweeperVariable); arguments != "" {
		sweepUntilKilled(t, config, arguments)
	}
	if testing.Short() {
		t.Skip("it starts processes")
	}
	t.Parallel()
	testenv.EachDurableStore(t, func(t *testing.T, backend testenv.Backend) {
		const keys = 6
		a := newAging(t, backend, config)
		a.upkeep() // which announces the sweep, as Maintain does well before the first
		random := rand.New(rand.NewPCG(1, 2))
		for kill := range 4 {
			key := func(i int) string { return fmt.Sprint(kill, " ", i) }
			start := kill * 2 * keptFor
			a.second.Store(int64(start))
			for i := range keys {
				a.send(msg("made "+key(i), key(i), "A", start, strings.Repeat("x", 20_000)), handler.Applied)
				a.send(msg("gone "+key(i), key(i), "A", start+2, "delete"), handler.Applied)
			}

			cmd := exec.Command(os.Args[0], "-test.run=^TestSweepingSurvivesBeingKilled$")
			arguments := fmt.Sprintf("%s %d %d", backend.Address, start+keptFor+3, 3+2*kill+random.IntN(2))
			cmd.Env = append(os.Environ(), sweeperVariable+"="+arguments)
			testenv.EndWithTests(cmd, syscall.SIGKILL)
			if output, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != -1 {
				t.Fatalf("the sweeper was not killed: %s", output)
			}
			for i := range keys {
				a.send(msg("old "+key(i), key(i), "A", start+1, "back"), handler.Stale)
			}
		}
		testenv.Eventually(t, "the rest is swept", func() bool {
			a.upkeepAt(100 * keptFor)
			return len(a.storedByTable()["records"]) == 0
		})
		a.wantNoRecordRows()
	})
}

// sweepUntilKilled is a process of its own. It kills itself once the store has carried out some number of batches.
func sweepUntilKilled(t *testing.T, config handler.Config, arguments string) {
	var address string
	var second int64
	var batchesLeft atomic.Int64
	var batches int64
	_, err := fmt.Sscan(arguments, &address, &second, &batches)
	testenv.Must(t, err)
	batchesLeft.Store(batches)

	store, _ := openStoreAt(address)
	store = testenv.Intercept(store, func(ctx context.Context, b *storage.Batch, send testenv.Exchange) (*storage.Reply, error) {
		reply, err := send(ctx, b)
		if batchesLeft.Add(-1) == 0 {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			select {}
		}
		return reply, err
	})
	config.Lease = 300 * time.Millisecond // for the parent to wait out
	a := newAging(t, testenv.Backend{Open: func() *dedupstore.Store { return store }}, config)
	a.second.Store(second)
	for { // after an error too
		_ = handler.Upkeep(t.Context(), a.h, senderFunc(func(context.Context, bus.Envelope) error { return nil }))
	}
}
