package main

import (
	"strings"
	"testing"

	"github.com/lastword/lastword/internal/testenv"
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
	if messages, records := stream.CachedInfo().State.Msgs, redis.Client().HLen(t.Context(), "lastword:{contacts}:records").Val(); messages != 12 || records != 2 {
		t.Errorf("the given servers hold %d messages and %d records", messages, records)
	}
}
