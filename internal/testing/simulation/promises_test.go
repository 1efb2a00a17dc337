package simulation

import (
	"encoding/json"
	"slices"
	"strconv"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/internal/rule"
)

// All here needs the world's mutex. Promise 2 is in reference_test.go, and what is
// checked of promises 3 to 5 while handlers run is in runs_test.go.

type promise string

const (
	promiseStored      promise = "promise 1"
	promiseAnyOrder    promise = "promise 2"
	promiseExclusion   promise = "promise 3"
	promiseExactlyOnce promise = "promise 4"
	promiseLeased      promise = "promise 5"
	promisePublished   promise = "promise 6"

	stuck           promise = "progress"
	leftRunning     promise = "clean shutdown"
	unexpectedError promise = "no error"
	falseAlarm      promise = "no false alarm"
	refusalIgnored  promise = "a refusal holds"
)

func (w *world) promiseOfEffects() promise {
	if w.scenario.transactional {
		return promiseExactlyOnce
	}
	return promiseLeased
}

func (w *world) checkAcknowledgement(d *delivery) {
	w.must(w.openLedger())
	if w.mark(d.id).Verdict == rule.Applied {
		w.acknowledged[d.id] = true
	}
	if verdict := w.mark(d.id).Verdict; verdict != "" && verdict != rule.Dismissed {
		w.acknowledgedEvents[d.id] = true
	}
	for _, r := range w.commits {
		r.acknowledged = r.acknowledged || r.id() == d.id && r.message.Key == d.key && r.grant != nil && r.grant.entry.Decision == nil
	}
	w.noteAcknowledgedBesideOutage(d)
	switch {
	case w.isSettled(d.id, d.key):
	case w.isDiverted(d.id, d.key):
		w.seen[diverted] = true
	case w.isWaiting(d.id, d.key):
		w.noteAcknowledgedWhileWaiting()
	case w.losses.settledAt[settlement{d.id, d.key}].After(d.delivered): // checkSettled sees that it comes back
		w.seen[acknowledgedAfterLoss] = true
	default:
		w.violate(promiseStored, "%s is acknowledged, and has no mark, no case and no place among those that wait", d.id)
	}
}

// checkSettled is for when every message has been acknowledged.
func (w *world) checkSettled() {
	for _, m := range w.workload.messages {
		if !w.isSettled(m.ID, m.Key) {
			w.violate(promiseStored, "%s was acknowledged, and ends with neither a mark nor a case", m.ID)
		}
	}
}

func (w *world) isSettled(id, key string) bool {
	isVerdict := func(c conflicts.Case) bool {
		return c.Kind != conflicts.Tie && c.Kind != conflicts.Uncertain && c.Key == key
	}
	return w.mark(id).Verdict != "" || w.swept[id] || slices.ContainsFunc(w.cases(conflicts.Filter{Search: id}), isVerdict)
}

// checkOutcome is for when all is at rest.
func (w *world) checkOutcome() {
	cases := w.cases(conflicts.Filter{})
	w.noteCases(cases)
	w.checkSettled()
	w.checkUncertainCases(cases)
	w.checkAnnouncements(cases)
	w.checkEmissions()
	w.checkUndoing(cases)
	if w.scenario.once() {
		w.checkCommands(cases)
		return
	}
	if w.scenario.every() {
		w.checkEvents(cases)
	}
	w.checkRecords(cases)
	for _, key := range w.workload.keys() {
		if !w.leftToAPerson(key) {
			w.checkTarget(key, func(writer *run) bool {
				diedLate := w.mayBeLate(writer) && writer.process.isDead() && !w.hasUncertainCase(writer, cases)
				return diedLate || w.isBeyondRepair(writer) || w.hasLeftNoTrace(writer)
			})
		}
	}
	for i, r := range w.commits {
		same := func(first *run) bool { return first.message.IdempotencyKey == r.message.IdempotencyKey }
		if r.tx != nil && !w.workload.isShared(r.id()) && slices.ContainsFunc(w.commits[:i], same) {
			w.violate(promiseExactlyOnce, "%s commits the same effect as an earlier run", r)
		}
	}
}

