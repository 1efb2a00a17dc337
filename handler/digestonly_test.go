package handler_test

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/membus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/replay"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// withOwnCopy gives the service a Config.Current that reads its table. Its rows are never later than their records.
func (a *aging) withOwnCopy() *aging {
	a.config.Current = func(_ context.Context, key string) (row handler.Existing, _ error) {
		a.locked(func() {
			if value, exists := a.table[key]; exists {
				row = handler.Existing{Time: at(0), Data: []byte(strconv.Quote(value))}
			}
		})
		return row, nil
	}
	a.restart(a.replica())
	return a
}

func (s *service) wantNowhereStored(text string) {
	s.t.Helper()
	for table, rows := range s.storedByTable() {
		for _, value := range rows {
			if bytes.Contains(value, []byte(text)) {
				s.t.Errorf("a row of %s has %q", table, text)
			}
		}
	}
}

func TestDigestOnlyKeepsNoDataAndTheSameVerdicts(t *testing.T) {
	t.Parallel()
	testenv.EachGuarantee(t, func(t *testing.T, backend testenv.Backend) {
		large := strings.Repeat("payload ", 1000)
		a := newAging(t, backend, handler.Config{})
		a.send(msg("before", "bob", "A", 1, large), handler.Applied)
		a.config.DigestOnly = true
		a.restart(a.replica())

		a.send(msg("after", "bob", "A", 2, "payload"), handler.Applied)
		a.send(msg("m2", "ada", "A", 2, large), handler.Applied)
		a.send(msg("same", "ada", "B", 2, large), handler.Agreed)
		a.send(msg("m1", "ada", "A", 1, "payload"), handler.Stale)
		a.expireMarks()
		a.send(msg("m2", "ada", "A", 2, large), handler.Duplicate)
		a.wantNowhereStored("payload")
		a.wantValue("ada", large)

		for _, err := range replay.Records(t.Context(), backend.Open(), name) {
			wantError(t, err, "DigestOnly", "own database")
		}
		_, err := replay.Reapply(t.Context(), backend.Open(), name, replay.ReapplyOptions{All: true})
		wantError(t, err, "DigestOnly", "Config.Current")

		tie := a.send(msg("other", "ada", "C", 2, "y"), handler.Conflict)
		wantText(t, "the reason", a.reviewer().get(tie).Reason, "without its data")
		a.carryOut(tie, pick("other"), conflicts.Resolved)
		a.wantValue("ada", "y")
	})
}

func TestATieGoesBackToDroppedDataOnlyWhenThatComesAgain(t *testing.T) {
	t.Parallel()
	a := newAging(t, testenv.Memory(t), handler.Config{DigestOnly: true})
	r := a.reviewer()
	a.carryOut(a.tie(a.h, "kept"), pick("kept1"), conflicts.Resolved)
	a.wantValue("kept", "x")

	wantPreview := func(id string, d conflicts.Decision, says string) {
		t.Helper()
		d.By = "ada"
		d.Revision = r.get(id).Revision
		preview, err := r.Preview(t.Context(), id, d)
		testenv.Must(t, err)
		wantText(t, "the preview", fmt.Sprint(preview.Consequences), says)
	}
	tie := a.tie(a.h, "k")
	related, err := r.Related(t.Context(), r.get(tie))
	testenv.Must(t, err)
	wantText(t, "the notes", fmt.Sprint(related.Notes), "Only a digest")
	wantPreview(tie, pick("k2"), "may not be able to go back")
	a.carryOut(tie, pick("k2"), conflicts.Resolved)

	r.decide(tie, conflicts.Decision{Action: conflicts.Reopen})
	wantPreview(tie, pick("k1"), "This will fail")
	a.carryOut(tie, pick("k1"), conflicts.Open, "only a digest")
	a.wantValue("k", "y")

	a.send(msg("k1", "k", "A", 10, "x"), handler.Duplicate)
	a.carryOut(tie, pick("k1"), conflicts.Resolved)
	a.wantValue("k", "x")
}

