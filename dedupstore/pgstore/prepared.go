package pgstore

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// A transaction for each message would spend more time on parsing and planning than on all
// else. So its statements are prepared, if the pool prepares the handler's own.

// prepared is those that one connection has, by their text. An empty entry is still on the
// server, and is to be prepared again before it is used.
type prepared map[string]preparation

type preparation struct {
	*pgconn.StatementDescription
	at time.Time
}

// planLife bounds the harm of a plan that was made for a small table, and scans all of it.
const planLife = 15 * time.Second

const preparedKey = "lastword.prepared"

func preparedOn(conn *pgconn.PgConn) prepared {
	statements, ok := conn.CustomData()[preparedKey].(prepared)
	if !ok {
		statements = prepared{}
		conn.CustomData()[preparedKey] = statements
	}
	return statements
}

// forgetOld is called as a transaction begins, so that none goes between a look and a use.
func (p prepared) forgetOld() {
	now := time.Now()
	for sql, known := range p {
		if now.Sub(known.at) > planLife {
			p[sql] = preparation{}
		}
	}
}

func (p prepared) describe(ctx context.Context, conn *pgconn.PgConn, s *statement) (*pgconn.StatementDescription, error) {
	if known := p[s.sql]; known.StatementDescription != nil {
		return known.StatementDescription, nil
	}
	name := fmt.Sprintf("lastword_%.12x", sha256.Sum256([]byte(s.sql)))
	if err := conn.Deallocate(ctx, name); err != nil { // which is no error if there is none
		return nil, err
	}
	description, err := conn.Prepare(ctx, name, s.sql, s.oids())
	if err == nil {
		p[s.sql] = preparation{description, time.Now()}
	}
	return description, err
}

// forgetIfDeallocated follows an error, in case the service has run DEALLOCATE ALL or DISCARD ALL.
func (p prepared) forgetIfDeallocated(err error) {
	const noSuchStatement = "26000"
	if sqlState(err) == noSuchStatement {
		clear(p)
	}
}