// checkTarget compares a record with the target's. What some runs have written may be excused.
func (w *world) checkTarget(key string, excused func(writer *run) bool) {
	var record fields
	if heads := w.heads(key); len(heads) > 0 {
		record = decodeFields(heads[0].Messages[heads[0].Stands].Data)
	}
	for _, field := range allFields {
		cell := w.target.cells[cellName{key, field}]
		if cell.value != record[field] && (cell.writer == nil || !excused(cell.writer)) {
			w.violate(w.promiseOfEffects(), "the target has %s for %s, and the head has %s", w.target.record(key), key, record)
		}
	}
}

// isBeyondRepair reports whether the store has lost a run that no message will bring back: it was for
// a decision, or the reviewer has since dismissed its message.
func (w *world) isBeyondRepair(r *run) bool {
	forDecision := r.grant != nil && r.grant.entry.Decision != nil
	if r.tx != nil { // a transaction does not show what it is for
		forDecision = w.decidedKeys[r.message.Key]
	}
	return r.isForgotten() && (forDecision || w.mark(r.id()).Verdict == rule.Dismissed)
}

// hasLeftNoTrace is for the loss that docs/lost-data.md says cannot be noticed: no checkpoint went with
// the run, its replica has died, and the store has gone back more than once.
func (w *world) hasLeftNoTrace(r *run) bool {
	return r.lostUnnoticed && r.isForgotten() && r.process.isDead() && w.losses.count > 1
}

// leftToAPerson reports whether the reviewer has dismissed a message that may
// have taken effect since the last committed run on a key.
func (w *world) leftToAPerson(key string) bool {
	for _, g := range w.leases.granted {
		if g.entry == nil || g.entry.Key != key || g.run == nil && g.released || w.mark(g.entry.ID).Verdict != rule.Dismissed {
			continue
		}
		if !slices.ContainsFunc(w.commits, func(r *run) bool { return r.message.Key == key && r.grant.token >= g.token }) {
			return true
		}
	}
	return false
}

// checkCommands counts the effects of each message in mode Once.
func (w *world) checkCommands(cases []conflicts.Case) {
	for _, m := range w.workload.messages {
		if m.sharesID {
			continue
		}
		least, most, commits, edits := 1, 1, 0, w.editsThatRan(m.ID)
		for _, c := range cases {
			switch {
			case c.Contenders[0].ID != m.ID || c.Kind == conflicts.Uncertain:
			case c.State == conflicts.Dismissed:
				least = 0
			case c.Kind == conflicts.Expired: // the reviewer has applied it, at the risk that it had run
				most++
			}
		}
		for _, r := range w.commits {
			if r.message.ID == m.ID {
				commits++
			}
		}
		if commits < least || commits > most {
			w.violate(w.promiseOfEffects(), "%s has %d committed runs", m.ID, commits)
		}
		if effects := w.target.executed[m.ID]; effects < least || effects > max(edits, 1) && w.target.kind == keyedTarget {
			w.violate(w.promiseOfEffects(), "%s has taken effect %d times", m.ID, effects)
		}
	}
}

// editsThatRan counts the reviewer's edits of a message that a leased handler has run. Each has an idempotency key of its own.
func (w *world) editsThatRan(id string) int {
	edits := map[string]bool{}
	for _, r := range w.runs {
		if r.message.ID == id && r.grant != nil && r.grant.entry.Decision != nil && r.grant.entry.Decision.Edited {
			edits[r.grant.entry.Decision.EditName()] = true
		}
	}
	return len(edits)
}

func (w *world) uncertainCaseID(r *run) string {
	return w.ledger.UncertainCase(r.grant.entry, r.grant.token, "").ID
}

func (w *world) hasUncertainCase(r *run, cases []conflicts.Case) bool {
	id := w.uncertainCaseID(r)
	return slices.ContainsFunc(cases, func(c conflicts.Case) bool { return c.ID == id })
}

// runInDoubt returns the last run that an uncertain case is about, or nil.
func (w *world) runInDoubt(caseID string) *run {
	for _, r := range slices.Backward(w.runs) {
		if r.grant != nil && w.uncertainCaseID(r) == caseID {
			return r
		}
	}
	return nil
}

