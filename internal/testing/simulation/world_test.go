package simulation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/lastword/lastword/bus/membus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/query"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
)

const (
	updatesSubject  = "updates"
	receiptsSubject = "receipts"
)

// world is one run of one seed.
type world struct {
	seed     uint64
	scenario scenario
	began    time.Time

	broker *membus.Broker
	store  *server          // reached with no faults
	queue  *conflicts.Queue // on that store, for the checks
	tasks  sync.WaitGroup

	// mu guards the rest, and all that is reached from it. Nobody waits while holding it.
	mu       sync.Mutex
	ledger   *state.Namespace // on that store, once a replica has created it
	shards   state.Shards     // of which ledger is the first
	workload workload
	leases   leases
	target   target
	runs     []*run
	commits  []*run          // the runs that succeeded and were committed, in that order
	swept    map[string]bool // IDs whose marks have expired

	transactions map[*transaction]bool // that are open
	stream       stream
	losses       losses
	operator     operator
	acknowledged map[string]bool // IDs that a replica has acknowledged while their marks said applied
	decidedKeys  map[string]bool // on which the reviewer has made a decision

	acknowledgedEvents map[string]bool // as acknowledged, with any verdict that an event runs under

	living         []*process
	downUntil      time.Time // of the store
	faultsOverAt   time.Time // when the last has run its course
	healed, ending bool

	history    []string
	violations []string
	seen       map[sight]bool
}

func newWorld(seed uint64) *world {
	store, s := &server{emptyStore()}, newScenario(seed)
	return &world{
		seed: seed, scenario: s, began: time.Now(),
		broker: membus.New(), store: store, queue: conflicts.New(access.Wrap[dedupstore.Store, storage.Driver](store)),
		leases: newLeases(), target: newTarget(s), swept: map[string]bool{}, seen: map[sight]bool{},
		transactions: map[*transaction]bool{}, stream: newStream(), losses: newLosses(s),
		acknowledged: map[string]bool{}, decidedKeys: map[string]bool{}, acknowledgedEvents: map[string]bool{},
	}
}

func (w *world) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

// play runs the workload through the faults, heals them, and checks what is left.
func (w *world) play() {
	for i := range w.scenario.replicas {
		w.tasks.Go(func() { w.supervise(fmt.Sprintf("%c", 'A'+i), (*process).serve) })
	}
	defer w.end()
	if !w.await("no replica has opened the ledger", func() bool { return w.openLedger() == nil }) {
		return
	}
	w.tasks.Go(func() { w.supervise("reviewer", (*process).review) })
	if w.scenario.config.Retention > 0 {
		w.tasks.Go(w.redeploy)
	}
	w.produce()

	w.locked(func() {
		w.healed = true
		w.log("", "the faults stop")
	})
	timesAtRest := 0
	if w.await("work is still going on", func() bool {
		if timesAtRest++; !w.atRest() {
			timesAtRest = 0
		}
		return timesAtRest == 3
	}) {
		w.locked(w.checkOutcome)
	}
}

func (w *world) openLedger() (err error) {
	if w.ledger != nil {
		return nil
	}
	w.shards, err = state.FindShards(context.Background(), w.store, handlerName)
	if err == nil {
		w.ledger = w.shards[0]
	}
	return err
}

func (w *world) produce() {
	start := time.Now()
	w.locked(func() { w.workload = newWorkload(w.seed, w.scenario, start) })
	for _, s := range w.workload.sendings {
		time.Sleep(time.Until(start.Add(s.after)))
		w.locked(func() {
			m := s.asSent()
			w.log("producer", "sends %s for %s: source %s, time %s, version %q, seq %v, %s",
				m.ID, m.Key, m.Source, m.Time.Format(time.Stamp), m.Version, m.Seq, contentOf(m))
			w.must(w.broker.Send(context.Background(), m.Envelope(updatesSubject)))
			w.stream.messages = w.broker.Sent(updatesSubject)
		})
	}
	time.Sleep(time.Until(start.Add(faultsLast)))
}

