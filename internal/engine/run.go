package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/consume"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/lossguard"
	"github.com/lastword/lastword/internal/maintenance"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/storecall"
	"github.com/lastword/lastword/internal/task"
)

// session is one shard's part in a call of Run or Maintain.
type session struct {
	subscription bus.Subscription        // nil for Maintain
	queue        checkpoint.QueueWitness // nil unless the subscription keeps checkpoints
	sender       bus.Sender              // may be nil
	witness      checkpoint.Witness      // nil except for Maintain with a sender that keeps checkpoints

	// underNewName is nil except for Maintain of a renamed handler: see checkpoint.ReserveSeries.
	underNewName checkpoint.Witness

	// These are nil unless the subscription is shared with other shards.
	router  *consume.Router
	stopAll func()

	acks     *consume.Acknowledger
	receiver *consume.Receiver
	isHung   atomic.Bool // set by hangWatch
}

func (s *session) isFull() bool {
	if s.router != nil {
		return s.router.IsFull()
	}
	return s.receiver.IsFull()
}

// Run consumes a source, and maintains the handler, until ctx ends.
func (e *Engine) Run(ctx context.Context, source bus.Source) error {
	defer running.Add(e)()
	for _, sh := range e.shards {
		defer sh.firstCheck.expect()()
	}
	subscribeAndServe := e.subscribeAndServe
	if e.hasShards() {
		subscribeAndServe = e.subscribeAndServeShards
	}
	for {
		err := subscribeAndServe(ctx, source)
		hasHalted := slices.ContainsFunc(e.shards, func(sh *shard) bool { return sh.caller.HaltError() != nil })
		if !errors.Is(err, checkpoint.ErrReplaced) || hasHalted {
			return err
		}
		if hasEnded(ctx) {
			return nil
		}
		e.cfg.Log.Warn("the consumer has been deleted and made again; subscribing to the new one")
	}
}

func (e *Engine) subscribeAndServe(ctx context.Context, source bus.Source) error {
	sh := e.shards[0]
	p, err := sh.openPatiently(ctx)
	if err != nil {
		return unlessEnded(ctx, err)
	}
	subscription, err := e.subscribe(ctx, p, source)
	if err != nil {
		return unlessEnded(ctx, err)
	}
	queue, _ := subscription.(checkpoint.QueueWitness)
	err = sh.checkAndServe(ctx, p, &session{subscription: subscription, queue: queue, sender: source})
	return errors.Join(err, subscription.Close())
}

// subscribe takes the parts of any shard.
func (e *Engine) subscribe(ctx context.Context, p *parts, source bus.Source) (bus.Subscription, error) {
	subscription, err := source.Subscribe(ctx, bus.Subscriber{
		Handler: p.namespace.Origin, Name: e.cfg.Name, Gate: gate{e, p.namespace}, Log: e.cfg.Log,
	})
	if err != nil {
		return nil, e.named(err)
	}
	return subscription, nil
}

// checkAndServe compares the store with the broker's checkpoint before it takes any message.
func (sh *shard) checkAndServe(ctx context.Context, p *parts, s *session) error {
	defer sh.begun.Add(s)()
	s.acks = p.consume.NewAcknowledger(s.queue, nil, s.retryOwner(), sh.firstCheck.pass)
	if s.queue == nil { // there is nothing to compare the store with
		sh.firstCheck.pass()
	} else if err := s.acks.CheckPatiently(ctx); err != nil {
		return unlessEnded(ctx, err)
	}
	_ = p.consume.WaitList.Recount(ctx) // before anything is fetched; the retry service repeats it, and reports a failure
	return sh.serve(ctx, p, s)
}

