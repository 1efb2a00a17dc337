// Package enginetest wires the parts of a leased handler to a store in memory,
// so that each part can be tested with real neighbours and a fake clock.
package enginetest

import (
	"cmp"
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/dispatch"
	"github.com/lastword/lastword/internal/leaseexec"
	"github.com/lastword/lastword/internal/lock"
	"github.com/lastword/lastword/internal/lossguard"
	"github.com/lastword/lastword/internal/process"
	"github.com/lastword/lastword/internal/report"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storecall"
	"github.com/lastword/lastword/internal/task"
	"github.com/lastword/lastword/internal/testing/statetest"
	"github.com/lastword/lastword/internal/wire"
	"github.com/lastword/lastword/internal/workers"
)

// Lease is the length of the handler's leases.
const Lease = 12 * time.Second

// Options describe the handler. The zero Options are one whose runs succeed, eight at a time.
type Options struct {
	Policy      rule.Policy
	Ties        state.TieSettings
	Concurrency int
	MaxCall     int // above 1 for a bulk handler
	Decode      func(bus.Message) (task.Decoded, error)
	Current     func(ctx context.Context, key string) (bus.Message, error)
	Run         func(context.Context, []*task.Call) error
}

// Parts are those of one replica.
type Parts struct {
	// State reaches the store directly, as another replica would.
	State *statetest.Handler

	// Store is how all the rest reach it.
	Store *Store

	Log       *Log
	Namespace *state.Namespace
	Workers   *workers.Group
	Caller    *storecall.Caller
	Processor *process.Processor
	Locks     *lock.Client
	LossGuard *lossguard.Guard
	Reporter  *report.Reporter
	Queues    *dispatch.Queues
}

// Test runs a test under testing/synctest, with the clock at statetest.Start.
// It fails if the parts have a goroutine that does not end afterwards.
func Test(t *testing.T, options Options, test func(*testing.T, *Parts)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(statetest.Start))
		parts := newParts(t, options)
		t.Cleanup(func() {
			if !parts.Workers.Wait(time.Minute) {
				t.Error("a goroutine is left")
			}
		})
		test(t, parts)
	})
}

// Sleep moves the clock on, and waits until nothing more can happen at the new time.
func Sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func newParts(t *testing.T, options Options) *Parts {
	p := &Parts{State: statetest.New(t, options.Policy, options.Ties), Log: new(Log), Workers: new(workers.Group)}
	log := p.Log.Logger()
	unrepeatable := new(lossguard.Unrepeatable)
	statetest.Must(t, p.State.NS.MayRun(t.Context())) // as an engine does when it opens
	p.Store = &Store{Driver: p.State.NS.Driver}
	p.Namespace = p.State.NS.WithDriver(p.Store)
	p.Caller = storecall.New(storecall.Config{Handler: "h", Log: log})
	p.Processor = process.New(ProcessConfig(t, options, p.Log), nil)
	p.Reporter = report.New(log, nil, unrepeatable)
	p.LossGuard = lossguard.New(lossguard.Config{
		Namespace:    p.Namespace,
		Unrepeatable: unrepeatable,
		Caller:       p.Caller,
		Log:          log,
	})
	p.Locks = lock.New(lock.Config{
		Namespace: p.Namespace,
		Lease:     Lease,
		Clock:     time.Now,
		Log:       log,
		Caller:    p.Caller,
		Workers:   p.Workers,
	})
	executor := leaseexec.New(leaseexec.Config{
		Namespace: p.Namespace,
		Processor: p.Processor,
		Locks:     p.Locks,
		LossGuard: p.LossGuard,
		Caller:    p.Caller,
		Workers:   p.Workers,
		Slots:     leaseexec.NewSlots(cmp.Or(options.Concurrency, 8)),
		MaxCall:   cmp.Or(options.MaxCall, 1),
	})
	p.Queues = dispatch.New(dispatch.Config{
		Executor: executor,
		Workers:  p.Workers,
		Report:   p.Reporter.Report,
		Lease:    Lease,
		Halted:   p.Caller.Halted().Done(),
	})
	return p
}

// ProcessConfig returns the settings of the handler that options describe.
func ProcessConfig(t *testing.T, options Options, log *Log) process.Config {
	code := &task.Code{Decode: options.Decode, Run: options.Run, Bulk: options.MaxCall > 1}
	if code.Decode == nil {
		code.Decode = func(m bus.Message) (task.Decoded, error) { return m, nil }
	}
	if code.Run == nil {
		code.Run = func(context.Context, []*task.Call) error { return nil }
	}
	reader, err := wire.NewReader(bus.Fields{}, process.RequiredStamps(&options.Policy))
	statetest.Must(t, err)
	return process.Config{
		Name:        "h",
		Policy:      options.Policy,
		Reader:      reader,
		Code:        code,
		Current:     options.Current,
		MaxAttempts: 5,
		MinBackoff:  time.Second,
		MaxBackoff:  time.Minute,
		Timeout:     time.Hour,
		Log:         log.Logger(),
		Clock:       time.Now,
	}
}

// Submit queues a message. Its task may be read once synctest.Wait has returned.
func (p *Parts) Submit(s *task.Submitter, m bus.Message) *task.Task {
	in := process.Incoming{Raw: m.Envelope("")}
	in.Parsed, in.Err = p.Processor.Config().Reader.Message(m)
	t := p.Processor.NewTask(p.Namespace, &in, s)
	p.Queues.Add(t)
	return t
}
