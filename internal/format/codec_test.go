package format

import (
	"errors"
	"maps"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/wire"
)

var (
	early      = time.Date(1700, 1, 1, 0, 0, 0, 1, time.UTC)
	late       = time.Date(2200, 12, 31, 0, 0, 0, 0, time.UTC)
	atEarly    = rule.Position{Time: early}
	atLate     = rule.Position{Time: late}
	contenders = []rule.Contender{
		{ID: "0199aaaa-0000-7000-8000-00000000000f", Source: "\x00", Seq: rule.Seq{N: -1, Valid: true}, Content: rule.Digest{1}, Type: "t", Data: []byte("x")},
		{ID: "0199AAAA-0000-7000-8000-00000000000F", Origin: rule.ExistingUnread, Whole: rule.Digest{2}, Deleted: true, DataRow: "row", EarlyArrival: early, Removed: []string{"g"}, Revisable: true, Meta: "tenant=a"},
	}
)

type sample struct {
	want   any
	value  []byte
	decode func([]byte) (any, error)
}

func samples() map[string]sample {
	head := rule.Head{Position: atEarly, Contenders: contenders, Stands: 1, Held: true}
	r := Record{Slot: Slot{Head: head, HasTie: true, RanAt: late}, Groups: []Slot{{Group: "g", Head: head}}, Runs: 300, InDoubt: true, UncertainGroups: []string{"g"}, InHistory: true, Forgotten: true}
	r.Lineage, r.LastEmitted, r.RewoundFrom = 7, emitStamp{Time: late, Seq: 1 << 50, RunID: "m", Fields: []EmittedFields{{Subject: 7, Names: []string{"a"}}, {OfRecord: true}}}, early
	grave := Tombstone{Through: late, HonestThrough: early, ExtraIDs: []rule.Digest{{1}, {2}}}
	perField := &rule.Granularity{PerField: true}
	split := Intent{Key: "key", Message: rule.Message{Position: atLate, Contender: rule.Contender{ID: "id", Origin: rule.Implied, Data: []byte(`{"a":1}`)}}}
	split.Message.Parts = []rule.Part{{Group: "a", Content: rule.Digest{8}, Data: split.Message.Data}}
	v := HistoryEntry{Position: atEarly, Contender: contenders[0], Parts: split.Message.Parts, Chosen: true}
	cursor := &ReplayCursor{Input: rule.Digest{9}, Spec: &wire.Spec{Rows: true}, Position: 1 << 40, End: 7, Ends: []uint64{3, 1 << 48}, Rows: 300, Finished: true}
	request := &ReapplyRequest{Keys: []string{"a", "b"}, From: early, To: late, Sources: []string{"crm"}, Emit: true, Rate: 0.5, By: "ada", Occasion: "o"}
	progress := ReapplyProgress{Seen: 300, Reapplied: 200, Failed: 1, Emitters: 9, Finished: true, After: "k", Occasion: "o"}
	snapshot := Snapshot{Partition: "p", At: early, Content: rule.Digest{5}, Complete: true}
	mark := IDRow{Verdict: rule.Conflict, SettledAt: late, Fingerprint: rule.Digest{2}, HasResult: true, LostTo: &LostTo{"k", atEarly, time.Time{}, contenders[0].ID, "s", atLate}}
	tried := IDRow{Attempts: Attempts{Spent: 200, Crashes: 2, FailedAt: late, Failure: "boom", RunningUntil: early, Poison: true, Unanswered: true, MaybeApplied: true, Generation: 4, RecordRuns: 5, OpenCases: []string{"a", "b"}}}
	entry := Intent{Key: "key", Message: rule.Message{Position: atLate, Contender: contenders[0]}}
	decided := entry
	decided.Decision = &DecisionRef{Case: "id", Revision: 2, Action: Apply, FieldGroup: "g", CaseLock: "c", Edited: true, AnyTime: true, Revives: true}
	decided.Decision.Edits = rule.Digest{7}
	decided.Message.Fingerprint, decided.Trace = rule.Digest{7}, Trace{"traceparent": {"00"}}
	c := &Case{
		ID: "id", Kind: KindInvalid, State: StateDecided, Revision: 7, OpenedAt: early, UpdatedAt: late, Reason: "why", Group: rule.Digest{3},
		FieldGroup: "g", PartContents: []rule.Digest{{6}}, HasID: true, Fingerprint: rule.Digest{4}, AnnounceAt: late, AskedSources: []string{"", "a"},
		Spec:   &wire.Spec{Rows: true, Fields: bus.Fields{Key: "k", TimeFormat: "unix", Zone: time.FixedZone("CET", 3600)}},
		Events: []Event{{At: early, Revision: 2, Action: Retry, By: "ada", Detail: "d", Note: "n", Bulk: "b1", Request: rule.Digest{7}, Outcome: OutcomeStale}},
		Decision: &Decision{
			Retry, "ada", "k2", late, bus.VersionOf(2), contenders[1], true, map[string][]string{"h": {"v"}}, rule.Digest{7},
			true, early, "boom", true, &Decision{Action: Retry, Key: "k3", Message: contenders[1]},
		},
		Trace: decided.Trace,
		Key:   "key", Contenders: contenders, Subject: "s", Header: map[string][]string{"b": {"1", "2"}, "a": {""}},
	}
	v.FinalDeletes, v.IsFinal, v.AnyCase = 300, true, true
	r.Hidden, r.Finality = []HistoryEntry{v}, Finality{Deletes: 300, RevivedAt: atEarly, Reached: atLate}
	identity := Identity{Epoch: "e", Restoring: true, Schema: Schema{Mode: rule.Once, NoCode: true, FromFormat1: true}}
	identity.Schema.Granularity = rule.Granularity{PerField: true, NullIsAbsent: true, GroupOf: map[string]string{"a": "g", "b.c": "g"}}
	identity.Schema.Granularity.Parents = map[string]bool{"b": true}
	policy := rule.Policy{FinalDeletes: true, Converge: true, History: true, Prefer: []string{"p"}, Precision: 1, MaxSkew: 2, Retention: 3}
	point := checkpoint.Checkpoint{
		Number: 1, Nonces: []uint32{2, 3}, Token: 4, Unrepeatable: 5, RepairBegan: 6, ReapplyDue: true,
		Position: checkpoint.Position{StreamCreated: -7, ConsumerCreated: 8, Origin: 9, Floor: 10},
		Reread:   checkpoint.Reread{Through: 11, Token: 12, AfterLoss: true, Blocking: true},
	}
	for i, topic := range []string{"a", "a", "b"} {
		id := checkpoint.PartitionID{Topic: topic, Number: int32(i)}
		point.Partitions = append(point.Partitions, checkpoint.Partition{ID: id, Origin: 1, Floor: 2, Through: 3})
	}
	loss := checkpoint.Loss{Salt: 1, Refusal: "why", RefusedAt: 2, AcceptedBefore: 3, RestoredAt: 4, TablesLostAt: 5, Reset: true, SweptBefore: 6}
	counts := Counts{1, 2, 3, 4, 5, 6, 7, 8, 9, 1 << 40, 11}
	replicas := []Replica{{Name: "n", Queue: "q", LastSeen: late, Ahead: -time.Second, Consumes: true}, {}, {Stopped: true, Problem: "p"}}
	retrying := Retrying{ID: "id", Key: "key"}
	announcement := bus.Envelope{Subject: "s", Header: c.Header, Body: []byte("{}")}
	unsent := Unsent{Subject: "s", Key: "k", EmitterKey: "e", At: atLate, Contender: contenders[0], Header: c.Header, Series: Series("l")}
	unsent.Row = storage.Row{Ref: EmittedRef(unsent.Series, 1, 2), Value: unsent.Encode()}
	waiting := IDRow{Attempts: Attempts{RetryAt: late.AddDate(500, 0, 0), RetryWait: time.Hour, UnchargedCrashes: 1, RunOf: 1 << 31, Quarantined: true, MayHaveRun: true}}
	dismissed := IDRow{Verdict: rule.Dismissed, SettledAt: late, CaseID: contenders[0].ID, DismissedAs: rule.Future, ExportsUnchanged: true}
	dismissed.Dismissal = &Dismissal{Attempts{MaybeApplied: true, Generation: 7, OpenCases: []string{"c"}}, "M", "r"}
	all := map[string]sample{
		"identity":     {identity, identity.Encode(), func(b []byte) (any, error) { return DecodeIdentity(b) }},
		"policy":       {policy, EncodePolicy(&policy, nil), func(b []byte) (any, error) { return DecodePolicy(b, &Schema{}) }},
		"checkpoint":   {point, EncodeCheckpoint(&point), func(b []byte) (any, error) { return decodeCheckpoint(b) }},
		"loss":         {loss, EncodeLoss(&loss), func(b []byte) (any, error) { return decodeLoss(b) }},
		"counts":       {counts, counts.Encode(), func(b []byte) (any, error) { return DecodeCounts(b) }},
		"replicas":     {replicas, EncodeReplicas(replicas), func(b []byte) (any, error) { return DecodeReplicas(b) }},
		"retrying":     {retrying, retrying.Encode(), func(b []byte) (any, error) { return DecodeRetrying(b) }},
		"sweep":        {late, EncodeSweptBefore(late), func(b []byte) (any, error) { return DecodeSweptBefore(b) }},
		"announcement": {announcement, EncodeAnnouncement(announcement), func(b []byte) (any, error) { return DecodeAnnouncement(b) }},
		"unsent":       {unsent, unsent.Encode(), func(b []byte) (any, error) { return DecodeUnsent(storage.Row{Ref: unsent.Row.Ref, Value: b}) }},
		"retry":        {waiting, waiting.Encode(), func(b []byte) (any, error) { return DecodeIDRow(b) }},
		"dismissal":    {dismissed, dismissed.Encode(), func(b []byte) (any, error) { return DecodeIDRow(b) }},
		"record":       {r, r.Encode(), func(b []byte) (any, error) { return DecodeRecord(b) }},
		"mark":         {mark, mark.Encode(), func(b []byte) (any, error) { return DecodeIDRow(b) }},
		"attempts":     {tried, tried.Encode(), func(b []byte) (any, error) { return DecodeIDRow(b) }},
		"intent":       {entry, entry.Append(nil), func(b []byte) (any, error) { return DecodeIntent(b, perField) }},
		"decision":     {decided, decided.Append(nil), func(b []byte) (any, error) { return DecodeIntent(b, perField) }},
		"parts":        {split, split.Append(nil), func(b []byte) (any, error) { return DecodeIntent(b, perField) }},
		"version":      {v, v.Encode(), func(b []byte) (any, error) { return DecodeHistoryEntry(b) }},
		"cursor":       {cursor, cursor.Encode(), func(b []byte) (any, error) { return DecodeReplayCursor(b) }},
		"request":      {request, request.Encode(), func(b []byte) (any, error) { return DecodeReapplyRequest(b) }},
		"progress":     {progress, progress.Encode(), func(b []byte) (any, error) { return DecodeReapplyProgress(b) }},
		"snapshot":     {snapshot, snapshot.Encode(), func(b []byte) (any, error) { return DecodeSnapshot(b) }},
		"tombstone":    {grave, grave.Encode(), func(b []byte) (any, error) { return DecodeTombstone(b) }},
		"case":         {c, c.Encode(), func(b []byte) (any, error) { return DecodeCase("id", b) }},
	}
	maps.Copy(all, samplesByVersion())
	return all
}

