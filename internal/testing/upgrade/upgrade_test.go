//go:build unix

package upgrade

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/lastword/lastword/dedupstore"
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
}

func upgradeAndRollBack(d *deployment, released, current programs) {
	old := []*replica{d.start(released), d.start(released)}
	d.publishAndAwaitHalf()
	d.command(current, "doctor", "--read-all")
	backup := filepath.Join(d.TempDir(), "contacts.backup")
	d.command(current, "backup", backup, "--handler", "contacts")

	d.publishAndAwaitHalf()
	for _, r := range old {
		r.End(syscall.SIGTERM)
	}
	d.publish()
	upgraded := []*replica{d.start(current), d.start(current)}
	d.publishAndAwaitHalf()
	d.publishAllAgain()
	for id, keys := range d.checkOutcome(current) {
		if len(keys) > 1 {
			d.Errorf("%s ran %d times", id, len(keys))
		}
	}

	for _, r := range upgraded {
		r.End(syscall.SIGTERM)
	}
	d.command(current, "reset", "--handler", "contacts", "--yes")
	d.command(released, "restore", backup)
	if records := d.command(released, "export", "--handler", "contacts"); !strings.Contains(records, `"key":"key-0"`) {
		d.Errorf("after rolling back, the release exports:\n%s", records)
	}
}

func startBesideReleased(d *deployment, released, current programs) {
	old := d.start(released)
	d.publishAndAwaitHalf()
	d.start(current)
	testenv.Eventually(d, "the released replica has stopped", func() bool {
		_, exited := old.ExitCode()
		if !exited && d.paid() == len(d.published) {
			d.publish() // an idle replica has no reason to look
		}
		return exited
	})
	if log := old.log(); strings.Count(log, "stopped: ") != 2 || !everyStopIsFor(log, dedupstore.ErrVersion) {
		d.Errorf("both of its handlers should have stopped with ErrVersion:\n%s", log)
	}

	d.publishAndAwaitHalf()
	d.publishAllAgain()
	for id, keys := range d.checkOutcome(current) {
		if len(keys) > 2 || keys[0] != keys[len(keys)-1] {
			d.Errorf("%s ran with the idempotency keys %q", id, keys)
		}
	}
}

func everyStopIsFor(log string, err error) bool {
	for line := range strings.Lines(log) {
		if strings.Contains(line, "stopped: ") && !strings.Contains(line, err.Error()) {
			return false
		}
	}
	return true
}
