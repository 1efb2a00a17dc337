//go:build unix

package upgrade

import (
	"syscall"
	"time"

	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// setSilence changes when the store last noticed a batch of the release: see the store's inventory.lua.
const setSilence = `
local inventory = redis.call('HGET', KEYS[1], '')
if string.sub(inventory, 9, 9) == 'i' then
  local at = (redis.call('TIME')[1] - ARGV[1]) * 1000000
  redis.call('HSET', KEYS[1], '', string.sub(inventory, 1, 9) .. struct.pack('>d', at) .. string.sub(inventory, 18))
end
return 0`

// convertAfter does the conversion to pages that is due once the release has been silent for some time.
// It reports whether that has converted every handler.
func (d *deployment) convertAfter(server *testenv.Redis, silence time.Duration) bool {
	ctx, driver := d.Context(), testenv.Driver(d.store.Open())
	isConverted := true
	for _, name := range d.handlers {
		keyspace := "lastword:{" + name + "}:"
		_, err := storage.NewClient(driver, name, storage.Row{}).Exchange(ctx, &storage.Batch{})
		testenv.Must(d, err)
		testenv.Must(d, server.Client().Eval(ctx, setSilence, []string{keyspace + "locks"}, silence.Seconds()).Err())
		for more := true; more; {
			more, err = driver.Sweep(ctx, name, format.MarksTable, time.Unix(0, 0), 1)
			testenv.Must(d, err)
		}
		header, err := server.Do("HEXISTS", keyspace+"marks", "\x00\xffpage\xff\x00").Bool()
		testenv.Must(d, err)
		isConverted = isConverted && header
	}
	return isConverted
}

// convertBesideReleased has two replicas of the release that are paused: one briefly, and one through the conversion.
func convertBesideReleased(d *deployment, server *testenv.Redis, released, current programs) {
	brief, long := d.start(released), d.start(released)
	d.publishAndAwaitHalf()
	d.publishAllAgain()
	brief.awaitReport()
	long.awaitReport()
	backup := d.backUp(current)
	brief.Signal(syscall.SIGSTOP)
	long.Signal(syscall.SIGSTOP)
	upgraded := d.start(current)

	if d.convertAfter(server, 10*time.Minute) {
		d.Error("the tables have been converted after ten minutes")
	}
	brief.Signal(syscall.SIGCONT)
	brief.awaitStop(dedupstore.ErrVersion)

	testenv.Eventually(d, "the tables are converted", func() bool { return d.convertAfter(server, 2*time.Hour) })
	long.Signal(syscall.SIGCONT)
	long.awaitStop(dedupstore.ErrEmptied, dedupstore.ErrVersion) // docs/format.md says why it may be the first

	// That error advises a restore or a restart, and neither does any harm.
	d.fails(released, dedupstore.ErrVersion.Error(), "restore", backup)
	log, err := d.service(released).CombinedOutput()
	testenv.Must(d, err)
	d.checkStopped(string(log), dedupstore.ErrVersion)

	d.publishAndAwaitHalf()
	d.publishAllAgain()
	d.checkEachRanOnce(current)
	upgraded.End(syscall.SIGTERM)
	d.rollBack(backup, released, current)
}
