package dedupstore_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/dedupstore/redisstore"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

var (
	plain    = &storage.Table{ID: 1, Name: "plain"}
	ordered  = &storage.Table{ID: 2, Name: "ordered", Ordered: true}
	expiring = &storage.Table{ID: 3, Name: "expiring", Ordered: true, Expiring: true}
)

const (
	long  = time.Hour        // a lease that outlasts the test
	brief = time.Microsecond // one that has ended by the next call
)

// TestConformance holds every store to the contract in internal/storage.
func TestConformance(t *testing.T) {
	testenv.EachStore(t, conform)
	for name, start := range map[string]func(*testing.T) testenv.Backend{
		"pgbouncer":     func(t *testing.T) testenv.Backend { return testenv.NewDatabase(t).BehindPgBouncer().Backend() },
		"valkey":        func(t *testing.T) testenv.Backend { return testenv.RedisSetup{Valkey: true}.Start(t).Backend() },
		"redis cluster": func(t *testing.T) testenv.Backend { return testenv.RedisSetup{}.StartCluster(t, 0).Backend() },
		"valkey cluster, waiting for files": func(t *testing.T) testenv.Backend {
			cluster := testenv.RedisSetup{Valkey: true, Args: []string{"--appendfsync", "always"}}.StartCluster(t, 0)
			return cluster.Backend(redisstore.WaitForAppendOnlyFile())
		},
		"sentinel, waiting for the replica": func(t *testing.T) testenv.Backend {
			group := testenv.RedisSetup{}.StartSentinel(t, testenv.Patience)
			return testenv.Backend{Open: func() *dedupstore.Store {
				client := redis.NewFailoverClient(group.Options())
				t.Cleanup(func() { testenv.Must(t, client.Close()) })
				client.AddHook(awaitReplica{})
				return redisstore.New(client, redisstore.WaitForReplicas(1))
			}}
		},
	} {
		t.Run(name, func(t *testing.T) { t.Parallel(); conform(t, start(t)) })
	}
}

// awaitReplica repeats a WAIT until a replica has confirmed. A handler would send the
// whole batch again after a stall, but these tests check the reply to its first sending.
type awaitReplica struct{}

func (awaitReplica) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (awaitReplica) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (awaitReplica) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		last, isCount := commands[len(commands)-1].(*redis.IntCmd)
		for deadline := time.Now().Add(testenv.Patience); ; {
			err := next(ctx, commands)
			timedOut := err == nil && isCount && last.Name() == "wait" && last.Val() == 0
			if !timedOut || time.Now().After(deadline) {
				return err
			}
		}
	}
}

func conform(t *testing.T, backend testenv.Backend) {
	testenv.Must(t, testenv.Driver(backend.Open()).Check(t.Context(), "x"))
	for name, test := range map[string]func(a, b *session){
		"ClaimTakesAllLocksOrNone":          claimTakesAllLocksOrNone,
		"BatchCommitsThenClaimsThenReads":   batchCommitsThenClaimsThenReads,
		"EndedLeaseHoldsUntilTaken":         endedLeaseHoldsUntilTaken,
		"LostCommitSparesTheOthers":         lostCommitSparesTheOthers,
		"CommitCannotBeMadeTwice":           commitCannotBeMadeTwice,
		"RenewalKeepsLockAndNote":           renewalKeepsLockAndNote,
		"ReleaseBeatsRenewal":               releaseBeatsRenewal,
		"AbandonedNoteMustBeInherited":      abandonedNoteMustBeInherited,
		"NoteOutlivesThoseOfItsBatch":       noteOutlivesThoseOfItsBatch,
		"ResentBatchGetsTheSameReply":       resentBatchGetsTheSameReply,
		"ReplyNamesTheSessionsLastBatch":    replyNamesTheSessionsLastBatch,
		"OvertakenBatchChangesNothing":      overtakenBatchChangesNothing,
		"FencedGuardStillHolds":             fencedGuardStillHolds,
		"GuardStopsTheWholeBatch":           guardStopsTheWholeBatch,
		"NamespacesShareNothing":            namespacesShareNothing,
		"DropTakesOneNamespaceWholly":       dropTakesOneNamespaceWholly,
		"WalkShowsOneMoment":                walkShowsOneMoment,
		"SizeFollowsTheRows":                sizeFollowsTheRows,
		"InspectReadsTheClock":              inspectReadsTheClock,
		"AnyBytesInByteOrder":               anyBytesInByteOrder,
		"LargeBatchesAndValues":             largeBatchesAndValues,
		"SweepTakesOnlyWhatIsDue":           sweepTakesOnlyWhatIsDue,
		"ExpiredListsEndedLeases":           expiredListsEndedLeases,
		"LocksExcludeConcurrentConnections": locksExcludeConcurrentConnections,
	} {
		t.Run(name, func(t *testing.T) {
			test(&session{T: t, Driver: testenv.Driver(backend.Open()), space: name, id: "a"},
				&session{T: t, Driver: testenv.Driver(backend.Open()), space: name, id: "b"})
		})
	}

	store := backend.Open()
	testenv.Must(t, store.Close())
	if _, err := testenv.Driver(store).Get(t.Context(), "x", []storage.Ref{{Table: plain}}); !errors.Is(err, storage.ErrClosed) {
		t.Errorf("Get after Close: %v", err)
	}
}

