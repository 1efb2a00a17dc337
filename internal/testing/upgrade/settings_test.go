//go:build unix

package upgrade

import (
	"strings"
	"syscall"

	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// dropDataBesideReleased has the release meet records that have only a digest. It must not take them to be empty.
func dropDataBesideReleased(d *deployment, released, current programs) {
	old := d.start(released)
	d.publish()
	d.awaitAcknowledged()
	d.start(current, `{"DigestOnly": true}`)
	old.awaitStop(dedupstore.ErrVersion)
	d.publish()
	d.awaitAcknowledged()

	d.fails(current, "only a digest", "export", "--handler", "contacts")
	d.fails(released, dedupstore.ErrVersion.Error(), "export", "--handler", "contacts")

	d.publishAllAgain()
	d.checkNoneRepeated(d.checkRuns(current))
}

// migrateBesideReleased has a replica of the release that works on while migrate sees it, and is then paused unseen.
func migrateBesideReleased(d *deployment, released, current programs) {
	migrate := []string{"migrate", "--handler", "contacts", "--group", "g=n,m"}
	old := d.start(released)
	d.publishAndAwaitHalf()
	d.command(current, append(migrate, "--dry-run")...)
	old.awaitReport()
	d.fails(current, "its service is running", append(migrate, "--yes")...)
	d.publishAllAgain()
	d.checkEachRanOnce(released)

	old.Signal(syscall.SIGSTOP)
	rows := storage.NewClient(testenv.Driver(d.store.Open()), "contacts", storage.Row{})
	testenv.Eventually(d, "the replica is overlooked", func() bool { // a last report may be on its way
		testenv.Must(d, rows.Write(d.Context(), storage.Set(format.ReplicasRef, nil))) // as after half a minute
		out, err := d.try(current, append(migrate, "--yes")...)
		if err != nil && !strings.Contains(out, "its service is running") {
			d.Fatalf("%v\n%s", err, out)
		}
		return err == nil
	})
	old.Signal(syscall.SIGCONT)
	testenv.Eventually(d, "contacts has stopped", func() bool { return strings.Contains(old.log(), "stopped: handler contacts") })
	d.start(current, `{"Groups": {"g": ["n", "m"]}}`)
	old.awaitStop(dedupstore.ErrEmptied, dedupstore.ErrVersion) // docs/format.md says why it may be the first
	d.fails(released, "identity is in format 2", "export", "--handler", "contacts")

	d.publish()
	d.publishAllAgain()
	d.checkEachRanOnce(current)
}
