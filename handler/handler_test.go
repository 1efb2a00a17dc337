package handler_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/natsbus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/dedupstore/memstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/replay"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

func quiet(c handler.Config) handler.Config {
	c.Logger = slog.New(slog.DiscardHandler)
	return c
}

func nothing[T any](context.Context, *handler.Message[T]) error { return nil }

func TestBadConfigIsRefusedByName(t *testing.T) {
	current := func(context.Context, string) (handler.Existing, error) { return handler.Existing{}, nil }
	for _, test := range []struct {
		field  string
		config handler.Config
	}{
		{"Mode", handler.Config{Mode: 3}},
		{"Ties", handler.Config{Ties: -1}},
		{"SeqScope", handler.Config{SeqScope: 7}},
		{"Prefer", handler.Config{Prefer: []string{"a", "a"}}},
		{"Prefer", handler.Config{Prefer: []string{""}}},
		{"Prefer", handler.Config{Mode: handler.Once, Prefer: []string{"a"}}},
		{"Current", handler.Config{Mode: handler.Once, Current: current}},
		{"Precision", handler.Config{Precision: -1}},
		{"MaxSkew", handler.Config{MaxSkew: -1}},
		{"Retention", handler.Config{Retention: 30}}, // days were meant
		{"MaxAttempts", handler.Config{MaxAttempts: -1}},
		{"MinBackoff", handler.Config{MinBackoff: -1}},
		{"MaxBackoff", handler.Config{MaxBackoff: -1}},
		{"MaxBackoff", handler.Config{MinBackoff: time.Minute, MaxBackoff: time.Second}},
		{"MaxWaiting", handler.Config{MaxWaiting: -1}},
		{"Timeout", handler.Config{Timeout: 30}},
		{"Lease", handler.Config{Lease: 30}},
		{"DrainTimeout", handler.Config{DrainTimeout: -1}},
		{"Concurrency", handler.Config{Concurrency: -1}},
		{"MaxInFlight", handler.Config{MaxInFlight: -1}},
		{"MaxInFlightBytes", handler.Config{MaxInFlightBytes: -1}},
		{"Fields.Key", handler.Config{Fields: bus.Fields{Key: "a,,b"}}},
		{"Fields.Time", handler.Config{Fields: bus.Fields{Time: "a,b"}}},
		{"Fields.TimeFormat", handler.Config{Fields: bus.Fields{TimeFormat: "YYYY-MM-DD"}}},
	} {
		_, err := handler.New(name, memstore.New(), nothing[string], test.config)
		if err == nil || !strings.HasPrefix(strings.ReplaceAll(err.Error(), ": ", " "), "handler contacts Config."+test.field+" ") {
			t.Errorf("%s: %v", test.field, err)
		}
	}

	for _, bad := range []string{"", "a.b", "a b", "{a}", "_", strings.Repeat("a", 65)} {
		_, err := handler.New(bad, memstore.New(), nothing[string], handler.Config{})
		wantError(t, err, "handler name")
	}
	_, err := handler.New(name, nil, nothing[string], handler.Config{})
	wantError(t, err, "store is nil")
	_, err = handler.New[string](name, memstore.New(), nil, handler.Config{})
	wantError(t, err, "function is nil")
}

func TestStoredShapeMustMatch(t *testing.T) {
	onStream(t, handler.Config{}, func(t *testing.T, s *service, stream *testenv.Stream) {
		m1 := msg("m1", "k", "A", 10, "x")
		s.process(s.replica(), m1, handler.Applied)

		s.config = handler.Config{Mode: handler.Once}
		err := s.replica().Run(t.Context(), sourceOn(stream, 0))
		if wantError(t, err, "Mode is stored as Latest, and is now Once"); !errors.Is(err, handler.ErrMismatch) {
			t.Errorf("%v is not ErrMismatch", err)
		}
		records, err := handler.NewRecordKeeper(name, s.backend.Open(), handler.Config{})
		testenv.Must(t, err)
		_, err = records.Process(t.Context(), m1)
		wantError(t, err, "belongs to a service")

		s.config = handler.Config{Ties: handler.Converge, Prefer: []string{"B"}, Precision: time.Minute}
		s.process(s.replica(), m1, handler.Duplicate)
	})
}

