// Package loan lends a transaction to a handler, which may run statements in it
// but can neither end it nor keep it.
package loan

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
)

var errOver = errors.New("the transaction cannot be used after the handler has returned")

// Loan is one lending. The zero Loan has begun. It is safe for concurrent use.
type Loan struct {
	mu     sync.Mutex
	over   bool
	broken error
}

// Probe fails within a transaction, which is how a store finds that it is still in
// one. A loan lets it pass, since the store may itself be the borrower.
const Probe = "BEGIN /* is the transaction still open? */"

// Allow returns an error if the borrower may not run query.
func (l *Loan) Allow(query string) error {
	if word := controlWord(query); word != "" && query != Probe {
		return l.Refuse(word)
	}
	return l.Check()
}

// Check returns an error if the borrower may not run anything.
func (l *Loan) Check() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.over {
		return errOver
	}
	return l.broken
}

// IsOver reports whether End has been called.
func (l *Loan) IsOver() bool { return errors.Is(l.Check(), errOver) }

// Refuse answers an attempt to end the transaction, and fails the run. Merely
// ignoring a rollback would commit writes that the handler meant to undo.
func (l *Loan) Refuse(attempt string) error {
	return l.Break(fmt.Errorf("the handler may not use %s on its transaction: it returns nil to commit, and an error to roll back", attempt))
}

// Break fails the run, and all further statements. It returns cause.
func (l *Loan) Break(cause error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.broken = cmp.Or(l.broken, cause)
	return cause
}

// End takes the transaction back, and returns the run's error, given the borrower's.
func (l *Loan) End(err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.over = true
	return cmp.Or(err, l.broken)
}
