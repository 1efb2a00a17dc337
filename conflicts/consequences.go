package conflicts

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
)

// This file puts into words what a dry run has shown. It decides nothing.

func (f *forecast) say(text string, args ...any) {
	f.consequences = append(f.consequences, Consequence{Text: fmt.Sprintf(text, args...)})
}

func (f *forecast) warn(text string, args ...any) {
	f.consequences = append(f.consequences, Consequence{Text: fmt.Sprintf(text, args...), Warning: true})
}

func (f *forecast) explain() {
	switch action := f.decision.Action; action {
	case Dismiss:
		f.explainDismissal()
	case Ask:
		f.say("Each source is asked to double-check its value. The case stays open, and the record is unchanged.")
	case Reopen, Withdraw:
		f.say("The case will be open again. Nothing will run, and no record will change.")
		if action == Reopen && state.NeedsID(f.c.Case) {
			f.say("The ID %s will no longer count as handled, so the message can run if it is sent again.",
				redact.Quote(f.c.Contenders[0].ID))
		}
	default:
		f.explainOutcome()
		if kept := f.decision.kept; len(kept) > 0 {
			f.say("This keeps the %s of the decision that failed.", listText(kept))
		}
		f.explainKey()
		f.explainTime()
		f.explainData()
		f.explainOtherCases()
		f.explainLimits()
	}
}

func (f *forecast) explainDismissal() {
	if f.c.Kind == format.KindTie {
		f.say("The case will be closed, and the record keeps its current value.")
		return
	}
	f.say("The case will be closed, and nothing will run.")
	if f.c.HasID && f.c.Kind != format.KindReused && f.c.Kind != format.KindDeleted { // whose IDs are marked already
		f.say("The ID %s will count as handled, so the message will not run if it is sent again.",
			redact.Quote(f.c.Contenders[0].ID))
	}
}

func (f *forecast) explainOutcome() {
	switch f.outcome() {
	case "":
		f.say("Only the handler's own program can tell what will come of this, so it cannot be shown in advance.")
	case OutcomeApplied:
		f.explainApplied()
	case OutcomeAgreed:
		f.say("The record has this value already, so it will not change.")
	case OutcomeLate:
		f.say("The event will run. The record has a later update, and keeps its current value.")
	case OutcomeSkipped:
		f.say("The message is now one that the handler ignores. Nothing will run, and the case will be closed.")
	case OutcomeStale:
		f.warn("The message is stale%s. It will not be applied, and the case will be closed.", f.whyStale())
	case OutcomeDuplicate:
		f.warn("The message's ID has been handled already. Nothing will run, and the case will be closed.")
	case OutcomeTie:
		f.warn("The record has another value with the same %s, so the message will tie with that.", f.orderName())
	case OutcomePartial:
		f.warn("Only a part will be applied: %s.", f.lastEvent())
	case OutcomeFailed:
		f.warn("This will fail, and the case will be open again: %s.", strings.TrimSuffix(f.run.Case.Decision.Failure, "."))
	case OutcomeCancelled:
		f.warn("This will not be carried out: %s.", f.lastEvent())
	}
}

func (f *forecast) lastEvent() string {
	events := f.run.Case.Events
	return events[len(events)-1].Detail
}

func (f *forecast) orderName() string {
	if f.policy.ByVersion {
		return "version"
	}
	return "time"
}

func (f *forecast) whyStale() string {
	switch record := f.run.Before; {
	case record == nil:
		return ""
	case record.Deleted:
		return ", since the record has been deleted"
	case f.policy.ByVersion:
		return ", since the record is at version " + format.Clip(record.Version.String(), 80)
	default:
		return ", since the record has an update of " + timeText(record.Time)
	}
}

