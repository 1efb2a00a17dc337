package migrate

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/backoff"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/wire"
)

// A message that has yet to be applied is in a case, waits for a retry, or was left with a lease.
// It is divided as a copy that the broker delivered after the migration would be.
//
// The outbox needs no converting. An emitted message, with its header Removed-Fields, says what a run made of the record.
// It names fields and not groups, and a migration changes no record's value, so it stays true.

var errPartialRow = errors.New("it is a change event that lacks some columns, and cannot replace a whole record")

// redivide gives a message the parts of the new granularity. Its content and fingerprint stay the same.
func (r *regrouping) redivide(m *rule.Message) error {
	if m.Deleted {
		return nil
	}
	if len(m.Unchanged) > 0 && !r.to.PerField {
		return errPartialRow
	}
	var parts []rule.Part
	if r.to.PerField {
		var err error
		if parts, err = r.forPending.parts(m.Type, m.Data, r.omittedFromMessage(m)); err != nil {
			return err
		}
	}
	removed, err := r.removedBy(m)
	if err != nil {
		return err
	}
	m.Parts = wire.WithRemovals(parts, removed)
	m.Removed = nil
	for _, part := range m.Parts {
		if len(part.Data) == 0 {
			m.Removed = append(m.Removed, part.Group)
		}
	}
	m.WholeRow = m.WholeRow && r.to.PerField && !r.to.NullIsAbsent && len(r.to.Parents) == 0 // as a reader has it
	m.Unchanged = r.allSuccessors(m.Unchanged)
	return nil
}

// removedBy returns the new groups that a message removes. Those are the ones that its header names. A message that
// was put together from a record's heads may also remove old groups that no header names, and so their successors.
func (r *regrouping) removedBy(m *rule.Message) ([]string, error) {
	before, _ := wire.RemovedGroups(m.RemovedFields, r.from) // it has been read that way already
	unnamed := slices.DeleteFunc(slices.Clone(m.Removed), func(group string) bool { return slices.Contains(before, group) })
	named, err := wire.RemovedGroups(m.RemovedFields, r.to)
	return append(named, r.allSuccessors(unnamed)...), err
}

func (r *regrouping) omittedFromMessage(m *rule.Message) []string {
	if !r.from.PerField {
		return r.stamps.omittedFrom("", &m.Contender)
	}
	omitted := slices.Clone(m.Ignored)
	for _, part := range m.Parts {
		if len(part.Data) > 0 {
			c := m.Contender
			c.Content = part.Content
			c.Data = part.Data
			omitted = append(omitted, r.stamps.omittedFrom(part.Group, &c)...)
		}
	}
	return omitted
}

// convertCase converts a case that a reviewer can have applied. Ties go with their records.
func (p *regroupPass) convertCase(ctx context.Context, row storage.Row) error {
	c, err := format.DecodeCase(row.Key, row.Value)
	if err != nil || c.Kind == format.KindTie || c.Kind == format.KindInvalid || c.Kind == format.KindUndeliverable {
		return unlessDamage(err)
	}
	stored := &c.Contenders[0]
	m := rule.Message{Contender: *stored, RemovedFields: wire.RemovedIn(c.Header)}
	if m.DataRow != "" {
		data, err := p.ns.Rows.Get(ctx, format.DataRef(m.DataRow))
		if err == nil {
			m.Data, err = format.DecodeData(data.Value)
		}
		if err != nil {
			return unlessDamage(err)
		}
	}
	if c.Kind == format.KindUncertain && len(m.Data) == 0 { // it is about a decision's run
		return nil
	}

	err = format.RestoreParts(&m, p.from, c.PartContents)
	if err == nil {
		err = p.checkPiece(c, &m)
	}
	if err == nil {
		err = p.redivide(&m)
	}
	switch {
	case err == nil:
		c.PartContents = format.PartContents(m.Parts)
		stored.Removed = m.Removed
		stored.WholeRow = m.WholeRow
		stored.Unchanged = m.Unchanged
	case c.State.Closed():
		c.PartContents = format.UnfitParts() // in case it is reopened
	default:
		return refuse("the message of case %s: %v; first decide or dismiss that case", c.ID, err)
	}
	p.setMessage(row, c.Encode())
	return nil
}

var errPiece = errors.New("it may have only the fields that it lost, and would remove the others of their new group")

