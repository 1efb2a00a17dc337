package simulation

import (
	"context"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
)

// undelayedDelivery is from a broker that cannot delay a retry.
type undelayedDelivery struct{ *delivery }

func (undelayedDelivery) RetriesAtOnce() {}

func (d undelayedDelivery) Retry(time.Duration) { d.delivery.Retry(0) }

func (d undelayedDelivery) Redelivered() bool {
	return d.world.scenario.cannotTellRepeats || d.delivery.Redelivered()
}

const (
	waitedForRun     sight = "a message acknowledged to Run while it waits in the store"
	waitedForProcess sight = "a message acknowledged by a caller of Process while it waits in the store"
	waitingAtLimit   sight = "as many messages waiting as MaxWaiting allows"
	waitingAtLoss    sight = "a loss while a message waits in the store"
)

var sightsOfWaiting = []sight{waitedForRun, waitedForProcess, waitingAtLimit, waitingAtLoss}

// The remaining methods need the world's mutex.

func (w *world) waitingMessages() (waiting []state.Waiting) {
	for _, ns := range w.shards {
		for row, err := range ns.Rows.Each(context.Background(), format.WaitingSpan()) {
			w.must(err)
			message, err := ns.DecodeWaiting(row)
			w.must(err)
			waiting = append(waiting, message)
		}
	}
	return waiting
}

func (w *world) isWaiting(id, key string) bool {
	return slices.ContainsFunc(w.waitingMessages(), func(m state.Waiting) bool { return m.Entry.ID == id && m.Entry.Key == key })
}

func (w *world) noteAcknowledgedWhileWaiting() {
	if w.scenario.ownConsumer {
		w.seen[waitedForProcess] = true
	} else {
		w.seen[waitedForRun] = true
	}
	if limit := w.scenario.config.MaxWaiting; limit > 0 && len(w.waitingMessages()) >= limit {
		w.seen[waitingAtLimit] = true
	}
}

// waitingRows counts the rows of messages that wait, with those that list them.
func (w *world) waitingRows() int { return w.countRows(format.WaitingTable) }
