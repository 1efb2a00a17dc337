package redisstore_test

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lastword/lastword/dedupstore/redisstore"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

const (
	smallPage = 4 << 10

	// pagesInLargestKey is 64 MB in pages of the real size.
	pagesInLargestKey = 32
)

// modelTables has one of each kind: grouped, ordered, ordered and expiring, and plain.
var modelTables = []*storage.Table{stateTable("marks"), stateTable("records"), stateTable("results"), stateTable("data")}

// modelRows is what a namespace should hold.
type modelRows map[storage.Ref]storage.Write

func (m modelRows) apply(writes []storage.Write) {
	for _, w := range writes {
		if w.Value == nil {
			delete(m, w.Ref)
		} else {
			m[w.Ref] = w
		}
	}
}

// randomWrites sets or deletes up to count rows. Its choices depend only on random.
func (m modelRows) randomWrites(random *rand.Rand, count int) (writes []storage.Write) {
	for range count {
		w := storage.Set(randomRef(random), nil)
		size, keeps, tellsSize := 1+random.IntN(60), random.IntN(5) > 0, random.IntN(2) == 0
		if random.IntN(100) == 0 && w.Table.Name == "data" {
			size = 2 * smallPage
		}
		if keeps {
			w.Value = randomBytes(random, size)
		}
		if w.Table.Expiring {
			w.Since = 59 + 60*random.Int64N(60) + 6000 // the last second of a minute, as a walk reports it
		}
		if old := m[w.Ref].Value; old != nil && tellsSize {
			w.Replaces, w.OldSize = true, int32(len(old))
		}
		if !slices.ContainsFunc(writes, func(other storage.Write) bool { return other.Ref == w.Ref }) {
			writes = append(writes, w)
		}
	}
	return writes
}

func randomBytes(random *rand.Rand, size int) []byte {
	value := make([]byte, size)
	for i := range value {
		value[i] = byte(random.Uint32())
	}
	return value
}

// randomRef has keys that are prefixes of each other, and some that are like the store's own fields.
func randomRef(random *rand.Rand) storage.Ref {
	key := fmt.Sprint(random.IntN(400)) + strings.Repeat("\x00", random.IntN(3))
	if random.IntN(100) == 0 {
		key = "\x00\xffpage\xff\x00" + []string{"", "walker", "\x00"}[random.IntN(3)]
	}
	return storage.Ref{Table: modelTables[random.IntN(len(modelTables))], Key: key}
}

func (m modelRows) keys(span storage.Span) (keys []string) {
	for ref := range m {
		if ref.Table == span.Table && ref.Key >= span.From && (span.To == "" || ref.Key < span.To) {
			keys = append(keys, ref.Key)
		}
	}
	slices.Sort(keys)
	if span.Backward {
		slices.Reverse(keys)
	}
	return keys
}

// model keeps a server and modelRows in step. Its sessions take turns, so each often has an old layout.
type model struct {
	*testing.T
	rows     modelRows
	random   *rand.Rand
	server   *testenv.Redis
	sessions []*session
}

func newModel(t *testing.T, server *testenv.Redis, seed uint64) *model {
	m := &model{T: t, rows: modelRows{}, random: rand.New(rand.NewPCG(seed, 0)), server: server}
	for _, name := range []string{"a", "b"} {
		driver := testenv.Driver(server.Backend(redisstore.PageSize(smallPage)).Open())
		m.sessions = append(m.sessions, &session{t: t, driver: driver, name: fmt.Sprint(name, seed)})
	}
	return m
}

func (m *model) session() *session      { return m.sessions[m.random.IntN(len(m.sessions))] }
func (m *model) driver() storage.Driver { return m.session().driver }

func (m *model) write(writes []storage.Write) {
	m.Helper()
	var refs []storage.Ref
	for range 20 {
		refs = append(refs, randomRef(m.random))
	}
	reply := m.session().send(storage.Batch{Commits: []storage.Commit{{Writes: writes}}, Reads: refs})
	m.rows.apply(writes)
	m.compare(refs, reply.Values)
}

func (m *model) writeSome(count int) { m.write(m.rows.randomWrites(m.random, count)) }

func (m *model) compare(refs []storage.Ref, values [][]byte) {
	m.Helper()
	for i, ref := range refs {
		if want := m.rows[ref].Value; !bytes.Equal(values[i], want) {
			m.Fatalf("%q of %s is %q, want %q", ref.Key, ref.Table.Name, values[i], want)
		}
	}
}

