package pgstore

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/lastword/lastword/internal/storage"
)

// A transaction begins in one round trip: BEGIN, a statement that takes the locks, and one that reads.
// The last two cannot be one statement, whose snapshot would be from before it had the locks.

// pendingBegin is a request whose statements have been queued. Sending them fills in the rest.
type pendingBegin struct {
	*storage.BeginRequest
	storage.BeginResult // until finishBegin, Values has the guard's after the others

	leases     map[string]storage.Lock
	noLockRoom bool
	readAgain  bool // the values or the leases are not yet known for certain

	// These are of a caller's transaction: see escalation.go.
	uncheckedLocks int64
	escalated      bool
	unreserved     int // names that had a lease when they were to be reserved
}

func (t *tx) begin(ctx context.Context, request *storage.BeginRequest) (storage.Tx, *storage.BeginResult, error) {
	b := t.queueBegin(request)
	return t.afterBegin(ctx, b, t.p.send(ctx))
}

func (t *tx) newBegin(request *storage.BeginRequest) *pendingBegin {
	t.namespace = text(request.Namespace)
	t.forHandler = request.ForUser || t.isNested
	t.idleRequested = request.Idle
	b := &pendingBegin{BeginRequest: request}
	b.Conflicts = make([]storage.LockConflict, len(request.Claims))
	return b
}

func (t *tx) queueBegin(request *storage.BeginRequest) *pendingBegin {
	b := t.newBegin(request)
	switch {
	case t.isNested:
		t.queueCallersLocks(b)
	case t.forHandler:
		t.p.beginForHandler()
		t.queueLocksAndSettings(b)
	default:
		t.p.begin()
		t.queueLocksAndSettings(b)
	}
	if !b.Bare {
		t.queueFirstRead(b)
	}
	return b
}

func (t *tx) queueLocksAndSettings(b *pendingBegin) {
	idle := strconv.FormatInt(min(b.Idle.Milliseconds(), math.MaxInt32), 10)
	t.queueLocks(b, settingsColumns+`, `+lowerIdleTimeout, text(idle), func(columns [][]byte) {
		rest := t.settings.read(columns)
		t.settings.idleTimeout = string(rest[0])
	})
}

func (t *tx) queueFirstRead(b *pendingBegin) {
	if len(b.Claims) == 1 && len(b.Claims[0]) == 2 && len(b.Reads) == 2 {
		t.queueReadOfPair(b)
	} else {
		t.queueRead(b)
	}
	if b.WantsToken {
		t.queueToken()
	}
}

// afterBegin is given the result of sending b. It ends the transaction if it cannot be begun.
func (t *tx) afterBegin(ctx context.Context, b *pendingBegin, err error) (storage.Tx, *storage.BeginResult, error) {
	if err == nil && !b.Bare {
		err = t.finishBegin(ctx, b)
	}
	if err != nil {
		err = t.classify(ctx, err)
		t.Rollback(context.WithoutCancel(ctx))
		return nil, nil, err
	}
	return t, &b.BeginResult, nil
}

// finishBegin works out the result. It seldom needs another round trip, except above read committed.
func (t *tx) finishBegin(ctx context.Context, b *pendingBegin) error {
	if b.noLockRoom {
		return storage.ErrNoLockRoom
	}
	if err := t.escalateIfCrowded(ctx, b); err != nil {
		return err
	}
	if b.escalated {
		t.reserveLeases(b)
	}
	if b.readAgain {
		t.queueRead(b)
		if err := t.p.send(ctx); err != nil {
			return err
		}
	}
	if !b.Guard.Accepts(b.Values[len(b.Reads)]) {
		return storage.ErrEmptied
	}
	b.Values = b.Values[:len(b.Reads)]

	var unverified []string // locks whose leases the snapshot may not show
	for i, claim := range b.Claims {
		leased := storage.LeaseConflict(claim, b.leases, serverNow)
		b.Conflicts[i] = cmp.Or(b.Conflicts[i], leased, storage.LockConflict{Busy: b.unreserved > 0})
		if b.Conflicts[i] != (storage.LockConflict{}) {
			continue
		}
		t.holdsLocks = true
		if t.settings.oneSnapshot {
			unverified = append(unverified, claim...)
		}
	}
	if len(unverified) == 0 {
		return nil
	}
	queueLeaseProbe(&t.p, t.namespace, unverified, func() {})
	return t.p.send(ctx)
}

// serverNow stands for the server's present time. queueRead gives the end of a lease relative to it.
var serverNow = time.UnixMicro(0)

// queueRead loads the rows, then the guard, and the leases that exist on the claims.
func (t *tx) queueRead(b *pendingBegin) {
	b.Values = make([][]byte, len(b.Reads)+1)
	b.leases = map[string]storage.Lock{}
	names := `(SELECT $4::bytea[])::bytea[]` // hidden from the planner, as in wantedRows
	if t.isNested {
		// Nothing is prepared here. Shown how few they are, the planner uses the index,
		// and does not scan all the rows that queueLeaseProbe has left in a long transaction.
		names = `$4::bytea[]`
	}
	scan := func(c [][]byte) {
		number := readBigint(c[0])
		if c[2] == nil {
			b.Values[number-1] = c[1]
		} else {
			b.leases[string(c[2])] = storage.Lock{Expires: time.UnixMicro(number)}
		}
	}
	params := refParams(t.namespace, append(slices.Clip(b.Reads), b.Guard.Ref))
	t.p.query(scan, `
		SELECT n, `+lookUp("value")+`, NULL FROM `+wantedRows+`
		UNION ALL
		SELECT expires - `+microsNow+`, NULL, name FROM lastword.locks WHERE handler = $1 AND name = ANY(`+names+`)`,
		append(params, keys(slices.Concat(b.Claims...)))...)
}

// queueReadOfPair is queueRead for two rows under two locks, which is what one message usually needs.
// It is much cheaper without arrays. It learns only whether there is a lease, and not which.
func (t *tx) queueReadOfPair(b *pendingBegin) {
	const row = `SELECT value FROM lastword.rows WHERE handler = $1::text`
	const sql = `SELECT
		(` + row + ` AND tbl = $2::bigint AND key = $3::bytea),
		(` + row + ` AND tbl = $4::bigint AND key = $5::bytea),
		(` + row + ` AND tbl = $6::bigint AND key = $7::bytea),
		CASE WHEN EXISTS (SELECT FROM lastword.locks WHERE handler = $1 AND name IN ($8::bytea, $9::bytea))
		THEN 'leased' END`
	scan := func(c [][]byte) {
		b.Values = [][]byte{c[0], c[1], c[2]}
		b.readAgain = c[3] != nil
	}
	t.p.query(scan, sql, t.namespace,
		tableID(b.Reads[0].Table), key(b.Reads[0].Key),
		tableID(b.Reads[1].Table), key(b.Reads[1].Key),
		tableID(b.Guard.Table), key(b.Guard.Key),
		key(b.Claims[0][0]), key(b.Claims[0][1]))
}
