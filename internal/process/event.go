package process

import (
	"bytes"
	"slices"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/task"
)

// In mode Every a message has two effects. Its event is its own run, which happens once. The status is
// what stands in its record, and is given to the handler exactly when mode Latest would give it.
// They share one call if the message itself is what stands. Otherwise the event's call comes first.

// eventStep is what a job does about its message's event.
type eventStep uint8

const (
	noEvent  eventStep = iota // the mode is not Every, or the job is only about the record
	runEvent                  // beside any status

	// holdEvent leaves the event to a reviewer, since it may have run before a loss of data.
	// The record is judged all the same, or an older message could overwrite the status.
	holdEvent
)

const lostVerdictReason = "the store has lost what became of it, so it may already have run"

func (j *Job) whyItMayHaveRun() string {
	if w := j.Task.Waiting; w != nil && w.OwnerHasGone {
		return "the replicas that were to retry it have gone; it has not succeeded, unless the store has lost data since"
	}
	return lostVerdictReason
}

func (j *Job) chooseEventStep() eventStep {
	decision := j.Task.Entry.Decision
	switch {
	case j.processor.cfg.Policy.Mode != rule.Every || !j.State.IsNewID():
		return noEvent
	case j.State.Attempts.MayHaveRun && (decision == nil || decision.Action != format.Apply):
		return holdEvent
	}
	return runEvent
}

// allowForUnseenRun is for a leased handler's message that its broker has delivered before, and of which the store
// shows no run. The store may have lost one, under whose key a target would now skip the status.
// That holds too if a replica took such a delivery, and crashed before it had stored anything.
func (j *Job) allowForUnseenRun() {
	attempts := &j.State.Attempts
	isExplained := attempts.MaybeApplied || attempts.StatusApart
	if j.event == runEvent && j.lease.Token != 0 && !isExplained && j.Task.Entry.Redelivered {
		attempts.StatusApart = true
		j.State.SaveAttempts()
		j.storeFirst = true
	}
}

// MustStoreFirst reports whether the write set must be stored before the user's code runs,
// so that a recovery after a crash makes the same calls.
func (j *Job) MustStoreFirst() bool { return j.storeFirst }

// runForgottenEvent runs an event from before its key was forgotten. The record must not learn of it.
func (j *Job) runForgottenEvent() error {
	j.forgotten = true
	j.ruling = j.State.Known.Record.Unchanged(rule.Stale)
	return j.planCalls()
}

// releaseEvent runs an event that was held. Its record has had the message already.
func (j *Job) releaseEvent() error {
	j.event = runEvent
	j.ruling = j.State.Known.Record.Unchanged(rule.Applied)
	return j.planCalls()
}

// planCalls works out the calls of the handler that the ruling and the event need, and what each is for.
func (j *Job) planCalls() error {
	j.eventOnly = !j.ruling.Run
	if j.ruling.Run {
		if err := j.prepareCalls(); err != nil {
			return err
		}
		j.describeCalls()
	}
	if j.event == runEvent {
		if err := j.addEvent(); err != nil {
			return err
		}
	}
	for i, call := range j.calls {
		call.HasNext = i+1 < len(j.calls)
	}
	j.next = NeedsHandler
	return nil
}

// describeCalls says what the calls that the ruling needs are for.
func (j *Job) describeCalls() {
	mode := j.processor.cfg.Policy.Mode
	isNew := mode != rule.Every && !j.restoring && j.State.IsNewID()
	for _, call := range j.calls {
		call.IsLatest = mode.KeepsRecords()
		call.IsNew = isNew && call.Message.ID == j.Task.Entry.ID
	}
}

// addEvent has the status's call carry the event too, or else gives the event a call of its own.
func (j *Job) addEvent() error {
	t := j.Task
	standsItself := j.ruling.Run && len(j.ruling.Groups) == 0 && isOwnMessage(j.ruling.Head.Standing(), t)
	j.isSplit = standsItself && !j.restoring && j.lease.Token != 0 && j.State.StatusNeedsOwnKey()
	if standsItself && !j.restoring && !j.isSplit {
		j.calls[0].IsNew = true
		return nil
	}

	// Should this attempt fail, a target may know the event's key without having had the status under it.
	j.State.Attempts.StatusApart = true
	event := &task.Call{Message: t.Entry.BusMessage(), IsNew: true}
	if !standsItself { // otherwise the other call has it
		event.Decoded = t.Decoded
	}
	j.calls = append([]*task.Call{event}, j.calls...)
	return j.decodeCalls()
}

// countUncertainRun records a run that may have taken effect, unless it cannot have touched the status.
func (j *Job) countUncertainRun() {
	if !j.eventOnly {
		j.State.CountUncertainRun()
	}
}

// output puts together what the job's calls have produced.
func (j *Job) output() (output task.Output) {
	for _, call := range j.calls {
		if j.restoring && call.IsLatest && !j.State.Reemits() {
			continue // that content's own run has emitted already
		}
		earlier := output.Emitted
		for _, emitted := range call.Output.Emitted {
			// A message that is split over two calls emits what it would have in one.
			if j.isSplit && slices.ContainsFunc(earlier, func(e state.Emitted) bool { return isSameEmission(&e, &emitted) }) {
				continue
			}
			emitted.OfEventAlone = j.event == runEvent && !call.IsLatest && !j.isSplit
			output.Emitted = append(output.Emitted, emitted)
		}
		eventHasResult := j.event == runEvent && output.Result != nil
		if call.Output.Result != nil && !eventHasResult {
			output.Result = call.Output.Result
		}
	}
	return output
}

func isSameEmission(a, b *state.Emitted) bool {
	sameStamps := a.Message.ID == b.Message.ID && a.Message.Key == b.Message.Key && a.Message.Type == b.Message.Type
	return a.Subject == b.Subject && sameStamps && bytes.Equal(a.Message.Data, b.Message.Data)
}

// saveHeldEvent settles the message, and opens a case for its event.
func (j *Job) saveHeldEvent() {
	reason := j.whyItMayHaveRun()
	outcome := &j.Task.Outcome
	outcome.Verdict = rule.Expired
	outcome.Case = j.State.SaveHeld(&j.ruling, reason+"; its record is up to date whatever is decided", j.marksExpire())
	if j.Task.Entry.Decision == nil { // otherwise it retried the status, and a reason would open its case again
		outcome.Reason = reason
	}
}
