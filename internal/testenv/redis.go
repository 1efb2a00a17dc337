package testenv

import (
	"context"
	"fmt"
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

	process *os.Process
	exited  chan struct{}
}

// StartRedis starts a server, with any arguments beyond the usual.
func StartRedis(t testing.TB, args ...string) *Redis {
	t.Helper()
	if _, err := exec.LookPath("redis-server"); err != nil {
		lacking(t, os.Getenv("LASTWORD_REQUIRE_SERVERS") != "", "redis-server (scripts/test installs it)")
	}
	r := &Redis{t: t, dir: t.TempDir(), port: FreePort(t), args: append(composeArgs(t, "redis-server"), args...)}
	t.Cleanup(r.Kill)
	r.Start()
	return r
}

// Start starts the server again, on the same port and files.
func (r *Redis) Start() {
	r.t.Helper()
	if !r.launch() {
		log, _ := os.ReadFile(filepath.Join(r.dir, "log"))
		r.t.Fatalf("redis-server did not start:\n%s", log)
	}
}

func (r *Redis) launch() (running bool) {
	r.t.Helper()
	cmd := exec.Command("redis-server", append(r.args,
		"--bind", "127.0.0.1", "--port", strconv.Itoa(r.port), "--dir", r.dir, "--logfile", "log")...)
	Must(r.t, cmd.Start())
	exited := make(chan struct{})
	r.process, r.exited = cmd.Process, exited
	go func() {
		_ = cmd.Wait() // it is usually killed
		close(exited)
	}()

	client := redis.NewClient(&redis.Options{Addr: r.Addr(), MaxRetries: -1, DialerRetries: 1})
	defer func() { _ = client.Close() }()
	Eventually(r.t, "redis-server answers or exits", func() bool {
		select {
		case <-exited:
			return true
		default:
		}
		info := client.Info(context.Background()).Val()
		running = strings.Contains(info, fmt.Sprintf("process_id:%d\r", cmd.Process.Pid)) && strings.Contains(info, "\nloading:0")
		return running
	})
	return running
}

// Kill stops the server without warning.
func (r *Redis) Kill() {
	if r.process != nil {
		_ = r.process.Kill() // it may have exited
		<-r.exited
	}
}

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
