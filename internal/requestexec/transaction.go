package requestexec

import (
	"context"
	"errors"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
)

// In a transaction, the mark and the response commit with the endpoint's
// writes. A crash or a panic leaves none of them, and so a retry runs.

func (x *Executor) runInTransaction(ctx context.Context, r *state.Request, endpoint Endpoint) (state.KeyState, error) {
	tx, begun, err := x.beginTransaction(ctx, r)
	if err != nil {
		return state.KeyState{}, err
	}
	var mayHaveStored bool
	defer func() {
		tx.Rollback(context.Background()) // first, since it frees a connection
		if mayHaveStored {
			x.eraseIfForgotten(r)
		}
	}()
	if r == nil {
		return state.KeyState{}, x.callAndCommit(ctx, tx, nil, endpoint)
	}

	// A lease that a replica without transactions has left counts as held until maintenance clears it.
	found, err := r.Judge(begun.Values, begun.Conflicts[0] != storage.LockConflict{})
	if err != nil {
		return found, err
	}
	if found.Status != state.KeyUnused {
		return found, x.confirmReads(tx)
	}
	x.running.Store(r.Lock, r)
	defer x.running.CompareAndDelete(r.Lock, r)
	mayHaveStored = true
	return found, x.callAndCommit(ctx, tx, r, endpoint)
}

func (x *Executor) beginTransaction(
	ctx context.Context, r *state.Request,
) (tx storage.Tx, begun *storage.BeginResult, err error) {
	ns := x.cfg.Namespace
	request := &storage.BeginRequest{Namespace: ns.Location, Guard: ns.Guard, ForUser: true, Idle: x.cfg.Timeout + x.cfg.Lease}
	if r != nil {
		request.Claims = [][]string{{r.Lock}}
		request.Reads = r.Rows()
	}
	err = x.cfg.Caller.Call(func() bool { return ctx.Err() != nil }, func(ctx context.Context) (err error) {
		tx, begun, err = x.cfg.Transactor.Begin(ctx, request)
		return err
	})
	return tx, begun, err
}

// confirmReads waits until what a transaction has read would survive a failover.
func (x *Executor) confirmReads(tx storage.Tx) error {
	if confirmer, ok := tx.(storage.Confirmer); ok && confirmer.MustConfirm() {
		return x.callStore(confirmer.Confirm)
	}
	return nil
}

// callAndCommit returns an error if the endpoint's response must not be sent.
func (x *Executor) callAndCommit(ctx context.Context, tx storage.Tx, r *state.Request, endpoint Endpoint) error {
	ctx, cancel := x.endpointContext(ctx)
	defer cancel()
	if err := tx.StartRun(ctx, true); err != nil {
		return err
	}
	var response *format.Response
	var succeeded, returned bool
	err := tx.CallUser(ctx, func(ctx context.Context) error {
		response, succeeded = endpoint(ctx)
		returned = true
		return nil
	})
	switch {
	case !returned, errors.Is(err, storage.ErrContention), errors.Is(err, storage.ErrLost):
		return err
	case response == nil:
		return nil
	case !succeeded:
		// One of its statements may have failed, as on a unique index, and the savepoint undoes that too.
		// If the whole transaction has been lost instead, the response is still true, and a retry may run.
		if x.callStore(tx.UndoRun) == nil {
			return x.commit(tx, r, response)
		}
		return nil
	case err != nil:
		return err
	}
	return x.commit(tx, r, response)
}

func (x *Executor) commit(tx storage.Tx, r *state.Request, response *format.Response) error {
	var writes []storage.Write
	if r != nil {
		writes, _ = r.Answered(response, x.cfg.Clock())
	}
	err := x.callStore(func(ctx context.Context) error { return tx.Commit(ctx, writes) })
	if err == nil && r != nil {
		x.cfg.Count(rule.Applied)
	}
	return err
}
