package pgstore

import (
	"context"
	"errors"
	"time"

	"github.com/lastword/lastword/internal/storage"
)

// Exchange makes two round trips. The first locks the namespace and loads all
// that the batch's results depend on. The second writes, commits and reads.
//
// It ignores Batch.Sync. Every batch writes, even one that is sent again, and so waits
// until the log is on disk up to its own commit.
func (d *driver) Exchange(ctx context.Context, b *storage.Batch) (reply *storage.Reply, err error) {
	err = d.withConnInTime(ctx, b.Lease, func(p *pipeline) error {
		tx := &serial{ctx: ctx, p: p, namespace: text(b.Namespace), locks: map[string]storage.Lock{}}
		if err := tx.load(b); err != nil {
			return errors.Join(err, tx.evictStalledHolder(err))
		}
		withoutReads := *b
		withoutReads.Reads = nil
		reply, err = storage.ExchangeSerially(tx, &withoutReads, tx.now)
		if err != nil {
			return err
		}
		p.exec("COMMIT")
		reply.Values = queueRows(p, tx.namespace, b.Reads) // the locks just claimed keep them from changing
		return p.send(ctx)
	})
	d.vacuumIfDue(b)
	return reply, err
}

// serial implements storage.Serial by answering from what load fetched, and
// queueing the writes.
type serial struct {
	ctx       context.Context
	p         *pipeline
	namespace param

	now     time.Time
	token   storage.Token
	guard   [][]byte
	receipt storage.Receipt
	locks   map[string]storage.Lock
	intents map[string][]byte
}

const microsNow = `(extract(epoch FROM clock_timestamp()) * 1000000)::bigint`

func (s *serial) load(b *storage.Batch) error {
	p := s.p
	p.begin()
	p.exec(`SELECT set_config('application_name', $1, true), set_config('lock_timeout', $2, true)`,
		text(exchangeName), text(stallTimeout))
	scanToken := func(c [][]byte) {
		s.token = storage.Token(readBigint(c[0]))
		s.now = time.UnixMicro(readBigint(c[1]))
	}
	p.query(scanToken, `
		INSERT INTO lastword.handlers AS h VALUES ($1, `+microsNow+`)
		ON CONFLICT (handler) DO UPDATE SET token = greatest(h.token + 1, excluded.token)
		RETURNING token, `+microsNow, s.namespace)
	if b.Guard.Table != nil {
		s.guard = queueRows(p, s.namespace, []storage.Ref{b.Guard.Ref})
	}
	scanReceipt := func(c [][]byte) {
		s.receipt.Number = uint64(readBigint(c[0]))
		s.receipt.Token = storage.Token(readBigint(c[1]))
		s.receipt.Results = c[2]
	}
	p.query(scanReceipt, `SELECT number, token, results FROM lastword.sessions WHERE handler = $1 AND session = $2`,
		s.namespace, text(b.Session))

	var names, inTransactions []string
	for i := range b.Claims {
		names = append(names, b.Claims[i].Locks...)
	}
	keepOutTransactions(p, b.Namespace, names, func(name string) { inTransactions = append(inTransactions, name) })
	for i := range b.Commits {
		names = append(names, b.Commits[i].Locks...)
	}
	s.intents = map[string][]byte{}
	scanLock := func(c [][]byte) {
		name := string(c[0])
		expires := time.UnixMicro(readBigint(c[2]))
		s.locks[name] = storage.Lock{Name: name, Token: storage.Token(readBigint(c[1])), Expires: expires}
		s.intents[name] = c[3]
	}
	p.query(scanLock, `SELECT name, token, expires, CASE WHEN expires <= `+microsNow+` THEN note END
		FROM lastword.locks WHERE handler = $1 AND name = ANY($2)`, s.namespace, keys(names))
	err := p.send(s.ctx)
	for _, name := range inTransactions {
		s.locks[name] = heldByTransaction(s.locks[name], s.now)
	}
	return err
}

// exchangeName marks a backend while it is in an exchange.
const exchangeName = "lastword exchange"

