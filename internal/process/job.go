package process

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/task"
)

// Step is what a job needs next.
type Step uint8

const (
	// Done means that the job's result is in its task, and its rows are in the write set.
	Done Step = iota

	// NeedsCurrent asks for Consult, which calls Config.Current, and then Resume.
	NeedsCurrent

	// NeedsTieRule asks for Consult, which calls the tie rule, and then Resume.
	NeedsTieRule

	// NeedsHandler asks for CallHandler, and then Resume.
	NeedsHandler

	// RunAgain means that the job's bulk call failed as a whole. The executor commits
	// the write set and keeps the task, whose MaxBatch is now smaller.
	RunAgain
)

// Lease describes the lease that a job runs under. It is zero in a transaction.
type Lease struct {
	Token storage.Token

	// Inherited says that the last holder crashed with this message in hand.
	Inherited bool

	// Repairing says that the store has lost runs whose messages have yet to be read again.
	Repairing bool
}

// Job is one attempt at a task, under its locks. One goroutine at a time may use it.
// It can be dropped at any step, which leaves nothing in the write set but what Gate has written.
type Job struct {
	Task *task.Task

	// State is what the write set holds about the message.
	State state.MessageState

	processor *Processor
	rows      *state.WriteSet
	lease     Lease
	next      Step

	ruling    rule.Ruling
	restoring bool   // the handler is to be given again what it has had before
	handed    string // names what the handler is given, for the idempotency key
	calls     []*task.Call
	called    bool // a leased handler has been called, so its effect may exist

	// These are for mode Every: see event.go.
	event     eventStep
	eventOnly bool // the handler is not given the status
	isSplit   bool // one message is given twice, so that its event and its status have two idempotency keys
	forgotten bool // the event is from before its key was forgotten

	storeFirst bool // see MustStoreFirst

	// These are room for the usual single call.
	onlyCall     task.Call
	onlyCallList [1]*task.Call
}

// Start judges a task as far as that can be done without the user's code. A failure of
// the message is a result, which is stored. An error is the store's, and nothing may be stored.
func (j *Job) Start(p *Processor, t *task.Task, rows *state.WriteSet, lease Lease) error {
	*j = Job{Task: t, processor: p, rows: rows, lease: lease}
	t.Wrote = task.WroteNothing
	// A crashed holder's run is finished all the same.
	if t.FromCase != nil && !t.CaseIsElsewhere && !lease.Inherited && !rows.Stands(t.FromCase) {
		t.Outcome = task.Outcome{Message: t.Outcome.Message}
		t.Err = nil
		return nil
	}
	if t.Kind == task.Edit {
		t.Err = t.Edit.Apply(rows)
		return nil
	}
	t.Outcome = task.Outcome{Message: t.Outcome.Message}
	t.Err = nil
	rows.Trace = t.Entry.Trace

	decision := t.Entry.Decision
	if decision.HasCase() && !rows.IsDue(decision, lease.Inherited || t.Kind == task.Recovered) {
		return nil // another replica has run or tried it, or a message has overtaken it
	}
	if t.Waiting != nil && !j.hasBegun() && !rows.TakeTurn(t.Waiting.Name) {
		return nil // another replica has settled it, or an earlier message of its envelope must go first
	}
	if err := j.State.Load(rows, &t.Entry); err != nil {
		return err
	}
	return j.finishStep(j.checkMarkAndClock())
}

// hasBegun reports whether the job carries on with a run that must be finished, whatever has happened since.
func (j *Job) hasBegun() bool {
	tx := &j.Task.Tx
	return j.lease.Inherited || !tx.StartedMarker.IsZero() || tx.Failure != nil
}

// Next says what the job needs next.
func (j *Job) Next() Step { return j.next }

// NeedsCode reports whether the next step is a call of the user's code.
func (j *Job) NeedsCode() bool { return j.NeedsToConsult() || j.next == NeedsHandler }

// NeedsToConsult reports whether the next step is a call of the user's code that the ruling depends on.
func (j *Job) NeedsToConsult() bool { return j.next == NeedsCurrent || j.next == NeedsTieRule }

