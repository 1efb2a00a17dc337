package handler_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/membus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

var (
	reopen   = conflicts.Decision{Action: conflicts.Reopen}
	withdraw = conflicts.Decision{Action: conflicts.Withdraw}
)

// undo takes back a case's latest decision, which the case must say that it allows.
func (r reviewer) undo(id string, d conflicts.Decision) conflicts.Case {
	r.t.Helper()
	if c := r.get(id); c.Undo != d.Action || c.WhyNoUndo != "" || len(c.Actions) > 0 {
		r.t.Fatalf("the %s case allows %q and %q, want only %s: %s", c.State, c.Undo, c.Actions, d.Action, c.WhyNoUndo)
	}
	r.decide(id, d)
	c := r.get(id)
	last := c.Trail[len(c.Trail)-1]
	if c.State != conflicts.Open || c.Undo != "" || c.Decision != nil || last.What != string(d.Action) || last.By != "ada" {
		r.t.Fatalf("after %s the case is %+v", d.Action, c)
	}
	return c
}

// cannotUndo checks that a case says why it allows no undoing, and that an attempt is refused for that reason.
func (r reviewer) cannotUndo(id string, d conflicts.Decision, says ...string) {
	r.t.Helper()
	before := r.get(id)
	if before.Undo != "" {
		r.t.Fatalf("the case allows %s", before.Undo)
	}
	wantText(r.t, "why not", before.WhyNoUndo, says...)
	d.By, d.Revision = "ada", before.Revision
	_, err := r.Decide(r.t.Context(), id, d)
	if wantError(r.t, err, says...); !errors.Is(err, conflicts.ErrRefused) || r.get(id).Revision != before.Revision {
		r.t.Errorf("got %v, and the case is %s", err, r.get(id).State)
	}
}

// runDecisions runs those that are due.
func (s *service) runDecisions(h *handler.Handler) {
	s.t.Helper()
	testenv.Must(s.t, handler.Upkeep(s.t.Context(), h, membus.New()))
}

// carryOut has a decision run, and checks that it resolves its case.
func (s *service) carryOut(h *handler.Handler, id string, d conflicts.Decision) {
	s.t.Helper()
	r := s.reviewer()
	r.decide(id, d)
	s.runDecisions(h)
	r.await(id, conflicts.Resolved)
}

func inMemory(t *testing.T, config handler.Config) (*service, *handler.Handler, reviewer) {
	s := newService(t, testenv.Memory(t), config)
	return s, s.replica(), s.reviewer()
}

func TestTieIsDecidedAgainUntilANewerMessageComes(t *testing.T) {
	onStore(t, handler.Config{History: true}, func(t *testing.T, s *service, h *handler.Handler) {
		var target idempotentTarget
		s.before = target.set
		r, id, large := s.reviewer(), s.tie(h, "k"), strings.Repeat("z", 5000)
		r.decide(id, dismiss)
		for _, step := range []struct {
			decision conflicts.Decision
			want     string
		}{{pick("k2"), "y"}, {pick("k1"), "x"}, {merge(large), large}, {pick("k2"), "y"}} {
			held := target.value
			if r.undo(id, reopen); target.value != held {
				t.Errorf("reopening gave the target %.10q", target.value)
			}
			s.carryOut(h, id, step.decision)
			versions := explanationOf(t, s.backend.Open(), "k").Record.Versions
			if len(versions) != 1 || target.value != step.want || string(versions[0].Data) != `"`+step.want+`"` {
				t.Fatalf("want %.10q, and the target has %.10q, with the history %.60v", step.want, target.value, versions)
			}
		}

		s.process(h, msg("older", "k", "C", 9, "w"), handler.Stale)
		if c := r.get(id); c.Undo != conflicts.Reopen {
			t.Errorf("after an older message: %s", c.WhyNoUndo)
		}
		s.process(h, msg("newer", "k", "C", 11, "n"), handler.Applied)
		r.cannotUndo(id, reopen, `a newer update has come since: message "newer" from "C"`)
	})
}

