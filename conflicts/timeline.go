package conflicts

import (
	"cmp"
	"context"
	"fmt"
	"math/big"
	"slices"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/query"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
)

// Timeline is a page of what has happened to a record, in the order in which it happened, latest first.
// That is not the order of its messages' own times, which its history has.
type Timeline struct {
	// Record is nil if no value is kept for the key. It has no Versions.
	Record *Record

	Entries []TimelineEntry

	// Next is the cursor of the page with earlier entries, or empty if this is the last.
	Next string

	// Notes say in sentences what is not known, or is left out.
	Notes []string
}

// TimelineEntry is something that has happened to a record.
type TimelineEntry struct {
	// At is when it happened. It is zero if that is no longer known.
	At   time.Time
	What Happening

	// Why says it in a sentence or two.
	Why string

	// Message is the one that was handled, if any. It lacks data that is not kept.
	Message *bus.Message

	// Values became current then. Each stayed so until a later entry has a value for its FieldGroup.
	Values []Value

	// By is the reviewer who did or decided it, and CaseID the case that it belongs to. Either may be empty.
	By, CaseID string

	// For a CaseEvent, these are the case's kind and the line of its trail.
	Kind  Kind
	Event *Event

	mayLackValues bool // it is not from the change log, and more of Message may have become current
}

// SkippedFields returns the fields of the entry's Message whose values are not among its Values.
// Those are all of them if it changed nothing, and some if it was only partly applied.
// It returns none if that is no longer known.
func (e *TimelineEntry) SkippedFields() Comparison {
	if e.Message == nil || e.mayLackValues {
		return nil
	}
	pathAndValue := func(f ComparedField) string { return fmt.Sprintf("%q %s", f.Path, f.Values[0]) }
	isApplied := map[string]bool{}
	for _, v := range e.Values {
		for _, f := range Compare([]bus.Message{v.Message}) {
			isApplied[pathAndValue(f)] = true
		}
	}
	return slices.DeleteFunc(Compare([]bus.Message{*e.Message}), func(f ComparedField) bool {
		return f.Values[0] == nil || isApplied[pathAndValue(f)]
	})
}

// Happening is the kind of a [TimelineEntry].
type Happening string

const (
	// BecameCurrent means that the record took a new value, from a message, a reviewer or the tie rule.
	BecameCurrent Happening = "changed"

	// WasSkipped means that a message changed nothing, because it was out of date or outranked.
	WasSkipped Happening = "skipped"

	// WasTied means that a message joined a tie, and the record kept its value.
	WasTied Happening = "tied"

	// WasConfirmed means that a message or a reviewer gave the value that the record had already.
	WasConfirmed Happening = "confirmed"

	// WasReceived means that a message is kept, and what it did to the record is no longer known.
	WasReceived Happening = "received"

	// CaseEvent is a line of the audit trail of one of the record's cases.
	CaseEvent Happening = "case"
)

// Value is what a record, or one of its fields or groups of fields, has been given.
type Value struct {
	FieldGroup string

	// Message has only that group's fields. It is a delete if they were removed.
	Message bus.Message

	// IsCurrent is set if the record has had the value ever since.
	IsCurrent bool
}

// timelineCursor says how much is left of the three sources that a timeline merges. Each is read from its latest
// end and counted from its earliest, so that new entries do not shift a page. A count is -1 until its source is begun.
type timelineCursor struct {
	row                      uint64 // of the change log
	changes, events, earlier int

	// hasLater has a bit for each of the record's heads, which is set once an entry has given that head a value.
	hasLater *big.Int
}

const timelineCursorFormat = "%d_%d_%d_%d_%x"

func (c timelineCursor) String() string {
	return fmt.Sprintf(timelineCursorFormat, c.row, c.changes, c.events, c.earlier, c.hasLater)
}

