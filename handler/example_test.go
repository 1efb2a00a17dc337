package handler_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/membus"
	"github.com/lastword/lastword/dedupstore/memstore"
	"github.com/lastword/lastword/handler"
)

type Contact struct{ Phone string }

func save(_ context.Context, m *handler.Message[Contact]) error {
	fmt.Println("saving", m.Key, m.Value.Phone)
	return nil
}

func ExampleHandler_Process() {
	contacts, err := handler.New("contacts", memstore.New(), save, handler.Config{})
	if err != nil {
		log.Fatal(err)
	}

	now := time.Now()
	newer := bus.Message{ID: "2", Key: "ada", Time: now, Data: []byte(`{"phone":"555-0102"}`)}
	older := bus.Message{ID: "1", Key: "ada", Time: now.AddDate(0, 0, -10), Data: []byte(`{"phone":"555-0101"}`)}
	for _, m := range []bus.Message{newer, newer, older} {
		outcome, err := contacts.Process(context.Background(), m)
		if err != nil {
			log.Fatal(err) // not known to be stored: have it sent again
		}
		fmt.Println(outcome.Verdict)
	}
	// Output:
	// saving ada 555-0102
	// applied
	// duplicate
	// stale
}

// A service's unit test can run its handler on a broker and a store in memory.
func ExampleHandler_Run() {
	ctx, stop := context.WithCancel(context.Background())
	broker := membus.New()
	contacts, err := handler.New("contacts", memstore.New(), save, handler.Config{})
	if err != nil {
		log.Fatal(err)
	}
	stopped := make(chan error)
	go func() { stopped <- contacts.Run(ctx, broker.Source("contacts.*")) }()

	update := bus.Message{Key: "ada", Data: []byte(`{"phone":"555-0101"}`)}
	if _, err := bus.NewPublisher(broker, "crm").Publish(ctx, "contacts.updated", update); err != nil {
		log.Fatal(err)
	}
	if err := broker.Wait(ctx, "contacts"); err != nil {
		log.Fatal(err)
	}
	stop()
	fmt.Println("stopped:", <-stopped)
	// Output:
	// saving ada 555-0101
	// stopped: <nil>
}
