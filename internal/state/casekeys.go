package state

import (
	"context"
	"strings"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// UnlistedCaseKeys returns the format.KeyRef of each case with a key prefix that may lack that row, being of format 1.
//
// That takes reading all cases, so it stores their rows as it goes, and later calls find nothing to do. It works
// in parts, which keeps what it has done if it runs out of time. It stores nothing until the handler has started
// in the present format, since replicas of format 1 may still open cases, and could not restore a backup of the rows.
func (ns *Namespace) UnlistedCaseKeys(ctx context.Context, prefix string) (found []storage.Ref, _ error) {
	if !ns.Schema.FromFormat1 {
		return nil, nil
	}
	digits := strings.Split("0123456789abcdef", "")
	refs := []storage.Ref{format.PolicyRef}
	for _, digit := range digits {
		refs = append(refs, format.KeysListedRef(digit))
	}
	values, err := ns.Driver.Get(ctx, ns.Location, refs)
	if err != nil {
		return nil, err
	}
	policy, isListed := values[0], values[1:]
	mayWrite := len(policy) > 0 && policy[0] == format.Version

	for i, digit := range digits {
		if isListed[i] != nil {
			continue
		}
		for rows, err := range ns.Rows.Pages(ctx, storage.Prefix(format.CasesTable, digit)) {
			if err != nil {
				return nil, err
			}
			cases := casesWithKeys(rows)
			for _, c := range cases {
				if strings.HasPrefix(c.Key, prefix) {
					found = append(found, c.KeyRef())
				}
			}
			mayWrite = mayWrite && ns.listCaseKeys(ctx, cases) == nil // a reader may have no right to write
		}
		mayWrite = mayWrite && ns.Rows.Write(ctx, storage.Set(format.KeysListedRef(digit), format.EmptyValue())) == nil
	}
	return found, nil
}

// casesWithKeys leaves out damaged cases, which any listing that comes upon them sets aside.
func casesWithKeys(rows []storage.Row) (cases []*format.Case) {
	for _, row := range rows {
		if c, err := format.DecodeCase(row.Key, row.Value); err == nil && c.Key != "" {
			cases = append(cases, c)
		}
	}
	return cases
}

// listCaseKeys writes the KeyRef of cases that were read under no lock. It takes back those of any
// that have moved meanwhile. Whoever moved such a case has written its new row.
func (ns *Namespace) listCaseKeys(ctx context.Context, cases []*format.Case) error {
	if len(cases) == 0 {
		return nil
	}
	var ids []string
	var writes, deletes []storage.Write
	for _, c := range cases {
		ids = append(ids, c.ID)
		writes = append(writes, storage.Set(c.KeyRef(), format.EmptyValue()))
	}
	if err := ns.Rows.Write(ctx, writes...); err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx) // or a row could be left that no case has
	now, err := ns.Cases(ctx, ids)
	if err != nil {
		return err
	}
	for i, c := range cases {
		if !c.ListedAt().Holds(now[i]) {
			deletes = append(deletes, storage.Set(c.KeyRef(), nil))
		}
	}
	if len(deletes) == 0 {
		return nil
	}
	return ns.Rows.Write(ctx, deletes...)
}