// Called reports whether a leased handler has been called, so that its effect may exist.
func (j *Job) Called() bool { return j.called }

// Resume goes on after a call of the user's code, which has succeeded if failure is nil.
// It also takes a failure in place of a call. Its error is as Start's.
func (j *Job) Resume(failure *task.Failure) error {
	step := j.next
	j.next = Done
	switch {
	case failure != nil:
		return j.finishStep(failure)
	case step == NeedsCurrent || step == NeedsTieRule:
		return j.finishStep(j.judge())
	}
	j.processor.breaker.succeeded()
	j.saveSuccess()
	return j.finishStep(nil)
}

// finishStep stores a step's error if that is the message's fault. If the job
// is then done, it moves on the case whose decision the job carried out, or ends its message's wait.
func (j *Job) finishStep(err error) error {
	if damage, ok := errors.AsType[*format.DamageError](err); ok {
		err = permanentFailure(damage)
	}
	if failure, ok := errors.AsType[*task.Failure](err); ok {
		j.saveFailure(failure)
	} else if err != nil {
		return err
	}
	if j.next != Done {
		return nil
	}
	t := j.Task
	t.Mark = j.State.MarkReceipt()
	j.advanceCase()
	if t.Waiting != nil && t.Err == nil {
		j.rows.RemoveWaiting(t.Waiting.Name)
	}
	return nil
}

func permanentFailure(err error) *task.Failure {
	return &task.Failure{Err: &task.PermanentError{Err: err}}
}

// checkMarkAndClock applies rows 2 to 4 of the rule, which need only the mark and the clock.
func (j *Job) checkMarkAndClock() error {
	t := j.Task
	decision := t.Entry.Decision
	if decision.OfRecord() && !decision.HasCase() && j.State.Known.Marked {
		return nil // an earlier holder of the request to reapply has done it
	}
	if damage := j.State.Damage(); damage != nil {
		return permanentFailure(damage)
	}
	if decision.ReleasesEvent() {
		return j.releaseEvent()
	}
	t.Entry.RanBefore = j.lease.Inherited || t.CommitRefused || j.State.RanBefore()

	verdict := j.screeningVerdict()
	if verdict != rule.Duplicate {
		// A row of the handler's own export says nothing new, and so leaves nothing to write.
		if known, err := j.State.RecognizeExportRow(); known != "" || err != nil {
			t.Outcome.Verdict = known
			return err
		}
	}
	j.event = j.chooseEventStep()
	switch {
	case j.isForgotten(verdict):
		if verdict == "" && j.event == runEvent {
			return j.runForgottenEvent()
		}
		t.Outcome.Verdict = rule.Stale
		j.State.SaveForgotten(nil, j.marksExpire())
		return nil
	case verdict == "" || decision.OfRecord():
	case verdict == rule.Duplicate:
		return j.answerDuplicate()
	default:
		j.setAside(verdict)
		return nil
	}

	j.allowForUnseenRun()
	if j.processor.cfg.Current != nil {
		j.next = NeedsCurrent
		return nil
	}
	return j.judge()
}

// screeningVerdict is empty for a message that goes on to be judged.
// It amends the rule for messages that are read again after a loss of data.
func (j *Job) screeningVerdict() rule.Verdict {
	cfg := &j.processor.cfg
	entry := &j.Task.Entry
	terms := j.Task.RereadTerms()
	if terms != nil {
		j.State.VoidMark(terms.MarksVoidBefore)
	}
	holdsEvents := cfg.Policy.Mode == rule.Every // whose records are judged after a loss, however old the message is
	verdict, ends := cfg.Policy.Screen(&entry.Message, &j.State.Known, cfg.Clock())
	if verdict != rule.Duplicate && j.State.RepeatsOtherReading(&cfg.Policy, verdict) {
		return rule.Duplicate
	}
	if ends && (verdict != rule.Expired || !holdsEvents) {
		return verdict
	}
	if entry.AnyTime {
		return ""
	}
	mayHaveRun := (terms != nil && terms.MayHaveRun) || (j.Task.Waiting != nil && j.Task.Waiting.MayHaveRun)
	if mayHaveRun && entry.Decision == nil {
		j.State.Attempts.MayHaveRun = true
		j.State.SaveAttempts() // so that a repeat of the message does not run either
	}
	switch {
	case !j.State.Attempts.MayHaveRun:
		return verdict
	case holdsEvents:
		return ""
	}
	return rule.Expired
}

