package redisstore_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// hotKey sends the batches of one key's backlog: each commits a message and claims the next.
type hotKey struct {
	*session
	server *testenv.Redis
	client *redis.Client
	held   storage.Commit

	intentPadding int
}

// startHotKey returns once a batch has taken the fast path.
func startHotKey(t *testing.T, server *testenv.Redis) *hotKey {
	do(t, server, "FLUSHALL")
	k := &hotKey{session: newSession(t, clientWith(t, server, ""), "hot"), server: server, client: server.Client()}
	k.createState()
	for range 4 {
		do(t, server, "CONFIG RESETSTAT")
		testenv.Must(t, k.next(time.Hour))
	}
	if !tookFastPath(server) {
		t.Fatal("the fast path was not taken")
	}
	return k
}

// tookFastPath reports whether an owner's batch since CONFIG RESETSTAT took it. Every other runs HLEN.
func tookFastPath(server *testenv.Redis) bool {
	return !server.Says("cmdstat_hlen", "INFO", "commandstats")
}

func (k *hotKey) batch(lease time.Duration, more ...storage.Write) storage.Batch {
	id := fmt.Sprint("id", k.number)
	commit := k.held
	mark := storage.Row{Ref: storage.Ref{Table: stateTable("marks"), Key: id}, Value: []byte("mark")}
	record := storage.Row{Ref: storage.Ref{Table: stateTable("records"), Key: "key"}, Value: fmt.Appendf(nil, "%06d", k.number)}
	commit.Writes = append(more,
		storage.Write{Row: mark, Since: 600},
		storage.Write{Row: record, Replaces: k.held.Token != 0, OldSize: int32(len(record.Value))})
	claim := storage.Claim{Locks: []string{"key", id}, Intent: append([]byte(id), make([]byte, k.intentPadding)...)}
	return storage.Batch{
		Lease: lease, Commits: []storage.Commit{commit}, Claims: []storage.Claim{claim}, Reads: []storage.Ref{mark.Ref, record.Ref},
	}
}

func (k *hotKey) next(lease time.Duration, more ...storage.Write) error {
	k.number++
	b := k.batch(lease, more...)
	reply, err := k.resend(b)
	if err != nil {
		return err
	}
	if !reply.Held[0] || reply.Grants[0].Status != storage.Granted || reply.Token <= k.held.Token {
		return fmt.Errorf("the reply is %+v", reply)
	}
	k.held = storage.Commit{Locks: b.Claims[0].Locks, Token: reply.Token}
	return nil
}

func TestFastPathKeepsEveryCheck(t *testing.T) {
	t.Parallel()
	for name, setup := range map[string]testenv.RedisSetup{"redis": {}, "valkey": valkey} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := setup.Start(t)
			for name, test := range fastPathTests {
				t.Run(name, func(t *testing.T) { test(t, startHotKey(t, server)) })
			}
		})
	}
}

var fastPathTests = map[string]func(*testing.T, *hotKey){
	"the holder dies": func(t *testing.T, k *hotKey) {
		testenv.Must(t, k.next(time.Microsecond))
		heir := newSession(t, k.client, "heir")
		claim := storage.Claim{Locks: []string{"key"}}
		grant := heir.send(storage.Batch{Claims: []storage.Claim{claim}}).Grants[0]
		if grant.Status != storage.Abandoned || grant.Holder != k.held.Token || string(grant.Intent) != k.held.Locks[1] {
			t.Fatalf("got %+v", grant)
		}
		heir.send(storage.Batch{Commits: []storage.Commit{k.held}})
		if k.client.Exists(t.Context(), space+"notes").Val() != 0 || k.client.HLen(t.Context(), space+"locks").Val() != 1 {
			t.Error("earlier batches have left intents or locks")
		}
	},
	"another session has the next ID": func(t *testing.T, k *hotKey) {
		claim := storage.Claim{Locks: []string{fmt.Sprint("id", k.number+1)}}
		newSession(t, k.client, "other").send(storage.Batch{Lease: time.Hour, Claims: []storage.Claim{claim}})
		k.number++
		reply, err := k.resend(k.batch(time.Hour))
		if err != nil || !reply.Held[0] || reply.Grants[0].Status != storage.Busy {
			t.Errorf("got %+v, %v", reply, err)
		}
	},
	"a later batch has come first": func(t *testing.T, k *hotKey) {
		later := newSession(t, k.client, k.name)
		later.number = 100
		later.send(storage.Batch{})
		if err := k.next(time.Hour); !errors.Is(err, storage.ErrSuperseded) {
			t.Errorf("got %v", err)
		}
	},
	"the last batch is named": func(t *testing.T, k *hotKey) {
		k.number++
		reply, err := k.resend(k.batch(time.Hour))
		if err != nil || reply.Previous != k.held.Token || !tookFastPath(k.server) {
			t.Errorf("got %+v, %v, after the token %d", reply, err, k.held.Token)
		}
	},
	"the store goes back": func(t *testing.T, k *hotKey) {
		goBack := saveKeys(t, k.client)
		testenv.Must(t, k.next(time.Hour))
		goBack()
		k.number++
		reply, err := k.resend(k.batch(time.Hour))
		if err != nil || reply.Held[0] || reply.Grants[0].Status != storage.Busy {
			t.Errorf("got %+v, %v", reply, err)
		}
	},
	"the guard changes": func(t *testing.T, k *hotKey) {
		do(t, k.server, "HSET "+space+"meta identity another")
		if err := k.next(time.Hour); !errors.Is(err, storage.ErrEmptied) {
			t.Errorf("got %v", err)
		}
	},
	"a table vanishes": func(t *testing.T, k *hotKey) {
		do(t, k.server, "DEL "+space+"marks")
		wantLoss(t, k.next(time.Hour), "marks")
	},
	"a loss has been recorded": func(t *testing.T, k *hotKey) {
		do(t, k.server, "HSET "+space+"lost epoch holders")
		wantLoss(t, k.next(time.Hour), "holders")
	},
	"a new table is written, and vanishes": func(t *testing.T, k *hotKey) {
		row := storage.Row{Ref: storage.Ref{Table: stateTable("data"), Key: "k"}, Value: []byte("v")}
		testenv.Must(t, k.next(time.Hour, storage.Write{Row: row}))
		do(t, k.server, "DEL "+space+"data")
		wantLoss(t, k.next(time.Hour), "data")
	},
	"a walk is under way": func(t *testing.T, k *hotKey) {
		do(t, k.server, "HSET "+space+"journal owner walker")
		testenv.Must(t, k.next(time.Hour))
		if !k.client.HExists(t.Context(), space+"journal", space+"records\x00key").Val() {
			t.Error("the record's old value was not saved")
		}
	},
	"a command is denied": func(t *testing.T, k *hotKey) {
		do(t, k.server, "ACL SETUSER app -set")
		wantOutage(t, k.next(time.Hour), "+set")
		if k.client.HGet(t.Context(), space+"records", "key").Val() != fmt.Sprintf("%06d", k.number-1) {
			t.Error("half of the batch was written")
		}
	},
	"large intents are released": func(t *testing.T, k *hotKey) {
		k.intentPadding = 8 << 10
		testenv.Must(t, k.next(time.Hour))
		k.intentPadding = 0
		testenv.Must(t, k.next(time.Hour))
		if keys := k.client.Keys(t.Context(), space+"notes:*").Val(); len(keys) > 0 {
			t.Errorf("%q are left", keys)
		}
	},
	"INFO is denied": func(t *testing.T, k *hotKey) {
		do(t, k.server, "ACL SETUSER app -info")
		testenv.Must(t, k.next(time.Hour))
	},
}

