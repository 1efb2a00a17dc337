// Package maintenance is the periodic work that every replica does beside handling messages: running
// reviewers' decisions, publishing the outbox, sweeping what has expired, and recovering from crashes.
// Replicas do not elect a leader. Each service takes a lock, or checks under locks that there is still work to do.
package maintenance

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/backoff"
	"github.com/lastword/lastword/internal/dispatch"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/lock"
	"github.com/lastword/lastword/internal/process"
	"github.com/lastword/lastword/internal/report"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/storecall"
	"github.com/lastword/lastword/internal/task"
	"github.com/lastword/lastword/internal/workers"
)

// Handler is the parts of a handler that its services work with.
type Handler struct {
	Namespace *state.Namespace
	Processor *process.Processor
	Queues    *dispatch.Queues
	Locks     *lock.Client
	Reporter  *report.Reporter
	Caller    *storecall.Caller
	Workers   *workers.Group
	Outbox    OutboxSignals

	// QueuesOf returns those of another of the handler's shards.
	QueuesOf func(ctx context.Context, shard int) (*dispatch.Queues, error)

	Limits        task.Limits
	Lease         time.Duration
	CaseRetention time.Duration // zero keeps closed cases for ever
}

func (h *Handler) log() *slog.Logger { return h.Caller.Log() }
func (h *Handler) now() time.Time    { return h.Processor.Config().Clock() }

// Service is one kind of periodic work.
type Service struct {
	Name    string // for the log, as in "<name> failed"
	Every   time.Duration
	Wake    workers.Signal // if set, it starts the next round early
	RunOnce func(context.Context) error
}

// Services returns those that the handler needs. Their tasks are submitted as s. sender may be nil.
func (h *Handler) Services(s *task.Submitter, sender bus.Sender) []Service {
	cfg := h.Processor.Config()
	services := []Service{
		{Name: "recovering expired locks", Every: h.Lease, RunOnce: (&lockReaper{handler: h, submitter: s}).runOnce},
		{Name: "sweeping old activity", Every: time.Hour, RunOnce: h.sweepActivity},
		{Name: "recording the state's size", Every: state.SizeSampleEvery, RunOnce: h.sampleSize},
		h.newCasePoller(format.DecisionsDue, s).service("running decisions", 500*time.Millisecond),
		h.newCasePoller(format.AnnouncementsDue, s).service("announcing ties that have lasted", time.Second),
	}
	if cfg.Code != nil && cfg.Policy.Mode.KeepsRecords() {
		reapplier := &reapplier{handler: h, submitter: s}
		services = append(services, Service{Name: "reapplying records", Every: time.Second, RunOnce: reapplier.runOnce})
	}
	if h.CaseRetention > 0 {
		poller := h.newCasePoller(format.ClosedCases, s)
		services = append(services, poller.service("sweeping closed cases", min(h.CaseRetention, time.Minute)))
	}
	if cfg.Policy.Retention > 0 {
		services = append(services, Service{Name: "sweeping expired marks", Every: storage.SweepGrain, RunOnce: h.sweepMarks})
	}
	if cfg.Policy.RecordRetention > 0 {
		sweeper := &recordSweeper{handler: h, submitter: s}
		services = append(services, Service{Name: "sweeping old records", Every: 15 * time.Second, RunOnce: sweeper.runOnce})
	}
	if sender != nil {
		outbox := &outbox{handler: h, sender: sender}
		services = append(services,
			Service{Name: "announcing cases", Every: time.Second, Wake: h.Outbox.announced, RunOnce: outbox.announce},
			Service{Name: "publishing emitted messages", Every: time.Second, Wake: h.Outbox.emitted, RunOnce: outbox.publishEmitted})
	}
	return services
}

// Repeat runs a service until ctx ends or the handler halts. Give each service its own
// goroutine, so that a broker that is down holds up only those that need it.
func (h *Handler) Repeat(ctx context.Context, service Service) {
	outageLog := backoff.OutageLog{
		Log:       h.log(),
		Failing:   service.Name + " failed, and will be retried",
		Recovered: service.Name + " works again",
	}
	for {
		err := h.Caller.HaltIfFatal(service.RunOnce(ctx))
		if ctx.Err() != nil || h.Caller.HaltError() != nil {
			return
		}
		wake := service.Wake
		if err == nil {
			outageLog.Succeeded()
		} else {
			outageLog.Failed(err)
			wake = nil // a failing service keeps to its interval
		}
		select {
		case <-time.After(backoff.Jitter(service.Every)):
		case <-wake:
		case <-ctx.Done():
			return
		}
	}
}

// RunDue does, once and to the end, the work that is due by the handler's clock, and
// publishes the outbox. It is for tests, in which nothing else maintains the handler.
func (h *Handler) RunDue(ctx context.Context, sender bus.Sender) error {
	err := errors.Join(
		h.CatchUp(ctx, format.DecisionsDue),
		h.CatchUp(ctx, format.AnnouncementsDue),
		h.CatchUp(ctx, format.ClosedCases),
	)
	if h.Processor.Config().Policy.Retention > 0 {
		err = errors.Join(err, h.sweepMarks(ctx))
	}
	if h.Processor.Config().Policy.RecordRetention > 0 {
		sweeper := &recordSweeper{handler: h, submitter: task.NewSubmitter(ctx, task.FromCaller)}
		err = errors.Join(err, sweeper.runNow(ctx))
	}
	return errors.Join(err, h.PublishOutbox(ctx, sender))
}