// isForgotten reports whether the message is from before its key was forgotten, and
// so must be kept out of records, history and cases.
func (j *Job) isForgotten(screened rule.Verdict) bool {
	decision := j.Task.Entry.Decision
	if screened == rule.Duplicate || decision.OfRecord() {
		return false
	}
	isNewCommand := j.processor.cfg.Policy.Mode == rule.Once && screened == "" && decision == nil
	return !isNewCommand && j.State.Forgotten() // a command that has yet to run must still do so
}

func (j *Job) marksExpire() bool { return j.processor.cfg.Policy.Retention > 0 }

func (j *Job) answerDuplicate() (err error) {
	outcome := &j.Task.Outcome
	outcome.Verdict = rule.Duplicate
	outcome.First, outcome.Case = j.State.FirstVerdict()
	j.State.KeepWantedData()
	if j.Task.Submitter.Origin != task.FromCaller { // nobody would see the result
		return nil
	}
	outcome.Result, err = j.State.Result()
	if errors.Is(err, state.ErrDamagedResult) { // which must not be taken for an outage of the store
		j.Task.Err = j.processor.named(err)
		return nil
	}
	return err
}

// setAside opens the case of a message that is reused, future or expired.
func (j *Job) setAside(verdict rule.Verdict) {
	t := j.Task
	submitted := t.Entry.TimeAt(t.Entry.Position).Format(time.RFC3339)
	kind := format.KindExpired
	var reason string
	switch {
	case verdict == rule.Reused:
		kind = format.KindReused
		reason = j.State.FirstUse()
	case verdict == rule.Future:
		kind = format.KindFuture
		reason = fmt.Sprintf("its time, %s, is more than MaxSkew (%s) ahead of the consumer's clock",
			submitted, j.processor.cfg.Policy.MaxSkew)
	case j.State.Attempts.MayHaveRun:
		reason = j.whyItMayHaveRun()
	default:
		reason = fmt.Sprintf("its time, %s, is older than marks have been kept (see Retention), so it may already have run",
			submitted)
	}
	t.Outcome.Verdict = verdict
	t.Outcome.Reason = reason
	if t.Entry.Decision == nil { // otherwise its own case opens again
		t.Outcome.Case = j.State.SetAside(kind, reason)
	}
}

// judge applies rows 5 to 9 of the rule, or a decision. If no run is needed, it saves the verdict.
func (j *Job) judge() error {
	if err := j.makeRuling(); err != nil || j.next == NeedsTieRule {
		return err
	}
	if err := j.checkDataIsKept(); err != nil {
		return err
	}
	needsRun := j.ruling.Run || j.event == runEvent
	if !needsRun || j.processor.cfg.Code == nil {
		j.saveVerdict(nil)
		return nil
	}
	return j.planCalls()
}

