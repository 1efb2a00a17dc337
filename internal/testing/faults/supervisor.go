//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/lastword/lastword/internal/testing/testenv"
)

// replicaSlot is where one replica process after another runs, behind the same proxy.
type replicaSlot struct {
	proxy   *proxy
	number  int // of the present replica
	process *testenv.Process
	killed  []int // the numbers of earlier ones
}

func (c *campaign) logPath(replica int) string {
	return filepath.Join(c.dir, fmt.Sprintf("replica-%d.log", replica))
}

func (c *campaign) startReplicas() {
	const replicas = 3
	for range replicas {
		slot := &replicaSlot{proxy: startProxy(c.t)}
		c.t.Cleanup(func() { slot.process.End(os.Kill) })
		c.startReplica(slot)
		c.slots = append(c.slots, slot)
	}
}

// startReplica returns once the new process handles signals.
func (c *campaign) startReplica(slot *replicaSlot) {
	c.replicasStarted++
	slot.number = c.replicasStarted
	settings, err := json.Marshal(replica{
		Number:        slot.number,
		Proxy:         slot.proxy.address,
		BrokerName:    c.brokerName,
		Shards:        c.shards,
		BrokerAddress: c.broker.address(),
		Postgres:      c.database.URL(),
		Target:        c.target.Addr(),
		Cluster:       c.cluster.Options().Addrs,
		Sentinels:     c.sentinel.Options().SentinelAddrs,
		JournalDir:    journalDir(c.dir),
	})
	testenv.Must(c.t, err)
	program, err := os.Executable()
	testenv.Must(c.t, err)

	cmd := exec.Command(program)
	cmd.Env = append(os.Environ(), replicaVariable+"="+string(settings))
	logPath := c.logPath(slot.number)
	slot.process = testenv.Launch(c.t, cmd, logPath, func() bool {
		log, err := os.Stat(logPath)
		return err == nil && log.Size() > 0
	})
}

// stopReplica records a finding if the replica had already exited, or does not exit cleanly on SIGTERM.
func (c *campaign) stopReplica(slot *replicaSlot, signal syscall.Signal) {
	c.checkRunning(slot)
	slot.process.End(signal)
	if code, _ := slot.process.ExitCode(); signal == syscall.SIGTERM && code != exitOK {
		c.reportExit(slot, code)
	}
}

// evictReplica asks a replica to stop, and kills it if that takes long, as an orchestrator does.
// It need not exit cleanly, since its servers may be down.
func (c *campaign) evictReplica(slot *replicaSlot) {
	c.checkRunning(slot)
	slot.process.Signal(syscall.SIGTERM)
	deadline := time.Now().Add(lease)
	testenv.Eventually(c.t, "a replica has had its time to stop", func() bool {
		_, exited := slot.process.ExitCode()
		return exited || time.Now().After(deadline)
	})
	slot.process.End(syscall.SIGKILL)
}

func (c *campaign) checkRunning(slot *replicaSlot) {
	if code, exited := slot.process.ExitCode(); exited {
		c.reportExit(slot, code)
	}
}

func (c *campaign) reportExit(slot *replicaSlot, code int) {
	c.findings.add(&c.findings.other, "replica %d ended with status %d: see %s",
		slot.number, code, c.logPath(slot.number))
}
