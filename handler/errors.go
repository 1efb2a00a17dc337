package handler

import (
	"errors"
	"time"

	"github.com/lastword/lastword/internal/engine"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/task"
)

// ErrMismatch means that the store already has state under the handler's name, made with
// other stored settings: another [Mode] or [Granularity], or [NewRecordKeeper] in place of [New], or the
// reverse. The error says what differs, and what to do. admin.Migrate converts the granularity, groups and shards.
var ErrMismatch = state.ErrMismatch // "settings differ from those stored"

// ErrConsumed means that Run has refused a new handler in mode Once or Every. It would start with old messages of a
// stream that another such handler of the store has consumed, and that one seems to be gone. If it is the same
// handler, rename it with admin.Rename or "lastword rename". Otherwise name the other in [Config.DistinctFrom].
var ErrConsumed = engine.ErrConsumed // "it is new, and would run commands or events that another handler has already run"

// Permanent marks a handler's error as one that no retry will cure. The message
// becomes a failed case at once. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &task.PermanentError{Err: err}
}

// RetryAfter is returned by a handler to have the message come again after d.
// It costs no attempt, and other messages for the key go ahead meanwhile.
func RetryAfter(d time.Duration) error {
	return &task.PostponedError{After: max(d, 0)}
}

// RetryDelay returns how long to wait before sending a message again, given an error from
// [Handler.Process] or [RetryAfter]. It returns true if the handler failed or asked for a
// retry, or if the message was sent again before its retry was due.
func RetryDelay(err error) (time.Duration, bool) {
	if retry, ok := errors.AsType[*task.RetryError](err); ok {
		return retry.After, true
	}
	if postponed, ok := errors.AsType[*task.PostponedError](err); ok {
		return postponed.After, true
	}
	return 0, false
}