func TestUnknownFormatStopsProcessing(t *testing.T) {
	onStore(t, handler.Config{}, func(t *testing.T, s *service, h *handler.Handler) {
		s.process(h, msg("m1", "k", "A", 10, "x"), handler.Applied)
		later := storage.Row{Ref: storage.Ref{Table: &storage.Table{ID: 3, Name: "records", Ordered: true}, Key: "k"}, Value: []byte{3, 1, 0}}
		_, err := testenv.Driver(s.backend.Open()).Exchange(t.Context(), &storage.Batch{
			Namespace: name, Session: "later", Number: 1, Commits: []storage.Commit{{Writes: []storage.Write{{Row: later}}}},
		})
		testenv.Must(t, err)

		for _, key := range []string{"k", "another"} {
			_, err = h.Process(t.Context(), msg("m2", key, "A", 20, "y"))
			if wantError(t, err, "a record is in format 3"); !errors.Is(err, dedupstore.ErrVersion) {
				t.Errorf("%v is not ErrVersion", err)
			}
		}
		s.wantCalls("m1")
	})
}

func TestBadInputBecomesCaseAndStopsNothing(t *testing.T) {
	onStream(t, handler.Config{}, func(t *testing.T, s *service, stream *testenv.Stream) {
		with := func(header, value, body string) bus.Envelope {
			e := msg("m1", "k", "A", 10, "x").Envelope(testenv.Subject)
			e.Header[header], e.Body = []string{value}, []byte(body)
			return e
		}
		bad := map[string]bus.Envelope{
			"ID is missing: nothing in Message.ID or header Transaction-Id": {Subject: testenv.Subject, Body: []byte("\x00\xff")},
			"ID is the nil UUID":                        with(bus.HeaderID, "00000000-0000-0000-0000-000000000000", `"x"`),
			"key is missing":                            with(bus.HeaderKey, "", `"x"`),
			"key is 1025 bytes, over the limit of 1024": with(bus.HeaderKey, strings.Repeat("k", 1025), `"x"`),
			`Submitted-At: "yesterday" is not a time`:   with(bus.HeaderTime, "yesterday", `"x"`),
			"has no time zone":                          with(bus.HeaderTime, "2020-01-01T10:00:00", `"x"`),
			"years 1700 to 2200":                        with(bus.HeaderTime, "9999-12-31T00:00:00Z", `"x"`),
			`Sequence: "1.5" is not a whole number`:     with(bus.HeaderSeq, "1.5", `"x"`),
			"neither true nor false":                    with(bus.HeaderDeleted, "perhaps", `"x"`),
			"data: json: cannot unmarshal number":       with("X", "1", `5`),
			"data: is empty or null":                    with("Status", "400", ``), // which nats.go's consumers take for a signal
			"limit of 200 levels":                       with("X", "2", strings.Repeat("[", 201)+strings.Repeat("]", 201)),
		}
		broker := natsbus.New(stream.JS)
		for _, e := range bad {
			testenv.Must(t, broker.Send(t.Context(), e))
			testenv.Must(t, broker.Send(t.Context(), e))
		}
		stream.Publish(msg("m1", "k", "A", 10, "x"))
		s.run(s.replica(), sourceOn(stream, 0))
		stream.AwaitAcknowledged(name)

		s.wantCalls("m1")
		cases := s.wantCases(slices.Repeat([]string{"invalid open"}, len(bad))...)
		for reason, sent := range bad {
			i := slices.IndexFunc(cases, func(c conflicts.Case) bool { return strings.Contains(c.Reason, reason) })
			if i < 0 {
				t.Errorf("no case says %q", reason)
			} else if raw := cases[i].Raw; raw.Subject != sent.Subject || string(raw.Body) != string(sent.Body) || !reflect.DeepEqual(raw.Header, sent.Header) {
				t.Errorf("the case for %q keeps %+v, want %+v", reason, raw, sent)
			}
		}
	})
}

