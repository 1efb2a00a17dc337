package query_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/query"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/testing/statetest"
)

func newHandler(t *testing.T, policy rule.Policy) (*statetest.Handler, query.Reader) {
	h := statetest.New(t, policy, state.TieSettings{})
	return h, query.New(h.NS)
}

// failEach opens a failed case for each reason, a second apart. The message of the nth has the ID and key "mN".
func failEach(h *statetest.Handler, reasons ...string) (ids []string) {
	for i, reason := range reasons {
		name := fmt.Sprint("m", i)
		ids = append(ids, h.Fail(statetest.Message(name, name, 1, `{}`), reason))
		h.Now = h.Now.Add(time.Second)
	}
	return ids
}

func dismiss(t *testing.T, h *statetest.Handler, ids ...string) {
	for _, id := range ids {
		statetest.Must(t, h.Review(id, format.Decision{Action: format.Dismiss}))
		h.Now = h.Now.Add(time.Second)
	}
}

func TestRangesArePagedAndCounted(t *testing.T) {
	h, q := newHandler(t, rule.Policy{})
	ids := failEach(h, "a", "b", "c", "d", "e")
	dismiss(t, h, ids[1], ids[3])

	for name, test := range map[string]struct {
		query.Range
		want []string
	}{
		"open, oldest first": {query.Range{Index: format.AllCases, State: format.StateOpen}, []string{ids[0], ids[2], ids[4]}},
		"closed, last first": {query.Range{Index: format.AllCases, State: format.StateDismissed}, []string{ids[3], ids[1]}},
		"of another kind":    {query.Range{Index: format.AllCases, State: format.StateOpen, Kind: format.KindTie}, nil},
		"of one key":         {query.Range{Index: format.Mentioning("m2"), State: format.StateOpen}, []string{ids[2]}},
	} {
		var got []string
		var after format.Position
		for range len(ids) {
			page, err := q.Positions(t.Context(), test.Range, after, 2)
			statetest.Must(t, err)
			for _, after = range page {
				got = append(got, after.CaseID())
			}
		}
		statetest.Equal(t, name, got, test.want)
		counts, err := q.Count(t.Context(), []query.Range{test.Range}, 0)
		statetest.Must(t, err)
		statetest.Equal(t, "count "+name, counts, []int{len(test.want)})
	}

	found, err := q.CaseIDs(t.Context(), ids[2][:8], 10)
	statetest.Must(t, err)
	statetest.Equal(t, "by prefix", found, ids[2:3])
}

func TestErrorGroupsCountCasesBeyondAPage(t *testing.T) {
	h, q := newHandler(t, rule.Policy{})
	reasons := []string{"status 500", "status 404", "status 404"}
	for i := range 150 {
		reasons = append(reasons, fmt.Sprintf("row %d is locked", i))
	}
	ids := failEach(h, reasons...)
	dismiss(t, h, ids[0], ids[3])

	groups, more, err := q.ErrorGroups(t.Context(), 0)
	statetest.Must(t, err)
	got := map[string]int{}
	for _, group := range groups {
		got[group.Oldest.CaseID()] = group.Count
	}
	statetest.Equal(t, "counts by oldest case", got, map[string]int{ids[1]: 2, ids[4]: 149})
	statetest.Equal(t, "more", more, false)
}

func TestBacklogAndSize(t *testing.T) {
	h, q := newHandler(t, rule.Policy{})
	ids := failEach(h, "a", "b", "c")
	statetest.Must(t, h.Review(ids[0], format.Decision{Action: format.Retry}))
	h.Send(statetest.Message("a", "k", 1, `1`))
	h.Run(statetest.Message("b", "k", 1, `2`), statetest.Output{Emitted: []state.Emitted{{Subject: "out"}}})

	want := query.Backlog{
		Open: make([]int, len(format.Kinds)), OldestOpen: statetest.Start.Add(time.Second),
		Decided: 1, Announcements: 4, Emitted: 1,
	}
	want.Open[slices.Index(format.Kinds, format.KindTie)] = 1
	want.Open[slices.Index(format.Kinds, format.KindFailed)] = 2
	backlog, err := q.Backlog(t.Context(), 0)
	statetest.Must(t, err)
	statetest.Equal(t, "backlog", backlog, want)

	records, marks, err := q.Size(t.Context())
	statetest.Must(t, err)
	statetest.Equal(t, "records and IDs", [2]int{records, marks}, [2]int{1, 5})
}

