package process

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/task"
	"github.com/lastword/lastword/internal/wire"
)

var (
	errNeedsHandlerMap = errors.New("the message was read by Config.Map, so only a program that has that can retry it")
	errNeedsReplayMap  = errors.New("the row was read by the Map of a replay; replay it again, and dismiss this case")
	errEditOfSeveral   = errors.New("the envelope holds several messages, so it cannot be given one ID, key, time or version")
)

// retryInvalid reads an invalid case's envelope again, with the reviewer's edits, and settles what it now holds.
func (p *Processor) retryInvalid(ns *state.Namespace, c *state.FullCase, s *task.Submitter) CaseWork {
	reader, err := p.readerOf(c.Spec)
	if errors.Is(err, errNeedsHandlerMap) {
		return p.leaveToProgramWithMap(c, s)
	}
	if err != nil {
		return reopen(c, err, s)
	}

	d := c.Decision
	raw := editedEnvelope(c)
	edits := bus.Message{ID: d.Message.ID, Key: d.Key, Time: d.Time, Version: d.Version, Meta: c.Messages[0].Meta}
	if err := wire.ReadMetaHeader(d.Header, &edits); err != nil { // a reviewer's header counts beside Fields too
		return reopen(c, err, s)
	}
	messages, skipped, fault := p.readAgain(reader, raw, edits)
	hasOwnStamps := edits.ID != "" || edits.Key != "" || !edits.Time.IsZero() || !edits.Version.IsZero()
	switch {
	case len(messages) == 0 && fault != nil:
		return reopen(c, fault, s)
	case len(messages) == 0:
		return editCase(c, s, func(rows *state.WriteSet) error {
			rows.ResolveWithoutMessage(c.DecisionRef(), format.OutcomeSkipped, "the message is now skipped")
			return nil
		})
	case len(messages) == 1 && fault == nil && skipped == 0:
		return p.retryOne(ns, c, &messages[0], reader, s)
	case hasOwnStamps && (len(messages) > 1 || fault != nil):
		return refuseEdits(c, errEditOfSeveral, (*state.WriteSet).DropStampEdits, s)
	case !edits.Time.IsZero():
		messages[0].Raw.Arrived = c.UpdatedAt // the time is the reviewer's, and came with the decision
	}
	return p.retrySeveral(ns, c, messages, fault, s)
}

// refuseEdits is reopen for edits that no retry may make, and that drop removes.
func refuseEdits(
	c *state.FullCase, why error, drop func(*state.WriteSet, *format.DecisionRef), s *task.Submitter,
) CaseWork {
	return editCase(c, s, func(rows *state.WriteSet) error {
		drop(rows, c.DecisionRef())
		rows.Reopen(c.DecisionRef(), why.Error())
		return nil
	})
}

// readAgain returns the messages that are not skipped, how many are, and any fault of the envelope as a whole.
// There are messages and a fault only if a Map has returned messages beside bus.ErrNeedsReview.
func (p *Processor) readAgain(
	reader *wire.Reader, raw bus.Envelope, edits bus.Message,
) (messages []Incoming, skipped int, fault error) {
	p.runs.decoding.Add(1)
	defer p.runs.decoding.Add(-1)
	for _, in := range AppendIncoming(nil, raw, reader.ReadEdited(nil, raw, edits)) {
		switch {
		case p.Skips(&in):
			skipped++
		case in.Err != nil && in.Alone == nil:
			fault = in.Err
		default:
			messages = append(messages, in)
		}
	}
	return messages, skipped, fault
}

// readerOf never falls back on another way of reading, which could make a wrong message of the same bytes.
func (p *Processor) readerOf(spec *wire.Spec) (*wire.Reader, error) {
	own := p.cfg.Reader
	switch {
	case spec == nil, spec.Map == wire.CurrentMap, spec.Map == wire.HandlerMap && own.HasMapper():
		return own, nil
	case spec.Map == wire.HandlerMap:
		return nil, errNeedsHandlerMap
	}
	reader, err := spec.Reader(RequiredStamps(&p.cfg.Policy))
	if errors.Is(err, wire.ErrNeedsMap) {
		return nil, errNeedsReplayMap
	}
	return reader, err
}

// leaveToProgramWithMap is for a record keeper, whose decisions are run by whoever makes them. It says
// in the case what the decision waits for. After a day there may be no such program, so it reopens the case.
func (p *Processor) leaveToProgramWithMap(c *state.FullCase, s *task.Submitter) CaseWork {
	const patience = 24 * time.Hour
	switch {
	case p.cfg.Clock().Sub(c.UpdatedAt) > patience:
		return reopen(c, errNeedsHandlerMap, s)
	case c.Decision.Failure != "":
		return CaseWork{}
	}
	return editCase(c, s, func(rows *state.WriteSet) error {
		rows.Postpone(c.DecisionRef(), 0, errNeedsHandlerMap.Error())
		return nil
	})
}

