package redisstore_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// unsynced is for tests that kill no server.
var unsynced = []string{"--appendfsync", "no"}

// grownModel has several pages of every kind.
func grownModel(t *testing.T, server *testenv.Redis) *model {
	do(t, server, "FLUSHALL")
	m := newModel(t, server, 1)
	m.createState()
	for range 12 {
		m.writeSome(250)
	}
	return m
}

func TestPagesHoldWhatWasWritten(t *testing.T) {
	t.Parallel()
	for name, setup := range map[string]testenv.RedisSetup{"redis": {}, "valkey": valkey} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newModel(t, setup.Start(t, unsynced...), uint64(len(name)))
			m.createState()
			for step := range 100 {
				m.writeSome(1 + m.random.IntN(100))
				m.checkSomeSpan()
				if step%40 == 39 {
					m.sweep(6000 + 15*int64(step+1))
				}
			}
			m.checkAll()
			m.checkKeySizes()
			for _, key := range []string{"marks:1", "marks:due:pages", "records:4", "records:order:pages", "data:4"} {
				if !slices.Contains(m.keys(), key) {
					t.Errorf("the tables are too small to have %s", key)
				}
			}

			rows, journalHadPages := 0, false
			m.checkWalk(func() {
				if rows++; rows%100 == 0 {
					m.writeSome(100)
					journalHadPages = journalHadPages || slices.Contains(m.keys(), "journal:4")
				}
			})
			if !journalHadPages {
				t.Error("the journal was never split")
			}

			m.sweep(60_000)
			m.checkAll()
			var deletes []storage.Write
			for ref := range m.rows {
				deletes = append(deletes, storage.Set(ref, nil))
			}
			m.write(deletes)
			m.checkAll()
			if left := m.keys(); len(left) > 0 {
				t.Errorf("empty tables have left %q", left)
			}
		})
	}
}

func TestBusyMinuteHasSeveralExpiryLists(t *testing.T) {
	t.Parallel()
	m := newModel(t, testenv.StartRedis(t, unsynced...), 1)
	for i := range 40 {
		w := storage.Set(storage.Ref{Table: stateTable("marks"), Key: fmt.Sprint(i)}, []byte("mark"))
		w.Since = 6059
		m.write([]storage.Write{w})
	}
	m.checkKeySizes()
	m.sweep(6060)
	if left := m.keys(); len(left) > 0 {
		t.Errorf("the sweep has left %q", left)
	}
}

func TestDropLeavesNoPage(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t, unsynced...)
	for _, lostFirst := range []string{"nothing", "records", "records:order:pages"} {
		m := grownModel(t, server)
		m.session().send(storage.Batch{Lease: time.Hour, Claims: largeClaims()})
		server.Do("DEL", space+lostFirst)
		testenv.Must(t, m.driver().Drop(t.Context(), "h", format.Tables()))
		if left := m.keys(); len(left) > 0 {
			t.Errorf("after the loss of %s, a drop has left %q", lostFirst, left)
		}
	}
}

func TestVanishedPageIsALoss(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t, unsynced...)
	for key, want := range map[string]string{
		"marks": "marks", "marks:1": "marks", "records": "records", "records:2": "records", "data:3": "data",
		"records:order": "records:order", "records:order:2": "records:order", "records:order:pages": "records:order",
	} {
		t.Run(key, func(t *testing.T) {
			m := grownModel(t, server)
			refs := slices.Collect(maps.Keys(m.rows))
			do(t, server, "DEL "+space+key)

			driver := m.driver()
			wantLoss(t, driver.Check(t.Context(), "h"), key)
			if strings.Contains(key, ":order:") {
				_, err := driver.Scan(t.Context(), "h", storage.Span{Table: stateTable("records"), Limit: len(refs)})
				wantLoss(t, err, key)
			} else {
				_, err := driver.Walk(t.Context(), "h", modelTables, walked{modelRows{}, func() {}})
				wantLoss(t, err, key)
			}
			if key != want && want != "records:order" {
				_, err := driver.Get(t.Context(), "h", refs)
				wantLoss(t, err, key)
			}

			var lost []string
			testenv.Must(t, driver.(storage.TableGuard).AcceptLostTables(t.Context(), "h", func(names []string) (storage.Row, error) {
				lost = names
				return storage.Row{Ref: format.LossRef, Value: format.EncodeLoss(new(checkpoint.Loss))}, nil
			}))
			if !slices.Equal(lost, []string{want}) {
				t.Errorf("%q were lost, want %s", lost, want)
			}

			left := m.walk(func() {})
			gone := len(m.rows) - len(left)
			maps.DeleteFunc(m.rows, func(ref storage.Ref, _ storage.Write) bool {
				return ref.Table.Name == want && left[ref].Value == nil
			})
			table, _, _ := strings.Cut(key, ":")
			kept := m.rows.keys(storage.Span{Table: stateTable(table)})
			if (gone == 0) != (want == "records:order") || len(kept) == 0 {
				t.Errorf("%d rows have gone, which is not those of one page", gone)
			}
			m.writeSome(300)
			m.checkAll()
		})
	}
}

func TestWritingToAVanishedPageDoesNotHideTheLoss(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t, unsynced...)
	for _, key := range []string{"marks:1", "records:2", "records:order:2"} {
		m := grownModel(t, server)
		do(t, server, "DEL "+space+key)
		s := m.session()
		s.number++
		_, err := s.resend(storage.Batch{Commits: []storage.Commit{{Writes: m.rows.randomWrites(m.random, 1500)}}})
		wantLoss(t, err, key)
		wantLoss(t, s.driver.Check(t.Context(), "h"), key)
	}
}

