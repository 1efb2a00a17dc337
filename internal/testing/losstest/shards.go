package losstest

import (
	"context"
	"slices"
	"strings"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// useShards gives the service three shards, each on a node of its own.
func (s *Service) useShards() *testenv.Nodes {
	nodes := testenv.NewNodes()
	s.Store = nodes.Backend().Open()
	s.Config.Shards = 3
	return nodes
}

// ofShard returns one version of some keys of a shard.
func ofShard(shard, keys, version int) (messages []bus.Message) {
	for _, key := range testenv.KeysOfShard("a", shard, 3, keys) {
		messages = append(messages, Message(key, version))
	}
	return messages
}

func (s *Service) sendAll(messages []bus.Message) {
	for _, m := range messages {
		s.Send(m)
	}
}

// awaitRuns waits until some messages have run, and fails if any other has.
func (s *Service) awaitRuns(messages []bus.Message) {
	s.T.Helper()
	awaited := map[string]bool{}
	for _, m := range messages {
		awaited[m.ID] = true
	}
	testenv.Eventually(s.T, messages[0].ID+" and the others have run", func() bool {
		for _, id := range strings.Fields(s.TakeRuns()) {
			if !slices.ContainsFunc(messages, func(m bus.Message) bool { return m.ID == id }) {
				s.T.Fatalf("%s has run", id)
			}
			delete(awaited, id)
		}
		return len(awaited) == 0
	})
}

// TestShards takes a service with three shards through an outage of one, during which its replica is
// replaced, and then through a loss of another's data. canReread says whether the broker can repair that.
func (s *Service) TestShards(canReread bool) {
	nodes := s.useShards()
	s.Config.MaxInFlight = 8
	s.Config.MaxWaiting = 100
	stop := s.Start()

	restart := nodes.Kill(0)
	held := ofShard(0, 40, 1) // more than MaxInFlight, or than RabbitMQ sends at first
	s.sendAll(held[:36])
	s.sendAll(ofShard(1, 2, 1))
	s.awaitRuns(ofShard(1, 2, 1))
	_ = stop() // which may have to give up on a call to the node

	h, source := s.Replica(), s.Source()
	stop = testenv.Background(s.T, func(ctx context.Context) error { return h.Run(ctx, source) })
	s.sendAll(held[36:])
	s.sendAll(ofShard(2, 2, 1))
	s.awaitRuns(ofShard(2, 2, 1))
	restart()
	s.awaitRuns(held)
	s.AwaitAcknowledged()
	testenv.Must(s.T, stop())

	s.Serve() // whose first checkpoints have the place that the last replica left
	goBack := nodes.Copy(2)
	newer := slices.Concat(ofShard(0, 1, 3), ofShard(2, 1, 3))
	s.Serve(newer...)
	s.awaitRuns(newer)
	goBack()
	if !canReread {
		s.WantRefusal("shard 2 of 3")
		return
	}
	s.Serve(ofShard(2, 1, 2)...)
	s.WantRuns(ofShard(2, 1, 3)[0].ID)
}