func TestDataAtAndPastTheLimit(t *testing.T) {
	onStore(t, handler.Config{}, func(t *testing.T, s *service, h *handler.Handler) {
		largest := msg("m1", "k", "A", 10, "")
		largest.Data = []byte(`"` + strings.Repeat("x", bus.MaxDataBytes-2) + `"`)
		s.process(h, largest, handler.Applied)

		largest.ID, largest.Data = "m2", append(largest.Data, ' ')
		wantText(t, "the reason", s.process(h, largest, handler.Invalid).Reason, "limit of 8 MiB")
		if kept := s.wantCases("invalid open")[0].Raw.Body; string(kept) != string(largest.Data) {
			t.Errorf("the case keeps %d bytes", len(kept))
		}

		largest.Data = make([]byte, 64<<20+1)
		_, err := h.Process(t.Context(), largest)
		wantError(t, err, "too large even to keep")
	})
}

func TestAnyBytesSurviveBrokerAndStore(t *testing.T) {
	onStream(t, handler.Config{}, func(t *testing.T, s *service, stream *testenv.Stream) {
		stamps := []string{" padded ", "padded", "a\r\nb", "a  b", "\x00", "\xff\xfe", "100%", "100%25", "é", "}{", strings.Repeat("\n!", 512)}
		for _, stamp := range stamps {
			stream.Publish(msg(stamp, stamp, stamp, 10, "x"))
		}
		s.run(s.replica(), sourceOn(stream, 0))
		stream.AwaitAcknowledged(name)

		var keys []string
		for record, err := range replay.Records(t.Context(), s.backend.Open(), name) {
			testenv.Must(t, err)
			if keys = append(keys, record.Key); record.ID != record.Key || record.Source != record.Key {
				t.Errorf("record: %+v", record)
			}
			s.wantValue(record.Key, "x")
		}
		if slices.Sort(stamps); !slices.Equal(keys, stamps) {
			t.Errorf("the keys are %q", keys)
		}
	})
}

func TestReusedID(t *testing.T) {
	onStore(t, handler.Config{}, func(t *testing.T, s *service, h *handler.Handler) {
		s.process(h, msg("m1", "k", "A", 10, "x"), handler.Applied)
		respelt := msg("m1", "k", "A", 11, "x") // a retry may be stamped and spelt anew
		respelt.Data = []byte(` "\u0078" `)
		s.process(h, respelt, handler.Duplicate)
		for range 2 {
			s.process(h, msg("m1", "k", "A", 20, "y"), handler.Reused)
			s.process(h, msg("m1", "k", "B", 20, "x"), handler.Reused)
			s.process(h, msg("m1", "other", "A", 20, "x"), handler.Reused)
		}
		s.wantCalls("m1")
		wantText(t, "the reason", s.wantCases("reused open", "reused open", "reused open")[0].Reason, "settled as applied")
	})
}

func TestOneIDOnManyKeysAtOnceRunsOnce(t *testing.T) {
	onStore(t, handler.Config{Mode: handler.Once}, func(t *testing.T, s *service, one *handler.Handler) {
		s.before = func(context.Context, *message) error { time.Sleep(20 * time.Millisecond); return nil }
		var group sync.WaitGroup
		for i, h := range []*handler.Handler{one, one, s.replica(), s.replica()} {
			group.Go(func() {
				if _, err := h.Process(t.Context(), msg("m1", strings.Repeat("k", i), "A", 10, "x")); err != nil {
					t.Error(err)
				}
			})
		}
		group.Wait()
		s.wantCalls("m1")
		s.wantCases("reused open", "reused open", "reused open")
	})
}

