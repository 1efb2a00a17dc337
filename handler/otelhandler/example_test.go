package otelhandler_test

import (
	"context"
	"fmt"
	"log"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/dedupstore/memstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/otelhandler"
)

func ExampleNew() {
	spans := tracetest.NewSpanRecorder() // a service has an exporter here
	telemetry, err := otelhandler.New(otelhandler.Config{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))})
	if err != nil {
		log.Fatal(err)
	}
	contacts, err := handler.NewRecordKeeper("contacts", memstore.New(), handler.Config{Telemetry: telemetry})
	if err != nil {
		log.Fatal(err)
	}

	envelope := bus.Message{ID: "1", Key: "ada", Time: time.Now()}.Envelope("contacts.updated")
	envelope.Header["traceparent"] = []string{"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}
	if _, err := contacts.ProcessEnvelope(context.Background(), envelope); err != nil {
		log.Fatal(err)
	}
	for _, span := range spans.Ended() {
		fmt.Println(span.Name(), "in trace", span.SpanContext().TraceID())
	}
	// Output: process contacts in trace 0af7651916cd43dd8448eb211c80319c
}
