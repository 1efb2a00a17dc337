package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/dedupstore/pgstore"
	"github.com/lastword/lastword/dedupstore/sqlitestore"
	"github.com/lastword/lastword/internal/state"
)

const (
	storeVariable = "LASTWORD_STORE"
	defaultStore  = "sqlite:lastword.db"
)

func (a *app) storeAddress() string {
	return cmp.Or(a.storeFlag, os.Getenv(storeVariable), defaultStore)
}

var errNoStore = errors.New("there is no store")

// withStore is for the commands that fill a store, and may create it.
func (a *app) withStore(ctx context.Context, use func(*dedupstore.Store) error) error {
	return a.openStore(ctx, sqlitestore.Open, use)
}

// withExistingStore is withStore without creating anything, so a misspelt path or another
// program's SQLite file stays as it is. Opening a server's store never creates anything.
func (a *app) withExistingStore(ctx context.Context, use func(*dedupstore.Store) error) error {
	return a.openStore(ctx, openExistingFile, use)
}

func openExistingFile(ctx context.Context, path string) (*dedupstore.Store, error) {
	store, err := sqlitestore.OpenExisting(ctx, path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("%w at %s; name one with --store, or make it with 'lastword replay'", errNoStore, path)
	}
	return store, err
}

type fileOpener func(ctx context.Context, path string) (*dedupstore.Store, error)

// openStore opens the store for use. No error repeats a URL, which may hold a password.
func (a *app) openStore(ctx context.Context, openFile fileOpener, use func(*dedupstore.Store) error) error {
	if err := state.CheckName(a.handler); err != nil {
		return usagef("--handler: %w", err)
	}
	scheme, path, _ := strings.Cut(a.storeAddress(), ":")
	switch server, _, _ := strings.Cut(scheme, "+"); {
	case scheme != "sqlite" && spillsPassword(a.storeAddress()):
		return malformedURL("--store")
	case redisSchemes[server] != "":
		return a.withRedis(use)
	case a.redis.waits():
		return usagef("--wait-replicas and --wait-aof are for Redis; " +
			"PostgreSQL waits for the standbys in its synchronous_standby_names")
	case scheme == "sqlite":
		if path == "" {
			return usagef("--store: sqlite: needs a path, as in %s", defaultStore)
		}
		store, err := openFile(ctx, path)
		if err != nil {
			return err
		}
		return cmp.Or(use(store), store.Close())
	case scheme == "postgres", scheme == "postgresql":
		return a.withPostgres(ctx, use)
	}
	return usagef("--store must be sqlite:PATH, or a URL that starts with postgres://, redis://, " +
		"redis+cluster:// or redis+sentinel:// (rediss for TLS)")
}

func (a *app) withPostgres(ctx context.Context, use func(*dedupstore.Store) error) error {
	config, err := pgxpool.ParseConfig(a.storeAddress())
	if err != nil {
		// pgx quotes the URL, and can miss the password in one that is malformed.
		return usagef("--store is not a PostgreSQL URL that can be used; check its parameters, " +
			"and percent-encode special characters in a password")
	}
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, 10*time.Second)
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return err
	}
	defer pool.Close()
	options := []pgstore.Option{pgstore.Schema(a.schema)}
	if a.allowNoPersistence {
		options = append(options, pgstore.AllowNoFsync())
	}
	return use(pgstore.New(pool, options...))
}

func (a *app) withQueue(ctx context.Context, use func(*conflicts.Queue) error) error {
	return a.withExistingStore(ctx, func(store *dedupstore.Store) error { return use(conflicts.New(store)) })
}

var errEmptyStore = errors.New("the store is empty")

// withHandler is for commands about one handler, which must exist.
func (a *app) withHandler(ctx context.Context, use func(*dedupstore.Store) error) error {
	return a.withExistingStore(ctx, func(store *dedupstore.Store) error {
		queue := conflicts.New(store)
		names, err := queue.Handlers(ctx)
		switch {
		case err != nil:
			return err
		case len(names) == 0:
			return errEmptyStore
		case !slices.Contains(names, a.handler):
			return a.whyUnlisted(ctx, queue, names)
		}
		return use(store)
	})
}

// readHandler is withHandler, except that an empty store has nothing to read, which is no error.
func (a *app) readHandler(ctx context.Context, use func(*dedupstore.Store) error) error {
	err := a.withHandler(ctx, use)
	if errors.Is(err, errEmptyStore) {
		a.advise("The store is empty.")
		return nil
	}
	return err
}

// whyUnlisted is noSuchHandler that knows a former name from a misspelt one.
func (a *app) whyUnlisted(ctx context.Context, queue *conflicts.Queue, names []string) error {
	if _, err := queue.Consumers(ctx, a.handler); errors.Is(err, admin.ErrRenamed) {
		return err
	}
	return a.noSuchHandler(names)
}

func (a *app) noSuchHandler(names []string) error {
	return fmt.Errorf("the store has no handler %q; choose one with --handler: %s",
		a.handler, strings.Join(names, ", "))
}

// scope returns the handler that a command is about, or "" for all handlers. It is all
// when --handler was not given, and either all is set or the default handler does not exist.
func (a *app) scope(ctx context.Context, queue *conflicts.Queue, all bool) (string, error) {
	names, err := queue.Handlers(ctx)
	switch exists := slices.Contains(names, a.handler); {
	case err != nil, len(names) == 0, !a.handlerGiven && (all || !exists):
		return "", err
	case !exists:
		return "", a.whyUnlisted(ctx, queue, names)
	}
	return a.handler, nil
}

// suggest returns a command line to run next. It cannot repeat --store, which may hold a password.
func (a *app) suggest(args string) string {
	if a.storeFlag != "" {
		args += " --store ..."
	}
	return "'lastword " + args + "'"
}
