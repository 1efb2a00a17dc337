package engine

import (
	"context"

	"github.com/lastword/lastword/internal/consume"
	"github.com/lastword/lastword/internal/dispatch"
	"github.com/lastword/lastword/internal/leaseexec"
	"github.com/lastword/lastword/internal/lock"
	"github.com/lastword/lastword/internal/lossguard"
	"github.com/lastword/lastword/internal/maintenance"
	"github.com/lastword/lastword/internal/requestexec"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/txexec"
)

// parts are those of a shard that need its state to be open.
type parts struct {
	namespace   *state.Namespace
	locks       *lock.Client
	lossGuard   *lossguard.Guard
	queues      *dispatch.Queues
	maintenance *maintenance.Handler
	consume     *consume.Handler
	requests    *requestexec.Executor

	maxCalls int // of the user's code at once
}

// newParts wires the parts together. It does no I/O, and starts no goroutine.
func (sh *shard) newParts(ns *state.Namespace) *parts {
	cfg := &sh.engine.cfg
	isTransactional := cfg.Transactor != nil
	outbox := maintenance.NewOutboxSignals()
	waitList := consume.NewWaitList(ns, &sh.engine.waiting, cfg.MaxWaiting, cfg.Clock)
	onCommit := func(writes []storage.Write) {
		outbox.OnCommit(writes)
		waitList.OnCommit(writes)
	}

	p := &parts{namespace: ns}
	p.locks = lock.New(lock.Config{
		Namespace: ns,
		Lease:     cfg.Lease,
		Clock:     cfg.Clock,
		Log:       sh.log,
		Caller:    sh.caller,
		Workers:   &sh.engine.workers,
		OnCommit:  onCommit,
	})
	p.lossGuard = lossguard.New(lossguard.Config{
		Namespace:     ns,
		Transactional: isTransactional,
		Unrepeatable:  &sh.unrepeatable,
		Caller:        sh.caller,
		Log:           sh.log,
	})

	p.requests = sh.newRequestExecutor(p)
	executor, capacity := sh.newExecutor(p, onCommit)
	p.queues = dispatch.New(dispatch.Config{
		Executor:       executor,
		Workers:        &sh.engine.workers,
		Report:         sh.reporter.Report,
		GroupsMessages: sh.engine.groupsMessages(),
		Coalesce:       cfg.Coalesce,
		Lease:          cfg.Lease,
		Halted:         sh.caller.Halted().Done(),
	})

	p.maintenance = &maintenance.Handler{
		Namespace: ns,
		Processor: sh.engine.processor,
		Queues:    p.queues,
		Locks:     p.locks,
		Reporter:  sh.reporter,
		Caller:    sh.caller,
		Workers:   &sh.engine.workers,
		Outbox:    outbox,
		QueuesOf: func(ctx context.Context, shard int) (*dispatch.Queues, error) {
			return sh.engine.shards[shard].queues(ctx)
		},
		Limits:        cfg.Limits,
		Lease:         cfg.Lease,
		CaseRetention: cfg.CaseRetention,
	}
	p.consume = &consume.Handler{
		Namespace:     ns,
		Processor:     sh.engine.processor,
		Queues:        p.queues,
		Locks:         p.locks,
		LossGuard:     p.lossGuard,
		Caller:        sh.caller,
		Workers:       &sh.engine.workers,
		Limits:        cfg.Limits,
		ParkLimits:    cfg.ParkLimits,
		WaitList:      waitList,
		Capacity:      capacity,
		Transactional: isTransactional,
		DrainTimeout:  cfg.DrainTimeout,
	}
	return p
}

// newExecutor also sets p.maxCalls, and returns how many messages the executor can run at once.
func (sh *shard) newExecutor(p *parts, onCommit func([]storage.Write)) (_ dispatch.Executor, capacity int) {
	cfg := &sh.engine.cfg
	leases := leaseexec.New(leaseexec.Config{
		Namespace:   p.namespace,
		Processor:   sh.engine.processor,
		Locks:       p.locks,
		LossGuard:   p.lossGuard,
		Caller:      sh.caller,
		Workers:     &sh.engine.workers,
		Slots:       sh.engine.slots,
		MaxCall:     cfg.Batch,
		RecoverOnly: cfg.Transactor != nil,
	})
	if cfg.Transactor == nil {
		p.maxCalls = cfg.Concurrency
		return leases, cfg.Concurrency * cfg.Batch
	}

	txConfig := sh.txConfig(p.namespace, cfg.Transactor)
	txConfig.Leases = leases
	txConfig.OnCommit = onCommit
	transactions := txexec.New(txConfig)
	p.maxCalls, capacity = transactions.Capacity()
	return transactions, capacity
}

func (sh *shard) txConfig(ns *state.Namespace, transactor storage.Transactor) txexec.Config {
	return txexec.Config{
		Namespace:   ns,
		Transactor:  transactor,
		Limits:      sh.engine.cfg.TxLimits,
		Processor:   sh.engine.processor,
		Caller:      sh.caller,
		Workers:     &sh.engine.workers,
		OnCommit:    func([]storage.Write) {},
		Concurrency: sh.engine.cfg.Concurrency,
		Batch:       sh.engine.cfg.Batch,
		Lease:       sh.engine.cfg.Lease,
	}
}

// groupsMessages reports whether several of a key's messages can be settled under one claim. A leased
// handler needs a commit between two runs, so that pays only if coalescing leaves most of them nothing to run.
func (e *Engine) groupsMessages() bool {
	cfg := &e.cfg
	return cfg.Code == nil || cfg.Transactor != nil || (cfg.Coalesce && cfg.Current == nil)
}
