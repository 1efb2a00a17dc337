package state

import (
	"context"
	"slices"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// Scratch is a write set that takes no locks and is never committed. It shows what a change would do.
type Scratch struct {
	WriteSet
	fetcher scratchFetcher
	others  []*Scratch // that InShard has made
}

// NewScratch returns an empty scratch write set, whose clock stands still.
func (ns *Namespace) NewScratch(ctx context.Context, now time.Time) *Scratch {
	s := &Scratch{fetcher: scratchFetcher{lockFreeFetcher: lockFreeFetcher{ctx, ns.Rows}}}
	s.Reset(ns, nil, nil, &s.fetcher, func() time.Time { return now })
	return s
}

// InShard returns the scratch write set of one of the handler's shards, for the same change.
func (s *Scratch) InShard(shard int) (*Scratch, error) {
	for _, known := range append([]*Scratch{s}, s.others...) {
		if known.ns.Shard == shard {
			return known, nil
		}
	}
	ns, err := s.ns.FindShard(s.fetcher.ctx, shard)
	if err != nil {
		return nil, err
	}
	other := ns.NewScratch(s.fetcher.ctx, s.Now())
	s.others = append(s.others, other)
	return other, nil
}

type scratchFetcher struct {
	lockFreeFetcher
	missedData bool
}

func (f *scratchFetcher) Fetch(ref storage.Ref) ([]byte, error) {
	value, err := f.lockFreeFetcher.Fetch(ref)
	if value == nil && ref.Table == format.DataRef("").Table {
		f.missedData = true
	}
	return value, err
}

// Token lets a dry run emit messages, which are thrown away.
func (f *scratchFetcher) Token() (storage.Token, error) { return 0, nil }

// Namespace returns the one that the rows are read from.
func (s *Scratch) Namespace() *Namespace { return s.ns }

// Now is the write set's clock.
func (s *Scratch) Now() time.Time { return s.clock() }

// MayBeTorn reports whether a data row was missing, as one is if a commit comes between two reads.
func (s *Scratch) MayBeTorn() bool {
	return s.fetcher.missedData || slices.ContainsFunc(s.others, (*Scratch).MayBeTorn)
}

// Case returns a case with its data. If there is none, the FullCase's Case is nil.
func (s *Scratch) Case(id string) FullCase {
	c := s.loadCase(id)
	if c == nil {
		return FullCase{}
	}
	messages := slices.Clone(c.StoredMessages())
	for i := range messages {
		messages[i].Data = s.data(&messages[i])
	}
	return newFullCase(c, messages)
}

// Record returns what stands in a key's record, or nil if there is none or it is damaged.
func (s *Scratch) Record(key string) *bus.Message {
	if key == "" || !s.ns.Schema.Mode.KeepsRecords() {
		return nil
	}
	record, err := format.ReadRecord(key, s.get(format.RecordRef(key)))
	s.ignoreDamage(err)
	heads := record.Heads()
	if err != nil || !heads.Exists() {
		return nil
	}
	return new(format.MessageOfRecord(key, &heads, &s.ns.Schema.Granularity, s.data))
}

// ChangedCases returns the cases that have been written, in any shard.
func (s *Scratch) ChangedCases() (cases []*format.Case) {
	for i := range s.rows {
		if row := &s.rows[i]; row.dirty && row.Table == format.CasesTable && row.Value != nil {
			c, err := format.DecodeCase(row.Key, row.Value)
			s.check(err)
			cases = append(cases, c)
		}
	}
	for _, other := range s.others {
		cases = append(cases, other.ChangedCases()...)
	}
	return cases
}