func TestSecondDecisionReachesTheNextService(t *testing.T) {
	for name, config := range map[string]handler.Config{
		"whole": {}, "per field": {Granularity: handler.PerField}, "by version": {Order: handler.ByVersion},
	} {
		t.Run(name, func(t *testing.T) {
			first := newRelay(t, "first", testenv.Memory(t).Open(), nil, config)
			inOrder := newRelay(t, "next", testenv.Memory(t).Open(), nil, config)
			for _, source := range []string{"A", "B"} {
				m := patch(source, source, 10, `{"phone":"`+source+`"}`)
				if config.Order == handler.ByVersion {
					m.Version = bus.VersionOf(7)
				}
				first.receive(m.Envelope("in"))
			}
			emitted := first.publish()
			for _, id := range []string{"B", "A", "B", "A"} {
				first.decide(first.cases(conflicts.Open)[0], pick(id))
				emitted = append(emitted, first.publish()...)
				inOrder.receive(emitted...)
				reversed := newRelay(t, "next", testenv.Memory(t).Open(), nil, config)
				for _, e := range slices.Backward(emitted) {
					reversed.receive(e)
				}
				if got := first.table["k"]["phone"]; got != id {
					t.Fatalf("after picking %s the service has %s", id, got)
				}
				inOrder.wantEqualTo(first)
				reversed.wantEqualTo(first)
				first.decide(first.cases(conflicts.Resolved)[0], reopen)
			}
		})
	}
}

func TestOnlyANewerUpdateOfItsOwnFieldKeepsATieClosed(t *testing.T) {
	s, h, r := inMemory(t, perField)
	s.process(h, patch("a", "A", 10, `{"phone":1}`), handler.Applied)
	id := s.process(h, patch("b", "B", 10, `{"phone":2}`), handler.Conflict).Case
	s.carryOut(h, id, pick("b"))
	s.process(h, patch("name", "A", 20, `{"name":"Ada"}`), handler.Applied)
	r.undo(id, reopen)
	s.carryOut(h, id, pick("a"))
	s.wantChanged("phone")
	s.process(h, patch("gone", "A", 30, ""), handler.Applied)
	r.cannotUndo(id, reopen, `newer update has come since: message "gone"`)
}

func TestTieWhoseContendersHaveComeToAgreeStaysClosed(t *testing.T) {
	s, h, r := inMemory(t, handler.Config{Prefer: []string{"P"}})
	id := s.tie(h, "k")
	s.carryOut(h, id, pick("k2"))
	s.process(h, msg("preferred", "k", "P", 10, "p"), handler.Applied)
	r.cannotUndo(id, reopen, "agree", `"preferred"`)
}

func TestReviewerOverrulesTheTieRule(t *testing.T) {
	config := settledBy(paidWins)
	config.History = true
	s, h, r := inMemory(t, config)
	large := strings.Repeat("v", 5000)
	s.process(h, msg("open", "k", "A", 1, "open"), handler.Applied)
	id := s.process(h, withSeq(msg("void", "k", "B", 1, large), 1), handler.Conflict).Case
	s.process(h, msg("paid", "k", "C", 1, "paid"), handler.Applied)
	s.process(h, withSeq(msg("late", "k", "B", 1, "late"), 2), handler.Stale) // which the closed case does not show

	c := r.undo(id, reopen)
	if got := ids(c.Contenders); !slices.Equal(got, []string{"open", "late", "paid"}) || c.Standing != 2 {
		t.Errorf("the case has %q, and %d stands", got, c.Standing)
	}
	s.process(h, msg("again", "k", "D", 1, "paid"), handler.Agreed)
	s.wantCases("tie open")
	s.carryOut(h, id, pick("late"))
	s.wantValue("k", "late")
	if record := explanationOf(t, s.backend.Open(), "k").Record; record.ByTieRule || record.Versions[0].ID != "late" {
		t.Errorf("the record is %+v", record)
	}
	s.forget()
	if slices.ContainsFunc(s.rows(), func(w storage.Write) bool { return strings.Contains(string(w.Value), large) }) {
		t.Error("the data of a contender that left has outlived its record")
	}
}