func editedEnvelope(c *state.FullCase) bus.Envelope {
	d := c.Decision
	raw := bus.Envelope{Subject: c.Subject, Body: c.Messages[0].Data, Arrived: c.OpenedAt}
	if d.HasData {
		raw.Body = c.DecisionData
	}
	raw.Header = wire.EditHeader(c.Header, d.Header)
	return raw
}

func (p *Processor) retryOne(
	ns *state.Namespace, c *state.FullCase, in *Incoming, reader *wire.Reader, s *task.Submitter,
) CaseWork {
	ns.KeepKeySpelling(&in.Parsed)
	err := in.Err
	originalID := c.Contenders[0].ID
	isEdited := c.Decision.HasData || len(c.Decision.Header) > 0
	mayChangeID := reader.DerivesIDs() || in.HasDerivedID() || (reader.HasMapper() && !isEdited)
	if err == nil && c.HasID && !in.HasID(originalID) && !mayChangeID {
		err = fmt.Errorf("the edit changes the ID from %s to %s, and a retry must keep it",
			redact.Quote(originalID), redact.Quote(in.ID))
		return refuseEdits(c, err, (*state.WriteSet).DropEnvelopeEdits, s)
	}
	entry := state.RereadEntry(c.Case, &in.Parsed)
	entry.AnyCase = in.hasAnyCase()
	if reader.HasMapper() && !c.Decision.Edited() { // a repeat will be read by the Map as it is now
		entry.Fingerprint = state.NewEntry(&in.Parsed).Fingerprint
	}
	return p.runDecided(ns, c, &entry, err, s)
}

// retrySeveral settles each message as if it had just arrived, so one that fails or is invalid opens a case
// of its own. The case stays decided until all are settled. After a crash, those that were are duplicates.
// If the envelope still has a fault of its own, the case is then opened again.
// A message does not start once the case has been erased, or another replica has moved it on.
func (p *Processor) retrySeveral(
	ns *state.Namespace, c *state.FullCase, messages []Incoming, fault error, s *task.Submitter,
) CaseWork {
	ref := c.DecisionRef()
	if !c.Decision.Begun {
		return begin(c, s)
	}
	tasks := make([]*task.Task, len(messages))
	for i := range messages {
		messages[i].Spec = c.Spec
		t := p.NewTask(ns, &messages[i], s)
		t.Shard = p.ShardOf(ns, &messages[i])
		t.FromCase = ref
		t.CaseIsElsewhere = t.Shard != ns.Shard
		tasks[i] = t
	}
	return closeAfter(c, tasks, s, func(rows *state.WriteSet) {
		switch {
		case fault != nil:
			rows.Reopen(ref, fault.Error())
		case slices.ContainsFunc(tasks, func(t *task.Task) bool { return t.Outcome.Case == c.ID }): // and has no other case
			rows.Reopen(ref, "the case's own message is still invalid; the others are settled")
		default:
			rows.ResolveWithoutMessage(ref, p.outcomeOfSeveral(tasks), describeSettled(tasks))
		}
	})
}

// begin keeps a decision from being withdrawn, before its messages run without the case's lock. The next poll goes on.
func begin(c *state.FullCase, s *task.Submitter) CaseWork {
	return editCase(c, s, func(rows *state.WriteSet) error {
		rows.SetBegun(c.DecisionRef(), true)
		return nil
	})
}

// closeAfter returns work that runs tasks, and then calls moveCase if they are all settled.
func closeAfter(c *state.FullCase, tasks []*task.Task, s *task.Submitter, moveCase func(*state.WriteSet)) CaseWork {
	work := editCase(c, s, func(rows *state.WriteSet) error {
		err := task.ErrOf(tasks)
		switch retry, isRetry := errors.AsType[*task.RetryError](err); {
		case isRetry:
			rows.Postpone(c.DecisionRef(), retry.After, retry.Error())
		case err != nil:
			return err
		case slices.ContainsFunc(tasks, func(t *task.Task) bool { return t.Outcome.Verdict == "" }): // it did not start
		default:
			moveCase(rows)
		}
		return nil
	})
	work.Before = tasks
	return work
}

func describeSettled(tasks []*task.Task) string {
	if len(tasks) == 1 {
		return fmt.Sprintf("one message is %s, and the rest of the envelope is skipped", tasks[0].Outcome.Verdict)
	}
	counts := map[string]int{}
	for _, t := range tasks {
		counts[string(t.Outcome.Verdict)]++
	}
	var verdicts []string
	for _, verdict := range slices.Sorted(maps.Keys(counts)) {
		verdicts = append(verdicts, fmt.Sprintf("%d %s", counts[verdict], verdict))
	}
	return fmt.Sprintf("the envelope held %d messages: %s", len(tasks), strings.Join(verdicts, ", "))
}
