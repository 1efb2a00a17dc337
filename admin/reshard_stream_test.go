package admin_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/kafkabus"
	"github.com/lastword/lastword/bus/natsbus"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/kafkaenv"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// commandStream is a stream of commands for the handler "h".
type commandStream struct {
	source         func() bus.Source
	publish        func(bus.Message)
	isAcknowledged func(messages int) bool
	sent           []bus.Message
}

var commandStreams = map[string]func(*testing.T) *commandStream{
	"nats": func(t *testing.T) *commandStream {
		stream := testenv.NewStream(t)
		return &commandStream{
			source: func() bus.Source {
				return natsbus.New(stream.JS).Source(natsbus.Consumer{Stream: "UPDATES", Start: natsbus.FromFirst()})
			},
			publish: func(m bus.Message) { stream.Publish(m) },
			isAcknowledged: func(messages int) bool {
				info := stream.Consumer("h")
				return info != nil && info.AckFloor.Stream == uint64(messages)
			},
		}
	},
	"kafka": func(t *testing.T) *commandStream {
		cluster := kafkaenv.NewFake(t)
		topic, client := cluster.Topic(t, 1), cluster.Client(t)
		broker, err := kafkabus.New(client)
		testenv.Must(t, err)
		return &commandStream{
			source: func() bus.Source {
				return broker.Source(kafkabus.Consumer{Topics: []string{topic}, Start: kafkabus.FromFirst()})
			},
			publish: func(m bus.Message) { testenv.Must(t, broker.Send(t.Context(), m.Envelope(topic))) },
			isAcknowledged: func(messages int) bool {
				offsets, _ := kadm.NewClient(client).FetchOffsets(t.Context(), "h")
				offset, _ := offsets.Lookup(topic, 0)
				return offset.At == int64(messages)
			},
		}
	},
}

// consumeMore publishes some new commands, and some of the first again, and runs the handler until it has them all.
func (w *world) consumeMore(s *commandStream) {
	w.Helper()
	for range 12 {
		m := msg(fmt.Sprintf("%03d", len(s.sent)), fmt.Sprint("key ", len(s.sent)), 0, "", "")
		m.Time = time.Now()
		s.sent = append(s.sent, m)
		s.publish(m)
		s.publish(s.sent[len(s.sent)/2])
	}
	h := w.handler("h", onceConfig)
	stop := testenv.Background(w, func(ctx context.Context) error { return h.Run(ctx, s.source()) })
	testenv.Eventually(w, "all is acknowledged", func() bool { return s.isAcknowledged(2 * len(s.sent)) })
	shards, err := state.FindShards(w.Context(), testenv.Driver(w.store), "h")
	testenv.Must(w, err)
	testenv.Eventually(w, "none waits for a shard that has stalled", func() bool {
		return shards.CheckNoneDiverted(w.Context()) == nil && w.status("h").IDs == len(s.sent)
	})
	testenv.Must(w, stop())
	for _, ns := range shards { // on a slow machine it may not have had the time to report that it has stopped
		testenv.Must(w, ns.Rows.Write(w.Context(), storage.Set(format.ReplicasRef, nil)))
	}
}

func TestPlaceInTheStreamSurvivesResharding(t *testing.T) {
	t.Parallel()
	for name, start := range commandStreams {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			stream := start(t)
			w := newWorld(t, testenv.StartRedis(t).Backend()) // a store in memory is never taken to have lost data
			w.consumeMore(stream)
			for _, shards := range []int{3, 2, 3} { // the broker then has the checkpoints of three shards from before
				w.reshard(shards, "h")
				w.consumeMore(stream)
			}
			slices.Sort(w.ran)
			if len(w.ran) != len(stream.sent) || len(slices.Compact(w.ran)) != len(stream.sent) {
				t.Errorf("of %d commands, these have run: %v", len(stream.sent), w.ran)
			}
			if status := w.status("h"); len(status.OpenCases) > 0 {
				t.Errorf("these cases are open: %v", status.OpenCases)
			}
		})
	}
}

// savedRows has all the rows of a location.
type savedRows []storage.Write

func (s *savedRows) Row(w storage.Write) error {
	w.Value = slices.Clone(w.Value)
	*s = append(*s, w)
	return nil
}

func (*savedRows) Intent(string, []byte) error { return nil }

