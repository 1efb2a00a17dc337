package backup

import (
	"fmt"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// Audit is a Visitor that decodes all that it is shown, and fails on what this Lastword cannot read.
type Audit struct {
	Rows    map[string]int // by table
	Intents int
	Name    string // the handler's, if it has been renamed

	shard int // that is being shown

	// An intent cannot be decoded without the identity, which may come later in the walk.
	identity []byte
	intents  [][]byte
}

// Row implements storage.Visitor.
func (a *Audit) Row(w storage.Write) error {
	const maxKeyShown = 80
	if a.Rows == nil {
		a.Rows = map[string]int{}
	}
	a.Rows[w.Table.Name]++
	if w.Ref == format.IdentityRef {
		a.identity = w.Value
	}
	if w.Ref == format.NameRef {
		a.Name, _ = format.DecodeName(w.Value) // Check reports damage
	}
	if err := format.Check(w.Row); err != nil {
		return fmt.Errorf("row %q of table %s: %w", format.Clip(w.Key, maxKeyShown), w.Table.Name, err)
	}
	return nil
}

// Intent implements storage.Visitor.
func (a *Audit) Intent(_ string, intent []byte) error {
	a.Intents++
	a.intents = append(a.intents, intent)
	return nil
}

// NextShard implements Visitor.
func (a *Audit) NextShard() error {
	_, err := a.finishShard()
	a.shard++
	a.identity = nil
	a.intents = nil
	return err
}

// Finish is called after the last shard.
func (a *Audit) Finish() error {
	count, err := a.finishShard()
	if err == nil && count != a.shard+1 {
		return fmt.Errorf("%w: it has %d of the handler's %d shards", storage.ErrVersion, a.shard+1, count)
	}
	return err
}

// finishShard checks what needs the whole of a shard's walk, and returns how many shards its identity speaks of.
func (a *Audit) finishShard() (count int, _ error) {
	if a.identity == nil {
		return 0, fmt.Errorf("%w: the handler's identity is missing", storage.ErrVersion)
	}
	identity, err := format.DecodeIdentity(a.identity)
	if err != nil {
		return 0, err
	}
	for _, intent := range a.intents {
		if _, err := format.DecodeIntent(intent, &identity.Schema.Granularity); err != nil {
			return 0, err
		}
	}
	return identity.Schema.ShardCount(), nil
}
