package handler_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/membus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/backup"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

var largeSecret = strings.Repeat("secret", 1000) // needs a data row

func (s *service) exchange(batch storage.Batch) {
	s.t.Helper()
	batch.Namespace, batch.Session, batch.Number = name, rand.Text(), 1
	_, err := testenv.Driver(s.backend.Open()).Exchange(s.t.Context(), &batch)
	testenv.Must(s.t, err)
}

// changeRows rewrites the rows of a table whose keys have a prefix.
func (s *service) changeRows(table, prefix string, change func(row storage.Write) []storage.Write) {
	s.t.Helper()
	var writes []storage.Write
	for _, row := range s.rows() {
		if row.Table.Name == table && strings.HasPrefix(row.Key, prefix) {
			writes = append(writes, change(row)...)
		}
	}
	if len(writes) == 0 {
		s.t.Fatalf("table %s has no row that starts with %q", table, prefix)
	}
	s.exchange(storage.Batch{Commits: []storage.Commit{{Writes: writes}}})
}

func (s *service) damageMeta(prefix string, spoil func([]byte) []byte) {
	s.t.Helper()
	s.changeRows("meta", prefix, func(row storage.Write) []storage.Write {
		row.Value = spoil(row.Value)
		return []storage.Write{row}
	})
}

func (s *service) emitEverything() {
	s.before = func(_ context.Context, m *message) error { return m.Emit(relayed, bus.Message{Data: m.Data}) }
}

// failedCase leaves a case whose retry would succeed.
func (s *service) failedCase(h *handler.Handler, content string) string {
	s.before = func(context.Context, *message) error { return handler.Permanent(errBoom) }
	defer func() { s.before = nil }()
	return s.process(h, msg("m1", "k", "A", 10, content), handler.Failed).Case
}

// damageStories each store a row, and spoil it. The handler is not running yet.
var damageStories = map[string]func(s *service, h *handler.Handler, spoil func([]byte) []byte){
	"an open case": func(s *service, h *handler.Handler, spoil func([]byte) []byte) {
		s.failedCase(h, "secret")
		s.damage("cases", spoil)
	},
	"a decided case": func(s *service, h *handler.Handler, spoil func([]byte) []byte) {
		s.reviewer().decide(s.failedCase(h, "secret"), conflicts.Decision{Action: conflicts.Retry})
		s.damage("cases", spoil)
	},
	"the data of a decided case": func(s *service, h *handler.Handler, spoil func([]byte) []byte) {
		s.reviewer().decide(s.failedCase(h, largeSecret), conflicts.Decision{Action: conflicts.Retry})
		s.damage("data", func(value []byte) []byte { return spoil(value[:1]) })
	},
	"a tie whose record is then updated": func(s *service, h *handler.Handler, spoil func([]byte) []byte) {
		s.tie(h, "k")
		s.damage("cases", spoil)
		s.process(h, msg("newer", "k", "A", 99, "x"), handler.Applied)
	},
	"an announcement": func(s *service, h *handler.Handler, spoil func([]byte) []byte) {
		s.reviewer().decide(s.failedCase(h, "secret"), dismiss)
		s.damage("announcements", spoil)
	},
	"an emitted message": func(s *service, h *handler.Handler, spoil func([]byte) []byte) {
		s.emitEverything()
		s.process(h, msg("m1", "k", "A", 10, "secret"), handler.Applied)
		s.damage("emitted", spoil)
	},
	"the data of an emitted message": func(s *service, h *handler.Handler, spoil func([]byte) []byte) {
		s.before = func(_ context.Context, m *message) error {
			return m.Emit(relayed, bus.Message{Data: []byte(largeSecret)})
		}
		s.process(h, msg("m1", "k", "A", 10, "x"), handler.Applied)
		s.damage("data", func(value []byte) []byte { return spoil(value[:1]) })
	},
	"an intent": func(s *service, h *handler.Handler, spoil func([]byte) []byte) {
		s.process(h, msg("m1", "k", "A", 10, "x"), handler.Applied)
		var entry state.Entry
		claim := storage.Claim{Locks: []string{"kk"}, Intent: append([]byte{}, spoil(entry.AppendIntent(nil))...)}
		s.exchange(storage.Batch{Lease: time.Microsecond, Claims: []storage.Claim{claim}})
	},
	"a request to reapply": func(s *service, h *handler.Handler, spoil func([]byte) []byte) {
		s.process(h, msg("m1", "k", "A", 10, "x"), handler.Applied)
		requestReapply(s)
		s.damage("repairs", spoil)
	},
}

// wantUndamaged checks that every row can be read, and that the counts of cases agree with their listing.
func (s *service) wantUndamaged() {
	s.t.Helper()
	var audit backup.Audit
	_, err := testenv.Driver(s.backend.Open()).Walk(s.t.Context(), name, format.Tables(), &audit)
	testenv.Must(s.t, errors.Join(err, audit.Finish()))
	listed := listCases(s.t, s.backend.Open(), conflicts.Filter{})
	counts, err := s.reviewer().Count(s.t.Context(), conflicts.Filter{})
	if err != nil || counts.Total() != len(listed) {
		s.t.Errorf("%d cases are listed, and %d counted: %v", len(listed), counts.Total(), err)
	}
}

