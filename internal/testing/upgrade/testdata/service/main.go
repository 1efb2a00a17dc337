// Command service is built against both the release and today's code, so it uses only the release's API.
// Its arguments are a store's address, that of NATS, and a file to which it adds a line for each run.
package main

import (
	"context"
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
	store := openStore(os.Args[1])
	broker := natsbus.New(must(jetstream.New(must(nats.Connect(os.Args[2])))))
	journal := must(os.OpenFile(os.Args[3], os.O_WRONLY|os.O_APPEND, 0))

	var handlers sync.WaitGroup
	for name, mode := range map[string]handler.Mode{"contacts": handler.Latest, "payments": handler.Once} {
		record := func(_ context.Context, m *handler.Message[[]byte]) error {
			_, err := fmt.Fprintln(journal, name, m.Key, m.ID, m.IdempotencyKey)
			time.Sleep(5 * time.Millisecond) // so that runs are under way when the replica stops
			return err
		}
		h := must(handler.New(name, store, record, handler.Config{Mode: mode, Lease: 15 * time.Second}))
		handlers.Go(func() {
			if err := h.Run(ctx, broker.Source(natsbus.Consumer{Stream: "UPDATES", Start: natsbus.FromFirst()})); err != nil {
				log.Print("stopped: ", err)
			}
		})
	}
	log.Print("started")
	handlers.Wait()
}

func openStore(address string) *dedupstore.Store {
	if path, isSQLite := strings.CutPrefix(address, "sqlite:"); isSQLite {
		return must(sqlitestore.Open(context.Background(), path))
	}
	if strings.HasPrefix(address, "redis:") {
		return redisstore.New(redis.NewClient(must(redis.ParseURL(address))))
	}
	return pgstore.New(must(pgxpool.New(context.Background(), address)))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
