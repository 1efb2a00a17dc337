package ledger

import (
	"context"
	"time"
)

func (s *Sheet) sweptBefore() time.Time {
	before, err := decodeTime("the time of the last sweep", s.get(sweptRef))
	s.check(err)
	return before
}

// ExpectSweep records that marks from before a time may be gone. In mode Once
// it must be committed, under SweepLock, before SweepMarks is called.
func (s *Sheet) ExpectSweep(before time.Time) {
	if before.After(s.sweptBefore()) {
		s.putTime(sweptRef, before)
	}
}

// SweepMarks deletes a small batch of the marks from before a time, or once
// they are gone, of their results.
func (l *Ledger) SweepMarks(ctx context.Context, before time.Time) (more bool, err error) {
	const batch = 500
	if more, err := l.Driver.Sweep(ctx, l.Name, marksTable, before, batch); more || err != nil {
		return more, err
	}
	return l.Driver.Sweep(ctx, l.Name, resultsTable, before, batch)
}
