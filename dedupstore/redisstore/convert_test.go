package redisstore_test

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lastword/lastword/dedupstore/redisstore"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

const format1Identity = "\x01epoch"

// format1Model has rows as a replica of format 1 leaves them: one hash for each table, of any size.
func format1Model(t *testing.T, server *testenv.Redis, seed uint64) *model {
	do(t, server, "CONFIG SET hash-max-listpack-entries 16") // or HSCAN would return a whole table at once
	m := newModel(t, server, seed)
	for range 10 {
		m.rows.apply(m.rows.randomWrites(m.random, 300))
	}
	maps.DeleteFunc(m.rows, func(ref storage.Ref, _ storage.Write) bool { return strings.Contains(ref.Key, "page") })
	ctx, pipeline := t.Context(), server.Client().Pipeline()
	for _, w := range m.rows {
		table, value := space+w.Table.Name, w.Value
		if w.Table.Expiring {
			minute := w.Since / 60
			value = append(binary.BigEndian.AppendUint32(nil, uint32(minute)), value...)
			pipeline.RPush(ctx, fmt.Sprint(table, ":expiry:", minute), append([]byte{0, byte(len(w.Key))}, w.Key...))
			pipeline.ZAdd(ctx, table+":expiry", redis.Z{Score: float64(minute), Member: minute})
		}
		if w.Table.Ordered {
			pipeline.ZAdd(ctx, table+":order", redis.Z{Member: w.Key})
		}
		pipeline.HSet(ctx, table, w.Key, value)
	}
	pipeline.HSet(ctx, space+"meta", "identity", format1Identity)
	pipeline.HSet(ctx, space+"locks", "", strings.Repeat("\x00", 8)+strings.Repeat(" ", 120))
	_, err := pipeline.Exec(ctx)
	testenv.Must(t, err)
	for _, s := range m.sessions {
		s.guard = storage.Row{Ref: format.IdentityRef, Value: []byte(format1Identity)}
	}
	return m
}

// format1LastWrote sets when the store last noticed a batch of format 1.
func (m *model) format1LastWrote(at time.Time) {
	m.session().send(storage.Batch{})
	inventory, err := m.server.Do("HGET", space+"locks", "").Text()
	testenv.Must(m, err)
	micros := binary.BigEndian.AppendUint64(nil, math.Float64bits(float64(at.UnixMicro())))
	testenv.Must(m, m.server.Do("HSET", space+"locks", "", inventory[:9]+string(micros)+inventory[17:]).Err())
}

func (m *model) storedIdentity() string {
	identity, err := m.server.Do("HGET", space+"meta", "identity").Text()
	testenv.Must(m, err)
	return identity
}

func TestTablesStayAsTheyAreWhileFormat1IsRunning(t *testing.T) {
	t.Parallel()
	m := format1Model(t, testenv.StartRedis(t, unsynced...), 1)
	m.format1LastWrote(time.Now().Add(-10 * time.Minute)) // it may have been paused, or be waiting for a caller
	m.writeSome(300)
	m.session().send(storage.Batch{Lease: time.Hour, Claims: largeClaims()})
	m.sweep(6600)
	m.checkAll()
	m.checkWalk(func() {
		if m.random.IntN(500) == 0 {
			m.writeSome(100)
		}
	})
	for _, key := range m.keys() {
		if _, rest, _ := strings.Cut(key, ":"); rest != "" && rest != "order" && !strings.HasPrefix(rest, "expiry") {
			t.Errorf("format 1 does not know the key %s", key)
		}
	}
	for _, table := range modelTables {
		fields, err := m.server.Do("HLEN", space+table.Name).Int()
		if testenv.Must(t, err); fields != len(m.rows.keys(storage.Span{Table: table})) {
			t.Errorf("%s has %d fields, which is not one for each row", table.Name, fields)
		}
	}
	if m.storedIdentity() != format1Identity {
		t.Error("format 1 has been fenced out")
	}
}

func TestTablesOfFormat1AreConvertedWhileInUse(t *testing.T) {
	t.Parallel()
	m := format1Model(t, testenv.StartRedis(t, unsynced...), 2)
	if name, pages := m.largestKey(); pages <= pagesInLargestKey {
		t.Fatalf("even %s is small", name)
	}
	m.format1LastWrote(time.Now().Add(-time.Hour))
	for step, more := 0, true; more; step++ {
		var err error
		more, err = m.driver().Sweep(t.Context(), "h", stateTable("marks"), time.Unix(0, 0), 1)
		testenv.Must(t, err)
		if step < 60 {
			m.writeSome(10)
			m.checkSomeSpan()
		}
		if step == 3 {
			if !slices.Contains(m.keys(), "marks:old") {
				t.Fatal("the marks are not half converted")
			}
			m.checkAll()
			m.checkWalk(func() {
				if m.random.IntN(500) == 0 {
					m.writeSome(20)
				}
			})
		}
	}
	m.checkAll()
	m.checkKeySizes()

	identity, err := m.driver().Get(t.Context(), "h", []storage.Ref{format.IdentityRef})
	if testenv.Must(t, err); m.storedIdentity()[0] != 2 || string(identity[0]) != format1Identity {
		t.Errorf("the identity is %q to format 1, and %q to this one", m.storedIdentity(), identity[0])
	}
	m.sweep(60_000)
	m.checkAll()
	if i := slices.IndexFunc(m.keys(), func(key string) bool { return strings.HasPrefix(key, "marks") }); i >= 0 {
		t.Errorf("the sweep has left %s", m.keys()[i])
	}
}

