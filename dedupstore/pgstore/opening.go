package pgstore

import (
	"bytes"
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lastword/lastword/internal/storage"
)

// An opening is one round trip, and as few statements as it can be: the locks, and
// then the reads, which must have a snapshot from after the locks were had.

func (t *tx) claimAndRead(ctx context.Context, o *storage.Opening) (*storage.Opened, error) {
	p, names := &t.p, slices.Concat(o.Claims...)
	opened := &storage.Opened{Obstacles: make([]storage.Obstacle, len(o.Claims))}
	var oneSnapshot bool
	noteSettings := func(c [][]byte) { t.role, oneSnapshot = string(c[0]), !strings.HasPrefix(string(c[1]), "read") }
	if t.joined {
		awaitLocks(p, o.Namespace, names)
		p.query(noteSettings, `SELECT `+settings)
	} else {
		t.beginAndClaim(o, opened.Obstacles, noteSettings)
	}
	if o.Bare {
		return nil, p.send(ctx)
	}

	leases := map[string]storage.Lock{}
	values := queueRowsAndLeases(p, t.namespace, append(slices.Clip(o.Reads), o.Guard.Ref), names, leases)
	if wanted := &p.driver.tokensWanted; wanted.Load() > 0 {
		wanted.Add(-1)
		t.queueToken()
	}
	if err := p.send(ctx); err != nil {
		return nil, err
	}
	if !bytes.Equal(values[len(o.Reads)], o.Guard.Value) {
		return nil, storage.ErrEmptied
	}

	opened.Values, names = values[:len(o.Reads)], nil
	for i, claim := range o.Claims {
		if opened.Obstacles[i] = cmp.Or(opened.Obstacles[i], storage.LeaseObstacle(claim, leases, serversNow)); opened.Obstacles[i] == (storage.Obstacle{}) {
			names = append(names, claim...)
		}
	}
	if oneSnapshot && len(names) > 0 {
		exposeLeases(p, t.namespace, names)
		return opened, p.send(ctx)
	}
	return opened, nil
}

const settings = `current_setting('role'), current_setting('transaction_isolation')`

// beginAndClaim leaves the isolation level of a transaction that is lent to the service,
// whose statements may rely on it, and so too a limit on idling if it has set one.
func (t *tx) beginAndClaim(o *storage.Opening, obstacles []storage.Obstacle, noteSettings func([][]byte)) {
	const prefix = `SELECT ` + settings + `, ` + durably + `, CASE WHEN current_setting('idle_in_transaction_session_timeout') = '0'
		THEN set_config('idle_in_transaction_session_timeout', $1, true) END, `
	p := &t.p
	if o.Lends {
		p.exec(`BEGIN`)
	} else {
		p.begin()
	}
	idle := text(strconv.FormatInt(min(o.Idle.Milliseconds(), math.MaxInt32), 10))
	refusals, params := p.driver.tryClaims(o)
	p.query(func(c [][]byte) {
		noteSettings(c)
		for claim := range strings.FieldsSeq(string(c[4])) {
			i, _ := strconv.Atoi(claim) // the server has printed what it was given
			obstacles[i].Busy = true
		}
	}, prefix+refusals, append([]param{idle}, params...)...)
}

// serversNow is what the ends of leases are made relative to, since only the server's clock counts.
var serversNow = time.UnixMicro(0)

// queueRowsAndLeases is queueRows, and also fills in the leases that exist on some names.
func queueRowsAndLeases(p *pipeline, namespace param, refs []storage.Ref, names []string, leases map[string]storage.Lock) [][]byte {
	values := make([][]byte, len(refs))
	p.query(func(c [][]byte) {
		if n := readBigint(c[0]); c[2] == nil {
			values[n-1] = c[1]
		} else {
			leases[string(c[2])] = storage.Lock{Expires: time.UnixMicro(n)}
		}
	}, `SELECT n, `+lookUp("value")+`, NULL FROM `+wantedRows+`
		UNION ALL SELECT expires - `+microsNow+`, NULL, name FROM lastword.locks WHERE handler = $1 AND name = ANY((SELECT $4::bytea[])::bytea[])`,
		append(refParams(namespace, refs), keys(names))...)
	return values
}
