package conflicts

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/jsonvalue"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/wire"
)

// Action is what a reviewer does about a case.
type Action string

const (
	// Pick gives the record the content of the tie's contender that Decision.ID names.
	Pick Action = "pick"

	// Merge gives the record Decision.Data, in place of the contenders' and of any data merged
	// before. If the tie is about some fields, Data is a JSON object of only those.
	// With Decision.Delete in place of data, it deletes the record, or removes those fields.
	Merge Action = "merge"

	// Ask sends each source in a tie a bus.DoubleCheck. The case stays open.
	Ask Action = "ask"

	// Retry runs a failed or invalid message again under its own ID, unless that ID has been
	// handled since. For an undeliverable message, it sends it again. The decision may edit:
	//
	//   - Data, for all three kinds;
	//   - Key and Time, for a failed or invalid message;
	//   - Version, for those too, if their handler orders by version;
	//   - Header, and a missing ID, for an invalid message.
	Retry Action = "retry"

	// Apply runs a message that was set aside:
	//
	//   - A future or expired message runs in spite of its time.
	//   - A reused message runs under Decision.ID, or under a generated ID if that is empty.
	//   - In a skew case, the updates that the fast clock stamped get the time of their
	//     arrival instead, and the message is then judged again.
	//   - In a deleted case, the delete stops being final, and the message is judged again. That brings the
	//     record back with only the message's data, or with Decision.Data in its place, and lets in later updates.
	//   - In a swept case, the message is judged again, against only what its key has had since the sweep.
	//
	// For a future or reused message, Decision.Time may correct the time. For a reused
	// one, Decision.Version may correct the version, if its handler orders by that.
	Apply Action = "apply"

	// Reapply runs the handler again with the current content of an uncertain record.
	Reapply Action = "reapply"

	// Dismiss closes a case of any kind, and runs nothing. Its message's ID counts as
	// handled from then on, so that the message does not run if it is sent again, unless it is reopened.
	Dismiss Action = "dismiss"
)

// Actions returns what may be decided about cases of a kind. One case may allow
// less: see [Case].Actions.
func (k Kind) Actions() []Action {
	return convert[Action](state.Actions(format.Kind(k)))
}

// BulkActions returns what [Queue.DecideAll] may do to open cases of a kind. See [BulkDecision].Action.
func (k Kind) BulkActions() []Action {
	return convert[Action](state.BulkActions(format.Kind(k)))
}

func actionsFor(kind Kind, schema format.Schema) []Action {
	return convert[Action](state.ActionsFor(format.Kind(kind), schema))
}

// Decision is an action on a case, with who takes it and why.
type Decision struct {
	Action Action

	// Revision is that of the case as the reviewer saw it. If the case has changed
	// since, nothing happens.
	Revision int

	// By names the reviewer, in up to 200 bytes. Note is optional, and up to 4 KiB.
	By, Note string

	// The rest are for the actions that mention them. Zero changes nothing.
	ID      string
	Key     string
	Time    time.Time
	Version bus.Version
	Data    []byte

	// Header replaces headers of the same names. One with no values is removed.
	Header map[string][]string

	// Delete is for Merge, in place of Data. It deletes the record, or removes the fields that the tie is about.
	Delete bool

	// FromOriginal is for Retry and Apply. Without it, they keep those edits of a
	// decision that has failed which they do not replace: see [Case].Decision.
	FromOriginal bool

	// ConfirmFuture accepts a Time that is more than the handler's MaxSkew ahead.
	// Until that time, the record's real updates will lose to the message.
	ConfirmFuture bool

	// bulk is the ID of the bulk decision that it is part of, if any.
	bulk string
}

const (
	maxNameBytes   = 200
	maxNoteBytes   = 4 << 10
	maxHeaderBytes = 64 << 10
)

func checkSignature(by, note string) error {
	switch {
	case strings.TrimSpace(by) == "":
		return refuse("the reviewer's name is missing")
	case len(by) > maxNameBytes:
		return refuse("the reviewer's name is %d bytes, over the limit of %d", len(by), maxNameBytes)
	case len(note) > maxNoteBytes:
		return refuse("the note is %d bytes, over the limit of %d", len(note), maxNoteBytes)
	}
	return nil
}

