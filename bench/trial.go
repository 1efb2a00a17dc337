package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/lastword/lastword/internal/testing/testenv"
)

// trialVariable has a consumer's trial, as JSON. The released benchmark reads the same name.
const trialVariable = "LASTWORD_BENCH_HEAT"

// trial is one contestant's run over one workload. Its exported fields reach the consumer.
type trial struct {
	Contestant string
	Workload   workload

	// These change the handler.
	Takes            time.Duration // on every message, or on one in SlowEvery
	SlowEvery        int
	FailsOncePercent int
	Once             bool
	Decodes          bool
	Concurrency      int
	RecordsTimes     bool

	CutAfter time.Duration // whether or not it has finished

	// The harness fills these in.
	Consumer      string // its durable name, group or queue
	BrokerAddress string `json:"NATS"` // the name that the released benchmark reads
	Store         string
	Profile       string // the path of its profiles, without their extensions

	replicas   int
	storeDelay time.Duration         // added to each round trip
	keepStore  bool                  // as the last trial left it, which must be Redis
	publish    func(*testenv.Stream) // in place of preloading
}

// result is what a trial's consumers have done between them.
type result struct {
	consumerReport
	workload     workload
	acknowledged int
	took         time.Duration

	consumerCPU, storeCPU, brokerCPU time.Duration
	nodeCPU                          [clusterSize]time.Duration // storeCPU by server
}

func (r *result) rate() float64 { return float64(r.acknowledged) / r.took.Seconds() }

// consumerProcess is the harness's end of runConsumer.
type consumerProcess struct {
	cmd     *exec.Cmd
	stdin   io.WriteCloser
	reports *json.Decoder
}

// run sets up a trial's queue and store, measures it, and checks its table if it has one.
func (h *harness) run(tr trial) *result {
	kind := contestants[tr.Contestant].store
	h.trials++
	tr.Workload = h.scaled(tr.Workload)
	tr.Consumer = fmt.Sprint("trial", h.trials)
	if h.profileDir != "" {
		tr.Profile = filepath.Join(h.profileDir, tr.Consumer+"-"+tr.Contestant)
	}

	q := h.newQueue(tr)
	defer q.remove()
	tr.BrokerAddress = q.address()
	tr.Store = h.redisAddress(kind)
	if !tr.keepStore {
		address, db := h.emptyStore(kind)
		tr.Store = address
		if db != nil {
			defer h.checkTable(tr, db)
		}
	}
	if tr.storeDelay > 0 {
		tr.Store = h.delayed(kind, tr.Store, tr.storeDelay)
	}

	return h.measure(tr, q)
}

func (h *harness) measure(tr trial, q queue) *result {
	t := h.t
	processes := make([]consumerProcess, max(tr.replicas, 1))
	for i := range processes {
		processes[i] = h.launch(tr)
	}
	r := &result{workload: tr.Workload, consumerReport: newConsumerReport(tr)}
	addCPU := func(sign time.Duration) {
		for _, p := range processes {
			r.consumerCPU += sign * testenv.CPUTime(p.cmd.Process.Pid)
		}
		for node, used := range h.storeCPU(contestants[tr.Contestant].store) {
			r.storeCPU += sign * used
			r.nodeCPU[node] += sign * used
		}
		r.brokerCPU += sign * q.cpuTime()
	}

	addCPU(-1)
	began := time.Now()
	for _, p := range processes {
		_, err := p.stdin.Write([]byte{0})
		testenv.Must(t, err)
	}
	r.acknowledged, r.took = q.await(processes[0], began)
	addCPU(+1)

	for _, p := range processes {
		var own consumerReport
		testenv.Must(t, p.stdin.Close())
		testenv.Must(t, p.reports.Decode(&own))
		testenv.Must(t, p.cmd.Wait())
		r.add(&own)
	}
	return r
}

// launch returns when the consumer has connected.
func (h *harness) launch(tr trial) consumerProcess {
	t := h.t
	program, err := os.Executable()
	testenv.Must(t, err)
	if commit := contestants[tr.Contestant].commit; commit != "" {
		program = h.buildEarlier(commit)
		tr.Contestant = "lastword"
	}
	settings, err := json.Marshal(tr)
	testenv.Must(t, err)

	cmd := exec.CommandContext(t.Context(), program)
	cmd.Env = append(os.Environ(), trialVariable+"="+string(settings))
	cmd.Stderr = os.Stderr
	testenv.EndWithTests(cmd, syscall.SIGKILL)
	stdin, err := cmd.StdinPipe()
	testenv.Must(t, err)
	stdout, err := cmd.StdoutPipe()
	testenv.Must(t, err)
	testenv.Must(t, cmd.Start())
	reports := json.NewDecoder(stdout)
	testenv.Must(t, reports.Decode(new(struct{})))
	return consumerProcess{cmd, stdin, reports}
}
