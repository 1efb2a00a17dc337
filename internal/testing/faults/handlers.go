//go:build unix

package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler"
)

// config has short waits to suit frequent faults, and so more attempts.
func (s service) config() handler.Config {
	config := handler.Config{
		Lease:       lease,
		MinBackoff:  100 * time.Millisecond,
		MaxBackoff:  time.Second,
		MaxAttempts: 100,
		Ties:        handler.Converge,
	}
	if s.once {
		config.Mode = handler.Once
		config.Ties = handler.Hold
	}
	if s.transactional && !s.bulk {
		config.Batch = 30
	}
	config.Coalesce = s.coalesce
	return config
}

func (r *replica) newTxHandler(s service, database *dedupstore.TxStore[pgx.Tx]) (*handler.Handler, error) {
	var h *handler.TxHandler[pgx.Tx]
	var err error
	if s.bulk {
		h, err = handler.NewBulkTx(s.name, database, func(ctx context.Context, tx pgx.Tx, messages []*message) error {
			return s.applyInTx(ctx, tx, r.failSome(messages))
		}, s.config())
	} else {
		h, err = handler.NewTx(s.name, database, func(ctx context.Context, tx pgx.Tx, m *message) error {
			if r.failsNow(m) {
				return errPlanned
			}
			return s.applyInTx(ctx, tx, []*message{m})
		}, s.config())
	}
	if err != nil {
		return nil, err
	}
	return h.Handler, nil
}

func (r *replica) newLeasedHandler(s service, store *dedupstore.Store, target *redis.Client) (*handler.Handler, error) {
	apply := func(ctx context.Context, messages []*message) []error {
		errs := s.applyToTarget(ctx, target, messages, r.Number)
		for i, m := range messages {
			if errs[i] != nil {
				r.journal.addUncommitted(uncommittedRun{s.name, m.Key, m.FencingToken, false})
			}
		}
		return errs
	}
	store = r.journal.watch(s, store)
	config := s.config()
	config.Shards = r.Shards
	if !s.bulk {
		return handler.New(s.name, store, func(ctx context.Context, m *message) error {
			if r.failsNow(m) {
				return errPlanned
			}
			return apply(ctx, []*message{m})[0]
		}, config)
	}
	return handler.NewBulk(s.name, store, func(ctx context.Context, messages []*message) error {
		messages = r.failSome(messages)
		errs := apply(ctx, messages)
		if len(errs) > 0 && !slices.Contains(errs, nil) {
			return errs[0] // which fails the whole call
		}
		for i, m := range messages {
			if errs[i] != nil {
				m.Fail(errs[i])
			}
		}
		return nil
	}, config)
}

var errPlanned = errors.New("a planned failure")

// failsNow is true of one message in fifty, the first time that this replica is to run it.
// It spares a record that is reapplied, whose failure would open a case.
func (r *replica) failsNow(m *message) bool {
	if !brokerKinds[r.BrokerName].retriesInStore || !m.IsNew || m.Value%50 != 1 {
		return false
	}
	_, hasFailed := r.failed.LoadOrStore(m.Value, true)
	return !hasFailed
}

// failSome makes the planned failures of a bulk call, and returns its other messages.
func (r *replica) failSome(messages []*message) (others []*message) {
	for _, m := range messages {
		if r.failsNow(m) {
			m.Fail(errPlanned)
		} else {
			others = append(others, m)
		}
	}
	return others
}
