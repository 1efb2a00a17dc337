package conflicts

import (
	"context"
	"slices"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/query"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
)

// Related is what the store holds now, besides a case's own messages, that bears on the case.
type Related struct {
	// Current is the current value of the case's record, or for a tie in a group of fields, of that group.
	// It is nil if there is none. CurrentContender is its index among the case's contenders, or else -1.
	Current          *bus.Message
	CurrentContender int

	// Owner is, for a reused ID, the message that had it first. It is nil if that is not kept.
	Owner          *bus.Message
	OwnerIsCurrent bool

	// Notes say in sentences what else is known of these two, and what is not kept.
	Notes []string
}

// Related reads the current value of a case's record, which need not be one of its
// messages, and for a reused ID the message that owns it.
func (q *Queue) Related(ctx context.Context, c Case) (Related, error) {
	r := Related{CurrentContender: -1}
	if q.driver == nil {
		return r, errNilStore
	}
	if c.Handler == "" || len(c.Contenders) == 0 {
		return r, refuse("the case has no handler or no messages")
	}
	if c.Kind == Undeliverable { // its key is that of another service's record
		return r, nil
	}
	ns, err := state.FindAnyShard(ctx, q.driver, c.Handler)
	if err != nil {
		return r, err
	}
	if err := r.addCurrent(ctx, ns, &c); err != nil || c.Kind != Reused {
		return r, err
	}
	err = r.addOwner(ctx, ns, &c)
	return r, err
}

// Beside returns a case's contenders, followed by the owner and the current value where those are other messages.
// It also returns the indexes of those two, or -1. An open tie, which always has the current value, gets nothing more.
func (r *Related) Beside(c Case) (messages []bus.Message, current, owner int) {
	messages, current, owner = slices.Clip(c.Contenders), r.CurrentContender, -1
	if r.Owner != nil {
		owner = len(messages)
		messages = append(messages, *r.Owner)
	}
	switch {
	case r.OwnerIsCurrent:
		current = owner
	case r.Current != nil && current < 0 && (c.Kind != Tie || c.State != Open):
		current = len(messages)
		messages = append(messages, *r.Current)
	}
	return messages, current, owner
}

func (r *Related) addCurrent(ctx context.Context, ns *state.Namespace, c *Case) error {
	key := c.Key
	if c.State == Resolved && c.Decision != nil && c.Decision.Key != "" && c.Decision.Key != key {
		key = c.Decision.Key
		r.Notes = append(r.Notes, "The message was given another key, so the current value is that of "+redact.Quote(key)+".")
	}
	if key == "" || !ns.Schema.Mode.KeepsRecords() {
		return nil
	}
	ns, err := ns.FindShardOf(ctx, key, "")
	if err != nil {
		return err
	}
	record, err := query.New(ns).Record(ctx, key, false)
	if format.IsDamage(err) {
		r.Notes = append(r.Notes, "The record is damaged, so its current value is not known.")
		return nil
	}
	heads := record.Heads()
	if err != nil || !heads.Exists() || record.IsErased() {
		return err
	}

	head := heads.Find(c.FieldGroup)
	switch {
	case c.FieldGroup == "" && len(heads.Groups) > 0:
		r.Current = new(format.MessageOfRecord(key, &heads, &ns.Schema.Granularity, format.InlineData))
	case head.LacksData():
		r.Notes = append(r.Notes, "Only a digest of the current value is kept. The service has the value itself, "+
			"from message "+redact.Quote(head.Standing().ID)+".")
	case head.Exists():
		r.Current = new(format.MessageOf(head.Standing(), key, head.Position))
		r.CurrentContender = slices.IndexFunc(c.Contenders, func(m bus.Message) bool { return isSame(&m, r.Current) })
	}
	return nil
}

// isSame reports whether two messages are one, with all its data.
func isSame(a, b *bus.Message) bool {
	hasSameStamps := rule.SameID(a.ID, b.ID) && a.Key == b.Key && a.Source == b.Source && a.Type == b.Type
	return hasSameStamps && a.Deleted == b.Deleted && !slices.ContainsFunc(Compare([]bus.Message{*a, *b}), ComparedField.Differs)
}

