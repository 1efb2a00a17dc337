// Package health serves the health of a service's handlers over HTTP.
package health

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/engine"
)

// timeout is within the second that Kubernetes gives a probe by default.
const timeout = 900 * time.Millisecond

type report struct {
	Healthy  bool              `json:"healthy"`
	Handlers map[string]string `json:"handlers"`

	isUnready bool
}

// Endpoint answers 200 if [handler.Handler.Health] is nil for all of the handlers, and
// otherwise 503, within a second. The body has "ok" or a few fixed words for each:
//
//	{"healthy":false,"handlers":{"contacts":"ok","orders":"the broker cannot be reached"}}
//
// While only some of a handler's shards are down, the body says so and the status stays 200,
// so that a load balancer goes on sending it the other keys.
//
// It quotes no error, so it needs no login. Use it for readiness and for alerts, not for
// liveness: a restart does not cure an outage, and Run returns on any fault that waiting cannot cure.
func Endpoint(handlers ...*handler.Handler) http.Handler {
	checkers := make([]Checker, len(handlers))
	for i, h := range handlers {
		checkers[i] = h
	}
	return EndpointFor(checkers...)
}

// Checker is a part of a service that knows its own health, such as a handler or an idempotency.Middleware.
type Checker interface {
	Name() string

	// Health returns nil if the part works. It must return when its context ends.
	Health(context.Context) error
}

// EndpointFor is [Endpoint] for a service that has other parts than handlers.
func EndpointFor(checkers ...Checker) http.Handler {
	checkers = slices.Clone(checkers)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		result := check(r.Context(), checkers)
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		if result.isUnready {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_ = json.NewEncoder(w).Encode(result) // it fails only if the client has gone
	})
}

func check(ctx context.Context, checkers []Checker) report {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	faults := make([]error, len(checkers))
	var checks sync.WaitGroup
	for i, c := range checkers {
		checks.Go(func() { faults[i] = c.Health(ctx) })
	}
	checks.Wait()

	result := report{Healthy: true, Handlers: map[string]string{}}
	for i, c := range checkers {
		if faults[i] != nil {
			result.Healthy = false
			result.isUnready = result.isUnready || !isPartial(faults[i])
			result.Handlers[c.Name()] = summaryOf(faults[i])
		} else if result.Handlers[c.Name()] == "" {
			result.Handlers[c.Name()] = "ok"
		}
	}
	return result
}

// summaryOf never quotes the error, which may have an address or a password.
func summaryOf(err error) string {
	if fault, ok := errors.AsType[*engine.HealthError](err); ok {
		return fault.Summary
	}
	return "its check has failed"
}

func isPartial(err error) bool {
	fault, ok := errors.AsType[*engine.HealthError](err)
	return ok && fault.IsPartial
}
