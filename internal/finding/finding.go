// Package finding is what a check of a store's or a broker's settings reports.
package finding

import (
	"fmt"
	"time"
)

// Level says how much a finding matters.
type Level string

// The levels.
const (
	OK      Level = "ok"
	Skipped Level = "skipped" // it could not be checked
	Warning Level = "warning" // a promise holds only as long as something does not happen
	Problem Level = "problem" // a handler will not start, or breaks a promise
)

// Finding is the result of one check.
type Finding struct {
	Level  Level  `json:"level"`
	Check  string `json:"check"`
	Text   string `json:"finding"`
	Remedy string `json:"remedy,omitempty"` // unless it is OK
}

// Check names what is checked, and makes its findings.
type Check string

// Passed says that all is well.
func (c Check) Passed(format string, args ...any) Finding {
	return Finding{Level: OK, Check: string(c), Text: fmt.Sprintf(format, args...)}
}

// Found says that it is not, and what to do.
func (c Check) Found(level Level, text, remedy string) Finding {
	return Finding{Level: level, Check: string(c), Text: text, Remedy: remedy}
}

// Span spells a duration, in days if it is some.
func Span(d time.Duration) string {
	const day = 24 * time.Hour
	if d >= 2*day {
		return fmt.Sprintf("%d days", d.Round(day)/day)
	}
	return d.Round(time.Second).String()
}