func TestVanishedPageOfTheJournalFailsOnlyTheWalk(t *testing.T) {
	t.Parallel()
	m := grownModel(t, testenv.StartRedis(t, unsynced...))
	isFirst := true
	_, err := m.driver().Walk(t.Context(), "h", modelTables, walked{modelRows{}, func() {
		if isFirst {
			m.writeSome(500)
			do(t, m.server, "DEL "+space+"journal:1")
			m.writeSome(500)
		}
		isFirst = false
	}})
	if err == nil || errors.Is(err, storage.ErrBehind) {
		t.Errorf("the walk ended with %v", err)
	}
	m.sweep(0)
	if slices.ContainsFunc(m.keys(), regexp.MustCompile(`^journal`).MatchString) {
		t.Error("the journal has been left")
	}
	m.checkAll()
}

func largeClaims() []storage.Claim {
	return []storage.Claim{
		{Locks: []string{"a"}, Intent: bytes.Repeat([]byte("a"), 10_000)},
		{Locks: []string{"b"}, Intent: []byte("SECRET")},
	}
}

func TestLargeIntentsHaveAKeyOfTheirOwn(t *testing.T) {
	t.Parallel()
	m := newModel(t, testenv.StartRedis(t, unsynced...), 1)
	m.createState()
	s, claims := m.session(), largeClaims()
	dead := s.send(storage.Batch{Lease: time.Microsecond, Claims: claims}).Token
	key := fmt.Sprint("notes:", dead)
	_, err := s.resend(storage.Batch{Lease: time.Microsecond, Claims: claims})
	if testenv.Must(t, err); !slices.Equal(m.keys(), []string{"notes", key}) {
		t.Fatalf("the keys are %q", m.keys())
	}

	s.send(storage.Batch{Commits: []storage.Commit{{Locks: []string{"b"}, Token: dead}}})
	s.send(storage.Batch{PurgeIntents: true})
	if m.server.Says("SECRET", "GET", space+key) {
		t.Error("the intent of a released lock was not purged")
	}
	intents := intentsByLock{}
	_, err = s.driver.Walk(t.Context(), "h", nil, intents)
	grant := s.send(storage.Batch{Claims: claims[:1]}).Grants[0]
	if testenv.Must(t, err); !bytes.Equal(grant.Intent, claims[0].Intent) || len(intents) != 1 {
		t.Errorf("the heir got %d bytes, and the walk %d intents", len(grant.Intent), len(intents))
	}
	s.send(storage.Batch{Commits: []storage.Commit{{Locks: []string{"a"}, Token: dead}}})
	if left := m.keys(); len(left) > 0 {
		t.Errorf("%q are left", left)
	}

	key = fmt.Sprint("notes:", s.send(storage.Batch{Lease: time.Microsecond, Claims: claims}).Token)
	do(t, m.server, "DEL "+space+key)
	wantLoss(t, s.driver.Check(t.Context(), "h"), key)
	acceptLoss(t, m.server.Backend().Open())
	if grant := s.send(storage.Batch{Claims: claims[:1]}).Grants[0]; grant.Status != storage.Granted {
		t.Errorf("once the loss is accepted, the claim is %v", grant.Status)
	}
}

func TestRememberedIDTakesAtMost90Bytes(t *testing.T) {
	t.Parallel()
	const ids, perBatch = 120_000, 500
	server := testenv.StartRedis(t, unsynced...)
	s := newSession(t, server.Client(), "s")
	random := rand.New(rand.NewPCG(1, 0))
	mark := (&format.IDRow{Verdict: rule.Applied, SettledAt: time.Now()}).Encode()
	for range ids / perBatch {
		writes := make([]storage.Write, perBatch)
		for i := range writes {
			writes[i] = storage.Set(storage.Ref{Table: format.MarksTable, Key: "u" + string(randomBytes(random, 16))}, mark)
			writes[i].Since = time.Now().Unix()
		}
		s.send(storage.Batch{Commits: []storage.Commit{{Writes: writes}}})
	}

	// What deleting them frees is all that they take, with the allocator's rounding.
	used := func() (bytes float64) {
		info, err := server.Do("INFO", "memory").Text()
		testenv.Must(t, err)
		for field, sign := range map[string]float64{"used_memory": 1, "mem_aof_buffer": -1, "mem_clients_normal": -1} {
			var n float64
			_, err = fmt.Sscan(regexp.MustCompile(field + `:(\d+)`).FindStringSubmatch(info)[1], &n)
			testenv.Must(t, err)
			bytes += sign * n
		}
		return bytes
	}
	estimate, err := s.driver.Size(t.Context(), "h", format.Tables())
	testenv.Must(t, err)
	before := used()
	do(t, server, "FLUSHALL SYNC")
	perID := (before - used()) / ids
	t.Logf("an ID takes %.1f bytes, and Size says %d", perID, estimate/ids)
	if ratio := float64(estimate) / ids / perID; perID > 90 || ratio < 0.8 || ratio > 1.2 {
		t.Fail()
	}
}

func TestRowsThatWereNotCountedAreNotDropped(t *testing.T) {
	t.Parallel()
	m := newModel(t, testenv.StartRedis(t, unsynced...), 1)
	counted, putBack := storage.Ref{Table: stateTable("data"), Key: "a"}, storage.Ref{Table: stateTable("data"), Key: "b"}
	m.write([]storage.Write{storage.Set(counted, []byte("1"))})
	do(t, m.server, "HSET "+space+"data b 2")
	m.write([]storage.Write{storage.Set(counted, nil)})
	if values, err := m.driver().Get(t.Context(), "h", []storage.Ref{putBack}); err != nil || string(values[0]) != "2" {
		t.Errorf("the other row is %q: %v", values, err)
	}
}
