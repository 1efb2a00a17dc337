package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/engine"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/wire"
)

// Target is where a replay's messages go: [Into], [Onto] or [Against].
type Target struct {
	handler *handler.Handler
	broker  *broker
	store   *dedupstore.Store
	name    string
}

type broker struct {
	sender  bus.Sender
	subject string
}

// subjectOf returns where an item is sent, or "" for a row of a file if no subject is given.
func (b *broker) subjectOf(it *item) string { return cmp.Or(b.subject, it.Raw.Subject) }

// noteSubject remembers where an item will be sent, if the broker wants to be asked about that.
func (r *run) noteSubject(it *item) {
	if r.target.broker == nil {
		return
	}
	if _, checks := r.target.broker.sender.(bus.ReplayChecker); checks {
		r.subjectsToCheck[r.target.broker.subjectOf(it)] = true
	}
}

// checkSubjects leaves a resumed replay alone, since the broker would take its earlier messages for newer ones.
func (r *run) checkSubjects(ctx context.Context) error {
	if r.summary.Resumed > 0 {
		return nil
	}
	for _, subject := range slices.Sorted(maps.Keys(r.subjectsToCheck)) {
		if err := r.target.broker.sender.(bus.ReplayChecker).CheckReplay(ctx, subject); err != nil {
			return err
		}
	}
	return nil
}

// Into settles messages with a handler in this process. One from
// handler.NewRecordKeeper only keeps them in its store.
func Into(h *handler.Handler) Target { return Target{handler: h} }

// Onto sends messages to a broker, with their own IDs and times, and with nothing
// by which it would drop those that it has had before. With no subject, each
// message of a stream goes to its own. The cursor is kept in the store, which may
// be nil for a replay that always starts from the first row. If the sender has a
// String method, replays onto senders of different names have separate cursors.
//
// A sender that is a [bus.ReplayChecker] may refuse the replay, as Kafka's does for a compacted topic that holds records.
func Onto(sender bus.Sender, subject string, store *dedupstore.Store) Target {
	if sender == nil {
		return Target{}
	}
	return Target{broker: &broker{sender, subject}, store: store}
}

// Against is for a dry run against a handler whose code is elsewhere. It goes by
// the settings that the handler last started with. It cannot know what the handler's
// decoder would refuse, what its Config.Current would find, or what its Config.SettleTie would settle.
func Against(store *dedupstore.Store, handler string) Target {
	return Target{store: store, name: handler}
}

func driverOf(store *dedupstore.Store) storage.Driver { return access.Unwrap(store) }

func findHandler(ctx context.Context, store *dedupstore.Store, handler string) (*state.Namespace, error) {
	if driverOf(store) == nil {
		return nil, errors.New("the store is nil")
	}
	return state.Find(ctx, driverOf(store), handler)
}

// engineFor returns the handler's engine, or nil for a broker.
func (t Target) engineFor(ctx context.Context, dryRun bool) (*engine.Engine, error) {
	e := access.Unwrap(t.handler)
	switch {
	case t.broker != nil && dryRun:
		return nil, errors.New("a broker gives no verdicts; make the dry run against the handler that consumes it")
	case t.broker != nil && t.broker.subject != "":
		return nil, bus.CheckSubject(t.broker.subject)
	case t.broker != nil:
		return nil, nil
	case e == nil && !dryRun:
		return nil, fmt.Errorf("without the code of handler %s, only a dry run can be made", t.name)
	case e == nil:
		ns, err := findHandler(ctx, t.store, t.name)
		if err != nil {
			return nil, err
		}
		if e, err = engine.FromStored(ctx, ns); err != nil {
			return nil, err
		}
	}
	return e, nil
}

// required is what a valid row has. A broker's consumers are not known, so there it goes by the mapping.
func (r *run) required() wire.Required {
	if r.engine == nil {
		byVersion := r.Fields.OrderBy != ""
		return wire.Required{
			Key: r.Fields.Key != "", Time: r.Fields.Time != "" && !byVersion, Version: byVersion, Forwards: true,
		}
	}
	required := r.engine.RequiredStamps()
	if r.snapshot != nil {
		required.Time = false // every row has the snapshot's
	}
	return required
}
