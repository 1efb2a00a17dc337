package simulation

import (
	"fmt"
	"maps"
	"slices"

	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/rule"
)

// sight is a fault that has struck or a path that has been taken. A simulation that
// no longer came across one would go on passing, so the seeds together must see each.
type sight string

const (
	answeredFromReceipt sight = "a batch answered again from its receipt"
	supersededBatch     sight = "a batch that arrives after a later one"
	refusedCommit       sight = "a commit refused"
	inheritedMessage    sight = "a message inherited with its lease"
	renewedLease        sight = "a run longer than its lease, which is renewed"
	overlapPastLease    sight = "a run beside one that has lost its locks"
	repeatedEffect      sight = "a run that repeats an effect"
	lateEffect          sight = "an effect made after its key was taken over"
	skippedRepeat       sight = "an effect skipped for its idempotency key"
	fencedOff           sight = "an effect refused for its fencing token"
	repeatAfterExpiry   sight = "a message delivered after its mark has expired"
	publishedTwice      sight = "an emitted message published twice"
	sharedTransaction   sight = "several runs committed together"
	undoneToSavepoint   sight = "an effect undone to its savepoint"
	idleTransaction     sight = "a transaction ended for being idle"
	openTieCompared     sight = "an open tie compared with the reference"
	outdatedDecision    sight = "a decision refused because its case has changed"
	coalesced           sight = "a leased run committed together with the verdicts of older messages"
	decidedGroup        sight = "a tie in a group of fields resolved"

	overtakenCheckpoint   sight = "a checkpoint that another replica's has overtaken"
	checkpointOfProcess   sight = "a checkpoint that follows calls of Process"
	storeWentBack         sight = "a store that goes back in time"
	storeEmptied          sight = "a store that is emptied"
	inheritedDuringReread sight = "a message inherited while the stream is read again"
	lossDuringReread      sight = "a loss before an earlier one has been repaired"
	acknowledgedAfterLoss sight = "an acknowledgement of a message that has just been lost"
	lostEffectRepeated    sight = "an acknowledged message that takes effect again in a keyed target"
	lostCommandDecided    sight = "an acknowledged command that a reviewer has run again"
	refusedEmpty          sight = "a refusal of an empty store"
	refusedOnce           sight = "a refusal in mode Once"
	refusedDecisions      sight = "a refusal because decisions were lost"
	refusedGaps           sight = "a refusal because the stream lacks messages"
	refusedAfterRestart   sight = "a refusal that holds through a restart"
	reemitted             sight = "a record that emits again after a repair was lost"
	recovered             sight = "a loss that the operator accepts"
)

func faultAt(f fault, at step) sight { return sight(fmt.Sprint(f, " ", at)) }

// lateEffectOn is counted, but is too rare to be required of a short run.
func lateEffectOn(kind targetKind) sight {
	return sight(fmt.Sprintf("a late effect on top of a committed one, in a %s target", kind))
}

func rereadBy(s scenario) sight {
	return sight(fmt.Sprintf("the stream read again, in mode %s with transactional %v", rule.Mode(s.config.Mode), s.transactional))
}

func bulkCall(outcome string, transactional bool) sight {
	return sight(fmt.Sprintf("a bulk call of several messages that %s, with transactional %v", outcome, transactional))
}

func caseEnded(kind conflicts.Kind, state conflicts.State) sight {
	return sight(fmt.Sprintf("a case of kind %s that ends %s", kind, state))
}

func (w *world) noteCases(cases []conflicts.Case) {
	for _, c := range cases {
		if w.seen[caseEnded(c.Kind, c.State)] = true; c.FieldGroup != "" && c.State == conflicts.Resolved {
			w.seen[decidedGroup] = true
		}
	}
}

func requiredSights() []sight {
	sights := []sight{
		answeredFromReceipt, supersededBatch, refusedCommit, inheritedMessage, renewedLease, overlapPastLease, repeatedEffect,
		skippedRepeat, fencedOff, lateEffect, repeatAfterExpiry, publishedTwice, sharedTransaction, undoneToSavepoint,
		idleTransaction, openTieCompared, outdatedDecision, decidedGroup, coalesced,
		caseEnded(conflicts.Tie, conflicts.Superseded), caseEnded(conflicts.Failed, conflicts.Superseded),
		caseEnded(conflicts.Skew, conflicts.Resolved),
		overtakenCheckpoint, checkpointOfProcess, storeWentBack, storeEmptied, lossDuringReread, inheritedDuringReread, acknowledgedAfterLoss,
		lostEffectRepeated, lostCommandDecided, refusedEmpty, refusedOnce, refusedDecisions, refusedGaps, refusedAfterRestart, recovered,
	}
	for _, mode := range []handler.Mode{handler.Latest, handler.Once} {
		leased := scenario{config: handler.Config{Mode: mode}}
		transactional := scenario{config: leased.config, transactional: true}
		sights = append(sights, rereadBy(leased), rereadBy(transactional))
	}
	for _, outcome := range []string{"succeeds", "fails whole", "fails some of its messages"} {
		sights = append(sights, bulkCall(outcome, false), bulkCall(outcome, true))
	}
	for _, f := range slices.Sorted(maps.Keys(usualRates)) {
		sights = append(sights, sight(f))
	}
	sights = append(sights, sightsOfTieRule...)
	sights = append(sights, sightsOfEvery...)
	sights = append(sights, sightsOfUndo...)
	sights = append(sights, sightsOfWaiting...)
	sights = append(sights, sightsOfShards...)
	for _, at := range allSteps() {
		sights = append(sights, faultAt(crash, at), faultAt(pause, at))
	}
	for _, kind := range []conflicts.Kind{conflicts.Tie, conflicts.Uncertain, conflicts.Failed, conflicts.Invalid, conflicts.Reused, conflicts.Future, conflicts.Expired} {
		sights = append(sights, caseEnded(kind, conflicts.Resolved), caseEnded(kind, conflicts.Dismissed))
	}
	return append(sights, sightsByVersion...)
}
