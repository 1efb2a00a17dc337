package handler_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/membus"
	"github.com/lastword/lastword/dedupstore/memstore"
	"github.com/lastword/lastword/dedupstore/sqlitestore"
	"github.com/lastword/lastword/handler"
)

// A payment that is delivered twice is counted once, and its repeat gets the first answer.
func ExampleNewTx() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "bank")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	store, err := sqlitestore.OpenTx(ctx, filepath.Join(dir, "bank.db")) // or pgstore.NewTx(pool)
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = store.Close() }()

	type Payment struct{ Cents int }
	payments, err := handler.NewTx("payments", store, func(ctx context.Context, tx *sql.Tx, m *handler.Message[Payment]) error {
		if _, err := tx.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS accounts (id TEXT PRIMARY KEY, cents INTEGER)`); err != nil {
			return err
		}
		var balance int
		err := tx.QueryRowContext(ctx, `INSERT INTO accounts VALUES (?, ?) ON CONFLICT DO UPDATE SET cents = cents + excluded.cents RETURNING cents`,
			m.Key, m.Value.Cents).Scan(&balance)
		if err != nil {
			return err
		}
		return m.SetResult(fmt.Append(nil, "the balance is ", balance))
	}, handler.Config{Mode: handler.Once})
	if err != nil {
		log.Fatal(err)
	}

	for _, id := range []string{"p1", "p2", "p1"} {
		outcome, err := payments.Process(ctx, bus.Message{ID: id, Key: "ada", Data: []byte(`{"cents":500}`)})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s %s: %s\n", id, outcome.Verdict, outcome.Result)
	}
	// Output:
	// p1 applied: the balance is 500
	// p2 applied: the balance is 1000
	// p1 duplicate: the balance is 500
}

// Each type has its own fields, so a late move is not made stale by a newer phone number.
func ExampleNewRouter() {
	type Address struct{ City string }
	contacts, err := handler.NewRouter("contacts", memstore.New(), []handler.Route{
		handler.On("phoned", save),
		handler.On("moved", func(_ context.Context, m *handler.Message[Address]) error {
			fmt.Println("moving", m.Key, "to", m.Value.City, "changes", m.Changed)
			return nil
		}),
	}, handler.Config{Granularity: handler.PerField})
	if err != nil {
		log.Fatal(err)
	}

	now := time.Now()
	for _, m := range []bus.Message{
		{ID: "2", Key: "ada", Type: "phoned", Time: now, Data: []byte(`{"phone":"555-0102"}`)},
		{ID: "1", Key: "ada", Type: "moved", Time: now.AddDate(0, 0, -10), Data: []byte(`{"city":"Oslo"}`)},
	} {
		if _, err := contacts.Process(context.Background(), m); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// saving ada 555-0102
	// moving ada to Oslo changes [city]
}

// What a run emits is stored with its mark, and published by Run or Maintain.
func ExampleMessage_Emit() {
	orders, err := handler.New("orders", memstore.New(), func(_ context.Context, m *handler.Message[[]byte]) error {
		return m.Emit("receipts", bus.Message{Data: []byte("thank you")})
	}, handler.Config{Mode: handler.Once})
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	broker, stopped := membus.New(), make(chan error)
	go func() { stopped <- orders.Run(ctx, broker.Source("orders")) }()

	order := bus.Message{ID: "1", Key: "ada"}.Envelope("orders")
	if err := errors.Join(broker.Send(ctx, order), broker.Send(ctx, order), broker.Wait(ctx, "orders")); err != nil {
		log.Fatal(err)
	}
	if stop(); <-stopped == nil {
		receipt := broker.Sent("receipts")[0]
		fmt.Printf("%s, %s\n", receipt.Body, receipt.Header[bus.HeaderKey][0])
	}
	// Output: thank you, ada
}

func ExamplePermanent() {
	contacts, err := handler.New("contacts", memstore.New(), func(_ context.Context, m *handler.Message[Contact]) error {
		if m.Value.Phone == "" {
			return handler.Permanent(errors.New("a contact needs a phone")) // no retry would help
		}
		return nil
	}, handler.Config{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}

	outcome, err := contacts.Process(context.Background(), bus.Message{ID: "1", Key: "ada", Time: time.Now(), Data: []byte(`{}`)})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s: %s; a case is open: %t\n", outcome.Verdict, outcome.Reason, outcome.Case != "")
	// Output: failed: a contact needs a phone; a case is open: true
}
