package consume

import (
	"log/slog"
	"time"

	"github.com/lastword/lastword/bus"
)

// isAwaited reports whether the broker is waiting for the group's acknowledgements.
func (g *ackGroup) isAwaited() bool {
	if len(g.deliveries) == 0 {
		return false
	}
	_, isAwaited := fromBroker(g.deliveries[len(g.deliveries)-1].Delivery).(bus.Awaited)
	return isAwaited
}

// restAfter lets the next group grow, so that a busy handler writes few checkpoints.
// There is no rest if it cannot grow.
func (a *Acknowledger) restAfter(g *ackGroup) time.Duration {
	const restPerMessage, maxRest = 5 * time.Millisecond, 50 * time.Millisecond
	if a.isFull() || g.isAwaited() {
		return 0
	}
	return min(time.Duration(len(g.deliveries))*restPerMessage, maxRest)
}

// slowAcks warns once of a store that keeps a broker waiting, since nothing else would show why so few messages come.
type slowAcks struct {
	inARow int
	warned bool
}

func (s *slowAcks) note(log *slog.Logger, took time.Duration) {
	const slow, warnAfter = 500 * time.Millisecond, 10
	if took < slow {
		s.inARow = 0
		return
	}
	s.inARow++
	if s.inARow == warnAfter && !s.warned {
		s.warned = true
		log.Warn("the broker waits for acknowledgements, and each waits for the store's disk; "+
			"on Redis set appendfsync always, or let the broker send more messages at once", "wait", took)
	}
}
