package engine

import (
	"fmt"
	"time"
)

// PermanentError is a handler's error that no retry will cure.
type PermanentError struct{ Err error }

func (e *PermanentError) Error() string { return e.Err.Error() }
func (e *PermanentError) Unwrap() error { return e.Err }

// PostponedError is a handler's request to be run again later.
type PostponedError struct{ After time.Duration }

func (e *PostponedError) Error() string { return fmt.Sprintf("asked for a retry after %s", e.After) }

// RetryError is the result of a job that is to be tried again after a wait.
type RetryError struct {
	Err   error
	After time.Duration
}

func (e *RetryError) Error() string { return e.Err.Error() }
func (e *RetryError) Unwrap() error { return e.Err }
