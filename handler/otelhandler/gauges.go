package otelhandler

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/query"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
)

// gauges are read from the store at each collection, so all replicas report the same.
type gauges struct {
	up, open, decided, outbox, waiting metric.Int64ObservableGauge
	oldest, overdue                    metric.Float64ObservableGauge

	mu         sync.Mutex
	namespaces map[string]*state.Namespace
}

func (g *gauges) create(meter metric.Meter) error {
	var errs [8]error
	g.namespaces = map[string]*state.Namespace{}
	count := func(name, unit, description string) (metric.Int64ObservableGauge, error) {
		return meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
	}
	g.up, errs[0] = count("lastword.store.up", "{store}",
		"1 if the other gauges could be read from the store, and otherwise 0.")
	g.open, errs[1] = count("lastword.cases.open", "{case}", "Cases that wait for a person.")
	g.decided, errs[2] = count("lastword.cases.decided", "{case}", "Decisions that wait for a consumer.")
	g.outbox, errs[3] = count("lastword.outbox.backlog", "{message}", "Messages that wait to be published.")
	g.oldest, errs[4] = meter.Float64ObservableGauge("lastword.cases.oldest.age",
		metric.WithUnit("s"), metric.WithDescription("Age of the oldest open case, or 0."))
	g.waiting, errs[5] = count("lastword.retries.waiting", "{message}", "Messages that wait in the store for a retry.")
	g.overdue, errs[6] = meter.Float64ObservableGauge("lastword.retries.overdue",
		metric.WithUnit("s"), metric.WithDescription("How long the first of the waiting messages has been due, or 0."))
	_, errs[7] = meter.RegisterCallback(g.observe, g.up, g.open, g.decided, g.outbox, g.oldest, g.waiting, g.overdue)
	return errors.Join(errs[:]...)
}

func (g *gauges) watch(ns *state.Namespace) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.namespaces[ns.Name] = ns
}

// observe never returns an error, since some exporters would then drop all of the process's metrics.
func (g *gauges) observe(ctx context.Context, o metric.Observer) error {
	const timeout = 3 * time.Second
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	g.mu.Lock()
	unread := maps.Clone(g.namespaces)
	g.mu.Unlock()

	type reading struct {
		handler string
		query.Backlog
		err error
	}
	readings := make(chan reading, len(unread))
	for name, ns := range unread {
		go func() { // since a store's client may ignore the context
			backlog, err := readBacklog(ctx, ns)
			readings <- reading{name, backlog, err}
		}()
	}
	for range cap(readings) {
		select {
		case r := <-readings:
			if r.err == nil {
				g.report(o, handlerKey.String(r.handler), &r.Backlog)
			}
			if r.err == nil || errors.Is(r.err, storage.ErrClosed) { // as it is when the service shuts down
				delete(unread, r.handler)
			}
		case <-ctx.Done():
		}
	}
	for name := range unread {
		o.ObserveInt64(g.up, 0, metric.WithAttributes(handlerKey.String(name)))
	}
	return nil
}

// readBacklog adds up all the shards of the handler that ns is one of. It fails unless it can read each.
func readBacklog(ctx context.Context, ns *state.Namespace) (query.Backlog, error) {
	const maxCount = 100_000 // a store that is slow to count may stop there
	sum := query.Backlog{Open: make([]int, len(format.Kinds))}
	shards, err := ns.Shards(ctx)
	if err != nil {
		return sum, err
	}
	for _, shard := range shards {
		b, err := query.New(shard).Backlog(ctx, maxCount)
		if err != nil {
			return sum, err
		}
		for kind, count := range b.Open {
			sum.Open[kind] += count
		}
		sum.Decided += b.Decided
		sum.Announcements += b.Announcements
		sum.Emitted += b.Emitted
		sum.Stored += b.Stored
		sum.OldestOpen = earlier(sum.OldestOpen, b.OldestOpen)
		sum.FirstDue = earlier(sum.FirstDue, b.FirstDue)
	}
	return sum, nil
}

// earlier takes a zero time for none.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

func (g *gauges) report(o metric.Observer, handler attribute.KeyValue, b *query.Backlog) {
	const kindKey, outboxKey = attribute.Key("lastword.case.kind"), attribute.Key("lastword.outbox")
	o.ObserveInt64(g.up, 1, metric.WithAttributes(handler))
	for i, kind := range format.Kinds {
		o.ObserveInt64(g.open, int64(b.Open[i]), metric.WithAttributes(handler, kindKey.String(string(kind))))
	}
	o.ObserveInt64(g.decided, int64(b.Decided), metric.WithAttributes(handler))
	o.ObserveInt64(g.outbox, int64(b.Announcements), metric.WithAttributes(handler, outboxKey.String("announcements")))
	o.ObserveInt64(g.outbox, int64(b.Emitted), metric.WithAttributes(handler, outboxKey.String("emitted")))
	o.ObserveFloat64(g.oldest, secondsSince(b.OldestOpen), metric.WithAttributes(handler))
	o.ObserveInt64(g.waiting, int64(b.Stored), metric.WithAttributes(handler))
	o.ObserveFloat64(g.overdue, secondsSince(b.FirstDue), metric.WithAttributes(handler))
}

// secondsSince returns 0 for a time that is zero or has not come.
func secondsSince(t time.Time) float64 {
	if t.IsZero() {
		return 0
	}
	return max(time.Since(t), 0).Seconds()
}
