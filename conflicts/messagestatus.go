package conflicts

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/query"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
)

// MessageStatus is how a settled message relates to its record now, whatever its verdict was when it came.
type MessageStatus string

const (
	// StatusCurrent means that the record has the message's content, or per field, some of it.
	StatusCurrent MessageStatus = "current"

	// StatusTied means that the message waits in a tie, and another is current meanwhile.
	StatusTied MessageStatus = "tied"

	// StatusRejected means that a reviewer or the tie rule has chosen another value in the message's tie.
	StatusRejected MessageStatus = "rejected"

	// StatusReplaced means that the record has moved on to another update.
	StatusReplaced MessageStatus = "replaced"

	// StatusSkipped means that the message was out of date or outranked, or that a newer one overtook its tie.
	StatusSkipped MessageStatus = "skipped"
)

// addStatus says what is true now of the settled message with an ID. The cases are those that mention it.
func (m *MessageState) addStatus(
	ctx context.Context, ns *state.Namespace, id string, mark *format.IDRow, cases []*format.Case,
) error {
	if !ns.Schema.Mode.KeepsRecords() || mark.Verdict == "" || mark.Verdict == rule.Dismissed {
		return nil
	}
	cases = slices.DeleteFunc(slices.Clone(cases), func(c *format.Case) bool { return !holdsOwner(c, id, mark) })
	m.RecordKey = keyOfMark(mark, cases)
	if m.RecordKey == "" {
		if mark.Verdict == rule.Applied {
			m.Now = "Which record it was for is not kept. A search for its key shows whether it is still current."
		}
		return nil
	}
	ns, err := ns.FindShardOf(ctx, m.RecordKey, "")
	if err != nil {
		return err
	}
	record, err := query.New(ns).Record(ctx, m.RecordKey, false)
	if format.IsDamage(err) {
		m.Now = "Its record is damaged, so whether it is current is not known."
		return nil
	}
	if err != nil || !new(record.Heads()).Exists() {
		return err
	}
	cases = slices.DeleteFunc(cases, func(c *format.Case) bool { return !isAbout(c, m.RecordKey) })
	if !m.addStatusInHeads(id, &record, cases) {
		m.addPastStatus(id, mark, &record, cases)
	}
	return nil
}

// holdsOwner reports whether a case has the message that an ID is marked for, and not another with that ID.
func holdsOwner(c *format.Case, id string, mark *format.IDRow) bool {
	switch c.Kind {
	case format.KindReused, format.KindUndeliverable, format.KindUncertain:
		return false
	case format.KindTie, format.KindSkew, format.KindDeleted, format.KindSwept:
		return contenderIn(c.Contenders, id) != nil // only a message that has been settled gets into these
	default:
		isMarked := mark.Verdict != "" && (c.ID == mark.CaseID || c.Fingerprint == mark.Fingerprint)
		return isMarked && contenderIn(c.Contenders, id) != nil
	}
}

// keyOfMark returns the key of the record that a message was for, or "" if neither its mark nor its cases say.
func keyOfMark(mark *format.IDRow, cases []*format.Case) string {
	switch {
	case mark.LostTo != nil:
		return mark.LostTo.Key
	case mark.Key != "" || len(cases) == 0:
		return mark.Key
	}
	return recordKeyOf(cases[0])
}

// recordKeyOf returns a case's key, or the one that a reviewer has applied its message to.
func recordKeyOf(c *format.Case) string {
	if c.State == format.StateResolved && c.Decision != nil {
		return cmp.Or(c.Decision.Key, c.Key)
	}
	return c.Key
}

// addStatusInHeads reports false if the message is none of the record's contenders.
func (m *MessageState) addStatusInHeads(id string, record *format.Record, cases []*format.Case) bool {
	var won, lost []*format.Slot
	for slot := range record.Slots() {
		own := contenderIn(slot.Head.Contenders, id)
		switch {
		case own == nil || (slot.Group == "" && len(record.Groups) > 0):
		case own.Content == slot.Head.Standing().Content:
			won = append(won, slot)
		default:
			lost = append(lost, slot)
		}
	}
	if len(won)+len(lost) == 0 {
		return false
	}
	if len(won) > 0 {
		m.addWon(won, cases)
	}
	if len(lost) > 0 {
		m.addLost(lost, tieAt(cases, lost[0]))
	}
	return true
}

func (m *MessageState) addWon(won []*format.Slot, cases []*format.Case) {
	m.Status = StatusCurrent
	m.Now = "It is the current value" + ofFields(won) + " of record " + redact.Quote(m.RecordKey) + "."
	i := slices.IndexFunc(won, func(slot *format.Slot) bool { return slot.Head.Tied() })
	if i < 0 {
		return
	}
	tie := tieAt(cases, won[i])
	m.DecidedBy = deciderOf(tie)
	switch {
	case won[i].Head.Settled:
		m.Now += " The handler's tie rule chose it."
	case tie != nil && tie.State == format.StateDecided:
		m.Now += " It is in a tie whose decision has yet to be carried out."
	case tie != nil && !tie.State.Closed():
		m.Now += " It is in a tie that has yet to be decided."
	default:
		m.Now += " " + cmp.Or(m.DecidedBy, "A reviewer") + " chose it in a tie."
	}
}