func (j *Job) makeRuling() error {
	policy := &j.processor.cfg.Policy
	if !policy.Mode.KeepsRecords() {
		j.ruling = rule.Ruling{Verdict: rule.Applied, Run: true}
		return nil
	}

	entry := &j.Task.Entry
	j.State.Known.Record.Head.RestoreData(&entry.Contender)
	record := j.State.Known.Record
	ruling := &j.ruling
	reapplying := entry.Decision != nil && entry.Decision.Action == format.Reapply
	switch {
	case reapplying && entry.Decision.Reemits && j.lease.Token == 0 && !j.State.Reemits():
		// A transactional handler's data was restored with the records, so only what it has emitted can be wrong.
		*ruling = record.Unchanged(rule.Stale)
		return nil
	case reapplying:
		*ruling = record.Unchanged(rule.Stale)
		for i := range ruling.Groups {
			ruling.Groups[i].Run = true
		}
	case entry.Decision.OfRecord():
		*ruling = record.Decide(entry.Decision.FieldGroup, entry.Position, entry.Contender)
	default:
		if err := checkVersion(&record, entry); err != nil {
			return permanentFailure(err)
		}
		*ruling = policy.Judge(record, j.State.MessageToJudge(policy))
		if ruling.Swept {
			return nil
		}
		if j.Task.Submitter.Origin == task.FromLoader {
			j.Task.Outcome.SeqDisagrees = policy.SeqDisagrees(&record, &entry.Message)
		}
		if err := j.settleTies(); err != nil || j.next == NeedsTieRule {
			return err
		}
	}
	if len(ruling.Groups) > rule.MaxGroups {
		return permanentFailure(fmt.Errorf("the record would have more than the limit of %d fields or groups", rule.MaxGroups))
	}
	j.State.RunReinstated(ruling)

	// If the last run failed, the target may have its value all the same. It is
	// then given the value that stands, unless that is the target's own.
	hasValue := len(ruling.Groups) > 0 || (ruling.Head.Exists() && !ruling.Head.Standing().IsExisting())
	mayHaveLostGroups := j.runGroupsOfLostRun()
	mayHaveSettled := j.runTiesOfCrashedHolder()
	j.restoring = !ruling.Run && hasValue && (reapplying || mayHaveLostGroups || mayHaveSettled || j.State.TargetInDoubt())
	ruling.Run = ruling.Run || j.restoring
	return nil
}

// runGroupsOfLostRun is for a leased handler's message that comes again after a loss. Its lost run may
// have set groups that the record no longer knows, and that a delete has since covered without naming
// them to the target. So each group that it brings to the record is run, even if the message loses there.
func (j *Job) runGroupsOfLostRun() (hasAny bool) {
	mayHaveLostRun := j.lease.Repairing || j.Task.RereadTerms() != nil || (j.Task.Waiting != nil && j.Task.Waiting.PredatesLoss)
	if !mayHaveLostRun || j.lease.Token == 0 {
		return false
	}
	known := j.State.Known.Record.Groups
	for i := range j.ruling.Groups {
		group := &j.ruling.Groups[i]
		if !slices.ContainsFunc(known, func(g rule.Group) bool { return g.Name == group.Name }) {
			group.Run = true
			hasAny = true
		}
	}
	return hasAny
}

// saveSuccess writes the verdict of a message whose handler has succeeded, with what the run produced.
func (j *Job) saveSuccess() {
	j.Task.Wrote = j.extent()
	output := j.output()
	j.State.FillStamps(&j.processor.cfg.Policy, &j.ruling, output.Emitted)
	j.State.Emit(output.Emitted)
	j.saveVerdict(output.Result)
}

// extent is that of the ruling's run.
func (j *Job) extent() task.Extent {
	switch {
	case !j.ruling.Run || !j.processor.cfg.Policy.Mode.KeepsRecords():
		return task.WroteNothing
	case j.Task.RereadTerms() == nil || j.restoring:
		return task.WroteSome
	case len(j.ruling.Groups) == 0:
		return task.WroteRecord
	case j.State.SetsAllItMayHave(&j.ruling):
		return task.WroteOwnGroups
	}
	return task.WroteSome
}

func (j *Job) saveVerdict(result []byte) {
	outcome := &j.Task.Outcome
	switch {
	case j.event == holdEvent:
		j.saveHeldEvent()
		return
	case j.Task.Entry.Decision.ReleasesEvent():
		j.State.SaveReleased(&j.ruling, j.marksExpire())
	case j.forgotten:
		j.State.SaveForgotten(result, j.marksExpire())
	default:
		outcome.Case = j.State.Save(&j.ruling, result, j.marksExpire())
	}
	outcome.Verdict = j.ruling.Verdict
	outcome.Result = result
}