func TestFastPathWaitsForANewReplica(t *testing.T) {
	t.Parallel()
	k := startHotKey(t, testenv.StartRedis(t))
	replica := testenv.StartRedis(t)
	replica.Follow(k.server)
	testenv.Eventually(t, "the replica is online", func() bool { return k.server.Says("state=online", "INFO", "replication") })
	do(t, replica, "CLIENT PAUSE 120000 WRITE")
	wantOutage(t, k.next(time.Hour), "0 of the 1 replicas")
}

// plainWrites adds marks and replaces records, which is all that the fast path does.
func (m *model) plainWrites(since int64) (writes []storage.Write) {
	for _, w := range m.rows.randomWrites(m.random, 40) {
		old := m.rows[w.Ref].Value
		switch {
		case w.Value != nil && w.Table.Name == "marks":
			w.Since = since
			writes = append(writes, w)
		case old != nil && w.Table.Name == "records":
			w.Value = append(slices.Clone(old), randomBytes(m.random, 100)...)
			w.Replaces, w.OldSize = true, int32(len(old))
			writes = append(writes, w)
		}
	}
	return writes
}

func TestFastPathWritesToTablesThatAreBeingSplit(t *testing.T) {
	t.Parallel()
	const steps, since = 120, 6059
	m := grownModel(t, testenv.StartRedis(t, unsynced...))
	owner, other := m.sessions[0], m.sessions[1]
	owner.createState()
	var held storage.Commit
	list := fmt.Sprintf("%smarks:expiry:%010d", space, since/60)
	fastBatches, longestList := 0, 0
	for step := range steps {
		if step%10 == 9 { // pages are split, so that the owner's layouts are out of date
			for range 10 {
				writes := m.plainWrites(since + 60)
				other.send(storage.Batch{Commits: []storage.Commit{{Writes: writes}}})
				m.rows.apply(writes)
			}
		}
		do(t, m.server, "CONFIG RESETSTAT")
		held.Writes = m.plainWrites(since)
		claim := storage.Claim{Locks: []string{"key"}, Intent: []byte("intent")}
		batch := storage.Batch{Lease: time.Hour, Commits: []storage.Commit{held}, Claims: []storage.Claim{claim}}
		for _, w := range held.Writes {
			batch.Reads = append(batch.Reads, w.Ref)
		}
		reply := owner.send(batch)
		if tookFastPath(m.server) {
			fastBatches++
		}
		length, err := m.server.Do("LLEN", list).Int()
		testenv.Must(t, err)
		longestList = max(longestList, length)
		m.rows.apply(held.Writes)
		m.compare(batch.Reads, reply.Values)
		held = storage.Commit{Locks: claim.Locks, Token: reply.Token}
	}
	if fastBatches < steps/10 || fastBatches > steps*9/10 {
		t.Errorf("%d of %d batches took the fast path, so one of the paths is hardly tested", fastBatches, steps)
	}
	m.checkAll()
	m.checkKeySizes()
	if longestList != smallPage/512 {
		t.Errorf("the expiry list grew to %d elements, want %d", longestList, smallPage/512)
	}
	m.sweep(60_000)
	m.checkAll()
}
