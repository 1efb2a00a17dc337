package handler_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastword/lastword/bus/membus"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/dedupstore/memstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// markReadCounter counts the marks that are read outside a batch of locks.
type markReadCounter struct {
	storage.Driver
	count atomic.Int64
}

func (c *markReadCounter) Get(ctx context.Context, namespace string, refs []storage.Ref) ([][]byte, error) {
	for _, ref := range refs {
		if ref.Table == format.MarksTable {
			c.count.Add(1)
		}
	}
	return c.Driver.Get(ctx, namespace, refs)
}

func TestBusyReplicaReadsItsMarksAgainOnlyAfterALoss(t *testing.T) {
	t.Parallel()
	const burst = 100
	for _, isLost := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			primary, standby := memstore.New(), memstore.New()
			failover, switchTo := testenv.Failover(primary)
			reads := &markReadCounter{Driver: testenv.Driver(failover)}
			s, broker := newService(t, testenv.Memory(t), handler.Config{}), membus.New()
			s.before = func(_ context.Context, m *message) error {
				if m.Value == "slow" {
					time.Sleep(3 * time.Millisecond)
				}
				return nil
			}
			s.run(s.replicaOn(access.Wrap[dedupstore.Store, storage.Driver](reads)), broker.Source())
			sendAll := func(prefix string, count int, value string) {
				for i := range count {
					send(t, broker, msg(fmt.Sprint(prefix, i), fmt.Sprint(prefix, i), "A", 1, value))
				}
				synctest.Wait()
			}

			// No time passes, so no checkpoint comes between the burst and the failover.
			sendAll("first", 1, "x")
			testenv.CopyState(t, primary, standby, name)
			sendAll("burst", burst, "x")
			current := primary
			if isLost {
				current = standby
				switchTo(standby)
			}
			for i := range 10 {
				sendAll(fmt.Sprint("later", i), 1, "slow")
				time.Sleep(2 * time.Millisecond)
			}
			testenv.Must(t, broker.Wait(t.Context(), name))

			if count := reads.count.Load(); (count >= burst) != isLost {
				t.Errorf("%d marks were read again; lost: %t", count, isLost)
			}
			ns, err := state.Find(t.Context(), testenv.Driver(current), name)
			testenv.Must(t, err)
			for i := range burst {
				if mark, err := ns.Mark(t.Context(), fmt.Sprint("burst", i)); err != nil || mark.Verdict == "" {
					t.Fatalf("message %d is acknowledged, and the store has no mark of it: %v", i, err)
				}
			}
		})
	}
}
