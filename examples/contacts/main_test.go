package main

import (
	"context"
	"maps"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/lastword/lastword/internal/testing/testenv"
)

const wantStory = `A salesman updates Ada's phone to 555-0101.        applied    phone is 555-0101
His laptop sends the same message again.           duplicate  phone is 555-0101
An hour later, support changes it to 555-0102.     applied    phone is 555-0102
555-0100 arrives after ten days in a hotel room.   stale      phone is 555-0102
The web shop sets 555-0103.                        applied    phone is 555-0103
At the same instant, billing sets 555-0104.        conflict   phone is 555-0103

The anomalies stream announces a tie, which is open for a person:
  billing  {"name":"Ada Example","phone":"555-0104"}
  shop     {"name":"Ada Example","phone":"555-0103"}
`

func tell(t *testing.T) {
	var out strings.Builder
	testenv.Must(t, run(t.Context(), newStory(&out)))
	if out.String() != wantStory {
		t.Errorf("it printed:\n%s", out.String())
	}
}

func TestWithOnlyGo(t *testing.T) {
	t.Setenv("NATS_URL", "")
	t.Setenv("REDIS_URL", "")
	tell(t)
}

func TestTwiceOnGivenServers(t *testing.T) {
	redis, nats := testenv.StartRedis(t), testenv.StartNATS(t)
	t.Setenv("NATS_URL", nats.URL())
	t.Setenv("REDIS_URL", redis.URL())
	tell(t)
	tell(t)

	stream, err := nats.Connect().Stream(t.Context(), "CONTACTS")
	testenv.Must(t, err)
	if messages, records := stream.CachedInfo().State.Msgs, redis.Client().ZCard(t.Context(), "lastword:{contacts}:records:order").Val(); messages != 12 || records != 2 {
		t.Errorf("the given servers hold %d messages and %d records", messages, records)
	}
}

// lines collects what is printed, for another goroutine.
type lines chan string

func (l lines) Write(p []byte) (int, error) {
	l <- string(p)
	return len(p), nil
}

func (l lines) await(t *testing.T, pattern string) []string {
	for timeout := time.After(testenv.Patience); ; {
		select {
		case line := <-l:
			if match := regexp.MustCompile(pattern).FindStringSubmatch(line); match != nil {
				return match
			}
		case <-timeout:
			t.Fatalf("nothing like %s was printed", pattern)
		}
	}
}

func TestReviewStaysUpAndCarriesOutDecisions(t *testing.T) {
	t.Setenv("NATS_URL", "")
	t.Setenv("REDIS_URL", "")
	printed, done := make(lines, 100), make(chan error)
	story := newStory(printed)
	story.stays = true
	ctx, stop := context.WithCancel(t.Context())
	go func() { done <- run(ctx, story) }()
	defer func() { stop(); testenv.Must(t, <-done) }()

	link := printed.await(t, `(http://127.0.0.1:\d+/)\?token=(\w+)`)
	api := testenv.API{T: t, URL: link[1] + "api/v1/", Token: link[2]}
	var counts struct{ Kinds map[string]int }
	testenv.Eventually(t, "the cases are there", func() bool {
		api.Call("counts", "", http.StatusOK, &counts)
		return maps.Equal(counts.Kinds, map[string]int{"tie": 3, "failed": 2, "invalid": 1, "future": 1})
	})
	var page struct{ Cases []struct{ ID string } }
	api.Call("cases?q="+story.key, "", http.StatusOK, &page)
	api.Call("cases/"+page.Cases[0].ID+"/decision", `{"action":"merge","revision":1,"data":{"name":"Ada","phone":"555-0199"}}`, http.StatusOK, nil)
	printed.await(t, story.key+".*555-0199")
}