func TestReopenedCommandRunsOnceUnderItsOldIdempotencyKey(t *testing.T) {
	onStore(t, handler.Config{Mode: handler.Once, MaxAttempts: 1}, func(t *testing.T, s *service, h *handler.Handler) {
		s.before = failWhere("pay")
		r, retried, resent := s.reviewer(), msg("retried", "", "A", 10, "pay"), msg("resent", "k", "A", 10, "pay")
		cases := []string{s.process(h, retried, handler.Failed).Case, s.process(h, resent, handler.Failed).Case}
		s.before = nil
		for _, id := range cases {
			r.decide(id, dismiss)
		}
		s.expireMarks()
		s.process(h, retried, handler.Duplicate)
		for _, id := range cases {
			r.undo(id, reopen)
		}
		s.expireMarks()
		if groups, _, err := r.ErrorGroups(t.Context(), name, 0); err != nil || len(groups) != 1 || groups[0].Count != 2 {
			t.Errorf("the error groups are %+v: %v", groups, err)
		}

		s.carryOut(h, cases[0], retry)
		s.process(h, resent, handler.Applied)
		s.process(h, retried, handler.Duplicate)
		r.cannotUndo(cases[0], reopen, "has been carried out")
		r.cannotUndo(cases[1], reopen, "its ID has since been settled")
		s.wantCalls("retried", "resent", "retried", "resent")
		if c := s.callsOf(""); c[0].IdempotencyKey != c[2].IdempotencyKey || c[1].IdempotencyKey != c[3].IdempotencyKey {
			t.Errorf("a target could not tell that these are repeats: %+v", c)
		}
	})
}

func TestDismissingAReusedIDLeavesItToTheReopenedCase(t *testing.T) {
	s, h, r := inMemory(t, handler.Config{Mode: handler.Once, MaxAttempts: 1})
	s.before = failWhere("pay")
	first, other := msg("m", "k", "A", 10, "pay"), msg("m", "k", "A", 10, "refund")
	failed := s.process(h, first, handler.Failed).Case
	r.decide(failed, dismiss)
	reused := s.process(h, other, handler.Reused).Case
	r.undo(failed, reopen)
	r.decide(reused, dismiss)

	s.failAgain(h, failed, retry)
	if outcome := s.process(h, other, handler.Duplicate); outcome.First != handler.Reused || outcome.Case != reused {
		t.Errorf("the dismissed message is a duplicate of one that was %s, in case %q", outcome.First, outcome.Case)
	}
	s.before = nil
	s.carryOut(h, failed, retry)
	s.process(h, first, handler.Duplicate)
	s.process(h, other, handler.Reused)
	s.wantCalls("m", "m", "m")
	if c := s.callsOf(""); c[0].IdempotencyKey != c[2].IdempotencyKey {
		t.Errorf("a target could not tell that these are repeats: %+v", c)
	}
}

// The dismissed message may be the same command, which a person has carried out by hand.
func TestDecisionNamesTheDismissalThatHasItsID(t *testing.T) {
	s, h, r := inMemory(t, handler.Config{Mode: handler.Once, MaxAttempts: 1})
	s.before = failWhere("pay")
	invalid := s.process(h, patch("m", "A", 10, "5"), handler.Invalid).Case
	failed := s.process(h, msg("m", "k", "A", 10, "pay"), handler.Failed).Case
	s.before = nil
	r.decide(invalid, dismiss)
	r.decide(failed, retry)
	s.runDecisions(h)
	wantText(t, "the failure", r.get(failed).Failure, "reopen case "+invalid)
	r.undo(invalid, reopen)
	s.carryOut(h, failed, retry)
}

// The failed run may have taken effect, so the record must be put back when its message turns out to be stale.
func TestReopenedMessageRemembersItsFailedRun(t *testing.T) {
	s, h, r := inMemory(t, handler.Config{MaxAttempts: 1})
	s.process(h, msg("good", "k", "A", 10, "good"), handler.Applied)
	s.before = failWhere("bad")
	id := s.process(h, msg("bad", "k", "A", 20, "bad"), handler.Failed).Case
	r.decide(id, dismiss)
	r.undo(id, reopen)
	s.carryOut(h, id, conflicts.Decision{Action: conflicts.Retry, Time: at(5)})
	s.wantCalls("good", "bad", "good")
}

