package handler_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/membus"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// fromFirst is a source that tells the gate that it starts at the beginning of a stream.
type fromFirst struct {
	bus.Source
	stream string
}

func (s fromFirst) Subscribe(ctx context.Context, subscriber bus.Subscriber) (bus.Subscription, error) {
	if err := subscriber.Gate.Admit(ctx, bus.Admission{Streams: []string{s.stream}, Rereads: true}); err != nil {
		return nil, err
	}
	return s.Source.Subscribe(ctx, subscriber)
}

func TestNewHandlerIsRefusedOnlyIfItMayBeAnAbsentOneRenamed(t *testing.T) {
	t.Parallel()
	once := handler.Config{Mode: handler.Once}
	elsewhere := format.Replica{Name: "elsewhere:1", Consumes: true}
	for name, test := range map[string]struct {
		old, new   handler.Config
		stream     string // that the old one has consumed
		program    string // that ran it, if not this one
		replica    format.Replica
		startsSoon bool // in this process
		refused    bool
	}{
		"absent":                        {old: once, new: once, stream: "PAY", refused: true},
		"with shards":                   {old: handler.Config{Mode: handler.Every, Shards: 3}, new: once, stream: "PAY", refused: true},
		"about to be replaced":          {old: once, new: once, stream: "PAY", replica: elsewhere, refused: true},
		"of a program that has stopped": {old: once, new: once, stream: "PAY", program: "other", refused: true},
		"of the first release":          {old: once, new: once, replica: format.Replica{Queue: "PAY.old"}, refused: true},
		"running in another program":    {old: once, new: once, stream: "PAY", program: "other", replica: elsewhere},
		"started a moment later":        {old: once, new: once, stream: "PAY", startsSoon: true},
		"on another stream":             {old: once, new: once, stream: "MAIL"},
		"in mode Latest":                {new: once, stream: "PAY"},
		"followed by mode Latest":       {old: once, stream: "PAY"},
	} {
		t.Run(name, func(t *testing.T) { // one at a time, since a handler that runs anywhere in the process counts
			synctest.Test(t, func(t *testing.T) {
				const oldName = "formerly-payments"
				backend, broker := testenv.Memory(t), membus.New()
				run := func(name string, config handler.Config, stream string, limit time.Duration) error {
					h := testenv.NewHandler(t, name, backend, func(context.Context, *message) error { return nil }, quiet(config))
					ctx, cancel := context.WithTimeout(t.Context(), limit)
					defer cancel()
					return h.Run(ctx, fromFirst{broker.Source(), stream})
				}
				testenv.Must(t, run(oldName, test.old, test.stream, time.Second))
				ns, err := state.Find(t.Context(), testenv.Driver(backend.Open()), oldName)
				testenv.Must(t, err)
				if test.program != "" {
					testenv.Must(t, ns.AddStreams(t.Context(), test.program, nil))
				}
				if test.replica != (format.Replica{}) {
					testenv.Must(t, ns.MarkSeen(t.Context(), test.replica, time.Now()))
				}
				if test.startsSoon {
					ended := make(chan error, 1)
					time.AfterFunc(time.Second, func() { ended <- run(oldName, test.old, test.stream, 2*time.Second) })
					defer func() { testenv.Must(t, <-ended) }()
				}

				if err := run("billing", test.new, "PAY", 7*time.Second); errors.Is(err, handler.ErrConsumed) != test.refused || (err != nil) != test.refused {
					t.Errorf("Run returned %v", err)
				}
			})
		})
	}
}
