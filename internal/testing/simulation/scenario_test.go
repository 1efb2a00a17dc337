package simulation

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lastword/lastword/handler"
)

const (
	handlerName = "simulated"

	lease          = time.Second
	ackWait        = lease / 2
	shortRetention = 2 * time.Second
	longestTrouble = 3 * lease // of a pause, an outage or a late call
	faultsLast     = 8 * time.Second
)

// step is a point at which a process meets the world outside it.
type step string

// boundary is something that has a step before it and one after.
type boundary string

const (
	atRead     boundary = "a read"
	atClaim    boundary = "a claim"
	atRenewal  boundary = "a renewal"
	atCommit   boundary = "a commit"
	atEffect   boundary = "an effect"
	atDelivery boundary = "a delivery"
	atAck      boundary = "an acknowledgement"
	atSend     boundary = "a send"
	atBroker   boundary = "a request to the broker"
)

func (b boundary) before() step { return step("before " + b) }
func (b boundary) after() step  { return step("after " + b) }

func allSteps() (steps []step) {
	for _, b := range []boundary{atRead, atClaim, atRenewal, atCommit, atEffect, atDelivery, atAck, atSend, atBroker} {
		steps = append(steps, b.before(), b.after())
	}
	return steps
}

type fault string

const (
	crash     fault = "crash"
	pause     fault = "pause"
	shutdown  fault = "shutdown"
	partition fault = "partition from the store"
	outage    fault = "outage of the store"

	callDropped  fault = "store call dropped"
	replyLost    fault = "store reply lost"
	callRepeated fault = "store call repeated"
	callLate     fault = "store call late"
	contention   fault = "transaction aborted"

	ackLost       fault = "acknowledgement lost"
	sendDropped   fault = "send dropped"
	sendReplyLost fault = "reply to a send lost"

	requestDropped   fault = "request to the broker dropped"
	requestReplyLost fault = "reply of the broker lost"
	requestLate      fault = "request to the broker late"

	slowRun          fault = "handler slow"
	errorBefore      fault = "handler error before its effect"
	errorAfter       fault = "handler error after its effect"
	permanentError   fault = "handler error that is permanent"
	postponement     fault = "handler asks for a retry"
	panicAfterEffect fault = "handler panic"
	reapplyFails     fault = "handler error when a late run is put right"

	messageFailsBefore  fault = "message of a bulk call failed before its effect"
	messageFailsAfter   fault = "message of a bulk call failed after its effect"
	messageFailsForGood fault = "message of a bulk call failed for good"
)

// usualRates are the chances that a fault strikes where it can.
var usualRates = map[fault]float64{
	crash: 0.004, pause: 0.004, shutdown: 0.001, partition: 0.001, outage: 0.0005,
	callDropped: 0.03, replyLost: 0.05, callRepeated: 0.05, callLate: 0.02, contention: 0.05,
	ackLost: 0.15, sendDropped: 0.1, sendReplyLost: 0.1,
	requestDropped: 0.02, requestReplyLost: 0.02, requestLate: 0.01,
	slowRun: 0.06, errorBefore: 0.15, errorAfter: 0.15, permanentError: 0.05, postponement: 0.05, panicAfterEffect: 0.03,
	reapplyFails: 0.4, messageFailsBefore: 0.08, messageFailsAfter: 0.08, messageFailsForGood: 0.04,
}

// scenario is all that a seed settles before anything runs.
type scenario struct {
	config        handler.Config
	replicas      int
	transactional bool
	bulk          bool
	ownConsumer   bool // replicas call Process and Maintain instead of Run
	target        targetKind
	latency       time.Duration // the most, at each step

	// undelayed says that the broker cannot delay a retry, so that retries wait in the store.
	// With cannotTellRepeats, each of its deliveries says that it may be a repeat.
	undelayed, cannotTellRepeats bool

	// Each seed leaves some faults out, since one that is always there can hide the effects of another.
	rates map[fault]float64

	weakStep step // at which crashes and pauses are far likelier

	losses       []plannedLoss
	shardOutages []shardOutage

	// streamHasGaps says that messages have been deleted from the stream. None was for this
	// handler, but it cannot know that, and so must refuse to repair a loss by itself.
	streamHasGaps bool
}

