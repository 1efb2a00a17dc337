package simulation

import (
	"fmt"
	"time"

	"github.com/lastword/lastword/internal/ledger"
	"github.com/lastword/lastword/internal/storage"
)

// leases is an account of the store's grants, kept from its traffic alone. It tells the
// checks whose lease held and whose commit counted, whatever the engine believed.
type leases struct {
	lastBatch map[string]uint64 // by session
	granted   map[grantID]*grant
	latest    map[string]*grant // by first lock
}

type grantID struct {
	token storage.Token
	lock  string // the first
}

type grant struct {
	token          storage.Token
	entry          *ledger.Entry // the message or decision in hand, if there is one
	previous, next *grant        // of its first lock

	expires  time.Time
	released bool
	run      *run
}

func newLeases() leases {
	return leases{lastBatch: map[string]uint64{}, granted: map[grantID]*grant{}, latest: map[string]*grant{}}
}

func (g *grant) holds() bool { return !g.released && time.Now().Before(g.expires) }

// trigger names what the grant was claimed for.
func (g *grant) trigger() string {
	switch e := g.entry; {
	case e == nil:
		return ""
	case e.Order.OfRecord():
		return fmt.Sprintf("%s in case %.8s/%d", e.Order.Action, e.Order.Case, e.Order.Revision)
	case e.Order != nil:
		return fmt.Sprintf("%s of %s in case %.8s/%d", e.Order.Action, e.ID, e.Order.Case, e.Order.Revision)
	default:
		return e.ID
	}
}

// under returns the grant that a handler is running under, or nil.
func (l *leases) under(token storage.Token, key, id string) *grant {
	for name, g := range l.granted {
		if name.token == token && g.entry != nil && g.entry.Key == key && (key != "" || g.entry.ID == id) {
			return g
		}
	}
	return nil
}

func (l *leases) anyMessageInHand() bool {
	for _, g := range l.latest {
		if g.entry != nil && !g.released {
			return true
		}
	}
	return false
}

// witness notes a batch that the store has answered.
func (w *world) witness(p *process, batch *storage.Batch, reply *storage.Reply) {
	l := &w.leases
	if batch.Number <= l.lastBatch[batch.Session] {
		w.seen[answeredFromReceipt] = true
		return
	}
	l.lastBatch[batch.Session] = batch.Number
	for i, c := range batch.Commits {
		if len(c.Locks) > 0 && l.granted[grantID{c.Token, c.Locks[0]}] != nil {
			w.witnessCommit(p, l.granted[grantID{c.Token, c.Locks[0]}], c, reply.Held[i], batch.Lease)
		}
	}
	for i, c := range batch.Claims {
		if status := reply.Grants[i].Status; status == storage.Granted || status == storage.Inherited {
			w.witnessGrant(p, c, &grant{token: reply.Token, expires: time.Now().Add(batch.Lease)})
		}
	}
}

func (w *world) witnessCommit(p *process, g *grant, c storage.Commit, held bool, length time.Duration) {
	switch {
	case c.Renew && held:
		g.expires = time.Now().Add(length)
	case c.Renew:
	case !held && g.entry != nil:
		w.seen[refusedCommit] = true
		w.log(p.name, "is refused the commit of %s on %s", g.trigger(), g.entry.Key)
	case held:
		if g.released = true; g.entry == nil {
			return
		}
		verdict := w.mark(g.entry.ID).Verdict
		w.log(p.name, "releases %s with %d writes; the mark of %s is %q", g.entry.Key, len(c.Writes), g.trigger(), verdict)
		if r := g.run; r != nil && r.succeeded && len(c.Writes) > 0 {
			r.verdict = verdict
			w.noteCommit(r)
		}
	}
}

func (w *world) witnessGrant(p *process, c storage.Claim, g *grant) {
	l, lock := &w.leases, c.Locks[0]
	if g.previous = l.latest[lock]; g.previous != nil {
		g.previous.next = g
	}
	l.latest[lock], l.granted[grantID{g.token, lock}] = g, g
	if c.Note == nil {
		return
	}
	w.must(w.openLedger())
	entry, err := w.ledger.DecodeNote(c.Note)
	w.must(err)
	g.entry = &entry
	verb := "leases"
	if c.Inherit != 0 && g.previous != nil && !g.previous.released {
		verb, w.seen[inheritedMessage] = "inherits", true
	}
	w.log(p.name, "%s %s for %s", verb, entry.Key, g.trigger())
}
