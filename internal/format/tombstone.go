package format

import (
	"slices"
	"time"

	"github.com/lastword/lastword/internal/digest"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/version"
	"github.com/lastword/lastword/internal/wire"
)

// Tombstone is what is left of a key that has been forgotten. No message that it covers is stored again.
// A key whose record has been swept may have one too, with only Swept.
type Tombstone struct {
	// Versions has the latest version that it covers, for each kind of version that the key has had.
	Versions []version.Version

	// Through is the latest submission time that it covers. By version, that
	// counts only for a message whose version has none of its kind in Versions.
	Through time.Time

	// HonestThrough is what Through would be if no fast clock had stamped the erased messages.
	// Updates that are really made between the two are let in.
	HonestThrough time.Time

	// ExtraIDs are digests of the IDs of the erased messages that it does not cover otherwise.
	ExtraIDs []rule.Digest

	// Swept is what RecordSweep cannot say of the key's last swept record: its version, and whether its delete was final.
	Swept rule.Floor
}

// IsForgotten reports whether the key has been forgotten.
func (t *Tombstone) IsForgotten() bool { return !t.Through.IsZero() }

// TombstoneRef names the row of a key's tombstone.
func TombstoneRef(key string) storage.Ref {
	return storage.Ref{Table: tombstonesTable, Key: KeyLockPrefix + key}
}

// CaseTombstoneRef names the row that shows that an invalid case has been erased.
// Its message may have no ID or key to be recognised by.
func CaseTombstoneRef(id string) storage.Ref {
	return storage.Ref{Table: tombstonesTable, Key: CaseLockPrefix + id}
}

// Covers reports whether a message may date from before the key was forgotten.
func (t *Tombstone) Covers(c *rule.Contender, at rule.Position) bool {
	if through := t.VersionLike(at); through.HasVersion() {
		return !at.IsAfter(through) || t.Lists(c.ID)
	}
	submitted := c.TimeAt(at)
	arrivedBefore := !c.EarlyArrival.IsZero() && !c.EarlyArrival.After(t.HonestThrough)
	submittedBefore := !submitted.IsZero() && !submitted.After(t.Through)
	return arrivedBefore || submittedBefore || t.Lists(c.ID)
}

// VersionLike returns the one of Versions that is of the same kind as a position, or the zero Position.
func (t *Tombstone) VersionLike(at rule.Position) rule.Position {
	if i := slices.IndexFunc(t.Versions, at.Version.SameKind); i >= 0 {
		return rule.Position{Version: t.Versions[i]}
	}
	return rule.Position{}
}

// CoversVersion reports whether a position is a version, and is not after the one of its kind in Versions.
func (t *Tombstone) CoversVersion(at rule.Position) bool {
	return at.HasVersion() && !at.IsAfter(t.VersionLike(at))
}

// AddVersion makes it cover a position and all before, if that is a version.
func (t *Tombstone) AddVersion(at rule.Position) {
	if at.HasVersion() && !t.CoversVersion(at) {
		t.Versions = append(slices.DeleteFunc(t.Versions, at.Version.SameKind), at.Version)
	}
}

// CoversCase is Covers for a case's message.
func (t *Tombstone) CoversCase(c *Case) bool { return t.Covers(&c.Contenders[0], c.Position) }

// Lists reports whether an ID is among the ExtraIDs, in which format 1 listed IDs as they were written.
func (t *Tombstone) Lists(id string) bool {
	if len(t.ExtraIDs) == 0 {
		return false
	}
	spellings := []string{rule.CanonicalID(id), id, rule.UpperCaseID(id)}
	return slices.ContainsFunc(spellings, func(spelling string) bool {
		return slices.Contains(t.ExtraIDs, digest.Of(spelling))
	})
}

// ForgottenSource is the source of the delete that a forgotten record is left with.
const ForgottenSource = "(forgotten)"

// Delete returns the delete that the key's record is left with.
func (t *Tombstone) Delete(key string) rule.Contender {
	id := digest.UUID(digest.Of(ForgottenSource, key, InstantText(t.Through)))
	return rule.Contender{ID: id, Source: ForgottenSource, Content: wire.DeletedContent, Deleted: true}
}

// Encode returns the value of the tombstone's row.
func (t *Tombstone) Encode() []byte {
	hasTime := !t.Through.IsZero()
	isAhead := t.HonestThrough.Before(t.Through)
	e := newEncoder(32)
	e.byte(digestAlgorithm)
	e.flags(hasTime, isAhead, len(t.Versions) > 0, !t.Swept.IsZero())
	if hasTime {
		e.instant(t.Through)
	}
	if isAhead {
		e.instant(t.HonestThrough)
	}
	e.digests(t.ExtraIDs)
	if len(t.Versions) > 0 {
		e.count(len(t.Versions))
		for _, v := range t.Versions {
			e.version(v)
		}
	}
	if !t.Swept.IsZero() {
		e.floor(t.Swept)
	}
	return e.out
}

// DecodeTombstone returns one that covers nothing for a row that is absent.
func DecodeTombstone(value []byte) (Tombstone, error) {
	var t Tombstone
	if value == nil {
		return t, nil
	}
	d := newDecoder("a tombstone", value)
	d.algorithm()
	var hasTime, isAhead, hasVersions, hasSwept bool
	d.flags(&hasTime, &isAhead, &hasVersions, &hasSwept)
	if hasTime {
		t.Through = d.instant()
	}
	t.HonestThrough = t.Through
	if isAhead {
		t.HonestThrough = d.instant()
	}
	t.ExtraIDs = d.digests()
	if hasVersions {
		for range d.count() {
			t.Versions = append(t.Versions, d.version())
		}
	}
	if hasSwept {
		t.Swept = d.floor()
	}
	return t, d.finish()
}
