// Package losstest runs a service on a real source while its store loses data.
package losstest

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// Service is a handler that notes the IDs of the messages that it runs.
type Service struct {
	T      *testing.T
	Name   string
	Config handler.Config
	Source func() bus.Source // for each new replica
	Store  *dedupstore.Store // likewise

	// Send publishes a message, and AwaitAcknowledged waits until the broker has none left to deliver.
	Send              func(bus.Message)
	AwaitAcknowledged func()

	mu   sync.Mutex
	runs []string
	log  strings.Builder
}

// Message returns a message whose ID is its key followed by its version.
func Message(key string, version int) bus.Message {
	id := key + string(rune('0'+version))
	return bus.Message{ID: id, Key: key, Time: start.Add(time.Duration(version) * time.Second), Data: []byte(`"` + id + `"`)}
}

var start = time.Now().Add(-time.Hour)

// Replica returns a new replica, which is not running.
func (s *Service) Replica() *handler.Handler {
	config := s.Config
	config.Logger = slog.New(slog.NewTextHandler(s, nil))
	h, err := handler.New(s.Name, s.Store, func(_ context.Context, m *handler.Message[string]) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.runs = append(s.runs, m.ID)
		return nil
	}, config)
	testenv.Must(s.T, err)
	return h
}

// Write receives the replicas' log.
func (s *Service) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(line)
}

// HasLogged reports whether any replica has logged some text.
func (s *Service) HasLogged(text string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Contains(s.log.String(), text)
}

// Start runs a new replica, and waits until it is healthy, and so has repaired any loss that it found.
func (s *Service) Start() (stop func() error) {
	s.T.Helper()
	h, source := s.Replica(), s.Source()
	stop = testenv.Background(s.T, func(ctx context.Context) error { return h.Run(ctx, source) })
	testenv.Eventually(s.T, "the handler is healthy", func() bool { return h.Health(s.T.Context()) == nil })
	return stop
}

// Settle sends messages, and waits until they are acknowledged.
func (s *Service) Settle(messages ...bus.Message) {
	s.T.Helper()
	for _, m := range messages {
		s.Send(m)
	}
	s.AwaitAcknowledged()
}

// Serve starts a replica, has it settle some messages, and stops it.
func (s *Service) Serve(messages ...bus.Message) {
	s.T.Helper()
	stop := s.Start()
	s.Settle(messages...)
	testenv.Must(s.T, stop())
}

// CopyOfStore returns another store that has the handler's state as it is now.
func (s *Service) CopyOfStore() *dedupstore.Store {
	other := testenv.SQLite(s.T).Open()
	testenv.CopyState(s.T, s.Store, other, s.Name)
	return other
}

// TakeRuns returns the IDs that have run since the last call, sorted, each once, with spaces between.
func (s *Service) TakeRuns() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	slices.Sort(s.runs)
	runs := strings.Join(slices.Compact(s.runs), " ")
	s.runs = nil
	return runs
}

// WantRuns checks TakeRuns.
func (s *Service) WantRuns(want string) {
	s.T.Helper()
	if got := s.TakeRuns(); got != want {
		s.T.Errorf("these have run: %q; want %q", got, want)
	}
}

// WantRefusal starts a replica, and expects it to refuse to run.
func (s *Service) WantRefusal(reason string) {
	s.T.Helper()
	s.WantError(dedupstore.ErrBehind, reason)
}

// Recover accepts the loss.
func (s *Service) Recover() {
	s.T.Helper()
	_, err := admin.Recover(s.T.Context(), s.Store, s.Name)
	testenv.Must(s.T, err)
}
