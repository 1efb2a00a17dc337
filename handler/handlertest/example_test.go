package handlertest_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/dedupstore/memstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/handlertest"
)

var t = new(testing.T) // an example has no test of its own

func newStockHandler(t testing.TB, stock map[string]int) *handler.Handler {
	h, err := handler.New("stock", memstore.New(), func(_ context.Context, m *handler.Message[int]) error {
		stock[m.Key] += m.Value
		return m.Emit("stock.changed", bus.Message{Data: m.Data})
	}, handler.Config{Mode: handler.Once})
	if err != nil {
		t.Fatal(err)
	}
	return h
}

func ExampleHarness() {
	h := handlertest.New(t, newStockHandler(t, map[string]int{}))
	delivery := bus.Message{ID: "m1", Key: "pens", Data: []byte("5")}
	for range 2 {
		result := h.Deliver(delivery)
		fmt.Println(result.Verdict, "runs:", len(result.Runs), "emitted:", len(result.Emitted))
		h.Advance(10 * 24 * time.Hour)
	}
	// Output:
	// applied runs: 1 emitted: 1
	// duplicate runs: 0 emitted: 0
}

func ExampleAcid() {
	err := handlertest.Acid[map[string]int]{
		Messages: []bus.Message{{ID: "m1", Key: "pens", Data: []byte("5")}},
		Fresh: func(t testing.TB, _ func() time.Time) (*handler.Handler, func() map[string]int) {
			stock := map[string]int{}
			return newStockHandler(t, stock), func() map[string]int { return stock }
		},
	}.Check(t) // Run would fail the test
	fmt.Println(err)
	// Output:
	// the handler is not idempotent (seed 0)
	// Running again changes the result. Set values instead of changing them, record the IdempotencyKey with the effect, or use handler.NewTx.
	// A shortest sequence that shows it:
	//   1. {"id":"m1","key":"pens","data":5}
	//      crashes between effect and commit, comes again, is applied
	// The state (- once and in order, + after that sequence):
	//   - state["pens"]: 5
	//   + state["pens"]: 10
}
