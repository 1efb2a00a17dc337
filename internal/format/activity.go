package format

import (
	"encoding/binary"
	"time"

	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
)

// activityPeriod is the time that one row of Counts covers.
const activityPeriod = 10 * time.Minute

// ActivityRef names the row of the period that a time is in. The rows sort by time.
func ActivityRef(at time.Time) storage.Ref {
	start := at.Truncate(activityPeriod).Unix()
	return storage.Ref{Table: ActivityTable, Key: string(binary.BigEndian.AppendUint64(nil, uint64(start)))}
}

// ActivityStart returns the start of the period that an ActivityRef names.
func ActivityStart(ref storage.Ref) time.Time {
	var seconds [8]byte
	copy(seconds[:], ref.Key)
	return time.Unix(int64(binary.BigEndian.Uint64(seconds[:])), 0).UTC()
}

// Counts has a number of messages for each of rule.Verdicts, in that order.
type Counts []uint64

// AddCounts adds the counts that are not zero to a map whose keys are the names of verdicts.
func AddCounts[Name ~string](sums map[Name]int, counts Counts) {
	for i, n := range counts {
		if n > 0 {
			sums[Name(rule.Verdicts[i])] += int(n)
		}
	}
}

// Encode returns the value of a period's row.
func (c Counts) Encode() []byte {
	e := newEncoder(32)
	e.count(len(c))
	for _, n := range c {
		e.uint(n)
	}
	return e.out
}

// DecodeCounts returns zeros for a row that is absent.
func DecodeCounts(value []byte) (Counts, error) {
	counts := make(Counts, len(rule.Verdicts))
	if value == nil {
		return counts, nil
	}
	d := newDecoder("a count of verdicts", value)
	stored := d.count() // format 1 has fewer
	if stored > len(counts) {
		d.fail("has verdicts that this Lastword does not know")
	}
	for i := range min(stored, len(counts)) {
		counts[i] = d.uint()
	}
	return counts, d.finish()
}

// Replica is a process that runs or maintains a handler.
type Replica struct {
	Name  string // its host and process ID
	Queue string // the one that it consumes, as its broker names it, if that is known

	LastSeen time.Time     // by its own clock
	Ahead    time.Duration // roughly how far that clock is ahead of the store's

	Consumes bool   // it calls Run, and not only Maintain
	Stopped  bool   // this is its last report
	Problem  string // what its health check has found or why it has stopped, in fixed words

	// MaintainsWithWitness is set if it calls Maintain with a broker that keeps checkpoints.
	MaintainsWithWitness bool
}

// RetryOwner is the same for the replicas that read each other's checkpoints. It is
// the name of their queue, "Maintain" if they have only a witness, and otherwise empty.
func (r Replica) RetryOwner() string {
	if r.Queue == "" && r.MaintainsWithWitness {
		return "Maintain" // which is no queue's name, since those have a slash or a dot
	}
	return r.Queue
}

// EncodeReplicas returns the value of the row at ReplicasRef.
func EncodeReplicas(replicas []Replica) []byte {
	e := newEncoder(64 * len(replicas))
	e.count(len(replicas))
	for _, r := range replicas {
		e.string(r.Name)
		e.string(r.Queue)
		e.flags(!r.LastSeen.IsZero(), r.Consumes, r.Stopped, r.Problem != "", r.MaintainsWithWitness)
		if !r.LastSeen.IsZero() {
			e.instant(r.LastSeen)
		}
		e.int(int64(r.Ahead))
		if r.Problem != "" {
			e.string(r.Problem)
		}
	}
	return e.out
}

// DecodeReplicas reads the row at ReplicasRef, which may be absent.
func DecodeReplicas(value []byte) ([]Replica, error) {
	if value == nil {
		return nil, nil
	}
	var replicas []Replica
	d := newDecoder("the list of replicas", value)
	for range d.count() {
		replicas = append(replicas, d.replica())
	}
	return replicas, d.finish()
}

func (d *decoder) replica() Replica {
	r := Replica{Name: d.string(), Queue: d.string()}
	var wasSeen, hasProblem bool
	d.flags(&wasSeen, &r.Consumes, &r.Stopped, &hasProblem, &r.MaintainsWithWitness)
	if wasSeen {
		r.LastSeen = d.instant()
	}
	r.Ahead = time.Duration(d.int())
	if hasProblem {
		r.Problem = d.string()
	}
	r.Consumes = r.Consumes || r.Queue != "" // format 1 has no flag for it
	return r
}
