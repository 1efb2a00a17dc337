package admin_test

import (
	"bytes"
	"compress/gzip"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/redis/go-redis/v9"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/internal/backup"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// The samples are what users have stored. Those of a format that has been released never change.
var writeSamples = flag.Bool("write-samples", false, "write the samples of the present stored format, where there are none")

// storeFile saves and loads a store in its own terms, with none of Lastword's code. Leases are
// saved as having ended long ago, so that a sample does not depend on the clock of its reader.
type storeFile struct {
	backend testenv.Backend
	save    func() []byte
	load    func([]byte)
}

var storeFiles = map[string]func(*testing.T) storeFile{
	"sqlite.db": func(t *testing.T) storeFile {
		backend := testenv.SQLite(t)
		path := strings.TrimPrefix(backend.Address, "sqlite:")
		return storeFile{backend, func() []byte {
			db, err := sql.Open("sqlite", path)
			testenv.Must(t, err)
			_, err = db.Exec("UPDATE lastword_locks SET expires = 1")
			testenv.Must(t, errors.Join(err, db.Close()))
			testenv.Must(t, admin.Scrub(t.Context(), backend.Open())) // which empties the log
			return run(t, "cat", path)                                // closing the file here would drop this process's locks
		}, func(file []byte) { testenv.Must(t, os.WriteFile(path, file, 0o600)) }}
	},
	"postgres.sql": func(t *testing.T) storeFile {
		db := testenv.NewDatabase(t)
		return storeFile{db.Backend(), func() []byte {
			db.Exec("UPDATE lastword.locks SET expires = 1")
			forPsql := regexp.MustCompile(`(?m)^(--|\\).*\n`)
			return forPsql.ReplaceAll(run(t, "pg_dump", "--inserts", "--no-owner", db.URL()), nil)
		}, func(statements []byte) { db.Exec(string(statements)) }}
	},
	"redis.txt": func(t *testing.T) storeFile {
		server := testenv.StartRedis(t)
		return storeFile{server.Backend(), func() []byte { return redisCommands(t, server.Client()) }, func(commands []byte) {
			client := server.Client()
			for line := range strings.Lines(string(commands)) {
				var args []any
				for quoted := range strings.SplitSeq(strings.TrimSuffix(line, "\n"), "\t") {
					arg, err := strconv.Unquote(quoted)
					testenv.Must(t, err)
					args = append(args, arg)
				}
				testenv.Must(t, client.Do(t.Context(), args...).Err())
			}
		}}
	},
}

func run(t *testing.T, program string, args ...string) []byte {
	out, err := exec.Command(program, args...).Output()
	testenv.Must(t, err)
	return out
}

func redisCommands(t *testing.T, client *redis.Client) (commands []byte) {
	ctx := t.Context()
	add := func(name, key, a string, b ...string) {
		commands = fmt.Appendf(commands, "%q\t%q\t%+q", name, key, a)
		for _, arg := range b {
			commands = fmt.Appendf(commands, "\t%+q", arg)
		}
		commands = append(commands, '\n')
	}
	for _, key := range slices.Sorted(slices.Values(client.Keys(ctx, "*").Val())) {
		switch kind := client.Type(ctx, key).Val(); kind {
		case "hash":
			hash := client.HGetAll(ctx, key).Val()
			for _, field := range slices.Sorted(maps.Keys(hash)) {
				if lock := hash[field]; strings.HasSuffix(key, ":locks") && field != "" {
					hash[field] = lock[:8] + string(make([]byte, 8)) + lock[16:]
				}
				add("HSET", key, field, hash[field])
			}
		case "zset":
			for _, z := range client.ZRangeWithScores(ctx, key, 0, -1).Val() {
				add("ZADD", key, strconv.FormatFloat(z.Score, 'f', -1, 64), z.Member.(string))
			}
		case "list":
			for _, item := range client.LRange(ctx, key, 0, -1).Val() {
				add("RPUSH", key, item)
			}
		case "string":
			add("SET", key, client.Get(ctx, key).Val())
		default:
			t.Fatalf("%s is a %s", key, kind)
		}
	}
	return commands
}

func writeSample(t *testing.T, dir, name string, file storeFile) {
	if _, err := os.Stat(filepath.Join(dir, name+".gz")); err == nil {
		return
	}
	w := newWorld(t, file.backend)
	w.populate()
	w.populateResharded()
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = packer.Write(file.save()) // Close reports it
	testenv.Must(t, packer.Close())
	files := map[string][]byte{name + ".gz": packed.Bytes(), name + ".want": []byte(w.dump(handlerNames...))}
	if name == "sqlite.db" {
		for _, handler := range append(slices.Clip(handlerNames), shardedName) {
			files[handler+".backup"] = w.sampleBackup(handler)
		}
	}
	testenv.Must(t, os.MkdirAll(dir, 0o777))
	for name, content := range files {
		testenv.Must(t, os.WriteFile(filepath.Join(dir, name), content, 0o666))
	}
}

func (w *world) sampleBackup(name string) []byte {
	shards, err := state.FindShards(w.Context(), testenv.Driver(w.store), name)
	testenv.Must(w, err)
	var file bytes.Buffer
	writer := backup.NewWriter(&file, shards[0].Origin, epoch)
	_, err = backup.Walk(w.Context(), shards, writer)
	testenv.Must(w, err)
	_, err = writer.Finish(storage.Token(epoch.UnixMicro())) // which no clock is behind
	testenv.Must(w, err)
	return file.Bytes()
}

func TestSamplesOfEveryFormatOpenWhole(t *testing.T) {
	for name, start := range storeFiles {
		if *writeSamples {
			writeSample(t, fmt.Sprint("testdata/format", format.Version), name, start(t))
		}
	}
	t.Parallel()
	for version := 1; version <= format.Version; version++ {
		read := func(t *testing.T, name string) []byte {
			content, err := os.ReadFile(fmt.Sprintf("testdata/format%d/%s", version, name))
			testenv.Must(t, err)
			return content
		}
		for name, start := range storeFiles {
			t.Run(fmt.Sprint(version, " ", name), func(t *testing.T) {
				t.Parallel()
				packed, err := gzip.NewReader(bytes.NewReader(read(t, name+".gz")))
				testenv.Must(t, err)
				content, err := io.ReadAll(packed)
				testenv.Must(t, err)
				file := start(t)
				file.load(content)
				w := newWorld(t, file.backend)
				if version > 1 {
					w.carriesOnInShards()
				}
				w.isWhole(version, string(read(t, name+".want")))
				if version > 1 {
					w.finishesMigration()
				}
			})
		}
		t.Run(fmt.Sprint(version, " backups"), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, testenv.Memory(t))
			for _, name := range handlersIn(version) {
				w.restore(read(t, name+".backup"))
			}
			if version > 1 {
				w.restore(read(t, shardedName+".backup"))
				w.carriesOnInShards()
			}
			w.isWhole(version, string(read(t, "sqlite.db.want")))
		})
	}
}