// Maintain only maintains the handler, until ctx ends. sender may be nil.
func (e *Engine) Maintain(ctx context.Context, sender bus.Sender) error {
	if checkpoint.WitnessOf(sender, e.cfg.Name) != nil {
		for _, sh := range e.shards {
			defer sh.firstCheck.expect()()
		}
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	wait := e.startOnEachShard(stop, func(sh *shard) error { return sh.maintain(ctx, sender) })
	return wait()
}

func (sh *shard) maintain(ctx context.Context, sender bus.Sender) error {
	p, err := sh.openPatiently(ctx)
	if err != nil {
		return unlessEnded(ctx, err)
	}
	witness := lossguard.WitnessWithoutQueue(sender, p.namespace.Origin, sh.index, len(sh.engine.shards))
	s := &session{sender: sender, witness: witness}
	defer sh.begun.Add(s)()
	onChecked := func() {}
	if witness != nil {
		onChecked = sh.firstCheck.pass
	}

	// Maintenance does not wait for a broker that is down. The acknowledger repeats the check beside it.
	s.acks = p.consume.NewAcknowledger(nil, witness, s.retryOwner(), onChecked)
	if err := s.acks.Check(ctx); storage.IsFatal(err) {
		return err
	}
	if ns := p.namespace; ns.Name != ns.Origin && sh.index == 0 {
		s.underNewName = checkpoint.WitnessOf(sender, ns.Name)
	}
	return sh.serve(ctx, p, s)
}

// unlessEnded drops the error of a start that the caller cut short.
func unlessEnded(ctx context.Context, err error) error {
	if hasEnded(ctx) {
		return nil
	}
	return err
}

func hasEnded(ctx context.Context) bool { return ctx.Err() != nil }

// serve receives messages and runs the maintenance services until ctx ends, and then shuts down.
func (sh *shard) serve(ctx context.Context, p *parts, s *session) error {
	if s.sender != nil && sh.engine.cfg.Telemetry != nil {
		s.sender = sh.engine.cfg.Telemetry.Sender(s.sender)
	}
	releaseWorkers := sh.engine.workers.Use()

	// Runs that have started outlast ctx, until abortRuns.
	runsCtx, abortRuns := context.WithCancel(context.WithoutCancel(ctx))
	defer abortRuns()
	submitter := task.NewSubmitter(runsCtx, task.FromBroker)
	s.receiver = p.consume.NewReceiver(submitter, s.acks)

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(sh.caller.Halted(), stop)()
	stopAcks := s.acks.Start(submitter, stop)
	var services sync.WaitGroup
	for _, service := range sh.services(p, s, submitter) {
		services.Go(func() { p.maintenance.Repeat(ctx, service) })
	}

	receiveErr := sh.receive(ctx, s)

	stop()
	s.receiver.Stop()
	drained := submitter.EmptiesWithin(sh.engine.cfg.DrainTimeout)
	abortRuns()
	if queueErr := stopAcks(); receiveErr == nil && queueErr != nil {
		receiveErr = sh.caller.Named(queueErr)
	}
	releaseWorkers()
	returned := drained || submitter.EmptiesWithin(consume.TimeToReturn)
	services.Wait()
	returned = returned || submitter.Tasks.Load() == 0 // what waited for the store has now had as long as the services
	sh.reportStop(p, s, receiveErr)
	sh.flush(p, s.sender)

	var shutdownErr error
	if !drained {
		shutdownErr = sh.drainError(returned)
	}
	if returned {
		shutdownErr = errors.Join(shutdownErr, sh.awaitWorkers())
	}
	return errors.Join(sh.caller.HaltError(), receiveErr, shutdownErr)
}

func (sh *shard) services(p *parts, s *session, submitter *task.Submitter) []maintenance.Service {
	watch := sh.newHangWatch(p, s, submitter)
	services := append(p.maintenance.Services(submitter, s.sender),
		p.maintenance.Heartbeat(func() format.Replica { return sh.replicaReport(s) }),
		sh.retryService(s),
		// Each checkpoint looks at the store too, but not while the broker is down.
		maintenance.Service{Name: "checking the store", Every: time.Second, RunOnce: p.namespace.MayRun},
		maintenance.Service{Name: "watching for runs that hang", Every: time.Second, RunOnce: watch.runOnce})
	if s.router != nil {
		services = append(services, sh.forwardService(s.router))
	}
	if s.queue != nil {
		services = append(services, maintenance.Service{
			Name:    "reading the stream again",
			Every:   time.Second,
			Wake:    s.acks.RereadDue(),
			RunOnce: s.acks.Reread,
		})
	}
	if s.underNewName != nil {
		reserve := func(ctx context.Context) error { return checkpoint.ReserveSeries(ctx, s.underNewName) }
		services = append(services, maintenance.Service{Name: "telling the broker of the new name", Every: time.Minute, RunOnce: reserve})
	}
	return services
}

// receive returns when ctx ends, or the subscription fails for good. Health counts the session until then.
func (sh *shard) receive(ctx context.Context, s *session) error {
	defer sh.sessions.Add(s)()
	if s.subscription == nil {
		<-ctx.Done()
		return nil
	}
	if s.router != nil {
		defer context.AfterFunc(ctx, s.stopAll)()
		s.router.Feed(s.receiver)
		return nil
	}
	if err := s.subscription.Receive(ctx, s.receiver); err != nil {
		return sh.caller.Named(err)
	}
	return nil
}

// flush stores the last counts and publishes the last messages, if that can be done at once.
func (sh *shard) flush(p *parts, sender bus.Sender) {
	if sh.caller.HaltError() != nil {
		return
	}
	p.maintenance.FlushCounts()
	if sender == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if err := p.maintenance.PublishOutbox(ctx, sender); err != nil {
		sh.log.Warn("what has not been published stays in the outbox, for the next replica", "error", err)
	}
}

func (sh *shard) drainError(returned bool) error {
	const text = "work was still in hand after DrainTimeout (%s), and was cancelled; its messages will be delivered again"
	err := fmt.Errorf(text, sh.engine.cfg.DrainTimeout)
	if !returned {
		err = fmt.Errorf("%w; some of it has not returned", err)
	}
	return sh.caller.Named(err)
}

// awaitWorkers keeps goroutines from outliving Run, unless another user of the handler needs them.
func (sh *shard) awaitWorkers() error {
	if sh.engine.workers.Wait(consume.TimeToReturn) {
		return nil
	}
	if sh.engine.processor.Runs().Decoding() > 0 {
		return sh.caller.Named(errors.New("a call of Config.Map or of the decoder has not returned; its message will be delivered again"))
	}
	// A client that ignores contexts, as go-redis does by default, must first reach its own timeout.
	sh.engine.workers.Wait(storecall.Timeout)
	return nil
}

// ReapplyAll gives the handler every record again, and waits for that. It is for tests.
func (e *Engine) ReapplyAll(ctx context.Context) error {
	all, err := e.openAll(ctx)
	for _, p := range all {
		err = errors.Join(err, p.maintenance.ReapplyAll(ctx))
	}
	return err
}

// Upkeep does, once, the maintenance that is due by the engine's clock. It is for tests.
func (e *Engine) Upkeep(ctx context.Context, sender bus.Sender) error {
	all, err := e.openAll(ctx)
	for _, p := range all {
		err = errors.Join(err, p.maintenance.RunDue(ctx, sender))
	}
	return err
}
