package engine

import (
	"errors"
	"slices"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/maintenance"
	"github.com/lastword/lastword/internal/storage"
)

// Reviewers reach a replica only through the store, so each reports there what Health would say of it.
// The reports have only fixed words, since an error may quote a message, or an address with its password.

// replicaReport describes a session. It leaves out the store's health, which storing the report proves.
func (sh *shard) replicaReport(s *session) format.Replica {
	replica := s.replica()

	// Sessions of one name and queue share an entry in the list, so each must give the same report.
	for _, alike := range append(sh.sessionsOn(replica.Queue), s) {
		replica.Consumes = replica.Consumes || alike.subscription != nil
		replica.MaintainsWithWitness = replica.MaintainsWithWitness || alike.witness != nil
		if alike.isHung.Load() {
			replica.Problem = runsHang
		} else if problem := sh.sessionProblem(alike); problem != nil && replica.Problem == "" {
			replica.Problem = problem.Summary
		}
	}
	return replica
}

// replica is the part of the session's report that never changes.
func (s *session) replica() format.Replica {
	return format.Replica{
		Name: maintenance.ReplicaName(), Queue: s.queueName(),
		Consumes: s.subscription != nil, MaintainsWithWitness: s.witness != nil,
	}
}

func (s *session) retryOwner() string { return s.replica().RetryOwner() }

func (sh *shard) sessionsOn(queueName string) []*session {
	return slices.DeleteFunc(slices.Clone(sh.sessions.All()), func(s *session) bool { return s.queueName() != queueName })
}

func (s *session) queueName() string {
	if queue, ok := s.subscription.(bus.Monitored); ok {
		return queue.Name()
	}
	return ""
}

// reportStop is for a session that has ended, with the error of its subscription if that was the cause.
func (sh *shard) reportStop(p *parts, s *session, receiveErr error) {
	replica := s.replica()
	switch halt := sh.caller.HaltError(); {
	case errors.Is(halt, storage.ErrUnsafe):
		replica.Problem = stoppedForGood + ", because " + storage.ErrUnsafe.Error()
	case errors.Is(halt, storage.ErrVersion):
		replica.Problem = stoppedForGood + ", because " + storage.ErrVersion.Error()
	case halt != nil:
		return // the store is closed, or has lost data and now holds the refusal
	case len(sh.sessionsOn(replica.Queue)) > 0:
		return
	case receiveErr != nil:
		replica.Problem = "it has stopped because it can no longer use its consumer on the broker; its log says why"
	}
	p.maintenance.ReportStop(replica)
}
