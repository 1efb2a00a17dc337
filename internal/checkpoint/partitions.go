package checkpoint

import "slices"

// Partition is a queue's place in one partition of a stream that has several, as a Kafka topic has.
//
// The queue's own positions are then the sums of its partitions' positions. A range to read again
// is each partition's range in turn, so all that plans and tracks a reread needs only one number.
type Partition struct {
	ID PartitionID

	// Every message above Origin, up to and including Floor, has been settled.
	// Those up to and including Through have been delivered, and may have been.
	Origin, Floor, Through uint64
}

// PartitionID is zero for a stream that has no partitions.
type PartitionID struct {
	Topic  string
	Number int32
}

// Range is the messages of one partition above After, up to and including Through.
type Range struct {
	Partition      PartitionID
	After, Through uint64

	// Shift is added to a position in the partition to give the queue's position.
	Shift uint64
}

// ProgressOf returns the progress of a queue that has partitions.
func ProgressOf(partitions []Partition) Progress {
	p := Progress{Partitions: partitions}
	for _, partition := range partitions {
		p.Origin += partition.Origin
		p.Floor += partition.Floor
		p.Delivered += partition.Through
	}
	return p
}

// Ranges says where the stream has the queue's positions above after, up to and including through.
// They must be within c's reread.
func (c *Checkpoint) Ranges(after, through uint64) []Range {
	if len(c.Partitions) == 0 {
		return []Range{{After: after, Through: through}}
	}
	var ranges []Range
	start := c.Floor
	for _, p := range c.Partitions {
		end := start + p.Through - p.Floor
		shift := start - p.Floor
		if from, to := max(after, start), min(through, end); from < to {
			ranges = append(ranges, Range{Partition: p.ID, After: from - shift, Through: to - shift, Shift: shift})
		}
		start = end
	}
	return ranges
}

// advancePartitions raises the partitions' floors, each in turn, by a number of positions in all.
func (c *Checkpoint) advancePartitions(positions uint64) {
	c.Partitions = slices.Clone(c.Partitions)
	for i := range c.Partitions {
		p := &c.Partitions[i]
		step := min(positions, p.Through-p.Floor)
		p.Floor += step
		positions -= step
	}
}

// Restarted returns an empty range at the store's place in each partition where the broker
// has forgotten that place, as when a group has expired, or has begun again further on.
func (f *Facts) Restarted() (places []Range) {
	if f.Stored.Reread.Pending() { // its floors are not where the queue was
		return nil
	}
	origins := originsOf(f.Progress.Partitions)
	for _, p := range f.Stored.Partitions {
		if origin, isKnown := origins[p.ID]; !isKnown || origin > p.Through {
			places = append(places, Range{Partition: p.ID, After: p.Floor, Through: p.Floor})
		}
	}
	return places
}

func originsOf(partitions []Partition) map[PartitionID]uint64 {
	origins := make(map[PartitionID]uint64, len(partitions))
	for _, p := range partitions {
		origins[p.ID] = p.Origin
	}
	return origins
}

// currentPartitions returns the broker's partitions, with any later origins that the store has from a reset.
func (f *Facts) currentPartitions(stored []Partition) []Partition {
	origins := originsOf(stored)
	partitions := slices.Clone(f.Progress.Partitions)
	for i := range partitions {
		p := &partitions[i]
		p.Origin = min(max(p.Origin, origins[p.ID]), p.Floor) // an operator may have moved the floor back
	}
	return partitions
}

// partitionsFromNow returns the broker's partitions, as if the queue had begun where it now is.
func (f *Facts) partitionsFromNow() []Partition {
	partitions := slices.Clone(f.Progress.Partitions)
	for i := range partitions {
		partitions[i].Origin = partitions[i].Floor
	}
	return partitions
}

// lostPartitions returns the broker's partitions, with each floor moved back to what the store is known to have.
func (f *Facts) lostPartitions(fromOrigin bool) []Partition {
	partitions := f.currentPartitions(f.Stored.Partitions)
	if fromOrigin {
		return movedBack(partitions, nil)
	}
	return movedBack(partitions, f.Stored.Partitions)
}

// movedBack lowers each partition's floor to what it was earlier, or else to its origin. It modifies the slice.
func movedBack(partitions, earlier []Partition) []Partition {
	floors := make(map[PartitionID]uint64, len(earlier))
	for _, p := range earlier {
		floors[p.ID] = p.Floor
	}
	for i := range partitions {
		p := &partitions[i]
		p.Floor = min(max(floors[p.ID], p.Origin), p.Floor)
	}
	return partitions
}
