package conflicts

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/state"
)

// BulkPreview is what a bulk decision would do if it were taken now.
type BulkPreview struct {
	// Decision is the one that was given, with an ID and SeenAt. Pass it to
	// [Queue.DecideAll], which then leaves alone any case that has opened or changed since.
	Decision BulkDecision

	// Kinds counts the cases that it would act on. Handlers has their handlers, and Examples the first ten.
	Kinds    Counts
	Handlers []string
	Examples []Summary

	// Skipped counts the other cases by the reason. One that is busy when its turn comes is skipped too.
	Skipped []Tally

	// Consequences say what follows, if there are cases to act on.
	Consequences []Consequence

	// Ahead is how many messages are still dated in the future. They are skipped without ConfirmFuture.
	Ahead int

	// Sources is for Pick, which need not have a Source to be previewed. It has how many ties each source would settle.
	Sources map[string]int
}

// Tally is a number of cases, with a phrase that says what is true of them.
type Tally struct {
	Count int
	Text  string

	// Warning is set if a decision has not done what was asked for them.
	Warning bool
}

// PreviewAll says what [Queue.DecideAll] would do, and to how many cases. It stores nothing.
func (q *Queue) PreviewAll(ctx context.Context, f Filter, b BulkDecision) (BulkPreview, error) {
	plan, err := q.planBulk(ctx, f, b)
	if err != nil {
		return BulkPreview{}, err
	}
	s := survey{plan: plan, skipped: map[string]int{}}
	s.BulkPreview = BulkPreview{Decision: plan.BulkDecision, Kinds: Counts{}, Sources: map[string]int{}}
	missing := len(f.ids())
	for batch, err := range plan.batches(ctx, "", batchSize) {
		if err == nil {
			missing -= len(batch)
			err = s.addBatch(ctx, batch)
		}
		if err != nil {
			return BulkPreview{}, err
		}
	}
	if missing > 0 {
		s.skipped[skipMissing] = missing
	}

	for _, reason := range slices.Sorted(maps.Keys(s.skipped)) {
		s.Skipped = append(s.Skipped, Tally{Count: s.skipped[reason], Text: reason})
	}
	slices.Sort(s.Handlers)
	if s.Kinds.Total() > 0 {
		s.Consequences = s.consequences()
	}
	return s.BulkPreview, nil
}

// survey builds a BulkPreview.
type survey struct {
	BulkPreview
	plan    *bulkPlan
	skipped map[string]int // by reason

	furthest         time.Time // of the messages that are still ahead
	changes, deletes int       // how many picks change the current value, and how many of those to a delete
}

func (s *survey) addBatch(ctx context.Context, batch []listed) error {
	batch = slices.DeleteFunc(batch, func(c listed) bool { return s.plan.hasActedOn(c.Case) })
	skips := make([]string, len(batch))
	for i, c := range batch {
		_, skips[i] = s.plan.decisionFor(c)
	}
	if s.plan.Action.undoes() {
		if err := s.checkUndo(ctx, batch, skips); err != nil {
			return err
		}
	}
	for i, c := range batch {
		s.add(c, skips[i])
	}
	return nil
}

// checkUndo adds to skips the cases whose records or IDs rule out the action.
func (s *survey) checkUndo(ctx context.Context, batch []listed, skips []string) error {
	return inParallel(ctx, batch, func(i int) error {
		if skips[i] != "" {
			return nil
		}
		err := batch[i].namespace.CheckUndo(ctx, batch[i].Case, format.Action(s.plan.Action))
		if _, refused := errors.AsType[state.UndoError](err); refused {
			skips[i] = skipCannotUndo
			return nil
		}
		return err
	})
}

func (s *survey) add(c listed, skip string) {
	const maxExamples = 10
	suits := s.plan.whyNotFor(c.Case) == ""
	if suits && s.plan.Action == Pick {
		s.addTie(c.Case)
	}
	if suits && s.plan.isAhead(c) {
		s.Ahead++
		s.furthest = format.Later(s.furthest, timeToApply(c.Case))
	}
	if skip != "" {
		s.skipped[skip]++
		return
	}
	s.Kinds[Kind(c.Kind)]++
	if !slices.Contains(s.Handlers, c.namespace.Name) {
		s.Handlers = append(s.Handlers, c.namespace.Name)
	}
	if len(s.Examples) < maxExamples {
		s.Examples = append(s.Examples, summaryOf(c.namespace.Name, c.Case))
	}
}

func (s *survey) addTie(tie *format.Case) {
	for i := range tie.Contenders {
		c := &tie.Contenders[i]
		if first, _ := contenderFrom(tie, c.Source); first != c {
			continue
		}
		s.Sources[c.Source]++
		if c.Source == s.plan.Source && c.Content != tie.Contenders[tie.Stands].Content {
			s.changes++
			if c.Deleted {
				s.deletes++
			}
		}
	}
}

var bulkConsequences = map[Action][]Consequence{
	Retry: {{Text: "Each message runs again, with any edits from its last retry. " +
		"One that fails again comes back to the queue, and one that a newer update has overtaken changes nothing."}},
	Dismiss: {
		{Text: "Nothing runs. The messages will not be applied, even if they are sent again, " +
			"and a tie's record keeps its current value."},
		{Text: "The cases can be reopened afterwards, all at once."},
	},
	Reopen: {{Text: "The cases are open again, to be decided afresh. Nothing runs, and no record changes."}},
	Withdraw: {{Text: "The decisions will not run, and the cases are open again. " +
		"One that a consumer has begun by then is not withdrawn."}},
}

var applyConsequences = map[Kind][]Consequence{
	Skew: {{Text: "Each record is taken back from the fast clock's time, " +
		"and ends with the update that was really made last."}},
	Future: {{Text: "Each message runs with the time that it has, and beats every update with an earlier time."}},
	Deleted: {{Warning: true, Text: "Each deleted record comes back, " +
		"with only the data of its updates since the delete."}},
	Swept: {{Warning: true, Text: "Each message runs, although its record may have had a later update, or a delete, " +
		"before it was swept. Any such is undone."}},
	Reused: {{Warning: true, Text: "Each message runs under a new ID, besides the message that owns its ID. " +
		"If it was only a corrected copy of that one, a command such as a payment is carried out twice."}},
	Expired: {{Warning: true, Text: "Each command or event runs, although Lastword cannot tell whether it has run before. " +
		"Any that has is carried out twice, unless the service goes by its idempotency key."}},
}

func (s *survey) consequences() []Consequence {
	switch s.plan.Action {
	case Pick:
		return s.pickConsequences()
	case Apply:
		list := slices.Clone(applyConsequences[s.Examples[0].Kind])
		if s.Ahead > 0 && s.plan.ConfirmFuture {
			list = append(list, Consequence{Warning: true, Text: fmt.Sprintf(
				"The time is still ahead in %d of them, as far as %s. Until its time comes, "+
					"real updates to each such record lose, and are not applied.",
				s.Ahead, s.furthest.UTC().Format(time.RFC3339))})
		}
		return list
	}
	return slices.Clone(bulkConsequences[s.plan.Action])
}

func (s *survey) pickConsequences() []Consequence {
	list := []Consequence{{Text: fmt.Sprintf(
		"Each tie is settled with the value from %s. That changes the current value in %d of %d.",
		redact.Quote(s.plan.Source), s.changes, s.Kinds.Total())}}
	if s.deletes > 0 {
		list = append(list, Consequence{Warning: true, Text: fmt.Sprintf(
			"That source's update is a delete in %d of them, so the current value is deleted.", s.deletes)})
	}
	return list
}
