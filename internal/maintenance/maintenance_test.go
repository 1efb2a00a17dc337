package maintenance_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/maintenance"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/task"
	"github.com/lastword/lastword/internal/testing/enginetest"
	"github.com/lastword/lastword/internal/testing/statetest"
	"github.com/lastword/lastword/internal/workers"
)

// fixture has a handler that fails for the key "bad", and is itself the broker.
type fixture struct {
	*enginetest.Parts
	t          *testing.T
	handler    *maintenance.Handler
	runs, sent enginetest.List[string]
	sendErrors map[string]error // by subject
}

func test(t *testing.T, policy rule.Policy, test func(*testing.T, *fixture)) {
	t.Helper()
	f := new(fixture)
	run := func(_ context.Context, calls []*task.Call) error {
		f.runs.Add(calls[0].Message.Key)
		if calls[0].Message.Key == "bad" {
			return &task.PermanentError{Err: errors.ErrUnsupported}
		}
		return nil
	}
	enginetest.Test(t, enginetest.Options{Policy: policy, Run: run}, func(t *testing.T, p *enginetest.Parts) {
		f.Parts = p
		f.t = t
		f.handler = &maintenance.Handler{
			Namespace:     p.Namespace,
			Processor:     p.Processor,
			Queues:        p.Queues,
			Locks:         p.Locks,
			Reporter:      p.Reporter,
			Caller:        p.Caller,
			Workers:       p.Workers,
			Outbox:        maintenance.NewOutboxSignals(),
			Limits:        task.Limits{Tasks: 100, Bytes: 1 << 20},
			Lease:         enginetest.Lease,
			CaseRetention: time.Hour,
		}
		test(t, f)
	})
}

func (f *fixture) Send(_ context.Context, e bus.Envelope) error {
	err := f.sendErrors[e.Subject]
	if err == nil {
		f.sent.Add(e.Subject)
	}
	return err
}

// service returns a function that does one round of a service, and lets its tasks get as far as they can.
func (f *fixture) service(name string) (round func() error) {
	services := f.handler.Services(task.NewSubmitter(f.t.Context(), task.FromBroker), f)
	service := services[slices.IndexFunc(services, func(s maintenance.Service) bool { return s.Name == name })]
	return func() error {
		defer synctest.Wait()
		return service.RunOnce(f.t.Context())
	}
}

// rivalClaims has another replica claim locks for a second, and never release them.
func (f *fixture) rivalClaims(claim storage.Claim) {
	_, err := f.State.NS.Rows.Exchange(f.t.Context(), &storage.Batch{Lease: time.Second, Claims: []storage.Claim{claim}})
	statetest.Must(f.t, err)
}

func message(key string) bus.Message { return statetest.Message("id-"+key, key, 1, "1") }

func TestServiceWakesEarlyUnlessItFailsAndEndsAtAFatalError(t *testing.T) {
	test(t, rule.Policy{}, func(t *testing.T, f *fixture) {
		results := []error{nil, enginetest.ErrDown, nil, storage.ErrVersion}
		var waited []bool
		last := time.Now()
		service := maintenance.Service{Name: "trying", Every: time.Minute, Wake: workers.NewSignal()}
		service.RunOnce = func(context.Context) error {
			waited = append(waited, time.Since(last) > 0)
			last = time.Now()
			service.Wake.Notify()
			return results[len(waited)-1]
		}
		f.handler.Repeat(t.Context(), service)
		statetest.Equal(t, "waited before each round", waited, []bool{false, false, true, false})
		statetest.Equal(t, "logged", []int{f.Log.Count("trying failed"), f.Log.Count("trying works again")}, []int{1, 1})
		statetest.Equal(t, "halted", errors.Is(f.Caller.HaltError(), storage.ErrVersion), true)
	})
}

func TestLockIsRecoveredWhenFoundExpiredTwiceWithNoOutageBetween(t *testing.T) {
	test(t, rule.Policy{}, func(t *testing.T, f *fixture) {
		entry := f.State.Entry(message("a"))
		f.rivalClaims(storage.Claim{Locks: []string{entry.Lock}, Intent: entry.AppendIntent(nil)})
		time.Sleep(2 * time.Second)
		round := f.service("recovering expired locks")
		statetest.Must(t, round())
		f.Store.Intercept(enginetest.Down)
		time.AfterFunc(time.Second, func() { f.Store.Intercept(nil) })
		statetest.Must(t, round())
		statetest.Equal(t, "runs just after an outage", f.runs.Take(), nil)
		statetest.Must(t, round())
		statetest.Equal(t, "runs", f.runs.Take(), []string{"a"})
	})
}

func TestDecisionGetsOneTaskAndItsCaseIsSweptLater(t *testing.T) {
	test(t, rule.Policy{}, func(t *testing.T, f *fixture) {
		decided, open := f.State.Fail(message("a"), "no"), f.State.Fail(message("b"), "no")
		statetest.Must(t, f.State.Review(decided, format.Decision{Action: format.Retry}))
		round := f.service("running decisions")
		resume := f.Store.Pause()
		statetest.Must(t, errors.Join(round(), round()))
		resume()
		synctest.Wait()
		statetest.Equal(t, "runs", f.runs.Take(), []string{"a"})
		statetest.Equal(t, "batches: a claim, the note that the decision has begun, and a commit", len(f.Store.Batches.Take()), 3)

		sweep := f.service("sweeping closed cases")
		time.Sleep(59 * time.Minute)
		statetest.Must(t, sweep())
		statetest.Equal(t, "state within the retention", f.State.Case(decided).State, format.StateResolved)
		time.Sleep(2 * time.Minute)
		statetest.Must(t, sweep())
		statetest.Equal(t, "the closed case", f.State.Case(decided).Case, nil)
		statetest.Equal(t, "the open one", f.State.Case(open).State, format.StateOpen)
	})
}