// Timeline returns up to size entries, from 1 to 1,000, and fewer if their data passes 8 MiB.
// The cursor is another page's Next, or empty for the first.
//
// If the handler keeps history, the timeline has every message that the record was judged by, and every value that
// it has had. Otherwise it has what the record and its cases still hold. Its Notes say which.
func (q *Queue) Timeline(ctx context.Context, handler, key, cursor string, size int) (Timeline, error) {
	const maxSize = 1000
	at := timelineCursor{changes: -1, events: -1, earlier: -1, hasLater: new(big.Int)}
	switch {
	case q.driver == nil:
		return Timeline{}, errNilStore
	case handler == "" || key == "":
		return Timeline{}, refuse("a record is named by its handler and its key")
	case size < 1 || size > maxSize:
		return Timeline{}, refuse("the size of a page is %d, and must be from 1 to %d", size, maxSize)
	case cursor != "":
		_, _ = fmt.Sscanf(cursor, timelineCursorFormat, &at.row, &at.changes, &at.events, &at.earlier, at.hasLater)
		if at.String() != cursor {
			return Timeline{}, refuse("%s is not the cursor of a timeline", redact.Quote(cursor))
		}
	}
	ctx, gaps := state.AllowGaps(ctx)
	shards, err := q.namespaces(ctx, handler)
	if err != nil {
		return Timeline{}, err
	}
	ns := shardWithKey(shards, key)
	if ns == nil {
		return Timeline{}, cmp.Or(gaps.Err(handler), state.ErrNoShard)
	}
	t := &timelineReader{ns: ns, query: query.New(ns), key: key, at: at, isFirstPage: cursor == ""}
	for _, gap := range gaps.List(handler) {
		t.note("A case whose message was given this key by a reviewer may be missing, since " + gap.Error() + ".")
	}
	if err := t.open(ctx, shards); err != nil {
		return Timeline{}, err
	}
	return t.read(ctx, size)
}

// timelineReader is one call of Timeline.
type timelineReader struct {
	ns          *state.Namespace
	query       query.Reader
	key         string
	at          timelineCursor
	isFirstPage bool

	record format.Record
	heads  rule.Record // of that record
	cases  []*format.Case
	notes  []string

	// These are earliest first, and have only what is left to show.
	changes []format.Change // of the row at.row
	events  []lazyEntry
	earlier []lazyEntry // the messages that the change log lacks; read when that is used up

	hasEarlier bool // earlier has been read
}

// lazyEntry is an entry whose data is read only if it is on the page.
type lazyEntry struct {
	at   time.Time
	load func(context.Context) (TimelineEntry, error)
}

func (t *timelineReader) note(text string) {
	if !slices.Contains(t.notes, text) {
		t.notes = append(t.notes, text)
	}
}

// hasLog reports whether the record's change log is being kept.
func (t *timelineReader) hasLog() bool { return t.record.InHistory && !t.record.Changes.IsEmpty() }

// logCovers reports whether the change log has what happened at a time.
func (t *timelineReader) logCovers(at time.Time) bool {
	return t.hasLog() && !at.Before(t.record.Changes.Since)
}

// open looks for cases in all the shards, since one stays where it is when its message is given another key.
func (t *timelineReader) open(ctx context.Context, shards []*state.Namespace) (err error) {
	const maxCases = 500
	if t.record, err = t.query.Record(ctx, t.key, true); err != nil {
		return err
	}
	t.heads = t.record.Heads()
	var hasMore bool
	if t.cases, hasMore, err = casesMentioning(ctx, t.key, maxCases, shards...); err != nil {
		return err
	}
	if hasMore {
		t.note(fmt.Sprintf("It has more than %d cases, and the rest are left out. A search for its key lists them all.", maxCases))
	}
	t.cases = slices.DeleteFunc(t.cases, func(c *format.Case) bool { return !isAbout(c, t.key) })
	t.events = leftOf(t.caseEvents(), t.at.events)
	t.noteLimits()

	log := &t.record.Changes
	if t.isFirstPage {
		t.at.row = log.Next
	}
	if !t.hasLog() || t.at.row < log.First || t.at.row > log.Next {
		t.at.row = log.First
		return nil
	}
	err = t.readChanges(ctx)
	t.changes = leftOf(t.changes, t.at.changes)
	return err
}

