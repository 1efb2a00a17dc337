package natsbus_test

import (
	"context"
	"errors"
	"testing"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/natsbus"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/testing/losstest"
	"github.com/lastword/lastword/internal/testing/testenv"
)

func serviceOn(t *testing.T, stream *testenv.Stream, store *dedupstore.Store, name string, start natsbus.Start) *losstest.Service {
	return &losstest.Service{
		T: t, Name: name, Store: store, Config: handler.Config{Mode: handler.Once},
		Source: func() bus.Source {
			return natsbus.New(stream.JS).Source(natsbus.Consumer{Subjects: []string{testenv.Subject}, Start: start})
		},
		Send:              func(m bus.Message) { stream.Publish(m) },
		AwaitAcknowledged: func() { stream.AwaitAcknowledged(name) },
	}
}

func TestRenamedHandlerKeepsItsConsumerAndNoticesALostStore(t *testing.T) {
	t.Parallel()
	for name, shards := range map[string]int{"payouts": 1, "sharded-payouts": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			stream := testenv.NewStream(t)
			s := serviceOn(t, stream, testenv.SQLite(t).Open(), name, natsbus.FromFirst())
			s.Config.Shards = shards
			s.CheckRenaming(true)
			if stream.Consumer(s.Name) != nil {
				t.Error("a consumer has been made under the new name")
			}
		})
	}
}

func TestNewHandlerThatRepeatsNothingIsNotRefused(t *testing.T) {
	t.Parallel()
	stream, store := testenv.NewStream(t), testenv.Memory(t).Open()
	serviceOn(t, stream, store, "refunds", natsbus.FromFirst()).Serve(losstest.Message("a", 1))

	late := serviceOn(t, stream, store, "from-now", natsbus.FromNow())
	late.Serve(losstest.Message("b", 1))
	late.WantRuns("b1")

	confirmed := serviceOn(t, stream, store, "confirmed", natsbus.FromFirst())
	confirmed.Config.DistinctFrom = []string{"refunds", "from-now"}
	confirmed.Serve()
	confirmed.WantRuns("a1 b1")
}

func TestRenamedHandlerThatOnlyMaintainsNoticesALostStore(t *testing.T) {
	t.Parallel()
	stream := testenv.NewStream(t)
	broker := natsbus.New(stream.JS)
	s := serviceOn(t, stream, testenv.SQLite(t).Open(), "calls", natsbus.FromNow())
	_, err := s.Replica().Process(t.Context(), losstest.Message("a", 1))
	testenv.Must(t, err)
	s.Name = "requests"
	testenv.Must(t, admin.Rename(t.Context(), s.Store, "calls", s.Name))
	h := s.Replica()
	stop := testenv.Background(t, func(ctx context.Context) error { return h.Maintain(ctx, broker) })
	testenv.Eventually(t, "the broker knows the new name", func() bool {
		latest, _, _ := checkpoint.WitnessOf(broker, s.Name).LoadCheckpoint(t.Context())
		return latest.Number > 0
	})
	testenv.Must(t, stop())

	s.Store = testenv.SQLite(t).Open()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	if err := s.Replica().Maintain(ctx, broker); !errors.Is(err, dedupstore.ErrBehind) {
		t.Errorf("on an empty store, Maintain returned %v", err)
	}
}
