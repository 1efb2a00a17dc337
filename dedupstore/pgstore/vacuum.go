package pgstore

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastword/lastword/internal/storage"
)

// Every exchange leaves dead rows in the tables locks, sessions and handlers. Autovacuum comes once
// a minute at most, by when a busy handler has left hundreds of megabytes. So the store cleans them itself.

const (
	vacuumAfterBytes = 4 << 20
	vacuumTimeout    = 15 * time.Second

	// The tables are rewritten if they are larger than this, and mostly waste.
	rewriteAboveBytes = 16 << 20
)

// vacuumer starts a vacuum whenever exchanges have written enough, unless one is under way.
type vacuumer struct {
	written atomic.Int64 // bytes, since the last vacuum began
	running sync.Mutex
}

// vacuumIfDue counts what a batch has written to the tables. It does not wait for the vacuum.
func (d *driver) vacuumIfDue(b *storage.Batch) {
	const rowBytes = 128 // a guess at a row with its index entry, but for the intent
	bytes := 2 * rowBytes
	for i := range b.Claims {
		bytes += len(b.Claims[i].Locks)*rowBytes + len(b.Claims[i].Intent)
	}
	v := &d.vacuumer
	if v.written.Add(int64(bytes)) < vacuumAfterBytes || !v.running.TryLock() {
		return
	}
	v.written.Store(0)
	go func() {
		defer v.running.Unlock()
		ctx, cancel := context.WithTimeout(context.Background(), vacuumTimeout)
		defer cancel()
		_ = d.withConn(ctx, func(p *pipeline) error { return vacuum(ctx, p) }) // the next one tries again
	}()
}

// wait returns when no vacuum is under way.
func (v *vacuumer) wait() {
	v.running.Lock()
	defer v.running.Unlock()
}

// leaseTables describes the tables that exchanges fill with dead rows.
type leaseTables struct {
	exist                bool
	isOwner, mayTruncate bool // of the store's role
	bytes                int64
}

func (t *leaseTables) queueRead(p *pipeline) {
	scan := func(c [][]byte) {
		*t = leaseTables{exist: true, isOwner: readBool(c[0]), mayTruncate: readBool(c[1]), bytes: readBigint(c[2])}
	}
	p.query(scan, `SELECT bool_and(pg_has_role(relowner, 'USAGE')), bool_and(has_table_privilege(oid, 'TRUNCATE')),
			coalesce(sum(pg_total_relation_size(oid)), 0)::bigint
		FROM pg_class WHERE relname IN ('locks', 'sessions', 'handlers')
		AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1::name) HAVING count(*) > 0`,
		text(p.driver.schemaName))
}

// vacuum does as much as the role is allowed to.
func vacuum(ctx context.Context, p *pipeline) error {
	var tables leaseTables
	tables.queueRead(p)
	if err := p.send(ctx); err != nil {
		return err
	}
	if tables.isOwner {
		p.exec(`VACUUM (SKIP_LOCKED, INDEX_CLEANUP, TRUNCATE false) lastword.locks, lastword.sessions, lastword.handlers`)
		if err := p.send(ctx); err != nil {
			return err
		}
	}
	if !tables.mayTruncate || tables.bytes <= rewriteAboveBytes {
		return nil
	}
	return rewriteIfWasteful(ctx, p, tables.bytes)
}

// rewriteLeaseTables drops the dead rows even if an old transaction could still see them, which a vacuum
// never does. Such a transaction then sees no leases at all, but queueLeaseProbe finds them for it.
//
// The first lock waits only for exchanges. The second gives up at once if a backup or a handler's transaction
// is using the tables, since exchanges queue behind it. They also wait for the copying, so the server
// itself limits that: a replica that is cut off could not cancel it.
const rewriteLeaseTables = `
	BEGIN ISOLATION LEVEL READ COMMITTED;
	SET LOCAL statement_timeout = '` + stallTimeout + `';
	SET LOCAL lock_timeout = '500ms';
	LOCK lastword.handlers IN EXCLUSIVE MODE;
	SET LOCAL lock_timeout = '10ms';
	LOCK lastword.locks, lastword.sessions, lastword.handlers;
	DO $rewrite$ DECLARE
		kept_locks    lastword.locks[]    := ARRAY(SELECT kept FROM lastword.locks AS kept);
		kept_sessions lastword.sessions[] := ARRAY(SELECT kept FROM lastword.sessions AS kept);
		kept_handlers lastword.handlers[] := ARRAY(SELECT kept FROM lastword.handlers AS kept);
	BEGIN
		TRUNCATE lastword.locks, lastword.sessions, lastword.handlers;
		INSERT INTO lastword.locks SELECT * FROM unnest(kept_locks);
		INSERT INTO lastword.sessions SELECT * FROM unnest(kept_sessions);
		INSERT INTO lastword.handlers SELECT * FROM unnest(kept_handlers);
	END $rewrite$;
	COMMIT`

// rewriteIfWasteful leaves tables of the given size alone if copying their live rows would gain little, or take long.
func rewriteIfWasteful(ctx context.Context, p *pipeline, bytes int64) error {
	var live int64
	p.query(func(c [][]byte) { live = readBigint(c[0]) }, `SELECT
		(SELECT coalesce(sum(128 + coalesce(length(note), 0)), 0) FROM lastword.locks) +
		(SELECT coalesce(sum(128 + coalesce(length(results), 0)), 0) FROM lastword.sessions)`)
	if err := p.send(ctx); err != nil || live > min(bytes/4, rewriteAboveBytes) {
		return err
	}
	// One message has the whole transaction, so a replica that is cut off cannot leave the tables locked.
	return p.conn.(pgxConn).conn.PgConn().Exec(ctx, p.driver.qualify(rewriteLeaseTables)).Close()
}