type session struct {
	*testing.T
	storage.Driver
	space, id string
	number    uint64
}

func (s *session) batch(b storage.Batch) *storage.Batch {
	s.number++
	b.Namespace, b.Session, b.Number = s.space, s.id, s.number
	return &b
}

func (s *session) send(b *storage.Batch) *storage.Reply {
	s.Helper()
	reply, err := s.Exchange(s.Context(), b)
	testenv.Must(s.T, err)
	if b.Lease == brief {
		time.Sleep(time.Millisecond)
	}
	return reply
}

func (s *session) do(b storage.Batch) *storage.Reply { s.Helper(); return s.send(s.batch(b)) }

func (s *session) claim(want storage.Status, lease time.Duration, c storage.Claim) (storage.Token, storage.Grant) {
	s.Helper()
	reply := s.do(storage.Batch{Lease: lease, Claims: []storage.Claim{c}})
	s.equal("status of the claim", reply.Grants[0].Status, want)
	return reply.Token, reply.Grants[0]
}

func (s *session) take(lease time.Duration, locks ...string) storage.Token {
	s.Helper()
	token, _ := s.claim(storage.Granted, lease, storage.Claim{Locks: locks})
	return token
}

func (s *session) commit(wantHeld bool, c storage.Commit) {
	s.Helper()
	s.equal("held", s.do(storage.Batch{Lease: long, Commits: []storage.Commit{c}}).Held, []bool{wantHeld})
}

func (s *session) write(writes ...storage.Write) {
	s.Helper()
	s.commit(true, storage.Commit{Writes: writes})
}

func (s *session) has(table *storage.Table, key, want string) {
	s.Helper()
	values, err := s.Get(s.Context(), s.space, []storage.Ref{{Table: table, Key: key}})
	testenv.Must(s.T, err)
	if string(values[0]) != want || (want == "") != (values[0] == nil) {
		s.Errorf("row %.40q is %.40q, want %.40q", key, values[0], want)
	}
}

func (s *session) keys(span storage.Span) (keys []string) {
	s.Helper()
	rows, err := s.Scan(s.Context(), s.space, span)
	testenv.Must(s.T, err)
	for _, row := range rows {
		s.has(span.Table, row.Key, string(row.Value))
		keys = append(keys, row.Key)
	}
	counts, err := s.Count(s.Context(), s.space, []storage.Span{{Table: span.Table, From: "\x01", To: "\x01"}, span, {Table: span.Table, From: span.From, To: span.To}})
	if testenv.Must(s.T, err); counts[0] != 0 || counts[1] != len(keys) && counts[1] != counts[2] || min(counts[2], span.Limit) != len(keys) {
		s.Errorf("a scan found %d; an empty span, this one, and this one with no limit have the counts %d", len(keys), counts)
	}
	s.checkBackward(span, counts[2])
	return keys
}

// checkBackward compares a backward scan of a span, which has total rows, with the end of a forward one.
func (s *session) checkBackward(span storage.Span, total int) {
	s.Helper()
	all, err := s.Scan(s.Context(), s.space, storage.Span{Table: span.Table, From: span.From, To: span.To, Limit: total + 1})
	testenv.Must(s.T, err)
	slices.Reverse(all)
	span.Backward = true
	last, err := s.Scan(s.Context(), s.space, span)
	testenv.Must(s.T, err)
	s.equal("a backward scan", last, all[:min(len(all), span.Limit)])
}

