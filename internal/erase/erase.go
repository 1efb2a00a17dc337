// Package erase removes a key's data from everything that a handler stores: its record and
// history, its cases, waiting messages, results and last errors, and the outbox.
//
// The first commit erases the record and leaves a tombstone, after which nothing that the tombstone
// covers can be stored again. The rest is erased in further commits, so a key may have any amount of
// data. An erasure that is interrupted is safe to repeat.
package erase

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/version"
)

// Result is what an erasure has removed.
type Result struct {
	Through time.Time   // the latest submission time that the tombstone covers
	Version bus.Version // the latest version that it covers, if any
	Record  bool        // the key had one

	Cases, Versions, Results, Unpublished int

	Waiting      int // messages that waited in the store for a retry
	StillWaiting int // such commands and events, which remain until they have run

	Undecided int // cases that remain, and may hold some of the key's data
}

// Forget erases a key's data. Its tombstone also covers the version through, unless that is zero.
// With an error, it also returns what it has removed so far.
func Forget(
	ctx context.Context, ns *state.Namespace, key string, through bus.Version, edit state.Editor,
) (Result, error) {
	return newEraser(ns, key, through, edit).forget(ctx)
}

func newEraser(ns *state.Namespace, key string, through bus.Version, edit state.Editor) *eraser {
	return &eraser{
		ns: ns, key: key, through: rule.Position{Version: version.Version(through)}, edit: edit,
		erasedEnvelopes: map[string]bool{},
	}
}

func (e *eraser) forget(ctx context.Context) (Result, error) {
	if err := e.checkThrough(ctx); err != nil {
		return Result{}, err
	}
	if err := e.readLastForgotten(ctx); err != nil {
		return Result{}, err
	}
	locks := state.LockSet{
		// Without EmittedLock, whoever publishes could turn an erased message into an undeliverable case.
		Locks:       []string{format.KeyLockPrefix + e.key, format.EmittedLock},
		Rows:        []storage.Ref{format.RecordRef(e.key), format.TombstoneRef(e.key)},
		DropsIntent: true,
	}
	if err := e.edit(ctx, locks, func(s *state.WriteSet) error { return e.writeTombstone(ctx, s) }); err != nil {
		return Result{}, err
	}
	err := inOrder(ctx,
		e.eraseWaiting,
		e.eraseCases,
		e.eraseHistory,
		e.eraseChanges,
		e.eraseResults,
		e.eraseLastErrors,
		e.eraseLastErrorsOfFormat1,
		e.eraseLateCases,
		e.eraseEnvelopes,
		e.eraseAnnouncements,
		e.purgeIntents,
	)
	return e.result, err
}

