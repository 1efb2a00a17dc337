package admin_test

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/dedupstore/memstore"
	"github.com/lastword/lastword/handler"
)

// update gives handler "contacts" an update of Ada's, always from the same instant.
func update(store *dedupstore.Store, id string) handler.Verdict {
	contacts, err := handler.NewRecordKeeper("contacts", store, handler.Config{History: true, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}
	outcome, err := contacts.Process(context.Background(), bus.Message{
		ID: id, Key: "ada", Time: time.Date(2020, 3, 1, 9, 30, 0, 0, time.UTC), Data: fmt.Appendf(nil, `{"phone":"555-010%s"}`, id),
	})
	if err != nil {
		log.Fatal(err)
	}
	return outcome.Verdict
}

func ExampleForget() {
	store := memstore.New()
	fmt.Println(update(store, "1"), update(store, "2"))

	erased, err := admin.Forget(context.Background(), store, "contacts", "ada")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("erased", erased.Versions, "versions and", erased.Cases, "case")
	fmt.Println(update(store, "1"), update(store, "3"))
	// Output:
	// applied conflict
	// erased 2 versions and 1 case
	// duplicate stale
}

func ExampleBackup() {
	ctx, old, next := context.Background(), memstore.New(), memstore.New()
	fmt.Println(update(old, "1"))

	var file bytes.Buffer
	if _, err := admin.Backup(ctx, &file, old, "contacts"); err != nil {
		log.Fatal(err)
	}
	if _, err := admin.Restore(ctx, next, bytes.NewReader(file.Bytes())); err != nil {
		log.Fatal(err)
	}
	fmt.Println(update(next, "1"))
	// Output:
	// applied
	// duplicate
}

func ExampleStatus() {
	store := memstore.New()
	update(store, "1")
	update(store, "2")

	statuses, err := admin.Status(context.Background(), store, "")
	if err != nil {
		log.Fatal(err)
	}
	for _, s := range statuses {
		fmt.Println(s.Name, "has", s.Records, "record, and open cases:", s.OpenCases)
	}
	// Output: contacts has 1 record, and open cases: map[tie:1]
}
