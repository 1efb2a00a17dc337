package pgstore

import (
	"context"
	"fmt"
	"slices"
)

// A caller's transaction keeps the advisory locks of every message that it is given. The server's
// lock table has a fixed size, and once that is full, everybody's queries fail. So when the table
// is half full, a transaction that has more than its share escalates: it locks the whole
// namespace, and needs no lock for any further message.
//
// What a transaction has done is kept in settings that are local to it. A rollback to a
// savepoint undoes those together with the locks.

// uncheckedSetting counts the locks taken since the lock table was last seen to have room.
const uncheckedSetting = "lastword.unchecked_locks"

// escalatedSetting is "on" in a transaction that has locked the namespace.
func (d *driver) escalatedSetting(namespace string) param {
	return text(fmt.Sprintf("lastword.escalated_%x", uint64(d.advisoryLock(namespace, wholeNamespace))))
}

// queueCallersLocks waits for the locks, since a caller's transaction may hold others
// already. If it polled, the server could not tell that it was in a deadlock.
func (t *tx) queueCallersLocks(o *opening) {
	p, d, names := &t.p, t.p.driver, slices.Concat(o.Claims...)
	escalated := d.escalatedSetting(o.Namespace)
	p.exec(`SELECT pg_advisory_xact_lock_shared($1::bigint)`, bigint(d.advisoryLock(o.Namespace, wholeNamespace)))
	p.exec(`SELECT pg_advisory_xact_lock(lock) FROM unnest($1::bigint[]) AS lock WHERE current_setting($2::text, true) IS DISTINCT FROM 'on'`,
		d.advisoryLocks(o.Namespace, names), escalated)
	p.query(func(c [][]byte) {
		rest := t.readSettings(o, c)
		o.escalated, o.uncheckedLocks = string(rest[0]) == "on", readBigint(rest[1])
	}, `SELECT `+settings+`, current_setting($1::text, true),
		set_config($2::text, (coalesce(nullif(current_setting($2::text, true), ''), '0')::bigint + $3::bigint)::text, true)::bigint`,
		escalated, text(uncheckedSetting), bigint(int64(len(names))))
}

// escalateIfCrowded looks at the lock table each time a transaction has taken another share of it.
func (t *tx) escalateIfCrowded(ctx context.Context, o *opening) error {
	if o.escalated || o.uncheckedLocks <= mostAdvisoryLocks {
		return nil
	}
	p, hasRoom := &t.p, false
	p.query(func([][]byte) { hasRoom = true }, `
		SELECT set_config($1::text, '0', true) WHERE (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory')
			< current_setting('max_locks_per_transaction')::bigint * current_setting('max_connections')::bigint / 2`,
		text(uncheckedSetting))
	if err := p.send(ctx); err != nil || hasRoom {
		return err
	}
	lockNamespace(p, o.Namespace)
	p.exec(`SELECT set_config($1::text, 'on', true)`, p.driver.escalatedSetting(o.Namespace))
	return p.send(ctx)
}

// reserveLeases is for a transaction that has escalated. A replica of stored format 1 grants
// leases without trying the namespace's lock, so this makes it wait at their rows instead.
// It may have committed since the opening's read, which is therefore made again.
func (t *tx) reserveLeases(o *opening) {
	names := slices.Concat(o.Claims...)
	o.unreserved, o.readAgain = len(names), true
	exposeLeases(&t.p, t.namespace, names, func() { o.unreserved-- })
}
