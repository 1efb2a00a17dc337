//go:build unix

package upgrade

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/testing/testenv"
)

const (
	messagesAtATime = 200
	keyCount        = 10
)

// deployment is a stream, a store, and the journal of the replicas that use them.
type deployment struct {
	*testing.T
	store     string
	stream    *testenv.Stream
	journal   string
	published []bus.Message // each is newer than the one before
}

func newDeployment(t *testing.T, store testenv.Backend) *deployment {
	d := &deployment{T: t, store: store.Address, stream: testenv.NewStream(t), journal: filepath.Join(t.TempDir(), "journal")}
	testenv.Must(t, os.WriteFile(d.journal, nil, 0o600))
	return d
}

type replica struct {
	*testenv.Process
	log func() string
}

func (d *deployment) start(version programs) *replica {
	path := filepath.Join(d.TempDir(), "log")
	r := &replica{log: func() string { return d.read(path) }}
	cmd := exec.Command(version.service, d.store, d.stream.URL(), d.journal)
	r.Process = testenv.Launch(d, cmd, path, func() bool { return strings.Contains(r.log(), "started") })
	d.Cleanup(func() {
		r.End(os.Kill)
		if d.Failed() {
			d.Logf("%s logged:\n%s", version.service, r.log())
		}
	})
	return r
}

func (d *deployment) read(path string) string {
	text, err := os.ReadFile(path)
	testenv.Must(d, err)
	return string(text)
}

// command runs the command line, which must succeed, and returns its output.
func (d *deployment) command(version programs, args ...string) string {
	d.Helper()
	cmd := exec.Command(version.lastword, args...)
	cmd.Env = []string{"LASTWORD_STORE=" + d.store, "NATS_URL=" + d.stream.URL()}
	out, err := cmd.CombinedOutput()
	if err != nil {
		d.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

func (d *deployment) publish() {
	first := len(d.published)
	start := time.Now().Add(-time.Hour)
	if first > 0 {
		start = d.published[0].Time
	}
	for n := first; n < first+messagesAtATime; n++ {
		d.published = append(d.published, bus.Message{
			ID:   fmt.Sprintf("%08X-ABCD-4000-8000-000000000000", n), // the release stored upper case as it was sent
			Key:  fmt.Sprint("key-", n%keyCount),
			Time: start.Add(time.Duration(n) * time.Millisecond),
			Data: fmt.Appendf(nil, `{"n":%d}`, n),
		})
	}
	d.stream.Publish(d.published[first:]...)
}

// publishAndAwaitHalf returns while the replicas are likely to be busy.
func (d *deployment) publishAndAwaitHalf() {
	d.publish()
	testenv.Eventually(d, "half of the new payments have run", func() bool {
		return d.paid() >= len(d.published)-messagesAtATime/2
	})
}

// publishAllAgain also waits until the whole stream has been acknowledged.
func (d *deployment) publishAllAgain() {
	d.stream.Publish(d.published...)
	d.stream.AwaitAcknowledged("contacts")
	d.stream.AwaitAcknowledged("payments")
}

// run is a line of the journal.
type run struct{ handler, key, id, idempotencyKey string }

func (d *deployment) runs() (runs []run) {
	for line := range strings.Lines(d.read(d.journal)) {
		if f := strings.Fields(line); len(f) == 4 { // the last line may be incomplete
			runs = append(runs, run{f[0], f[1], strings.ToUpper(f[2]), f[3]})
		}
	}
	return runs
}

// paid counts the different payments that have run.
func (d *deployment) paid() int {
	ids := map[string]bool{}
	for _, r := range d.runs() {
		if r.handler == "payments" {
			ids[r.id] = true
		}
	}
	return len(ids)
}

// checkOutcome checks that nothing is lost, and returns the idempotency keys of each message's runs in each handler.
func (d *deployment) checkOutcome(version programs) map[string][]string {
	idempotencyKeys := map[string][]string{}
	lastRun := map[string]string{}
	for _, r := range d.runs() {
		name := r.handler + " " + r.id
		idempotencyKeys[name] = append(idempotencyKeys[name], r.idempotencyKey)
		if r.handler == "contacts" {
			lastRun[r.key] = r.id
		}
	}
	if paid := d.paid(); paid != len(d.published) {
		d.Errorf("%d of %d payments ran", paid, len(d.published))
	}

	records := d.command(version, "export", "--handler", "contacts")
	for _, newest := range d.published[len(d.published)-keyCount:] {
		if lastRun[newest.Key] != newest.ID || !strings.Contains(records, string(newest.Data)) {
			d.Errorf("%s should end with %s. Its last run was of %s, and the records are:\n%s",
				newest.Key, newest.ID, lastRun[newest.Key], records)
		}
	}
	if cases := d.command(version, "anomalies", "list", "--all-handlers", "--json"); strings.Contains(cases, `"kind"`) {
		d.Errorf("cases have opened:\n%s", cases)
	}
	return idempotencyKeys
}