func (s *session) equal(what string, got, want any) {
	s.Helper()
	if !reflect.DeepEqual(got, want) {
		s.Fatalf("%s: got %.300s, want %.300s", what, fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
	}
}

func put(table *storage.Table, key, value string) storage.Write {
	w := storage.Write{Row: storage.Row{Ref: storage.Ref{Table: table, Key: key}}}
	if value != "" {
		w.Value = []byte(value)
	}
	return w
}

func locks(names ...string) []string               { return names }
func writes(list ...storage.Write) []storage.Write { return list }

func statuses(reply *storage.Reply) (list []storage.Status) {
	for _, grant := range reply.Grants {
		list = append(list, grant.Status)
	}
	return list
}

func claimTakesAllLocksOrNone(a, b *session) {
	first := a.take(long, "x")
	reply := b.do(storage.Batch{Lease: long, Claims: []storage.Claim{
		{Locks: locks("y", "x")}, {Locks: locks("y", "z")}, {Locks: locks("w", "z")}, {Locks: locks("w")},
	}})
	a.equal("statuses", statuses(reply), []storage.Status{storage.Busy, storage.Granted, storage.Busy, storage.Granted})
	if first == 0 || reply.Token <= first || reply.Token >= 1<<53 {
		a.Errorf("token %d follows token %d", reply.Token, first)
	}
	a.claim(storage.Busy, long, storage.Claim{Locks: locks("x")}) // its own holder too
}

func batchCommitsThenClaimsThenReads(a, _ *session) {
	a.write(put(ordered, "gone", "old"))
	reply := a.do(storage.Batch{
		Lease:   long,
		Commits: []storage.Commit{{Locks: locks("x"), Token: a.take(long, "x"), Writes: writes(put(plain, "k", "1"), put(expiring, "k", "2"), put(ordered, "gone", ""))}},
		Claims:  []storage.Claim{{Locks: locks("x")}},
		Reads:   []storage.Ref{{Table: plain, Key: "k"}, {Table: ordered, Key: "gone"}, {Table: expiring, Key: "k"}, {Table: plain, Key: "no"}, {Table: plain, Key: "k"}},
	})
	a.equal("statuses", statuses(reply), []storage.Status{storage.Granted})
	a.equal("values", reply.Values, [][]byte{[]byte("1"), nil, []byte("2"), nil, []byte("1")})
	a.equal("keys", a.keys(storage.Span{Table: ordered, Limit: 9}), []string(nil))
}

func endedLeaseHoldsUntilTaken(a, b *session) {
	a.commit(true, storage.Commit{Locks: locks("x"), Token: a.take(brief, "x"), Writes: writes(put(plain, "k", "late"))})

	token := a.take(brief, "x", "y")
	b.take(long, "y")
	a.commit(false, storage.Commit{Locks: locks("x", "y"), Token: token, Writes: writes(put(plain, "k", "too late"))})
	a.commit(false, storage.Commit{Locks: locks("x", "y"), Token: token, Renew: true})
	a.has(plain, "k", "late")
	a.claim(storage.Busy, long, storage.Claim{Locks: locks("y")})
}

func lostCommitSparesTheOthers(a, b *session) {
	reply := a.do(storage.Batch{Lease: brief, Claims: []storage.Claim{{Locks: locks("x")}, {Locks: locks("y")}, {Locks: locks("z")}}})
	b.take(long, "y")
	batch := a.batch(storage.Batch{Lease: long, Commits: []storage.Commit{
		{Locks: locks("x"), Token: reply.Token, Writes: writes(put(plain, "x", "1"))},
		{Locks: locks("y"), Token: reply.Token, Writes: writes(put(plain, "y", "2"))},
		{Locks: locks("z"), Token: reply.Token, Writes: writes(put(plain, "z", "3")), Renew: true},
	}})
	for range 2 {
		a.equal("held", a.send(batch).Held, []bool{true, false, true})
	}
	a.has(plain, "x", "1")
	a.has(plain, "y", "")
	a.has(plain, "z", "3")
}

func commitCannotBeMadeTwice(a, b *session) {
	c := storage.Commit{Locks: locks("x"), Token: a.take(long, "x")}
	a.commit(true, c)
	b.take(long, "x")
	c.Writes = writes(put(plain, "k", "1"))
	a.commit(false, c)
	a.has(plain, "k", "")
	a.claim(storage.Busy, long, storage.Claim{Locks: locks("x")})
}

func renewalKeepsLockAndNote(a, b *session) {
	token, _ := a.claim(storage.Granted, brief, storage.Claim{Locks: locks("x", "y"), Intent: []byte("note")})
	renewal := storage.Commit{Locks: locks("x", "y"), Token: token, Renew: true}
	a.commit(true, renewal)
	b.claim(storage.Busy, long, storage.Claim{Locks: locks("x")})
	b.claim(storage.Busy, long, storage.Claim{Locks: locks("y")})

	a.do(storage.Batch{Lease: brief, Commits: []storage.Commit{renewal}})
	_, grant := b.claim(storage.Abandoned, long, storage.Claim{Locks: locks("x")})
	b.equal("note", string(grant.Intent), "note")
}

func releaseBeatsRenewal(a, b *session) {
	for _, renewFirst := range []bool{true, false} {
		token := a.take(long, "x")
		reply := a.do(storage.Batch{Lease: long, Commits: []storage.Commit{
			{Locks: locks("x"), Token: token, Renew: renewFirst}, {Locks: locks("x"), Token: token, Renew: !renewFirst},
		}})
		a.equal("held", reply.Held, []bool{true, true})
		a.commit(false, storage.Commit{Locks: locks("x"), Token: token, Renew: true})
	}
	b.take(long, "x")
}

func abandonedNoteMustBeInherited(a, b *session) {
	dead, _ := a.claim(storage.Granted, brief, storage.Claim{Locks: locks("x", "id"), Intent: []byte("first\x00")})
	for _, wrong := range []storage.Token{0, dead - 1} {
		_, grant := b.claim(storage.Abandoned, long, storage.Claim{Locks: locks("x"), Intent: []byte("other"), Inherit: wrong})
		b.equal("grant", grant, storage.Grant{Status: storage.Abandoned, Holder: dead, Intent: []byte("first\x00")})
	}

	heir, _ := b.claim(storage.Inherited, brief, storage.Claim{Locks: locks("x", "id"), Intent: []byte("second"), Inherit: dead})
	a.commit(false, storage.Commit{Locks: locks("x", "id"), Token: dead})
	_, grant := a.claim(storage.Abandoned, long, storage.Claim{Locks: locks("x"), Inherit: dead})
	a.equal("grant", grant, storage.Grant{Status: storage.Abandoned, Holder: heir, Intent: []byte("second")})

	b.commit(true, storage.Commit{Locks: locks("x", "id"), Token: heir})
	a.take(brief, "x")
	b.claim(storage.Granted, long, storage.Claim{Locks: locks("x"), Inherit: heir}) // the note went with the release
}

func noteOutlivesThoseOfItsBatch(a, b *session) {
	token := a.do(storage.Batch{Lease: brief, Claims: []storage.Claim{
		{Locks: locks("x"), Intent: []byte("of x")}, {Locks: locks("x"), Intent: []byte("refused")}, {Locks: locks("bare")},
		{Locks: locks("y"), Intent: []byte("of y")}, {Locks: locks("z"), Intent: []byte("of z")},
	}}).Token
	a.commit(true, storage.Commit{Locks: locks("y"), Token: token})
	b.claim(storage.Inherited, long, storage.Claim{Locks: locks("z"), Intent: []byte("heir"), Inherit: token})
	b.take(long, "bare")
	_, grant := b.claim(storage.Abandoned, long, storage.Claim{Locks: locks("x")})
	b.equal("note", string(grant.Intent), "of x")
}

func resentBatchGetsTheSameReply(a, b *session) {
	b.claim(storage.Granted, brief, storage.Claim{Locks: locks("left"), Intent: []byte("note")})
	batch := a.batch(storage.Batch{
		Lease:   long,
		Commits: []storage.Commit{{Locks: locks("x"), Token: b.take(long, "x"), Writes: writes(put(plain, "k", "first"))}},
		Claims:  []storage.Claim{{Locks: locks("y")}, {Locks: locks("y")}, {Locks: locks("left")}},
		Reads:   []storage.Ref{{Table: plain, Key: "k"}},
	})
	first := a.send(batch)
	a.equal("statuses", statuses(first), []storage.Status{storage.Granted, storage.Busy, storage.Abandoned})
	b.commit(true, storage.Commit{Locks: locks("x"), Token: b.take(long, "x"), Writes: writes(put(plain, "k", "later"))})

	again := a.send(batch)
	a.equal("held", again.Held, []bool{true})
	a.equal("token", again.Token, first.Token)
	a.equal("statuses", statuses(again), []storage.Status{storage.Granted, storage.Busy, storage.Busy})
	a.equal("values", again.Values, [][]byte{[]byte("later")})
}

func replyNamesTheSessionsLastBatch(a, b *session) {
	first := a.do(storage.Batch{})
	a.equal("before the first", first.Previous, storage.Token(0))
	b.do(storage.Batch{})
	second := a.batch(storage.Batch{Lease: long, Claims: []storage.Claim{{Locks: locks("x")}}})
	a.equal("before the second", a.send(second).Previous, first.Token)
	repeat := a.send(second)
	a.equal("before a repeat", repeat.Previous, storage.Token(0))
	a.equal("before the third", a.do(storage.Batch{}).Previous, repeat.Token)
}

func overtakenBatchChangesNothing(a, b *session) {
	delayed := a.batch(storage.Batch{Lease: long, Claims: []storage.Claim{{Locks: locks("x")}}})
	a.take(long, "y")
	if _, err := a.Exchange(a.Context(), delayed); err == nil {
		a.Error("a batch was carried out after a later one")
	}
	b.take(long, "x")
}

func guardStopsTheWholeBatch(a, b *session) {
	guard := put(plain, "guard", "mine")
	guarded := storage.Batch{
		Guard: guard.Row, Lease: long,
		Commits: []storage.Commit{{Writes: writes(put(plain, "k", "1"))}}, Claims: []storage.Claim{{Locks: locks("x")}},
	}
	for _, stored := range []string{"", "another's"} {
		b.write(put(plain, "guard", stored))
		if _, err := a.Exchange(a.Context(), a.batch(guarded)); !errors.Is(err, storage.ErrEmptied) {
			a.Errorf("with guard row %q: %v", stored, err)
		}
	}
	a.has(plain, "k", "")
	b.write(guard)
	a.equal("statuses", statuses(a.do(guarded)), []storage.Status{storage.Granted})
}

func fencedGuardStillHolds(a, b *session) {
	guard := storage.Set(format.IdentityRef, []byte("\x01mine")).Row
	for stored, want := range map[string]error{"\x01mine": nil, "\x01another's": storage.ErrEmptied} {
		b.write(storage.Set(guard.Ref, []byte(storage.Fence+stored)))
		if _, err := a.Exchange(a.Context(), a.batch(storage.Batch{Guard: guard})); !errors.Is(err, want) {
			a.Errorf("with guard row %q: %v", stored, err)
		}
	}
}

func namespacesShareNothing(a, b *session) {
	b.space, b.id = a.space+"2", a.id
	a.take(long, "x")
	b.take(long, "x")
	a.write(put(ordered, "k", "1"))
	b.has(ordered, "k", "")
	a.has(plain, "k", "")
	b.equal("keys", b.keys(storage.Span{Table: ordered, Limit: 9}), []string(nil))
}

func dropTakesOneNamespaceWholly(a, b *session) {
	b.space = a.space + "2"
	due := put(expiring, "k", "1")
	due.Since = 1
	for _, s := range []*session{a, b} {
		s.write(put(plain, "k", "1"), put(ordered, "k", "1"), due)
		s.claim(storage.Granted, brief, storage.Claim{Locks: locks("abandoned"), Intent: []byte("note")})
	}
	before := a.take(long, "x")
	testenv.Must(a.T, a.Drop(a.Context(), a.space, []*storage.Table{ordered, plain, expiring}, put(plain, "instead", "2")))
	a.has(plain, "instead", "2")
	for _, table := range []*storage.Table{plain, ordered, expiring} {
		a.has(table, "k", "")
		b.has(table, "k", "1")
	}
	a.equal("keys", a.keys(storage.Span{Table: ordered, Limit: 9}), []string(nil))
	a.commit(false, storage.Commit{Locks: locks("x"), Token: before})
	a.equal("the token has risen", a.take(long, "x", "abandoned") > before, true)
	ended, err := b.Expired(b.Context(), b.space, 9)
	testenv.Must(b.T, err)
	b.equal("the other's ended leases", ended, []string{"abandoned"})
}

func anyBytesInByteOrder(a, _ *session) {
	keys := []string{"\x00", "\x00\x00", " ", "'; --", "(", "+", "-", "10", "9", "B", "[", "a", "a\x00", "a\r\nb", strings.Repeat("z", 1025), "{x}", "é", "\xff", "\xff\xff"}
	for _, key := range slices.Backward(keys) {
		a.commit(true, storage.Commit{Locks: locks(key), Token: a.take(long, key), Writes: writes(put(ordered, key, key+"\x00\xff"))})
	}
	a.equal("all", a.keys(storage.Span{Table: ordered, Limit: 99}), keys)
	a.equal("first", a.keys(storage.Span{Table: ordered, Limit: 3}), keys[:3])
	a.equal("range", a.keys(storage.Span{Table: ordered, From: "a", To: "a\r\nb", Limit: 99}), []string{"a", "a\x00"})
	a.has(ordered, "\xff", "\xff\x00\xff")
}

func largeBatchesAndValues(a, _ *session) {
	const count = 4500 // with two locks each, more than a Lua call can take
	claims, commits := storage.Batch{Lease: long}, storage.Batch{}
	for i := range count {
		claims.Claims = append(claims.Claims, storage.Claim{Locks: locks(fmt.Sprint("k", i), fmt.Sprint("i", i)), Intent: []byte("note")})
	}
	token := a.do(claims).Token
	for i, claim := range claims.Claims {
		w := put(expiring, fmt.Sprint(i), fmt.Sprint("value ", i))
		w.Since = 1_000_000
		commits.Commits = append(commits.Commits, storage.Commit{Locks: claim.Locks, Token: token, Writes: writes(w)})
		commits.Reads = append(commits.Reads, w.Ref)
	}
	reply := a.do(commits)
	for i := range count {
		if !reply.Held[i] || string(reply.Values[i]) != fmt.Sprint("value ", i) {
			a.Fatalf("commit %d: held %v, value %q", i, reply.Held[i], reply.Values[i])
		}
	}
	a.equal("statuses", statuses(a.do(claims)), slices.Repeat([]storage.Status{storage.Granted}, count))

	large := strings.Repeat("0123456789", 1<<20)
	a.write(put(plain, "large", large))
	a.has(plain, "large", large)
}

func sweepTakesOnlyWhatIsDue(a, _ *session) {
	cut := time.Now().Add(-time.Hour)
	at := func(key string, offset time.Duration) storage.Write {
		w := put(expiring, key, "value")
		w.Since = cut.Add(offset).Unix()
		return w
	}
	due := -storage.SweepGrain - time.Second
	for i := range 40 {
		a.write(at(fmt.Sprint("old", i), due-time.Duration(i%3)*time.Hour))
	}
	a.write(at("at the cut", 0), at("later", time.Hour), at("rewritten", due), at("pinned", due), put(expiring, "never", "value"))
	a.write(at("rewritten", time.Hour), put(expiring, "pinned", "value"))

	const limit = 5
	all := storage.Span{Table: expiring, Limit: 99}
	for more, left := true, 45; more; {
		var err error
		more, err = a.Sweep(a.Context(), a.space, expiring, cut, limit)
		testenv.Must(a.T, err)
		before := left
		if left = len(a.keys(all)); before-left > limit {
			a.Fatalf("one sweep took %d rows", before-left)
		}
	}
	a.equal("kept", a.keys(all), []string{"at the cut", "later", "never", "pinned", "rewritten"})
}

func expiredListsEndedLeases(a, _ *session) {
	a.take(long, "held")
	a.take(brief, "ended", "ended too")
	a.commit(true, storage.Commit{Locks: locks("released"), Token: a.take(brief, "released")})
	names, err := a.Expired(a.Context(), a.space, 9)
	testenv.Must(a.T, err)
	a.equal("expired", slices.Sorted(slices.Values(names)), []string{"ended", "ended too"})
	names, err = a.Expired(a.Context(), a.space, 1)
	testenv.Must(a.T, err)
	a.equal("limited", len(names), 1)
}

func locksExcludeConcurrentConnections(a, b *session) {
	const each = 40
	var group sync.WaitGroup
	for i, s := range []session{*a, *a, *b, *b} {
		s.id = fmt.Sprint("session", i)
		group.Go(func() {
			for done := 0; done < each; {
				reply := s.do(storage.Batch{Lease: long, Claims: []storage.Claim{{Locks: locks("x")}}, Reads: []storage.Ref{{Table: plain, Key: "tally"}}})
				if reply.Grants[0].Status == storage.Granted {
					s.commit(true, storage.Commit{Locks: locks("x"), Token: reply.Token, Writes: writes(put(plain, "tally", string(reply.Values[0])+"|"))})
					done++
				}
			}
		})
	}
	group.Wait()
	a.has(plain, "tally", strings.Repeat("|", 4*each))
}