func (f *forecast) explainApplied() {
	before, after := f.run.Before, f.run.After
	switch {
	case f.c.Kind == format.KindUndeliverable:
		f.say("The message will be sent again, on the subject %s.", redact.Quote(f.c.Subject))
	case f.decision.Action == Reapply:
		f.say("The handler will be given the record's current value again.")
	case f.run.IsSplit:
		f.say("Each message will be handled as if it had just arrived: %s.", f.lastEvent())
	case f.policy.Mode == rule.Once:
		f.say("The command %s will run.", redact.Quote(f.run.Messages[0].ID))
	case !f.changes() && f.c.Kind == format.KindTie:
		f.say("The record keeps its current value.")
	case !f.changes():
		f.say("The message will be applied, and the record's value will stay the same.")
	case after.Deleted && f.policy.FinalDeletes && f.c.FieldGroup == "":
		f.warn("The record will be deleted. Deletes are final, so each later update will need a reviewer.")
	case after.Deleted:
		f.say("The record will be deleted.")
	case before == nil:
		f.say("The record will be created.")
	case before.Deleted:
		f.say("The record is deleted now, and will be brought back.")
	case f.lacksCurrentData():
		f.say("The record will change.")
	default:
		f.say("The record will change%s.", f.changedFields())
	}
	if f.c.Kind == format.KindTie && f.changes() && f.lacksCurrentData() {
		f.warn("Only a digest of the record's current value is kept, so the tie may not be able to go back to that.")
	}

	switch {
	case f.c.Kind == format.KindExpired:
		f.warn("Lastword cannot tell whether this message has run before. If it has, it will run twice.")
	case f.c.Kind == format.KindSwept:
		f.warn("The record may have had a later update, or a delete, before it was swept. If so, this undoes that.")
	case f.c.Kind == format.KindReused && f.policy.Mode.RunsEveryID():
		f.warn("It will run beside the message that has its old ID. If both mean the same, that is done twice.")
	}
}

// lacksCurrentData reports whether the record has a value, of which only a digest is kept.
func (f *forecast) lacksCurrentData() bool {
	before := f.run.Before
	return f.policy.DigestOnly && before != nil && !before.Deleted && len(before.Data) == 0
}

// explainKey is about an edit that sends the message to another record than its own.
func (f *forecast) explainKey() {
	from, to := f.c.Key, f.run.Key
	if from == to || to == "" || !f.policy.Mode.KeepsRecords() {
		return
	}
	text := "The message goes to the record " + redact.Quote(to)
	if from != "" {
		text += ", and not to " + redact.Quote(from)
	}
	if before := f.run.Before; before != nil && !before.Deleted && f.changes() {
		f.warn("%s. That record exists already, and this overwrites it.", text)
	} else {
		f.say("%s.", text)
	}
}

// explainTime is about a time that is ahead, which the record's real updates cannot beat.
func (f *forecast) explainTime() {
	if !f.policy.Mode.KeepsRecords() || f.policy.ByVersion {
		return
	}
	var latest time.Time
	if f.decision.isFuture {
		latest = f.decision.Time // whether or not the result is known
	}
	if outcome := f.outcome(); outcome != OutcomeFailed && outcome != OutcomeStale && outcome != OutcomeDuplicate {
		for i := range f.run.Messages {
			latest = format.Later(latest, f.run.Messages[i].Time)
		}
	}
	if ahead := latest.Sub(f.now); ahead > rule.SkewTolerance {
		f.warn("The time %s is %s ahead. Until then, each real update of this record will be stale, and open a skew case. "+
			"Applying one of those puts the record right.", timeText(latest), roughly(ahead))
	}
}

func roughly(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d >= 2*365*day:
		return fmt.Sprintf("%d years", d/(365*day))
	case d >= 2*day:
		return fmt.Sprintf("%d days", d/day)
	case d >= 2*time.Hour:
		return fmt.Sprintf("%d hours", d/time.Hour)
	case d >= 2*time.Minute:
		return fmt.Sprintf("%d minutes", d/time.Minute)
	}
	return fmt.Sprintf("%d seconds", d/time.Second)
}

func (f *forecast) explainOtherCases() {
	var kinds []string
	for _, c := range f.opened {
		if !slices.Contains(kinds, string(c.Kind)) {
			kinds = append(kinds, string(c.Kind))
		}
	}
	switch {
	case len(f.opened) == 1:
		f.warn("This will open another case, of the kind %s.", kinds[0])
	case len(f.opened) > 1:
		f.warn("This will open %d other cases: %s.", len(f.opened), listText(kinds))
	}
}

// explainLimits names the handler's code that could change the verdict, and that a dry run cannot call.
func (f *forecast) explainLimits() {
	if f.policy.HasTieRule && f.outcome() == OutcomeTie {
		f.say("The handler's tie rule may settle that tie.")
	}
	if f.policy.HasCurrent && f.run.After != nil {
		f.say("If the service's own database has a later row, that wins instead.")
	}
}
