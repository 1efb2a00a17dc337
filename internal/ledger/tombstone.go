package ledger

import (
	"slices"
	"time"

	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/wire"
)

// tombstone is what is left of a key that has been forgotten. No message that it covers is stored again.
type tombstone struct {
	// through is the latest submission time that it covers.
	through time.Time

	// untimely are the digests of the IDs of the erased messages that had no time, or a later one.
	untimely []rule.Digest
}

func tombstoneRef(key string) storage.Ref {
	return storage.Ref{Table: tombstonesTable, Key: keyLockPrefix + key}
}

// An erased case has a tombstone of its own if its message may have no ID or key to be known by.
func caseTombstoneRef(id string) storage.Ref {
	return storage.Ref{Table: tombstonesTable, Key: caseLockPrefix + id}
}

func (t *tombstone) encode() []byte {
	e := newEncoder(32)
	e.byte(digestAlgorithm)
	e.time(t.through)
	e.digests(t.untimely)
	return e.out
}

// decodeTombstone returns one that covers nothing, for a row that is absent.
func decodeTombstone(value []byte) (t tombstone, err error) {
	if value == nil {
		return t, nil
	}
	d := newDecoder("a tombstone", value)
	d.algorithm()
	t.through, t.untimely = d.time(), d.digests()
	return t, d.finish()
}

func (s *Sheet) tombstone(key string) tombstone {
	t, err := decodeTombstone(s.get(tombstoneRef(key)))
	s.check(err)
	return t
}

func (t *tombstone) covers(id string, submitted time.Time) bool {
	return !submitted.IsZero() && !submitted.After(t.through) || slices.Contains(t.untimely, wire.DigestOf(id))
}

func (t *tombstone) coversCase(c *Case) bool { return t.covers(c.Contenders[0].ID, c.Time) }

// ForgottenSource is the source of the delete that a forgotten record is left with.
const ForgottenSource = "(forgotten)"

func (t *tombstone) contender(key string) rule.Contender {
	id := wire.UUID(wire.DigestOf(ForgottenSource, key, instant(t.through)))
	return rule.Contender{ID: id, Source: ForgottenSource, Content: wire.DeletedContent, Deleted: true}
}

// Forgotten reports whether the entry's key has been forgotten, and the entry with it. Mode Once
// has no record to say so, and pays a round trip for the answer.
func (s *Slate) Forgotten() bool {
	if !s.record.forgotten && !s.sheet.ledger.Shape.Once || s.entry.Key == "" {
		return false
	}
	t := s.sheet.tombstone(s.entry.Key)
	if order := s.entry.Order; s.sheet.ledger.Shape.Once && order.HasCase() {
		if c := s.sheet.loadCase(order.Case); c != nil && c.OpenedAt.After(t.through) {
			return false // the command has been let through since, and has failed
		}
	}
	return t.covers(s.entry.ID, s.entry.Time)
}

// SettleForgotten stores no more of a forgotten entry than a mark, and none if its ID has one.
func (s *Slate) SettleForgotten(marksExpire bool) {
	if s.Known.Marked || s.sheet.ledger.Shape.Once {
		return
	}
	t := s.sheet.tombstone(s.entry.Key)
	s.putMark(&rule.Ruling{Verdict: rule.Stale, Rival: new(t.contender(s.entry.Key)), RivalTime: t.through}, "", s.sheet.clock(), nil, marksExpire)
}

// OpenUnlessForgotten is Open for a case that has its own lock. The sheet should have its OpeningNeeds.
func (s *Sheet) OpenUnlessForgotten(c *Case) (opened bool) {
	if t := s.tombstone(c.Key); t.coversCase(c) || s.get(caseTombstoneRef(c.ID)) != nil {
		return false
	}
	s.Open(c)
	return true
}
