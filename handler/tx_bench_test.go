package handler_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/dedupstore/pgstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/testenv"
)

const upsertOrder = `INSERT INTO orders VALUES ($1, $2, $3) ON CONFLICT (key) DO UPDATE SET at = excluded.at, total = excluded.total`

// BenchmarkTransactional consumes one preloaded stream three times an iteration:
// with a transaction written by hand for each message, with a transactional
// handler on its default settings, and with Batch.
func BenchmarkTransactional(b *testing.B) {
	const workers = 16
	b.Run("postgres", func(b *testing.B) {
		url := testenv.NewDatabase(b).URL()
		store := pgstore.NewSQLTx(testenv.NewPool(b, fmt.Sprint(url, "&pool_max_conns=", workers+1)))
		defer func() { testenv.Must(b, store.Close()) }()
		benchmarkTransactional(b, store, "pgx", url, workers)
	})
	b.Run("sqlite", func(b *testing.B) {
		backend := testenv.SQLite(b)
		benchmarkTransactional(b, backend.OpenTx(), "sqlite", strings.TrimPrefix(backend.Address, "sqlite:"), 1)
	})
}

func benchmarkTransactional(b *testing.B, store *dedupstore.TxStore[*sql.Tx], driver, source string, workers int) {
	const count = 30_000
	db, err := sql.Open(driver, source)
	testenv.Must(b, err)
	defer func() { testenv.Must(b, db.Close()) }()
	db.SetMaxIdleConns(workers)
	stream := testenv.NewStream(b)
	messages, _ := workload(count)
	stream.Publish(messages...)

	var byHand, single, batched time.Duration
	var round, wantSum int
	timed := func(total *time.Duration, name string, consume func(name string)) {
		_, err := db.Exec(`DROP TABLE IF EXISTS orders; DROP TABLE IF EXISTS inbox;
			CREATE TABLE orders (key text PRIMARY KEY, at bigint, total bigint); CREATE TABLE inbox (id text PRIMARY KEY)`)
		testenv.Must(b, err)
		name, started := fmt.Sprint(name, round), time.Now()
		consume(name)
		stream.AwaitAcknowledged(name)
		*total += time.Since(started)
		var sum int
		if testenv.Must(b, db.QueryRow("SELECT sum(total) FROM orders").Scan(&sum)); wantSum != 0 && sum != wantSum {
			b.Fatalf("%s leaves totals of %d, and the one before it %d", name, sum, wantSum)
		}
		wantSum = sum
	}
	for b.Loop() {
		round++
		timed(&byHand, "hand", func(name string) { consumeByHand(b, stream, db, name, count, workers) })
		timed(&single, "single", func(name string) { consumeInTransactions(b, stream, store, name, count, 1) })
		timed(&batched, "batched", func(name string) { consumeInTransactions(b, stream, store, name, count, 1000) })
	}
	b.ReportMetric(float64(count*round)/byHand.Seconds(), "by-hand-msgs/s")
	b.ReportMetric(byHand.Seconds()/single.Seconds(), "default-x-by-hand")
	b.ReportMetric(byHand.Seconds()/batched.Seconds(), "batch-x-by-hand")
}

func consumeInTransactions(b *testing.B, stream *testenv.Stream, store *dedupstore.TxStore[*sql.Tx], name string, count, batch int) {
	var settled atomic.Int64
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	h, err := handler.NewTx(name, store, func(ctx context.Context, tx *sql.Tx, m *handler.Message[order]) error {
		_, err := tx.ExecContext(ctx, upsertOrder, m.Key, m.Time.UnixNano(), m.Value.Total)
		return err
	}, quiet(handler.Config{Batch: batch, Observe: func(handler.Outcome) {
		if settled.Add(1) == int64(count) {
			stop()
		}
	}}))
	testenv.Must(b, err)
	testenv.Must(b, h.Run(ctx, sourceOn(stream, 0)))
}

// consumeByHand drops repeats and late messages, and does not notice ties or reused IDs.
func consumeByHand(b *testing.B, stream *testenv.Stream, db *sql.DB, name string, count, workers int) {
	settle := func(m jetstream.Msg) error {
		var value order
		submitted, err := time.Parse(time.RFC3339Nano, m.Headers().Get(bus.HeaderTime))
		if err := errors.Join(err, json.Unmarshal(m.Data(), &value)); err != nil {
			return err
		}
		tx, err := db.Begin()
		if err != nil {
			return err
		}
		result, err := tx.Exec(`INSERT INTO inbox VALUES ($1) ON CONFLICT DO NOTHING`, m.Headers().Get(bus.HeaderID))
		if err != nil {
			return err
		}
		if fresh, _ := result.RowsAffected(); fresh == 1 {
			_, err = tx.Exec(upsertOrder+` WHERE orders.at < excluded.at`, m.Headers().Get(bus.HeaderKey), submitted.UnixNano(), value.Total)
		}
		return errors.Join(err, tx.Commit(), m.Ack())
	}
	consumeWithWorkers(b, stream, name, count, workers, settle)
}
