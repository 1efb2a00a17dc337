// Contacts is a service that keeps a contact book up to date from messages that
// arrive twice, late and at the same instant. This file is the part to copy;
// story.go plays the producers.
//
// It needs only Go. Set NATS_URL and REDIS_URL to use your own servers.
package main

import (
	"context"
	"log"
	"log/slog"
	"os"
	"sync"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/lastword/lastword/bus/natsbus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/examples/internal/demo"
	"github.com/lastword/lastword/handler"
)

// Contact is the data of a message.
type Contact struct {
	Name  string `json:"name"`
	Phone string `json:"phone"`
}

// book stands in for the service's own database.
type book struct {
	mu       sync.Mutex
	contacts map[string]Contact
}

// save is the handler. It needs no checks of its own: it is only given what
// should now stand, and never twice at once for one contact.
func (b *book) save(_ context.Context, m *handler.Message[Contact]) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if m.Deleted {
		delete(b.contacts, m.Key)
	} else {
		b.contacts[m.Key] = m.Value
	}
	return nil
}

func main() {
	slog.SetLogLoggerLevel(slog.LevelError) // the story says the rest
	if err := run(context.Background(), newStory(os.Stdout)); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, story *story) error {
	servers, err := demo.Start()
	if err != nil {
		return err
	}
	defer servers.Close()
	store, err := servers.OpenStore(ctx)
	if err != nil {
		return err
	}
	stream := jetstream.StreamConfig{Name: "CONTACTS", Subjects: []string{"contacts.>"}}
	if _, err := servers.JetStream.CreateStream(ctx, stream); err != nil {
		return err
	}

	book := &book{contacts: map[string]Contact{}}
	contacts, err := handler.New("contacts", store, book.save, handler.Config{Observe: story.observe})
	if err != nil {
		return err
	}
	source := natsbus.New(servers.JetStream).Source(natsbus.Consumer{
		Subjects: []string{"contacts.updated"},
		Start:    natsbus.FromFirst(),
	})

	// A service would run until signal.NotifyContext ends its context.
	ctx, stop := context.WithCancel(ctx)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return contacts.Run(ctx, source) })
	group.Go(func() error { defer stop(); return story.tell(ctx, servers.JetStream, conflicts.New(store), book) })
	return group.Wait()
}
