package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/digest"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
)

// A damaged case, outbox row, waiting message, request to reapply or intent must not stop the work around it. Whoever
// finds one sets it aside: in one commit the row is deleted, and an invalid case is opened with its
// bytes. That case is announced, counted and dismissed like any other.
//
// Damaged records, marks and tombstones stay where they are, because without them
// a message could run wrongly. MessageState.Damage reports those.

// damageReport is what goes into the case about some damage.
type damageReport struct {
	what        string // completes "... is damaged"
	consequence string
	key         string // of the record that it concerns, if that can be made out, so that forgetting finds it
	id          string // by which a search is to find it
	data        []byte
	occasion    string // tells it from other damage with the same data; by default, the time
}

func (s *WriteSet) openDamageCase(report damageReport) {
	occasion := cmp.Or(report.occasion, format.InstantText(s.clock()))
	contender := rule.Contender{ID: format.Clip(report.id, bus.MaxStampBytes), Data: report.data}
	s.OpenCase(&format.Case{
		ID:         format.CaseID(s.ns.Origin, format.KindInvalid, report.what, string(report.data), occasion),
		Kind:       format.KindInvalid,
		Reason:     fmt.Sprintf("%s is damaged, and has been set aside. %s", report.what, report.consequence),
		Key:        format.Clip(report.key, bus.MaxStampBytes),
		Contenders: []rule.Contender{contender},
	})
}

// setAside replaces a damaged row, or one whose data is damaged, with a case.
func (s *WriteSet) setAside(row storage.Row) {
	var report damageReport
	switch row.Table {
	case format.CasesTable:
		report = s.salvageCase(row)
	case format.EmittedTable:
		report = s.salvageEmitted(row)
	case format.WaitingTable:
		report = s.salvageWaiting(row)
	case format.AnnouncementsTable:
		report.what = "an announcement"
		report.consequence = "Its case is in the queue all the same."
	default:
		report.what = "a request to reapply records"
		report.consequence = "Make the request again."
	}
	report.id = cmp.Or(report.id, digest.UUID(digest.Of(row.Key)))
	report.what += " (" + report.id + ")"
	s.put(row.Ref, nil)
	s.openDamageCase(report)
}

func (s *WriteSet) salvageCase(row storage.Row) damageReport {
	readable, _ := format.DecodeCase(row.Key, row.Value) // the fields before the damage
	report := damageReport{
		what:        "a stored case",
		consequence: "No decision on it will run. If its message still matters, send that again.",
		key:         cmp.Or(readable.EmitterKey, readable.Key),
		id:          row.Key,
		data:        row.Value,
	}
	if readable.Kind != format.KindTie { // a tie shares its data rows with the record
		report.data = s.takeDataRows(report.data, readable.StoredMessages()...)
	}
	return report
}

func (s *WriteSet) salvageEmitted(row storage.Row) damageReport {
	readable, _ := format.DecodeUnsent(row) // the fields before the damage
	return damageReport{
		what:        "an emitted message",
		consequence: "It may not have been published. Those behind it have gone on.",
		key:         cmp.Or(readable.EmitterKey, readable.Key),
		data:        s.takeDataRows(row.Value, readable.Contender),
	}
}

// takeDataRows deletes the data rows of some messages, and returns salvaged with their bytes appended.
func (s *WriteSet) takeDataRows(salvaged []byte, messages ...rule.Contender) []byte {
	for _, name := range format.DataRows(nil, messages) {
		salvaged = slices.Concat(salvaged, s.get(format.DataRef(name)))
		s.put(format.DataRef(name), nil)
	}
	return salvaged
}

// ReportDamagedIntent opens the case of an intent that does not decode. The caller holds its lock.
func (s *WriteSet) ReportDamagedIntent(lock string, abandoned storage.Grant) {
	s.openDamageCase(damageReport{
		what: "the message that a crashed replica held",
		consequence: "Its run may have taken effect. It was not acknowledged, so it should come again; " +
			"if it does not, check the record in the target.",
		key:      format.KeyOfLock(lock),
		data:     abandoned.Intent,
		occasion: lock + strconv.FormatUint(uint64(abandoned.Holder), 10), // since several replicas may find it
	})
}

// SetAsideIfDamaged is given the error from reading a case, an outbox row or a request to reapply, under no lock.
// If that is damage, it sets the row aside and returns nil. The caller then goes on as if the row were absent.
func (ns *Namespace) SetAsideIfDamaged(ctx context.Context, row storage.Row, readErr error) error {
	if !format.IsDamage(readErr) {
		return readErr
	}
	var writeSet WriteSet
	writeSet.Reset(ns, []storage.Ref{row.Ref}, [][]byte{row.Value}, lockFreeFetcher{ctx, ns.Rows}, time.Now)
	writeSet.setAside(row)
	writes, err := writeSet.AppendWrites(nil)
	if err == nil {
		err = ns.writeIfUnchanged(ctx, row, writes)
	}
	if err == nil && row.Table == format.CasesTable {
		err = ns.rebuildIndexRows(ctx, row.Key)
	}
	if err != nil {
		return fmt.Errorf("%v, and cannot be set aside: %w", readErr, err) //nolint:errorlint // the damage is not the cause
	}
	return nil
}

// writeIfUnchanged commits writes without a lock. It does nothing if someone has changed a given row meanwhile.
func (ns *Namespace) writeIfUnchanged(ctx context.Context, row storage.Row, writes []storage.Write) error {
	err := storage.NewClient(ns.Driver, ns.Location, row).Write(ctx, writes...)
	if errors.Is(err, storage.ErrEmptied) {
		return nil
	}
	return err
}

// lockFreeFetcher is the Fetcher of a write set that holds no locks.
type lockFreeFetcher struct {
	ctx  context.Context
	rows *storage.Client
}

func (f lockFreeFetcher) Fetch(ref storage.Ref) ([]byte, error) {
	row, err := f.rows.Get(f.ctx, ref)
	return row.Value, err
}

func (lockFreeFetcher) Token() (storage.Token, error) { return 0, errors.ErrUnsupported }

// ScanMending returns the first rows of a span, decoded. When decode finds damage,
// mend must remove that row. The span is then scanned again.
func ScanMending[T any](
	ctx context.Context, ns *Namespace, span storage.Span,
	decode func(storage.Row) (T, error), mend func(context.Context, storage.Row, error) error,
) ([]T, error) {
	mended := map[string]bool{}
	for {
		rows, err := ns.Rows.Scan(ctx, span)
		if err != nil {
			return nil, err
		}
		decoded := make([]T, 0, len(rows))
		for _, row := range rows {
			item, err := decode(row)
			if err == nil {
				decoded = append(decoded, item)
				continue
			}
			if mended[row.Key] {
				return nil, err // it could not be removed
			}
			if err := mend(ctx, row, err); err != nil {
				return nil, err
			}
			mended[row.Key] = true
		}
		if len(decoded) == len(rows) {
			return decoded, nil
		}
	}
}
