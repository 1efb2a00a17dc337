package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// tiedRows writes two rows that tie for each key.
func tiedRows(s *shell, keys int) {
	var lines []string
	for i := range 2 * keys {
		lines = append(lines, fmt.Sprintf(`{"id":"%d","key":"k%d","time":"2020-01-01T00:00:00Z","data":%d}`, i, i/2, i))
	}
	s.write("rows.jsonl", lines...)
}

func nodeOfShard(t *testing.T, cluster *testenv.RedisCluster, shard int) *testenv.Redis {
	for _, node := range cluster.Nodes {
		stored, err := node.Do("KEYS", "*"+storage.ShardNamespace("records", shard, 3)+"*").StringSlice()
		if testenv.Must(t, err); len(stored) > 0 {
			return node
		}
	}
	t.Fatalf("no node has shard %d", shard)
	return nil
}

func TestShardsOnARedisClusterHaveOneName(t *testing.T) {
	t.Parallel()
	const keys = 24
	cluster := testenv.RedisSetup{}.StartCluster(t, 0)
	for _, node := range cluster.Nodes {
		testenv.Must(t, node.Do("CONFIG", "SET", "cluster-require-full-coverage", "no").Err())
	}
	s, plain := newShell(t, cluster.Backend().Address), newShell(t, "sqlite:lastword.db")
	tiedRows(s, keys)
	tiedRows(plain, keys)
	s.fails(exitUsage, "replay rows.jsonl --shards 99", "--shards")
	s.replays(exitDone, "rows.jsonl --shards 3", counts{"applied": keys, "conflict": keys})
	s.replays(exitDone, "rows.jsonl", counts{"duplicate": 2 * keys})
	s.fails(exitFailed, "replay rows.jsonl --shards 2", "lastword migrate")
	plain.run(exitDone, "replay rows.jsonl")
	if got, want := s.says(exitDone, "export --history"), plain.says(exitDone, "export --history"); got != want {
		t.Errorf("it exports\n%swant\n%s", got, want)
	}
	s.says(exitDone, "status", "on 3 shards", "24 tie")
	s.says(exitDone, "doctor --read-all", "rows can be read")

	nodeWithList := cluster.PrimaryOf("_")
	down := 1 // which must not take the list of handlers with it
	if nodeOfShard(t, cluster, down) == nodeWithList {
		down = 2
	}
	node := nodeOfShard(t, cluster, down)
	node.Kill()
	named := fmt.Sprintf("shard %d of 3", down)
	s.says(exitFailed, "status", named, "of only 2 of its 3 shards", "incomplete")
	s.says(exitFailed, "status --json", `"shards":3,"shards_missing":1`)
	s.says(exitFailed, "anomalies list", named, "2 updates", "incomplete")
	s.says(exitFailed, "doctor", named)
	s.fails(exitFailed, "export", named)

	node.Start()
	cluster.AwaitHealthy()
	nodeOfShard1, lastNode := nodeOfShard(t, cluster, 1), nodeOfShard(t, cluster, 2)
	nodeWithList.Kill()
	listed := s.says(exitFailed, "anomalies list --handler records --json", `"tie"`)
	var first struct{ ID string }
	testenv.Must(t, json.NewDecoder(strings.NewReader(listed)).Decode(&first))
	s.says(exitDone, "anomalies show --handler records "+first.ID, "tie")
	s.says(exitFailed, "status --handler records", "of only 2 of its 3 shards")

	// The list is on the node of shard 0. The one node that is left is no majority, and must not stop for that.
	testenv.Must(t, lastNode.Do("CONFIG", "SET", "cluster-node-timeout", "3600000").Err())
	nodeOfShard1.Kill()
	key := "k0"
	for n := 1; format.ShardOf(key, "", 3) != 2; n++ {
		key = fmt.Sprint("k", n)
	}
	url, token, _ := strings.Cut(s.serve("", "--handler", "records"), "?token=")
	page := testenv.API{T: t, URL: url, Token: token}.Call("", "", http.StatusOK, nil)
	for _, want := range []string{"list of handlers cannot be read", "shard 0 of 3", "shard 1 of 3", ">" + key + "<"} {
		if !strings.Contains(page, want) {
			t.Errorf("the review page lacks %q:\n%s", want, page)
		}
	}
	s.says(exitFailed, "doctor --handler records", "shard 0 of 3", "shard 1 of 3")
	s.says(exitFailed, "forget --yes --handler records "+key, "shard 0 of 3", "Some of it may remain")
}

func TestARestoreOfShardsSurvivesBeingKilled(t *testing.T) {
	t.Parallel()
	from := newShell(t, "sqlite:lastword.db")
	tiedRows(from, 300)
	from.run(exitDone, "replay rows.jsonl --shards 3")
	from.run(exitDone, "backup records.backup")
	want, restore := from.says(exitDone, "export --history"), "restore "+from.dir+"/records.backup"

	testenv.EachDurableStore(t, func(t *testing.T, backend testenv.Backend) {
		s, dice := newShell(t, backend.Address), rand.New(rand.NewPCG(1, 2))
		started := time.Now()
		s.run(exitDone, restore)
		usual := time.Since(started)
		for range 3 {
			s.run(exitDone, "reset --yes")
			cmd := s.command(splitArgs(restore)...)
			testenv.Must(t, cmd.Start())
			time.Sleep(time.Duration(dice.Float64() * float64(usual)))
			_ = cmd.Process.Kill() // it may have finished
			_ = cmd.Wait()

			if said, err := s.command(splitArgs(restore)...).CombinedOutput(); err != nil && !strings.Contains(string(said), "already has") {
				t.Fatalf("run again: %v\n%s", err, said)
			}
			if got := s.says(exitDone, "export --history"); got != want {
				t.Fatalf("it has %d bytes of history, want %d", len(got), len(want))
			}
		}
	})
}

func TestDoctorComparesEachShardWithTheBroker(t *testing.T) {
	t.Parallel()
	backend, stream := testenv.SQLite(t), testenv.NewStream(t)
	s := newShell(t, backend.Address)
	s.nats = stream.URL()
	stop := serveContacts(t, backend, stream, handler.Config{Shards: 3, Retention: handler.Forever})
	key := 0
	for format.ShardOf(fmt.Sprint(key), "", 3) != 2 {
		key++
	}
	s.run(exitDone, fmt.Sprint("publish updates {} --key ", key))
	stream.AwaitAcknowledged("crm")
	testenv.Must(t, stop())
	s.run(exitDone, "doctor")

	last := storage.NewClient(testenv.Driver(backend.Open()), storage.ShardNamespace("contacts", 2, 3), storage.Row{})
	testenv.Must(t, last.Write(t.Context(), storage.Set(format.CheckpointRef("UPDATES.crm"), nil)))
	s.says(exitFailed, "doctor", "shard 2 of 3: the store has lost messages")

	for shard := range 3 { // on a slow machine it may not have had the time to report that it has stopped
		rows := storage.NewClient(testenv.Driver(backend.Open()), storage.ShardNamespace("contacts", shard, 3), storage.Row{})
		testenv.Must(t, rows.Write(t.Context(), storage.Set(format.ReplicasRef, nil)))
	}
	s.run(exitDone, "migrate --handler contacts --shards 2 --yes")
	s.says(exitFailed, "doctor --stream UPDATES --consumer crm", "the store has lost messages", "in what was shard 2 of 3")
}
