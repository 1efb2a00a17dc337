package redisstore_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// BenchmarkExchange sends batches shaped like a busy handler's: each commits the messages that the
// last one claimed, and claims as many more. An operation is one message.
func BenchmarkExchange(b *testing.B) {
	for _, size := range []int{1, 256} {
		b.Run(fmt.Sprint(size, " messages"), func(b *testing.B) {
			server := testenv.StartRedis(b, "--appendfsync", "everysec")
			driver := testenv.Driver(server.Backend().Open())
			identity := storage.Row{Ref: storage.Ref{Table: stateTable("meta"), Key: "identity"}, Value: []byte("epoch")}
			batch := &storage.Batch{Namespace: "h", Session: "s", Number: 1, Lease: time.Minute}
			batch.Commits = []storage.Commit{{Writes: []storage.Write{{Row: identity}}}}
			var messages []benchMessage
			before := server.CPUTime()
			b.ReportAllocs()
			b.ResetTimer()
			for sent := 0; sent < b.N; sent += size {
				reply, err := driver.Exchange(b.Context(), batch)
				testenv.Must(b, err)
				batch.Number++
				batch.Guard = identity
				batch.Commits, batch.Claims, batch.Reads = batch.Commits[:0], batch.Claims[:0], batch.Reads[:0]
				for i, m := range messages {
					if reply.Grants[i].Status != storage.Granted {
						b.Fatalf("the claim of %q is %v", m.locks, reply.Grants[i].Status)
					}
					batch.Commits = append(batch.Commits, m.commit(reply.Token, sent > 2*benchKeys))
				}
				messages = messages[:0]
				batch.Reads = append(batch.Reads, storage.Ref{Table: identity.Table, Key: "swept"})
				for i := range size {
					m := newBenchMessage(sent + i)
					messages = append(messages, m)
					batch.Claims = append(batch.Claims, storage.Claim{Locks: m.locks, Intent: benchIntent})
					batch.Reads = append(batch.Reads, m.mark, m.record)
				}
			}
			b.ReportMetric(float64((server.CPUTime()-before).Microseconds())/float64(b.N), "server-µs/op")
		})
	}
}

const benchKeys = 10_000

var (
	benchMarks, benchRecords = stateTable("marks"), stateTable("records")

	benchIntent = []byte(strings.Repeat("i", 330))
	benchRecord = []byte(strings.Repeat("r", 340))
	benchMark   = []byte(strings.Repeat("m", 24))
)

type benchMessage struct {
	locks        []string
	mark, record storage.Ref
}

func newBenchMessage(number int) benchMessage {
	key, id := fmt.Sprintf("korder-%06d", number%benchKeys), fmt.Sprintf("iu%016x", rand.Uint64())
	return benchMessage{
		locks:  []string{key, id},
		mark:   storage.Ref{Table: benchMarks, Key: id[1:]},
		record: storage.Ref{Table: benchRecords, Key: key[1:]},
	}
}

func (m benchMessage) commit(token storage.Token, recordExists bool) storage.Commit {
	record := storage.Write{Row: storage.Row{Ref: m.record, Value: benchRecord}}
	if recordExists {
		record.Replaces, record.OldSize = true, int32(len(benchRecord))
	}
	return storage.Commit{Locks: m.locks, Token: token, Writes: []storage.Write{
		{Row: storage.Row{Ref: m.mark, Value: benchMark}, Since: time.Now().Unix()},
		record,
	}}
}
