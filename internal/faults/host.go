//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/lastword/lastword/internal/testenv"
)

// host is as much of a test as package testenv needs. Any goroutine may call Fatal,
// after which the others stop at their next wait.
type host struct {
	testing.TB
	dir  string
	ctx  context.Context
	fail context.CancelCauseFunc

	mu       sync.Mutex
	cleanups []func()
}

func asTest(ctx context.Context, dir string, body func(*host)) error {
	t := &host{dir: dir}
	t.ctx, t.fail = context.WithCancelCause(ctx)
	together(func() { body(t) })
	err := context.Cause(t.ctx)
	for _, cleanup := range slices.Backward(t.cleanups) {
		together(cleanup)
	}
	return err
}

// together returns when all have, or have called Fatal.
func together(bodies ...func()) {
	var group sync.WaitGroup
	for _, body := range bodies {
		group.Add(1)
		go func() {
			defer group.Done()
			body()
		}()
	}
	group.Wait()
}

func (t *host) Helper()                  {}
func (t *host) Context() context.Context { return t.ctx }

func (t *host) Fatalf(format string, args ...any) { t.Fatal(fmt.Sprintf(format, args...)) }
func (t *host) Fatal(args ...any) {
	t.fail(errors.New(fmt.Sprint(args...)))
	runtime.Goexit()
}

func (t *host) Cleanup(cleanup func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cleanups = append(t.cleanups, cleanup)
}

func (t *host) TempDir() string {
	dir, err := os.MkdirTemp(t.dir, "")
	testenv.Must(t, err)
	return dir
}

func (t *host) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-t.ctx.Done():
		runtime.Goexit()
	}
}
