package conflicts_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/dedupstore/memstore"
	"github.com/lastword/lastword/handler"
)

// storeWithTie has had two updates of one contact from the same instant, and a late one.
func storeWithTie(ctx context.Context) *dedupstore.Store {
	store, at := memstore.New(), time.Date(2026, 3, 2, 9, 0, 0, 0, time.UTC)
	contacts, err := handler.NewRecordKeeper("contacts", store, handler.Config{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}
	for _, m := range []bus.Message{
		{ID: "m1", Key: "ada", Source: "shop", Time: at, Data: []byte(`{"name":"Ada","phone":"555-0101"}`)},
		{ID: "m2", Key: "ada", Source: "billing", Time: at, Data: []byte(`{"name":"Ada","phone":"555-0102"}`)},
		{ID: "m3", Key: "ada", Source: "sales", Time: at.AddDate(0, 0, -10), Data: []byte(`{"name":"Ada","phone":"555-0100"}`)},
	} {
		if _, err := contacts.Process(ctx, m); err != nil {
			log.Fatal(err)
		}
	}
	return store
}

func ExampleQueue_Decide() {
	ctx := context.Background()
	queue := conflicts.New(storeWithTie(ctx))

	for c, err := range queue.List(ctx, conflicts.Filter{State: conflicts.Open, Kind: conflicts.Tie}) {
		if err != nil {
			log.Fatal(err)
		}
		for _, field := range conflicts.Compare(c.Contenders) {
			if field.Differs() {
				fmt.Printf("%s disagree on %s: %s\n", c.Sources, field.Path, field.Values)
			}
		}

		c, err = queue.Decide(ctx, c.ID, conflicts.Decision{Action: conflicts.Pick, ID: "m2", Revision: c.Revision, By: "support"})
		if err != nil {
			log.Fatal(err) // a *ChangedError if somebody, or some message, was quicker
		}
		fmt.Println(c.State, "for", c.Contenders[c.Standing].Source)
	}
	// Output:
	// [billing shop] disagree on [phone]: ["555-0102" "555-0101"]
	// resolved for billing
}

func ExampleQueue_Explain() {
	ctx := context.Background()
	explanations, err := conflicts.New(storeWithTie(ctx)).Explain(ctx, "contacts", "m3")
	if err != nil {
		log.Fatal(err)
	}
	m := explanations[0].Message
	fmt.Println(m.Verdict, "because of", m.Rival.ID, "from", m.Rival.Source)
	// Output: stale because of m1 from shop
}