func TestDismissedCaseOfEachKindIsReopened(t *testing.T) {
	future := msg("m", "k", "A", 0, "x")
	future.Time = time.Now().AddDate(1, 0, 0)
	for _, test := range []struct {
		kind     conflicts.Kind
		config   handler.Config
		open     func(*service, *handler.Handler) string
		decision conflicts.Decision
	}{
		{conflicts.Invalid, handler.Config{}, func(s *service, h *handler.Handler) string {
			return s.process(h, patch("m", "A", 10, "5"), handler.Invalid).Case
		}, conflicts.Decision{Action: conflicts.Retry, Data: []byte(`"x"`)}},
		{conflicts.Future, handler.Config{}, func(s *service, h *handler.Handler) string {
			return s.process(h, future, handler.Future).Case
		}, conflicts.Decision{Action: conflicts.Apply, Time: at(10)}},
		{conflicts.Expired, handler.Config{Mode: handler.Once, Retention: time.Hour}, func(s *service, h *handler.Handler) string {
			return s.process(h, msg("m", "k", "A", 10, "x"), handler.Expired).Case
		}, apply},
		{conflicts.Reused, handler.Config{Mode: handler.Once}, func(s *service, h *handler.Handler) string {
			s.process(h, msg("m", "other", "A", 10, "first"), handler.Applied)
			return s.process(h, msg("m", "k", "A", 10, "x"), handler.Reused).Case
		}, apply},
		{conflicts.Skew, handler.Config{}, func(s *service, h *handler.Handler) string {
			s.receive(h, msg("fast", "k", "B", 100, "fast"), 10, handler.Applied)
			return s.receive(h, msg("m", "k", "A", 20, "x"), 20, handler.Stale)
		}, apply},
		{conflicts.Deleted, handler.Config{FinalDeletes: true}, func(s *service, h *handler.Handler) string {
			s.process(h, msg("gone", "k", "B", 10, "delete"), handler.Applied)
			return s.process(h, msg("m", "k", "A", 20, "x"), handler.Stale).Case
		}, apply},
	} {
		t.Run(string(test.kind), func(t *testing.T) {
			s, h, r := inMemory(t, test.config)
			id := test.open(s, h)
			calls := len(s.callsOf(""))
			for range 2 {
				r.decide(id, dismiss)
				r.undo(id, reopen)
			}
			s.wantCases(string(test.kind) + " open")
			s.runDecisions(h)
			if len(s.callsOf("")) != calls {
				t.Error("reopening has run the message")
			}
			s.carryOut(h, id, test.decision)
			s.wantValue("k", "x")
			r.cannotUndo(id, reopen, "has been carried out")
			if test.kind == conflicts.Reused {
				s.process(h, msg("m", "other", "A", 10, "first"), handler.Duplicate)
			}
		})
	}
}

