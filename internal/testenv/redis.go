package testenv

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
)

func init() { logging.Disable() }

// Redis is a redis-server process.
type Redis struct {
	t    testing.TB
	dir  string
	args []string
	port int

	process *process
}

// StartRedis starts a server, with any arguments beyond the usual.
func StartRedis(t testing.TB, args ...string) *Redis {
	t.Helper()
	findProgram(t, "redis-server")
	r := &Redis{t: t, dir: t.TempDir(), port: FreePort(t), args: append(composeArgs(t, "redis-server"), args...)}
	t.Cleanup(r.Kill)
	r.Start()
	return r
}

// Start starts the server again, on the same port and files.
func (r *Redis) Start() {
	r.t.Helper()
	cmd := exec.Command("redis-server", append(r.args, "--bind", "127.0.0.1", "--port", strconv.Itoa(r.port), "--dir", r.dir)...)
	client := redis.NewClient(&redis.Options{Addr: r.Addr(), MaxRetries: -1, DialerRetries: 1})
	defer func() { _ = client.Close() }()
	r.process = launch(r.t, cmd, filepath.Join(r.dir, "log"), func() bool {
		return strings.Contains(client.Info(context.Background()).Val(), "\nloading:0")
	})
}

// Kill stops the server without warning.
func (r *Redis) Kill() { r.process.end(os.Kill) }

// Wipe deletes the files of a server that has been killed.
func (r *Redis) Wipe() { Must(r.t, os.RemoveAll(filepath.Join(r.dir, "appendonlydir"))) }

// Addr returns the server's host and port.
func (r *Redis) Addr() string { return "127.0.0.1:" + strconv.Itoa(r.port) }

// URL returns the server's URL.
func (r *Redis) URL() string { return "redis://" + r.Addr() }

// Client returns a new client, which is closed when the test ends.
func (r *Redis) Client() *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: r.Addr()})
	r.t.Cleanup(func() { _ = client.Close() })
	return client
}
