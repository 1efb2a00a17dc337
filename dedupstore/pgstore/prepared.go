package pgstore

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
)

// A transaction for each message would spend more time on parsing and planning than on all
// else. So its statements are prepared, if the pool prepares the handler's own.

// prepared is those that one connection has, by their text.
type prepared map[string]*pgconn.StatementDescription

const preparedKey = "lastword.prepared"

func preparedOn(conn *pgconn.PgConn) prepared {
	statements, ok := conn.CustomData()[preparedKey].(prepared)
	if !ok {
		statements = prepared{}
		conn.CustomData()[preparedKey] = statements
	}
	return statements
}

func (p prepared) describe(ctx context.Context, conn *pgconn.PgConn, s *statement) (*pgconn.StatementDescription, error) {
	if description := p[s.sql]; description != nil {
		return description, nil
	}
	// Closing comes first, and is harmless, since p may have been forgotten while the statement was not.
	name := fmt.Sprintf("lastword_%.12x", sha256.Sum256([]byte(s.sql)))
	if err := conn.Deallocate(ctx, name); err != nil {
		return nil, err
	}
	description, err := conn.Prepare(ctx, name, s.sql, s.oids())
	if err == nil {
		p[s.sql] = description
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