func TestCommandThatHasRunCannotBeReopened(t *testing.T) {
	config := handler.Config{Mode: handler.Once, MaxAttempts: 1, Retention: 100 * 365 * 24 * time.Hour}
	command, unreadable := msg("m", "k", "A", 10, "pay"), patch("m", "A", 10, "5")
	mend := conflicts.Decision{Action: conflicts.Retry, Data: command.Data}

	t.Run("before the dismissal", func(t *testing.T) {
		s, h, r := inMemory(t, config)
		id := s.process(h, unreadable, handler.Invalid).Case
		s.process(h, command, handler.Applied)
		r.decide(id, dismiss)
		s.expireMarks()
		r.cannotUndo(id, reopen, "its ID was settled as applied")
	})
	t.Run("under a damaged mark", func(t *testing.T) {
		s, h, r := inMemory(t, config)
		s.process(h, command, handler.Applied)
		s.damage("marks", cutShort)
		id := s.process(h, command, handler.Failed).Case
		r.decide(id, dismiss)
		r.cannotUndo(id, reopen, "may have run")
	})
	t.Run("as a mended copy under a new ID", func(t *testing.T) {
		s, h, r := inMemory(t, config)
		id := s.process(h, unreadable, handler.Invalid).Case
		r.decide(id, dismiss)
		reused := s.process(h, command, handler.Reused).Case
		s.carryOut(h, reused, apply)
		r.cannotUndo(id, reopen, "run under a new ID in case "+reused)
	})
	for name, isReopenedFirst := range map[string]bool{"dismissed": false, "reopened": true} {
		t.Run("perhaps, as a mended copy that has failed while it was "+name, func(t *testing.T) {
			s, h, r := inMemory(t, config)
			id := s.process(h, unreadable, handler.Invalid).Case
			r.decide(id, dismiss)
			reused := s.process(h, command, handler.Reused).Case
			if isReopenedFirst {
				r.undo(id, reopen)
			}
			var target idempotentTarget
			s.before = target.losingReplies
			s.failAgain(h, reused, apply)
			s.before = target.set
			if isReopenedFirst {
				r.decide(id, mend)
				s.runDecisions(h)
			} else {
				r.cannotUndo(id, reopen, "under a new ID in case "+reused)
			}
			s.carryOut(h, reused, apply)
			if len(target.seen) != 1 {
				t.Errorf("the command has taken effect %d times", len(target.seen))
			}
		})
	}
	t.Run("as a mended copy, after the reopening", func(t *testing.T) {
		s, h, r := inMemory(t, config)
		id := s.process(h, unreadable, handler.Invalid).Case
		r.decide(id, dismiss)
		reused := s.process(h, command, handler.Reused).Case
		r.undo(id, reopen)
		s.carryOut(h, reused, apply)
		r.decide(id, mend)
		s.runDecisions(h)
		s.process(h, command, handler.Duplicate)
		if calls := s.callsOf(""); len(calls) != 1 {
			t.Errorf("the command has run %d times", len(calls))
		}
	})
	t.Run("in another case, whose mark has been swept", func(t *testing.T) {
		s, h, r := inMemory(t, config)
		s.before = failWhere("pay")
		failed, invalid := s.process(h, command, handler.Failed).Case, s.process(h, unreadable, handler.Invalid).Case
		s.before = nil
		r.decide(failed, dismiss)
		r.decide(invalid, dismiss)
		c := r.undo(invalid, reopen)
		wantText(t, "the trail", c.Trail[len(c.Trail)-1].Detail, "dismissal of the same ID in case "+failed)
		if c := r.get(failed); c.Undo != conflicts.Reopen {
			t.Errorf("nothing has run yet, and %s", c.WhyNoUndo)
		}
		s.carryOut(h, invalid, mend)
		r.cannotUndo(failed, reopen, "its ID was settled as applied")
		s.expireMarks()
		r.cannotUndo(failed, reopen, "cannot rule out")
	})
}

// asInFormat1 rewrites a mark as that format had it, with no case.
func asInFormat1(value []byte) []byte {
	mark, _ := format.DecodeIDRow(value) // the test has just had it written
	value = (&format.IDRow{Verdict: mark.Verdict, SettledAt: mark.SettledAt, Fingerprint: mark.Fingerprint}).Encode()
	value[0] = 1
	return value
}

func TestDismissalInFormat1IsReopenedUnlessACopyHasRun(t *testing.T) {
	s, h, r := inMemory(t, handler.Config{Mode: handler.Once, MaxAttempts: 1})
	s.before = failWhere("bad")
	plain := s.process(h, msg("plain", "k", "A", 10, "bad"), handler.Failed).Case
	mended := s.process(h, msg("mended", "k", "A", 10, "bad"), handler.Failed).Case
	s.before = nil
	r.decide(plain, dismiss)
	r.decide(mended, dismiss)
	s.damage("marks", asInFormat1)

	r.undo(plain, reopen)
	s.carryOut(h, plain, retry)
	if calls := s.callsOf("plain"); len(calls) != 2 || calls[0].IdempotencyKey != calls[1].IdempotencyKey {
		t.Errorf("want one more run, with the same idempotency key, got %+v", calls)
	}
	s.carryOut(h, s.process(h, msg("mended", "k", "A", 10, "good"), handler.Reused).Case, apply)
	r.cannotUndo(mended, reopen, "run under a new ID")
}