func (s *service) damageReports() []conflicts.Case {
	listCases(s.t, s.backend.Open(), conflicts.Filter{State: conflicts.Open}) // which may itself find damage, and report it
	open := listCases(s.t, s.backend.Open(), conflicts.Filter{State: conflicts.Open})
	return slices.DeleteFunc(open, func(c conflicts.Case) bool { return !strings.Contains(c.Reason, "damaged") })
}

func TestDamagedRowBecomesACaseAndStopsNothing(t *testing.T) {
	t.Parallel()
	for title, story := range damageStories {
		for how, spoil := range map[string]func([]byte) []byte{
			"cut short": func(value []byte) []byte { return slices.Clip(value[:len(value)-1]) },
			"zeroed":    func(value []byte) []byte { return make([]byte, len(value)) },
			"text":      func([]byte) []byte { return []byte("garbage") },
		} {
			t.Run(title+", "+how, func(t *testing.T) {
				inBubble(t, handler.Config{}, func(t *testing.T, s *service, broker *membus.Broker) {
					h := s.replica()
					story(s, h, func(value []byte) []byte {
						if spoiled := spoil(value); len(spoiled) > 0 {
							return spoiled
						}
						return nil // the row has gone
					})
					s.emitEverything()
					s.run(h, broker.Source(testenv.Subject))
					for _, m := range []bus.Message{msg("m8", "k", "A", 100, "same key"), msg("m9", "other", "A", 100, "other key")} {
						testenv.Must(t, broker.Send(t.Context(), m.Envelope(testenv.Subject)))
					}
					time.Sleep(5 * time.Minute)
					testenv.Must(t, h.Health(t.Context()))
					s.wantValue("k", "same key")
					s.wantValue("other", "other key")
					if sent := broker.Sent(relayed); len(sent) != 2 {
						t.Errorf("%d messages were published, want those of the two new runs", len(sent))
					}

					reports := s.damageReports()
					if len(reports) != 1 {
						t.Fatalf("%d cases report the damage, want one", len(reports))
					}
					time.Sleep(time.Minute)
					isOfReport := func(e bus.Envelope) bool { return bytes.Contains(e.Body, []byte(reports[0].ID)) }
					if !slices.ContainsFunc(broker.Sent(bus.AnomaliesSubjectPrefix+".>"), isOfReport) {
						t.Error("the case has not been announced")
					}
					s.reviewer().decide(reports[0].ID, dismiss)
					s.wantUndamaged()
				})
			})
		}
	}
}

func TestRowOfALaterFormatStopsTheHandler(t *testing.T) {
	t.Parallel()
	for _, title := range []string{
		"a decided case", "the data of a decided case", "an announcement", "an emitted message",
		"the data of an emitted message", "an intent", "a request to reapply",
	} {
		t.Run(title, func(t *testing.T) {
			inBubble(t, handler.Config{}, func(t *testing.T, s *service, broker *membus.Broker) {
				h := s.replica()
				damageStories[title](s, h, func(value []byte) []byte { return append([]byte{format.Version + 1}, value[1:]...) })
				ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
				defer cancel()
				err := h.Run(ctx, broker.Source(testenv.Subject))
				if !errors.Is(err, dedupstore.ErrVersion) {
					t.Fatalf("Run returned %v", err)
				}
				wantError(t, err, "is in format 3")
			})
		})
	}
}

func TestDamagedCaseKeepsItsBytesUntilItsKeyIsForgotten(t *testing.T) {
	onStore(t, handler.Config{}, func(t *testing.T, s *service, h *handler.Handler) {
		id := s.failedCase(h, largeSecret)
		s.damage("cases", cutShort)
		reports := s.damageReports()
		if len(reports) != 1 || !bytes.Contains(reports[0].Contenders[0].Data, []byte(largeSecret)) {
			t.Fatalf("the damage is reported by %.300v", reports)
		}
		wantText(t, "the reason", reports[0].Reason, id)
		s.wantUndamaged()
		s.forget()
	})
}

func TestDamagedRowsDoNotStopForgetting(t *testing.T) {
	for _, title := range []string{"an open case", "an announcement", "an emitted message"} {
		t.Run(title, func(t *testing.T) {
			onStore(t, handler.Config{}, func(_ *testing.T, s *service, h *handler.Handler) {
				damageStories[title](s, h, cutShort)
				s.forget()
				s.wantUndamaged()
			})
		})
	}
}

func TestMessageWhoseCaseIsDamagedOpensItAgain(t *testing.T) {
	onStore(t, handler.Config{}, func(t *testing.T, s *service, h *handler.Handler) {
		id := s.failedCase(h, "x")
		s.damage("cases", cutShort)
		if again := s.failedCase(h, "x"); again != id {
			t.Errorf("the case is %s, and was %s", again, id)
		}
		s.wantCases("failed open", "invalid open")
		s.wantUndamaged()
	})
}

