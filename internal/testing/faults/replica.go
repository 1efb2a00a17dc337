//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/dedupstore/pgstore"
	"github.com/lastword/lastword/dedupstore/redisstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/testing/testenv"
)

const (
	replicaVariable = "LASTWORD_FAULTS_REPLICA"
	lease           = 2 * time.Second
)

// replica is a consumer process. Its exported fields reach it as JSON, in replicaVariable.
type replica struct {
	Number     int
	Proxy      proxyAddress
	BrokerName string
	Shards     int // of each leased handler

	// These are the servers' addresses.
	BrokerAddress, Postgres, Target string
	Cluster, Sentinels              []string

	JournalDir journalDir

	journal journal
	failed  sync.Map // the numbers of the messages that it has failed on purpose
}

// runReplica consumes until SIGTERM, and returns the exit status.
func runReplica(settings string) int {
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	goroutinesBefore := goleak.IgnoreCurrent()
	fmt.Println("started") // tells the campaign that signals are handled

	var r replica
	err := json.Unmarshal([]byte(settings), &r)
	if err == nil {
		r.journal, err = openJournal(r.JournalDir)
	}
	if err == nil {
		err = r.consume(ctx)
	}
	if err == nil && goleak.Find(goroutinesBefore) != nil {
		time.Sleep(2 * time.Second) // a client that has been closed may be between two dials
		err = goleak.Find(goroutinesBefore)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return exitPromiseBroken
	}
	return exitOK
}

func (r *replica) consume(ctx context.Context) (err error) {
	openSource, disconnect, err := brokerKinds[r.BrokerName].connect(r)
	if err != nil {
		return err
	}
	defer disconnect()
	config, err := pgxpool.ParseConfig(r.Postgres)
	if err != nil {
		return err
	}
	config.MaxConns = 8
	config.ConnConfig.DialFunc = r.Proxy.DialContext
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return err
	}
	defer pool.Close()
	cluster := redis.NewClusterClient(&redis.ClusterOptions{Addrs: r.Cluster, Dialer: r.Proxy.DialContext})
	sentinel := redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName:    testenv.SentinelName,
		SentinelAddrs: r.Sentinels,
		Dialer:        r.Proxy.DialContext,
	})
	// A client that tried again by itself would repeat effects that Lastword had not.
	target := redis.NewClient(&redis.Options{Addr: r.Target, Dialer: r.Proxy.DialContext, MaxRetries: -1})
	defer func() { err = errors.Join(err, cluster.Close(), sentinel.Close(), target.Close()) }()

	database := pgstore.NewTx(pool)
	stores := []*dedupstore.Store{
		onCluster:  redisstore.New(cluster),
		onSentinel: redisstore.New(sentinel),
		onPostgres: database.Store(),
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, s := range services {
		run := func() error {
			var h *handler.Handler
			var err error
			if s.transactional {
				h, err = r.newTxHandler(s, database)
			} else {
				h, err = r.newLeasedHandler(s, stores[s.store], target)
			}
			if err != nil {
				return err
			}
			return h.Run(ctx, openSource(s))
		}
		group.Go(func() error { return s.supervise(ctx, run) })
	}
	return group.Wait()
}

// supervise starts a new handler, which remembers nothing, whenever one in mode Once
// refuses to run. One in mode Latest must repair itself, so its refusal ends the replica.
func (s service) supervise(ctx context.Context, run func() error) error {
	for {
		err := run()
		if !s.once || !errors.Is(err, dedupstore.ErrBehind) {
			return err
		}
		fmt.Println("restarting after:", err)
		select {
		case <-time.After(200 * time.Millisecond):
		case <-ctx.Done():
			return err
		}
	}
}
