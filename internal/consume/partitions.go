package consume

import (
	"sync"
	"sync/atomic"

	"github.com/lastword/lastword/bus"
)

// partitionLoads keeps the busy keys of one partition from taking all the room for parked deliveries, which would stop
// the fetching of every partition. One is paused while it has more than three times the room that is still free.
// So the first may take three quarters of the room, and each further one leaves some for the rest.
//
// A handler's shards share one, as they do the room and the partitions. It is safe for concurrent use.
type partitionLoads struct {
	pausedCount atomic.Int64

	mu     sync.Mutex            // guards the rest
	total  int                   // bytes of the parked deliveries
	bytes  map[bus.Partition]int // of those that have a partition
	paused map[bus.Partition]bool
}

func newPartitionLoads() *partitionLoads {
	return &partitionLoads{bytes: map[bus.Partition]int{}, paused: map[bus.Partition]bool{}}
}

func (l *partitionLoads) hasPaused() bool { return l.pausedCount.Load() > 0 }

// partitionOf returns nil if the delivery has none.
func partitionOf(d bus.Delivery) bus.Partition {
	if partitioned, ok := fromBroker(d).(bus.Partitioned); ok {
		return partitioned.Partition()
	}
	return nil
}

// add changes the load of a partition, which may be nil. room is the limit on the total.
func (l *partitionLoads) add(p bus.Partition, bytes, room int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.total += bytes
	if p == nil {
		return
	}
	l.bytes[p] += bytes
	switch load, free := l.bytes[p], max(room-l.total, 0); {
	case !l.paused[p] && load/3 > free:
		l.paused[p] = true
		p.Pause()
	case l.paused[p] && load/2 <= free: // a lower mark, since each pause discards what was fetched ahead
		delete(l.paused, p)
		p.Resume()
	}
	l.pausedCount.Store(int64(len(l.paused)))
	if l.bytes[p] == 0 {
		delete(l.bytes, p)
	}
}
