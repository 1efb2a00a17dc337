package state_test

import (
	"strings"
	"testing"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/statetest"
)

func TestMarkSaysWhatBecameOfAMessage(t *testing.T) {
	h := statetest.New(t, rule.Policy{}, state.TieSettings{})
	tie := openTie(h)
	h.Send(statetest.Message("same", "k", 1, string(first.Data)))
	h.Send(statetest.Message("old", "k", 0, `{}`))
	h.Fail(newer, "boom")

	for id, want := range map[string]string{
		"a":      "applied",
		"b":      "conflict, lost to a, in the tie",
		"same":   "agreed, lost to a, in the tie",
		"old":    "stale, lost to same",
		"d":      "boom",
		"unseen": "",
	} {
		mark, err := h.NS.Mark(t.Context(), id)
		statetest.Must(t, err)
		got := string(mark.Verdict) + mark.Attempts.Failure
		if mark.LostTo != nil {
			got += ", lost to " + mark.LostTo.WinnerID
		}
		if mark.CaseID == tie {
			got += ", in the tie"
		}
		statetest.Equal(t, id, got, want)
	}
}

func TestRepeatInAnotherSpellingFindsTheMarkAndTheResult(t *testing.T) {
	const id = "0199aaaa-0000-7000-8000-00000000000f"
	h := statetest.New(t, rule.Policy{Mode: rule.Once}, state.TieSettings{})
	h.Run(statetest.Message(id, "k", 1, `{}`), statetest.Output{Result: []byte("receipt")})

	h.Load(h.Entry(statetest.Message(strings.ToUpper(id), "k", 1, `{}`)), func(s *state.MessageState) {
		result, err := s.Result()
		statetest.Must(t, err)
		statetest.Equal(t, "result", string(result), "receipt")
	})
}

func TestIdempotencyKeyChangesOnlyIfAnotherMessageHasRunInBetween(t *testing.T) {
	h := statetest.New(t, rule.Policy{}, state.TieSettings{})
	attempt := func() (key string) {
		h.Load(h.Entry(newer), func(s *state.MessageState) {
			key = s.IdempotencyKey(newer.ID)
			s.CountUncertainRun()
			s.SaveAttempts()
		})
		return key
	}
	original := attempt()
	statetest.Equal(t, "key of the retry", attempt(), original)

	h.Send(first)
	changed := attempt()
	if changed == original {
		t.Error("a target would skip the retry, and keep the older message's value")
	}
	statetest.Equal(t, "key of the next retry", attempt(), changed)
}

func TestDamagedRowConcernsOnlyItsOwnMessage(t *testing.T) {
	for _, ref := range []storage.Ref{format.RecordRef(first.Key), format.MarkRef(first.ID)} {
		h := statetest.New(t, rule.Policy{}, state.TieSettings{})
		statetest.Must(t, h.NS.Rows.Write(t.Context(), storage.Set(ref, []byte("garbage"))))
		h.Load(h.Entry(first), func(s *state.MessageState) {
			if !format.IsDamage(s.Damage()) {
				t.Errorf("%s: %v", ref.Table.Name, s.Damage())
			}
			s.SetAside(format.KindFailed, "damaged")
		})
		statetest.Equal(t, "the damaged row", string(statetest.DumpOf(t, h.NS).Rows[ref].Value), "garbage")
	}
}

