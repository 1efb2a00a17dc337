package sqlitestore

import (
	"cmp"
	"database/sql"
	"slices"
	"strings"
	"time"

	"github.com/lastword/lastword/internal/storage"
)

// serial implements storage.Serial within a write transaction.
type serial struct {
	w         statements
	namespace string
	now       time.Time
}

const deleteRow = `DELETE FROM lastword_rows WHERE handler = ? AND tbl = ? AND key = ?`

// OR FAIL spares SQLite a journal for undoing one statement: after an error,
// the whole transaction is rolled back anyway.
var (
	putRows = newListStatement(`INSERT OR FAIL INTO lastword_rows VALUES ...
		ON CONFLICT DO UPDATE SET since = excluded.since, value = excluded.value`, "(?1, ?, ?, ?, ?)")
	getLocks = newListStatement(
		`SELECT name, token, expires FROM lastword_locks WHERE handler = ? AND name IN (...)`, "?")
	putLocks    = newListStatement(`INSERT OR REPLACE INTO lastword_locks VALUES ...`, "(?1, ?, ?, ?, ?)")
	deleteLocks = newListStatement(`DELETE FROM lastword_locks WHERE handler = ? AND name IN (...)`, "?")
)

func (s *serial) exec(query string, args []any) error {
	_, err := s.w.exec(query, args...)
	return err
}

func (s *serial) Rows(refs []storage.Ref) ([][]byte, error) {
	return readRows(s.w.query, s.namespace, refs)
}

func (s *serial) Write(writes []storage.Write) error {
	puts := make([]*storage.Write, 0, len(writes))
	for i := range writes {
		w := &writes[i]
		if w.Value != nil {
			puts = append(puts, w)
		} else if _, err := s.w.exec(deleteRow, s.namespace, w.Table.ID, blob(w.Key)); err != nil {
			return err
		}
	}
	// Neighbours in the B-tree share pages, which are then still at hand.
	slices.SortFunc(puts, func(a, b *storage.Write) int {
		return cmp.Or(cmp.Compare(a.Table.ID, b.Table.ID), strings.Compare(a.Key, b.Key))
	})
	return putRows.each(len(puts), []any{s.namespace}, func(args []any, i int) []any {
		var since any
		if puts[i].Since != 0 {
			since = puts[i].Since
		}
		return append(args, int64(puts[i].Table.ID), blob(puts[i].Key), since, puts[i].Value)
	}, s.exec)
}

func eachName(names []string) func([]any, int) []any {
	return func(args []any, i int) []any { return append(args, blob(names[i])) }
}

func (s *serial) Locks(names []string) (map[string]storage.Lock, error) {
	locks := make(map[string]storage.Lock, len(names))
	var name string
	var token, expires int64
	scan := func(rows *sql.Rows) error {
		err := rows.Scan(&name, &token, &expires)
		locks[name] = storage.Lock{Name: name, Token: storage.Token(token), Expires: time.UnixMicro(expires)}
		return err
	}
	run := func(query string, args []any) error { return eachRow(s.w.query, query, args, scan) }
	return locks, getLocks.each(len(names), []any{s.namespace}, eachName(names), run)
}

func (s *serial) Grant(locks []storage.Lock, intents [][]byte) error {
	return putLocks.each(len(locks), []any{s.namespace}, func(args []any, i int) []any {
		return append(args, blob(locks[i].Name), int64(locks[i].Token), locks[i].Expires.UnixMicro(), intents[i])
	}, s.exec)
}

func (s *serial) Renew(locks []storage.Lock) error {
	for _, lock := range locks {
		_, err := s.w.exec(`UPDATE lastword_locks SET expires = ? WHERE handler = ? AND name = ?`,
			lock.Expires.UnixMicro(), s.namespace, blob(lock.Name))
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *serial) Release(names []string) error {
	return deleteLocks.each(len(names), []any{s.namespace}, eachName(names), s.exec)
}

func (s *serial) Intent(name string) (intent []byte, err error) {
	err = queryRow(s.w, `SELECT note FROM lastword_locks WHERE handler = ? AND name = ?`,
		[]any{s.namespace, blob(name)}, &intent)
	return intent, err
}

func (s *serial) Receipt(session string) (r storage.Receipt, err error) {
	const query = `
		SELECT number, token, results FROM lastword_sessions WHERE handler = ?1 AND session = ?2 UNION ALL
		SELECT number, token, results FROM lastword_sessions WHERE handler = ?1 AND session = ?3`
	err = eachRow(s.w.query, query, []any{s.namespace, session, session + idleSuffix}, func(rows *sql.Rows) error {
		var found storage.Receipt
		err := rows.Scan(&found.Number, &found.Token, &found.Results)
		if found.Number > r.Number {
			r = found
		}
		return err
	})
	if err == nil && r.Number == 0 {
		// Clearing old sessions as each new one starts keeps the table small.
		_, err = s.w.exec(`DELETE FROM lastword_sessions WHERE expires < ?`, s.now.UnixMicro())
	}
	return r, err
}

func (s *serial) SaveReceipt(session string, r storage.Receipt) error {
	_, err := s.w.exec(`INSERT OR REPLACE INTO lastword_sessions VALUES (?, ?, ?, ?, ?, ?)`,
		s.namespace, session, r.Number, r.Token, s.now.Add(storage.SessionLife).UnixMicro(), r.Results)
	return err
}

// idleSuffix follows the session in the receipt of a batch that has only advisory writes, or none.
// A session can thus have two receipts. The later one counts, and a bulk heeds only the one without the suffix.
const idleSuffix = " idle"

// idleSerial is the serial of such a batch.
type idleSerial struct{ *serial }

func (s idleSerial) SaveReceipt(session string, r storage.Receipt) error {
	return s.serial.SaveReceipt(session+idleSuffix, r)
}

func serialFor(b *storage.Batch, w *writer, now time.Time) storage.Serial {
	s := &serial{w, b.Namespace, now}
	for i := range b.Commits {
		if slices.ContainsFunc(b.Commits[i].Writes, func(w storage.Write) bool { return !w.Advisory }) {
			return s
		}
	}
	return idleSerial{s}
}

func (s *serial) NextToken(floor storage.Token) (token storage.Token, err error) {
	err = queryRow(s.w, `UPDATE lastword_store SET token = max(token + 1, ?) RETURNING token`, []any{floor}, &token)
	return token, err
}
