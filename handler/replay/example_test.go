package replay_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/dedupstore/memstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/replay"
)

// The file has a late update, and a repeat. The late one changes no record, but takes its place in history.
func ExampleRun() {
	ctx, store := context.Background(), memstore.New()
	contacts, err := handler.NewRecordKeeper("contacts", store, handler.Config{History: true})
	if err != nil {
		log.Fatal(err)
	}

	summary, err := replay.Run(ctx, replay.Files("testdata/contacts.csv"), replay.Into(contacts), replay.Options{
		Fields: bus.Fields{Key: "contact", Source: "source", Time: "updated_at"},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(summary.Read, "rows:", summary.Verdicts)

	for version, err := range replay.History(ctx, store, "contacts") {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(version.Key, "from", version.Time.Format(time.DateOnly), "by", version.Source, "current:", version.ValidTo.IsZero())
	}
	// Output:
	// 3 rows: map[applied:1 duplicate:1 stale:1]
	// ada from 2026-03-01 by sales current: false
	// ada from 2026-03-02 by support current: true
}