func TestHalfConvertedTableThatVanishesIsALoss(t *testing.T) {
	t.Parallel()
	m := format1Model(t, testenv.StartRedis(t, unsynced...), 3)
	m.format1LastWrote(time.Now().Add(-time.Hour))
	m.writeSome(40)
	do(t, m.server, "DEL "+space+"records:old")
	_, err := m.driver().Get(t.Context(), "h", []storage.Ref{{Table: stateTable("records"), Key: "1"}})
	wantLoss(t, err, "records:old")
	wantLoss(t, m.driver().Check(t.Context(), "h"), "records:old")

	acceptLoss(t, m.server.Backend(redisstore.PageSize(smallPage)).Open())
	left := m.walk(func() {})
	maps.DeleteFunc(m.rows, func(ref storage.Ref, _ storage.Write) bool {
		return ref.Table.Name == "records" && left[ref].Value == nil
	})
	m.sweep(0)
	m.checkAll()
}

// Format 1 may sweep a table of marks away, but not one that is being converted.
func TestHalfConvertedMarksThatLoseTheirHeaderAreALoss(t *testing.T) {
	t.Parallel()
	m := format1Model(t, testenv.StartRedis(t, unsynced...), 3)
	m.format1LastWrote(time.Now().Add(-time.Hour))
	m.writeSome(40)
	m.format1LastWrote(time.Now()) // as when a sweep of records has fenced it out
	do(t, m.server, "DEL "+space+"marks")
	wantLoss(t, m.driver().Check(t.Context(), "h"), "marks")

	acceptLoss(t, m.server.Backend(redisstore.PageSize(smallPage)).Open())
	if !slices.Contains(m.keys(), "marks:old") || len(m.walk(func() {}).keys(storage.Span{Table: format.MarksTable})) == 0 {
		t.Error("the marks that were left have gone too")
	}
}

const writerVariable = "LASTWORD_TEST_REDIS_WRITER"

// writesOfStep are the same in every process.
func writesOfStep(step int) []storage.Write {
	return modelRows{}.randomWrites(rand.New(rand.NewPCG(uint64(step), 1)), 40)
}

// writeAndConvert is the process that is killed. It prints each step that the server has confirmed.
func writeAndConvert(t *testing.T, address string, first int) {
	client := redis.NewClient(&redis.Options{Addr: address, ReadTimeout: testenv.Patience})
	s := &session{t: t, driver: testenv.Driver(redisstore.New(client, redisstore.PageSize(smallPage))), name: "writer"}
	for step := first; step < first+20; step++ {
		s.number = uint64(step)
		s.send(storage.Batch{Commits: []storage.Commit{{Writes: writesOfStep(step)}}})
		fmt.Println(step)
		_, err := s.driver.Sweep(t.Context(), "h", stateTable("marks"), time.Unix(0, 0), 1)
		testenv.Must(t, err)
	}
}

func TestSplittingSurvivesKills(t *testing.T) {
	if address, step, ok := strings.Cut(os.Getenv(writerVariable), " "); ok {
		first, _ := strconv.Atoi(step)
		writeAndConvert(t, address, first)
		return
	}
	t.Parallel()
	m := format1Model(t, testenv.StartRedis(t, "--appendfsync", "always"), 4)
	m.format1LastWrote(time.Now().Add(-time.Hour))
	random, next := rand.New(rand.NewPCG(4, 2)), 0
	for round := range 6 {
		writer := exec.CommandContext(t.Context(), os.Args[0], "-test.short", "-test.run=^TestSplittingSurvivesKills$")
		writer.Env = append(os.Environ(), fmt.Sprint(writerVariable, "=", m.server.Addr(), " ", next))
		output, err := writer.StdoutPipe()
		testenv.Must(t, err)
		testenv.Must(t, writer.Start())

		last := next + random.IntN(4)
		for lines := bufio.NewScanner(output); lines.Scan() && lines.Text() == strconv.Itoa(next); next++ {
			m.rows.apply(writesOfStep(next))
			if next != last {
				continue
			}
			time.Sleep(time.Duration(random.IntN(3000)) * time.Microsecond)
			if round%2 == 1 {
				m.server.Kill()
			}
			_ = writer.Process.Kill() // it may have failed by now
		}
		_ = writer.Process.Kill()
		_ = writer.Wait() // which reports the kill
		if next <= last {
			t.Fatalf("the writer stopped before step %d", next)
		}
		if round%2 == 1 {
			m.server.Start()
		}

		// The batch that was on its way may or may not have arrived. Sent again, it is there once.
		s := &session{t: t, driver: m.driver(), name: "writer", number: uint64(next)}
		s.send(storage.Batch{Commits: []storage.Commit{{Writes: writesOfStep(next)}}})
		m.rows.apply(writesOfStep(next))
		next++
		m.checkWalk(func() {})
	}
	m.sweep(0)
	m.checkAll()
	m.checkKeySizes()
}