func TestCurrentGivesATieTheDroppedData(t *testing.T) {
	t.Parallel()
	a := newAging(t, testenv.Memory(t), handler.Config{DigestOnly: true}).withOwnCopy()
	tie := a.tie(a.h, "k")
	if got := string(a.reviewer().get(tie).Contenders[0].Data); got != `"x"` {
		t.Errorf("the tie shows %q for what stands", got)
	}
	a.carryOut(tie, pick("k2"), conflicts.Resolved)
	a.reviewer().decide(tie, conflicts.Decision{Action: conflicts.Reopen})
	a.carryOut(tie, pick("k1"), conflicts.Resolved)
	a.wantValue("k", "x")

	a.config.SettleTie = handler.NewTieRule(joinAll)
	a.restart(a.replica())
	a.send(msg("j1", "joined", "A", 1, "x"), handler.Applied)
	a.send(msg("j2", "joined", "B", 1, "y"), handler.Applied)
	wantText(t, "the merge", a.table["joined"], "x", "y")

	a.send(msg("e1", "edited", "A", 1, "x"), handler.Applied)
	a.table["edited"] = "by hand"
	unsettled := a.send(msg("e2", "edited", "B", 1, "y"), handler.Conflict)
	wantText(t, "the reason", a.reviewer().get(unsettled).Reason, "tie rule", "Config.Current")
}

func TestReapplyTakesOnlyDataThatMatchesTheDigest(t *testing.T) {
	t.Parallel()
	a := newAging(t, testenv.Memory(t), handler.Config{DigestOnly: true}).withOwnCopy()
	a.send(msg("intact", "ada", "A", 2, "payload"), handler.Applied)
	a.send(msg("spoilt", "bob", "A", 2, "right"), handler.Applied)
	a.table["bob"] = "wrong"
	stop := a.maintain(a.h)
	result, err := replay.Reapply(t.Context(), a.backend.Open(), name, replay.ReapplyOptions{All: true})
	testenv.Must(t, err)
	if result.Done != 1 || result.Failed != 1 {
		t.Errorf("the result is %+v, want one of each", result)
	}
	uncertain := listCases(t, a.backend.Open(), conflicts.Filter{})[0].ID
	a.reviewer().await(uncertain, conflicts.Open, "only a digest")
	testenv.Must(t, stop())
	a.wantCalls("intact", "spoilt", "intact")
	a.wantNowhereStored("payload")

	a.send(msg("older", "bob", "A", 1, "older"), handler.Stale)
	a.send(msg("spoilt", "bob", "A", 2, "right"), handler.Duplicate)
	a.carryOut(uncertain, conflicts.Decision{Action: conflicts.Reapply}, conflicts.Resolved)
	a.wantValue("bob", "right")
}

func TestALateRunOverDroppedDataOpensACase(t *testing.T) {
	inBubble(t, handler.Config{DigestOnly: true}, func(t *testing.T, s *service, broker *membus.Broker) {
		other, r, newer := s.replica(), s.reviewer(), msg("m2", "k", "A", 20, "new")
		s.landLate(func() { s.process(other, newer, handler.Applied) }, nil)
		start(t, func(ctx context.Context) error { return other.Maintain(ctx, broker) })
		time.Sleep(time.Minute)
		c := s.wantCases("uncertain open")[0]
		wantText(t, "the failure", c.Failure, "only a digest")
		s.wantCalls("m1", "m1", "m2")

		s.process(other, newer, handler.Duplicate)
		r.decide(c.ID, conflicts.Decision{Action: conflicts.Reapply})
		r.await(c.ID, conflicts.Resolved)
		s.wantValue("k", "new")
	})
}

func TestTheStreamRepairsALossUnderDigestOnly(t *testing.T) {
	t.Parallel()
	s := newLossStory(t, testenv.SQLite(t), handler.Config{DigestOnly: true})
	s.keys = 3
	s.serve(s.version(1)...)
	earlier := s.copyTo(testenv.SQLite(t))
	s.serve(s.version(3)...)

	s.backend = earlier
	s.stream.Publish(s.version(2)...)
	s.serve()
	s.wantTarget("v3")
	s.wantCases()
}

