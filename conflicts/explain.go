package conflicts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/query"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
)

// Explanation is what one handler knows of some text, as a transaction ID and as a key.
type Explanation struct {
	Handler string

	// Message is nil unless the handler remembers it as an ID.
	Message *MessageState

	// Record is nil unless it is the key of a record.
	Record *Record

	// Cases has the first 200 with that key or ID, in the order of [Queue.Page].
	Cases     []Summary
	MoreCases bool

	// Waiting has up to 200 messages with that key or ID that wait in the store for a retry.
	// The search for an ID stops after 32 MiB of waiting messages.
	Waiting []RetryingMessage
}

// MessageState is what has become of a transaction ID.
type MessageState struct {
	// Verdict is "applied", "stale", "agreed", "conflict" or "dismissed", and was
	// stored At. Any later copy was a duplicate. It is empty if the ID has not been settled.
	// It never changes: Status says what has become of the message since.
	Verdict string
	At      time.Time

	// Why says it all in a sentence.
	Why string

	// Status is how the message relates to the record with the key RecordKey now, and Now says that in sentences.
	// Status is empty if that is not known: without history, an applied message's key is kept only by its cases.
	Status    MessageStatus
	Now       string
	RecordKey string

	// DecidedBy is the reviewer who chose or rejected it, if any. Instead is the message,
	// without its data, that the record has now, if that is another.
	DecidedBy string
	Instead   *bus.Message

	// ByTieRule is set if the message joined a tie, and its verdict came from the handler's Config.SettleTie.
	ByTieRule bool

	// For a message that was stale, agreed or in conflict: its key, time and version, and the ID,
	// key, source and time or version of the Rival that it lost to, agreed with or tied with.
	Key     string
	Time    time.Time
	Version bus.Version
	Rival   *bus.Message

	// Attempts and Failure are those of an ID that has not been settled.
	Attempts int
	Failure  string
}

// Record is what is kept of a key.
type Record struct {
	// Head is that of the whole record. For a record that is kept per field, Groups has a head
	// for each field or group of fields, and Head has one message, merged from them all.
	Head
	Groups []Head

	// Versions is the record at each of its latest instants or versions, up to 200 or 8 MiB,
	// earliest first, if its handler keeps history. [Queue.Timeline] says what was current when.
	Versions []bus.Message
}

// Head is the latest state of a record, or of one of its fields or groups of fields. Contenders
// are the messages of its latest instant, less any that lost by source or sequence number.
// Standing is the index of the one whose content the record has.
type Head struct {
	FieldGroup string
	Contenders []bus.Message
	Standing   int

	// ByTieRule is set if the contenders differ, and the handler's Config.SettleTie has chosen the current value.
	// If it has merged them, the merged data is listed among them, with the source "(tie rule)".
	ByTieRule bool
}

// recordOf returns nil if there are no heads.
func recordOf(heads []query.Head) *Record {
	if len(heads) == 0 {
		return nil
	}
	r := new(Record)
	for _, head := range heads {
		r.Groups = append(r.Groups, Head{head.Group, head.Messages, head.Stands, head.Settled})
	}
	r.Head, r.Groups = r.Groups[0], r.Groups[1:]
	return r
}

func readRecord(ctx context.Context, ns *state.Namespace, key string) (*Record, error) {
	const (
		maxVersions = 200
		maxBytes    = 8 << 20
	)
	heads, err := query.New(ns).Heads(ctx, key)
	if err != nil || len(heads) == 0 {
		return nil, err
	}
	r := recordOf(heads)
	size := 0
	err = query.New(ns).Versions(ctx, key, func(m query.Version) bool {
		r.Versions = append(r.Versions, m.Message)
		size += len(m.Data)
		for len(r.Versions) > maxVersions || size > maxBytes && len(r.Versions) > 1 {
			size -= len(r.Versions[0].Data)
			r.Versions[0] = bus.Message{} // lets its data be collected
			r.Versions = r.Versions[1:]
		}
		return true
	})
	if errors.Is(err, query.ErrNoHistory) {
		err = nil
	}
	return r, err
}

// Explain answers "why was my message skipped?" and "why does this record hold
// that?". It returns an explanation from each handler that knows idOrKey, among
// all of them or only a named one.
//
// An ID's scope is its shard. If messages of several shards have one ID, each
// further one has an explanation of its own, with only its Handler and Message.
func (q *Queue) Explain(ctx context.Context, handler, idOrKey string) (explanations []Explanation, _ error) {
	if idOrKey == "" {
		return nil, refuse("a transaction ID or a key is needed")
	}
	states, err := q.handlerStates(ctx, handler)
	if err != nil {
		return nil, err
	}
	for _, shards := range states {
		found, err := explain(ctx, shards, idOrKey)
		if err != nil {
			return nil, err
		}
		explanations = append(explanations, found...)
	}
	return explanations, nil
}

