package checkpoint

// Latest returns the checkpoint that a store must have, given copies from a witness that cannot
// refuse a save with ErrOvertaken. Usually that is the copy with the highest number.
//
// But if the store lost data between two replicas' checkpoints, the series has forked, and no store has both
// branches. The result is then a checkpoint that every store lacks. The repair goes on from it, and so leaves
// both branches too far behind to be compared again.
func Latest(copies ...Checkpoint) Checkpoint {
	var highest Checkpoint
	for _, c := range copies {
		if c.Number > highest.Number {
			highest = c
		}
	}

	latest := highest
	for _, other := range copies {
		if !highest.Lacks(&other) {
			continue
		}
		latest.Number = highest.Number + 2*noncesKept
		latest.Token = max(latest.Token, other.Token)
		latest.ReapplyDue = latest.ReapplyDue || other.ReapplyDue
		latest.Diverted |= other.Diverted
		latest.RepairBegan = max(latest.RepairBegan, other.RepairBegan)
		if max(highest.Unrepeatable, other.Unrepeatable) > highest.sharedWith(&other) { // the store may lack either
			latest.Unrepeatable = latest.Number
		}
	}
	return latest
}