func TestDamagedIndexRowsAreRebuiltFromTheirCase(t *testing.T) {
	t.Parallel()
	for title, garble := range map[string]func(key string) string{
		"a shorter key": func(key string) string { return key[:len(key)-17] + key[len(key)-16:] },
		"another time":  func(key string) string { return key[:len(key)-17] + "\xee" + key[len(key)-16:] },
	} {
		for _, table := range []string{"agenda", "queue"} {
			t.Run(table+" with "+title, func(t *testing.T) {
				inBubble(t, handler.Config{}, func(t *testing.T, s *service, broker *membus.Broker) {
					h := s.replica()
					id := s.failedCase(h, "x")
					s.reviewer().decide(id, conflicts.Decision{Action: conflicts.Retry})
					s.changeRows(table, "", func(row storage.Write) []storage.Write {
						garbled := row
						garbled.Key, row.Value = garble(row.Key), nil
						return []storage.Write{row, garbled}
					})
					s.run(h, broker.Source(testenv.Subject))
					time.Sleep(time.Minute)
					testenv.Must(t, h.Health(t.Context()))
					s.wantCases("failed resolved")
					s.wantUndamaged()
					for _, row := range s.rows() {
						if row.Table.Name == "agenda" && row.Key[0] == 'd' {
							t.Error("the decision is still on the agenda")
						}
					}
				})
			})
		}
	}
}

func TestDamagedTombstoneStopsOnlyItsKeyUntilThatIsForgottenAgain(t *testing.T) {
	onStore(t, handler.Config{}, func(t *testing.T, s *service, h *handler.Handler) {
		s.process(h, msg("m1", "k", "A", 10, "secret"), handler.Applied)
		s.forget()
		s.damage("tombstones", cutShort)

		failed := s.process(h, msg("m2", "k", "A", 20, "secret"), handler.Failed)
		wantText(t, "the reason", failed.Reason, "damaged", "lastword forget")
		s.process(h, msg("m3", "other", "A", 20, "x"), handler.Applied)
		s.forget()
		s.process(h, msg("m4", "k", "A", 20, "secret"), handler.Stale)
		s.wantCalls("m1", "m3")
		s.wantUndamaged()
	})
}

func TestDamagedResultStopsOnlyThoseWhoAskForIt(t *testing.T) {
	onStore(t, handler.Config{}, func(t *testing.T, s *service, h *handler.Handler) {
		s.before = func(_ context.Context, m *message) error { return m.SetResult([]byte("receipt")) }
		m1 := msg("m1", "k", "A", 10, "x")
		s.process(h, m1, handler.Applied)
		s.damage("results", func([]byte) []byte { return []byte("garbage") })
		_, err := h.Process(t.Context(), m1)
		wantError(t, err, "result", "damaged")
		if s.logged("the store is down") {
			t.Error("it was taken for an outage")
		}
		s.process(h, msg("m2", "k", "A", 20, "y"), handler.Applied)
	})
}

func TestDamagedBookkeepingIsWrittenAfresh(t *testing.T) {
	inBubble(t, handler.Config{Mode: handler.Once, Retention: time.Hour}, func(t *testing.T, s *service, broker *membus.Broker) {
		command := func(id string) bus.Message { return bus.Message{ID: id, Time: time.Now(), Data: []byte(`"x"`)} }
		h := s.replica()
		stop := s.run(h, broker.Source(testenv.Subject))
		old := command("old")
		s.process(h, old, handler.Applied)
		time.Sleep(2 * time.Hour)
		s.process(h, command("m1"), handler.Applied)
		time.Sleep(time.Minute)
		testenv.Must(t, stop())

		for _, key := range []string{"replicas", "policy", "swept"} {
			s.damageMeta(key, cutShort)
		}
		s.damage("activity", cutShort)
		s.config.Retention = handler.Forever // so that only the row "swept" keeps the old command from running again
		h = s.replica()
		s.run(h, broker.Source(testenv.Subject))
		s.process(h, old, handler.Expired)
		s.process(h, command("m2"), handler.Applied)
		time.Sleep(time.Minute)
		testenv.Must(t, h.Health(t.Context()))
		_, err := admin.Status(t.Context(), s.backend.Open(), name)
		testenv.Must(t, err)
	})
}

// Nothing then says what the store has kept, so it is treated as one that has lost data.
func TestDamagedCheckpointIsRefusedUntilRecover(t *testing.T) {
	t.Parallel()
	for key, reason := range map[string]string{"checkpoint": "has been emptied", "loss": "damaged"} {
		t.Run(key, func(t *testing.T) {
			t.Parallel()
			s := newLossStory(t, testenv.SQLite(t), handler.Config{})
			s.serve(s.version(3)...)
			s.damageMeta(key, cutShort)
			s.wantRefusal(reason)
			s.recover(reason)
			s.serve(s.version(2)...)
			s.wantTarget("v3")
			s.wantUndamaged()
		})
	}
}

func requestReapply(s *service) {
	namespace, err := state.Find(s.t.Context(), testenv.Driver(s.backend.Open()), name)
	testenv.Must(s.t, err)
	err = namespace.RequestReapply(s.t.Context(), &format.ReapplyRequest{By: "ada"})
	testenv.Must(s.t, err)
}