// explain is Explain for the shards of one handler.
func explain(ctx context.Context, shards []*state.Namespace, text string) ([]Explanation, error) {
	const maxCases = 200
	e := Explanation{Handler: shards[0].Name}
	cases, hasMore, err := casesMentioning(ctx, text, maxCases, shards...)
	if err != nil {
		return nil, err
	}
	e.MoreCases = hasMore
	for _, c := range cases {
		e.Cases = append(e.Cases, summaryOf(e.Handler, c))
	}

	if ns := shardWithKey(shards, text); ns != nil {
		if e.Record, err = readRecord(ctx, ns, text); err != nil {
			return nil, err
		}
	}

	var messages []*MessageState
	for _, ns := range shards {
		m, err := explainMessage(ctx, ns, text, cases)
		if err != nil {
			return nil, err
		}
		// Every shard finds a mark from before their number was changed.
		isSame := func(other *MessageState) bool {
			return other.At.Equal(m.At) && other.Why == m.Why && other.RecordKey == m.RecordKey
		}
		if m != nil && !slices.ContainsFunc(messages, isSame) {
			messages = append(messages, m)
		}
		waiting, err := storedWith(ctx, ns, text, (m == nil || m.Verdict == "") && e.Record == nil)
		if err != nil {
			return nil, err
		}
		e.Waiting = append(e.Waiting, waiting...)
	}

	if len(messages) == 0 && e.Record == nil && len(e.Cases) == 0 && len(e.Waiting) == 0 {
		return nil, nil
	}
	explanations := []Explanation{e}
	for i, m := range messages {
		if i > 0 {
			explanations = append(explanations, Explanation{Handler: e.Handler})
		}
		explanations[i].Message = m
	}
	return explanations, nil
}

// explainMessage returns nil unless a shard remembers the ID. The cases are those that mention it.
func explainMessage(ctx context.Context, ns *state.Namespace, id string, cases []*format.Case) (*MessageState, error) {
	mark, err := ns.Mark(ctx, id)
	m := messageStateOf(mark)
	hasMovedAway := func(c *format.Case) bool { // the mark here only keeps out repeats, and that shard has the verdict
		return c.ID == mark.CaseID && c.Decision != nil && c.Decision.Begun && c.Decision.Key != "" &&
			format.ShardOf(c.Decision.Key, "", ns.Schema.ShardCount()) != ns.Shard
	}
	if err != nil || m == nil || slices.ContainsFunc(cases, hasMovedAway) {
		return nil, err
	}
	if ns.Schema.Mode == rule.Every && mark.Verdict != "" && mark.Verdict != rule.Applied && mark.Verdict != rule.Dismissed {
		m.Why += " That concerns only the record: in mode Every, its event runs all the same."
	}
	return m, m.addStatus(ctx, ns, id, &mark, cases)
}

// casesMentioning returns the first cases that have text as a key or an ID, in the order of listing.
func casesMentioning(
	ctx context.Context, text string, limit int, shards ...*state.Namespace,
) (cases []*format.Case, hasMore bool, _ error) {
	ranges, err := Filter{Search: text}.ranges()
	if err != nil {
		return nil, false, err
	}
	found, err := selection{namespaces: shards, ranges: ranges}.next(ctx, "", limit+1)
	for _, c := range found[:min(len(found), limit)] {
		if c.Case != nil {
			cases = append(cases, c.Case)
		}
	}
	return cases, len(found) > limit, err
}

// whyOf is MessageState.Why.
func whyOf(mark *format.IDRow) string {
	if m := messageStateOf(*mark); m != nil {
		return m.Why
	}
	return ""
}

