// Package spill has a map that keeps most of itself in temporary files, so that its memory does not grow.
//
// New entries wait in memory. When there are enough, they are sorted and appended to a log as one run, and
// a hash table in a second file says where each is. So Get and Set cost the same at any size, and All merges the runs.
package spill

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
)

const defaultMemory = 2 << 20

// Map maps strings to bytes. Its zero value is empty. It is not safe for concurrent use.
// Once Set or All has failed, it fails until it is cleared.
type Map struct {
	// Memory is roughly how many bytes may wait in memory. The default is 2 MiB.
	Memory int

	recent      map[string][]byte
	recentBytes int

	// These are nil until the first run is written.
	log     *tempFile
	index   *index
	runEnds []int64 // offsets in the log

	broken error        // the first error of Set or All
	lookup bufio.Reader // kept for its buffer
}

// Entry is a key with its value.
type Entry struct {
	Key   string
	Value []byte
}

// Bytes estimates the size of all that has been set, with the values that have since been replaced.
func (m *Map) Bytes() int64 { return m.logSize() + int64(m.recentBytes) }

func (m *Map) logSize() int64 {
	if len(m.runEnds) == 0 {
		return 0
	}
	return m.runEnds[len(m.runEnds)-1]
}

// Set keeps value, which the caller must not modify.
func (m *Map) Set(key string, value []byte) error {
	const mapEntryBytes = 64
	if m.broken != nil {
		return m.broken
	}
	if m.recent == nil {
		m.recent = map[string][]byte{}
	}
	m.recent[key] = value
	m.recentBytes += len(key) + len(value) + mapEntryBytes
	if m.recentBytes < cmp.Or(m.Memory, defaultMemory) {
		return nil
	}
	m.broken = wrap(m.writeRun())
	return m.broken
}

// Get returns a value that the caller must not modify.
func (m *Map) Get(key string) (value []byte, found bool, err error) {
	if value, found := m.recent[key]; found || m.index == nil || m.broken != nil {
		return value, found, m.broken
	}
	entry, found, err := m.index.get(key)
	return entry.Value, found, wrap(err)
}

// Clear empties the map and deletes its files.
func (m *Map) Clear() {
	if m.log != nil {
		m.log.discard()
	}
	if m.index != nil {
		m.index.file.discard()
	}
	*m = Map{Memory: m.Memory}
}

// writeRun moves the entries that are in memory to the log.
func (m *Map) writeRun() (err error) {
	if m.log == nil {
		if m.log, err = newTempFile(); err != nil {
			return err
		}
		if m.index, err = newIndex(m.entryAt); err != nil {
			return err
		}
	}
	keys := slices.Sorted(maps.Keys(m.recent))
	offsets := make([]int64, len(keys))
	end := m.logSize()
	out := bufio.NewWriterSize(m.log, 64<<10)
	for i, key := range keys {
		offsets[i] = end
		written, _ := out.Write(appendEntry(out.AvailableBuffer(), key, m.recent[key])) // Flush reports any error
		end += int64(written)
	}
	if err := out.Flush(); err != nil {
		return err
	}
	m.runEnds = append(m.runEnds, end)
	for i, key := range keys {
		if err := m.index.set(key, offsets[i]); err != nil {
			return err
		}
	}
	clear(m.recent)
	m.recentBytes = 0
	return nil
}

func (m *Map) entryAt(offset int64) (Entry, error) {
	m.lookup.Reset(io.NewSectionReader(m.log, offset, m.logSize()-offset))
	key, valueBytes, err := readKey(&m.lookup)
	if err != nil {
		return Entry{}, err
	}
	value, err := readBytes(&m.lookup, valueBytes)
	return Entry{key, value}, err
}

// ErrTempFile is in every error of a Map.
var ErrTempFile = errors.New("a temporary file cannot be used; set TMPDIR to a directory with room")

func wrap(err error) error {
	if err != nil {
		return fmt.Errorf("%w: %w", ErrTempFile, err)
	}
	return nil
}
