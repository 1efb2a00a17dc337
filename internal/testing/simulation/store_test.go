package simulation

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/storage"
)

var errNetwork = errors.New("the network has failed")

// link is a process's connection to the store.
type link struct{ *process }

func (l link) store() *dedupstore.Store { return access.Wrap[dedupstore.Store, storage.Driver](l) }

// call carries a request to the store, where serve runs under the world's mutex,
// and its answer back. Only the given faults can befall it, besides an outage.
func call[T any](ctx context.Context, l link, namespace string, at boundary, faults []fault, serve func() (T, error)) (answer T, err error) {
	var none T
	w := l.world
	if !l.pass(at.before()) {
		return none, storage.ErrClosed // which halts the dead process's engine
	}
	if err := ctx.Err(); err != nil {
		return none, err
	}

	w.locked(func() {
		w.beginLosses(at)
		f := callDropped
		if now := time.Now(); !now.Before(w.downUntil) && !now.Before(l.cutOffUntil) && !w.isDown(namespace) {
			f = l.draw("at "+string(at), 1, faults...)
		}
		switch f {
		case "":
			answer, err = serve()
			return
		case callRepeated:
			_, _ = serve() // the client sees only the second answer
			answer, err = serve()
			return
		case replyLost:
			_, _ = serve()
		case callLate:
			time.AfterFunc(l.dice("lateness").between(0, oneOf(l.dice("lateness"), lease/20, longestTrouble)), func() {
				w.locked(func() { _, _ = serve() })
			})
		}
		err = errNetwork
		l.troubleUntil(time.Now().Add(lease)) // for which the engine may back off
	})
	if !l.pass(at.after()) {
		return none, storage.ErrClosed
	}
	return answer, err
}

var (
	readFaults  = []fault{callDropped}
	writeFaults = []fault{callDropped, replyLost, callRepeated, callLate}
)

func (l link) Exchange(ctx context.Context, batch *storage.Batch) (*storage.Reply, error) {
	batch, at := copyOf(batch), atRenewal
	if slices.ContainsFunc(batch.Commits, func(c storage.Commit) bool { return !c.Renew }) {
		at = atCommit
	} else if len(batch.Claims) > 0 {
		at = atClaim
	}
	var known checkpoint.Checkpoint
	l.world.locked(func() { known = l.checkpoint })
	type answer struct {
		reply *storage.Reply
		salt  uint32 // that the store held as it answered
	}
	answered, err := call(ctx, l, batch.Namespace, at, writeFaults, func() (answer, error) {
		reply, err := l.world.store.Exchange(ctx, batch)
		if err == nil {
			l.world.witness(l.process, known, batch, reply)
			l.world.watchRefusal(l.started)
		} else if errors.Is(err, storage.ErrSuperseded) {
			l.world.seen[supersededBatch] = true
		}
		return answer{reply, l.world.storedCheckpoints().Loss.Salt}, err
	})
	if err == nil {
		l.world.locked(func() { l.world.leases.noteSalt(batch, answered.reply, answered.salt) })
	}
	return answered.reply, err
}

// copyOf is what a network would carry. The engine uses a batch's lists again once its call has returned.
func copyOf(original *storage.Batch) *storage.Batch {
	b := *original
	b.Commits, b.Claims, b.Reads = slices.Clone(b.Commits), slices.Clone(b.Claims), slices.Clone(b.Reads)
	for i := range b.Commits {
		b.Commits[i].Locks, b.Commits[i].Writes = slices.Clone(b.Commits[i].Locks), slices.Clone(b.Commits[i].Writes)
	}
	for i := range b.Claims {
		b.Claims[i].Locks, b.Claims[i].Intent = slices.Clone(b.Claims[i].Locks), slices.Clone(b.Claims[i].Intent)
	}
	return &b
}

func (l link) Sweep(ctx context.Context, namespace string, table *storage.Table, before time.Time, limit int) (bool, error) {
	w := l.world
	return call(ctx, l, namespace, atRead, writeFaults, func() (bool, error) {
		var marked []string
		for _, m := range w.workload.messages {
			if w.scenario.config.Retention > 0 && w.mark(m.ID).Verdict != "" {
				marked = append(marked, m.ID)
			}
		}
		more, err := w.store.Sweep(ctx, namespace, table, before, limit)
		for _, id := range marked {
			if w.mark(id).Verdict == "" {
				w.swept[id] = true
				w.log(l.name, "sweeps the mark of %s", id)
			}
		}
		return more, err
	})
}

func (l link) Check(ctx context.Context, namespace string) error {
	_, err := call(ctx, l, namespace, atRead, readFaults, func() (struct{}, error) { return struct{}{}, l.world.store.Check(ctx, namespace) })
	return err
}

func (l link) Get(ctx context.Context, namespace string, refs []storage.Ref) ([][]byte, error) {
	return call(ctx, l, namespace, atRead, readFaults, func() ([][]byte, error) { return l.world.store.Get(ctx, namespace, refs) })
}

func (l link) Scan(ctx context.Context, namespace string, span storage.Span) ([]storage.Row, error) {
	return call(ctx, l, namespace, atRead, readFaults, func() ([]storage.Row, error) { return l.world.store.Scan(ctx, namespace, span) })
}

func (l link) Count(ctx context.Context, namespace string, spans []storage.Span) ([]int, error) {
	return call(ctx, l, namespace, atRead, readFaults, func() ([]int, error) { return l.world.store.Count(ctx, namespace, spans) })
}

func (l link) Expired(ctx context.Context, namespace string, limit int) ([]string, error) {
	return call(ctx, l, namespace, atRead, readFaults, func() ([]string, error) { return l.world.store.Expired(ctx, namespace, limit) })
}

func (link) Drop(context.Context, string, []*storage.Table, ...storage.Write) error {
	return errors.ErrUnsupported
}

func (link) Walk(context.Context, string, []*storage.Table, storage.Visitor) (storage.Token, error) {
	return 0, errors.ErrUnsupported
}

func (link) Size(context.Context, string, []*storage.Table) (int64, error) {
	return 0, errors.ErrUnsupported
}

func (link) Inspect(context.Context, string) (storage.Inspection, error) {
	return storage.Inspection{}, errors.ErrUnsupported
}

func (link) Close() error { return nil }