func newScenario(seed uint64) scenario {
	d := newDice(seed, "scenario")
	s := scenario{
		config: handler.Config{
			Lease: lease, Timeout: 2 * lease, DrainTimeout: oneOf(d, lease/4, 3*lease),
			MaxAttempts: oneOf(d, 2, 4, 10), MinBackoff: lease / 10, MaxBackoff: lease,
			Concurrency: oneOf(d, 1, 4, 16), Retention: oneOf(d, 0, shortRetention),
			Logger: slog.New(slog.DiscardHandler),
		},
		replicas: oneOf(d, 2, 3), transactional: d.chance(0.3), ownConsumer: d.chance(0.2),
		target:  oneOf(d, plainTarget, keyedTarget, fencedTarget),
		latency: oneOf(d, time.Millisecond, 5*time.Millisecond, 20*time.Millisecond),
		rates:   map[fault]float64{},
	}
	if d.chance(0.25) {
		s.config.Mode, s.target = handler.Once, oneOf(d, plainTarget, keyedTarget)
	} else {
		s.config.Ties, s.config.SeqScope = oneOf(d, handler.Hold, handler.Converge), oneOf(d, handler.SeqPerSource, handler.SeqPerRecord)
		s.config.Prefer, s.config.Groups = oneOf(d, nil, nil, []string{"B"}), oneOf(d, nil, map[string][]string{"address": fieldsOf["address"]})
		s.config.History, s.config.AskSources = d.chance(0.3), d.chance(0.3)
	}
	if s.transactional {
		s.config.Batch, s.target = oneOf(d, 1, 8, 8), plainTarget
	}
	for _, f := range slices.Sorted(maps.Keys(usualRates)) {
		if d.chance(0.5) || (f == crash || f == pause || f == errorAfter || f == reapplyFails) && d.chance(0.5) {
			s.rates[f] = usualRates[f] * oneOf(d, 0.5, 1, 2)
		}
	}
	if s.weakStep = oneOf(d, allSteps()...); !s.transactional && d.chance(0.35) { // late effects take much luck otherwise
		s.weakStep, s.rates[pause] = atEffect.before(), usualRates[pause]
	}
	if d := newDice(seed, "bulk"); d.chance(0.3) {
		s.bulk, s.config.Batch = true, oneOf(d, 3, 8, 0)
	}
	s.config.Coalesce = !s.once() && !s.ownConsumer && newDice(seed, "coalesce").chance(0.35)
	if !s.once() && newDice(seed, "order").chance(0.35) {
		s.config.Order = handler.ByVersion
	}
	if d := newDice(seed, "tie rule"); !s.once() && d.chance(0.35) {
		s.config.SettleTie = handler.NewTieRule(settleTie)
		s.config.History = d.chance(0.6)
	}
	if !s.once() && newDice(seed, "every").chance(0.3) {
		// Its messages are minutes old, so a short retention would only make a case of each.
		s.config.Mode, s.config.Coalesce, s.config.Retention = handler.Every, false, 0
	}
	if d := newDice(seed, "waiting"); d.chance(0.4) {
		s.undelayed, s.cannotTellRepeats = true, d.chance(0.3)
		s.config.StoreRetries, s.config.MaxWaiting = s.ownConsumer, oneOf(d, 0, 3)
	}
	// What Process has answered is in no stream, so after a loss there would be no end state to expect.
	if d := newDice(seed, "losses"); !s.ownConsumer && (d.chance(0.55) || s.once() && d.chance(0.6)) {
		s.losses, s.streamHasGaps = planLosses(d, s.latency), d.chance(0.3)
	}
	// The account of losses is of one series of checkpoints.
	if d := newDice(seed, "shards"); !s.transactional && s.losses == nil && d.chance(0.4) {
		s.config.Shards = oneOf(d, 2, 3)
		s.shardOutages = planShardOutages(d, s.config.Shards)
		s.undelayed = s.undelayed || !s.ownConsumer && d.chance(0.6) // so that messages are diverted
	}
	return s
}

func (s scenario) once() bool     { return s.config.Mode == handler.Once }
func (s scenario) perField() bool { return s.config.Groups != nil }

// stepWeights make up for how often a step is taken, and how much can go wrong there. The others weigh 1.
var stepWeights = map[step]float64{
	atRead.before(): 0.2, atRead.after(): 0.2, atRenewal.before(): 10, atRenewal.after(): 10,
	atEffect.before(): 12, atEffect.after(): 8, atAck.before(): 2, atAck.after(): 2, atSend.before(): 2, atSend.after(): 2,
	atBroker.before(): 0.3, atBroker.after(): 0.3,
}

// weight multiplies the rates of crashes and pauses.
func (s scenario) weight(at step) float64 {
	weight := cmp.Or(stepWeights[at], 1)
	if at == s.weakStep {
		return min(10*weight, 30)
	}
	return weight
}

func (s scenario) String() string {
	c := &s.config
	parts := []string{fmt.Sprintf("%d replicas, %s target, latency to %s, MaxAttempts %d, Concurrency %d", s.replicas, s.target, s.latency, c.MaxAttempts, c.Concurrency)}
	for _, setting := range []struct {
		name  string
		isSet bool
	}{
		{"Once", s.once()}, {"Converge", c.Ties == handler.Converge}, {"field groups", s.perField()}, {"Prefer B", c.Prefer != nil},
		{"SeqPerRecord", c.SeqScope == handler.SeqPerRecord}, {"History", c.History}, {"AskSources", c.AskSources}, {"short Retention", c.Retention > 0},
		{fmt.Sprint("transactional with Batch ", c.Batch), s.transactional}, {"through Process", s.ownConsumer},
		{fmt.Sprint("bulk with Batch ", c.Batch), s.bulk}, {"Coalesce", c.Coalesce}, {"ByVersion", s.byVersion()},
		{"a tie rule", c.SettleTie != nil}, {"Every", s.every()},
		{fmt.Sprint("an undelayed broker, with MaxWaiting ", c.MaxWaiting), s.undelayed}, {"every delivery a possible repeat", s.cannotTellRepeats},
		{fmt.Sprintf("%d losses", len(s.losses)), s.losses != nil}, {"gaps in the stream", s.streamHasGaps},
		{fmt.Sprintf("%d shards with the outages %v", c.Shards, s.shardOutages), c.Shards > 1},
	} {
		if setting.isSet {
			parts = append(parts, setting.name)
		}
	}
	return fmt.Sprintf("%s; weak step: %s; rates %v", strings.Join(parts, ", "), s.weakStep, s.rates)
}
