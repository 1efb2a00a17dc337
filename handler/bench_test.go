package handler_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/lastword/lastword/bus"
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

// BenchmarkJetStreamToRedis consumes one preloaded stream three times an
// iteration: only acknowledging, which is the limit; with a claim and a commit
// call to Redis for each message; and with a handler on its default settings.
func BenchmarkJetStreamToRedis(b *testing.B) {
	const count = 100_000
	stream, client := testenv.NewStream(b), testenv.StartRedis(b).Client()
	messages, distinct := workload(count)
	stream.Publish(messages...)

	var plain, unbatched, lastword time.Duration
	var round int
	timed := func(total *time.Duration, name string, wantRuns int, consume func(name string, run func())) {
		testenv.Must(b, client.FlushAll(b.Context()).Err())
		var runs atomic.Int64
		name, started := fmt.Sprint(name, round), time.Now()
		consume(name, func() { runs.Add(1) })
		stream.AwaitAcknowledged(name)
		*total += time.Since(started)
		if runs.Load() != int64(wantRuns) {
			b.Fatalf("%s made %d runs, want %d", name, runs.Load(), wantRuns)
		}
	}
	for b.Loop() {
		round++
		timed(&plain, "plain", count, func(name string, run func()) {
			consume(b, stream, name, count, func(m jetstream.Msg) error { run(); return m.Ack() })
		})
		timed(&unbatched, "unbatched", distinct, func(name string, run func()) { consumeUnbatched(b, stream, client, name, count, run) })
		timed(&lastword, "lastword", distinct, func(name string, run func()) { consumeWithHandler(b, stream, client, name, count, run) })
	}
	b.ReportMetric(float64(count*round)/lastword.Seconds(), "msgs/s")
	b.ReportMetric(plain.Seconds()/lastword.Seconds(), "x-plain")
	b.ReportMetric(unbatched.Seconds()/lastword.Seconds(), "x-unbatched")
}

func consumeWithHandler(b *testing.B, stream *testenv.Stream, client *redis.Client, name string, count int, run func()) {
	var settled atomic.Int64
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	h, err := handler.New(name, redisstore.New(client), func(context.Context, *handler.Message[order]) error {
		run()
		return nil
	}, quiet(handler.Config{Observe: func(handler.Outcome) {
		if settled.Add(1) == int64(count) {
			stop()
		}
	}}))
	testenv.Must(b, err)
	testenv.Must(b, h.Run(ctx, sourceOn(stream, 0)))
}

// consumeUnbatched only drops repeats: it keeps no heads, and renews no leases.
func consumeUnbatched(b *testing.B, stream *testenv.Stream, client *redis.Client, name string, count int, run func()) {
	claim := redis.NewScript(`return redis.call('SET', KEYS[1], 'held', 'NX', 'GET', 'PX', 30000) or 'granted'`)
	commit := redis.NewScript(`if redis.call('GET', KEYS[1]) == 'held' then redis.call('SET', KEYS[1], 'done', 'EX', 86400) end return 0`)
	settle := func(m jetstream.Msg) (err error) {
		id, state := []string{m.Headers().Get(bus.HeaderID)}, "held"
		for state == "held" && err == nil {
			state, err = claim.Run(b.Context(), client, id).Text()
		}
		if state == "granted" {
			run()
			err = errors.Join(json.Unmarshal(m.Data(), new(order)), commit.Run(b.Context(), client, id).Err())
		}
		return errors.Join(err, m.Ack())
	}
	consumeWithWorkers(b, stream, name, count, 64, settle)
}

func consumeWithWorkers(b *testing.B, stream *testenv.Stream, name string, count, width int, settle func(jetstream.Msg) error) {
	var workers errgroup.Group
	work := make(chan jetstream.Msg, width)
	for range cap(work) {
		workers.Go(func() (err error) {
			for m := range work {
				err = errors.Join(err, settle(m))
			}
			return err
		})
	}
	consume(b, stream, name, count, func(m jetstream.Msg) error { work <- m; return nil })
	close(work)
	testenv.Must(b, workers.Wait())
}

func consume(b *testing.B, stream *testenv.Stream, name string, count int, use func(jetstream.Msg) error) {
	consumer, err := stream.Connect().CreateConsumer(b.Context(), "UPDATES", jetstream.ConsumerConfig{Durable: name, MaxAckPending: -1})
	testenv.Must(b, err)
	messages, err := consumer.Messages(jetstream.PullMaxMessages(2048))
	testenv.Must(b, err)
	defer messages.Stop()
	for range count {
		m, err := messages.Next()
		if err == nil {
			err = use(m)
		}
		if err != nil {
			b.Fatal(err)
		}
	}
}
