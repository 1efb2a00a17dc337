package natsbus_test

import (
	"context"
	"log"
	"os"
	"os/signal"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/redis/go-redis/v9"

	"github.com/lastword/lastword/bus/natsbus"
	"github.com/lastword/lastword/dedupstore/redisstore"
	"github.com/lastword/lastword/handler"
)

// This needs servers, and a stream that takes contacts.>.
func ExampleBroker_Source() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	conn, err := nats.Connect(os.Getenv("NATS_URL"), nats.MaxReconnects(-1))
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		log.Fatal(err)
	}

	store := redisstore.New(redis.NewClient(&redis.Options{Addr: os.Getenv("REDIS_ADDR")}))
	contacts, err := handler.New("contacts", store, func(_ context.Context, m *handler.Message[[]byte]) error {
		log.Printf("%s is now %s", m.Key, m.Value)
		return nil
	}, handler.Config{})
	if err != nil {
		log.Fatal(err)
	}
	source := natsbus.New(js).Source(natsbus.Consumer{Subjects: []string{"contacts.>"}, Start: natsbus.FromFirst()})
	if err := contacts.Run(ctx, source); err != nil {
		log.Fatal(err)
	}
}