// isWhole checks a store that should have what populate left in a given format.
func (w *world) isWhole(version int, wantDump string) {
	w.Helper()
	if diff := cmp.Diff(wantDump, w.dump(handlersIn(version)...)); diff != "" {
		w.Errorf("what is read differs (-stored +read):\n%s", diff)
	}

	audit := new(backup.Audit)
	ledgers, err := (&state.Catalog{Driver: testenv.Driver(w.store)}).Find(w.Context(), "")
	testenv.Must(w, err)
	ledgers = slices.DeleteFunc(ledgers, func(ns *state.Namespace) bool { return ns.Name == shardedName })
	for _, l := range ledgers {
		_, err := l.Walk(w.Context(), audit)
		testenv.Must(w, err)
		testenv.Must(w, audit.Finish())
	}
	for _, table := range format.Tables() {
		isLater := version == 1 && (table == format.ChangesTable || table == format.WaitingTable)
		if audit.Rows[table.Name] == 0 && !isLater {
			w.Errorf("there is no row of table %s", table.Name)
		}
	}
	kinds := slices.DeleteFunc(conflicts.Kinds(), func(kind conflicts.Kind) bool {
		return version == 1 && (kind == conflicts.Skew || kind == conflicts.Deleted || kind == conflicts.Swept)
	})
	for _, word := range slices.Concat(words(kinds), words(conflicts.States())) {
		if !regexp.MustCompile(`(?m)^case \S+ (\w+ )?` + word + " ").MatchString(wantDump) {
			w.Errorf("no case is %s", word)
		}
	}
	if len(ledgers) != len(handlersIn(version)) || audit.Intents != 1 {
		w.Errorf("there are %d handlers and %d messages in hand", len(ledgers), audit.Intents)
	}
	w.carriesOn()
	if version > 1 {
		w.carriesOnByVersion()
		w.replaysRequests()
	}
}

func words[Word ~string](list []Word) (plain []string) {
	for _, word := range list {
		plain = append(plain, string(word))
	}
	return plain
}
