// Package demo provides the servers that the examples run on: those named by
// NATS_URL and REDIS_URL, or else a NATS server in this process and an SQLite
// file, both in a temporary directory.
package demo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/redis/go-redis/v9"

	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/dedupstore/redisstore"
	"github.com/lastword/lastword/dedupstore/sqlitestore"
)

// Servers is a broker and a store.
type Servers struct {
	JetStream jetstream.JetStream
	Store     *dedupstore.Store

	cleanups []func()
}

// Start connects to the servers, starting them first if need be.
func Start(ctx context.Context) (*Servers, error) {
	dir, err := os.MkdirTemp("", "lastword-example-")
	if err != nil {
		return nil, err
	}
	s := &Servers{cleanups: []func(){func() { _ = os.RemoveAll(dir) }}}
	if err := errors.Join(s.connect(dir), s.openStore(ctx, dir)); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close disconnects, and removes whatever Start made.
func (s *Servers) Close() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}

func (s *Servers) connect(dir string) error {
	url, options := os.Getenv("NATS_URL"), []nats.Option{nats.MaxReconnects(-1)}
	if url == "" {
		embedded, err := server.NewServer(&server.Options{JetStream: true, StoreDir: dir, DontListen: true, NoSigs: true})
		if err != nil {
			return err
		}
		embedded.Start()
		s.cleanups = append(s.cleanups, embedded.Shutdown)
		if !embedded.ReadyForConnections(30 * time.Second) {
			return errors.New("the embedded NATS server did not start")
		}
		options = append(options, nats.InProcessServer(embedded))
	}
	conn, err := nats.Connect(url, options...)
	if err != nil {
		return fmt.Errorf("connect to NATS_URL: %w", err)
	}
	s.cleanups = append(s.cleanups, conn.Close)
	s.JetStream, err = jetstream.New(conn)
	return err
}

func (s *Servers) openStore(ctx context.Context, dir string) (err error) {
	url := os.Getenv("REDIS_URL")
	if url == "" {
		if s.Store, err = sqlitestore.Open(ctx, filepath.Join(dir, "lastword.db")); err == nil {
			s.cleanups = append(s.cleanups, func() { _ = s.Store.Close() })
		}
		return err
	}
	options, err := redis.ParseURL(url)
	if err != nil {
		return errors.New("REDIS_URL is not a URL such as redis://127.0.0.1:6379")
	}
	client := redis.NewClient(options)
	s.cleanups = append(s.cleanups, func() { _ = client.Close() })
	s.Store = redisstore.New(client)
	if err := client.Ping(ctx).Err(); err != nil {
		return fmt.Errorf("connect to REDIS_URL: %w", err)
	}
	return nil
}