func TestLossJustBeforeReshardingIsRepairedInEveryShard(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		broker     string
		lost, from int
		to         []int
		losesAll   bool // of its checkpoints
	}{
		{"nats", 0, 1, []int{3}, false},
		{"nats", 2, 3, []int{1}, false},
		{"kafka", 1, 2, []int{3, 2}, false}, // with no start in between
		{"nats", 0, 1, []int{3}, true},
		{"kafka", 0, 1, []int{2, 3}, true},
	} {
		t.Run(fmt.Sprint(test), func(t *testing.T) {
			t.Parallel()
			ctx, stream, w := t.Context(), commandStreams[test.broker](t), newWorld(t, testenv.SQLite(t))
			w.shards = test.from
			w.consumeMore(stream)
			driver, location := testenv.Driver(w.store), storage.ShardNamespace("h", test.lost, test.from)
			var saved savedRows
			_, err := driver.Walk(ctx, location, format.Tables(), &saved)
			testenv.Must(t, err)
			saved = slices.DeleteFunc(saved, func(w storage.Write) bool {
				_, isCheckpoint := format.QueueOfCheckpoint(w.Ref)
				return isCheckpoint && test.losesAll
			})
			kept := len(stream.sent)
			w.consumeMore(stream)
			testenv.Must(t, driver.Drop(ctx, location, format.Tables(), saved...))
			lost := len(slices.DeleteFunc(slices.Clone(stream.sent[kept:]), func(m bus.Message) bool {
				return format.ShardOf(m.Key, m.ID, test.from) != test.lost
			}))
			for _, shards := range test.to {
				w.reshard(shards, "h")
			}

			run := func(ctx context.Context) error { return w.handler("h", onceConfig).Run(ctx, stream.source()) }
			limited, cancel := context.WithTimeout(ctx, time.Minute) // which ends only a test that fails
			defer cancel()
			if err := run(limited); !errors.Is(err, dedupstore.ErrBehind) {
				t.Fatalf("Run returns %v", err)
			}
			_, err = admin.Recover(ctx, w.store, "h")
			testenv.Must(t, err)
			stop := testenv.Background(t, run)
			testenv.Eventually(t, "each lost command has a case", func() bool { return w.status("h").OpenCases["expired"] >= lost })
			testenv.Must(t, stop())
			if open := w.status("h").OpenCases; lost == 0 || open.Total() != lost || len(w.ran) != len(stream.sent) {
				t.Errorf("%d commands were lost; %v are open, and these have run: %v", lost, open, w.ran)
			}
		})
	}
}

func TestTransactionalHandlerIsNotGivenShards(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.SQLite(t))
	handle := func(context.Context, *sql.Tx, *handler.Message[order]) error { return nil }
	h, err := handler.NewTx("h", w.backend.OpenTx(), handle, configured(onceConfig))
	testenv.Must(t, err)
	w.process(h.Handler, handler.Applied, commandIn(1, 1, "first", ""))
	_, err = admin.Migrate(t.Context(), w.store, "h", admin.Migration{Shards: 3})
	if !errors.Is(err, admin.ErrCannotMigrate) || !strings.Contains(err.Error(), "transactional") {
		t.Fatalf("it got %v", err)
	}
	w.process(w.handler("h", onceConfig), handler.Applied, commandIn(1, 1, "second", ""))
	w.reshard(3, "h")
}

func TestRestoredHandlerMustCatchUpBeforeResharding(t *testing.T) {
	t.Parallel()
	stream := commandStreams["nats"](t)
	from := newWorld(t, testenv.Memory(t))
	from.consumeMore(stream)

	w := newWorld(t, testenv.StartRedis(t).Backend())
	w.restore(from.backup("h"))
	_, err := admin.Migrate(t.Context(), w.store, "h", admin.Migration{Shards: 3})
	if !errors.Is(err, admin.ErrCannotMigrate) || !strings.Contains(err.Error(), "start its service") {
		t.Fatalf("it got %v", err)
	}
	w.consumeMore(stream)
	w.reshard(3, "h")
	w.consumeMore(stream)
	if len(w.ran) != len(stream.sent)-len(from.ran) {
		t.Errorf("these have run: %v", w.ran)
	}
}

func TestNewShardThatIsLostBeforeItsFirstRunIsNoticed(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.SQLite(t))
	old := commandIn(1, 1, "old", "")
	w.process(w.handler("h", onceConfig), handler.Applied, old)
	w.reshard(3, "h")
	testenv.Must(t, testenv.Driver(w.store).Drop(t.Context(), "h.1of3", format.Tables()))
	if outcome, err := w.handler("h", onceConfig).Process(t.Context(), old); !errors.Is(err, dedupstore.ErrBehind) {
		t.Errorf("the repeat is %q, %v", outcome.Verdict, err)
	}
}
