package engine

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/consume"
	"github.com/lastword/lastword/internal/lossguard"
	"github.com/lastword/lastword/internal/maintenance"
)

// subscribeAndServeShards is subscribeAndServe for a handler with shards. It subscribes as soon as one
// is open, and each of the others joins in when it can. An error of any that will not pass ends them all.
func (e *Engine) subscribeAndServeShards(ctx context.Context, source bus.Source) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	opened := make(chan *parts, len(e.shards))
	subscribed := make(chan struct{}) // closed once the next three are set
	var subscription bus.Subscription
	var router *consume.Router
	var queues []checkpoint.QueueWitness

	wait := e.startOnEachShard(stop, func(sh *shard) error {
		p, err := sh.openPatiently(ctx)
		if err != nil {
			return unlessEnded(ctx, err)
		}
		opened <- p
		select {
		case <-subscribed:
		case <-ctx.Done():
			return nil
		}
		e.recordStreams(ctx, p.namespace)
		s := &session{subscription: subscription, queue: queues[sh.index], sender: source, router: router, stopAll: stop}
		return sh.checkAndServe(ctx, p, s)
	})

	var first *parts
	select {
	case first = <-opened:
	case <-ctx.Done():
		return wait()
	}
	subscription, err := e.subscribe(ctx, first, source)
	if err != nil {
		err = unlessEnded(ctx, err)
		stop()
		return errors.Join(err, wait())
	}
	router = first.consume.NewRouter()
	queues = lossguard.ShardQueues(subscription, len(e.shards))
	close(subscribed)

	if err = router.Receive(ctx, subscription); err != nil {
		err = e.named(err)
	}
	stop()
	return errors.Join(err, wait(), subscription.Close())
}

// startOnEachShard calls work for the shards side by side, and onError after each that fails.
// wait returns their errors, each only once.
func (e *Engine) startOnEachShard(onError func(), work func(*shard) error) (wait func() error) {
	errs := make([]error, len(e.shards))
	var group sync.WaitGroup
	for i, sh := range e.shards {
		group.Go(func() {
			errs[i] = work(sh)
			if errs[i] != nil {
				onError()
			}
		})
	}
	return func() error {
		group.Wait()
		errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
		return errors.Join(slices.CompactFunc(errs, func(a, b error) bool { return a.Error() == b.Error() })...)
	}
}

// forwardService moves what the shard has kept for others while they were down.
func (sh *shard) forwardService(router *consume.Router) maintenance.Service {
	return maintenance.Service{
		Name:    "moving messages to a shard that was down",
		Every:   consume.PollEvery,
		RunOnce: func(ctx context.Context) error { return router.Forward(ctx, sh.index) },
	}
}