func (m *MessageState) addLost(lost []*format.Slot, tie *format.Case) {
	head := &lost[0].Head
	current := nameOf(head.Standing())
	status := StatusRejected
	decider := deciderOf(tie)
	if m.Now != "" {
		m.Now += " "
	}
	m.Now += "It is not the current value" + ofFields(lost) + " of record " + redact.Quote(m.RecordKey) + ": "
	switch {
	case head.Settled:
		m.Now += "in a tie, the handler's tie rule chose " + current + "."
	case tie != nil && !tie.State.Closed():
		status = StatusTied
		m.Now += "it waits in a tie, and meanwhile the record has " + current + "."
	default:
		m.Now += "in a tie, " + cmp.Or(decider, "a reviewer") + " chose " + current + "."
	}
	m.DecidedBy = cmp.Or(m.DecidedBy, decider)
	if m.Status == "" {
		m.Status = status
		m.setReplacement(head.Standing(), head.Position)
	}
}

// addPastStatus is for a message that is none of the record's contenders.
func (m *MessageState) addPastStatus(id string, mark *format.IDRow, record *format.Record, cases []*format.Case) {
	m.Status = StatusReplaced
	m.Now = "It is no longer current."
	if mark.Verdict == rule.Stale || (mark.Verdict == rule.Agreed && mark.LostTo == nil) {
		m.Status = StatusSkipped
		m.Now = "It was skipped when it came."
	}
	m.addStatusInCases(id, mark, cases)

	heads := record.Heads()
	at, latest := heads.Latest()
	key := redact.Quote(m.RecordKey)
	switch {
	case latest.Source == format.ForgottenSource:
		m.Now += " Its record has been forgotten."
		return
	case latest.Deleted:
		m.Now += " Record " + key + " has been deleted by " + nameOf(latest) + stampOf(at) + "."
	case len(heads.Groups) > 0:
		m.Now += " The latest update in record " + key + " is " + nameOf(latest) + "."
	default:
		m.Now += " Record " + key + " now has " + nameOf(latest) + stampOf(at) + "."
	}
	m.setReplacement(latest, at)
}

// addStatusInCases says what a message's cases did with it. Per field it may have several,
// and then one that made it current counts first, and one that nobody decided counts last.
func (m *MessageState) addStatusInCases(id string, mark *format.IDRow, cases []*format.Case) {
	for _, c := range cases {
		decider := deciderOf(c)
		stood := &c.Contenders[c.Stands]
		switch {
		case c.Kind != format.KindTie:
			if summaryOf("", c).Outcome == OutcomeApplied {
				m.Status, m.DecidedBy = StatusReplaced, decider
				m.Now = decider + " had it applied, and it is no longer current."
				return
			}
		case contenderIn(c.Contenders, id).Content == stood.Content:
			m.Status, m.DecidedBy = StatusReplaced, decider
			m.Now = "It is no longer current."
			if decider != "" {
				m.Now = decider + " chose it in a tie, and it is no longer current."
			}
			return
		case decider != "":
			m.Status, m.DecidedBy = StatusRejected, decider
			m.Now = "In a tie, " + decider + " chose " + nameOf(stood) + " instead."
		case m.Status != StatusRejected && mark.Verdict == rule.Conflict && !slices.ContainsFunc(c.Events, isResolution):
			m.Status = StatusSkipped
			m.Now = "Its tie was overtaken before anyone had decided it."
		}
	}
}

func isResolution(e format.Event) bool { return e.Action == format.Resolved }

func (m *MessageState) setReplacement(c *rule.Contender, at rule.Position) {
	m.Instead = new(format.MessageOf(c, m.RecordKey, at))
	m.Instead.Data = nil
}

// deciderOf returns the reviewer whose decision has closed a case, which may be nil, or else "".
func deciderOf(c *format.Case) string {
	if c == nil || (c.State != format.StateResolved && c.State != format.StateDismissed) {
		return ""
	}
	for _, e := range slices.Backward(c.Events) {
		if e.By != "" && e.Action != format.Note && e.Action != format.Ask {
			return e.By
		}
	}
	return ""
}

// ofFields is empty for the head of a whole record.
func ofFields(slots []*format.Slot) string {
	if slots[0].Group == "" {
		return ""
	}
	var groups []string
	for _, slot := range slots {
		groups = append(groups, slot.Group)
	}
	return " of " + fieldList(groups)
}

// nameOf names a contender in a sentence.
func nameOf(c *rule.Contender) string {
	switch {
	case c.IsExisting() || c.ID == rule.ExistingID:
		return "the service's own row"
	case c.Origin == rule.Merged && c.Source == rule.TieRuleSource:
		return "the data that the tie rule merged"
	case c.Origin == rule.Merged:
		return "the data that " + c.Source + " merged"
	case c.IsSnapshotDelete():
		return "a snapshot of " + redact.Quote(c.Source)
	case c.Source == "":
		return "message " + redact.Quote(c.ID)
	}
	return "message " + redact.Quote(c.ID) + " from " + redact.Quote(c.Source)
}

func stampOf(at rule.Position) string {
	if at.HasVersion() {
		return ", at version " + at.Version.String()
	}
	return ", submitted at " + at.Time.Format(time.RFC3339Nano)
}
