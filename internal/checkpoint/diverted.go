package checkpoint

import "github.com/lastword/lastword/internal/storage"

// While a shard is down, its messages may be diverted: stored in another shard, the host, and acknowledged.
// Either shard can lose one, and it must then be read again by its own.
//
// So the host's checkpoints say for which shards it keeps messages, and the broker knows that before any is
// acknowledged. As long as the broker says so, those shards leave their floors where they are. If one of them loses
// data, its usual reread thus covers what was diverted. If the host does, it has each of them read again from its floor.

// DivertedIn returns the shards, of count, for which another keeps messages according to a broker's notes.
func DivertedIn(notes []Note, count int) (diverted storage.ShardSet) {
	if count == 1 {
		return 0
	}
	for host := range count {
		diverted |= LatestIn(notes, host, count).Diverted
	}
	return diverted
}

// lostDiverted returns the shards whose messages this one may have lost, given the latest checkpoint of its series.
func (f *Facts) lostDiverted(latest *Checkpoint) storage.ShardSet {
	others := storage.AllShards(f.ShardCount) &^ storage.OnlyShard(f.Shard) // the number may have changed since
	return (latest.Diverted | f.Stored.Diverted) & others
}

// RereadDiverted has a shard read again from its floor, because a host has lost messages that it kept for it.
// It reports false if another reread must end first. The messages that were lost have never run.
func (c *Checkpoint) RereadDiverted() bool {
	if c.Reread.Pending() {
		return false
	}
	if through := ProgressOf(c.Partitions).Delivered; through > c.Floor {
		c.Reread = Reread{Through: through, Token: c.Token, OfDiverted: true}
	}
	return true
}
