package state

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
)

// Dismissing a case marks its message's ID, so that a resend does not run what a person has settled by hand.
// Reopening the case puts back the attempts that the mark replaced, so the message keeps its idempotency key.
//
// Several cases can have one ID. Reopening any of them takes the mark back. The attempts then list them all, and
// are not swept while they do. So as long as its ID's row lists a case, nothing has been settled under that ID.

// maxCasesPerID bounds format.Attempts.OpenCases.
const maxCasesPerID = 100

func withCase(cases []string, id string) []string {
	if len(cases) >= maxCasesPerID || slices.Contains(cases, id) {
		return cases
	}
	return append(cases, id)
}

// supersedeWaiting closes a case that an ID's row lists, if it is of a kind that waits for the ID.
func (s *WriteSet) supersedeWaiting(c *format.Case, because string) {
	if c != nil && c.Kind.ClosesWithID() {
		s.supersede(c, because)
	}
}

// markDismissed marks the ID of a case's message. Such marks are few, and are never swept.
// Nor is a mark that the ID already has.
func (s *WriteSet) markDismissed(c *format.Case) {
	row, under, damage := s.idRowOf(c)
	for _, caseID := range row.Attempts.OpenCases {
		if other := s.loadCase(caseID); other != nil && other.Fingerprint == c.Fingerprint {
			s.supersedeWaiting(other, "its message has been dismissed in case "+c.ID)
		}
	}
	if row.Attempts.Failure != "" {
		s.unlistRetry(format.MarkRef(under))
	}
	if row.Verdict == "" {
		dismissal := &format.Dismissal{Attempts: row.Attempts.WithFullBudget()}
		if damage != nil { // the row may have been a mark
			dismissal.Attempts = format.Attempts{MayHaveRun: true}
		}
		if under != rule.CanonicalID(c.Contenders[0].ID) {
			dismissal.Spelling = under
		}
		row = format.IDRow{
			Verdict:     rule.Dismissed,
			SettledAt:   s.clock(),
			Fingerprint: c.Fingerprint,
			Revision:    revisionOf(&c.Contenders[0]),
			CaseID:      c.ID,
			DismissedAs: c.Kind.Verdict(),
			Dismissal:   dismissal,
		}
	}
	if d := row.Dismissal; d != nil {
		d.Attempts.OpenCases = withCase(d.Attempts.OpenCases, c.ID)
	}
	s.putLastingMark(c, under, &row)
}

// leaveIDToOpenCase is for a case that is being dismissed. A reused case's message never had its ID, and must not
// take it from a case that has been reopened since. So it gets no mark, and is only listed: see findReusedDismissal.
func (s *WriteSet) leaveIDToOpenCase(c *format.Case) (isLeft bool) {
	if c.Kind != format.KindReused {
		return false
	}
	row, under, _ := s.idRowOf(c)
	attempts := &row.Attempts
	awaitsID := func(id string) bool {
		other := s.loadCase(id)
		return other != nil && !other.State.Closed() && NeedsID(other) && other.Fingerprint != c.Fingerprint
	}
	if !slices.ContainsFunc(attempts.OpenCases, awaitsID) {
		return false
	}
	if !slices.Contains(attempts.OpenCases, c.ID) { // even past the limit, or its message could run
		attempts.OpenCases = append(attempts.OpenCases, c.ID)
	}
	s.putLastingMark(c, under, &row)
	return true
}

// findReusedDismissal gives an entry the mark of a dismissal, if its ID's attempts list the entry's own reused case.
func (s *MessageState) findReusedDismissal() {
	e := s.entry
	if len(s.mark.Attempts.OpenCases) == 0 || e.Decision != nil {
		return
	}
	if id := s.writeSet.ns.entryCase(format.KindReused, e, "", "").ID; slices.Contains(s.mark.Attempts.OpenCases, id) {
		s.mark = format.IDRow{Verdict: rule.Dismissed, Fingerprint: e.Fingerprint, CaseID: id, DismissedAs: rule.Reused}
	}
}

// putLastingMark writes the row that idRowOf has found under some spelling, so that it is never swept.
func (s *WriteSet) putLastingMark(c *format.Case, under string, row *format.IDRow) {
	put := func(spelling string) {
		s.put(format.MarkRef(spelling), nil) // or an equal value would keep its expiry
		s.put(format.MarkRef(spelling), row.Encode())
	}
	id := c.Contenders[0].ID
	put(cmp.Or(under, rule.CanonicalID(id)))
	if row.Verdict != rule.Dismissed || !s.ns.Schema.FromFormat1 {
		return
	}
	for _, spelling := range []string{id, rule.CanonicalID(id)} { // replicas of format 1 may still be running
		if other := s.idRowAt(spelling); other.Verdict == "" || isSameDismissal(&other, row) {
			put(spelling)
		}
	}
}

func (s *WriteSet) idRowAt(spelling string) format.IDRow {
	row, err := format.ReadIDRow(s.get(format.MarkRef(spelling)))
	s.ignoreDamage(err)
	return row
}

func isSameDismissal(a, b *format.IDRow) bool {
	return a.Verdict == rule.Dismissed && a.CaseID == b.CaseID && a.Revision == b.Revision
}

// NeedsID reports whether a case's message can run only while its ID has no mark.
// The messages of other kinds have been settled, or run under a new ID.
func NeedsID(c *format.Case) bool {
	return c.HasID && (c.Kind.ClosesWithID() || c.Kind == format.KindInvalid || c.Kind == format.KindExpired)
}

