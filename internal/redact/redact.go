// Package redact keeps a message's data out of logs and spans. An error that quotes
// data has two texts: its own, for the case and for whoever is fixing a file, and one
// without the data, for everywhere else.
package redact

import (
	"errors"
	"fmt"
	"strings"
)

type quotingError struct {
	error
	withoutData string
}

func (e *quotingError) Unwrap() error { return e.error }

// As marks err as quoting data, and gives the text to report in its place.
func As(err error, withoutData string) error { return &quotingError{err, withoutData} }

// Value is an argument of Errorf that comes from a message, spelled as the error shows it.
type Value string

// Errorf is fmt.Errorf for an error that quotes data, which it takes as Values.
func Errorf(format string, args ...any) error {
	masked := make([]any, len(args))
	for i, arg := range args {
		masked[i] = arg
		if _, isData := arg.(Value); isData {
			masked[i] = "(hidden)"
		}
	}
	return As(fmt.Errorf(format, args...), fmt.Errorf(format, masked...).Error())
}

// Text returns err's text without the data that it, or an error that it wraps, quotes.
func Text(err error) string {
	quoting, quotes := errors.AsType[*quotingError](err)
	if !quotes {
		return err.Error()
	}
	return strings.Replace(err.Error(), quoting.Error(), quoting.withoutData, 1)
}
