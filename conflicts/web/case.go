package web

import (
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/conflicts"
)

var explanations = map[conflicts.Kind]string{
	conflicts.Tie: "These updates to one record were submitted at the same instant, and disagree. " +
		"No rule can tell which is right.",
	conflicts.Overflow: "This update tied with a hundred others, which is all that a tie can hold. " +
		"To use its content, merge that into the record's tie.",
	conflicts.Uncertain: "A run for this record outlasted its lock, or failed to reapply it, " +
		"so the service may have the wrong value. Reapplying gives the service the current value again.",
	conflicts.Failed:  "The service's handler could not apply this message.",
	conflicts.Invalid: "This message could not be read, so it has not been applied.",
	conflicts.Reused:  "This message has the transaction ID of a different one, so it has not been applied.",
	conflicts.Future: "This message is dated in the future. Applied as it is, " +
		"it beats every update to its record until then, and each of those becomes a skew case.",
	conflicts.Expired: "This command is too old to tell whether it has already run. " +
		"Check that it has not before you apply it.",
	conflicts.Undeliverable: "The service emitted this message, and the broker will not take it.",
	conflicts.Skew: "This update lost to an earlier one from a source whose clock is fast. " +
		"Applying it takes the record back to honest time, and never overwrites an update that was really made later.",
	conflicts.Deleted: "This update comes after its record was deleted, and deletes are final. " +
		"Applying it brings the record back with only this data, so add any fields that it lacks.",
	conflicts.Swept: "This message might have lost to a record that has since been swept. " +
		"Check that the service has nothing later for its key before you apply it.",
}

const versionTieExplanation = "These updates to one record have the same version, and disagree. " +
	"No rule can tell which is right."

func explanationOf(c conflicts.Case) string {
	if c.Kind == conflicts.Tie && c.ByVersion {
		return versionTieExplanation
	}
	return explanations[c.Kind]
}

type caseView struct {
	conflicts.Case
	Listing     listing
	Explanation string
	Consumer    conflicts.Consumer
	Grid        grid
	Notes       []string // about what the grid has, or lacks, besides the case's messages
	Headers     string
	Submitted   *value // the data of its decision

	Earlier, Recent []conflicts.Event

	Previous *previousCase // may be nil

	// Can and Main are empty for someone who may only read. Main is what the editor leads to.
	Can  map[string]bool // by action
	Main conflicts.Action

	Draft   draft
	Edited  bool    // the editor does not have the case's own message
	Unsaved bool    // leaving the page would lose some of the draft
	Lost    []entry // the part of the draft that the page has no place for

	// The rest are about the form that was posted.
	Done    string
	Refused bool
	Problem string
	Faults  faults
	Since   []conflicts.Event // what has happened to the case since that form was shown
}

func (s *server) casePage(c *call) error {
	v, err := s.caseViewOf(c, nil)
	if err != nil {
		return err
	}
	v.Previous = s.previousOf(c)
	return v.render(c, http.StatusOK)
}

func (v *caseView) render(c *call, status int) error {
	return render(c, status, "case", strings.TrimSpace(string(v.Kind)+" "+clip(40, oneLine(v.Key))), v)
}

// caseViewOf reads the case that a request names. posted is nil unless the request has a draft.
func (s *server) caseViewOf(c *call, posted *draft) (*caseView, error) {
	found, err := s.queue.Get(c.Context(), c.URL.Query().Get("id"))
	if err != nil {
		return nil, err
	}
	consumers, err := s.queue.Consumers(c.Context(), found.Handler)
	if err != nil {
		return nil, err
	}
	v := &caseView{Case: found, Listing: listingOf(c), Explanation: explanationOf(found), Consumer: consumers[0]}
	if found.Raw != nil {
		v.Headers = headerLines(found.Raw.Header)
	}
	const recentEvents = 10
	cut := max(len(found.Trail)-recentEvents, 0)
	v.Earlier, v.Recent = found.Trail[:cut], found.Trail[cut:]
	// Show a decision's data only where nothing else does: merged data becomes a contender
	// once it is applied, and while the case is open the editor has it.
	if d := found.Decision; d != nil && d.Data != nil {
		if found.State == conflicts.Decided || (found.State == conflicts.Resolved && d.Action != conflicts.Merge) {
			v.Submitted = new(valueOf(d.Data, 5000))
		}
	}

	comparison := conflicts.Compare(found.Contenders)
	related, err := s.queue.Related(c.Context(), found)
	if err != nil {
		return nil, err
	}
	v.Grid = caseGridOf(found, related, comparison)
	v.Notes = related.Notes
	for i, column := range v.Grid.Columns {
		if len(column.Data) > 0 && column.Index < len(found.Contenders) {
			v.Grid.Columns[i].Download = href("data",
				"id", found.ID, "revision", strconv.Itoa(found.Revision), "n", strconv.Itoa(column.Index))
		}
	}
	if c.user.Access == Decide {
		v.addForm(comparison, posted)
	}
	return v, nil
}