func TestOnceRunsEveryCommandWhateverItsTime(t *testing.T) {
	onStore(t, handler.Config{Mode: handler.Once}, func(_ *testing.T, s *service, h *handler.Handler) {
		for _, m := range []bus.Message{msg("m2", "k", "A", 20, "add 5"), msg("m1", "k", "A", 10, "add 5"), msg("m3", "k", "B", 20, "add 7"), msg("m4", "k", "A", 1<<32, "add 1")} {
			s.process(h, m, handler.Applied)
			s.process(h, m, handler.Duplicate)
		}
		s.wantCalls("m2", "m1", "m3", "m4")
		s.wantCases()
	})
}

func TestLifeOfTie(t *testing.T) {
	onStore(t, handler.Config{}, func(t *testing.T, s *service, h *handler.Handler) {
		x, y := strings.Repeat("x", 5000), strings.Repeat("y", 5000) // in rows of their own
		wantTie := func(state string, revision int, contents ...string) {
			t.Helper()
			tie := s.wantCases("tie " + state)[0]
			var got []string
			for _, m := range tie.Contenders {
				got = append(got, strings.Trim(string(m.Data), `"`))
			}
			if tie.Revision != revision || !slices.Equal(got, contents) {
				t.Errorf("the tie is at revision %d with %.5q, want %d with %.5q", tie.Revision, got, revision, contents)
			}
		}
		s.process(h, withSeq(msg("a1", "k", "A", 10, x), 1), handler.Applied)
		opened := s.process(h, withSeq(msg("b1", "k", "B", 10, y), 1), handler.Conflict)
		wantTie("open", 1, x, y)
		s.process(h, withSeq(msg("b0", "k", "B", 10, "z"), 0), handler.Stale)
		wantTie("open", 1, x, y)
		s.process(h, withSeq(msg("b2", "k", "B", 10, x), 2), handler.Agreed)
		wantTie("superseded", 2, x, y)
		if reopened := s.process(h, msg("c", "k", "C", 10, "delete"), handler.Conflict); reopened.Case != opened.Case {
			t.Error("one instant has two cases")
		}
		wantTie("open", 3, x, x, "")
		s.wantValue("k", x)
		s.process(h, msg("newer", "k", "A", 11, y), handler.Applied)
		wantTie("superseded", 4, x, x, "")
		s.wantCalls("a1", "newer")
	})
}

func TestDataRowsGoWithTheirMessages(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	s := newService(t, redis.Backend(), handler.Config{})
	h := s.replica()
	for i := range 5 {
		s.process(h, msg(fmt.Sprint("m", i), "k", "A", i, strings.Repeat(strconv.Itoa(i), 5000)), handler.Applied)
	}
	const ownFields = 1 // the table's header
	if rows := redis.Client().HLen(t.Context(), "lastword:{contacts}:data").Val() - ownFields; rows != 1 {
		t.Errorf("%d data rows for one record", rows)
	}
}

// Under Converge the handler must get the contender that stands, not the one that arrived.
func TestConvergeHandsOverTheStandingContender(t *testing.T) {
	onStore(t, handler.Config{Ties: handler.Converge, SeqScope: handler.SeqPerRecord}, func(t *testing.T, s *service, h *handler.Handler) {
		large := strings.Repeat("b", 5000)
		s.process(h, msg("b", "k", "B", 10, large), handler.Applied)
		s.process(h, withSeq(msg("c", "k", "C", 10, "c"), 1), handler.Conflict)
		s.wantValue("k", "c")
		s.process(h, msg("loser", "k", "A", 10, "a"), handler.Conflict)
		s.wantValue("k", "c")
		s.process(h, withSeq(msg("outranks c", "k", "A", 10, "a"), 2), handler.Applied)
		s.wantValue("k", large)
		s.wantCalls("b", "c", "b")
		if calls := s.callsOf("b"); calls[0].IdempotencyKey == calls[1].IdempotencyKey {
			t.Error("a target would skip the return of b as a repeat")
		}
	})
}