func TestEmittedMessageThatCannotBeSentHoldsUpOnlyItsKey(t *testing.T) {
	test(t, rule.Policy{}, func(t *testing.T, f *fixture) {
		for key, subjects := range map[string][]string{"a": {"down", "after-down"}, "b": {"never", "after-never"}} {
			var output statetest.Output
			for _, subject := range subjects {
				output.Emitted = append(output.Emitted, state.Emitted{Subject: subject, Message: bus.Message{Data: []byte("1")}})
			}
			f.State.Run(message(key), output)
		}
		round := f.service("publishing emitted messages")
		f.sendErrors = map[string]error{"down": enginetest.ErrDown, "never": bus.ErrUndeliverable}
		statetest.Equal(t, "error", round(), enginetest.ErrDown)
		statetest.Equal(t, "sent", f.sent.Take(), []string{"after-never"})
		statetest.Equal(t, "cases", statetest.DumpOf(t, f.Namespace).Count(format.CasesTable.Name), 1)

		f.sendErrors = nil
		statetest.Must(t, errors.Join(round(), round()))
		statetest.Equal(t, "sent later", f.sent.Take(), []string{"down", "after-down"})
	})
}

func TestAnnouncementStaysUntilItIsSentByOneReplica(t *testing.T) {
	test(t, rule.Policy{}, func(t *testing.T, f *fixture) {
		const subject = bus.AnomaliesSubjectPrefix + ".h.failed"
		f.State.Fail(message("a"), "no")
		round := f.service("announcing cases")
		f.sendErrors = map[string]error{subject: bus.ErrUndeliverable}
		statetest.Equal(t, "error", round(), bus.ErrUndeliverable)
		f.sendErrors = nil
		f.rivalClaims(storage.Claim{Locks: []string{format.AnnouncementsLock}})
		statetest.Must(t, round())
		statetest.Equal(t, "sent while another replica has the lock", f.sent.Take(), nil)
		time.Sleep(2 * time.Second)
		statetest.Must(t, errors.Join(round(), round()))
		statetest.Equal(t, "sent", f.sent.Take(), []string{subject})
	})
}

func TestReapplyKeepsToItsRateAndOpensACaseForAFailure(t *testing.T) {
	test(t, rule.Policy{}, func(t *testing.T, f *fixture) {
		keys := []string{"a", "bad", "c", "d", "e", "f", "g", "h"}
		for _, key := range keys {
			f.State.Send(message(key))
		}
		request := &format.ReapplyRequest{Keys: keys, Rate: 4}
		err := f.Namespace.RequestReapply(t.Context(), request)
		statetest.Must(t, err)
		started := time.Now()
		var replicas sync.WaitGroup
		for range 2 {
			services := f.handler.Services(task.NewSubmitter(t.Context(), task.FromBroker), nil)
			i := slices.IndexFunc(services, func(s maintenance.Service) bool { return s.Name == "reapplying records" })
			replicas.Go(func() { statetest.Equal(t, "error", services[i].RunOnce(t.Context()), nil) })
		}
		replicas.Wait()
		statetest.Equal(t, "time", time.Since(started), 2*time.Second)
		statetest.Equal(t, "runs", f.runs.Take(), keys)
		statetest.Equal(t, "totals logged", f.Log.Count("reapplied=7 failed=1"), 1)
		statetest.Equal(t, "cases", statetest.DumpOf(t, f.Namespace).Count(format.CasesTable.Name), 1)
	})
}

func TestMarksAreSweptAfterTheirRetention(t *testing.T) {
	for _, mode := range []rule.Mode{rule.Latest, rule.Once, rule.Every} {
		test(t, rule.Policy{Mode: mode, Retention: time.Hour}, func(t *testing.T, f *fixture) {
			f.State.Send(message("a"))
			round := f.service("sweeping expired marks")
			for _, want := range []rule.Verdict{rule.Applied, ""} {
				time.Sleep(40 * time.Minute)
				statetest.Must(t, round())
				mark, err := f.Namespace.Mark(t.Context(), "id-a")
				statetest.Must(t, err)
				statetest.Equal(t, fmt.Sprint("the mark at ", time.Now()), mark.Verdict, want)
			}
			_, isRecorded := statetest.DumpOf(t, f.Namespace).Rows[format.SweptRef]
			statetest.Equal(t, "the sweep is recorded", isRecorded, mode != rule.Latest)
		})
	}
}

func TestHeartbeatAndFlushStoreEachCountOnce(t *testing.T) {
	test(t, rule.Policy{}, func(t *testing.T, f *fixture) {
		report := func() format.Replica { return format.Replica{Queue: "the-queue"} }
		beat := func() { statetest.Must(t, f.handler.Heartbeat(report).RunOnce(t.Context())) }
		for i, store := range []func(){beat, beat, f.handler.FlushCounts} {
			f.Submit(task.NewSubmitter(t.Context(), task.FromBroker), message(fmt.Sprint(i)))
			synctest.Wait()
			store()
			counts, err := format.DecodeCounts(statetest.DumpOf(t, f.Namespace).Rows[format.ActivityRef(time.Now())].Value)
			statetest.Must(t, err)
			statetest.Equal(t, "applied", counts[slices.Index(rule.Verdicts, rule.Applied)], uint64(i+1))
		}
		statetest.Equal(t, "tables that name the queue", len(statetest.DumpOf(t, f.Namespace).TablesWith("the-queue")), 1)
	})
}