func TestOutboxKeepsAKeysMessagesInOrderUntilTheyAreSent(t *testing.T) {
	h := statetest.New(t, rule.Policy{}, state.TieSettings{})
	emit := func(bodies ...string) (output statetest.Output) {
		for _, body := range bodies {
			output.Emitted = append(output.Emitted, state.Emitted{Subject: "out", Message: bus.Message{Key: "k", Data: []byte(body)}})
		}
		return output
	}
	want := []string{`1`, statetest.Large("2"), `3`}
	h.Run(first, emit(want[0], want[1]))
	h.Run(newer, emit(want[2]))

	unsent, err := h.NS.Unsent(t.Context(), "", 10)
	statetest.Must(t, err)
	var bodies []string
	var lastSeq int64
	for i := range unsent {
		envelope, _, err := h.NS.Envelope(t.Context(), &unsent[i])
		statetest.Must(t, err)
		bodies = append(bodies, string(envelope.Body))
		if unsent[i].Contender.Seq.N <= lastSeq {
			t.Errorf("message %d does not count as later than the one before", i)
		}
		lastSeq = unsent[i].Contender.Seq.N
	}
	statetest.Equal(t, "bodies", bodies, want)

	var caseID string
	h.Change(state.LockSet{Locks: []string{format.EmittedLock}}, func(s *state.WriteSet) {
		s.Sent(&unsent[1])
		caseID = s.Undeliverable(&unsent[0], "too large")
	})
	if _, stillUnsent, err := h.NS.Envelope(t.Context(), &unsent[1]); stillUnsent || err != nil {
		t.Errorf("a message that has been sent: %v, %v", stillUnsent, err)
	}
	dump := statetest.DumpOf(t, h.NS)
	statetest.Equal(t, "emitted and data rows", [2]int{dump.Count("emitted"), dump.Count("data")}, [2]int{1, 0})

	statetest.Must(t, h.Review(caseID, format.Decision{Action: format.Retry}))
	statetest.Equal(t, "emitted after a retry", statetest.DumpOf(t, h.NS).Count("emitted"), 2)
}

func TestReapplyGoesThroughTheChosenRecordsOnce(t *testing.T) {
	h := statetest.New(t, rule.Policy{}, state.TieSettings{})
	for i, key := range []string{"a", "b", "c", "d"} {
		h.Now = statetest.Start.Add(time.Duration(i) * time.Minute)
		h.Send(statetest.Message(key, key, 1, `{}`))
	}
	for want, request := range map[string]*format.ReapplyRequest{
		"abcd": {},
		"bd":   {Keys: []string{"b", "d", "unseen"}},
		"bc":   {From: statetest.Start.Add(time.Minute), To: statetest.Start.Add(3 * time.Minute)},
	} {
		err := h.NS.RequestReapply(t.Context(), request)
		statetest.Must(t, err)
		got := ""
		for range 10 {
			progress, requested, err := h.NS.ReapplyProgress(t.Context(), request)
			statetest.Must(t, err)
			statetest.Equal(t, "still requested", requested, !progress.Finished)
			if progress.Finished {
				got += "."
				break
			}
			entries, err := h.NS.NextToReapply(t.Context(), request, &progress, 1)
			statetest.Must(t, err)
			for _, e := range entries {
				got += e.Key
			}
			locks := state.LockSet{Locks: []string{format.ReapplyLock}}
			h.Change(locks, func(s *state.WriteSet) { s.SaveProgress(request, &progress) })
		}
		statetest.Equal(t, "records", got, want+".")
	}
}

// BenchmarkOrdinaryMessage does what this package does for a message that is newer than its record.
func BenchmarkOrdinaryMessage(b *testing.B) {
	const key = "contact-123456"
	const data = `{"name":"Ada Lovelace","email":"ada@example.com","city":"London","visits":12}`
	h := statetest.New(b, rule.Policy{}, state.TieSettings{})
	h.Send(statetest.Message("0199aaaa-0000-7000-8000-00000000000e", key, 1, data))
	parsed, err := h.Reader.Stamped(statetest.Message("0199aaaa-0000-7000-8000-00000000000f", key, 2, data))
	statetest.Must(b, err)
	record, err := h.NS.Rows.Get(b.Context(), format.RecordRef(key))
	statetest.Must(b, err)
	values := [][]byte{record.Value, nil}
	clock := func() time.Time { return h.Now }

	// An engine keeps these from one message to the next.
	var (
		e        state.Entry
		writeSet state.WriteSet
		loaded   state.MessageState
		ruling   rule.Ruling
		writes   []storage.Write
	)
	b.ReportAllocs()
	for b.Loop() {
		e = state.NewEntry(&parsed)
		var locks state.LockSet
		h.NS.AddLocks(&locks, &e)
		e.AppendIntent(nil)
		writeSet.Reset(h.NS, locks.Rows, values, nil, clock)
		if err := loaded.Load(&writeSet, &e); err != nil {
			b.Fatal(err)
		}
		ruling = h.Policy.Judge(loaded.Known.Record, &e.Message)
		loaded.IdempotencyKey(e.ID)
		loaded.Save(&ruling, nil, true)
		if writes, err = writeSet.AppendWrites(writes[:0]); len(writes) != 2 || err != nil {
			b.Fatal(writes, err)
		}
	}
}