// redeploy restarts replicas, which sweep marks when they start and otherwise only once a minute.
func (w *world) redeploy() {
	for range faultsLast/shortRetention - 1 {
		time.Sleep(shortRetention)
		w.locked(func() {
			if i := slices.IndexFunc(w.living, func(p *process) bool { return p.role != "reviewer" }); i >= 0 {
				w.living[i].suffer(shutdown, "for a deployment")
			}
		})
	}
}

// await calls ready under the mutex until it is true, or the system is deemed stuck.
func (w *world) await(otherwise string, ready func() bool) (ok bool) {
	const patience = 3 * time.Minute
	for start := time.Now(); time.Since(start) < patience; time.Sleep(lease / 4) {
		if w.locked(func() { ok = ready() }); ok {
			return true
		}
	}
	w.locked(func() { w.violate(stuck, "after %s, %s", patience, otherwise) })
	return false
}

// atRest reports whether nothing is left to deliver, retry, recover, decide or publish.
func (w *world) atRest() bool {
	if time.Now().Before(w.faultsOverAt) || !w.isRepaired() || slices.ContainsFunc(w.living, func(p *process) bool { return p.unsettled > 0 }) {
		return false
	}
	ctx, cancel := context.WithCancel(context.Background())
	cancel() // so that Wait only looks
	if w.broker.Wait(ctx, handlerName) != nil || w.leases.anyMessageInHand() || slices.ContainsFunc(w.runs, func(r *run) bool { return !r.ended }) {
		return false
	}
	return w.countRows(format.AnnouncementsTable)+w.countRows(format.EmittedTable)+w.waitingRows()+len(w.cases(conflicts.Filter{State: conflicts.Decided})) == 0 &&
		!slices.ContainsFunc(w.cases(conflicts.Filter{State: conflicts.Open}), needsReview)
}

// end stops the processes, and gives whatever they have left behind the time to show itself.
func (w *world) end() {
	w.locked(func() {
		w.healed, w.ending = true, true
		for _, p := range w.living {
			p.stop()
		}
	})
	w.tasks.Wait()
	time.Sleep(2 * longestTrouble)
}

// The remaining methods need the mutex.

func (w *world) log(who, format string, args ...any) {
	w.history = append(w.history, fmt.Sprintf("%10.6f %-11s %s", time.Since(w.began).Seconds(), who, fmt.Sprintf(format, args...)))
}

func (w *world) violate(broken promise, format string, args ...any) {
	if violation := fmt.Sprintf("%s: %s", broken, fmt.Sprintf(format, args...)); !slices.Contains(w.violations, violation) {
		w.violations = append(w.violations, violation)
		w.log("BROKEN", "%s", violation)
	}
}

// must is for calls that no fault can reach.
func (w *world) must(err error) {
	if err != nil {
		w.violate(unexpectedError, "%v", err)
	}
}

func (w *world) cases(f conflicts.Filter) (cases []conflicts.Case) {
	f.Handler = handlerName
	for c, err := range w.queue.List(context.Background(), f) {
		if w.losses.emptied && errors.Is(err, state.ErrNoHandler) {
			return nil
		}
		if w.must(err); err == nil {
			cases = append(cases, c)
		}
	}
	return cases
}

func (w *world) countRows(table *storage.Table) (rows int) {
	for _, ns := range w.shards {
		counts, err := ns.Rows.Count(context.Background(), storage.Span{Table: table})
		w.must(err)
		rows += counts[0]
	}
	return rows
}

// mark relies on the workload's keeping each ID in one shard.
func (w *world) mark(id string) (mark format.IDRow) {
	for _, ns := range w.shards {
		found, err := ns.Mark(context.Background(), id)
		w.must(err)
		if mark.Verdict == "" {
			mark = found
		}
	}
	return mark
}

func (w *world) heads(key string) []query.Head {
	heads, err := query.New(w.shards.Of(key, "")).Heads(context.Background(), key)
	w.must(err)
	return heads
}