func TestReopeningRacesAResend(t *testing.T) {
	onStore(t, handler.Config{Mode: handler.Once, MaxAttempts: 1}, func(t *testing.T, s *service, h *handler.Handler) {
		r, command := s.reviewer(), msg("m", "k", "A", 10, "pay")
		s.before = failWhere("pay")
		id := s.process(h, command, handler.Failed).Case
		s.before = nil
		r.decide(id, dismiss)

		var racers sync.WaitGroup
		errs := make([]error, 3)
		for i := range errs {
			racers.Go(func() {
				_, errs[i] = r.Decide(t.Context(), id, conflicts.Decision{Action: conflicts.Reopen, By: fmt.Sprint(i), Revision: 2})
				_, _ = r.Decide(t.Context(), id, conflicts.Decision{Action: conflicts.Retry, By: "ada", Revision: 3}) // it may lose
			})
			racers.Go(func() {
				if _, err := h.Process(t.Context(), command); err != nil {
					t.Error(err)
				}
			})
		}
		racers.Wait()
		s.runDecisions(h)
		s.wantCalls("m", "m")
		if refused := slices.DeleteFunc(errs, func(err error) bool { return err == nil }); len(refused) != 2 {
			t.Errorf("want one reviewer to have reopened it, got %v", refused)
		}
	})
}

func TestWithdrawnDecisionDoesNotRun(t *testing.T) {
	onStore(t, handler.Config{}, func(t *testing.T, s *service, h *handler.Handler) {
		r, id, large := s.reviewer(), s.tie(h, "k"), strings.Repeat("secret", 1000)
		r.decide(id, merge(large))
		r.undo(id, withdraw)
		s.runDecisions(h)
		s.wantCases("tie open")
		if slices.ContainsFunc(s.rows(), func(w storage.Write) bool { return w.Table.Name == "data" }) {
			t.Error("the withdrawn data is still stored")
		}

		s.carryOut(h, id, pick("k2"))
		s.wantCalls("k1", "k2")
		_, err := r.Decide(t.Context(), id, conflicts.Decision{Action: conflicts.Withdraw, By: "bo", Revision: 4})
		wantError(t, err, "is resolved")
		_, err = r.Decide(t.Context(), id, conflicts.Decision{Action: conflicts.Withdraw, By: "bo", Revision: 5})
		wantError(t, err, "reopen it instead")
	})
}

// interceptedReplica calls before ahead of each of its batches, which an error then keeps from the store.
func (s *service) interceptedReplica(store *dedupstore.Store, before func(*storage.Batch) error) *handler.Handler {
	return s.replicaOn(testenv.Intercept(store, func(ctx context.Context, b *storage.Batch, send testenv.Exchange) (*storage.Reply, error) {
		if err := before(b); err != nil {
			return nil, err
		}
		return send(ctx, b)
	}))
}

func TestDecisionIsWithdrawnAfterAConsumerHasReadIt(t *testing.T) {
	onLeasingStore(t, handler.Config{}, func(t *testing.T, s *service, h *handler.Handler) {
		r, id := s.reviewer(), s.tie(h, "k")
		r.decide(id, pick("k2"))
		var once sync.Once
		s.runDecisions(s.interceptedReplica(s.backend.Open(), func(b *storage.Batch) (err error) {
			if slices.ContainsFunc(b.Claims, func(c storage.Claim) bool { return len(c.Intent) > 0 }) {
				once.Do(func() {
					_, err = r.Decide(t.Context(), id, conflicts.Decision{Action: conflicts.Withdraw, By: "ada", Revision: 2})
				})
			}
			return err
		}))
		s.wantCases("tie open")
		s.wantCalls("k1")
	})
}

