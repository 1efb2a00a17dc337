package main

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/natsbus"
	"github.com/lastword/lastword/dedupstore/pgstore"
	"github.com/lastword/lastword/dedupstore/redisstore"
	"github.com/lastword/lastword/dedupstore/sqlitestore"
	"github.com/lastword/lastword/handler"
)

const handlerName = "orders"

// config is the default, but for what the trial asks. Retries come as soon as the peers' do.
func (c *consumer) config(batch int) handler.Config {
	config := handler.Config{
		Concurrency: c.Concurrency,
		Batch:       batch,
		Logger:      slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})),
		Observe: func(o handler.Outcome) {
			if o.Verdict == handler.Stale {
				c.stale.increment(numberOf(o.Message.Data))
			}
			c.stopwatch.count()
		},
	}
	if c.FailsOncePercent > 0 {
		config.MinBackoff = time.Millisecond
	}
	if c.Once {
		config.Mode = handler.Once
	}
	return config
}

func (c *consumer) runHandler(ctx context.Context, h *handler.Handler) error {
	source, err := c.source()
	if err != nil {
		return err
	}
	c.start()
	return h.Run(ctx, source)
}

// source has the default settings. Its client lasts as long as the process.
func (c *consumer) source() (bus.Source, error) {
	switch c.broker {
	case onKafka:
		return c.kafkaSource()
	case onRabbitMQ:
		return c.rabbitSource(), nil
	}
	consumer := natsbus.Consumer{Stream: c.Workload.name(), Durable: c.Consumer, Start: natsbus.FromFirst()}
	return natsbus.New(c.js).Source(consumer), nil
}

func lastwordOnRedis(ctx context.Context, c *consumer) error {
	return c.runOnRedis(ctx, c.config(0))
}

func lastwordCoalescing(ctx context.Context, c *consumer) error {
	config := c.config(0)
	config.Coalesce = true
	return c.runOnRedis(ctx, config)
}

func lastwordOnCluster(shards int) consumeFunc {
	return func(ctx context.Context, c *consumer) error {
		config := c.config(0)
		config.Shards = shards
		return c.runOn(ctx, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{c.Store}}), config)
	}
}

func (c *consumer) runOnRedis(ctx context.Context, config handler.Config) error {
	return c.runOn(ctx, redis.NewClient(&redis.Options{Addr: c.Store}), config)
}

func (c *consumer) runOn(ctx context.Context, client redis.UniversalClient, config handler.Config) error {
	store := redisstore.New(client)
	h, err := handler.New(handlerName, store, func(_ context.Context, m *handler.Message[[]byte]) error {
		return c.handle(numberOf(m.Value))
	}, config)
	if c.Decodes {
		h, err = handler.New(handlerName, store, func(_ context.Context, m *handler.Message[order]) error {
			return c.handle(m.Value.Number)
		}, config)
	}
	if err != nil {
		return err
	}
	return c.runHandler(ctx, h)
}

func lastwordOnPostgres(workers int32, batch int) consumeFunc {
	return func(ctx context.Context, c *consumer) error {
		pool, err := connectPostgres(ctx, c.Store, workers+1) // the store leaves one free
		if err != nil {
			return err
		}
		defer pool.Close()
		upsert := func(ctx context.Context, tx pgx.Tx, m *handler.Message[order]) error {
			_, err := tx.Exec(ctx, upsertSQL, m.Key, m.Time.UnixNano(), m.Value.Number)
			return errors.Join(err, c.handle(m.Value.Number))
		}
		h, err := handler.NewTx(handlerName, pgstore.NewTx(pool), upsert, c.config(batch))
		if err != nil {
			return err
		}
		return c.runHandler(ctx, h.Handler)
	}
}

const bulkUpsertSQL = `INSERT INTO orders SELECT * FROM unnest($1::text[], $2::bigint[], $3::bigint[])` + onKeySQL

func lastwordBulkOnPostgres(workers int32, batch int) consumeFunc {
	return func(ctx context.Context, c *consumer) error {
		pool, err := connectPostgres(ctx, c.Store, workers+1) // the store leaves one free
		if err != nil {
			return err
		}
		defer pool.Close()
		h, err := handler.NewBulkTx(handlerName, pgstore.NewTx(pool), c.upsertAll, c.config(batch))
		if err != nil {
			return err
		}
		return c.runHandler(ctx, h.Handler)
	}
}

func (c *consumer) upsertAll(ctx context.Context, tx pgx.Tx, messages []*handler.Message[order]) error {
	keys := make([]string, 0, len(messages))
	times := make([]int64, 0, len(messages))
	numbers := make([]int64, 0, len(messages))
	for _, m := range messages {
		if err := c.handle(m.Value.Number); err != nil {
			m.Fail(err)
			continue
		}
		keys = append(keys, m.Key)
		times = append(times, m.Time.UnixNano())
		numbers = append(numbers, int64(m.Value.Number))
	}
	_, err := tx.Exec(ctx, bulkUpsertSQL, keys, times, numbers)
	return err
}

func lastwordOnSQLite(batch int) consumeFunc {
	return func(ctx context.Context, c *consumer) error {
		store, err := sqlitestore.OpenTx(ctx, c.Store)
		if err != nil {
			return err
		}
		upsert := func(ctx context.Context, tx *sql.Tx, m *handler.Message[order]) error {
			_, err := tx.ExecContext(ctx, upsertSQL, m.Key, m.Time.UnixNano(), m.Value.Number)
			return errors.Join(err, c.handle(m.Value.Number))
		}
		h, err := handler.NewTx(handlerName, store, upsert, c.config(batch))
		if err != nil {
			return err
		}
		return errors.Join(c.runHandler(ctx, h.Handler), store.Close())
	}
}
