package handler_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/dedupstore/memstore"
	"github.com/lastword/lastword/handler"
)

// The handler's T is the generated struct, so the decoder is given a pointer to it.
func ExampleDecoder_protobuf() {
	phones, err := handler.New("phones", memstore.New(),
		func(_ context.Context, m *handler.Message[wrapperspb.StringValue]) error {
			fmt.Println("saving", m.Value.GetValue())
			return nil
		}, handler.Config{
			Decode: func(data []byte, into any) error { return proto.Unmarshal(data, into.(proto.Message)) },
		})
	if err != nil {
		log.Fatal(err)
	}

	// Data that is not JSON counts by its bytes, so a producer should encode it the same way each time.
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(wrapperspb.String("555-0101"))
	if err != nil {
		log.Fatal(err)
	}
	now := time.Now()
	for _, m := range []bus.Message{
		{ID: "1", Key: "ada", Time: now, Data: data},
		{ID: "1", Key: "ada", Time: now, Data: data},
		{ID: "2", Key: "ada", Time: now, Data: data[:3]},
	} {
		outcome, err := phones.Process(context.Background(), m)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(outcome.Verdict)
	}
	// Output:
	// saving 555-0101
	// applied
	// duplicate
	// invalid
}
