// Idempotency is an HTTP API whose clients can retry a payment without making it twice.
//
//	go run ./examples/idempotency
//
// It needs only Go. It keeps its table and its responses in one SQLite file, so they commit together.
package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"log"
	"net"
	"net/http"

	"golang.org/x/sync/errgroup"

	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/dedupstore/sqlitestore"
	"github.com/lastword/lastword/examples/internal/demo"
	"github.com/lastword/lastword/idempotency"
)

// Payment is the body of a request, and with its ID that of the response.
type Payment struct {
	ID    int64 `json:"id"`
	Cents int64 `json:"cents"`
}

const schema = `CREATE TABLE IF NOT EXISTS payments (id INTEGER PRIMARY KEY, payer TEXT NOT NULL, cents INTEGER NOT NULL)`

// callerOf believes whatever name it is given. A real service returns the account that it has authenticated.
func callerOf(r *http.Request) string {
	name, _, _ := r.BasicAuth()
	return name
}

func createPayment(store *dedupstore.TxStore[*sql.Tx]) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var payment Payment
		if err := json.NewDecoder(r.Body).Decode(&payment); err != nil || payment.Cents <= 0 {
			http.Error(w, `send a positive amount, as in {"cents":500}`, http.StatusBadRequest)
			return
		}
		tx, err := store.Tx(r.Context())
		if err == nil {
			const insert = `INSERT INTO payments (payer, cents) VALUES (?, ?) RETURNING id`
			err = tx.QueryRowContext(r.Context(), insert, callerOf(r), payment.Cents).Scan(&payment.ID)
		}
		if err != nil { // a 500 rolls back, and a retry runs again
			log.Print(err)
			http.Error(w, "try again", http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusCreated)
		_ = json.NewEncoder(w).Encode(payment)
	}
}

func run(ctx context.Context, listener net.Listener, path string) error {
	store, err := sqlitestore.OpenTx(ctx, path)
	if err != nil {
		return err
	}
	defer func() { _ = store.Close() }() // every commit is on disk already
	if err := migrate(ctx, path); err != nil {
		return err
	}
	keys, err := idempotency.NewTx("api", store, idempotency.Config{Scope: callerOf})
	if err != nil {
		return err
	}

	mux := http.NewServeMux()
	mux.Handle("POST /payments", keys.Require(createPayment(store)))

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return keys.Maintain(ctx) })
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

const usage = `Send this twice, and then with another amount, another key or another user:

curl -i http://%s/payments -u ada: -H 'Idempotency-Key: 1' -d '{"cents":500}'

`

func main() { demo.Main(usage, run) }