// edits names the parts of a message that d sets.
func (d *Decision) edits() (names []string) {
	for name, isSet := range map[string]bool{
		"ID":      d.ID != "",
		"key":     d.Key != "",
		"time":    !d.Time.IsZero(),
		"version": !d.Version.IsZero(),
		"data":    d.Data != nil,
		"headers": len(d.Header) > 0,
	} {
		if isSet {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// check refuses a decision that does not suit an open case.
func (d *Decision) check(c state.FullCase, schema format.Schema) error {
	if actions := actionsFor(Kind(c.Kind), schema); !slices.Contains(actions, d.Action) {
		return refuse("%s is not for a case of kind %s, which takes %s",
			redact.Quote(string(d.Action)), c.Kind, strings.Join(convert[string](actions), ", "))
	}
	for _, edit := range d.edits() {
		if !slices.Contains(state.AllowedEdits(format.Action(d.Action), c.Case), edit) {
			return refuse("%s on this %s case cannot set the %s", d.Action, c.Kind, edit)
		}
	}
	if d.Delete && (d.Action != Merge || d.Data != nil) {
		return refuse("only a merge can be a delete, and it then takes no data")
	}
	if !d.Version.IsZero() && !schema.ByVersion {
		return refuse("the case's handler does not order by version, so a message cannot be given one")
	}
	headerBytes := 0
	for name := range maps.Keys(d.Header) {
		headerBytes += len(name) + len(strings.Join(d.Header[name], " "))
	}
	switch err := (bus.Message{ID: d.ID, Key: d.Key, Time: d.Time, Data: d.Data}).CheckLimits(); {
	case err != nil:
		return refusal{err}
	case headerBytes > maxHeaderBytes:
		return refuse("the headers are %d bytes, over the limit of %d", headerBytes, maxHeaderBytes)
	case d.Key != "" && strings.TrimSpace(d.Key) == "":
		return refuse("the key is blank")
	case d.Delete:
		return nil
	case d.turnsDeleteIntoNothing(c):
		return refuse("the data has no field, and would turn a delete into an empty record; " +
			"to delete the record, give no data, and in a tie pick the delete or merge as a delete")
	case d.Action == Apply && d.Data != nil:
		return d.checkWholeRecord(c.Messages, &schema.Granularity)
	case d.Action == Pick:
		return d.checkPick(c.Case)
	case d.Action == Merge && c.FieldGroup != "":
		return d.checkMergedFields(c.FieldGroup, &schema.Granularity)
	case d.Action == Merge:
		return d.checkMerge(c.Messages)
	case d.ID != "" && (!wire.ValidID(d.ID) || rule.SameID(d.ID, c.Contenders[0].ID)):
		return refuse("%s cannot be the new ID: it is blank, the nil UUID, or the old one", redact.Quote(d.ID))
	}
	return nil
}

// turnsDeleteIntoNothing reports whether the decision has empty data where its reviewer must have meant a delete.
func (d *Decision) turnsDeleteIntoNothing(c state.FullCase) bool {
	isEmpty := func(data []byte) bool { return data != nil && (len(bytes.TrimSpace(data)) == 0 || isEmptyObject(data)) }
	if !isEmpty(d.Data) || c.Kind == format.KindInvalid || c.Kind == format.KindUndeliverable { // whose data is a body
		return false
	}
	hasDelete := slices.ContainsFunc(c.Messages, func(m bus.Message) bool { return m.Deleted })
	return hasDelete && !slices.ContainsFunc(c.Messages, func(m bus.Message) bool { return !m.Deleted && isEmpty(m.Data) })
}

func (d *Decision) picked(c *format.Case) int {
	return slices.IndexFunc(c.Contenders, func(contender rule.Contender) bool { return contender.ID == d.ID })
}

func (d *Decision) checkPick(c *format.Case) error {
	const maxListed = 10
	picked := d.picked(c)
	if picked < 0 {
		var ids []string
		for i := range c.Contenders[:min(len(c.Contenders), maxListed)] {
			ids = append(ids, redact.Quote(c.Contenders[i].ID))
		}
		if len(c.Contenders) > maxListed {
			ids = append(ids, "and others")
		}
		return refuse("no contender has the ID %s; there are %s", redact.Quote(d.ID), strings.Join(ids, ", "))
	}
	if c.Contenders[picked].Origin == rule.ExistingUnread && picked != c.Stands {
		return refuse("the existing row has been overwritten, and Config.Current did not give its data; " +
			"merge that instead")
	}
	return nil
}

func (d *Decision) checkMerge(contenders []bus.Message) error {
	if len(d.Data) == 0 {
		return refuse("merge needs data")
	}
	parse := func(data []byte) error {
		doc, err := jsonvalue.Parse(data)
		if err == nil {
			doc.Release()
		}
		return err
	}
	othersAreJSON := !slices.ContainsFunc(contenders, func(m bus.Message) bool {
		return len(m.Data) > 0 && parse(m.Data) != nil
	})
	if err := parse(d.Data); err != nil && othersAreJSON {
		return refuse("the contenders are JSON, and the merged data is %w", err)
	}
	return nil
}

// checkWholeRecord is for the data that is to bring back a deleted record.
func (d *Decision) checkWholeRecord(original []bus.Message, g *rule.Granularity) error {
	if len(d.Data) == 0 {
		return refuse("the data is empty; leave it out to apply the message as it is")
	}
	if !g.PerField {
		return d.checkMerge(original)
	}
	parts, err := wire.Split(d.Data, g)
	if err != nil {
		return refusal{err}
	}
	if len(parts) == 0 {
		return refuse("the data has no field, so it would not bring the record back")
	}
	return nil
}

func (d *Decision) checkMergedFields(group string, g *rule.Granularity) error {
	parts, err := wire.Split(d.Data, g)
	if err != nil {
		return refusal{err}
	}
	for _, part := range parts {
		if part.Group != group {
			return refuse("the tie is about %s, and the merged data also sets %s",
				redact.Quote(group), redact.Quote(part.Group))
		}
	}
	if len(parts) == 0 {
		return refuse("the tie is about %s, and the merged data gives it no value; to remove it, merge as a delete",
			redact.Quote(group))
	}
	return nil
}