func TestValuesDecodeWholeOrNotAtAll(t *testing.T) {
	for name, s := range samples() {
		if got, err := s.decode(s.value); err != nil || !reflect.DeepEqual(got, s.want) {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, err, s.want)
		}
		bad := map[string]string{"\x03" + string(s.value[1:]): "is in format 3", string(s.value) + "x": "is damaged"}
		for length := range s.value {
			bad[string(s.value[:length])] = "is damaged"
		}
		for value, want := range bad {
			if _, err := s.decode([]byte(value)); !errors.Is(err, storage.ErrVersion) || !strings.Contains(err.Error(), want) {
				t.Errorf("%s as %q: %v; want %s", name, value, err, want)
			}
		}
	}

	mark := samples()["mark"]
	mark.value[2] = 9
	if _, err := mark.decode(mark.value); err == nil || !strings.Contains(err.Error(), "fingerprint algorithm 9") {
		t.Errorf("with another algorithm: %v", err)
	}
}

func FuzzDamageIsOnlyEverAnError(f *testing.F) {
	all := samples()
	for _, s := range all {
		f.Add(s.value)
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		for name, s := range all {
			if _, err := s.decode(value); err != nil && !errors.Is(err, storage.ErrVersion) {
				t.Errorf("%s: %v", name, err)
			}
		}
	})
}

func TestDifferentIDsHaveDifferentMarks(t *testing.T) {
	seen := map[string]string{}
	for _, id := range []string{contenders[0].ID, contenders[1].ID, MarkKey(contenders[0].ID), MarkKey(contenders[0].ID)[1:], "a", "A", strings.Repeat("a", 1024), strings.Repeat("a", 1023)} {
		key := MarkKey(id)
		if other, ok := seen[key]; ok || len(key) > 25 {
			t.Errorf("%q has the key %q, as does %q", id, key, other)
		}
		seen[key] = id
	}
}