// inOrder takes the steps until one fails.
func inOrder(ctx context.Context, steps ...func(context.Context) error) error {
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// eraser is one call of Forget.
type eraser struct {
	ns      *state.Namespace
	key     string
	through rule.Position
	edit    state.Editor
	result  Result

	erasedEnvelopes map[string]bool // the IDs of the cases that eraseEnvelopes has erased
	lastForgotten   time.Time       // zero unless the key has been forgotten before

	// These are set by the first commit. What is stored after it is new data, and must stay.
	tombstone     format.Tombstone
	casesToErase  map[string]bool // by ID
	waitingNames  []string
	resultDeletes []storage.Write
	changeDeletes []storage.Write
}

// checkThrough refuses a version that would cover none of the record's, before anything is erased.
func (e *eraser) checkThrough(ctx context.Context) error {
	if !e.through.HasVersion() {
		return nil
	}
	row, err := e.ns.Rows.Get(ctx, format.RecordRef(e.key))
	if err != nil {
		return err
	}
	record, err := format.ReadRecord(e.key, row.Value)
	if format.IsDamage(err) { // it is erased like any other
		return nil
	}
	if other, isOther := new(record.Heads()).OtherKind(e.through); err == nil && isOther {
		return fmt.Errorf("version %s is of another kind than the record's, which is %s", e.through.Version, other)
	}
	return err
}

// writeTombstone is the first commit. It may be called more than once.
func (e *eraser) writeTombstone(ctx context.Context, s *state.WriteSet) error {
	cases, err := e.findCases(ctx)
	if err != nil {
		return err
	}
	unsent, err := e.findUnsent(ctx)
	if err != nil {
		return err
	}
	// These are listed now, under the key's lock, which tells them from those that are stored later.
	if e.resultDeletes, err = e.deletesOf(ctx, format.ResultsSpan(e.key)); err != nil {
		return err
	}
	if e.changeDeletes, err = e.deletesOf(ctx, format.ChangesSpan(e.key)); err != nil {
		return err
	}
	versions, err := e.findVersions(ctx)
	if err != nil {
		return err
	}
	waiting, err := e.findWaiting(ctx)
	if err != nil {
		return err
	}
	erased, err := s.EraseRecord(e.key, cases, waiting, versions)
	if err != nil {
		return err
	}
	for i := range unsent {
		s.Sent(&unsent[i])
	}

	e.tombstone = erased.Tombstone
	e.chooseCases(cases)
	e.result = Result{Through: e.tombstone.Through, Record: erased.Existed, Cases: erased.Ties, Unpublished: len(unsent)}
	e.result.Version = bus.Version(erased.At.Version)
	return nil
}

func (e *eraser) chooseCases(cases []*format.Case) {
	e.casesToErase = map[string]bool{}
	for _, c := range cases {
		e.casesToErase[c.ID] = true
	}
}

// findVersions returns the versions to cover besides the record's own: the one that the
// caller has given, and the last in history, which stands in if the record is damaged.
func (e *eraser) findVersions(ctx context.Context) (versions []rule.Position, _ error) {
	if !e.ns.Schema.ByVersion {
		return nil, nil
	}
	var inHistory format.Tombstone // which keeps only the last of each kind
	for row, err := range e.ns.Rows.Each(ctx, e.historySpan()) {
		if err != nil {
			return nil, err
		}
		inHistory.AddVersion(format.VersionInHistoryKey(e.key, row.Key))
	}
	for _, v := range inHistory.Versions {
		versions = append(versions, rule.Position{Version: v})
	}
	if e.through.HasVersion() {
		versions = append(versions, e.through)
	}
	return versions, nil
}

func (e *eraser) historySpan() storage.Span {
	return storage.Prefix(format.HistoryTable, format.HistoryPrefix(e.key))
}

func (e *eraser) eraseHistory(ctx context.Context) (err error) {
	span := e.historySpan()
	if !e.ns.Schema.ByVersion {
		span.To = format.HistoryKey(e.key, rule.Position{Time: e.tombstone.Through})
	}
	e.result.Versions, err = e.ns.Rows.DeleteEach(ctx, span, func(row storage.Row) ([]storage.Ref, error) {
		if e.ns.Schema.ByVersion && !e.tombstone.CoversVersion(format.VersionInHistoryKey(e.key, row.Key)) {
			return nil, nil // it has been added since the first commit
		}
		entry, err := format.DecodeHistoryEntry(row.Value)
		if err != nil && !format.IsDamage(err) { // a damaged entry is erased like any other
			return nil, err
		}
		return append(withDataRow(row, &entry.Contender), format.EntryListRefOf(row.Ref)), nil
	})
	return err
}

// withDataRow names a row, and the data row of its message if that has one.
func withDataRow(row storage.Row, c *rule.Contender) []storage.Ref {
	if c.DataRow == "" {
		return []storage.Ref{row.Ref}
	}
	return []storage.Ref{row.Ref, format.DataRef(c.DataRow)}
}

// deletesOf returns the writes that delete the rows of a span.
func (e *eraser) deletesOf(ctx context.Context, span storage.Span) ([]storage.Write, error) {
	var deletes []storage.Write
	for row, err := range e.ns.Rows.Each(ctx, span) {
		if err != nil {
			return nil, err
		}
		deletes = append(deletes, storage.Set(row.Ref, nil))
	}
	return deletes, nil
}

func (e *eraser) eraseChanges(ctx context.Context) error {
	for deletes := range slices.Chunk(e.changeDeletes, storage.PageSize) {
		if err := e.ns.Rows.Write(ctx, deletes...); err != nil {
			return err
		}
	}
	return nil
}

func (e *eraser) eraseResults(ctx context.Context) (err error) {
	if e.ns.Schema.ForRequests { // whose responses are not stored under the key's lock: see EraseIfForgotten in package state
		if e.resultDeletes, err = e.deletesOf(ctx, format.ResultsSpan(e.key)); err != nil {
			return err
		}
	}
	for deletes := range slices.Chunk(e.resultDeletes, storage.PageSize) {
		if err := e.ns.Rows.Write(ctx, deletes...); err != nil {
			return err
		}
		e.result.Results += len(deletes)
	}
	return nil
}

// purgeIntents erases the copies of settled messages that a store keeps with those that are still running.
func (e *eraser) purgeIntents(ctx context.Context) error {
	_, err := e.ns.Rows.Exchange(ctx, &storage.Batch{PurgeIntents: true})
	return err
}
