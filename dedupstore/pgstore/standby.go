package pgstore

import "context"

// A commit that is waiting for a synchronous standby becomes visible if the wait is cancelled,
// as it is when its client gives up. The message then comes again and finds its own mark.
// That duplicate writes nothing, so it would be confirmed although a failover can still lose it.

// MustConfirm implements storage.Confirmer.
func (t *tx) MustConfirm() bool { return t.hasStandby && t.granted }

// Confirm implements storage.Confirmer.
func (t *tx) Confirm(ctx context.Context) error {
	t.queueConfirmation()
	return t.afterCommit(ctx, t.p.send(ctx))
}

// queueConfirmation undoes the transaction, and commits the smallest write in its place.
// The standby receives the log in order, so it has all that was read once it has that write.
func (t *tx) queueConfirmation() {
	t.p.queued = t.p.queued[:0]
	if t.joined {
		t.p.control(ends, "ROLLBACK TO "+joinedSavepoint)
		t.p.exec(`SELECT ` + durably)
	} else {
		t.p.control(ends, "ROLLBACK")
		t.p.begin()
	}
	t.queueToken()
	t.queueEnd()
}
