package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/lastword/lastword/bus/natsbus"
)

const (
	natsVariable = "NATS_URL"
	defaultNATS  = nats.DefaultURL
)

// withBroker gives use nil if no broker is needed. No error repeats the URL, which may hold a password.
func withBroker(address string, needed bool, use func(*natsbus.Broker) error) error {
	if !needed {
		return use(nil)
	}
	conn, err := nats.Connect(cmp.Or(address, os.Getenv(natsVariable), defaultNATS), nats.Name("lastword"))
	if _, malformed := errors.AsType[*url.Error](err); malformed {
		return usagef("--nats is not a well-formed URL; special characters in a password must be percent-encoded")
	}
	if err != nil {
		return fmt.Errorf("connect to NATS: %w\nName the server with --nats or $%s", err, natsVariable)
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	return use(natsbus.New(js))
}
