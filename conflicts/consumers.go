package conflicts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/query"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
)

// Consumer is the state of the processes that handle a handler's messages and carry out its decisions.
type Consumer struct {
	Handler string

	// NoCode says that the handler needs no consumer: its decisions run at once.
	NoCode bool

	// LastSeen is when a replica last reported from Run or Maintain, as each does
	// every few seconds. It is zero if none ever has.
	LastSeen time.Time

	// Stopped says that no replica goes on: each has stopped, or the handler refuses to run.
	Stopped bool

	// Problem says what a person must see to: that no replica is running, that the handler refuses to run, that a
	// shard cannot be read, or what a replica's health check has found. It is empty if all is well.
	Problem string

	// Decisions counts the decisions that wait to be carried out. Retrying counts the messages whose last run failed
	// or asked to be run later, and Waiting those that wait in the store, whether or not they have run.
	// [Queue.Retrying] lists both kinds. AtLeast says that a count may be too low: PostgreSQL stops at 10,000,
	// and a shard that cannot be read is not counted.
	Decisions, Retrying, Waiting int
	AtLeast                      bool
}

// Running reports whether a replica has been seen in the last half minute, and has not stopped since.
func (c Consumer) Running() bool { return !c.Stopped && query.IsRecent(c.LastSeen) }

// Consumers returns the named handler's Consumer, or every handler's if the name is empty.
func (q *Queue) Consumers(ctx context.Context, handler string) (consumers []Consumer, err error) {
	callerReportsGaps := state.GapsIn(ctx) != nil
	ctx, gaps := state.AllowGaps(ctx)
	states, err := q.handlerStates(ctx, handler)
	if err == nil && !callerReportsGaps { // a handler that is not known of has no Consumer to say so
		err = gaps.OfList()
	}
	if err != nil {
		return nil, err
	}
	for _, shards := range states {
		consumer, err := consumerOf(ctx, shards)
		if err != nil {
			return nil, err
		}
		if missing := gaps.List(consumer.Handler); len(missing) > 0 {
			consumer.AtLeast = true
			consumer.Problem, err = problemOfGaps(ctx, shards[0], missing, consumer.Problem)
		}
		if err != nil {
			return nil, err
		}
		consumers = append(consumers, consumer)
	}
	switch {
	case handler != "" && len(consumers) == 0:
		return nil, gaps.Err(handler)
	case handler != "":
		return consumers, nil
	}
	return q.addUnopened(ctx, consumers)
}

// addUnopened adds the handlers that have a problem and whose state cannot be opened, which every listing leaves out.
func (q *Queue) addUnopened(ctx context.Context, consumers []Consumer) ([]Consumer, error) {
	names, err := q.Handlers(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if slices.ContainsFunc(consumers, func(c Consumer) bool { return c.Handler == name }) {
			continue
		}
		problem, err := q.whyUnopened(ctx, name)
		if err != nil {
			return nil, err
		}
		if problem != "" {
			consumers = append(consumers, Consumer{Handler: name, Stopped: true, Problem: problem})
		}
	}
	slices.SortFunc(consumers, func(a, b Consumer) int { return cmp.Compare(a.Handler, b.Handler) })
	return consumers, nil
}

// whyUnopened returns nothing for a handler that is only now being created.
func (q *Queue) whyUnopened(ctx context.Context, name string) (problem string, _ error) {
	if gaps := state.GapsIn(ctx).List(name); len(gaps) > 0 {
		return "its state cannot be read: " + gaps[0].Err.Error(), nil
	}
	switch _, err := state.Find(ctx, q.driver, name); {
	case errors.Is(err, state.ErrRestoring):
		return "it is being restored, or that was interrupted and must be run again", nil
	case errors.Is(err, state.ErrMigrating):
		return state.ErrMigrating.Error(), nil
	}
	refusal, err := state.RefusalWithoutState(ctx, q.driver, name)
	if refusal == "" {
		return "", err
	}
	return refusalProblem(name, refusal), nil
}

func refusalProblem(handler, refusal string) string {
	return fmt.Sprintf("it refuses to run: %s; %s", refusal, checkpoint.Remedy(handler))
}

