package state

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// MayRun returns storage.ErrEmptied if the state that was opened is gone,
// and a *checkpoint.Refusal if the store has lost data and the handler must not run.
func (ns *Namespace) MayRun(ctx context.Context) error {
	loss, err := ns.Loss(ctx)
	if err != nil {
		return err
	}
	return loss.Err()
}

// Loss reads what is stored of the times that the store has lost data. It returns storage.ErrEmptied as MayRun does.
func (ns *Namespace) Loss(ctx context.Context) (checkpoint.Loss, error) {
	began := time.Now()
	values, err := ns.getVerified(ctx, format.LossRef, format.RecordSweepRef)
	if err != nil {
		return checkpoint.Loss{}, err
	}
	ns.sweepNotice.note(values[1], began) // a running replica comes here every second, which spares its messages that read
	return format.DecodeLoss(values[0])
}

// Refusal says why the handler refuses to run until Recover is called, or returns "".
func (ns *Namespace) Refusal(ctx context.Context) (reason string, err error) {
	if _, losesTables := ns.Driver.(storage.TableGuard); losesTables {
		if err := ns.Driver.Check(ctx, ns.Location); errors.Is(err, storage.ErrBehind) {
			return err.Error(), nil
		}
	}
	err = ns.MayRun(ctx)
	if errors.Is(err, storage.ErrBehind) {
		return err.Error(), nil
	}
	return "", err
}

// changeLoss updates the row at format.LossRef under its lock, if change reports true.
func changeLoss(ctx context.Context, rows *storage.Client, change func(*checkpoint.Loss, storage.Token) bool) error {
	refs := []storage.Ref{format.LossRef}
	return rows.Update(ctx, format.LossLock, refs, func(values [][]byte, now storage.Token) ([]storage.Write, error) {
		loss, err := format.DecodeLoss(values[0])
		if err != nil || !change(&loss, now) {
			return nil, err
		}
		return []storage.Write{storage.Set(format.LossRef, format.EncodeLoss(&loss))}, nil
	})
}

// Resalt changes the idempotency key of every run from now on.
func (ns *Namespace) Resalt(ctx context.Context) error {
	return changeLoss(ctx, ns.Rows, func(loss *checkpoint.Loss, _ storage.Token) bool {
		loss.Salt = newSalt()
		return true
	})
}

// newSalt is random, since the store may also have lost the salt before it. Zero means no salt.
func newSalt() uint32 { return rand.Uint32() | 1 }

// Refuse stores a refusal, unless an operator has accepted that loss meanwhile.
// It does so even if the state that was opened has vanished.
func (ns *Namespace) Refuse(ctx context.Context, refusal *checkpoint.Refusal) error {
	return changeLoss(ctx, unguardedRows(ns.Driver, ns.Location), func(loss *checkpoint.Loss, _ storage.Token) bool {
		if loss.Accepts(refusal.At) {
			return false
		}
		loss.Refuse(refusal)
		return true
	})
}

// Recover lets a handler that refuses to run go on. It returns what was lost, or "" if it was not refusing.
func Recover(ctx context.Context, driver storage.Driver, name string) (lost string, err error) {
	origin, err := Locate(ctx, driver, name)
	if err != nil {
		return "", err
	}
	others, err := otherShardLocations(ctx, driver, origin)
	if err != nil {
		return "", err
	}
	var losses, notRefusing []string
	var anyWasMended bool
	var errs []error // a shard that is down does not hold up the others
	for _, location := range append([]string{origin}, others...) {
		var loss string
		wasMended, err := recoverIdentity(ctx, driver, name, location)
		if err == nil {
			loss, err = acceptRefusal(ctx, driver, location)
		}
		anyWasMended = anyWasMended || wasMended
		errs = append(errs, inShardAt(location, err))
		switch {
		case err != nil:
		case loss == "":
			notRefusing = append(notRefusing, location)
		case !slices.Contains(losses, loss):
			losses = append(losses, loss)
		}
	}
	if len(losses) > 0 { // the handler may have stopped before it had checked every shard
		for _, location := range notRefusing {
			errs = append(errs, inShardAt(location, acceptUnnoticedLoss(ctx, unguardedRows(driver, location))))
		}
	}
	if anyWasMended {
		losses = append(losses, identityMended)
	}
	if err = errors.Join(errs...); err == nil && len(losses) == 0 {
		_, err = find(ctx, driver, name) // so that a misspelt name is an error
	}
	return strings.Join(losses, "; "), err
}

// acceptRefusal accepts the loss for which the shard at a location refuses to run, and returns it, if there is one.
func acceptRefusal(ctx context.Context, driver storage.Driver, location string) (lost string, err error) {
	rows := unguardedRows(driver, location)
	if guard, ok := driver.(storage.TableGuard); ok {
		// The store's own refusal is first turned into a stored one, which stands if the rest is interrupted.
		err := guard.AcceptLostTables(ctx, location, func(tables []string) (storage.Row, error) {
			return refusalForTables(ctx, rows, tables)
		})
		if err != nil {
			return "", err
		}
	}
	err = changeLoss(ctx, rows, func(loss *checkpoint.Loss, now storage.Token) bool {
		lost = loss.Refusal
		if lost == "" {
			return false
		}
		loss.Accept(now)
		loss.Salt = newSalt()
		return true
	})
	return lost, err
}

// acceptUnnoticedLoss has a shard repair, and not refuse, any loss so far that it has yet to notice.
func acceptUnnoticedLoss(ctx context.Context, rows *storage.Client) error {
	return changeLoss(ctx, rows, func(loss *checkpoint.Loss, now storage.Token) bool {
		loss.Accept(now)
		return true
	})
}

// refusalForTables returns the row at format.LossRef, with a refusal for tables that have vanished.
func refusalForTables(ctx context.Context, rows *storage.Client, tables []string) (storage.Row, error) {
	row, err := rows.Get(ctx, format.LossRef)
	if err != nil {
		return row, err
	}
	loss, err := format.DecodeLoss(row.Value)
	loss.RefuseForTables(tables, slices.Contains(tables, format.RecordsTable.Name))
	row.Value = format.EncodeLoss(&loss)
	return row, err
}

// acceptReset leaves the only row that follows a reset, to show that the state was deleted on purpose.
func acceptReset(ctx context.Context, rows *storage.Client) error {
	return changeLoss(ctx, rows, func(loss *checkpoint.Loss, now storage.Token) bool {
		loss.Accept(now)
		loss.Reset = true
		return true
	})
}
