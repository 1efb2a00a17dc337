//go:build unix

package upgrade

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

const (
	messagesAtATime = 200
	keyCount        = 10
)

// deployment is a stream, a store, and the journal of the replicas that use them.
type deployment struct {
	*testing.T
	store     testenv.Backend
	database  *sql.DB // nil unless the store has transactional handlers
	handlers  []string
	stream    *testenv.Stream
	journal   string
	published []bus.Message // each is newer than the one before
}

func newDeployment(t *testing.T, store testenv.Backend) *deployment {
	d := &deployment{T: t, store: store, stream: testenv.NewStream(t), journal: filepath.Join(t.TempDir(), "journal")}
	testenv.Must(t, os.WriteFile(d.journal, nil, 0o600))
	d.handlers = []string{"contacts", "payments"}
	if store.OpenTx != nil {
		d.handlers = append(d.handlers, "ledger")
		d.openDatabase()
	}
	return d
}

func (d *deployment) openDatabase() {
	driver, address := "pgx", d.store.Address
	if path, isSQLite := strings.CutPrefix(address, "sqlite:"); isSQLite {
		driver, address = "sqlite", fmt.Sprintf("%s?_pragma=busy_timeout(%d)", path, testenv.Patience.Milliseconds())
	}
	var err error
	d.database, err = sql.Open(driver, address)
	testenv.Must(d, err)
	d.Cleanup(func() { testenv.Must(d, d.database.Close()) })
	_, err = d.database.ExecContext(d.Context(), `CREATE TABLE postings (id text)`)
	testenv.Must(d, err)
}

type replica struct {
	*testenv.Process
	deployment *deployment
	name       string // as it reports itself, without the host
	log        func() string
}

func (d *deployment) service(version programs, settings ...string) *exec.Cmd {
	args := append([]string{d.store.Address, d.stream.URL(), d.journal}, settings...)
	return exec.CommandContext(d.Context(), version.service, args...)
}

func (d *deployment) start(version programs, settings ...string) *replica {
	path := filepath.Join(d.TempDir(), "log")
	r := &replica{deployment: d, log: func() string { return d.read(path) }}
	cmd := d.service(version, settings...)
	r.Process = testenv.Launch(d, cmd, path, func() bool { return strings.Contains(r.log(), "started") })
	r.name = fmt.Sprint(":", cmd.Process.Pid)
	d.Cleanup(func() {
		r.End(os.Kill)
		if d.Failed() {
			d.Logf("%s logged:\n%s", version.service, r.log())
		}
	})
	return r
}

// awaitReport waits until each of the replica's handlers has opened its state, and has said so there.
func (r *replica) awaitReport() {
	d := r.deployment
	driver := testenv.Driver(d.store.Open())
	for _, name := range d.handlers {
		testenv.Eventually(d, "the replica has reported", func() bool {
			values, err := driver.Get(d.Context(), name, []storage.Ref{format.ReplicasRef})
			testenv.Must(d, err)
			listed, err := format.DecodeReplicas(values[0])
			testenv.Must(d, err)
			return slices.ContainsFunc(listed, func(l format.Replica) bool { return strings.HasSuffix(l.Name, r.name) })
		})
	}
}

// awaitStop waits until the replica has exited, and then does checkStopped.
func (r *replica) awaitStop(causes ...error) {
	d := r.deployment
	d.Helper()
	testenv.Eventually(d, "the replica has stopped", func() bool {
		_, exited := r.ExitCode()
		return exited
	})
	d.checkStopped(r.log(), causes...)
}

// checkStopped checks that each handler has logged that it stopped with one of the given errors.
func (d *deployment) checkStopped(log string, causes ...error) {
	d.Helper()
	stops := 0
	for line := range strings.Lines(log) {
		isNamed := func(cause error) bool { return strings.Contains(line, cause.Error()) }
		if strings.Contains(line, "stopped: ") && slices.ContainsFunc(causes, isNamed) {
			stops++
		}
	}
	if stops != len(d.handlers) {
		d.Errorf("each handler should have stopped with one of %q:\n%s", causes, log)
	}
}

