package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// Diverted is a format.Diverted, with its row's name and its messages as entries, which all have the same Lock.
type Diverted struct {
	Ref     storage.Ref
	Entries []*Entry
	Case    *format.Case
	Owner   string

	// PredatesLoss is set by LoadDiverted if the shard that keeps it has gone back in time, so it may have run since.
	PredatesLoss bool
}

// LocksToDivert returns what it takes to call AddDiverted.
func LocksToDivert(d *Diverted) LockSet {
	return LockSet{Locks: []string{format.DivertLock(d.Ref)}, Rows: []storage.Ref{format.LossRef}}
}

// Receipt shows that the row is stored.
func (d *Diverted) Receipt() Receipt { return Receipt{Ref: d.Ref} }

// AddDiverted stores what belongs in another shard.
func (s *WriteSet) AddDiverted(d *Diverted) {
	loss, err := format.DecodeLoss(s.get(format.LossRef))
	s.check(err)
	stored := format.Diverted{Case: d.Case, Owner: d.Owner, Salt: loss.Salt, RestoredAt: loss.RestoredAt}
	for _, e := range d.Entries {
		message := format.DivertedMessage{Intent: e.AppendIntent(nil), AllDataIsContent: e.allDataIsContent}
		stored.Messages = append(stored.Messages, message)
	}
	s.put(d.Ref, stored.Encode())
}

// RemoveDiverted deletes what its own shard now has. It needs the format.ForwardLock.
func (s *WriteSet) RemoveDiverted(d *Diverted) {
	s.put(d.Ref, nil)
	s.put(format.LastForwardedRef, format.EncodeLastForwarded(d.Ref))
}

// CountDiverted returns, for each of the handler's shards, how many rows ns keeps for it. It may stop counting at enough.
func (ns *Namespace) CountDiverted(ctx context.Context, enough int) ([]int, error) {
	spans := make([]storage.Span, ns.Schema.ShardCount())
	for shard := range spans {
		spans[shard] = format.DivertedSpan(shard)
		spans[shard].Limit = enough
	}
	return ns.Rows.Count(ctx, spans...)
}

// LoadDiverted returns the oldest rows that ns keeps for another shard, up to about
// the given limits. It sets aside any that is damaged.
func (ns *Namespace) LoadDiverted(ctx context.Context, shard, maxRows, maxBytes int) (loaded []*Diverted, _ error) {
	const pageSize = 32 // each row has a whole message
	loss, err := ns.Loss(ctx)
	if err != nil {
		return nil, err
	}
	span := format.DivertedSpan(shard)
	for bytes := 0; len(loaded) < maxRows && bytes < maxBytes; {
		span.Limit = min(pageSize, maxRows-len(loaded))
		rows, err := ns.Rows.Scan(ctx, span)
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			span.From = row.Key + "\x00"
			bytes += len(row.Value)
			d, readErr := ns.decodeDiverted(row, &loss)
			if readErr == nil {
				loaded = append(loaded, d)
			} else if err := ns.SetAsideIfDamaged(ctx, row, readErr); err != nil {
				return nil, err
			}
		}
		if len(rows) < span.Limit {
			break
		}
	}
	return loaded, nil
}

func (ns *Namespace) decodeDiverted(row storage.Row, loss *checkpoint.Loss) (*Diverted, error) {
	stored, err := format.DecodeDiverted(row.Value)
	if err != nil {
		return nil, err
	}
	d := &Diverted{Ref: row.Ref, Case: stored.Case, Owner: stored.Owner}
	d.PredatesLoss = stored.Salt != loss.Salt || stored.RestoredAt != loss.RestoredAt
	for _, m := range stored.Messages {
		entry, err := ns.DecodeIntent(m.Intent)
		if err != nil {
			return nil, err
		}
		entry.allDataIsContent = m.AllDataIsContent
		d.Entries = append(d.Entries, &entry)
	}
	return d, nil
}

// ErrDiverted refuses work that must see every message that has been acknowledged.
var ErrDiverted = errors.New("messages that came while their shard was down are still kept in other shards; " +
	"let a replica run until it has moved them, and try again")

// CheckNoneDiverted returns ErrDiverted if any shard keeps messages for another.
func (s Shards) CheckNoneDiverted(ctx context.Context) error {
	if len(s) == 1 {
		return nil
	}
	span := format.AllDivertedSpan()
	span.Limit = 1
	for _, ns := range s {
		rows, err := ns.Rows.Scan(ctx, span)
		if err != nil {
			return InShard(ns.Shard, len(s), err)
		}
		if len(rows) > 0 {
			return fmt.Errorf("handler %s: %w", ns.Name, ErrDiverted)
		}
	}
	return nil
}

// WatchDiverted returns a function that returns ErrDiverted if any shard has meanwhile
// been given a message to keep for another, or has given one up.
func (s Shards) WatchDiverted(ctx context.Context) (checkUnchanged func() error, _ error) {
	if len(s) == 1 {
		return func() error { return nil }, nil
	}
	before, err := s.divertedSummaries(ctx)
	return func() error {
		after, err := s.divertedSummaries(ctx)
		if err == nil && !slices.Equal(after, before) {
			return fmt.Errorf("handler %s: %w", s[0].Name, ErrDiverted)
		}
		return err
	}, err
}

// divertedSummary changes whenever the rows that a shard keeps for others do.
// LastForwardedRef is read before and after they are counted, so that no deletion can hide an addition.
type divertedSummary struct {
	count                           int
	forwardedBefore, forwardedAfter string
}

func (s Shards) divertedSummaries(ctx context.Context) (summaries []divertedSummary, _ error) {
	for _, ns := range s {
		before, beforeErr := ns.Rows.Get(ctx, format.LastForwardedRef)
		counts, countErr := ns.Rows.Count(ctx, format.AllDivertedSpan())
		after, afterErr := ns.Rows.Get(ctx, format.LastForwardedRef)
		if err := cmp.Or(beforeErr, countErr, afterErr); err != nil {
			return nil, InShard(ns.Shard, len(s), err)
		}
		summaries = append(summaries, divertedSummary{counts[0], string(before.Value), string(after.Value)})
	}
	return summaries, nil
}
