package state

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// Nothing of a handler's state can be read without its identity, and that cannot be worked out from the rest.

// keepIdentityCopy writes the row at format.IdentityCopyRef, unless it is right.
func (ns *Namespace) keepIdentityCopy(ctx context.Context) error {
	row, err := ns.Rows.Get(ctx, format.IdentityCopyRef)
	if err != nil || bytes.Equal(row.Value, ns.Guard.Value) {
		return err
	}
	refs := []storage.Ref{format.IdentityCopyRef}
	return ns.Rows.UpdateUnsynced(ctx, format.IdentityLock, refs, func([][]byte, storage.Token) ([]storage.Write, error) {
		return []storage.Write{storage.Set(format.IdentityCopyRef, ns.Guard.Value)}, nil
	})
}

// identityMended is what Recover says of a damaged identity.
const identityMended = "the handler's identity was damaged, and has been mended from its copy"

// recoverIdentity mends the identity of the shard at a location, if that is damaged. It accepts no loss.
func recoverIdentity(ctx context.Context, driver storage.Driver, name, location string) (wasDamaged bool, _ error) {
	if _, err := findAt(ctx, driver, name, location); !errors.Is(err, format.ErrDamagedIdentity) {
		return false, nil
	}
	rows := unguardedRows(driver, location)
	if err := mendIdentity(ctx, rows); err != nil {
		return false, err
	}
	// A replica that was running has taken the damage for an emptied store, and has stored a refusal with no date.
	return true, changeLoss(ctx, rows, func(loss *checkpoint.Loss, _ storage.Token) bool {
		if loss.Refusal != checkpoint.Emptied || loss.RefusedAt != 0 || loss.TablesLost {
			return false
		}
		loss.Refusal = ""
		return true
	})
}

// mendIdentity replaces an identity with its copy, if it is still damaged.
func mendIdentity(ctx context.Context, rows *storage.Client) error {
	refs := []storage.Ref{format.IdentityRef, format.IdentityCopyRef}
	return rows.Update(ctx, format.IdentityLock, refs, func(values [][]byte, _ storage.Token) ([]storage.Write, error) {
		identity, spare := values[0], values[1]
		_, damage := format.DecodeIdentity(identity)
		if identity == nil || !errors.Is(damage, format.ErrDamagedIdentity) {
			return nil, nil
		}
		if _, err := format.DecodeIdentity(spare); err != nil {
			return nil, fmt.Errorf(`%w, and has no sound copy; run "lastword reset", and then restore a backup`, damage)
		}
		return []storage.Write{storage.Set(format.IdentityRef, spare)}, nil
	})
}