// problemOfGaps names the shards that cannot be read, before any other problem.
func problemOfGaps(ctx context.Context, ns *state.Namespace, gaps []state.Gap, other string) (string, error) {
	var problems []string
	for _, gap := range gaps {
		refusal, err := ns.RefusalOfGap(ctx, gap)
		if err != nil {
			return "", err
		}
		if refusal != "" {
			problems = append(problems, refusalProblem(ns.Name, refusal))
		} else {
			problems = append(problems, "part of its state cannot be read: "+gap.Err.Error())
		}
	}
	if other != "" {
		problems = append(problems, other)
	}
	return strings.Join(problems, "; "), nil
}

func consumerOf(ctx context.Context, shards []*state.Namespace) (Consumer, error) {
	const enough = 10_000
	replicas, err := query.ReplicasOf(ctx, shards)
	if err != nil {
		return Consumer{}, err
	}
	c := Consumer{Handler: shards[0].Name, NoCode: shards[0].Schema.NoCode}
	emitted := 0
	for _, ns := range shards {
		waiting, err := query.New(ns).Waiting(ctx, enough)
		if err != nil {
			return Consumer{}, err
		}
		c.Decisions += waiting.Decisions
		c.Retrying += waiting.Retries
		c.Waiting += waiting.Stored
		c.AtLeast = c.AtLeast || waiting.Decisions == enough || waiting.Retries == enough || waiting.Stored == enough
		emitted += waiting.Emitted
	}
	running := slices.DeleteFunc(slices.Clone(replicas), func(r format.Replica) bool { return !query.IsRunning(r) })
	if len(replicas) > 0 {
		c.LastSeen = replicas[0].LastSeen
		c.Stopped = len(running) == 0 && replicas[0].Stopped
	}
	if len(running) > 0 {
		c.Problem = problemOfRunning(running, replicas)
	} else {
		c.Problem = problemOfNoneRunning(&c, replicas, emitted)
	}

	for _, ns := range shards {
		refusal, err := refusalOf(ctx, ns, len(running) > 0)
		if err != nil {
			return Consumer{}, err
		}
		if refusal != "" {
			c.Stopped = true
			c.Problem = refusalProblem(c.Handler, ns.NameShard(refusal))
			break
		}
	}
	return c, nil
}

// refusalOf spares the store its own check for lost data, which is slow, while a replica's writes show that it passes.
func refusalOf(ctx context.Context, ns *state.Namespace, isRunning bool) (refusal string, err error) {
	if !isRunning {
		return ns.Refusal(ctx)
	}
	if err = ns.MayRun(ctx); errors.Is(err, storage.ErrBehind) {
		return err.Error(), nil
	}
	return "", err
}

func consumes(r format.Replica) bool { return r.Consumes }

// problemOfRunning does not let a healthy replica speak for the others, since it may only call Maintain.
func problemOfRunning(running, all []format.Replica) string {
	troubled := slices.DeleteFunc(slices.Clone(running), func(r format.Replica) bool { return r.Problem == "" })
	switch {
	case len(troubled) == len(running):
		return troubled[0].Problem
	case len(troubled) > 0:
		return fmt.Sprintf("%s (on %d of %d replicas)", troubled[0].Problem, len(troubled), len(running))
	case slices.ContainsFunc(all, consumes) && !slices.ContainsFunc(running, consumes):
		return "no replica takes messages from the broker any more; those that are running only call Maintain"
	}
	return ""
}

func problemOfNoneRunning(c *Consumer, replicas []format.Replica, emitted int) string {
	switch {
	case c.NoCode && c.Waiting == 0 && !slices.ContainsFunc(replicas, consumes):
		return ""
	case len(replicas) == 0 && c.Decisions+c.Waiting+emitted == 0:
		return "" // it may be used only for replays
	case len(replicas) == 0:
		return "work is waiting, and no replica has ever been seen; the service must call Run or Maintain"
	case replicas[0].Stopped:
		return cmp.Or(replicas[0].Problem, "its last replica has been shut down")
	}
	return "its replicas no longer report, so they have died or cannot write to the store"
}