func (v *caseView) addForm(comparison conflicts.Comparison, posted *draft) {
	v.Can, v.Main = map[string]bool{}, mainAction(v.Case)
	v.Can[string(conflicts.Reopen)] = v.Undo == conflicts.Reopen
	v.Can[string(conflicts.Withdraw)] = v.Undo == conflicts.Withdraw
	for _, action := range v.Actions {
		v.Can[string(action)] = true
	}
	if v.Consumer.NoCode && v.Consumer.LastSeen.IsZero() { // nothing would publish the questions
		delete(v.Can, string(conflicts.Ask))
	}

	switch {
	case posted != nil:
		v.Draft = *posted
		v.Since = eventsSince(v.Trail, posted.Revision)
		if posted.Revision != v.Revision && len(posted.Entries()) == 0 && v.State == conflicts.Open {
			v.Draft.Texts = firstDraft(v.Case).Texts // that form had no editor, and its decision may have come back
		}
	case v.State == conflicts.Open:
		v.Draft = firstDraft(v.Case)
	}
	changes := v.Draft.changes(v.Case).Entries()
	v.Unsaved = len(changes) > 0 || v.Draft.Note != ""

	switch _, editsData := v.Draft.Texts["data"]; {
	case v.Main == "":
		v.Lost = changes
	case v.Kind != conflicts.Tie:
		texts := firstDraft(v.Case).Texts // for any input that the draft lacks
		maps.Copy(texts, v.Draft.Texts)
		v.Draft.Texts = texts
		v.Edited = !maps.Equal(texts, messageTexts(v.Case, conflicts.Decision{}))
		if v.Edited && v.Failure != "" && v.Outcome == "" { // the case has been reopened, so no headline says it
			v.Notes = append(v.Notes, "The edits of a decision that failed are kept below.")
		}
	case editsData:
		v.Grid.offerPicks()
	default:
		v.Grid.offerPicks()
		v.Lost = v.Grid.offerChoices(v.Case, comparison, v.Draft).Entries()
	}
}

// eventsSince returns the last few events from when a case left a revision.
func eventsSince(trail []conflicts.Event, revision int) []conflicts.Event {
	const maxEvents = 5
	first := slices.IndexFunc(trail, func(e conflicts.Event) bool { return e.Revision > revision })
	if first < 0 || revision == 0 {
		return nil
	}
	return trail[max(first, len(trail)-maxEvents):]
}

// LastChange returns the event that gave the case its revision.
func (v *caseView) LastChange() conflicts.Event {
	return v.Trail[max(slices.IndexFunc(v.Trail, func(e conflicts.Event) bool { return e.Revision == v.Revision }), 0)]
}

// input is a text input of the editor.
type input struct{ Name, Label, Text, Fault string }

// Rows is the height of a text area.
func (i *input) Rows() int { return min(max(strings.Count(i.Text, "\n")+2, 4), 20) }

// Input returns nil if the editor has no input of that name.
func (v *caseView) Input(name string) *input {
	text, ok := v.Draft.Texts[name]
	if !ok {
		return nil
	}
	label := textInputs[slices.IndexFunc(textInputs, func(e entry) bool { return e.Name == name })].Text
	switch {
	case name == "id" && v.Kind == conflicts.Reused:
		label = "New transaction ID, or empty to have one made up"
	case name == "id":
		label += ", if it has none"
	case name == "time" && v.ByVersion:
		label += ", optional"
	case name == "data" && (v.Kind == conflicts.Deleted || v.Kind == conflicts.Tie && v.FieldGroup == ""):
		label = "The whole record"
	}
	return &input{name, label, text, v.Faults[name]}
}

// download sends a contender's data as a file, which a browser will not interpret.
func (s *server) download(c *call) error {
	query := c.URL.Query()
	found, err := s.queue.Get(c.Context(), query.Get("id"))
	if err != nil {
		return err
	}
	if query.Get("revision") != strconv.Itoa(found.Revision) {
		return failure{http.StatusConflict, "The case has changed. Go back, and load it again."}
	}
	m, ok := contenderAt(found, query.Get("n"))
	if !ok {
		return failure{http.StatusNotFound, "The case has no such message."}
	}
	c.w.Header().Set("Content-Disposition", `attachment; filename="`+found.ID[:8]+`-message.dat"`)
	respond(c, http.StatusOK, "application/octet-stream", m.Data)
	return nil
}

func contenderAt(c conflicts.Case, index string) (bus.Message, bool) {
	i, err := strconv.Atoi(index)
	if err != nil || i < 0 || i >= len(c.Contenders) {
		return bus.Message{}, false
	}
	return c.Contenders[i], true
}
