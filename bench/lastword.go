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

	"github.com/lastword/lastword/bus/natsbus"
	"github.com/lastword/lastword/dedupstore/pgstore"
	"github.com/lastword/lastword/dedupstore/redisstore"
	"github.com/lastword/lastword/dedupstore/sqlitestore"
	"github.com/lastword/lastword/handler"
)

const handlerName = "orders"

// config is the default, but for what the heat asks. Retries come as soon as the peers' do.
func (e *entrant) config(batch int) handler.Config {
	config := handler.Config{
		Concurrency: e.Concurrency, Batch: batch, Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})),
		Observe: func(o handler.Outcome) {
			if o.Verdict == handler.Stale {
				e.stale.add(numberOf(o.Message.Data))
			}
		},
	}
	if e.FailsOncePercent > 0 {
		config.MinBackoff = time.Millisecond
	}
	if e.Once {
		config.Mode = handler.Once
	}
	return config
}

func (e *entrant) runHandler(ctx context.Context, h *handler.Handler) error {
	e.start()
	return h.Run(ctx, natsbus.New(e.js).Source(natsbus.Consumer{Stream: e.Workload.name(), Durable: e.Consumer, Start: natsbus.FromFirst()}))
}

func lastwordOnRedis(ctx context.Context, e *entrant) error {
	store := redisstore.New(redis.NewClient(&redis.Options{Addr: e.Store}))
	h, err := handler.New(handlerName, store, func(_ context.Context, m *handler.Message[[]byte]) error { return e.handle(numberOf(m.Value)) }, e.config(0))
	if e.Decodes {
		h, err = handler.New(handlerName, store, func(_ context.Context, m *handler.Message[order]) error { return e.handle(m.Value.Number) }, e.config(0))
	}
	if err != nil {
		return err
	}
	return e.runHandler(ctx, h)
}

func lastwordOnPostgres(workers int32, batch int) func(context.Context, *entrant) error {
	return func(ctx context.Context, e *entrant) error {
		pool, err := connectPostgres(ctx, e.Store, workers+1) // the store leaves one free
		if err != nil {
			return err
		}
		defer pool.Close()
		h, err := handler.NewTx(handlerName, pgstore.NewTx(pool), func(ctx context.Context, tx pgx.Tx, m *handler.Message[order]) error {
			_, err := tx.Exec(ctx, upsertSQL, m.Key, m.Time.UnixNano(), m.Value.Number)
			return errors.Join(err, e.handle(m.Value.Number))
		}, e.config(batch))
		if err != nil {
			return err
		}
		return e.runHandler(ctx, h.Handler)
	}
}

func lastwordOnSQLite(batch int) func(context.Context, *entrant) error {
	return func(ctx context.Context, e *entrant) error {
		store, err := sqlitestore.OpenTx(ctx, e.Store)
		if err != nil {
			return err
		}
		h, err := handler.NewTx(handlerName, store, func(ctx context.Context, tx *sql.Tx, m *handler.Message[order]) error {
			_, err := tx.ExecContext(ctx, upsertSQL, m.Key, m.Time.UnixNano(), m.Value.Number)
			return errors.Join(err, e.handle(m.Value.Number))
		}, e.config(batch))
		if err != nil {
			return err
		}
		return errors.Join(e.runHandler(ctx, h.Handler), store.Close())
	}
}
