package handler_test

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/natsbus"
	"github.com/lastword/lastword/dedupstore/redisstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/testenv"
)

type order struct {
	Customer string `json:"customer"`
	Status   string `json:"status"`
	Total    int    `json:"total"`
	Note     string `json:"note"`
}

// workload is 256-byte messages for 10,000 keys, a tenth of them repeats.
func workload(count int) (messages []bus.Message, distinct int) {
	random := rand.New(rand.NewPCG(1, 2))
	start := time.Now().Add(-time.Hour)
	for i := range count {
		if i > 0 && random.IntN(10) == 0 {
			messages = append(messages, messages[random.IntN(i)])
			continue
		}
		key := fmt.Sprintf("order-%05d", random.IntN(10_000))
		data := fmt.Sprintf(`{"customer":"c-%06d","status":"paid","total":%d,"note":"`, i, random.IntN(1000))
		data += strings.Repeat("x", 254-len(data)) + `"}`
		messages = append(messages, bus.Message{
			ID: uuid.Must(uuid.NewV7()).String(), Key: key, Source: "shop", Time: start.Add(time.Duration(i) * time.Millisecond), Data: []byte(data),
		})
		distinct++
	}
	return messages, distinct
}

// BenchmarkJetStreamToRedis consumes one preloaded stream twice an iteration:
// with a plain consumer that only acknowledges, and with a default handler.
func BenchmarkJetStreamToRedis(b *testing.B) {
	const count = 100_000
	stream, redis := testenv.NewStream(b), testenv.StartRedis(b).Client()
	messages, distinct := workload(count)
	stream.Publish(messages...)

	var plain, lastword time.Duration
	var round int
	var allocations uint64
	for b.Loop() {
		round++
		testenv.Must(b, redis.FlushAll(b.Context()).Err())
		plain += consumePlainly(b, stream, fmt.Sprint("plain", round), count)

		var runs, settled atomic.Int64
		ctx, stop := context.WithCancel(b.Context())
		name := fmt.Sprint("orders", round)
		h, err := handler.New(name, redisstore.New(redis), func(context.Context, *handler.Message[order]) error {
			runs.Add(1)
			return nil
		}, handler.Config{Logger: slog.New(slog.DiscardHandler), Observe: func(handler.Outcome) {
			if settled.Add(1) == count {
				stop()
			}
		}})
		testenv.Must(b, err)
		source := natsbus.New(stream.Connect()).Source(natsbus.Consumer{Subjects: []string{testenv.Subject}, Start: natsbus.FromFirst()})

		before, started := mallocs(), time.Now()
		testenv.Must(b, h.Run(ctx, source))
		stream.AwaitAcknowledged(name)
		lastword += time.Since(started)
		allocations += mallocs() - before
		if runs.Load() != int64(distinct) {
			b.Fatalf("%d runs for %d distinct messages", runs.Load(), distinct)
		}
	}
	total := float64(count * round)
	b.ReportMetric(total/lastword.Seconds(), "msgs/s")
	b.ReportMetric(total/plain.Seconds(), "plain-msgs/s")
	b.ReportMetric(plain.Seconds()/lastword.Seconds(), "of-plain")
	b.ReportMetric(float64(allocations)/total, "allocs/msg")
}

func mallocs() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.Mallocs
}

func consumePlainly(b *testing.B, stream *testenv.Stream, name string, count int) time.Duration {
	started := time.Now()
	consumer, err := stream.Connect().CreateConsumer(b.Context(), "UPDATES", jetstream.ConsumerConfig{Durable: name, MaxAckPending: -1})
	testenv.Must(b, err)
	messages, err := consumer.Messages(jetstream.PullMaxMessages(2048))
	testenv.Must(b, err)
	defer messages.Stop()
	for range count {
		m, err := messages.Next()
		if err == nil {
			err = m.Ack()
		}
		if err != nil {
			b.Fatal(err)
		}
	}
	stream.AwaitAcknowledged(name)
	return time.Since(started)
}