func TestContendersPastTheLimitGetCases(t *testing.T) {
	onStore(t, handler.Config{}, func(t *testing.T, s *service, h *handler.Handler) {
		s.process(h, msg("first", "k", "A", 10, "x"), handler.Applied)
		for i := range 101 {
			s.process(h, msg(fmt.Sprint("m", i), "k", "A", 10, strconv.Itoa(i)), handler.Conflict)
		}
		s.process(h, msg("m100", "k", "A", 10, "100"), handler.Duplicate)
		cases := s.wantCases("tie open", "overflow open", "overflow open")
		wantText(t, "the reason", cases[1].Reason, "limit of 100 contenders")
		if len(cases[0].Contenders) != 100 || string(cases[1].Contenders[0].Data) != `"99"` {
			t.Errorf("%d contenders, and the first to overflow is %+v", len(cases[0].Contenders), cases[1].Contenders)
		}
	})
}

func TestPrecision(t *testing.T) {
	onStore(t, handler.Config{}, func(t *testing.T, s *service, exact *handler.Handler) {
		late := func(m bus.Message, by time.Duration) bus.Message { m.Time = m.Time.Add(by); return m }
		s.process(exact, late(msg("m1", "k", "A", 10, "x"), 500*time.Millisecond), handler.Applied)
		s.process(exact, late(msg("m2", "k", "A", 10, "y"), 500*time.Millisecond+1), handler.Applied)

		s.config.Precision = time.Second
		coarse := s.replica()
		s.process(coarse, late(msg("m3", "k", "B", 10, "z"), 900*time.Millisecond), handler.Conflict)
		s.process(coarse, late(msg("m4", "k", "B", 11, "z"), 900*time.Millisecond), handler.Applied)
		if given := s.callsOf("m4")[0].Time; !given.Equal(at(11)) {
			t.Errorf("the handler was given the time %s", given)
		}
	})
}

func TestCurrentAtTheSameInstant(t *testing.T) {
	rows := map[string]handler.Existing{
		"read":    {Time: at(10), Source: "B", Data: []byte(`"x"`)},
		"unread":  {Time: at(10), Source: "B"},
		"deleted": {Time: at(10), Source: "B", Deleted: true},
	}
	config := handler.Config{Ties: handler.Converge, Current: func(_ context.Context, key string) (handler.Existing, error) {
		if key == "unreachable" {
			return handler.Existing{}, errBoom
		}
		return rows[key], nil
	}}
	onStore(t, config, func(t *testing.T, s *service, h *handler.Handler) {
		s.process(h, msg("m1", "read", "C", 10, "x"), handler.Agreed)
		s.process(h, msg("m2", "deleted", "C", 10, "delete"), handler.Agreed)
		s.process(h, msg("m3", "unread", "C", 10, "x"), handler.Conflict) // it could not be put back
		_, err := h.Process(t.Context(), msg("m4", "unreachable", "C", 10, "x"))
		wantError(t, err, "Config.Current: boom")
		s.wantCalls()
		if tie := s.wantCases("tie open")[0]; tie.Contenders[tie.Standing].ID != "(existing)" {
			t.Errorf("tie: %+v", tie)
		}
	})
}

func TestRowEditedBesideLastwordBecomesTheHead(t *testing.T) {
	onStore(t, handler.Config{}, func(_ *testing.T, s *service, _ *handler.Handler) {
		var row handler.Existing
		s.config.Current = func(context.Context, string) (handler.Existing, error) { return row, nil }
		h := s.replica()
		s.process(h, msg("m1", "k", "A", 10, "x"), handler.Applied)
		s.process(h, msg("m2", "k", "B", 10, "y"), handler.Conflict)
		row = handler.Existing{Time: at(30), Source: "admin"}
		s.process(h, msg("m3", "k", "A", 20, "z"), handler.Stale)
		s.wantCases("tie superseded")
		row = handler.Existing{}
		s.process(h, msg("m4", "k", "A", 25, "z"), handler.Stale)
	})
}

