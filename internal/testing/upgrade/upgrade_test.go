//go:build unix

package upgrade

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/engine"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// programs are those of one version of Lastword.
type programs struct{ service, lastword string }

func build(t *testing.T, source string) programs {
	dir := t.TempDir()
	cmd := testenv.Go(t, "-C", source, "build", "-o", dir, "./internal/testing/upgrade/testdata/service", "./cmd/lastword")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return programs{filepath.Join(dir, "service"), filepath.Join(dir, "lastword")}
}

func TestUpgrade(t *testing.T) {
	source := testenv.SourceAt(t, testenv.Released)
	testenv.Must(t, os.CopyFS(filepath.Join(source, "internal/testing/upgrade/testdata"), os.DirFS("testdata")))
	released, current := build(t, source), build(t, testenv.Root())

	t.Run("as the changelog says", func(t *testing.T) {
		t.Parallel()
		testenv.EachDurableStore(t, func(t *testing.T, store testenv.Backend) {
			upgradeAndRollBack(newDeployment(t, store), released, current)
		})
	})
	t.Run("beside a replica that nobody stopped", func(t *testing.T) {
		t.Parallel()
		testenv.EachDurableStore(t, func(t *testing.T, store testenv.Backend) {
			startBesideReleased(newDeployment(t, store), released, current)
		})
	})
	t.Run("with backups still taken by the release", func(t *testing.T) {
		t.Parallel()
		restoreBackupOfReleased(newDeployment(t, testenv.SQLite(t)), released, current)
	})
	t.Run("to DigestOnly", func(t *testing.T) {
		t.Parallel()
		dropDataBesideReleased(newDeployment(t, testenv.SQLite(t)), released, current)
	})
	t.Run("with a migration", func(t *testing.T) {
		t.Parallel()
		migrateBesideReleased(newDeployment(t, testenv.StartRedis(t).Backend()), released, current)
	})
	t.Run("through the conversion to pages", func(t *testing.T) {
		t.Parallel()
		server := testenv.StartRedis(t)
		convertBesideReleased(newDeployment(t, server.Backend()), server, released, current)
	})
}

func upgradeAndRollBack(d *deployment, released, current programs) {
	old := []*replica{d.start(released), d.start(released)}
	d.publishAndAwaitHalf()
	d.command(current, "doctor", "--read-all")
	backup := d.backUp(current)

	d.publishAndAwaitHalf()
	for _, r := range old {
		r.End(syscall.SIGTERM)
	}
	d.publish()
	upgraded := []*replica{d.start(current), d.start(current)}
	d.publishAndAwaitHalf()
	d.publishAllAgain()
	d.checkEachRanOnce(current)

	for _, r := range upgraded {
		r.End(syscall.SIGTERM)
	}
	d.rollBack(backup, released, current)
}

func startBesideReleased(d *deployment, released, current programs) {
	old := d.start(released)
	d.publishAndAwaitHalf()
	old.awaitReport()
	d.command(current, "rename", "people", "--handler", "contacts")
	d.publishAndAwaitHalf()
	d.command(current, "rename", "contacts", "--handler", "people")

	upgraded := d.start(current, fmt.Sprintf(`{"RecordRetention": %d}`, recordRetention))
	old.awaitStop(dedupstore.ErrVersion)
	d.publishAndAwaitHalf()
	d.publishAllAgain()
	for id, keys := range d.checkOutcome(current) {
		if len(keys) > 2 || keys[0] != keys[len(keys)-1] {
			d.Errorf("%s ran with the idempotency keys %q", id, keys)
		}
	}

	d.sweepRecords()
	d.fails(released, "identity is in format 2", "export", "--handler", "contacts")
	d.publishAllAgain()
	if log := upgraded.log(); strings.Contains(log, "stopped: ") {
		d.Errorf("the sweep has stopped a new replica:\n%s", log)
	}
}

// restoreBackupOfReleased has a file that would lack any waiting messages, so its checkpoint must not be believed.
func restoreBackupOfReleased(d *deployment, released, current programs) {
	old := d.start(released)
	d.publish()
	d.awaitAcknowledged()
	old.End(syscall.SIGTERM)
	upgraded := d.start(current)
	d.publish()
	d.awaitAcknowledged()
	upgraded.End(syscall.SIGTERM)

	backup := d.backUp(released)
	d.command(current, "reset", "--handler", "contacts", "--yes")
	d.command(current, "restore", backup)
	restored := d.start(current)
	testenv.Eventually(d, "the whole stream is read again", func() bool {
		return strings.Contains(restored.log(), fmt.Sprintf("messages 1 to %d", len(d.published)))
	})
	d.publish()
	d.awaitAcknowledged()
	d.checkOutcome(current)
}

const recordRetention = 24 * time.Hour

// sweepRecords does to contacts what a replica will do when all of its records are old.
func (d *deployment) sweepRecords() {
	nothing := func(context.Context, *handler.Message[[]byte]) error { return nil }
	h := testenv.NewHandler(d, "contacts", d.store, nothing, handler.Config{RecordRetention: recordRetention})
	later := *access.Unwrap(h).Config()
	later.Clock = func() time.Time { return time.Now().Add(2 * recordRetention) }
	testenv.Eventually(d, "records have been swept", func() bool { // the running replica may hold the sweep's lock
		testenv.Must(d, engine.New(later).Upkeep(d.Context(), nil))
		counts, err := later.Driver.Count(d.Context(), "contacts", []storage.Span{{Table: format.RecordsTable}})
		testenv.Must(d, err)
		return counts[0] < keyCount
	})
}