func TestActivityAndReplicas(t *testing.T) {
	h, q := newHandler(t, rule.Policy{})
	oneApplied := make(format.Counts, len(rule.Verdicts))
	oneApplied[0] = 1
	for _, report := range []struct {
		minute  time.Duration
		replica string
	}{{-2000, "gone"}, {0, "a"}, {9, "b"}, {25, "a"}} {
		h.Now = statetest.Start.Add(report.minute * time.Minute)
		h.Change(state.LockSet{Locks: []string{format.ActivityLock}}, func(s *state.WriteSet) {
			s.AddActivity(oneApplied)
			s.MarkSeen(format.Replica{Name: report.replica})
		})
	}

	periods, err := q.Activity(t.Context(), statetest.Start.Add(time.Minute))
	statetest.Must(t, err)
	replicas, err := q.Replicas(t.Context())
	statetest.Must(t, err)
	var got []string
	for _, p := range periods {
		got = append(got, fmt.Sprint(p.Start.Format("15:04 "), p.Counts[0]))
	}
	for _, r := range replicas {
		got = append(got, r.Name+r.LastSeen.Format(" 15:04"))
	}
	statetest.Equal(t, "periods and replicas", got, []string{"12:00 2", "12:20 1", "a 12:25", "b 12:09"})
}

func TestRecordsAndHeadsMergeGroups(t *testing.T) {
	h, q := newHandler(t, rule.Policy{Granularity: rule.Granularity{PerField: true}})
	h.Send(statetest.Message("a", "k", 2, `{"x":1}`))
	h.Send(statetest.Message("b", "k", 1, `{"x":2,"y":2}`))
	h.Send(statetest.Message("c", "k", 1, `{"y":3}`))
	h.Send(statetest.Message("d", "large", 1, statetest.Large("d")))

	var records []string
	statetest.Must(t, q.Records(t.Context(), func(m bus.Message) bool {
		records = append(records, string(m.Data))
		return true
	}))
	statetest.Equal(t, "records", records, []string{`{"x":1,"y":2}`, statetest.Large("d")})

	heads, err := q.Heads(t.Context(), "k")
	statetest.Must(t, err)
	var got []string
	for _, head := range heads {
		got = append(got, fmt.Sprintf("%s: %s of %d", head.Group, head.Messages[head.Stands].Data, len(head.Messages)))
	}
	statetest.Equal(t, "heads", got, []string{`: {"x":1,"y":2} of 1`, `x: {"x":1} of 1`, `y: {"y":2} of 2`})
}

func TestVersionsDoNotDependOnTheOrderOfArrival(t *testing.T) {
	messages := []bus.Message{
		statetest.Message("a", "k", 1, `1`),
		statetest.Message("b", "k", 2, statetest.Large("2")),
		statetest.Message("c", "k", 3, `3`),
		statetest.Message("d", "k\x00", 1, `4`), // whose rows must not be taken for those of k
	}
	for _, order := range [][]int{{0, 1, 2, 3}, {3, 2, 1, 0}, {1, 3, 0, 2}} {
		h, q := newHandler(t, rule.Policy{History: true})
		for _, i := range order {
			h.Send(messages[i])
		}
		for key, want := range map[string][]bus.Message{"": messages, "k": messages[:3], "unseen": nil} {
			var got []bus.Message
			statetest.Must(t, q.Versions(t.Context(), key, func(v query.Version) bool {
				got = append(got, v.Message)
				return true
			}))
			statetest.Equal(t, fmt.Sprintf("versions of %q after %v", key, order), got, want)
		}
	}

	_, q := newHandler(t, rule.Policy{})
	if err := q.Versions(t.Context(), "", nil); !errors.Is(err, query.ErrNoHistory) {
		t.Errorf("without history: %v", err)
	}
}
