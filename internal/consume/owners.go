package consume

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/query"
)

// A store that goes back in time brings back waiting messages that have run since. Only the checkpoints of the replica
// that ran one show that. So each has an owner, which names the replicas that share those checkpoints: see
// format.Replica.RetryOwner. Where a repeat would do harm, no other replica runs it.
//
// The owner is chosen when the message is stored, and never changes, since the store could lose the change too.
// If its replicas have gone, nobody is left who knows whether the message has run, so it becomes a case.

// ChooseOwner returns the owner for the retries of Process, given those of this process's calls of Run and Maintain.
// It prefers one that has a name, and so checkpoints, even if that is another replica's.
func (h *Handler) ChooseOwner(ctx context.Context, own []string) (string, error) {
	if i := slices.IndexFunc(own, func(owner string) bool { return owner != "" }); i >= 0 {
		return own[i], nil
	}
	replicas, err := query.New(h.Namespace).Replicas(ctx)
	if err != nil {
		return "", err
	}
	for _, r := range replicas {
		if query.IsRunning(r) && r.RetryOwner() != "" {
			return r.RetryOwner(), nil
		}
	}
	if len(own) == 0 && len(replicas) > 0 { // the last to have reported is the likeliest to come back
		return replicas[0].RetryOwner(), nil
	}
	return "", nil
}

// ownerWatch follows the reports of another owner's replicas, while it has messages that are due.
type ownerWatch struct {
	lookedAt time.Time
	lastSeen time.Time // zero if none is listed
	looks    int       // since lastSeen changed
}

// hasGone is true once the owner has not reported for an hour, of which this replica has watched five minutes. So after
// an outage of the whole service or of the store, it has time to come back. hasGone seldom reads from the store.
func (w *ownerWatch) hasGone(ctx context.Context, h *Handler, owner string) bool {
	const (
		gap       = 5 * time.Second
		warnAt    = int(time.Minute / gap)
		minLooks  = int(5 * time.Minute / gap)
		goneAfter = time.Hour
	)
	if time.Since(w.lookedAt) >= gap {
		w.look(ctx, h, owner)
		if w.looks == warnAt {
			h.log().Warn("retries are due, and none of the replicas that may run them is running; start one, "+
				"or the retries will become expired cases", "owner", cmp.Or(owner, "a replica with no checkpoints"))
		}
	}
	return w.looks >= minLooks && h.now().Sub(w.lastSeen) >= goneAfter
}

// look starts the count again if the store cannot be read, since the owner may then be unable to report.
func (w *ownerWatch) look(ctx context.Context, h *Handler, owner string) {
	replicas, err := query.New(h.Namespace).Replicas(ctx)
	var lastSeen time.Time
	if i := slices.IndexFunc(replicas, func(r format.Replica) bool { return r.RetryOwner() == owner }); i >= 0 {
		lastSeen = replicas[i].LastSeen
	}
	if err != nil || !lastSeen.Equal(w.lastSeen) {
		w.looks = 0
	}
	*w = ownerWatch{lookedAt: time.Now(), lastSeen: lastSeen, looks: w.looks + 1}
}
