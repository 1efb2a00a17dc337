package ledger

import (
	"bytes"
	"context"
	"crypto/rand"
	"time"

	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
)

// A handler with no code has no consumer to run its decisions. Its policy is
// stored, so that the reviewer's own process can.

func encodePolicy(p *rule.Policy) []byte {
	e := newEncoder(32)
	e.flags(p.Converge, p.SeqAcrossSources)
	e.strings(p.Prefer)
	for _, d := range []time.Duration{p.Precision, p.MaxSkew, p.Retention} {
		e.int(int64(d))
	}
	return e.out
}

// SavePolicy stores the policy, if it is not the one stored.
func (l *Ledger) SavePolicy(ctx context.Context, p *rule.Policy) error {
	row, err := l.get(ctx, policyRef)
	if value := encodePolicy(p); err == nil && !bytes.Equal(row.Value, value) {
		row.Value = value
		commits := []storage.Commit{{Writes: []storage.Write{{Row: row}}}}
		_, err = l.Driver.Exchange(ctx, &storage.Batch{Namespace: l.Name, Session: rand.Text(), Number: 1, Guard: l.Guard, Commits: commits})
	}
	return err
}

// Policy returns the one that was last saved.
func (l *Ledger) Policy(ctx context.Context) (p rule.Policy, err error) {
	row, err := l.get(ctx, policyRef)
	if err != nil || row.Value == nil {
		return p, err
	}
	d := newDecoder("the policy of handler "+l.Name, row.Value)
	d.flags(&p.Converge, &p.SeqAcrossSources)
	p.Prefer, p.Precision, p.MaxSkew, p.Retention = d.strings(), time.Duration(d.int()), time.Duration(d.int()), time.Duration(d.int())
	return p, d.finish()
}
