package spill

import (
	"bufio"
	"cmp"
	"container/heap"
	"encoding/binary"
	"errors"
	"io"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
)

// An entry in the log is the lengths of its key and value, and then those.
const entryHeaderBytes = 8

func appendEntry(out []byte, key string, value []byte) []byte {
	out = binary.LittleEndian.AppendUint32(out, uint32(len(key)))
	out = binary.LittleEndian.AppendUint32(out, uint32(len(value)))
	return append(append(out, key...), value...)
}

// readKey reads an entry as far as its value. It returns io.EOF if there is none left.
func readKey(in *bufio.Reader) (key string, valueBytes int, err error) {
	header, err := in.Peek(entryHeaderBytes)
	if err != nil {
		return "", 0, err
	}
	keyBytes, valueBytes := int(binary.LittleEndian.Uint32(header)), int(binary.LittleEndian.Uint32(header[4:]))
	start, err := readBytes(in, entryHeaderBytes+keyBytes)
	return string(start[entryHeaderBytes:]), valueBytes, err
}

func readBytes(in io.Reader, count int) ([]byte, error) {
	read := make([]byte, count)
	_, err := io.ReadFull(in, read)
	return read, err
}

// All yields the entries in the order of their keys. An error ends it. The map must not change meanwhile.
func (m *Map) All() iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		if m.broken == nil {
			m.broken = wrap(m.each(func(entry Entry) bool { return yield(entry, nil) }))
		}
		if m.broken != nil {
			yield(Entry{}, m.broken)
		}
	}
}

func (m *Map) each(use func(Entry) bool) error {
	if m.log != nil && len(m.recent) > 0 {
		if err := m.writeRun(); err != nil {
			return err
		}
	}
	if m.log != nil {
		return m.mergeAhead(use)
	}
	for _, key := range slices.Sorted(maps.Keys(m.recent)) {
		if !use(Entry{key, m.recent[key]}) {
			break
		}
	}
	return nil
}

// mergeAhead merges on another goroutine. An entry costs more the more runs there are, and a
// long log may have to be read back from the disk, so the caller's own work should not wait for that.
func (m *Map) mergeAhead(use func(Entry) bool) (err error) {
	const chunkBytes, chunksAhead = 256 << 10, 3
	chunks := make(chan []Entry, chunksAhead)
	var isStopped atomic.Bool
	go func() {
		defer close(chunks)
		var chunk []Entry
		size := 0
		err = m.mergeRuns(func(entry Entry) bool {
			chunk = append(chunk, entry)
			size += entryHeaderBytes + len(entry.Key) + len(entry.Value)
			if size >= chunkBytes {
				chunks <- chunk
				chunk, size = nil, 0
			}
			return !isStopped.Load()
		})
		chunks <- chunk
	}()
	for chunk := range chunks { // to the end, so that the merge has returned
		for _, entry := range chunk {
			if !isStopped.Load() && !use(entry) {
				isStopped.Store(true)
			}
		}
	}
	if isStopped.Load() {
		return nil
	}
	return err
}

func (m *Map) mergeRuns(use func(Entry) bool) error {
	bufferBytes := max(defaultMemory/len(m.runEnds), 8<<10)
	var runs runHeap
	start := int64(0)
	for number, end := range m.runEnds {
		r := &run{number: number, rest: bufio.NewReaderSize(io.NewSectionReader(m.log, start, end-start), bufferBytes)}
		if err := r.advance(); err != nil {
			return err
		}
		heap.Push(&runs, r)
		start = end
	}
	var lastKey *string
	for len(runs) > 0 {
		r := runs[0]
		value, err := readBytes(r.rest, r.valueBytes)
		if err != nil {
			return err
		}
		isReplaced := lastKey != nil && *lastKey == r.key
		if !isReplaced && !use(Entry{r.key, value}) {
			return nil
		}
		lastKey = new(r.key)
		switch err := r.advance(); {
		case errors.Is(err, io.EOF):
			heap.Pop(&runs)
		case err != nil:
			return err
		default:
			heap.Fix(&runs, 0)
		}
	}
	return nil
}

// run is what has yet to be read of a sorted part of the log. The value of its first
// entry stays in the file until it is needed, since values may be large and runs many.
type run struct {
	number     int
	key        string
	valueBytes int
	rest       *bufio.Reader // from the value on
}

func (r *run) advance() (err error) {
	r.key, r.valueBytes, err = readKey(r.rest)
	return err
}

// runHeap implements heap.Interface. Of runs that start with the same key, the latest comes first.
type runHeap []*run

func (h runHeap) Len() int      { return len(h) }
func (h runHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *runHeap) Push(r any)   { *h = append(*h, r.(*run)) }

func (h runHeap) Less(i, j int) bool {
	return cmp.Or(strings.Compare(h[i].key, h[j].key), h[j].number-h[i].number) < 0
}

func (h *runHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
