package pgstore_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lastword/lastword/dedupstore/pgstore"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // it cannot fail
	return b
}

// churnLocks takes and releases locks with about 5 MB of intents, and returns the tables' size after any vacuum.
func churnLocks(t *testing.T, pool *pgxpool.Pool) (megabytes int) {
	store := pgstore.New(pool)
	client := storage.NewClient(testenv.Driver(store), "h", storage.Row{})
	claims := make([]storage.Claim, 300)
	var release storage.Commit
	for i := range claims {
		claims[i] = storage.Claim{Locks: []string{rand.Text()}, Intent: randomBytes(16 << 10)}
		release.Locks = append(release.Locks, claims[i].Locks...)
	}
	for _, half := range [][]storage.Claim{claims[:150], claims[150:]} {
		reply, err := client.Exchange(t.Context(), &storage.Batch{Lease: time.Hour, Claims: half})
		testenv.Must(t, err)
		commit := storage.Commit{Locks: release.Locks[:len(half)], Token: reply.Token}
		release.Locks = release.Locks[len(half):]
		reply, err = client.Exchange(t.Context(), &storage.Batch{Commits: []storage.Commit{commit}})
		if err != nil || !reply.Held[0] {
			t.Fatalf("releasing the locks: %+v, %v", reply, err)
		}
	}
	testenv.Must(t, store.Close()) // which waits for the vacuum
	const size = `SELECT pg_total_relation_size('lastword.locks') >> 20`
	testenv.Must(t, pool.QueryRow(t.Context(), size, pgx.QueryExecModeExec).Scan(&megabytes))
	return megabytes
}

func TestLocksStaySmallBesideATransactionThatUsesThem(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), testenv.NewDatabase(t).Pool()
	testenv.Must(t, testenv.Driver(pgstore.New(pool)).Check(ctx, "h"))
	tx, err := pool.Begin(ctx)
	testenv.Must(t, err)
	defer func() { testenv.Must(t, tx.Rollback(ctx)) }()
	testenv.Must(t, errorOf(tx.Exec(ctx, "LOCK lastword.locks IN ACCESS SHARE MODE"))) // so they cannot be rewritten

	// A transaction in another database can hold up any one vacuum, so this looks for a round that reuses space.
	last := churnLocks(t, pool)
	for round := 0; ; round++ {
		size := churnLocks(t, pool)
		if size <= last {
			return
		}
		if round == 30 {
			t.Fatalf("the tables have grown in every round, to %d MB", size)
		}
		last = size
	}
}

func TestInspectSaysIfTheRoleMayNotCleanTheLocks(t *testing.T) {
	t.Parallel()
	db, role := testenv.NewDatabase(t), "role_"+strings.ToLower(rand.Text())
	testenv.Must(t, testenv.Driver(pgstore.New(db.Pool())).Check(t.Context(), "h"))
	db.Exec("CREATE ROLE " + role + " LOGIN")
	driver := testenv.Driver(pgstore.New(testenv.NewPool(t, strings.Replace(db.URL(), "postgres@", role+"@", 1))))
	for _, wantsGrant := range []bool{true, false} {
		inspection, err := driver.Inspect(t.Context(), "h")
		if strings.Contains(fmt.Sprint(inspection.Findings), "TRUNCATE") != wantsGrant || err != nil {
			t.Errorf("got %v, %v", inspection.Findings, err)
		}
		db.Exec("GRANT TRUNCATE ON ALL TABLES IN SCHEMA lastword TO " + role)
	}
}

func TestLocksShrinkBesideAnOldSnapshotAndLoseNothing(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), testenv.NewDatabase(t)
	pool := testenv.NewPool(t, db.BehindPgBouncer().URL())
	driver := testenv.Driver(pgstore.New(pool))
	testenv.Must(t, driver.Check(ctx, "h"))
	old, err := db.Pool().BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	testenv.Must(t, err)
	defer func() { testenv.Must(t, old.Rollback(ctx)) }()
	testenv.Must(t, errorOf(old.Exec(ctx, "SELECT")))

	db.Exec(`CREATE TABLE time_limits (setting text);
		CREATE FUNCTION note_time_limit() RETURNS trigger LANGUAGE plpgsql AS
			$$ BEGIN INSERT INTO public.time_limits VALUES (current_setting('statement_timeout')); RETURN NULL; END $$;
		CREATE TRIGGER on_rewrite BEFORE TRUNCATE ON lastword.locks EXECUTE FUNCTION note_time_limit()`)

	intent := randomBytes(100 << 10) // which is stored out of line
	claim := func(session string) *storage.Reply {
		reply, err := driver.Exchange(ctx, &storage.Batch{
			Namespace: "h", Session: session, Number: 1, Lease: time.Microsecond,
			Claims: []storage.Claim{{Locks: []string{"kept"}, Intent: intent}},
		})
		testenv.Must(t, err)
		return reply
	}
	first := claim("crashes")

	for round, last := 0, 0; ; round++ {
		size := churnLocks(t, pool)
		if size < last {
			break
		}
		if round == 30 {
			t.Fatalf("the tables have grown in every round, to %d MB", size)
		}
		last = size
	}
	if count(t, db.Pool(), "time_limits WHERE setting = '0'") > 0 {
		t.Error("the server would let a rewrite keep the tables locked for any length of time")
	}
	if again := claim("crashes"); fmt.Sprint(again) != fmt.Sprint(first) {
		t.Errorf("a repeated batch got %+v, want %+v", again, first)
	}
	next := claim("takes over").Grants[0]
	if next.Status != storage.Abandoned || next.Holder != first.Token || !bytes.Equal(next.Intent, intent) {
		t.Errorf("the next claim has status %d, holder %d and %d bytes of intent", next.Status, next.Holder, len(next.Intent))
	}
}
