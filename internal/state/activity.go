package state

import (
	"context"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// AddActivity adds to the counts of the present period. It needs format.ActivityLock.
func (s *WriteSet) AddActivity(more format.Counts) {
	ref := format.ActivityRef(s.clock())
	counts, err := format.DecodeCounts(s.get(ref))
	s.ignoreDamage(err)
	if err != nil {
		clear(counts) // the period's counts start again
	}
	for i := range counts {
		counts[i] += more[i]
	}
	s.putExpiring(ref, counts.Encode(), format.ActivityStart(ref).Unix())
}

// SweepActivity deletes a batch of the counts that are more than a month old.
func (ns *Namespace) SweepActivity(ctx context.Context, now time.Time) (more bool, err error) {
	const keptFor = 31 * 24 * time.Hour
	return ns.Driver.Sweep(ctx, ns.Location, format.ActivityTable, now.Add(-keptFor), sweepBatch)
}

// MarkSeen puts a replica first in the list of those that have run lately, and sets its times.
// It needs format.ActivityLock.
func (s *WriteSet) MarkSeen(replica format.Replica) {
	listed, err := withReplica(s.get(format.ReplicasRef), replica, s.clock(), s.token())
	s.check(err)
	s.put(format.ReplicasRef, listed)
	s.find(format.ReplicasRef).Advisory = true
}

// MarkSeen is WriteSet.MarkSeen for a caller that has no lock client.
func (ns *Namespace) MarkSeen(ctx context.Context, replica format.Replica, now time.Time) error {
	mark := func(values [][]byte, token storage.Token) ([]storage.Write, error) {
		listed, err := withReplica(values[0], replica, now, token)
		if err != nil {
			return nil, err
		}
		return []storage.Write{storage.Set(format.ReplicasRef, listed)}, nil
	}
	return ns.Rows.UpdateUnsynced(ctx, format.ActivityLock, []storage.Ref{format.ReplicasRef}, mark)
}

// withReplica returns the next value of the row at format.ReplicasRef.
func withReplica(value []byte, replica format.Replica, now time.Time, token storage.Token) ([]byte, error) {
	const maxListed, listedFor = 100, 24 * time.Hour
	listed, err := format.DecodeReplicas(value)
	if format.IsDamage(err) {
		listed = nil // the others report again within seconds
	} else if err != nil {
		return nil, err
	}

	replica.LastSeen = now
	replica.Ahead = now.Sub(time.UnixMicro(int64(token))) // tokens follow the store's clock
	replicas := []format.Replica{replica}
	for _, r := range listed {
		isSame := r.Name == replica.Name && r.Queue == replica.Queue
		if !isSame && now.Sub(r.LastSeen) <= listedFor && len(replicas) < maxListed {
			replicas = append(replicas, r)
		}
	}
	return format.EncodeReplicas(replicas), nil
}