// checkDismissal refuses to reopen a dismissed case if its message could then not run, or could run twice.
func (s *WriteSet) checkDismissal(ctx context.Context, c *format.Case) error {
	if !NeedsID(c) {
		return nil
	}
	row, _, damage := s.idRowOf(c)
	attempts := &row.Attempts
	if row.Dismissal != nil {
		attempts = &row.Dismissal.Attempts
	}
	isOfFormat1 := row.Verdict == rule.Dismissed && row.Dismissal == nil
	isUnsettled := isOfFormat1 || row.CaseID == c.ID || slices.Contains(attempts.OpenCases, c.ID)
	switch {
	case damage != nil:
		return cannotUndo("the mark of its ID is damaged, so the message may have run")
	case row.Verdict != "" && row.Verdict != rule.Dismissed:
		return cannotUndo("its ID was settled as %s at %s, so nothing more can run under it",
			row.Verdict, row.SettledAt.Format(time.RFC3339))
	case row.CaseID != "" && row.CaseID != c.ID && s.loadCase(row.CaseID) == nil:
		return cannotUndo("its ID was dismissed for good in case %s, which has since been deleted", row.CaseID)
	case !s.ns.Schema.Mode.RunsEveryID(): // the record shows whether the message is new
		return nil
	case !isUnsettled:
		return cannotUndo("other cases have its ID too, and Lastword cannot rule out that one of them has run")
	case attempts.MayHaveRun && c.Kind == format.KindFailed && s.ns.Schema.Mode == rule.Once: // its retry would not check
		return cannotUndo("the store has lost what became of the command, so it may have run; " +
			"if it has not, send it under a new ID")
	case row.Verdict == "":
		return nil
	}

	ranIn, err := s.ranUnderNewID(ctx, c, &row)
	if err == nil && ranIn != "" {
		return cannotUndo("a message with its ID, which may be a mended copy, "+
			"has been run under a new ID in case %s", ranIn)
	}
	return err
}

// ranUnderNewID returns a dismissed mark's format.Dismissal.RanIn. For a mark of format 1 it looks for such a case.
func (s *WriteSet) ranUnderNewID(ctx context.Context, c *format.Case, mark *format.IDRow) (caseID string, _ error) {
	if mark.Dismissal != nil {
		return mark.Dismissal.RanIn, nil
	}
	for _, spelling := range s.ns.spellings(c.Contenders[0].ID, c.Contenders[0].ID) {
		span := format.Mentioning(spelling).Span(format.StateResolved, format.KindReused)
		span.Limit = storage.PageSize
		rows, err := s.ns.Rows.Scan(ctx, span)
		if err != nil {
			return "", err
		}
		for _, row := range rows {
			// The index also has the cases whose key is that text.
			if other := s.loadCase(format.UnpackCaseID(row.Key)); other != nil && other.Contenders[0].ID == spelling {
				return other.ID, nil
			}
		}
	}
	return "", nil
}

// liftDismissal takes back the mark that keeps a dismissed case's message from running.
// If another case's dismissal made that mark, it returns that case.
func (s *WriteSet) liftDismissal(c *format.Case) (otherCase string) {
	if !NeedsID(c) {
		return ""
	}
	id := c.Contenders[0].ID
	row, under, _ := s.idRowOf(c)
	attempts := row.Attempts
	switch {
	case row.Dismissal != nil:
		attempts = row.Dismissal.Attempts
		under = row.Dismissal.Spelling
	case row.Verdict == rule.Dismissed: // format 1 did not keep the attempts
		attempts.MaybeApplied = c.Kind == format.KindFailed
	}
	for _, spelling := range s.ns.spellings(id, "") {
		if other := s.idRowAt(spelling); isSameDismissal(&other, &row) {
			s.put(format.MarkRef(spelling), nil)
		}
	}
	if !slices.Contains(attempts.OpenCases, c.ID) { // even past the limit, or settling the ID would not close it
		attempts.OpenCases = append(attempts.OpenCases, c.ID)
	}
	ref := format.MarkRef(cmp.Or(under, rule.CanonicalID(id)))
	s.putExpiring(ref, (&format.IDRow{Attempts: attempts}).Encode(), s.attemptsSince(&attempts))
	if row.CaseID == c.ID {
		return ""
	}
	return row.CaseID
}

// noteRunUnderNewID is for a case whose decision has taken effect, or may do so. If it is a reused case, and its ID was
// taken only by a dismissal, the message may be a mended copy of the dismissed one, which must then not run as well.
// It needs that ID's lock.
func (s *WriteSet) noteRunUnderNewID(reused *format.Case) {
	if reused.Kind != format.KindReused || !s.ns.Schema.Mode.RunsEveryID() {
		return
	}
	wasReopened := func(id string) bool {
		c := s.loadCase(id)
		return c != nil && slices.ContainsFunc(c.Events, func(e format.Event) bool { return e.Action == format.Reopen })
	}
	row, under, _ := s.idRowOf(reused)
	switch {
	case row.Dismissal != nil:
		row.Dismissal.RanIn = reused.ID
	case slices.ContainsFunc(row.Attempts.OpenCases, wasReopened):
		row = format.IDRow{Verdict: rule.Applied, SettledAt: s.clock(), Fingerprint: reused.Fingerprint, CaseID: reused.ID}
	default:
		return
	}
	s.putLastingMark(reused, under, &row)
}