// addOwner looks for the message that a reused ID belongs to. Its mark has no data, so that
// must be in a case, in a record or in history. The mark names the record only in some cases.
func (r *Related) addOwner(ctx context.Context, ns *state.Namespace, c *Case) error {
	const maxCases = 200
	id := c.Contenders[0].ID
	ns, err := ns.FindShardOf(ctx, c.Key, id)
	if err != nil {
		return err
	}
	mark, err := ns.Mark(ctx, id)
	if err != nil && !format.IsDamage(err) {
		return err
	}
	cases, _, err := casesMentioning(ctx, id, maxCases, ns)
	if err != nil {
		return err
	}
	cases = slices.DeleteFunc(cases, func(other *format.Case) bool { return !holdsOwner(other, id, &mark) })
	key := keyOfMark(&mark, cases)
	isKeyKnown := key != ""
	if !isKeyKnown {
		key = c.Key
	}
	isPartial := false
	if r.Owner, isPartial, err = findOwner(ctx, ns, id, key, cases); err != nil {
		return err
	}

	switch {
	case r.Owner != nil:
		r.OwnerIsCurrent = r.Current != nil && isSame(r.Owner, r.Current)
		if isPartial {
			r.Notes = append(r.Notes, "Of the message that owns the ID, only the fields that its record or a tie still holds are kept.")
		}
		return nil
	case !ns.Schema.Mode.KeepsRecords():
		r.Notes = append(r.Notes, "The message that owns the ID cannot be shown: of a command, only a fingerprint is kept.")
	case isKeyKnown:
		r.Notes = append(r.Notes, "The message that owns the ID was for record "+redact.Quote(key)+", and its data is not kept.")
	default:
		r.Notes = append(r.Notes, "The message that owns the ID cannot be shown: only a fingerprint of it is kept. "+
			"It was for another record, or a later update has replaced it. With Config.History, it would be kept.")
	}
	if mark.Verdict == "" {
		r.Notes = append(r.Notes, "The ID is no longer remembered.")
	} else {
		r.Notes = append(r.Notes, "That message was handled at "+mark.SettledAt.Format(time.RFC3339)+". "+whyOf(&mark))
	}
	return nil
}

// findOwner returns the message with an ID from among some cases that hold it, or else from a key's record or history.
func findOwner(
	ctx context.Context, ns *state.Namespace, id, key string, cases []*format.Case,
) (_ *bus.Message, isPartial bool, _ error) {
	reader := query.New(ns)
	load := func(held *query.Held, key string, isPartial bool) (*bus.Message, bool, error) {
		err := reader.Load(ctx, held)
		return new(reader.MessageOfEntry(key, &held.HistoryEntry)), isPartial, err
	}
	for _, c := range cases {
		if c.Kind != format.KindTie {
			return load(query.EntryOf(&c.Contenders[0], "", c.Position), c.Key, false)
		}
	}
	if key == "" || !ns.Schema.Mode.KeepsRecords() {
		return nil, false, nil
	}
	record, err := reader.Record(ctx, key, false)
	if format.IsDamage(err) {
		record = format.Record{}
	} else if err != nil {
		return nil, false, err
	}

	var held query.HeldMessages
	addHeld(&held, &record, cases)
	find := func() int {
		return slices.IndexFunc(held.List, func(h *query.Held) bool { return rule.SameID(h.ID, id) })
	}
	isPartial = ns.Schema.Granularity.PerField
	if record.InHistory && (isPartial || find() < 0) {
		history, _, err := reader.LatestHistory(ctx, key, nil)
		if err != nil {
			return nil, false, err
		}
		for i := range history {
			if !history[i].Chosen && rule.SameID(history[i].ID, id) {
				held.AddEntry(&history[i])
				isPartial = false
			}
		}
	}
	if i := find(); i >= 0 {
		return load(held.List[i], key, isPartial && !held.List[i].Deleted)
	}
	return nil, false, nil
}
