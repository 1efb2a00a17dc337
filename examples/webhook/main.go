// Webhook is an HTTP endpoint with no broker. Its senders retry, and send out of
// order, and it keeps each customer's latest address all the same.
//
//	go run ./examples/webhook
//
// It needs only Go. It keeps its table and its state in one SQLite file, so each
// update takes effect exactly once, and "lastword serve" shows its queue.
package main

import (
	"context"
	"database/sql"
	"errors"
	"net"
	"net/http"

	"golang.org/x/sync/errgroup"

	"github.com/lastword/lastword/dedupstore/sqlitestore"
	"github.com/lastword/lastword/examples/internal/demo"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/health"
)

// Address is the body of a request.
type Address struct {
	City string `json:"city"`
}

const schema = `CREATE TABLE IF NOT EXISTS addresses (customer TEXT PRIMARY KEY, city TEXT NOT NULL)`

func save(ctx context.Context, tx *sql.Tx, m *handler.Message[Address]) (err error) {
	switch {
	case m.Deleted:
		_, err = tx.ExecContext(ctx, `DELETE FROM addresses WHERE customer = ?`, m.Key)
	case m.Value.City == "":
		err = handler.Permanent(errors.New("the address has no city"))
	default:
		_, err = tx.ExecContext(ctx, `REPLACE INTO addresses VALUES (?, ?)`, m.Key, m.Value.City)
	}
	return err
}

func main() { demo.Main(usage, run) }

const usage = `Send this twice, and then with another ID and an earlier time:

curl http://%s/addresses -H 'Transaction-Id: 1' -H 'Record-Key: ada' -H 'Submitted-At: 2026-03-01T09:30:00Z' -d '{"city":"York"}'

`

func run(ctx context.Context, listener net.Listener, path string) error {
	store, err := sqlitestore.OpenTx(ctx, path)
	if err != nil {
		return err
	}
	defer func() { _ = store.Close() }() // every commit is on disk already
	if err := migrate(ctx, path); err != nil {
		return err
	}
	addresses, err := handler.NewTx("addresses", store, save, handler.Config{})
	if err != nil {
		return err
	}

	mux := http.NewServeMux()
	mux.Handle("POST /addresses", endpoint{addresses.Handler})
	mux.Handle("GET /healthz", health.Endpoint(addresses.Handler))

	// Maintain runs reviewers' decisions, and sweeps. With no broker it has no sender.
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return addresses.Maintain(ctx, nil) })
	group.Go(func() error { return demo.Serve(ctx, listener, mux) })
	return group.Wait()
}

func migrate(ctx context.Context, path string) error {
	db, err := sql.Open("sqlite", path+"?_pragma=busy_timeout(10000)")
	if err != nil {
		return err
	}
	_, err = db.ExecContext(ctx, schema)
	return errors.Join(err, db.Close())
}