// evictStalledHolder ends another replica's exchange that has the namespace
// locked, and has long been waiting for its client. A replica that is cut off
// halfway through sending does not count as idle, so no timeout of the server's
// ends it, and it would block all the others for as long as TCP takes to give up.
func (s *serial) evictStalledHolder(cause error) error {
	const lockNotAvailable = "55P03"
	if sqlState(cause) != lockNotAvailable {
		return nil
	}
	s.p.rollBack(s.ctx)
	s.p.exec(`
		SELECT pg_terminate_backend(pid) FROM pg_stat_activity
		WHERE datname = current_database() AND application_name = $2
		AND wait_event_type = 'Client' AND xact_start < now() - $3::interval
		AND backend_xid = (SELECT xmax FROM lastword.handlers WHERE handler = $1)`,
		s.namespace, text(exchangeName), text(stallTimeout))
	return s.p.send(s.ctx)
}

// Rows is asked only for the guard.
func (s *serial) Rows(refs []storage.Ref) ([][]byte, error) { return s.guard[:len(refs)], nil }

func (s *serial) Locks([]string) (map[string]storage.Lock, error) { return s.locks, nil }
func (s *serial) Intent(name string) ([]byte, error)              { return s.intents[name], nil }
func (s *serial) Receipt(string) (storage.Receipt, error)         { return s.receipt, nil }

// NextToken returns the one that load stored, which has followed the server's clock.
func (s *serial) NextToken(storage.Token) (storage.Token, error) { return s.token, nil }

func (s *serial) Write(writes []storage.Write) error {
	queueWrites(s.p, s.namespace, writes)
	return nil
}

// lockColumns returns the locks as parameters, and records them for later calls of Locks.
func (s *serial) lockColumns(locks []storage.Lock) (names, tokens, expiries param) {
	nameList := make([]string, len(locks))
	tokenList := make([]int64, len(locks))
	expiryList := make([]int64, len(locks))
	for i, lock := range locks {
		s.locks[lock.Name] = lock
		nameList[i] = lock.Name
		tokenList[i] = int64(lock.Token)
		expiryList[i] = lock.Expires.UnixMicro()
	}
	return keys(nameList), bigints(tokenList), bigints(expiryList)
}

func (s *serial) Grant(locks []storage.Lock, intents [][]byte) error {
	if len(locks) > 0 {
		names, tokens, expiries := s.lockColumns(locks)
		s.p.exec(`
			INSERT INTO lastword.locks SELECT $1, * FROM unnest($2, $3, $4, $5)
			ON CONFLICT (handler, name)
			DO UPDATE SET token = excluded.token, expires = excluded.expires, note = excluded.note`,
			s.namespace, names, tokens, expiries, byteas(intents))
	}
	return nil
}

func (s *serial) Renew(locks []storage.Lock) error {
	if len(locks) > 0 {
		names, _, expiries := s.lockColumns(locks)
		s.p.exec(`UPDATE lastword.locks AS l SET expires = r.expires FROM unnest($2, $3) AS r (name, expires)
			WHERE handler = $1 AND l.name = r.name`,
			s.namespace, names, expiries)
	}
	return nil
}

func (s *serial) Release(names []string) error {
	for _, name := range names {
		delete(s.locks, name)
	}
	if len(names) > 0 {
		s.p.exec(`DELETE FROM lastword.locks WHERE handler = $1 AND name = ANY($2)`, s.namespace, keys(names))
	}
	return nil
}

func (s *serial) SaveReceipt(session string, r storage.Receipt) error {
	if s.receipt.Number == 0 {
		// Clearing old sessions as each new one starts keeps the table small.
		s.p.exec(`DELETE FROM lastword.sessions WHERE handler = $1 AND expires < $2`,
			s.namespace, bigint(s.now.UnixMicro()))
	}
	s.p.exec(`
		INSERT INTO lastword.sessions VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (handler, session)
		DO UPDATE SET number = excluded.number, token = excluded.token,
			expires = excluded.expires, results = excluded.results`,
		s.namespace, text(session), bigint(int64(r.Number)), bigint(int64(r.Token)),
		bigint(s.now.Add(storage.SessionLife).UnixMicro()), bytea(r.Results))
	return nil
}
