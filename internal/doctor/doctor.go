// Package doctor implements lastword doctor: it checks the store, the broker and the clocks that
// a handler depends on, and returns findings. It changes nothing.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/lastword/lastword/internal/backup"
	"github.com/lastword/lastword/internal/finding"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/query"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
)

// Doctor examines a store and a broker. A server that fails is a finding like any other.
type Doctor struct {
	Store storage.Driver

	// A broker that is nil is not checked. Management is the URL of RabbitMQ's HTTP API, or empty.
	JetStream  jetstream.JetStream
	Kafka      *kadm.Client
	RabbitMQ   *amqp.Connection
	Management string

	// Stream and Consumer may name what the handler consumes, which is otherwise found from its replicas
	// or its name. On Kafka they are a topic and a group. On RabbitMQ, Consumer is a queue.
	Stream, Consumer string

	// ReadAll has every row of a handler read and decoded.
	ReadAll bool

	storeAhead time.Duration     // how far the store's clock is ahead of this machine's
	ofServer   []finding.Finding // what Servers has found
}

// Servers checks the store's settings and clock, and reports whether the store could be reached.
// On a cluster it checks the server that holds the given handler's state.
func (d *Doctor) Servers(ctx context.Context, handler string) (findings []finding.Finding, reached bool) {
	d.ofServer, d.storeAhead, reached = d.inspect(ctx, handler)
	return slices.Clone(d.ofServer), reached
}

// inspect is Servers for the server that has a location. It also returns how far that server's clock is ahead.
func (d *Doctor) inspect(ctx context.Context, location string) (_ []finding.Finding, _ time.Duration, reached bool) {
	asked := time.Now()
	inspection, err := d.Store.Inspect(ctx, location)
	if err != nil {
		return []finding.Finding{finding.Check("store").Found(finding.Problem, err.Error(),
			"check --store, the network and the server's log")}, 0, false
	}
	storeAhead := ahead(inspection.Clock, asked, time.Now())
	return append(inspection.Findings, skew("the store", "this machine", storeAhead)), storeAhead, true
}

// ahead returns the least that a server's clock can be ahead of ours, negative if it is behind.
// The server read its clock at some unknown moment between asked and answered.
func ahead(read, asked, answered time.Time) time.Duration {
	return max(read.Sub(answered), 0) + min(read.Sub(asked), 0)
}

const clocks = finding.Check("clock")

// tolerableSkew is well above what NTP leaves, and what a round trip adds to a reading.
const tolerableSkew = 2 * time.Second

func skew(whose, against string, ahead time.Duration) finding.Finding {
	if ahead.Abs() <= tolerableSkew {
		return clocks.Passed("the clocks of %s and %s agree", whose, against)
	}
	direction := "ahead of"
	if ahead < 0 {
		direction = "behind"
	}
	return clocks.Found(finding.Warning,
		fmt.Sprintf("the clock of %s is %s %s that of %s", whose, finding.Span(ahead.Abs()), direction, against),
		"run NTP on both: producers' clocks decide which update is the last, "+
			"and consumers' decide what is in the future and when marks expire")
}

const stored = finding.Check("state")

// Handler checks one handler's state, replicas and broker.
func (d *Doctor) Handler(ctx context.Context, name string) (findings []finding.Finding) {
	ctx, gaps := state.AllowGaps(ctx)
	shards, err := state.FindAll(ctx, d.Store, name)
	for _, gap := range gaps.List(name) {
		findings = append(findings, gapFinding(ctx, shards, gap))
	}
	if len(shards) > 0 {
		var more []finding.Finding
		more, err = d.examine(ctx, shards)
		findings = append(findings, more...)
	}
	switch {
	case errors.Is(err, state.ErrMigrating):
		findings = append(findings, stored.Found(finding.Problem, err.Error(), "wait for it, or run it again"))
	case err != nil:
		findings = append(findings, stored.Found(finding.Problem, err.Error(),
			"use the Lastword that wrote it or a later one, or restore a backup"))
	}
	return findings
}

// examine is given the shards that can be read.
func (d *Doctor) examine(ctx context.Context, shards []*state.Namespace) (findings []finding.Finding, _ error) {
	first := shards[0]
	policy, err := first.Policy(ctx)
	if err != nil {
		return nil, err
	}
	var decided, unpublished int
	for _, ns := range shards {
		refused, err := refusal(ctx, ns)
		if err != nil {
			return nil, err
		}
		backlog, err := query.New(ns).Backlog(ctx, 0)
		if err != nil {
			return nil, err
		}
		decided += backlog.Decided
		unpublished += backlog.Announcements + backlog.Emitted
		findings = slices.Concat(findings, refused, d.serverOf(ctx, ns))
	}
	replicas, err := query.ReplicasOf(ctx, shards)
	if err != nil {
		return nil, err
	}
	switch hasConsumers := !first.Schema.NoCode || len(replicas) > 0 || d.Stream+d.Consumer != ""; {
	case first.Schema.ForRequests: // an idempotency middleware, which has no broker
		findings = append(findings, d.replicas(replicas, "none is running Maintain, so no key or response expires")...)
	case hasConsumers:
		ifNone := fmt.Sprintf("none is running, and %d decisions and %d messages of the outbox wait for one",
			decided, unpublished)
		findings = slices.Concat(findings, d.replicas(replicas, ifNone), d.brokers(ctx, first, &policy, replicas))
	}
	if !d.ReadAll {
		return findings, nil
	}
	read, err := readAll(ctx, shards)
	return append(findings, read...), err
}

func readAll(ctx context.Context, shards []*state.Namespace) ([]finding.Finding, error) {
	if len(shards) < shards[0].Schema.ShardCount() {
		return []finding.Finding{stored.Found(finding.Skipped, "the rows have not been read", "bring back every shard")}, nil
	}
	audit := new(backup.Audit)
	_, err := backup.Walk(ctx, shards, audit)
	if err == nil {
		err = audit.Finish()
	}
	if err != nil {
		return nil, err
	}
	rows := 0
	for _, count := range audit.Rows {
		rows += count
	}
	return []finding.Finding{stored.Passed("all %d rows can be read", rows)}, nil
}

// replicas warns with ifNone if none is running.
func (d *Doctor) replicas(replicas []format.Replica, ifNone string) []finding.Finding {
	const check = finding.Check("replicas")
	var running []string
	var faults []finding.Finding
	for _, r := range replicas {
		r.LastSeen = r.LastSeen.Add(-r.Ahead - d.storeAhead) // by this machine's clock
		if !query.IsRunning(r) {
			continue
		}
		running = append(running, r.Name)
		if f := skew("replica "+r.Name, "the store", r.Ahead); f.Level != finding.OK {
			faults = append(faults, f)
		}
		// JetStream shows all that could be wrong with a consumer. Of other brokers, a replica may know more.
		if kind, _ := splitQueue(r.Queue); kind != NATS && r.Problem != "" {
			faults = append(faults, check.Found(finding.Problem, "replica "+r.Name+" reports: "+r.Problem, "see its log"))
		}
	}
	if len(running) > 0 {
		return append([]finding.Finding{check.Passed("running: %s", strings.Join(running, ", "))}, faults...)
	}
	return []finding.Finding{check.Found(finding.Warning, ifNone,
		"start the service; one that does not call Run must call Maintain")}
}
