package format

import (
	"strings"

	"github.com/lastword/lastword/internal/rule"
)

// A lock's first byte says what it guards. These are followed by the name of that.
const (
	KeyLockPrefix        = "k" // a record and its ties
	IDLockPrefix         = "i" // an IDRow; followed by its MarkKey
	keylessLockPrefix    = "u" // stands in for the key of a message that has none; followed by its MarkKey
	CaseLockPrefix       = "c" // a case whose kind HasOwnLock
	OpeningLockPrefix    = "o" // held while such a case is opened; followed by its key
	CheckpointLockPrefix = "x" // a queue's checkpoint
	rereadLockPrefix     = "z"
	divertedLockPrefix   = "d"
)

// The locks that a handler has one of.
const (
	// IdentityLock is held while creating the identity.
	IdentityLock = "m"
	// LossLock guards the row at LossRef.
	LossLock = "l"
	// AnnouncementsLock is held while publishing announcements.
	AnnouncementsLock = "a"
	// EmittedLock is held while publishing emitted messages.
	EmittedLock = "e"
	// SweepLock is held while recording how far marks are swept.
	SweepLock = "s"
	// RecordSweepLock guards the row at RecordSweepRef.
	RecordSweepLock = "w"
	// ActivityLock is held while recording counts of verdicts, and that a replica is running.
	ActivityLock = "v"
	// SnapshotLock is held while loading a snapshot. Partitions share it, since a record can move between them.
	SnapshotLock = "p"
	// ReapplyLock is held while reapplying a batch of records.
	ReapplyLock = "y"
	// RecoveryLock guards nothing. Claiming it shows that the store takes writes.
	RecoveryLock = "r"
)

// FirstLock names the lock that a message claims first, and stores its Intent with.
func FirstLock(key, id string) string {
	if key == "" {
		return prefixedMarkKey(keylessLockPrefix, id)
	}
	return KeyLockPrefix + key
}

// IDLock names the lock of an ID, whichever way that is spelled.
func IDLock(id string) string { return prefixedMarkKey(IDLockPrefix, rule.CanonicalID(id)) }

// RereadLock is held while rereading a queue's stream.
func RereadLock(queue string) string { return rereadLockPrefix + queue }

// KeyOfLock returns the key that a FirstLock guards, or "" if it is that of a message with no key.
func KeyOfLock(lock string) string {
	if key, isKey := strings.CutPrefix(lock, KeyLockPrefix); isKey {
		return key
	}
	return ""
}
