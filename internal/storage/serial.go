package storage

import (
	"errors"
	"slices"
	"time"
)

// ErrSuperseded answers a batch that arrives after a later one of its session.
var ErrSuperseded = errors.New("a later batch of this session has already been carried out")

// Lock is a lock that somebody has claimed and not released.
type Lock struct {
	Name    string
	Token   Token
	Expires time.Time
}

// Receipt remembers a session's last batch, so that a repeat of it gets the same reply.
type Receipt struct {
	Number  uint64
	Token   Token
	Results []byte // a byte for each commit, then for each claim
}

// Serial is a transaction on one namespace that has the store to itself. A
// driver that can offer one gets Exchange from ExchangeSerially.
type Serial interface {
	// Rows returns the values of rows, nil for those that are absent.
	Rows(refs []Ref) ([][]byte, error)
	Write(writes []Write) error

	// Locks returns those of the named locks that exist. Names may repeat.
	Locks(names []string) (map[string]Lock, error)
	// Grant replaces locks and their intents, which may be nil.
	Grant(locks []Lock, intents [][]byte) error
	// Renew replaces locks and keeps their intents.
	Renew(locks []Lock) error
	// Release deletes locks and their intents.
	Release(names []string) error
	// Intent returns that of a lock, or nothing.
	Intent(name string) ([]byte, error)

	// Receipt returns the session's receipt, or the zero Receipt.
	Receipt(session string) (Receipt, error)
	SaveReceipt(session string, receipt Receipt) error
	// NextToken stores and returns a token above the last, and at least floor.
	NextToken(floor Token) (Token, error)
}

// ExchangeSerially carries out a batch. On error, the caller rolls back.
func ExchangeSerially(tx Serial, b *Batch, now time.Time) (*Reply, error) {
	if b.Guard.Table != nil {
		values, err := tx.Rows([]Ref{b.Guard.Ref})
		if err != nil {
			return nil, err
		}
		if !b.Guard.Accepts(values[0]) {
			return nil, ErrEmptied
		}
	}
	receipt, err := tx.Receipt(b.Session)
	if err != nil {
		return nil, err
	}

	var reply *Reply
	switch {
	case receipt.Number > b.Number:
		return nil, ErrSuperseded
	case receipt.Number == b.Number:
		reply = receipt.Reply(len(b.Commits))
	default:
		if reply, err = exchangeOnce(tx, b, now); err != nil {
			return nil, err
		}
		reply.Previous = receipt.Token
	}
	reply.Values, err = tx.Rows(b.Reads)
	return reply, err
}

// exchangeOnce carries out the commits and claims of a batch that has not been seen before.
func exchangeOnce(tx Serial, b *Batch, now time.Time) (reply *Reply, err error) {
	reply = new(Reply)
	expires := now.Add(b.Lease)
	// Following the clock keeps tokens rising even if the store is replaced.
	if reply.Token, err = tx.NextToken(Token(max(now.UnixMicro(), 1))); err != nil {
		return nil, err
	}
	if reply.Held, err = commit(tx, b.Commits, expires); err != nil {
		return nil, err
	}
	if reply.Grants, err = claim(tx, b.Claims, Lock{Token: reply.Token, Expires: expires}, now); err != nil {
		return nil, err
	}
	return reply, tx.SaveReceipt(b.Session, reply.receipt(b.Number))
}

func commit(tx Serial, commits []Commit, expires time.Time) ([]bool, error) {
	var names []string
	for i := range commits {
		names = append(names, commits[i].Locks...)
	}
	locks, err := tx.Locks(names)
	if err != nil {
		return nil, err
	}

	held := make([]bool, len(commits))
	var writes []Write
	var renewed []Lock
	released := names[:0] // names is no longer needed
	for i, c := range commits {
		if slices.ContainsFunc(c.Locks, func(name string) bool { return locks[name].Token != c.Token }) {
			continue
		}
		held[i] = true
		writes = append(writes, c.Writes...)
		if !c.Renew {
			released = append(released, c.Locks...)
			continue
		}
		for _, name := range c.Locks {
			renewed = append(renewed, Lock{name, c.Token, expires})
		}
	}
	if err := tx.Write(writes); err != nil {
		return nil, err
	}
	if err := tx.Renew(renewed); err != nil {
		return nil, err
	}
	return held, tx.Release(released)
}

// claim grants what it can of the claims. Each lock that it grants is a copy of lease.
func claim(tx Serial, claims []Claim, lease Lock, now time.Time) ([]Grant, error) {
	var names []string
	for i := range claims {
		names = append(names, claims[i].Locks...)
	}
	locks, err := tx.Locks(names)
	if err != nil {
		return nil, err
	}

	grants := make([]Grant, len(claims))
	granted := make([]Lock, 0, len(names))
	intents := make([][]byte, 0, len(names))
	for i, c := range claims {
		if grants[i], err = judgeClaim(tx, &c, locks, now); err != nil {
			return nil, err
		}
		if status := grants[i].Status; status != Granted && status != Inherited {
			continue
		}
		intent := c.Intent
		for _, name := range c.Locks {
			lease.Name = name
			locks[name] = lease
			granted = append(granted, lease)
			intents = append(intents, intent)
			intent = nil // only the first lock has it
		}
	}
	return grants, tx.Grant(granted, intents)
}

func judgeClaim(tx Serial, c *Claim, locks map[string]Lock, now time.Time) (Grant, error) {
	if slices.ContainsFunc(c.Locks, func(name string) bool { return locks[name].Expires.After(now) }) {
		return Grant{Status: Busy}, nil
	}
	first, exists := locks[c.Locks[0]]
	if !exists {
		return Grant{Status: Granted}, nil
	}
	// Its lease has ended, and its holder has not released it.
	intent, err := tx.Intent(first.Name)
	switch {
	case len(intent) == 0:
		return Grant{Status: Granted}, err
	case first.Token == c.Inherit:
		return Grant{Status: Inherited}, err
	}
	return Grant{Status: Abandoned, Holder: first.Token, Intent: intent}, err
}

func (r *Reply) receipt(number uint64) Receipt {
	results := make([]byte, len(r.Held), len(r.Held)+len(r.Grants))
	for i, held := range r.Held {
		if held {
			results[i] = 1
		}
	}
	for _, grant := range r.Grants {
		results = append(results, byte(grant.Status))
	}
	return Receipt{Number: number, Token: r.Token, Results: results}
}

// Reply rebuilds the reply to a batch with that many commits. A receipt holds
// no intents, so it reports Busy for Abandoned, and the claimant asks again.
func (r Receipt) Reply(commits int) *Reply {
	reply := &Reply{Token: r.Token, Held: make([]bool, commits), Grants: make([]Grant, len(r.Results)-commits)}
	for i, result := range r.Results {
		switch status := Status(result); {
		case i < commits:
			reply.Held[i] = result == 1
		case status == Abandoned:
			reply.Grants[i-commits].Status = Busy
		default:
			reply.Grants[i-commits].Status = status
		}
	}
	return reply
}
