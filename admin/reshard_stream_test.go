package admin_test

import (
	"context"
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