// The store loses version 3, version 2 runs, and the store gets version 3 back without its data.
func TestALostRunOverDroppedDataOpensACase(t *testing.T) {
	t.Parallel()
	for verdict, unseen := range map[handler.Verdict][]int{handler.Stale: {3}, handler.Duplicate: {2, 3}} {
		t.Run(fmt.Sprint(verdict), func(t *testing.T) {
			t.Parallel()
			first := testenv.SQLite(t)
			s := newLossStory(t, first, handler.Config{DigestOnly: true})
			s.keys = 1
			s.serve(s.version(1)...)
			second := s.copyTo(testenv.SQLite(t))
			s.commitUnseen(unseen...)
			s.backend = second
			s.serve(s.version(2)...)

			s.backend = first
			s.start()
			var cases []conflicts.Case
			testenv.Eventually(t, "a case says that the data is gone", func() bool {
				cases = s.openCases("")
				return len(cases) > 0 && strings.Contains(cases[0].Reason+cases[0].Failure, "only a digest")
			})
			c := cases[0]
			s.wantTarget("v2")

			s.settle(s.version(3)...)
			action := map[conflicts.Kind]conflicts.Action{conflicts.Uncertain: conflicts.Reapply, conflicts.Failed: conflicts.Retry}
			s.reviewer().decide(c.ID, conflicts.Decision{Action: action[c.Kind]})
			s.awaitTarget("v3")
		})
	}
}

func TestAMessageWhoseDataIsDroppedIsNeverAppliedEmpty(t *testing.T) {
	t.Parallel()
	a := newAging(t, testenv.Memory(t), handler.Config{DigestOnly: true, FinalDeletes: true})
	a.send(msg("update", "ada", "A", 2, "x"), handler.Applied)
	a.send(msg("gone", "ada", "A", 1, "delete"), handler.Applied)
	c := a.wantCases("deleted open")[0]
	wantText(t, "the reason", c.Reason, "without its data")
	a.carryOut(c.ID, applyIt, conflicts.Open, "only a digest")
	a.wantCalls("update", "gone")
	a.carryOut(c.ID, conflicts.Decision{Action: conflicts.Apply, Data: []byte(`"y"`)}, conflicts.Resolved)
	a.wantValue("ada", "y")
}

func TestDigestOnlyStillEmitsTheFieldsThatARecordLoses(t *testing.T) {
	t.Parallel()
	a := newAging(t, testenv.Memory(t), handler.Config{})
	passOn := func(_ context.Context, m *handler.Message[struct{}]) error {
		return m.Emit("next", bus.Message{Data: m.Data})
	}
	a.restart(testenv.NewHandler(t, name, a.backend, passOn, quiet(handler.Config{DigestOnly: true})))
	for i, data := range []string{`{"phone":"payload","address":{"city":"payload","zip":1}}`, `{"address":{"city":"payload"}}`} {
		a.send(bus.Message{ID: fmt.Sprint("m", i), Key: "ada", Time: at(i), Data: []byte(data)}, handler.Applied)
		a.upkeep()
	}
	wantText(t, "the header", fmt.Sprint(a.emitted[1].Header[bus.HeaderRemoved]), "phone", "zip")
	a.wantNowhereStored("payload")
}

func TestSettingsThatCannotSaveSpaceAreRefused(t *testing.T) {
	t.Parallel()
	store := testenv.Memory(t).Open()
	for says, config := range map[string]handler.Config{
		"PerField":                      {DigestOnly: true, Groups: map[string][]string{"g": {"a"}}},
		"History":                       {DigestOnly: true, History: true},
		"needs Current":                 {DigestOnly: true, SettleTie: handler.NewTieRule(joinAll)},
		"DigestOnly has no effect":      {DigestOnly: true, Mode: handler.Once},
		"RecordRetention has no effect": retaining(handler.Config{Mode: handler.Once}),
		"at least 1s":                   {RecordRetention: 30},
	} {
		_, err := handler.New(name, store, nothing[string], config)
		wantError(t, err, says)
	}
	_, err := handler.NewRecordKeeper(name, store, handler.Config{DigestOnly: true})
	wantError(t, err, "no other copy")
}