func TestStampsInTheBody(t *testing.T) {
	t.Parallel()
	type contact struct{ Phone string }
	paris, err := time.LoadLocation("Europe/Paris")
	testenv.Must(t, err)
	var given []handler.Message[contact]
	h, err := handler.New(name, memstore.New(), func(_ context.Context, m *handler.Message[contact]) error {
		given = append(given, *m)
		return nil
	}, quiet(handler.Config{Fields: bus.Fields{
		ID: "SourceId,TransactionId", Key: "ContactId", Source: "SourceId", Time: "DateSubmitted", Zone: paris,
	}}))
	testenv.Must(t, err)

	for _, test := range []struct {
		body string
		want handler.Verdict
	}{
		{`{"TransactionId":1,"SourceId":"crm","DateSubmitted":"2020-07-01T12:00:00","ContactId":42,"Phone":"1"}`, handler.Applied},
		{`{"Phone":"1","ContactId":42,"TransactionId":1,"SourceId":"crm","DateSubmitted":"2020-07-01T12:00:00"}`, handler.Duplicate},
		{`{"TransactionId":1,"SourceId":"web","DateSubmitted":"2020-07-01T10:00:00Z","ContactId":42,"Phone":"1"}`, handler.Agreed},
		{`{"TransactionId":2,"SourceId":"web","DateSubmitted":"2020-07-01T10:00:00Z","ContactId":42,"Phone":"2"}`, handler.Conflict},
		{`{"TransactionId":3,"SourceId":"web","ContactId":42,"Phone":"2"}`, handler.Invalid},
	} {
		outcome, err := h.ProcessEnvelope(t.Context(), bus.Envelope{Header: http.Header{"Record-Key": {"beaten"}}, Body: []byte(test.body)})
		if err != nil || outcome.Verdict != test.want {
			t.Errorf("%s: %s, %v; want %s", test.body, outcome.Verdict, err, test.want)
		}
	}
	if len(given) != 1 || given[0].ID != "crm,1" || given[0].Key != "42" || given[0].Value.Phone != "1" || given[0].Time.Hour() != 10 {
		t.Errorf("the handler was given %+v", given)
	}
}

func TestRouterSharesHeadsAmongTypes(t *testing.T) {
	t.Parallel()
	var did []string
	moved := handler.On("moved", func(_ context.Context, m *handler.Message[struct{ City string }]) error {
		did = append(did, "moved to "+m.Value.City)
		return nil
	})
	scored := handler.On("scored", func(_ context.Context, m *handler.Message[int]) error {
		did = append(did, fmt.Sprint("scored ", m.Value))
		return nil
	})
	deleted := handler.OnDelete(func(_ context.Context, m *handler.Message[struct{}]) error {
		did = append(did, "deleted "+m.Key)
		return nil
	})
	s := newService(t, testenv.Memory(t), handler.Config{Granularity: handler.WholeRecord})
	_, err := handler.NewRouter(name, s.backend.Open(), []handler.Route{moved, scored}, handler.Config{})
	wantError(t, err, "Config.Granularity must be stated")
	h, err := handler.NewRouter(name, s.backend.Open(), []handler.Route{moved, scored, deleted}, quiet(s.config))
	testenv.Must(t, err)
	typed := func(id, messageType string, second int, data string) bus.Message {
		return bus.Message{ID: id, Key: "k", Type: messageType, Time: at(second), Data: []byte(data)}
	}
	s.process(h, typed("m1", "moved", 10, `{"City":"Oslo"}`), handler.Applied)
	s.process(h, typed("m2", "scored", 5, `1`), handler.Stale)
	s.process(h, typed("m3", "scored", 20, `2`), handler.Applied)
	s.process(h, typed("m4", "moved", 30, `2`), handler.Invalid)
	wantText(t, "the reason", s.process(h, typed("m5", "sang", 30, `2`), handler.Invalid).Reason, `"sang" has no route`, `["moved" "scored"]`)
	s.process(h, msg("m6", "k", "A", 40, "delete"), handler.Applied)
	if want := []string{"moved to Oslo", "scored 2", "deleted k"}; !slices.Equal(did, want) {
		t.Errorf("it did %q, want %q", did, want)
	}

	_, err = handler.NewRouter(name, s.backend.Open(), []handler.Route{moved, moved}, s.config)
	wantError(t, err, `two routes for type "moved"`)
	_, err = handler.NewRouter(name, s.backend.Open(), nil, s.config)
	wantError(t, err, "no routes")
}

