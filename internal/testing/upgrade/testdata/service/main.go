// Command service is built against both the release and today's code, so it uses only the release's API.
// Its arguments are a store's address, that of NATS, a file to which it adds a line for each run,
// and any settings for the handler contacts, as JSON.
package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/redis/go-redis/v9"

	"github.com/lastword/lastword/bus/natsbus"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/dedupstore/pgstore"
	"github.com/lastword/lastword/dedupstore/redisstore"
	"github.com/lastword/lastword/dedupstore/sqlitestore"
	"github.com/lastword/lastword/handler"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	store, database := openStore(os.Args[1])
	broker := natsbus.New(must(jetstream.New(must(nats.Connect(os.Args[2])))))
	journal := must(os.OpenFile(os.Args[3], os.O_WRONLY|os.O_APPEND, 0))

	const lease = 15 * time.Second
	latest, once := handler.Config{Lease: lease}, handler.Config{Mode: handler.Once, Lease: lease}
	for _, settings := range os.Args[4:] {
		must(0, json.Unmarshal([]byte(settings), &latest))
	}
	record := func(name string) handler.Func[[]byte] {
		return func(_ context.Context, m *handler.Message[[]byte]) error {
			_, err := fmt.Fprintln(journal, name, m.Key, m.ID, m.IdempotencyKey)
			time.Sleep(5 * time.Millisecond) // so that runs are under way when the replica stops
			return err
		}
	}
	handlers := []*handler.Handler{
		must(handler.New("contacts", store, record("contacts"), latest)),
		must(handler.New("payments", store, record("payments"), once)),
	}
	if database != nil {
		handlers = append(handlers, must(handler.NewTx("ledger", database, post, once)).Handler)
	}

	var running sync.WaitGroup
	for _, h := range handlers {
		running.Go(func() {
			if err := h.Run(ctx, broker.Source(natsbus.Consumer{Stream: "UPDATES", Start: natsbus.FromFirst()})); err != nil {
				log.Print("stopped: ", err)
			}
		})
	}
	log.Print("started")
	running.Wait()
}

func post(ctx context.Context, tx *sql.Tx, m *handler.Message[[]byte]) error {
	_, err := tx.ExecContext(ctx, `INSERT INTO postings VALUES ($1)`, strings.ToUpper(m.ID))
	return err
}

// openStore returns no database for Redis.
func openStore(address string) (_ *dedupstore.Store, database *dedupstore.TxStore[*sql.Tx]) {
	if strings.HasPrefix(address, "redis:") {
		return redisstore.New(redis.NewClient(must(redis.ParseURL(address)))), nil
	}
	if path, isSQLite := strings.CutPrefix(address, "sqlite:"); isSQLite {
		database = must(sqlitestore.OpenTx(context.Background(), path))
	} else {
		database = pgstore.NewSQLTx(must(pgxpool.New(context.Background(), address)))
	}
	return database.Store(), database
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
