package consume

import (
	"sync/atomic"

	"github.com/lastword/lastword/bus"
)

// partitionLoads keeps the busy keys of one partition from taking all the room for parked deliveries, which would stop
// the fetching of every partition. One is paused while it has more than three times the room that is still free.
// So the first may take three quarters of the room, and each further one leaves some for the rest.
type partitionLoads struct {
	bytes  map[bus.Partition]int // of the parked deliveries
	paused map[bus.Partition]bool

	pausedCount atomic.Int64
}

func newPartitionLoads() *partitionLoads {
	return &partitionLoads{bytes: map[bus.Partition]int{}, paused: map[bus.Partition]bool{}}
}

// hasPaused may be called at any time.
func (l *partitionLoads) hasPaused() bool { return l.pausedCount.Load() > 0 }

// add changes the load of a delivery's partition, if it has one. free is the room that is left after that.
func (l *partitionLoads) add(d bus.Delivery, bytes, free int) {
	partitioned, ok := fromBroker(d).(bus.Partitioned)
	if !ok {
		return
	}
	p := partitioned.Partition()
	l.bytes[p] += bytes
	switch load, free := l.bytes[p], max(free, 0); {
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

// resumeAll lasts until the next call of add for each partition.
func (l *partitionLoads) resumeAll() {
	for p := range l.paused {
		p.Resume()
	}
	clear(l.paused)
	l.pausedCount.Store(0)
}
