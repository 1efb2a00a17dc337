package bus_test

import (
	"context"
	"fmt"
	"log"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/membus"
)

func ExamplePublisher_Publish() {
	ctx, broker := context.Background(), membus.New() // or natsbus.New(js)
	publisher := bus.NewPublisher(broker, "crm")

	sent, err := publisher.Publish(ctx, "contacts.updated", bus.Message{Key: "ada", Data: []byte(`{"phone":"555-0101"}`)})
	if err != nil {
		// It may have arrived all the same. With its ID and time, a second copy is only a repeat.
		if _, err := publisher.Publish(ctx, "contacts.updated", sent); err != nil {
			log.Fatal(err)
		}
	}

	header := broker.Sent()[0].Header
	fmt.Println(header[bus.HeaderKey], header[bus.HeaderSource], header[bus.HeaderID][0] == sent.ID)
	// Output: [ada] [crm] true
}
