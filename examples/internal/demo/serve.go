package demo

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// Main is the main function of an example that serves HTTP, and keeps its state in an SQLite file.
// It prints usage, which has a %s for the address, and calls run with a context that Ctrl-C ends.
func Main(usage string, run func(ctx context.Context, listener net.Listener, path string) error) {
	address := flag.String("listen", "127.0.0.1:8080", "the address to listen on; port 0 takes a free one")
	path := flag.String("db", "lastword.db", "the SQLite file")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	listener, err := net.Listen("tcp", *address)
	if err == nil {
		fmt.Printf(usage, listener.Addr())
		err = run(ctx, listener, *path)
	}
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// Serve serves HTTP until ctx ends, and then lets requests finish.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadTimeout: time.Minute}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	if err := server.Shutdown(grace); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return server.Close()
}
