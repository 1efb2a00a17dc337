// Package leaseexec runs tasks under leased locks, for handlers whose effect is outside the store.
// Start reading at runBatch.
//
// The unit of work is a batch: the groups of many keys, claimed in one request under one token.
// An attempt is one group's part in a batch. Each batch has a goroutine, which sends its claims and
// waits for its commits. The user's code runs on others, so that a slow run holds up nothing else,
// unless the batch has only one attempt.
package leaseexec

import (
	"sync"

	"github.com/lastword/lastword/internal/dispatch"
	"github.com/lastword/lastword/internal/lock"
	"github.com/lastword/lastword/internal/lossguard"
	"github.com/lastword/lastword/internal/process"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storecall"
	"github.com/lastword/lastword/internal/task"
	"github.com/lastword/lastword/internal/workers"
)

// Config is what an Executor needs.
type Config struct {
	Namespace *state.Namespace
	Processor *process.Processor
	Locks     *lock.Client
	LossGuard *lossguard.Guard
	Caller    *storecall.Caller
	Workers   *workers.Group
	Slots     Slots

	// MaxCall is the most messages in one call. It is 1 unless the handler is a bulk one.
	MaxCall int

	// RecoverOnly is for a transactional handler, which runs nothing under a lease. The executor
	// then only clears lapsed locks, and records the crashes of the leased replicas that left them.
	RecoverOnly bool
}

// Executor implements dispatch.Executor.
type Executor struct {
	cfg Config

	slots, quarantine chan struct{} // those of Config.Slots

	// mu guards the rest, and the batches that have not been sealed.
	mu sync.Mutex

	// joiners pass attempts that wait for a slot to a bulk call that has just got one.
	// There is a channel for each limit on a call's size.
	joiners map[int]chan []*attempt

	// unanswered has each submitter's batches whose claims have yet to be answered. Only the first has
	// a goroutine. The others fill up meanwhile, so that batches grow with the load and never wait for a timer.
	unanswered map[*task.Submitter][]*batch
}

// New returns an executor. It has goroutines only while it has work.
func New(cfg Config) *Executor {
	return &Executor{
		cfg:        cfg,
		slots:      cfg.Slots.calls,
		quarantine: cfg.Slots.quarantine,
		joiners:    map[int]chan []*attempt{},
		unanswered: map[*task.Submitter][]*batch{},
	}
}

func (x *Executor) isBulk() bool { return x.cfg.MaxCall > 1 }

// Submit adds a group to the next batch.
func (x *Executor) Submit(g *dispatch.Group) {
	a := x.newAttempt(g, g.Tasks)
	x.mu.Lock()
	defer x.mu.Unlock()
	x.openBatch(a.submitter()).addClaim(a)
}

// runBatch takes a batch from its claims to its acknowledgements.
func (x *Executor) runBatch(b *batch) {
	attempts := x.claim(b) // one request: the locks, the rows, and the messages' intents
	for finished := range x.judgeAndRun(attempts) {
		x.commit(finished) // whatever has finished, with the next claims of their keys
		x.acknowledge(finished)
	}
}

// acknowledge gives the attempts that are over back to package dispatch. That tells each task's submitter,
// which has the message acknowledged after the next checkpoint, or retried. It then submits the key's next group.
func (x *Executor) acknowledge(finished []*attempt) {
	workers.Each(x.cfg.Workers, finished, (*attempt).finish) // Config.Observe may block
}