func (m *model) checkSpan(span storage.Span) {
	m.Helper()
	want := m.rows.keys(span)
	counts, err := m.driver().Count(m.Context(), "h", []storage.Span{{Table: span.Table, From: span.From, To: span.To}})
	if testenv.Must(m, err); counts[0] != len(want) {
		m.Fatalf("%s has %d rows from %q to %q, want %d", span.Table.Name, counts[0], span.From, span.To, len(want))
	}
	if !span.Table.Ordered {
		return
	}
	rows, err := m.driver().Scan(m.Context(), "h", span)
	testenv.Must(m, err)
	var keys []string
	for _, row := range rows {
		keys = append(keys, row.Key)
		m.compare([]storage.Ref{row.Ref}, [][]byte{row.Value})
	}
	if want = want[:min(len(want), span.Limit)]; !slices.Equal(keys, want) {
		m.Fatalf("%+v has %q, want %q", span, keys, want)
	}
}

func (m *model) checkSomeSpan() {
	m.Helper()
	m.checkSpan(storage.Span{
		Table: stateTable("records"), From: randomRef(m.random).Key, To: randomRef(m.random).Key,
		Limit: 1 + m.random.IntN(100), Backward: m.random.IntN(2) == 0,
	})
}

// checkAll reads everything in each of the ways.
func (m *model) checkAll() {
	m.Helper()
	testenv.Must(m, m.driver().Check(m.Context(), "h"))
	refs := slices.Collect(maps.Keys(m.rows))
	values, err := m.driver().Get(m.Context(), "h", refs)
	testenv.Must(m, err)
	m.compare(refs, values)
	for _, table := range modelTables {
		m.checkSpan(storage.Span{Table: table, Limit: len(m.rows) + 1})
	}
	m.checkWalk(func() {})
}

// walked is a visitor that calls meanwhile after each row.
type walked struct {
	rows      modelRows
	meanwhile func()
}

func (w walked) Intent(string, []byte) error { return nil }

func (w walked) Row(row storage.Write) error {
	if seen, ok := w.rows[row.Ref]; ok && !bytes.Equal(seen.Value, row.Value) {
		return fmt.Errorf("the walk has two values for %q", row.Key)
	}
	w.rows[row.Ref] = row
	w.meanwhile()
	return nil
}

func (m *model) walk(meanwhile func()) modelRows {
	m.Helper()
	visitor := walked{modelRows{}, meanwhile}
	_, err := m.driver().Walk(m.Context(), "h", modelTables, visitor)
	testenv.Must(m, err)
	return visitor.rows
}

func sameRow(a, b storage.Write) bool { return bytes.Equal(a.Value, b.Value) && a.Since == b.Since }

func (m *model) checkWalk(meanwhile func()) {
	m.Helper()
	want := maps.Clone(m.rows)
	if got := m.walk(meanwhile); !maps.EqualFunc(got, want, sameRow) {
		m.Fatalf("the walk has %d rows, which are not the %d of its first moment", len(got), len(want))
	}
}

func (m *model) sweep(before int64) {
	m.Helper()
	for _, table := range modelTables {
		for more := table.Expiring; more; {
			var err error
			more, err = m.driver().Sweep(m.Context(), "h", table, time.Unix(before, 0), 50)
			testenv.Must(m, err)
		}
	}
	maps.DeleteFunc(m.rows, func(ref storage.Ref, w storage.Write) bool { return ref.Table.Expiring && w.Since < before })
}

// keys returns the namespace's keys without their keyspace, except for those that outlive its rows.
func (m *model) keys() (names []string) {
	keys, err := m.server.Do("KEYS", space+"*").StringSlice()
	testenv.Must(m, err)
	for _, key := range keys {
		if name := strings.TrimPrefix(key, space); name != "locks" && name != "meta" && !strings.HasPrefix(name, "session:") {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// largestKey goes by the bytes in a hash, and counts each element of anything else as what a long one would take.
func (m *model) largestKey() (name string, pages float64) {
	const script = `
		local largest, most = '', 0
		for _, key in ipairs(redis.call('KEYS', '*')) do
			local kind, size = redis.call('TYPE', key).ok, 0
			if kind == 'hash' then size = #table.concat(redis.call('HGETALL', key)) end
			if kind == 'zset' and not string.find(key, ':pages$') then size = redis.call('ZCARD', key) * 2048 end
			if kind == 'list' then size = redis.call('LLEN', key) * 8192 end
			if size > most then largest, most = key, size end
		end
		return {largest, most}`
	found, err := m.server.Do("EVAL", script, "0").Slice()
	testenv.Must(m, err)
	return found[0].(string), float64(found[1].(int64)) / smallPage
}

func (m *model) checkKeySizes() {
	m.Helper()
	if name, pages := m.largestKey(); pages > pagesInLargestKey {
		m.Fatalf("%q has the size of %.0f pages", name, pages)
	}
}

func (m *model) createState() {
	m.session().send(storage.Batch{Commits: []storage.Commit{{Writes: []storage.Write{
		storage.Set(format.IdentityRef, []byte("epoch")),
	}}}})
}