func messageStateOf(mark format.IDRow) *MessageState {
	f := &MessageState{
		Verdict:   string(mark.Verdict),
		At:        mark.SettledAt,
		Attempts:  mark.Attempts.Spent,
		Failure:   mark.Attempts.Failure,
		ByTieRule: mark.ByTieRule,
	}
	switch r := mark.LostTo; {
	case r != nil:
		f.Key = r.Key
		f.Time = cmp.Or(r.Submitted, r.At.Time)
		f.Version = bus.Version(r.At.Version)
		f.Rival = &bus.Message{
			ID: r.WinnerID, Key: r.Key, Source: r.WinnerSource,
			Time: r.WinnerAt.Time, Version: bus.Version(r.WinnerAt.Version),
		}
		f.Why = whyNotApplied(&mark)
	case mark.ByTieRule:
		f.Why = "It tied with other messages, and the handler's tie rule decided: it was applied, or merged with them."
	case mark.Verdict == rule.Dismissed:
		f.Why = "A reviewer dismissed its case, or its key was forgotten, so it was not applied, " +
			"and nothing more will be under its ID."
	case mark.Verdict == rule.Stale && mark.CaseID != "":
		f.Why = "It was left to a reviewer, since a record that has been swept might have beaten it."
	case mark.Verdict == rule.Agreed:
		f.Why = "There was nothing to do: it gave no field a value."
	case mark.Verdict != "":
		f.Why = "It was applied, and any later copy is skipped as a duplicate."
	case f.Failure != "" && mark.Attempts.Poison, f.Failure != "" && f.Attempts == 0:
		f.Why = "It has not been settled: its last run failed, or asked to be run later."
	case f.Failure != "":
		f.Why = fmt.Sprintf("It has not been settled. It is being retried, with %d of its attempts spent.", f.Attempts)
	default:
		return nil // its cases, if it has any, say the rest
	}
	return f
}

func whyNotApplied(mark *format.IDRow) string {
	verdict := mark.Verdict
	r := mark.LostTo
	rival := "message " + redact.Quote(r.WinnerID)
	stamp := func(t time.Time) string { return t.Format(time.RFC3339Nano) }
	if r.WinnerID == rule.ExistingID {
		rival = "the service's own row"
	}
	if r.WinnerSource != "" {
		rival += " from " + redact.Quote(r.WinnerSource)
	}
	key := redact.Quote(r.Key)
	switch {
	case mark.FollowsFinalDelete && r.WinnerSource == format.ForgottenSource:
		return fmt.Sprintf("Record %s had been forgotten, which deletes it, and deletes are final.", key)
	case mark.FollowsFinalDelete:
		return fmt.Sprintf("Record %s had been deleted by %s, and deletes are final.", key, rival)
	case r.WinnerSource == format.ForgottenSource && r.WinnerAt.HasVersion():
		return fmt.Sprintf("Record %s has been forgotten, with all its versions up to %s, "+
			"and all that a broker had stored by then.", key, r.WinnerAt.Version)
	case r.WinnerSource == format.ForgottenSource:
		return fmt.Sprintf("Record %s has been forgotten, with all that was submitted up to %s.",
			key, stamp(r.WinnerAt.Time))
	case mark.ByTieRule && r.WinnerSource == rule.TieRuleSource:
		return fmt.Sprintf("It joined a tie in record %s, and the handler's tie rule decided to keep the merged data.", key)
	case mark.ByTieRule && verdict == rule.Agreed:
		return fmt.Sprintf("It joined a tie in record %s, and the handler's tie rule decided for its content, "+
			"which the record already had from %s.", key, rival)
	case mark.ByTieRule:
		return fmt.Sprintf("It joined a tie in record %s, and the handler's tie rule decided for %s.", key, rival)
	case r.At.HasVersion():
		return whyNotAppliedByVersion(verdict, r, rival)
	case verdict == rule.Agreed:
		return fmt.Sprintf("There was nothing to do: "+
			"record %s already had the same content from the same instant, by %s.", key, rival)
	case verdict == rule.Conflict:
		return fmt.Sprintf("It tied with %s: both were submitted for record %s at %s, with different content.",
			rival, key, stamp(r.At.Time))
	case r.WinnerAt.IsAfter(r.At):
		return fmt.Sprintf("It was submitted at %s, and record %s already had %s, submitted later, at %s.",
			stamp(r.At.Time), key, rival, stamp(r.WinnerAt.Time))
	default:
		return fmt.Sprintf("Record %s already had %s from the same instant, "+
			"which outranks it by source or sequence number.", key, rival)
	}
}

func whyNotAppliedByVersion(verdict rule.Verdict, r *format.LostTo, rival string) string {
	key := redact.Quote(r.Key)
	switch {
	case verdict == rule.Agreed:
		return fmt.Sprintf("There was nothing to do: record %s already had the same content at version %s, by %s.",
			key, r.At.Version, rival)
	case verdict == rule.Conflict:
		return fmt.Sprintf("It tied with %s: both are version %s of record %s, with different content.",
			rival, r.At.Version, key)
	case r.WinnerAt.IsAfter(r.At):
		return fmt.Sprintf("It is version %s, and record %s already had %s, with the later version %s.",
			r.At.Version, key, rival, r.WinnerAt.Version)
	default:
		return fmt.Sprintf("Record %s already had %s with the same version, "+
			"which outranks it by source or sequence number.", key, rival)
	}
}