func (d *deployment) read(path string) string {
	text, err := os.ReadFile(path)
	testenv.Must(d, err)
	return string(text)
}

// command runs the command line, which must succeed, and returns its output.
func (d *deployment) command(version programs, args ...string) string {
	d.Helper()
	out, err := d.try(version, args...)
	if err != nil {
		d.Fatalf("%s %q: %v\n%s", version.lastword, args, err, out)
	}
	return out
}

// fails runs the command line, which must fail and say why.
func (d *deployment) fails(version programs, why string, args ...string) {
	d.Helper()
	if out, err := d.try(version, args...); err == nil || !strings.Contains(out, why) {
		d.Fatalf("%s %q should fail with %q: %v\n%s", version.lastword, args, why, err, out)
	}
}

func (d *deployment) try(version programs, args ...string) (output string, _ error) {
	cmd := exec.Command(version.lastword, args...)
	cmd.Env = []string{"LASTWORD_STORE=" + d.store.Address, "NATS_URL=" + d.stream.URL()}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (d *deployment) backUp(version programs) (path string) {
	path = filepath.Join(d.TempDir(), "contacts.backup")
	d.command(version, "backup", path, "--handler", "contacts")
	return path
}

func (d *deployment) rollBack(backup string, released, current programs) {
	d.command(current, "reset", "--handler", "contacts", "--yes")
	d.command(released, "restore", backup)
	if records := d.command(released, "export", "--handler", "contacts"); !strings.Contains(records, `"key":"key-0"`) {
		d.Errorf("after rolling back, the release exports:\n%s", records)
	}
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
	d.awaitAcknowledged()
}

func (d *deployment) awaitAcknowledged() {
	for _, name := range d.handlers {
		d.stream.AwaitAcknowledged(name)
	}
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

// checkOutcome is checkRuns that also checks the records.
func (d *deployment) checkOutcome(version programs) map[string][]string {
	records := d.command(version, "export", "--handler", "contacts")
	for _, newest := range d.published[len(d.published)-keyCount:] {
		if !strings.Contains(records, string(newest.Data)) {
			d.Errorf("%s should end with %s, and the records are:\n%s", newest.Key, newest.Data, records)
		}
	}
	return d.checkRuns(version)
}

// checkRuns checks that nothing is lost, and returns the idempotency keys of each message's runs in each handler.
func (d *deployment) checkRuns(version programs) map[string][]string {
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

	if d.database != nil {
		var all, distinct int
		row := d.database.QueryRowContext(d.Context(), `SELECT count(*), count(DISTINCT id) FROM postings`)
		testenv.Must(d, row.Scan(&all, &distinct))
		if all != len(d.published) || distinct != all {
			d.Errorf("the ledger has %d postings, for %d of the %d messages", all, distinct, len(d.published))
		}
	}

	for _, newest := range d.published[len(d.published)-keyCount:] {
		if lastRun[newest.Key] != newest.ID {
			d.Errorf("%s should end with %s, and its last run was of %s", newest.Key, newest.ID, lastRun[newest.Key])
		}
	}
	if cases := d.command(version, "anomalies", "list", "--all-handlers", "--json"); strings.Contains(cases, `"kind"`) {
		d.Errorf("cases have opened:\n%s", cases)
	}
	return idempotencyKeys
}

// checkEachRanOnce is checkOutcome for a deployment that has cut no run short.
func (d *deployment) checkEachRanOnce(version programs) {
	d.checkNoneRepeated(d.checkOutcome(version))
}

func (d *deployment) checkNoneRepeated(idempotencyKeys map[string][]string) {
	for id, keys := range idempotencyKeys {
		if len(keys) > 1 {
			d.Errorf("%s ran %d times", id, len(keys))
		}
	}
}
