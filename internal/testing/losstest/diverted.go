package losstest

import (
	"context"
	"slices"
	"strings"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// serveWithout has a replica settle some messages while a shard is down.
func (s *Service) serveWithout(nodes *testenv.Nodes, down int, messages []bus.Message) {
	defer nodes.Kill(down)()
	h, source := s.Replica(), s.Source()
	stop := testenv.Background(s.T, func(ctx context.Context) error { return h.Run(ctx, source) })
	s.Settle(messages...)
	testenv.Must(s.T, stop())
}

// divert leaves some messages of shard 0 in shard 1, and returns them. Shard 0 has
// run a later message since, so its checkpoints could have gone past them.
func (s *Service) divert(nodes *testenv.Nodes) []bus.Message {
	messages := ofShard(0, 4, 1)
	diverted, later := messages[:3], messages[3:]
	restart := nodes.Kill(2) // which must not be given them
	s.serveWithout(nodes, 0, diverted)
	s.serveWithout(nodes, 1, later)
	restart()
	s.awaitRuns(later)
	return diverted
}

// serveUntilRun runs a replica until some messages have run, and no shard keeps any for another.
func (s *Service) serveUntilRun(messages []bus.Message) {
	s.T.Helper()
	stop := s.Start()
	s.awaitRuns(messages)
	shards, err := state.FindShards(s.T.Context(), testenv.Driver(s.Store), s.Name)
	testenv.Must(s.T, err)
	testenv.Eventually(s.T, "none is diverted", func() bool { return shards.CheckNoneDiverted(s.T.Context()) == nil })
	testenv.Must(s.T, stop())
}

// TestHostGoesBack has a shard go back in time while it keeps messages for another.
func (s *Service) TestHostGoesBack() {
	nodes := s.useShards()
	s.Serve(ofShard(1, 1, 1)...)
	s.Serve() // whose first checkpoints have the place that the last replica left
	s.TakeRuns()
	goBack := nodes.Copy(1)
	diverted := s.divert(nodes)
	goBack()
	s.serveUntilRun(diverted)
}

// TestHostIsEmptied has a shard lose all of its data while it keeps messages for another.
func (s *Service) TestHostIsEmptied() {
	nodes := s.useShards()
	s.Serve()
	diverted := s.divert(nodes)
	nodes.Empty(1)
	s.WantRefusal("shard 1 of 3")
	s.Recover()
	s.serveUntilRun(diverted)
}

// TestHomeGoesBack has a shard go back in time just after it has been given the messages that another kept for it.
func (s *Service) TestHomeGoesBack() {
	nodes := s.useShards()
	s.Serve()
	diverted := s.divert(nodes)
	goBack := nodes.Copy(0)
	s.serveUntilRun(diverted)
	goBack()
	s.Serve()
	runs := strings.Fields(s.TakeRuns()) // which may include the later message's record, reapplied
	for _, m := range diverted {
		if !slices.Contains(runs, m.ID) {
			s.T.Errorf("%s is not among those that have run again: %q", m.ID, runs)
		}
	}
}