func TestDecisionWhoseAttemptFailedIsWithdrawnOnlyIfThatWasUndone(t *testing.T) {
	onStore(t, handler.Config{MinBackoff: time.Hour, MaxBackoff: time.Hour}, func(t *testing.T, s *service, h *handler.Handler) {
		r, id := s.reviewer(), s.tie(h, "k")
		s.before = failWhere("y")
		r.decide(id, pick("k2"))
		wantError(t, handler.Upkeep(t.Context(), h, membus.New()), "boom")
		if s.backend.Transactional {
			r.undo(id, withdraw)
			r.decide(id, dismiss)
		} else {
			r.cannotUndo(id, withdraw, "has failed, and may have taken effect")
		}
	})
}

func TestDecisionThatFailedBeforeItsHandlerIsWithdrawn(t *testing.T) {
	s, h, r := inMemory(t, handler.Config{MinBackoff: time.Hour, MaxBackoff: time.Hour})
	id := s.tie(h, "k")
	r.decide(id, pick("k2"))
	s.config.Current = func(context.Context, string) (handler.Existing, error) { return handler.Existing{}, errBoom }
	wantError(t, handler.Upkeep(t.Context(), s.replica(), membus.New()), "boom")
	r.undo(id, withdraw)
}

func TestWithdrawalSaysThatAnEarlierDecisionLeftTheRecordInDoubt(t *testing.T) {
	s, h, r := inMemory(t, handler.Config{MaxAttempts: 1})
	id := s.tie(h, "k")
	s.before = failWhere("y")
	r.decide(id, pick("k2"))
	s.runDecisions(h)
	r.decide(id, pick("k1"))
	c := r.undo(id, withdraw)
	wantText(t, "the trail", c.Trail[len(c.Trail)-1].Detail, "may have changed the service's record")
	_, err := r.Decide(t.Context(), id, conflicts.Decision{Action: conflicts.Dismiss, By: "ada", Revision: c.Revision})
	wantError(t, err, "may have changed the service's record")
}

// The crash leaves its intent with the new key's lock, which a reviewer of the case does not claim.
func TestDecisionThatIsRunningOrHasCrashedIsNotWithdrawn(t *testing.T) {
	onLeasingStore(t, handler.Config{}, func(t *testing.T, s *service, h *handler.Handler) {
		r, id := s.reviewer(), s.process(h, msg("m", "", "A", 10, "x"), handler.Invalid).Case
		r.decide(id, conflicts.Decision{Action: conflicts.Retry, Key: "k"})
		victim, link := s.doomedReplica()
		var whileRunning error
		s.before = func(ctx context.Context, _ *message) error {
			_, whileRunning = r.Decide(ctx, id, conflicts.Decision{Action: conflicts.Withdraw, By: "ada", Revision: 2})
			link.closed.Store(true)
			return nil
		}
		wantError(t, handler.Upkeep(t.Context(), victim, membus.New()), "closed")
		wantError(t, whileRunning, "has begun to run")
		r.cannotUndo(id, withdraw, "may have taken effect")

		s.before = nil
		s.runDecisions(h)
		r.await(id, conflicts.Resolved)
		s.wantValue("k", "x")
	})
}

func TestRetryOfSeveralMessagesIsNotWithdrawnHalfway(t *testing.T) {
	s, h, r := inMemory(t, handler.Config{Map: func(bus.Envelope) ([]bus.Message, error) { return nil, errBoom }})
	id := s.processWords(h, "two", handler.Invalid).Case
	r.decide(id, retry)
	s.config.Map = func(bus.Envelope) ([]bus.Message, error) {
		return []bus.Message{msg("m1", "k", "A", 10, "x"), msg("m2", "k", "A", 20, "y")}, nil
	}
	var refusal error
	s.before = func(ctx context.Context, _ *message) error {
		_, refusal = r.Decide(ctx, id, conflicts.Decision{Action: conflicts.Withdraw, By: "ada", Revision: 2})
		return nil
	}
	s.runDecisions(s.replica())
	wantError(t, refusal, "has begun to run")
	r.await(id, conflicts.Resolved)
	s.wantCalls("m1", "m2")
}
