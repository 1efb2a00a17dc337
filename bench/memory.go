package main

import (
	"fmt"
	"time"

	"github.com/lastword/lastword/internal/testing/testenv"
)

func megabytes(r *result) float64 { return float64(r.PeakBytes) / 1e6 }

// growth makes the short run before and after the long one, since a shared machine's speed drifts.
func (h *harness) growth() {
	var rates, peaks []float64
	short := func() {
		r := h.runChecked(trial{Contestant: "lastword", Workload: usual})
		rates = append(rates, r.rate())
		peaks = append(peaks, megabytes(r))
	}
	h.preloaded(h.scaled(tenTimes))
	short()
	long := h.runChecked(trial{Contestant: "lastword", Workload: tenTimes})
	short()
	t := h.report.newTable("Ten times the messages and keys, on Redis", "Messages a second", "Consumer's peak, MB")
	t.add("The usual workload", spreadOf(rates), spreadOf(peaks))
	t.add("Ten times that", single(long.rate()), single(megabytes(long)))
	t.add("Ratio", single(long.rate()/spreadOf(rates).Median), single(megabytes(long)/spreadOf(peaks).Median))
}

// space sets a load with few records beside one with as many IDs and many records.
func (h *harness) space() {
	usedAfter := func(w workload) (bytes float64, records int) {
		r := h.runChecked(trial{Contestant: "lastword", Workload: w})
		return h.memoryOf(h.redis), len(r.workload.latest())
	}
	h.emptyStore(inRedis)
	empty := h.memoryOf(h.redis)
	w := workload{Messages: usual.Messages, Keys: 1000, Bytes: usual.Bytes}
	withFew, few := usedAfter(w)
	w.Keys = w.Messages
	withMany, many := usedAfter(w)

	perRecord := (withMany - withFew) / float64(many-few)
	t := h.report.newTable("Redis's memory", "Bytes")
	t.add("A remembered ID", single((withFew-empty-perRecord*float64(few))/float64(h.scaled(w).Messages)))
	t.add("A record, beyond its data", single(perRecord-float64(w.Bytes)))
}

func (h *harness) memoryOf(server *testenv.Redis) (bytes float64) {
	stats, err := server.Do("MEMORY", "STATS").Slice()
	testenv.Must(h.t, err)
	for i := 0; i < len(stats); i += 2 {
		if stats[i] == "dataset.bytes" {
			_, err = fmt.Sscan(fmt.Sprint(stats[i+1]), &bytes)
		}
	}
	testenv.Must(h.t, err)
	return bytes
}

// backlog is a slow handler's first seconds at the front of a short queue, a long one, and one of large messages.
type backlog struct {
	broker, contestant string
	short, long        workload
}

var (
	natsBacklog   = backlog{"NATS", "lastword", usual, tenTimes}
	kafkaBacklog  = backlog{"Kafka (kfake)", "kafka_lastword", usual, tenTimes}
	rabbitBacklog = backlog{ // shorter, since a quorum queue takes long to fill
		"RabbitMQ", "rabbitmq_lastword",
		workload{Messages: 20_000, Keys: 10_000, Bytes: 256, RepeatPercent: 10},
		workload{Messages: 200_000, Keys: 100_000, Bytes: 256, RepeatPercent: 10},
	}
)

func (b backlog) run(h *harness) {
	const nearlyMebibyte = 1<<20 - 1<<10 // with its headers, the most that NATS and Kafka take by default
	large := workload{Messages: 1000, Keys: 100, Bytes: nearlyMebibyte}
	t := h.report.newTable("A backlog in "+b.broker+" behind a 20 ms handler, on Redis", "Consumer's peak, MB")
	for _, w := range []workload{b.short, b.long, large} {
		r := h.run(trial{
			Contestant: b.contestant, Workload: w,
			Decodes: true, Takes: 20 * time.Millisecond, CutAfter: 4 * time.Second,
		})
		title := fmt.Sprintf("%s messages of %s bytes", figure(float64(w.Messages)), figure(float64(w.Bytes)))
		t.add(title, single(megabytes(r)))
	}
}
