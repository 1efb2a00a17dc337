package handler_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/losstest"
	"github.com/lastword/lastword/internal/testing/testenv"
)

func newLossServiceOnNATS(t *testing.T) *losstest.Service {
	t.Parallel()
	stream := testenv.NewStream(t)
	return &losstest.Service{
		T: t, Name: name,
		Source:            func() bus.Source { return sourceOn(stream, time.Second) },
		Send:              func(m bus.Message) { stream.Publish(m) },
		AwaitAcknowledged: func() { stream.AwaitAcknowledged(name) },
	}
}

func TestShardsOnNATSGoDownAndAreRepairedOneByOne(t *testing.T) {
	newLossServiceOnNATS(t).TestShards(true)
}

func TestShardThatHasVanishedIsRefusedWithoutABroker(t *testing.T) {
	t.Parallel()
	for lost := range 3 {
		t.Run(fmt.Sprint(lost), func(t *testing.T) {
			withShards(t, handler.Config{Mode: handler.Once}, func(t *testing.T, s sharded) {
				s.maintainOnce(s.replica())
				command := updatesIn(lost, 1, 10)[0]
				s.process(s.replica(), command, handler.Applied)
				s.nodes.Empty(lost)
				for range 2 {
					_, err := s.replica().Process(t.Context(), command)
					wantBehind(t, err, fmt.Sprintf("shard %d of 3: the store has been emptied", lost))
				}
				s.process(s.replica(), updatesIn((lost+1)%3, 1, 10)[0], handler.Applied)

				_, err := admin.Recover(t.Context(), s.backend.Open(), name)
				testenv.Must(t, err)
				s.process(s.replica(), command, handler.Applied)
			})
		})
	}
}

// A handler stops at the first shard that refuses, perhaps before the others have been checked.
func TestOneRecoverAcceptsTheLossesOfEveryShard(t *testing.T) {
	s := newLossServiceOnNATS(t)
	nodes := testenv.NewNodes()
	s.Store = nodes.Backend().Open()
	s.Config = handler.Config{Mode: handler.Once, Shards: 3}
	s.Serve(losstest.Message(keyIn(0), 1), losstest.Message(keyIn(2), 1))
	firstGoesBack, lastGoesBack := nodes.Copy(0), nodes.Copy(2)
	s.Serve(losstest.Message(keyIn(0), 2), losstest.Message(keyIn(2), 2))
	s.TakeRuns()

	firstGoesBack()
	lastGoesBack()
	restart := nodes.Kill(2)
	s.WantRefusal("shard 0 of 3")
	restart()
	s.Recover()
	s.Serve(losstest.Message(keyIn(2), 3))
	s.WantRuns(keyIn(2) + "3")
}

func TestMendingAnIdentityAcceptsNoLoss(t *testing.T) {
	t.Parallel()
	for _, lost := range []int{0, 2} { // the damaged shard itself, and another
		t.Run(fmt.Sprint(lost), func(t *testing.T) {
			s := newLossServiceOnNATS(t)
			nodes := testenv.NewNodes()
			s.Store = nodes.Backend().Open()
			s.Config = handler.Config{Mode: handler.Once, Shards: 3}
			s.Serve()
			goBack := nodes.Copy(lost)
			s.Serve(losstest.Message(keyIn(lost), 1))
			goBack()

			running := s.Replica()
			_, err := running.Process(t.Context(), losstest.Message(keyIn(0), 2))
			testenv.Must(t, err)
			rows := storage.NewClient(testenv.Driver(s.Store), name, storage.Row{})
			testenv.Must(t, rows.Write(t.Context(), storage.Set(format.IdentityRef, []byte("\xffnoise"))))
			_, err = running.Process(t.Context(), losstest.Message(keyIn(0), 3)) // which stores a refusal
			wantError(t, err, "lastword recover")

			if said, err := admin.Recover(t.Context(), s.Store, name); err != nil || !strings.HasPrefix(said, "the handler's identity") {
				t.Fatalf("Recover gives %q, %v", said, err)
			}
			s.WantRefusal(fmt.Sprintf("shard %d of 3: the store has lost its latest writes", lost))
		})
	}
}