// hasFailedRepair reports whether reapplying a record after a loss has failed. That opens an uncertain case too.
func (w *world) hasFailedRepair(key string) bool {
	for _, g := range w.leases.granted {
		isRepair := g.entry != nil && g.entry.Decision.OfRecord() && !g.entry.Decision.HasCase()
		if isRepair && g.entry.Key == key && (g.run == nil || !g.run.wasCommitted) {
			return true
		}
	}
	isFailedRepairInTx := func(r *run) bool { return r.message.Key == key && !r.isForItsID() && !r.wasCommitted }
	return w.losses.count > 0 && slices.ContainsFunc(w.runs, isFailedRepairInTx)
}

func (w *world) checkUncertainCases(cases []conflicts.Case) {
	for _, c := range cases {
		if c.Kind != conflicts.Uncertain || w.hasFailedRepair(c.Key) {
			continue
		}
		if r := w.runInDoubt(c.ID); r == nil || r.grant.released {
			w.violate(promiseLeased, "uncertain case %.8s is about no refused commit, but %v", c.ID, r)
		}
	}
	for _, r := range w.runs {
		// In mode Latest the record is reapplied instead, which checkTarget sees.
		lostTakeover := r.lateBeforeLoss || r.wasCommitted && w.losses.count > 0
		if w.scenario.once() && r.late && !lostTakeover && !r.process.isDead() && !w.hasUncertainCase(r, cases) {
			w.violate(promiseLeased, "%s took effect after its key had been taken over, and has no uncertain case", r)
		}
	}
}

type opening struct {
	caseID   string
	revision int
}

func (w *world) checkAnnouncements(cases []conflicts.Case) {
	announced := map[opening]bool{}
	for _, e := range w.broker.Sent(bus.AnomaliesSubjectPrefix + ".>") {
		var a bus.Announcement
		w.must(json.Unmarshal(e.Body, &a))
		announced[opening{a.Case, a.Revision}] = true
	}
	for _, c := range cases {
		// The case of a late run starts out decided, and is first announced if that fails.
		bornDecided := slices.ContainsFunc(c.Trail, func(e conflicts.Event) bool { return e.Revision == 1 && e.What == string(conflicts.Reapply) })
		for _, e := range c.Trail {
			if !opens(e) && (e.What != "opened" || bornDecided) {
				continue
			}
			if !announced[opening{c.ID, e.Revision}] {
				w.violate(promisePublished, "%s case %.8s was %s at revision %d, and never announced", c.Kind, c.ID, e.What, e.Revision)
			}
			delete(announced, opening{c.ID, e.Revision})
		}
	}
	for o := range announced {
		if !w.losses.openings[o] {
			w.violate(promisePublished, "case %.8s was announced at revision %d, which the store does not have", o.caseID, o.revision)
		}
	}
}

// checkEmissions relies on each run's emitting its own number.
func (w *world) checkEmissions() {
	var published []*run // by first appearance
	for _, e := range w.broker.Sent(receiptsSubject) {
		number, err := strconv.Atoi(string(e.Body))
		w.must(err)
		if r := w.runs[number]; slices.Contains(published, r) {
			w.seen[publishedTwice] = true
		} else if published = append(published, r); !r.wasCommitted {
			w.violate(promisePublished, "what %s emitted was published, though it was not committed", r)
		}
	}
	lastOfKey := map[string]int{}
	for _, r := range w.commits {
		// A leased run with another verdict, or for a decision on a record, may only have restored the target, and then emits nothing.
		mustPublish := r.tx != nil || r.verdict == rule.Applied && !r.grant.entry.Decision.OfRecord()
		switch at, key := slices.Index(published, r), r.message.Key; {
		case at < 0 && mustPublish:
			w.violate(promisePublished, "what %s emitted was never published", r)
		case at >= 0 && key != "" && at < lastOfKey[key]:
			w.violate(promisePublished, "what %s emitted was published before that of an earlier run on its key", r)
		case at >= 0:
			lastOfKey[key] = at
		}
	}
}
