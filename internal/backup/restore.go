package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
)

// Restoration is a Visitor that stores the rows and intents of a backup.
// Until it is finished, nobody else can open the handler.
type Restoration struct {
	ctx    context.Context
	shards state.Shards

	// dropsCheckpoints is set if the file may lack messages that waited for a retry, which its checkpoints
	// would vouch for. Without those the handler reads its whole stream again.
	dropsCheckpoints bool

	shard      int      // that is being stored
	identities [][]byte // of each shard, as they were backed up

	// What has yet to be sent. Writes are by row, because a walk may repeat a row and a batch must not.
	writes map[storage.Ref]storage.Write
	claims []storage.Claim
	size   int
}

// BeginRestoration starts again from nothing if an earlier one has not finished.
// name is the one that the handler had when it was backed up.
func BeginRestoration(ctx context.Context, driver storage.Driver, of Summary, name string) (*Restoration, error) {
	if err := errors.Join(state.CheckName(of.Handler), state.CheckName(name), driver.Check(ctx, of.Handler)); err != nil {
		return nil, err
	}
	for shard := range of.Shards { // each may have a clock of its own
		rows := storage.NewClient(driver, storage.ShardNamespace(of.Handler, shard, of.Shards), storage.Row{})
		if err := awaitToken(ctx, rows, of.LastToken); err != nil {
			return nil, state.InShard(shard, of.Shards, err)
		}
	}
	name, err := state.NameForRestore(ctx, driver, of.Handler, name, of.Shards)
	if err != nil {
		return nil, err
	}
	shards, err := state.BeginRestore(ctx, driver, name, of.Shards)
	if err != nil {
		return nil, err
	}
	return &Restoration{
		ctx: ctx, shards: shards, identities: make([][]byte, len(shards)), writes: map[storage.Ref]storage.Write{},
		dropsCheckpoints: of.ByFormat1,
	}, nil
}

// Name returns the name under which the handler is being restored.
func (r *Restoration) Name() string { return r.shards[0].Name }

// awaitToken waits until the store's tokens, which follow its clock, are above the backup's last.
// Fencing tokens then keep rising from one store to the next.
func awaitToken(ctx context.Context, rows *storage.Client, last storage.Token) error {
	const maxWait = 5 * time.Second
	reply, err := rows.Exchange(ctx, &storage.Batch{})
	if err != nil || reply.Token > last {
		return err
	}
	behind := time.Duration(last-reply.Token) * time.Microsecond
	if behind > maxWait {
		return fmt.Errorf("the store's clock is %s behind that of the store that was backed up, "+
			"so fencing tokens would fall; set it right, or wait that long", behind.Round(time.Second))
	}
	time.Sleep(behind)
	return nil
}

// Row implements storage.Visitor.
func (r *Restoration) Row(w storage.Write) error {
	if _, isCheckpoint := format.QueueOfCheckpoint(w.Ref); isCheckpoint && r.dropsCheckpoints {
		return nil
	}
	switch w.Ref {
	case format.IdentityRef:
		r.identities[r.shard] = w.Value
	case format.IdentityCopyRef: // the restored state gets a new identity
	case format.NameRef: // state.NameForRestore has seen to it
	case format.ReplicasRef: // none of them is running here
	default:
		r.writes[w.Ref] = w
	}
	return r.flushIfFull(len(w.Value))
}

// Intent implements storage.Visitor. The intent is stored with a lease that ends at
// once, so a consumer finds it as if its holder had crashed.
func (r *Restoration) Intent(lock string, intent []byte) error {
	r.claims = append(r.claims, storage.Claim{Locks: []string{lock}, Intent: intent})
	return r.flushIfFull(len(intent))
}

// NextShard implements Visitor.
func (r *Restoration) NextShard() error {
	if r.shard+1 == len(r.shards) {
		return Bad("it has changed while it was being read")
	}
	err := r.flush()
	r.shard++
	return err
}

func (r *Restoration) flushIfFull(added int) error {
	const maxItems, maxSize = 2048, 4 << 20
	r.size += added
	if len(r.writes)+len(r.claims) < maxItems && r.size < maxSize {
		return nil
	}
	return r.flush()
}

func (r *Restoration) flush() error {
	commit := storage.Commit{Writes: slices.Collect(maps.Values(r.writes))}
	batch := storage.Batch{Lease: time.Microsecond, Commits: []storage.Commit{commit}, Claims: r.claims}
	clear(r.writes)
	r.claims = nil
	r.size = 0
	_, err := r.shards[r.shard].Rows.Exchange(r.ctx, &batch)
	return state.InShard(r.shard, len(r.shards), explainOvertaken(err))
}

// Finish opens the handler to its consumers.
func (r *Restoration) Finish() error {
	if err := r.flush(); err != nil {
		return err
	}
	for i, ns := range slices.Backward(r.shards) {
		identity, err := format.DecodeIdentity(r.identities[i])
		if err == nil {
			err = ns.FinishRestore(r.ctx, identity.Schema)
		}
		if err != nil {
			return state.InShard(i, len(r.shards), explainOvertaken(err))
		}
	}
	return nil
}

func explainOvertaken(err error) error {
	if errors.Is(err, storage.ErrEmptied) {
		return errors.New("another restore, or a reset, has overtaken this one")
	}
	return err
}