func TestLossOfDivertedMessagesIsRefused(t *testing.T) {
	withShards(t, handler.Config{}, func(t *testing.T, s sharded) {
		result := make(chan error)
		go func() { result <- s.replica().Run(t.Context(), testenv.Undelayed{Source: s.broker.Source()}) }()
		time.Sleep(time.Second)
		s.nodes.Kill(1)
		goBack := s.nodes.Copy(2)
		send(t, s.broker, updatesIn(1, 1, 10)...)
		acknowledged(t, s.broker)
		goBack()
		err := <-result
		wantBehind(t, err, "shard 2 of 3")
		wantBehind(t, err, "it also kept messages for the keys of shard 1")
	})
}

func TestDivertedCommandFromABackupIsLeftToAReviewer(t *testing.T) {
	withShards(t, handler.Config{Mode: handler.Once}, func(t *testing.T, s sharded) {
		source := testenv.Undelayed{Source: s.broker.Source()}
		stop := s.run(s.replica(), source)
		time.Sleep(time.Second)
		restart := s.nodes.Kill(2)
		send(t, s.broker, updatesIn(2, 1, 10)...)
		acknowledged(t, s.broker)
		_ = stop() // which gives up on the shard
		time.Sleep(time.Minute)
		restart()
		var backup bytes.Buffer
		_, err := admin.Backup(t.Context(), &backup, s.backend.Open(), name)
		testenv.Must(t, err)
		stop = s.run(s.replica(), source)
		time.Sleep(time.Minute)
		testenv.Must(t, stop())
		s.wantCalls(keyIn(2) + "10")

		s.backend = testenv.NewNodes().Backend()
		_, err = admin.Restore(t.Context(), s.backend.Open(), bytes.NewReader(backup.Bytes()))
		testenv.Must(t, err)
		s.run(s.replica(), source)
		time.Sleep(time.Minute)
		s.wantCalls(keyIn(2) + "10")
		s.wantCases("expired open")
	})
}

// In between, the handler has had other shards, whose checkpoints are other series.
func TestRestoredShardsCatchUpAfterAnotherNumberOfShards(t *testing.T) {
	s := newLossServiceOnNATS(t)
	s.Store = testenv.NewNodes().Backend().Open()
	s.Config.Shards = 3
	keys := []string{keyIn(0), keyIn(1), keyIn(2)}
	version := func(n int) (messages []bus.Message) {
		for _, key := range keys {
			messages = append(messages, losstest.Message(key, n))
		}
		return messages
	}
	s.Serve(version(1)...)
	var backup bytes.Buffer
	_, err := admin.Backup(t.Context(), &backup, s.Store, name)
	testenv.Must(t, err)

	testenv.Must(t, admin.Reset(t.Context(), s.Store, name))
	s.Config.Shards = 2
	s.Serve(version(3)...)
	s.TakeRuns()

	s.Store = testenv.NewNodes().Backend().Open()
	s.Config.Shards = 3
	_, err = admin.Restore(t.Context(), s.Store, bytes.NewReader(backup.Bytes()))
	testenv.Must(t, err)
	s.Serve(version(2)...)
	s.WantRuns(strings.Join(slices.Sorted(slices.Values(keys)), "3 ") + "3")

	// Nothing in this store says that the shards of 2 were given up on purpose, except the reset of shard 0.
	testenv.Must(t, admin.Reset(t.Context(), s.Store, name))
	s.Config.Shards = 2
	s.Serve(losstest.Message(keys[0], 4))
	s.WantRuns(keys[0] + "4")
}

func TestNodeOfARedisClusterHoldsUpOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	cluster := testenv.RedisSetup{}.StartCluster(t, 0)
	for _, node := range cluster.Nodes {
		testenv.Must(t, node.Do("CONFIG", "SET", "cluster-require-full-coverage", "no").Err())
	}
	s := newService(t, cluster.Backend(), handler.Config{Mode: handler.Once, Shards: 3, MaxInFlight: 8})
	stream := testenv.NewStream(t)
	h := s.replica()
	stop := s.run(h, sourceOn(stream, 0))
	testenv.Eventually(t, "the handler is healthy", func() bool { return h.Health(t.Context()) == nil })
	testenv.Must(t, stop())

	node := cluster.PrimaryOf(name)
	node.Kill()
	stream.Publish(slices.Concat(updatesIn(0, 20, 10), updatesIn(1, 2, 10), updatesIn(2, 2, 10))...)
	h = s.replica()
	s.run(h, sourceOn(stream, 0))
	s.await(handler.Applied, 4)
	node.Start()
	stream.AwaitAcknowledged(name)
	s.wantCount(handler.Applied, 24)
}
