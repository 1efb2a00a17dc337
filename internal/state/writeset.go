package state

import (
	"bytes"
	"context"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// LockSet lists the locks to claim for a change, and the rows to read with them.
type LockSet struct {
	Locks []string
	Rows  []storage.Ref

	// DropsIntent is set if a message that a crashed holder left with
	// the first lock is to be thrown away, instead of being finished first.
	DropsIntent bool
}

// Editor calls edit under some locks, and commits what it writes. It calls edit again if the locks are lost.
type Editor func(ctx context.Context, locks LockSet, edit func(*WriteSet) error) error

// Fetcher loads what was not known to be needed when the locks were claimed.
type Fetcher interface {
	Fetch(ref storage.Ref) ([]byte, error)

	// Token returns the token of the locks.
	Token() (storage.Token, error)
}

// WriteSet is a working copy of the rows under a set of locks. It reads its own
// writes, so any number of messages can be settled on it before one commit.
//
// Most of its methods return no error. After a failure to load or decode a row they go on with
// zeros, and Err and AppendWrites report the failure, so nothing that follows from it is committed.
//
// It is not safe for concurrent use, and must not be copied.
type WriteSet struct {
	// Trace is that of the current work, for the cases and messages that it leads to.
	Trace format.Trace

	// Salt is the checkpoint.Loss's, as it was when the locks were granted.
	Salt uint32

	ns      *Namespace
	fetcher Fetcher
	clock   func() time.Time
	err     error

	// emitted counts the messages that have been emitted. Runs on one write set share a token.
	emitted uint32

	// sweptElsewhere is how far any other shard that lacked a moved mark has swept.
	sweptElsewhere time.Time

	rows      []bufferedRow
	firstRows [2]bufferedRow // backs rows for the usual record and mark, to save an allocation

	// index has the positions of rows[:indexed], once rows is too long to search.
	index   map[storage.Ref]int
	indexed int
}

type bufferedRow struct {
	storage.Write
	dirty  bool
	absent bool // the store is known not to have it

	soughtElsewhere bool // see getMoved
}

// Reset makes s a new write set that holds the given rows, which were read under the fetcher's locks.
func (s *WriteSet) Reset(ns *Namespace, refs []storage.Ref, values [][]byte, fetcher Fetcher, clock func() time.Time) {
	*s = WriteSet{ns: ns, fetcher: fetcher, clock: clock}
	s.rows = s.firstRows[:0]
	if len(refs) > len(s.firstRows) {
		s.rows = make([]bufferedRow, 0, len(refs))
	}
	for i, ref := range refs {
		row := s.add(ref, values[i])
		row.absent = values[i] == nil
	}
}

// Err returns the first failure to load or decode a row.
func (s *WriteSet) Err() error { return s.err }

// AppendWrites appends the changes since it was last called. They must not be committed if it returns an error.
func (s *WriteSet) AppendWrites(writes []storage.Write) ([]storage.Write, error) {
	for i := range s.rows {
		row := &s.rows[i]
		deletesNothing := row.Value == nil && row.absent
		if !row.dirty || deletesNothing {
			continue
		}
		writes = append(writes, row.Write)
		row.dirty = false
		row.absent = false
		row.Replaces = row.Value != nil
		row.OldSize = int32(len(row.Value))
	}
	return writes, s.err
}

// check keeps the first error.
func (s *WriteSet) check(err error) {
	if s.err == nil {
		s.err = err
	}
}

// ignoreDamage is check for any error but a *format.DamageError.
func (s *WriteSet) ignoreDamage(err error) {
	if err != nil && !format.IsDamage(err) {
		s.check(err)
	}
}

func (s *WriteSet) token() storage.Token {
	token, err := s.fetcher.Token()
	s.check(err)
	return token
}

// add and find return a pointer that is valid until the next row is added.
func (s *WriteSet) add(ref storage.Ref, value []byte) *bufferedRow {
	write := storage.Set(ref, value)
	write.Replaces = value != nil
	write.OldSize = int32(len(value))
	s.rows = append(s.rows, bufferedRow{Write: write})
	return &s.rows[len(s.rows)-1]
}

func (s *WriteSet) find(ref storage.Ref) *bufferedRow {
	const maxSearched = 64
	if len(s.rows) > maxSearched {
		return s.findByIndex(ref)
	}
	for i := range s.rows {
		if s.rows[i].Ref == ref {
			return &s.rows[i]
		}
	}
	return nil
}

func (s *WriteSet) findByIndex(ref storage.Ref) *bufferedRow {
	if s.index == nil {
		s.index = make(map[storage.Ref]int, len(s.rows))
	}
	for ; s.indexed < len(s.rows); s.indexed++ {
		// Reset may have been given a row twice. The first counts, as it does in a search.
		added := s.rows[s.indexed].Ref
		if _, seen := s.index[added]; !seen {
			s.index[added] = s.indexed
		}
	}
	if i, found := s.index[ref]; found {
		return &s.rows[i]
	}
	return nil
}

// get returns a row's value, or nil if it is absent. It fetches a row that was not read with the locks.
func (s *WriteSet) get(ref storage.Ref) []byte {
	row := s.find(ref)
	if row == nil {
		if s.err != nil {
			return nil
		}
		value, err := s.fetcher.Fetch(ref)
		s.check(err)
		row = s.add(ref, value)
	}
	if row.Value == nil && !row.dirty && s.ns.movedMarks != nil {
		return s.getMoved(ref)
	}
	return row.Value
}

// put sets a row, or deletes it if value is nil.
func (s *WriteSet) put(ref storage.Ref, value []byte) { s.putExpiring(ref, value, 0) }

// putNew is put for a row that is not stored, unless this write set has deleted it.
// If it is deleted again before the commit, nothing is written.
func (s *WriteSet) putNew(ref storage.Ref, value []byte) {
	if s.find(ref) == nil {
		s.add(ref, nil).absent = true
	}
	s.put(ref, value)
}

// putExpiring is put with a storage.Write's Since. A row that already has the value keeps its Since too.
func (s *WriteSet) putExpiring(ref storage.Ref, value []byte, since int64) {
	row := s.find(ref)
	if row == nil {
		row = s.add(ref, nil)
	} else if bytes.Equal(row.Value, value) {
		return
	}
	row.Value = value
	row.Since = since
	row.dirty = true
}