// isAbout reports whether a case is about a key's record, and does not only have a message with that ID.
func isAbout(c *format.Case, key string) bool {
	if c.Kind == format.KindUndeliverable {
		return c.Key == key || c.EmitterKey == key
	}
	return c.Key == key || (c.Decision != nil && c.Decision.Key == key)
}

func leftOf[T any](all []T, count int) []T {
	if count < 0 {
		return all
	}
	return all[:min(count, len(all))]
}

func (t *timelineReader) noteLimits() {
	const datedByIDs = "are dated only while their IDs are remembered, and a value that a tie made current may be missing."
	exists := t.heads.Exists()
	since := t.record.Changes.Since
	switch {
	case t.record.Forgotten:
		t.note("The key has been forgotten, which erased all that was known of it until then.")
	case t.hasLog() && !since.IsZero():
		t.note("The record's changes have been logged since " + since.Format(time.RFC3339) + ". Earlier updates " + datedByIDs)
	case exists && t.record.InHistory && !t.hasLog():
		t.note("The record was last changed by a release that did not log changes. Its updates " + datedByIDs)
	}
	if exists && !t.record.InHistory && !t.record.IsErased() {
		t.note("No history is kept of this record. Only the updates that it and its cases still hold are listed, " +
			"so earlier values and skipped updates may be missing. With Config.History, all are kept from then on.")
	}
	if !t.record.Floor.IsZero() {
		t.note("Old records had been swept when this one began, so the key may have had earlier updates.")
	}
	if t.record.Head.LacksData() {
		t.note("Only a digest of the current value is kept, so it is shown without its data.")
	}
	if t.ns.Schema.Mode == rule.Every {
		t.note("This is about the record only. In mode Every, the event of a skipped update runs all the same.")
	}
}

func (t *timelineReader) readChanges(ctx context.Context) (err error) {
	t.changes, err = t.query.Changes(ctx, t.key, &t.record.Changes, t.at.row)
	if format.IsDamage(err) {
		t.changes = nil
		t.note("A part of the timeline is damaged, and is left out.")
		return nil
	}
	return err
}

func (t *timelineReader) read(ctx context.Context, size int) (Timeline, error) {
	const maxBytes = 8 << 20
	page := Timeline{Record: recordOf(t.query.HeadsOf(t.key, &t.record))}
	bytes := 0
	for {
		if err := t.refill(ctx); err != nil {
			return Timeline{}, err
		}
		if len(t.changes)+len(t.events)+len(t.earlier) == 0 {
			break
		}
		if len(page.Entries) == size || bytes > maxBytes {
			page.Next = t.cursor().String()
			break
		}
		entry, err := t.takeLatest(ctx)
		if err != nil {
			return Timeline{}, err
		}
		page.Entries = append(page.Entries, entry)
		bytes += entry.size()
	}
	page.Notes = t.notes
	return page, nil
}

func (e *TimelineEntry) size() (bytes int) {
	if e.Message != nil {
		bytes = len(e.Message.Data)
	}
	for i := range e.Values {
		bytes += len(e.Values[i].Message.Data)
	}
	return bytes
}

// refill reads on in the change log if need be, and when that is used up, reads what came before it.
func (t *timelineReader) refill(ctx context.Context) error {
	for len(t.changes) == 0 && t.at.row > t.record.Changes.First {
		t.at.row--
		if err := t.readChanges(ctx); err != nil {
			return err
		}
	}
	if len(t.changes) > 0 || t.hasEarlier {
		return nil
	}
	t.hasEarlier = true
	earlier, err := t.unloggedEntries(ctx)
	t.earlier = leftOf(earlier, t.at.earlier)
	return err
}

