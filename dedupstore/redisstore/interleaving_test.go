package redisstore_test

import (
	"context"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/lastword/lastword/dedupstore/redisstore"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// These tests change the store between the steps of one call.

// aroundReads is given each pipeline that has only reads of rows, and sends it with the function.
type aroundReads func(commands []redis.Cmder, send func([]redis.Cmder) error) error

func (aroundReads) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (aroundReads) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }
func (around aroundReads) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		if commands[0].Name() != "hmget" {
			return next(ctx, commands)
		}
		return around(commands, func(some []redis.Cmder) error { return next(ctx, some) })
	}
}

func (m *model) sessionWith(around aroundReads) *session {
	client := m.server.Client()
	client.AddHook(around)
	return &session{t: m.T, driver: testenv.Driver(redisstore.New(client, redisstore.PageSize(smallPage))), name: "hooked"}
}

// addRows splits pages, and changes no row that exists.
func (m *model) addRows(count int) {
	var writes []storage.Write
	for i := range count {
		ref := storage.Ref{Table: modelTables[i%len(modelTables)], Key: string(randomBytes(m.random, 16))}
		w := storage.Set(ref, randomBytes(m.random, 60))
		if ref.Table.Expiring {
			w.Since = 6059
		}
		writes = append(writes, w)
	}
	m.write(writes)
}

// A cluster's client sends the commands that were redirected after the others.
func TestRowsAreFoundWhenPagesSplitAfterTheHeaderWasRead(t *testing.T) {
	t.Parallel()
	m := grownModel(t, testenv.StartRedis(t, unsynced...))
	meanwhile := func() {}
	reader := m.sessionWith(func(commands []redis.Cmder, send func([]redis.Cmder) error) error {
		last := len(commands) - 1
		if err := send(commands[last:]); err != nil || last == 0 {
			return err
		}
		meanwhile()
		return send(commands[:last])
	})
	for _, table := range []*storage.Table{format.MarksTable, format.RecordsTable} {
		var refs []storage.Ref
		for _, key := range m.rows.keys(storage.Span{Table: table}) {
			refs = append(refs, storage.Ref{Table: table, Key: key})
		}
		for _, meanwhile = range []func(){func() {}, sync.OnceFunc(func() { m.addRows(2000) })} {
			values, err := reader.driver.Get(t.Context(), "h", refs)
			testenv.Must(t, err)
			m.compare(refs, values)
		}
	}
}

// A handler stores how far it will sweep, and then sweeps. Whoever misses a mark must see that note.
func TestRowThatIsReadAgainComesWithAFreshNoteOfSweeps(t *testing.T) {
	t.Parallel()
	m := grownModel(t, testenv.StartRedis(t, unsynced...))
	mark := storage.Ref{Table: format.MarksTable, Key: m.rows.keys(storage.Span{Table: format.MarksTable})[0]}
	sweep := sync.OnceFunc(func() {
		m.write([]storage.Write{storage.Set(format.SweptRef, []byte("swept"))})
		m.sweep(60_000)
	})
	reader := m.sessionWith(func(commands []redis.Cmder, send func([]redis.Cmder) error) error {
		sweep()
		return send(commands)
	})
	values := reader.send(storage.Batch{Reads: []storage.Ref{format.SweptRef, mark}}).Values
	if string(values[0]) != "swept" || values[1] != nil {
		t.Errorf("the note is %q, and the mark %q", values[0], values[1])
	}
}

// Each start of a server gives its hashes another order, as does a failover or the move of a slot.
func TestWalkMissesNothingWhenTheServerRestarts(t *testing.T) {
	t.Parallel()
	for _, permission := range []string{"+info", "-info"} {
		server := testenv.StartRedis(t, "--appendfsync", "always", "--hash-max-listpack-entries", "0")
		do(t, server, "ACL SETUSER default "+permission)
		m := newModel(t, server, 1)
		m.createState()
		m.addRows(1000)
		m.checkWalk(sync.OnceFunc(func() {
			server.Kill()
			server.Start()
			do(t, server, "ACL SETUSER default "+permission)
		}))
	}
}

func TestWalkFailsWhenATableVanishesMeanwhile(t *testing.T) {
	t.Parallel()
	m := grownModel(t, testenv.StartRedis(t, unsynced...))
	vanish := sync.OnceFunc(func() { do(t, m.server, "DEL "+space+"records") })
	_, err := m.driver().Walk(t.Context(), "h", modelTables, walked{modelRows{}, vanish})
	wantLoss(t, err, "records")
}

// After a handler has been given other shards, one shard asks another for marks, outside any batch.
func TestMarksThatHaveVanishedAreNotReadAsAbsent(t *testing.T) {
	t.Parallel()
	m := grownModel(t, testenv.StartRedis(t, unsynced...))
	do(t, m.server, "DEL "+space+"marks")
	refs := slices.Collect(maps.Keys(m.rows))
	for _, driver := range []storage.Driver{m.driver(), testenv.Driver(m.server.Backend().Open())} {
		_, err := driver.Get(t.Context(), "h", refs)
		wantLoss(t, err, "marks")
	}
}

func TestSplitIntoAVanishedPageDoesNotHideTheLoss(t *testing.T) {
	t.Parallel()
	m := newModel(t, testenv.StartRedis(t, unsynced...), 1)
	m.createState()
	for !slices.Contains(m.keys(), "marks:1") {
		m.addRows(40)
	}
	do(t, m.server, "DEL "+space+"marks:1")
	large := storage.Set(storage.Ref{Table: format.MarksTable, Key: "large"}, make([]byte, smallPage))
	s := m.session()
	s.number++
	_, err := s.resend(storage.Batch{Commits: []storage.Commit{{Writes: []storage.Write{large}}}})
	wantLoss(t, err, "marks:1")
	wantLoss(t, s.driver.Check(t.Context(), "h"), "marks:1")
}