func TestDecoders(t *testing.T) {
	t.Parallel()
	s := newService(t, testenv.Memory(t), handler.Config{Decode: func(data []byte, into any) error {
		*into.(*string) = string(data[1:]) // panics on no data
		return nil
	}})
	h := s.replica()
	binary := func(id, data string) bus.Message {
		return bus.Message{ID: id, Key: "k", Time: at(10), Data: []byte(data)}
	}
	s.process(h, binary("m1", "\x00\xffx"), handler.Applied)
	s.process(h, binary("m2", "\x00\xffx"), handler.Agreed)
	s.process(h, binary("m3", "\x00\xfex"), handler.Conflict)
	wantText(t, "the reason", s.process(h, binary("m4", ""), handler.Invalid).Reason, "the decoder panicked")
	s.wantValue("k", "\xffx")

	var given []byte
	raw, err := handler.New("raw", s.backend.Open(), func(_ context.Context, m *handler.Message[[]byte]) error {
		given = m.Value
		return nil
	}, quiet(handler.Config{}))
	testenv.Must(t, err)
	if s.process(raw, binary("m1", "\x00\xff"), handler.Applied); string(given) != "\x00\xff" {
		t.Errorf("a handler of []byte was given %q", given)
	}
}

func TestCasesAreAnnouncedOnJetStream(t *testing.T) {
	onStream(t, handler.Config{}, func(t *testing.T, s *service, stream *testenv.Stream) {
		stream.Publish(msg("m1", "a key.*>", "A", 10, "secret x"), msg("m2", "a key.*>", "B", 10, "secret y"))
		stop := s.run(s.replica(), sourceOn(stream, 0))
		stream.AwaitAcknowledged(name)

		announced := make(chan *handler.Message[json.RawMessage], 1)
		alerts, err := handler.New("alerts", s.backend.Open(), func(_ context.Context, m *handler.Message[json.RawMessage]) error {
			announced <- m
			return nil
		}, quiet(handler.Config{Mode: handler.Once}))
		testenv.Must(t, err)
		s.run(alerts, natsbus.New(stream.JS).Source(natsbus.Consumer{Subjects: []string{"lastword.anomalies.contacts.tie"}, Start: natsbus.FromFirst()}))

		body := (<-announced).Value
		var got bus.Announcement
		testenv.Must(t, json.Unmarshal(body, &got))
		tie, err := conflicts.New(s.backend.Open()).Get(t.Context(), got.Case)
		testenv.Must(t, err)
		want := bus.Announcement{
			Case: tie.ID, Handler: name, Kind: "tie", Key: "a key.*>", Revision: 1, OpenedAt: tie.OpenedAt,
			Messages: []bus.AnnouncedMessage{{ID: "m1", Source: "A", Time: at(10)}, {ID: "m2", Source: "B", Time: at(10)}},
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("announced %+v, want %+v", got, want)
		}
		testenv.Must(t, stop())
		if strings.Contains(string(body), "secret") || s.logged("secret") {
			t.Error("data was announced or logged")
		}
	})
}

func TestPanicInObserveCostsNothing(t *testing.T) {
	s := newService(t, testenv.Memory(t), handler.Config{})
	h, err := handler.New(name, s.backend.Open(), s.handle, quiet(handler.Config{Observe: func(handler.Outcome) { panic("oops") }}))
	testenv.Must(t, err)
	s.process(h, msg("m1", "k", "A", 10, "x"), handler.Applied)
	s.process(h, msg("m1", "k", "A", 10, "x"), handler.Duplicate)
}