func (t *timelineReader) cursor() timelineCursor {
	next := t.at
	next.changes = len(t.changes)
	next.events = len(t.events)
	if t.hasEarlier {
		next.earlier = len(t.earlier)
	}
	return next
}

// takeLatest removes the latest entry from its source, and returns it.
func (t *timelineReader) takeLatest(ctx context.Context) (TimelineEntry, error) {
	isEventLatest := func(other time.Time) bool {
		return len(t.events) > 0 && !t.events[len(t.events)-1].at.Before(other)
	}
	switch {
	case len(t.changes) > 0 && !isEventLatest(t.changes[len(t.changes)-1].At):
		return t.entryOfChange(ctx, new(pop(&t.changes)))
	case len(t.earlier) > 0 && !isEventLatest(t.earlier[len(t.earlier)-1].at):
		return pop(&t.earlier).load(ctx)
	}
	return pop(&t.events).load(ctx)
}

func pop[T any](list *[]T) T {
	last := (*list)[len(*list)-1]
	*list = (*list)[:len(*list)-1]
	return last
}

// valuesOf returns what an entry of history gives to some groups, or if there are none, to all that it has.
// It must be called for the latest first.
func (t *timelineReader) valuesOf(entry *format.HistoryEntry, groups []string) (values []Value) {
	if len(groups) == 0 {
		for i := range entry.Parts {
			groups = append(groups, entry.Parts[i].Group)
		}
	}
	if len(groups) == 0 {
		groups = []string{""}
	}
	for _, group := range groups {
		c := entry.Contender
		if i, found := rule.FindPart(entry.Parts, group); found {
			c.Content, c.Data = entry.Parts[i].Content, entry.Parts[i].Data
		}
		c.Deleted = c.Deleted || (group != "" && len(c.Data) == 0)
		isCurrent := t.isLastValueOf(group) && t.stillHas(&c, entry.Position, group)
		values = append(values, Value{group, format.MessageOf(&c, t.key, entry.Position), isCurrent})
	}
	return values
}

// isLastValueOf reports whether no entry so far, on any page, has given a value to a group or to the whole record.
// It notes that one now has.
func (t *timelineReader) isLastValueOf(group string) bool {
	const wholeRecord = 0 // IndexFunc finds no group for it
	bit := 1 + slices.IndexFunc(t.heads.Groups, func(g rule.Group) bool { return g.Name == group })
	hasLater := t.at.hasLater
	isLast := hasLater.Bit(bit) == 0 && hasLater.Bit(wholeRecord) == 0
	hasLater.SetBit(hasLater, bit, 1)
	return isLast
}

// stillHas reports whether a group has the value that a message gave it. Even its last value in
// the timeline may have gone, by an update that is not logged or that came after the first page.
func (t *timelineReader) stillHas(c *rule.Contender, at rule.Position, group string) bool {
	head := t.heads.Find(group)
	if !head.Exists() {
		return false
	}
	standing := head.Standing()
	if group == "" {
		_, standing = t.heads.Latest() // per field, that is a delete only if no field has been set since
	}
	if c.Deleted || standing.Deleted { // later snapshots and rows repeat a delete, and are not logged for that
		return c.Deleted == standing.Deleted
	}
	if own := contenderIn(head.Contenders, c.ID); own != nil && (!c.IsExisting() || head.IsAt(at)) {
		return own.Content == standing.Content
	}
	// It may have been outranked, and another contender with its content kept.
	return head.IsAt(at) && c.Content == standing.Content
}

// contenderIn returns the one with an ID, or nil.
func contenderIn(contenders []rule.Contender, id string) *rule.Contender {
	for i := range contenders {
		if rule.SameID(contenders[i].ID, id) {
			return &contenders[i]
		}
	}
	return nil
}