// checkPiece refuses a case that was made from a message's places in its record's heads, if those groups grow.
func (r *regrouping) checkPiece(c *format.Case, m *rule.Message) error {
	mayBePiece := c.Kind.Verdict() == rule.Stale && c.Kind != format.KindOverflow && c.Kind != format.KindUncertain
	for _, part := range m.Parts {
		if mayBePiece && r.mayGrow(part.Group) {
			return errPiece
		}
	}
	return nil
}

// mayGrow reports whether some of an old group's fields may share their new group with fields from outside it.
func (r *regrouping) mayGrow(group string) bool {
	joinsGroup := func(next string) bool { return len(r.newFields[next]) > 1 && !r.keeps(next) }
	joinsObject := func(field string) bool { return r.holderOf(field) != field }
	return !r.to.PerField || slices.ContainsFunc(r.successors(group), joinsGroup) ||
		joinsObject(group) || slices.ContainsFunc(r.oldFields[group], joinsObject)
}

// unlessDamage leaves a damaged row as it is. Whoever reads it next sets it aside.
func unlessDamage(err error) error {
	if format.IsDamage(err) {
		return nil
	}
	return err
}

func (p *regroupPass) setMessage(row storage.Row, value []byte) {
	if !bytes.Equal(row.Value, value) {
		p.job.counts.Messages++
		p.writes = append(p.writes, storage.Set(row.Ref, value))
	}
}

func (p *regroupPass) convertWaiting(_ context.Context, row storage.Row) error {
	w, err := format.DecodeWaiting(row)
	if err == nil {
		w.Intent, err = p.convertIntent(w.Intent)
	}
	if err != nil {
		return unlessDamage(err)
	}
	p.setMessage(row, w.Encode())
	return nil
}

func (r *regrouping) convertIntent(value []byte) ([]byte, error) {
	intent, err := format.DecodeIntent(value, r.from)
	if err != nil || intent.Decision.OfRecord() {
		return value, err
	}
	if err := r.redivide(&intent.Message); err != nil {
		return nil, refuse("message %s has yet to be settled: %v; first let the service finish it, or forget its key",
			redact.Quote(intent.Message.ID), err)
	}
	return intent.Append(nil), nil
}

// convertIntents converts the messages that were left with the locks from a given one on.
func (p *regroupPass) convertIntents(ctx context.Context, from string) error {
	if isOpen(p.ns) { // a dry run: they may be those of running replicas, and a walk could make a backup fail
		return nil
	}
	intents := intentList{}
	if _, err := p.ns.Walk(ctx, intents); err != nil {
		return err
	}
	for _, lock := range slices.Sorted(maps.Keys(intents)) {
		if lock < from {
			continue
		}
		intent, err := p.convertIntent(intents[lock])
		if unlessDamage(err) != nil {
			return err
		}
		if err != nil || bytes.Equal(intent, intents[lock]) {
			continue
		}
		p.job.counts.Messages++
		if err := p.replaceIntent(ctx, lock, intent); err != nil {
			return err
		}
	}
	return nil
}

// replaceIntent waits for a lock's lease to end, and takes it over with one that ends at once.
// A replica then finds the new intent as it would have found the old one.
func (p *regroupPass) replaceIntent(ctx context.Context, lock string, intent []byte) error {
	for !p.job.dryRun {
		batch := &storage.Batch{Lease: time.Microsecond, Claims: []storage.Claim{{Locks: []string{lock}}}}
		reply, err := p.ns.Rows.Exchange(ctx, batch)
		if err != nil {
			return err
		}
		if grant := reply.Grants[0]; grant.Status != storage.Busy {
			progress := format.MigrationProgress{Stage: p.stage, Next: lock + "\x00"}
			batch.Claims = []storage.Claim{{Locks: []string{lock}, Intent: intent, Inherit: grant.Holder}}
			batch.Commits = []storage.Commit{{Writes: []storage.Write{saveProgress(progress)}}}
			if reply, err = p.ns.Rows.Exchange(ctx, batch); err != nil || reply.Grants[0].Status != storage.Busy {
				return err
			}
		}
		if !backoff.Sleep(ctx, 100*time.Millisecond) {
			return ctx.Err()
		}
	}
	return nil
}

// intentList is a storage.Visitor that keeps the intents, by lock.
type intentList map[string][]byte

func (intentList) Row(storage.Write) error { return nil }

func (l intentList) Intent(lock string, intent []byte) error {
	l[lock] = intent
	return nil
}
